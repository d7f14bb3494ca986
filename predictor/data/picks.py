"""Tables in the columns of a family's data, without the times: shapes, candidates, and a heuristic's picks."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..config import FIELDS, Config
from ..device import Device
from ..family import Family
from ..files import PathLike
from ..frozen import value_of
from ..problem import OPS, AnyProblem
from ..spellings import KNOWN_NAMES, OF_MEASUREMENTS
from .dialects import in_plain_columns
from .headers import adopt, note_ignored, problem_kind, understand
from .roles import Roles
from .rows import configs_in, problems_in
from .source import Source
from .table import MAX_ROWS, Table, column_name, read_table

_OTHER_TYPES = r"(?:f|fp|float|i|int)(?:4|6|64)(?!\d)|mxfp|double|complex|uint"


def read_candidates(path: PathLike, family: Family) -> list[Config]:
    table = open_table(Source(path), family)
    configs = _configs(table, family)
    table.source.log_notes()
    return list(dict.fromkeys(configs))


def read_picks(
    path: PathLike, family: Family, device: Device, defaults: Mapping[str, Any]
) -> dict[AnyProblem, list[Config]]:
    """Several rows of one problem are a ranking, best first."""
    table, picks = open_table(Source(path, defaults), family), dict[AnyProblem, list[Config]]()
    configs = _configs(table, family)
    for problem, config in zip(problems_of_rows(table, family, device), configs):
        picks.setdefault(problem, []).append(config)
    table.source.log_notes()
    return picks


def open_table(source: Source, family: Family | None, max_rows: int = MAX_ROWS) -> Table:
    own = [*family.problem_columns(), *family.config_defaults()] if family else []
    return in_plain_columns(read_table(source, [*KNOWN_NAMES, *own], max_rows), own)


def problems_of_rows(
    table: Table, family: Family | None, device: Device | None, skips_other_types: bool = False
) -> list[AnyProblem]:
    further, knobs = (family.problem_columns(), family.config_defaults()) if family else ((), ())
    for name in further:
        if column_name(name) not in table.frame and (default := table.source.default(name)) is not None:
            table.frame[column_name(name)], table.spellings[column_name(name)] = default, name
    table.require([column_name(name) for name in further])
    kind = problem_kind(table) if family is None or set(family.ops) & set(OPS) else None
    taken = [*map(column_name, [*further, *knobs])]
    others = understand(table, kind, taken) if kind else [column for column in table.frame if column not in taken]
    note_ignored(table, others)
    if skips_other_types and kind and "dtype" in table.frame:
        _skip_other_types(table)
    codes, problems = problems_in(table, Roles(kind, further, list(knobs)), lambda _: device)
    return [problems[code][1] for code in codes]


def _skip_other_types(table: Table) -> None:
    """Rows of a real type that no kernel of ours has. Any other unknown type is a slip, and an error."""
    types = table.frame["dtype"].astype(str)
    is_other = types.str.contains(_OTHER_TYPES, case=False, na=False)
    if not is_other.all():
        for line, name in types[is_other].items():
            table.source.skipped[f"the type {name} is not supported"].append(line)
        table.frame = table.frame[~is_other]


def _configs(table: Table, family: Family) -> Sequence[Config]:
    """Of each row. A knob that never changed in a user's data may be left out."""
    defaults = family.config_defaults()
    if family.table_columns() is not None:
        adopt(table, OF_MEASUREMENTS, [*map(column_name, defaults)])
        codes, configs = configs_in(table, Roles(None, (), [name for name in defaults if name not in FIELDS]), family)
    else:
        table.require([column_name(name) for name in family.needed_knobs])
        names = {column_name(name): name for name in defaults}
        codes, configs = table.distinct(
            list(names), lambda cells: family.config({names[one]: value_of(one, cells[one]) for one in cells})
        )
    return [configs[code] for code in codes]
