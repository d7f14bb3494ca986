"""What each column of a table of timings is: a part of the problem, a knob, the result, or nothing to us."""

import logging
import re
from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import dtypes
from ..config import FIELDS
from ..errors import InputError
from ..family import Family
from ..frozen import value_of
from ..problem import Conv2d, Gemm, Problem
from ..spellings import (
    COLUMN_MAJOR,
    HARMLESS,
    LIKE_A_KNOB,
    OF_MEASUREMENTS,
    TELLING,
    TIME_WITHOUT_UNIT,
    Unit,
    squeezed,
    unit_of_result,
)
from .headers import adopt, describes, names_for, note_ignored, problem_kind, understand, usual_columns
from .table import Table, column_name
from .verdicts import failed_rows, is_verdict

OPTIONAL = ("device", "workload", "vendor_time_us", "baseline_time_us", "origin", "skipped", "launches", "peers_timed")
_OF_THE_GPU = ("arch", "gfx", "chip", "cunum", "numcu", "numcus")
_LIKE_A_PROBLEMS = re.compile(r"seq|token|causal|hidden|head|window|vocab|activation|epilogue|bias|^(alpha|beta)$")
_MAY_NAME_A_KERNEL = re.compile(r"(op)?(name)?|label|id|index|idx")

log = logging.getLogger(__name__)


class Named(NamedTuple):
    """The columns that the user names, where the guess would be wrong."""

    problem: Sequence[str] | None = None
    knobs: Sequence[str] | None = None
    tile: Sequence[str] | None = None


class Roles(NamedTuple):
    """Columns go by the table's own spelling."""

    kind: type[Problem] | None  # of the usual part of the problem
    further: Sequence[str]  # columns of the problem
    knobs: Sequence[str]
    # The knobs that are fields of `Config`. With None, the fields have our names, and stand beside the knobs.
    names: dict[str, str] | None = None
    unknown: Sequence[str] = ()  # ignored, though they may tell rows apart


def understand_timings(table: Table, family: Family, named: Named) -> Roles:
    """Put the problem's usual columns and the result under our names, and void the times of the rows that failed."""
    given = [column_name(name) for names in named for name in names or ()]
    table.require(given)
    adopt(table, {"device": OF_MEASUREMENTS["device"]}, given)
    _adopt_result(table, [*given, *OPTIONAL])
    free = [column for column in table.frame if column not in ("time_us", *OPTIONAL) or column in given]
    verdicts = [column for column in free if column not in given and is_verdict(column)]
    free = [column for column in free if column not in verdicts]
    for column in free:
        if squeezed(column) in _OF_THE_GPU and len(table.values(column)) > 1 and "device" not in table.frame:
            raise InputError(
                f"{table.source.path}: column {table.spellings[column]} shows several GPUs: "
                "name each row's in a device column, or keep the rows of one"
            )
    is_users = family.table_columns() is None
    roles, ignored = _of_any_kernel(table, free, named) if is_users else _of_ours(table, free, named, family)
    note_ignored(table, ignored)
    _void_failed(table, failed_rows(table, [*verdicts, *ignored]))
    return roles._replace(unknown=[column for column in ignored if not _is_label(table, column)])


def _of_ours(table: Table, free: list[str], named: Named, family: Family) -> tuple[Roles, list[str]]:
    """For a built-in kernel, whose configs have our names. It returns the ignored columns too."""
    if named.problem is not None or named.tile is not None:
        raise InputError("--problem and --tile are for a kernel of your own: name it with --kernel")
    (_, knobs), further = family.table_columns() or ((), None), family.problem_columns()
    if named.knobs is not None:
        knobs = [table.spellings[column] for column in map(column_name, named.knobs) if column not in FIELDS]
    taken = [*map(column_name, knobs or ()), *FIELDS, *(column for column in table.frame if column not in free)]
    adopt(table, OF_MEASUREMENTS, taken)
    table.require(further)
    kind = None if further else problem_kind(table)
    others = understand(table, kind, taken, True) if kind else [one for one in free if one not in (*taken, *further)]
    if knobs is None:
        knobs = [
            table.spellings[one] for one in others if not _is_label(table, one) and _holds_counts(table, one, None)
        ]
        log.info("%s: knobs: %s", table.source.path, ", ".join(knobs) or "none")
    return Roles(kind, further, knobs), [column for column in others if column not in map(column_name, knobs)]


