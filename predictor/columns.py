"""Problems as the columns of a table, which are also their flags on the command line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

from .errors import InputError
from .problem import FORWARD, PER_AXIS, AnyProblem, Conv2d, Custom, Gemm, Problem, usual_part

OPERANDS = ("dtype", "out_dtype", "trans_a", "trans_b")  # every command that reads a table has these flags
AXIS_COLUMNS = tuple(f"{name}_{axis}" for name in PER_AXIS for axis in "hw")
COLUMN_TYPES: dict[str, Any] = {field.name: field.type for kind in (Gemm, Conv2d) for field in fields(kind)}
COLUMN_TYPES |= dict.fromkeys((*PER_AXIS, *AXIS_COLUMNS), int)  # a cell holds one number, never a pair


def flag(column: str) -> str:
    return "--" + column.replace("_", "-")


def table_rows(problems: Sequence[AnyProblem]) -> list[dict[str, object]]:
    """Problems as the rows of one table. It has `direction`, or a column for each axis, only if a conv needs that."""
    convs = [problem for problem in map(usual_part, problems) if isinstance(problem, Conv2d)]
    by_axis = [name for name in PER_AXIS if any(isinstance(getattr(conv, name), tuple) for conv in convs)]
    has_direction = any(conv.direction != FORWARD for conv in convs)

    def row(problem: AnyProblem) -> dict[str, object]:
        if isinstance(problem, Custom):
            return (row(problem.base) if problem.base else {}) | problem.columns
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


def usual_problem(values: Mapping[str, Any], spelled: Callable[[str], str] = str) -> Problem:
    """A GEMM or a conv, whichever the names are of. `spelled` gives a name as an error is to show it."""
    given = with_axes_joined(dict(values))
    own = {kind: {field.name for field in fields(kind)} for kind in (Gemm, Conv2d)}
    kind = Conv2d if given.keys() & own[Conv2d] - own[Gemm] and not given.keys() >= {"m", "n", "k"} else Gemm
    if strange := given.keys() - own[kind]:
        raise InputError(f"{spelled(min(strange, key=str))} does not belong to a {kind.op}")
    if missing := [spelled(one.name) for one in fields(kind) if one.default is MISSING and one.name not in given]:
        raise InputError(f"a {kind.op} needs {', '.join(missing)}")
    return kind(**given)
