"""Shapes files: lists of problems."""

from difflib import get_close_matches
from functools import partial
from itertools import islice

from ..device import Device
from ..errors import InputError
from ..files import PathLike
from ..problem import Problem
from .command_lines import has_command_lines, read_command_lines
from .table import PROBLEM_COLUMNS, Table, make_problem, read_table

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
    refuse_misspelled_columns(table)
    codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, kind))
    return [problems[code] for code in codes]


def refuse_misspelled_columns(table: Table) -> None:
    """An ignored `transb` or `padding` would silently describe other problems."""
    absent = [column for column in PROBLEM_COLUMNS if column not in table.frame]
    for column in table.frame.columns.difference(PROBLEM_COLUMNS):
        meant = {"padding": ["pad_h and pad_w"], "pad": ["pad_h and pad_w"], "batch_size": ["batch"]}.get(column)
        if meant := meant or get_close_matches(column, absent, n=1, cutoff=0.85):
            raise InputError(f"{table.path}: column {column} is not known; did you mean {meant[0]}?")