def _of_any_kernel(table: Table, free: list[str], named: Named) -> tuple[Roles, list[str]]:
    problem, knobs, tile = ([column_name(name) for name in names or ()] for names in named)
    if both := set(problem) & {*knobs, *tile}:
        raise InputError(f"{table.spellings[min(both)]} cannot be both a column of the problem and a knob")
    kind = _kind(table, problem or [column for column in free if column not in knobs + tile], bool(problem))
    usual = usual_columns(kind, (column for column in free if column not in knobs + tile)) if kind else []
    rest = [column for column in free if column not in usual]
    fields = {
        name: [one for one in rest if squeezed(one) in names_for(name, OF_MEASUREMENTS) and one not in problem]
        for name in FIELDS
    }
    fields |= {name: [column] for name, column in zip(FIELDS, tile)}
    knobs = [one for one in rest if one in knobs or any(one in columns for columns in fields.values())]
    rest = [column for column in rest if column not in knobs]
    further = [column for column in rest if (column in problem if problem else _describes_problem(table, kind, column))]
    rest = [column for column in rest if column not in further]
    if named.knobs is None:
        problem_codes = table.distinct(["device", *usual, *further], lambda _: None)[0]
        knobs += [column for column in rest if _is_knob(table, column, problem_codes)]
    if not knobs:
        raise InputError(f"{table.source.path}: no column is left to be a knob: name them with --knobs")

    spelled = dict(table.spellings)
    names = {name: columns[0] for name, columns in fields.items() if columns and _holds_counts(table, columns[0], name)}
    if bad := [column for column in tile if column not in names.values()]:
        raise InputError(f"{table.source.path}: {spelled[bad[0]]} is no side of a tile: those are whole numbers from 1")
    ordered = [column for column in table.frame if column in knobs]
    if kind is not None:
        understand(table, kind, [column for column in table.frame if column not in usual])
    swaps = COLUMN_MAJOR if table.is_column_major else {}
    roles = Roles(
        kind,
        [spelled[column] for column in further],
        [spelled[column] for column in ordered],
        {swaps.get(name, name): spelled[column] for name, column in names.items()},
    )
    _log_roles(table, roles, [spelled[column] for column in usual])
    return roles, [column for column in rest if column not in knobs]


def _kind(table: Table, columns: list[str], is_named: bool) -> type[Problem] | None:
    kind = next((kind for kind in (Conv2d, Gemm) if describes(kind, columns)), None)
    if kind is None and not is_named:
        raise InputError(
            f"{table.source.path} has neither a GEMM's m, n and k nor a conv's sizes: "
            f"name the problem's columns with --problem. It has {', '.join(table.spellings[one] for one in columns)}"
        )
    has_other_types = is_named and "dtype" in columns and not all(map(dtypes.is_dtype, table.values("dtype")))
    return None if has_other_types else kind


def _describes_problem(table: Table, kind: type[Problem] | None, column: str) -> bool:
    name = squeezed(column)
    says_so = (kind and TELLING[kind].search(name) and len(name) > 1) or _LIKE_A_PROBLEMS.search(name)
    return bool(says_so) and not LIKE_A_KNOB.search(name) and not _is_label(table, column)


def _is_knob(table: Table, column: str, problem_codes: np.ndarray) -> bool:
    """By its name where that tells, and else by how it varies."""
    name, cells, problems = squeezed(column), table.frame[column], problem_codes.max() + 1
    if name in _OF_THE_GPU or cells.isna().all() or unit_of_result(column):
        return False
    within = cells.groupby(problem_codes, observed=True).nunique(dropna=False)
    is_numeric = pd.to_numeric(cells.dropna().astype(object), errors="coerce").notna().all()
    if _is_label(table, column):
        return bool(_MAY_NAME_A_KERNEL.fullmatch(name) and name and within.max() > 1 and not is_numeric)
    if LIKE_A_KNOB.search(name):
        return True
    is_a_result = (
        is_numeric and len(cells) >= 20 and problems > 2 and cells.nunique() > max(len(cells) / 4, within.max())
    )
    is_of_the_problem = within.max() == 1 and cells.nunique() > 1 and len(cells) >= 2 * problems
    return not (is_a_result or is_of_the_problem)


