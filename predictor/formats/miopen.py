"""MIOpen's perf-db: the winning tile of its implicit-GEMM forward conv, with no times."""

import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..config import Config
from ..data.dataset import Dataset, DatasetBuilder, Metadata
from ..device import Device
from ..errors import InputError
from ..files import COMPRESSIONS, PathLike, read_bytes, read_each
from ..problem import Problem
from .command_lines import Unsupported, element_type, make_conv, skipped_note

SOLVER = "ConvAsmImplicitGemmGTCDynamicFwdXdlopsNHWC"
CREDIT = "MIOpen's tuning data, Copyright (c) Advanced Micro Devices, Inc., MIT licence"


def import_miopen(paths: Sequence[PathLike], device: Device) -> Dataset:
    builder, skipped = DatasetBuilder(), Counter[str]()
    patterns = [f"*{device.arch}*.db{suffix}" for suffix in ("", *COMPRESSIONS)]
    files = read_each(paths, patterns, lambda path: _read(path, device, skipped))
    for problem, config in {problem: config for winners in files for problem, config in winners}.items():
        builder.add(device, problem, config)
    skipped_note(skipped)
    return builder.build(Metadata("miopen", winners_only=True, credit=CREDIT), paths)


def _read(path: Path, device: Device, skipped: Counter[str]) -> list[tuple[Problem, Config]]:
    if re.match(r"gfx\d", path.name) and not path.name.startswith(device.arch):
        raise InputError(f"{path} is not for {device}")
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        try:
            database.deserialize(read_bytes(path) or b" ")
            query = "SELECT config.*, params FROM config JOIN perf_db ON config.id = perf_db.config WHERE solver = ?"
            rows = [dict(row) for row in database.execute(query, [SOLVER])]
        except sqlite3.Error:
            raise InputError(
                f"{path} is truncated, or is not MIOpen's SQLite perf-db (a .fdb file has no tiles)"
            ) from None
    winners: list[tuple[Problem, Config]] = []
    for row in rows:
        try:
            dtype = element_type(row["data_type"], device)
            winners.append((make_conv(dtype, row | {"in_layout": row["layout"]}), _config(row["params"])))
        except Unsupported as error:
            skipped[str(error)] += 1
        except (ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"{path}, config {row['id']}: cannot read {row['params']!r}: {error}") from None
    return winners


def _config(params: str) -> Config:
    m, n, k, wave_m, wave_n, _, step_m, step_n, repeat_m, repeat_n, _, _, log_split = map(int, params.split(",")[5:18])
    waves = m * n // (wave_m * step_m * repeat_m * wave_n * step_n * repeat_n)
    return Config(m, n, k, waves, None, 1 << min(log_split, 31))
