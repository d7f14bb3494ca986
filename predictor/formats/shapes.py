"""Shapes files: lists of problems."""

from functools import partial
from itertools import islice

from ..data.table import PROBLEM_COLUMNS, make_problem, read_table
from ..device import Device
from ..errors import InputError
from ..files import PathLike
from ..problem import Problem
from .command_lines import has_command_lines, read_command_lines

MAX_SHAPES = 1_000_000


def read_shapes(path: PathLike, device: Device | None = None) -> list[Problem]:
    """The problems of a table, of rocMLIR problem strings or of MIOpenDriver command lines, in order."""
    if has_command_lines(path):
        problems = [problem for problem, _ in islice(read_command_lines(path, device), MAX_SHAPES + 1)]
        if len(problems) > MAX_SHAPES:
            raise InputError(f"{path} is over the limit of {MAX_SHAPES:,} shapes")
        return problems
    table = read_table(path, PROBLEM_COLUMNS)
    if len(table.frame) > MAX_SHAPES:
        raise InputError(f"{path} is over the limit of {MAX_SHAPES:,} shapes")
    kind = table.problem_kind()
    table.refuse_misspelled_columns()
    codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, kind))
    return [problems[code] for code in codes]