def _is_label(table: Table, column: str) -> bool:
    """Rows that differ only in such a column are repeats. Row numbers may have been sorted or filtered."""
    cells = table.frame[column]
    if HARMLESS.fullmatch(squeezed(column)):
        return True
    if not cells.is_unique or (numbers := pd.to_numeric(cells.astype(object), errors="coerce")).hasnans:
        return False
    return (numbers % 1 == 0).all() and (len(cells) >= 20 or 2 <= numbers.max() - numbers.min() == len(cells) - 1)


def _holds_counts(table: Table, column: str, field: str | None) -> bool:
    """Whole numbers, as that field of `Config` has them. With None, any whole numbers or booleans."""
    values = [value_of(column, cell) for cell in table.frame[column].dropna().unique().tolist()]
    if field is None:
        return bool(values) and all(isinstance(value, int) for value in values)
    least = 0 if field == "num_stages" else 1
    return not table.frame[column].hasnans and all(type(value) is int and least <= value < 2**31 for value in values)


def _log_roles(table: Table, roles: Roles, usual: list[str]) -> None:
    tile = [roles.names[name] for name in FIELDS[:3] if roles.names and name in roles.names]
    parts = {
        "problem": f"{f'{roles.kind.op} of ' if roles.kind else ''}{', '.join([*usual, *roles.further])}",
        "knobs": ", ".join(roles.knobs),
        "tile": " x ".join(tile) if roles.kind and len(tile) > 1 else "not known, so generic features serve",
        "result": table.spellings.get("time_us", "none"),
    }
    table.source.note("; ".join(f"{role}: {columns}" for role, columns in parts.items()), logging.INFO)


def _adopt_result(table: Table, taken: Sequence[str]) -> None:
    """A time is better than a speed, and a speed in flops better than any other."""
    free = [column for column in table.frame if column not in taken]
    units = {column: unit for column in free if (unit := unit_of_result(column))}
    times: dict[str, Unit | None] = {column: unit for column, unit in units.items() if not unit.is_speed}
    times = times or dict.fromkeys(column for column in free if _has_units_in_cells(table, column))
    results = times or {column: unit for column, unit in units.items() if unit.scale} or units
    if "time_us" in table.frame or not results:
        return
    if len(results) > 1:
        names = " and ".join(table.spellings[column] for column in results)
        what = "times: rename the config's to time_us" if times else "speeds: keep the config's"
        raise InputError(f"{table.source.path}: columns {names} are all {what}")
    ((column, unit),) = results.items()
    values = table.decimals(column, unit)
    if unit and unit.is_speed:
        with np.errstate(divide="ignore"):
            values, table.speed_unit = 1 / values, unit.scale
    elif unit:
        values = values * unit.scale
    table.frame = table.frame.assign(time_us=values).drop(columns=column)
    table.spellings["time_us"] = table.spellings[column]


def _has_units_in_cells(table: Table, column: str) -> bool:
    if not TIME_WITHOUT_UNIT.fullmatch(squeezed(column)):
        return False
    return table.frame[column].astype("string").str.fullmatch(r"[\d.,e +-]+[^\W\d]*s(ec)?").any()


def _void_failed(table: Table, failed: np.ndarray) -> None:
    """Without times every row is a winner, so there a failed row goes."""
    if failed.any() and "time_us" in table.frame:
        table.frame = table.frame.assign(time_us=np.where(failed, nan, table.decimals("time_us")))
    elif failed.all():
        raise InputError(f"{table.source.path}: every row is of a config that failed")
    elif failed.any():
        table.frame = table.frame[~failed]
