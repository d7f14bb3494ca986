"""The result rows of Tensile's benchmark client: a time for each solution, or a note that it was skipped as slow."""

import csv
import io
import logging
import lzma
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import nan
from pathlib import Path

import numpy as np

from ... import dtypes
from ...config import Config
from ...data.dataset import Dataset, DatasetBuilder, Metadata
from ...device import Device
from ...errors import InputError
from ...families.hipblaslt.library import name_tokens
from ...families.hipblaslt.problem_type import TYPE_NAMES
from ...files import COMPRESSIONS, PathLike, read_bytes, read_each
from ...problem import Gemm

_ROW = re.compile(r"\d+,\d+/\d+,")
_NAME = re.compile(
    r"Cijk_A(ilk|lik)_B(ljk|jlk)_([FB]8N?|I8|[BHS])([FB]8N?|[BHSI])\w*?_MT\d+x\d+x\d+\w*_WG\d+_\d+_\d+\w*"
)
_FIELDS = ("MT_0", "MT_1", "MT_2", "PGR", "GSU")
_PATTERNS = [f"*.{kind}{suffix}" for kind in ("csv", "log", "tar") for suffix in ("", *COMPRESSIONS)]

Results = tuple[Gemm, np.ndarray, np.ndarray, np.ndarray]  # a problem; its solutions' numbers, times and skipped marks
log = logging.getLogger(__name__)


def import_tensile_log(paths: Sequence[PathLike], device: Device) -> Dataset:
    """Each name is kept once, and rows as numbers: the logs run to gigabytes."""
    names: dict[str, int] = {}
    files = read_each(paths, _PATTERNS, lambda path: _read(path, names, device))
    sweeps = [rows for found in files for rows in found]
    builder = DatasetBuilder()
    config_ids = np.array([builder.config_id(config) for config in _configs(list(names), device)])
    for problem, solutions, times_us, skipped in sweeps:
        builder.extend(builder.sweep_id(device, problem), config_ids[solutions], times_us, True, skipped)
    return builder.build(Metadata("hipblaslt", tuner_chose=True, group_by="sorted"), paths)


def _read(path: Path, names: dict[str, int], device: Device) -> list[Results]:
    if ".tar" not in path.suffixes:
        return list(_parse(path, io.BytesIO(read_bytes(path)), names, device))
    found: list[Results] = []
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                try:
                    if lines := member.isfile() and archive.extractfile(member):
                        found += _parse(path / member.name, lines, names, device)
                except InputError as error:
                    log.warning("skipped: %s", error)
    except (tarfile.TarError, lzma.LZMAError, EOFError):
        raise InputError(f"{path} is truncated, or is no tar archive") from None
    return found


def _parse(path: Path, lines: Iterable[bytes], names: dict[str, int], device: Device) -> Iterator[Results]:
    header: list[str] = []
    problems: dict[str, Gemm] = {}
    rows = defaultdict(list)  # by problem-progress, which is all that a skipped row says of its problem
    for number, line in enumerate((line.decode(errors="replace") for line in lines), 1):
        if line.lstrip("\ufeff").startswith("run,problem"):
            header = line.strip().split(",")
        elif _ROW.match(line):
            try:
                cells = next(csv.reader([line]))
                if skipped := cells[3].startswith("Solution Skipped"):
                    name, time_us = cells[3].rpartition(" ")[2], nan
                else:
                    row = dict(zip(header, cells))
                    name, time_us, _ = row["solution"], float(row["time-us"]), row["gflops"]  # cut short without it
                    time_us = nan if row["validation"] == "FAILED" else time_us
                    if cells[1] not in problems:
                        problems[cells[1]] = _problem(row["problem-sizes"], name, device)
                if not line.endswith("\n") or not (name in names or _NAME.fullmatch(name)):
                    raise ValueError
            except (ValueError, LookupError, AttributeError, csv.Error):
                raise InputError(f"{path}, line {number}: the result row is truncated or malformed") from None
            rows[cells[1]].append((names.setdefault(name, len(names)), time_us, skipped))
    if not problems:
        raise InputError(f"{path} has no timed rows of Tensile's benchmark client")
    for progress, problem in problems.items():
        solutions, times_us, marks = map(np.array, zip(*rows[progress]))
        yield problem, solutions, times_us, marks


def _problem(sizes: str, name: str, device: Device) -> Gemm:
    """From the row, never from the file's name. Column-major, so M and N swap, and the transposes too."""
    m, n, batch, k = map(int, sizes.strip("()").split(","))
    a, b, first, second = _NAME.fullmatch(name).groups()  # type: ignore[union-attr]
    dtype, out_dtype = (
        dtypes.on_device(TYPE_NAMES[code.lower()], device) for code in (first, "S" if first == "S" else second)
    )
    return Gemm(n, m, k, batch=batch, dtype=dtype, out_dtype=out_dtype, trans_a=b == "jlk", trans_b=a == "lik")


def _configs(names: list[str], device: Device) -> Iterator[Config]:
    """Every token that varies is a knob. One that a name lacks counts as 0."""
    first, varying = name_tokens(names[0]) if names else {}, set[str]()
    for name in names:
        varying.update(label for label, _ in name_tokens(name).items() ^ first.items())
    labels = sorted(varying - set(_FIELDS))
    for tokens in map(name_tokens, names):
        waves = tokens["WG_0"] * tokens["WG_1"] * tokens["WG_2"] // tokens.get("WS", device.subgroup_size)
        tile, knobs = (
            (tokens["MT_1"], tokens["MT_0"], tokens["MT_2"]),
            {label: tokens.get(label, 0) for label in labels},
        )
        yield Config(*tile, waves, tokens.get("PGR", 1), max(tokens.get("GSU", 1), 1), knobs)
