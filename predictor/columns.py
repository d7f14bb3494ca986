"""Problems as the columns of a table, which are also their flags on the command line."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from .errors import InputError
from .problem import FORWARD, PER_AXIS, Conv2d, Gemm, Problem

AXIS_COLUMNS = tuple(f"{name}_{axis}" for name in PER_AXIS for axis in "hw")
COLUMN_TYPES: dict[str, Any] = {field.name: field.type for kind in (Gemm, Conv2d) for field in fields(kind)}
COLUMN_TYPES |= dict.fromkeys((*PER_AXIS, *AXIS_COLUMNS), int)  # a cell holds one number, never a pair


def table_rows(problems: Sequence[Problem]) -> list[dict[str, object]]:
    """Problems as the rows of one table. It has `direction`, or a column for each axis, only if a conv needs that."""
    convs = [problem for problem in problems if isinstance(problem, Conv2d)]
    by_axis = [name for name in PER_AXIS if any(isinstance(getattr(conv, name), tuple) for conv in convs)]
    has_direction = any(conv.direction != FORWARD for conv in convs)

    def row(problem: Problem) -> dict[str, object]:
        cells: dict[str, object] = {"dtype": problem.dtype, "batch": problem.batch}
        for name, value in vars(problem).items():
            if name in by_axis and isinstance(problem, Conv2d):
                cells[f"{name}_h"], cells[f"{name}_w"] = (getattr(axis, name) for axis in problem.axes)
            elif name != "direction" or has_direction:
                cells[name] = value
        return cells

    return list(map(row, problems))


def with_axes_joined(values: dict[str, Any]) -> dict[str, Any]:
    """A conv's fields, from columns or flags where `stride_h` and `stride_w` may stand in for `stride`."""
    joined = {name: value for name, value in values.items() if name not in AXIS_COLUMNS}
    for name in PER_AXIS:
        given = [values[column] for column in (f"{name}_h", f"{name}_w") if column in values]
        if len(given) == 1:
            raise InputError(f"give both {name}_h and {name}_w, or {name} for the two")
        if given and any(one != values.get(name, one) for one in given):
            raise InputError(f"{name} is {values[name]}, but {name}_h and {name}_w are {given[0]} and {given[1]}")
        if given:
            joined[name] = tuple(given)
    return joined
