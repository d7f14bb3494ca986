"""Perf-dbs as a dataset of winners, and our picks as a user's perf-db."""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ...config import Config
from ...data.dataset import Dataset, DatasetBuilder, Metadata
from ...device import Device
from ...errors import InputError
from ...files import COMPRESSIONS, PathLike, read_bytes, read_each
from ...model.file import ModelLike
from ...problem import Conv2d
from ...ranking import rank
from ..logs import Unsupported, skipped_note
from .entries import KEY_FIELDS, SOLVERS, Solution, conv_of_key, is_unit, key_of, parse_solution

CREDIT = "MIOpen's tuning data, Copyright (c) Advanced Micro Devices, Inc., MIT licence"
_DIRECTIONS = {solver: direction for direction, solver in SOLVERS.items()}

Record = tuple[str, dict[str, Any], str, str]  # where it is, the key's fields, a solver, and its values


def read_winners(paths: Sequence[PathLike], device: Device) -> dict[Conv2d, Solution]:
    """A later entry replaces an earlier one. A file's name has the arch, and then the CU count in hex."""
    kinds = ("db", "udb", "db.txt", "udb.txt")
    patterns = [f"{device.arch}{device.units:x}*.{kind}{suffix}" for kind in kinds for suffix in ("", *COMPRESSIONS)]
    skipped = Counter[str]()
    files = read_each(paths, patterns, lambda path: _read(path, device, skipped))
    winners = {conv: solution for its_winners in files for conv, solution in its_winners}
    skipped_note(skipped)
    return winners


def import_miopen(paths: Sequence[PathLike], device: Device, direction: str | None = None) -> Dataset:
    builder = DatasetBuilder()
    for conv, solution in read_winners(paths, device).items():
        if direction in (None, conv.direction):
            builder.add(device, conv, solution.config)
    return builder.build(Metadata("miopen", winners_only=True, credit=CREDIT), paths)


def _read(path: Path, device: Device, skipped: Counter[str]) -> list[tuple[Conv2d, Solution]]:
    if re.match(r"gfx\d", path.name) and not path.name.startswith(device.arch):
        raise InputError(f"{path} is not for {device}")
    if {".fdb", ".ufdb"} & set(path.suffixes):
        raise InputError(f"{path} is a find-db, which has no tiles: name the perf-db, a .db.txt or .udb.txt file")
    winners = []
    for place, key, solver, values in (_text_records if ".txt" in path.suffixes else _sqlite_records)(path):
        try:
            if key.get("suffix"):
                raise Unsupported(f"a key that ends in {key['suffix']} is not supported")
            winners.append((conv_of_key(key, _DIRECTIONS[solver]), parse_solution(values)))
        except Unsupported as error:
            skipped[str(error)] += 1
        except (ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"{path}, {place}: cannot read {values!r}: {error}") from None
    return winners


def _text_records(path: Path) -> Iterator[Record]:
    """A line is KEY=Solver:values;Solver:values, and other solvers' values can hold colons."""
    for number, line in enumerate(read_bytes(path).decode("utf-8-sig", "replace").splitlines(), 1):
        key, _, entries = line.strip().partition("=")
        fields = key.split("x", len(KEY_FIELDS))
        if key and (len(fields) < len(KEY_FIELDS) or not entries):
            raise InputError(f"{path}, line {number}: expected {len(KEY_FIELDS)} fields joined by x, = and the solvers")
        for solver, _, values in (entry.partition(":") for entry in entries.split(";")):
            if solver in _DIRECTIONS:
                yield f"line {number}", dict(zip((*KEY_FIELDS, "suffix"), fields)), solver, values


def _sqlite_records(path: Path) -> list[Record]:
    query = "SELECT config.*, solver, params FROM config JOIN perf_db ON config.id = config WHERE solver IN (?, ?, ?)"
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        try:
            database.deserialize(read_bytes(path) or b" ")
            rows = [dict(row) for row in database.execute(query, list(_DIRECTIONS))]
        except sqlite3.Error:
            raise InputError(f"{path} is truncated, or is no SQLite perf-db: a text one ends in .txt") from None
    return [(f"config {row['id']}", row, row["solver"], row["params"]) for row in rows]


def solution_chooser(
    winners: dict[Conv2d, Solution], device: Device, model: ModelLike | None, where: str | None
) -> Callable[[Conv2d], Solution]:
    """A kernel's values hold its index in one build of MIOpen, so they are taken from that build's `winners`."""
    wins: dict[tuple[str, str, bool, Config], Counter[Solution]] = defaultdict(Counter)
    for conv, solution in winners.items():
        wins[conv.direction, conv.dtype, is_unit(conv), solution.config][solution] += 1

    def choose(conv: Conv2d) -> Solution:
        """Of the best config that has a kernel for this conv, the kernel that wins most often."""
        for pick in rank(conv, device, top=10_000, kernel="miopen", model=model, where=where):
            for solution, _ in wins[conv.direction, conv.dtype, is_unit(conv), pick.config].most_common():
                if solution.accepts(conv):
                    return solution
        raise InputError(f"no kernel in the perf-db has one of the model's configs and accepts {conv}")

    return choose


def user_database(solutions: Mapping[Conv2d, Solution]) -> str:
    entries: dict[str, str] = {}
    for conv, solution in solutions.items():
        entries.setdefault(key_of(conv), f"{SOLVERS[conv.direction]}:{solution.text}")
    return "".join(f"{key}={entry}\n" for key, entry in entries.items())
