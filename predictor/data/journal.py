"""Timings that wait beside a dataset, a small file for each problem, until they are folded into it."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from math import nan
from pathlib import Path
from uuid import uuid4

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..files import PathLike, write_text
from ..problem import Conv2d, Gemm, Problem
from .dataset import DatasetBuilder, Metadata, Notes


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
    return Path(f"{dataset}.journal")


def write_entry(dataset: PathLike, entry: Entry) -> None:
    stored = {
        "stamp": asdict(entry.metadata),
        "device": asdict(entry.device),
        "problem": asdict(entry.problem),
        "configs": [config.as_dict() for config in entry.configs],
        "times_us": entry.times_us,
        "vendor_time_us": entry.vendor_time_us,
    }
    write_text(journal_of(dataset) / f"{time.time_ns()}-{uuid4().hex}.json", json.dumps(stored))


def entry_paths(dataset: PathLike) -> list[Path]:
    """Oldest first."""
    with suppress(FileNotFoundError):
        return sorted(journal_of(dataset).glob("*.json"))
    return []


def read_entries(dataset: PathLike) -> list[Entry]:
    """Read these before the dataset: one that vanishes meanwhile has been folded into it."""
    entries = []
    for path in entry_paths(dataset):
        with suppress(FileNotFoundError):
            entries.append(_read_entry(path))
    return entries


def _read_entry(path: Path) -> Entry:
    try:
        stored = json.loads(path.read_bytes())
        return Entry(
            Metadata(**stored["stamp"]),
            Device(**stored["device"]),
            (Gemm if "m" in stored["problem"] else Conv2d)(**stored["problem"]),
            list(map(Config.from_dict, stored["configs"])),
            stored["times_us"],
            stored["vendor_time_us"],
        )
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged: delete it, which loses one problem's timings") from None
