"""Timings that wait beside a dataset, a small file for each problem, until they are folded into it."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from math import nan
from pathlib import Path
from typing import Any
from uuid import uuid4
from zlib import crc32

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import get_family
from ..files import PathLike, write_text
from ..problem import Conv2d, Gemm, Problem
from .dataset import DatasetBuilder, Metadata, Notes
from .parquet import stated_checksum

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Entry:
    metadata: Metadata
    device: Device
    problem: Problem
    configs: list[Config]
    times_us: list[float]
    vendor_time_us: float = nan

    def add_to(self, builder: DatasetBuilder) -> None:
        for config, time_us in zip(self.configs, self.times_us):
            builder.add(self.device, self.problem, config, time_us, Notes(vendor_time_us=self.vendor_time_us))


def journal_of(dataset: PathLike) -> Path:
    """Beside the file itself, by whichever link it is named."""
    return Path(f"{os.path.realpath(dataset)}.journal")


def write_entry(dataset: PathLike, entry: Entry) -> None:
    """The dataset exists, and the caller holds its lock."""
    content = {
        "dataset": stated_checksum(dataset),
        "stamp": asdict(entry.metadata),
        "device": asdict(entry.device),
        "problem": asdict(entry.problem),
        "configs": [config.as_dict() for config in entry.configs],
        "times_us": entry.times_us,
        "vendor_time_us": entry.vendor_time_us,
    }
    stored = {"format_version": FORMAT_VERSION, "crc32": _checksum(content), "entry": content}
    write_text(journal_of(dataset) / f"{time.time_ns()}-{uuid4().hex}.json", json.dumps(stored))


def entry_paths(dataset: PathLike) -> list[Path]:
    """Oldest first. A journal of format 1 may lie beside a link."""
    paths: set[Path] = set()
    for journal in (journal_of(dataset), Path(f"{dataset}.journal").resolve()):
        with suppress(FileNotFoundError):
            paths.update(journal.glob("*.json"))
    return sorted(paths, key=lambda path: path.name)


def read_entries(dataset: PathLike) -> dict[Path, Entry]:
    """Those that were written for the dataset as it is, and not for one that has since been deleted or replaced.

    Read these before the dataset: one that vanishes meanwhile has been folded into it.
    """
    if not (paths := entry_paths(dataset)) or not os.path.exists(dataset):
        return {}
    entries, checksum = {}, stated_checksum(dataset)
    for path in paths:
        with suppress(FileNotFoundError):
            entry, written_for = _read_entry(path)
            if written_for in (None, checksum):
                entries[path] = entry
    return entries


def _checksum(content: dict[str, Any]) -> int:
    return crc32(json.dumps(content).encode())


def _read_entry(path: Path) -> tuple[Entry, str | None]:
    """With the checksum of the dataset that it adds to. Format 1 is the bare entry, and has no checksums."""
    try:
        stored = json.loads(path.read_bytes())
        version = stored.get("format_version", 1)
        content = stored if version == 1 else stored["entry"]
        if version == 1 or (version == FORMAT_VERSION and stored["crc32"] == _checksum(content)):
            return _entry(content), content.get("dataset")
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is damaged, or from a newer release: deleting it loses one problem's timings")


def _entry(content: dict[str, Any]) -> Entry:
    return Entry(
        Metadata(**content["stamp"]),
        Device(**content["device"]),
        (Gemm if "m" in content["problem"] else Conv2d)(**content["problem"]),
        list(map(get_family(content["stamp"]["kernel"]).config, content["configs"])),
        content["times_us"],
        content["vendor_time_us"],
    )
