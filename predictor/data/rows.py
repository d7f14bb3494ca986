"""From a table's rows to problems, configs and a dataset's rows."""

from collections.abc import Callable
from functools import cache, lru_cache
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from ..config import FIELDS, Config
from ..device import Device
from ..errors import InputError
from ..family import Family
from ..frozen import FrozenDict, Value, value_of
from ..problem import AnyProblem, Custom
from ..spellings import OF_PROBLEMS
from .cells import boolean, integer
from .dataset import DatasetBuilder, Notes
from .roles import Roles
from .table import Table, column_name, make_problem

_TRUTH = {"true": 1, "false": 0}


def problems_in(
    table: Table, roles: Roles, device_of: Callable[[Any], Any]
) -> tuple[np.ndarray, list[tuple[Device, AnyProblem]]]:
    """Each row's number, and the distinct problems with their devices."""
    own = set(map(column_name, [*roles.knobs, *roles.further]))
    usual = [column for column in OF_PROBLEMS[roles.kind] if column not in own] if roles.kind else []

    def make(cells: dict[str, Any]) -> tuple[Device, AnyProblem]:
        device = device_of(cells.get("device"))
        of_base = {name: cells[name] for name in usual if name in cells}
        base = make_problem(roles.kind, of_base, device) if roles.kind else None
        if empty := [name for name in roles.further if column_name(name) not in cells]:
            raise InputError(f"{empty[0]} is empty")
        further = FrozenDict((name, value_of(name, cells[column_name(name)])) for name in roles.further)
        return device, Custom(base, further) if further or base is None else base

    return table.distinct(["device", *usual, *map(column_name, roles.further)], make)


def configs_in(table: Table, roles: Roles, family: Family) -> tuple[np.ndarray, list[Config]]:
    """Each row's number, and the distinct configs."""
    columns = {name: column_name(name) for name in (*(FIELDS if roles.names is None else ()), *roles.knobs)}
    needed = (family.table_columns() or [()])[0]
    table.require(needed, hint="For a kernel with other knobs, pass --kernel and a name of your own")

    @cache
    def has_fractions(name: str) -> bool:
        return any(isinstance(value_of(name, cell), float) for cell in table.frame[columns[name]].dropna().unique())

    @lru_cache(maxsize=None, typed=True)  # True is not 1
    def as_in_its_column(name: str, cell: Any) -> Value:
        value = value_of(name, cell)
        return float(value) if type(value) is int and has_fractions(name) else value

    def make(cells: dict[str, Any]) -> Config:
        given = {name: cells[column] for name, column in columns.items() if column in cells}
        if roles.names is not None:
            return Config.of({name: as_in_its_column(name, cell) for name, cell in given.items()}, roles.names)
        values = {name: integer(name, _TRUTH.get(str(cell).lower(), cell)) for name, cell in given.items()}
        if (empty := [name for name in needed if name not in values]) and not values.get("vendor"):
            raise InputError(f"{empty[0]} is empty")
        return family.config(values)

    return table.distinct(list(columns.values()), make)


def add_rows(
    builder: DatasetBuilder, table: Table, roles: Roles, family: Family, device_of: Callable[[Any], Device]
) -> pd.DataFrame:
    """Returns each row's `sweep` and `config`, as the builder numbers them."""
    frame = table.frame

    def numbers(column: str) -> np.ndarray:
        return table.decimals(column) if column in frame else np.full(len(frame), nan)

    def flags(column: str) -> np.ndarray:
        if column not in frame:
            return np.zeros(len(frame), bool)
        codes, values = table.distinct([column], lambda cells: boolean(column, cells.get(column, False)))
        return np.array(values)[codes]

    config_codes, configs = configs_in(table, roles, family)
    sweep_codes, sweeps = problems_in(table, roles, device_of)
    if family.problem_columns():  # it has a kind of problem of its own
        sweeps = [(device, family.problem(problem)) for device, problem in sweeps]
    firsts = np.unique(sweep_codes, return_index=True)[1]
    workloads = frame.workload.iloc[firsts].astype(object).fillna("") if "workload" in frame else [""] * len(firsts)
    times = (numbers(column)[firsts] for column in ("vendor_time_us", "baseline_time_us"))
    notes = map(Notes, map(str, workloads), *times, flags("peers_timed")[firsts].tolist())
    sweep_ids = np.array([builder.sweep_id(*sweep, its_notes) for sweep, its_notes in zip(sweeps, notes)])[sweep_codes]
    config_ids = np.array([builder.config_id(config) for config in configs])[config_codes]
    in_space = (frame.origin != "peer").to_numpy() if "origin" in frame else True
    times_us = numbers("time_us")
    if has_true_times(table, roles) and table.speed_unit:
        flops = np.array([2.0 * problem.macs for _, problem in sweeps if not isinstance(problem, Custom)])
        times_us = times_us * flops[sweep_codes] / table.speed_unit
    builder.extend(sweep_ids, config_ids, times_us, in_space, flags("skipped"))
    return pd.DataFrame({"sweep": sweep_ids, "config": config_ids}, frame.index)


def has_true_times(table: Table, roles: Roles) -> bool:
    """A speed gives a time where we can count the flops. Otherwise only the ratios within a problem are true."""
    return table.speed_unit is None or (table.speed_unit > 0 and roles.kind is not None and not roles.further)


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
                "Name it in --knobs or --problem, keep the rows with one value of it, or remove it to merge them",
            )
