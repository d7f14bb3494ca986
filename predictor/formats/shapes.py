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
    return [problem for problem, _ in read_shapes_as_written(path, device)]


def read_shapes_as_written(path: PathLike, device: Device | None) -> list[tuple[Problem, str]]:
    """Each problem with its command line, which is empty for the row of a table."""
    if has_command_lines(path):
        entries = list(islice(read_command_lines(path, device), MAX_SHAPES + 1))
        if len(entries) > MAX_SHAPES:
            raise InputError(f"{path} is over the limit of {MAX_SHAPES:,} shapes")
        return entries
    table = read_table(path, PROBLEM_COLUMNS)
    if len(table.frame) > MAX_SHAPES:
        raise InputError(f"{path} is over the limit of {MAX_SHAPES:,} shapes")
    kind = table.problem_kind()
    table.refuse_misspelled_columns()
    codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, kind))
    return [(problems[code], "") for code in codes]
