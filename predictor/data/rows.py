"""From a table's rows to a dataset's: which columns are knobs and times, and which rows are repeats."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from ..config import FIELDS, Config
from ..device import Device
from ..errors import InputError
from ..kernels import get_kernel
from .dataset import DatasetBuilder, Metadata, Notes
from .delimited import squeezed
from .headers import adopt, note_ignored, problem_kind, understand
from .spellings import HARMLESS, OF_MEASUREMENTS, OF_PROBLEMS, microseconds_in
from .table import Table, boolean, column_name, integer, make_problem
from .verdicts import failed_rows, is_verdict

OPTIONAL = ("device", "workload", "vendor_time_us", "baseline_time_us", "origin", "skipped", "launches", "peers_timed")
_TRUTH = {"true": 1, "false": 0}
_OF_THE_GPU = ("arch", "gfx", "chip", "cunum", "numcu", "numcus")

log = logging.getLogger(__name__)


def understand_measurements(
    table: Table, metadata: Metadata, knobs: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Put a user's table into our columns. Returns its knobs, and the ignored columns that may tell rows apart."""
    if knobs is not None:
        table.require([column_name(knob) for knob in knobs])
        knobs = [table.spellings[column_name(knob)] for knob in knobs if column_name(knob) not in FIELDS]
    else:
        knobs = get_kernel(metadata.kernel).knobs  # None for a user's kernel
    taken = [*map(column_name, knobs or ()), *FIELDS, "time_us", *OPTIONAL]
    adopt(table, OF_MEASUREMENTS, taken)
    _adopt_time(table, taken)
    verdicts = [column for column in table.frame if column not in taken and is_verdict(column)]
    others = understand(table, problem_kind(table), [*taken, *verdicts])
    for column in others:
        if squeezed(column) in _OF_THE_GPU and len(table.values(column)) > 1 and "device" not in table.frame:
            raise InputError(
                f"{table.source.path}: column {table.spellings[column]} shows several GPUs: "
                "name each row's in a device column, or keep the rows of one"
            )
    unknown = [one for one in others if not HARMLESS.fullmatch(squeezed(one)) and not _numbers_rows(table.frame[one])]
    if knobs is None:
        knobs = [table.spellings[column] for column in unknown if _could_be_knob(table.values(column))]
        log.info("%s: knobs: %s", table.source.path, ", ".join(knobs) or "none")
    ignored = [column for column in others if column not in map(column_name, knobs)]
    note_ignored(table, ignored)
    _void_failed(table, failed_rows(table, [*verdicts, *ignored]))
    return list(knobs), [column for column in ignored if column in unknown]


def _void_failed(table: Table, failed: np.ndarray) -> None:
    """Without times every row is a winner, so there a failed row goes."""
    if failed.any() and "time_us" in table.frame:
        table.frame = table.frame.assign(time_us=np.where(failed, nan, table.decimals("time_us")))
    elif failed.all():
        raise InputError(f"{table.source.path}: every row is of a config that failed")
    elif failed.any():
        table.frame = table.frame[~failed]


def _adopt_time(table: Table, taken: Sequence[str]) -> None:
    units = {column: unit for column in table.frame if column not in taken and (unit := microseconds_in(column))}
    if "time_us" in table.frame or not units:
        return
    if len(units) > 1:
        names = " and ".join(table.spellings[column] for column in units)
        raise InputError(f"{table.source.path}: columns {names} are all times: rename the config's to time_us")
    ((column, unit),) = units.items()
    table.frame = table.frame.assign(time_us=table.decimals(column) * unit).drop(columns=column)
    table.spellings["time_us"] = table.spellings[column]


def _numbers_rows(cells: pd.Series) -> bool:
    """Row numbers may have been sorted or filtered, but a knob soon repeats a value."""
    if not cells.is_unique or (numbers := pd.to_numeric(cells.astype(object), errors="coerce")).hasnans:
        return False
    return (numbers % 1 == 0).all() and (len(cells) >= 20 or 2 <= numbers.max() - numbers.min() == len(cells) - 1)


def _could_be_knob(values: set[str]) -> bool:
    numbers = pd.to_numeric(pd.Series(list(values), dtype=object), errors="coerce")
    return bool(values) and (values <= _TRUTH.keys() or (numbers % 1 == 0).all())


def make_config(knobs: Sequence[str], cells: dict[str, Any]) -> Config:
    values = {
        name: integer(name, _TRUTH.get(str(cell).lower(), cell))
        for name in (*FIELDS, *knobs)
        if (cell := cells.get(column_name(name))) is not None
    }
    if missing := [name for name in FIELDS[:4] if name not in values]:
        raise InputError(f"{missing[0]} is empty")
    return Config.from_dict(values)


def add_rows(
    builder: DatasetBuilder, table: Table, metadata: Metadata, knobs: Sequence[str], device_of: Callable[[Any], Device]
) -> pd.DataFrame:
    """Returns each row's `sweep` and `config`, as the builder numbers them."""
    kernel, kind, frame = get_kernel(metadata.kernel), problem_kind(table), table.frame
    needed = FIELDS[: 5 if kernel.has_stages else 4]
    table.require(needed)
    if not metadata.winners_only:
        table.require(["time_us"], "A time's name needs its unit. For a table of best configs alone, pass --winners")
    if (empty := frame[needed[-1]].isna()).any():
        raise table.source.error(empty.idxmax(), f"{needed[-1]} is empty")

    def numbers(column: str) -> np.ndarray:
        return table.decimals(column) if column in frame else np.full(len(frame), nan)

    def flags(column: str) -> np.ndarray:
        if column not in frame:
            return np.zeros(len(frame), bool)
        codes, values = table.distinct([column], lambda cells: boolean(column, cells.get(column, False)))
        return np.array(values)[codes]

    def sweep_of(cells: dict[str, Any]) -> tuple[Device, Any]:
        device = device_of(cells.get("device"))
        return device, make_problem(kind, cells, device)

    problem_columns = [column for column in OF_PROBLEMS[kind] if column not in map(column_name, knobs)]
    sweep_codes, sweeps = table.distinct(["device", *problem_columns], sweep_of)
    firsts = np.unique(sweep_codes, return_index=True)[1]
    workloads = frame.workload.iloc[firsts].astype(object).fillna("") if "workload" in frame else [""] * len(firsts)
    times = (numbers(column)[firsts] for column in ("vendor_time_us", "baseline_time_us"))
    notes = map(Notes, map(str, workloads), *times, flags("peers_timed")[firsts].tolist())
    sweep_ids = np.array([builder.sweep_id(*sweep, its_notes) for sweep, its_notes in zip(sweeps, notes)])[sweep_codes]
    config_codes, configs = table.distinct([*FIELDS, *map(column_name, knobs)], partial(make_config, knobs))
    config_ids = np.array([builder.config_id(config) for config in configs])[config_codes]
    in_space = (frame.origin != "peer").to_numpy() if "origin" in frame else True
    builder.extend(sweep_ids, config_ids, numbers("time_us"), in_space, flags("skipped"))
    return pd.DataFrame({"sweep": sweep_ids, "config": config_ids}, frame.index)


class Repeats:
    """Rows with one problem and config are merged. That is wrong if a column that we ignore tells them apart."""

    def __init__(self) -> None:
        self._seen: dict[str, pd.DataFrame] = {}  # by column, over all files so far

    def check(self, table: Table, rows: pd.DataFrame, column: str) -> None:
        new = rows.assign(value=table.frame[column].astype("string").str.lower().fillna(""))
        seen = self._seen[column] = pd.concat([self._seen.get(column), new]).drop_duplicates()
        if (clashes := seen.duplicated(["sweep", "config"])).any():
            raise table.source.error(
                clashes.idxmax(),
                f"the row differs from an earlier one only in {table.spellings[column]}, a column that is not known. "
                "Name it in --knobs, keep the rows with one value of it, or remove it to merge them",
            )
