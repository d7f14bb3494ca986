"""Shapes files: a table of problems, a list of command lines, or a program's log."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ..data.picks import open_table, problems_of_rows
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..family import Family
from ..files import PathLike
from ..problem import Problem
from .blas import read_bench_lines, read_bench_results, read_tunable_ops
from .command_lines import read_list, read_miopen_log
from .inductor_log import read_autotune_log
from .logs import Shape, skipped_note

MAX_SHAPES = 1_000_000
# Each finds its own entries, since one program's stderr may hold those of several.
_LOG_READERS = (read_miopen_log, read_bench_lines, read_bench_results, read_tunable_ops, read_autotune_log)


def read_shapes(path: PathLike, device: Device | None = None, family: Family | None = None) -> list[Any]:
    """The file's problems, in order. `device` says which kind of fp8 is meant, where a tool leaves that open.

    `family` is that of a user's table, whose problems may have further columns.
    """
    return [problem for problem, _ in read_shapes_as_written(path, device, family)]


def read_shapes_as_written(
    path: PathLike, device: Device | None, family: Family | None = None
) -> list[tuple[Problem, str]]:
    """Each problem with its command line for rocMLIR or MIOpen, which is empty if it was written otherwise."""
    source, skipped, shapes = Source(path), Counter[str](), list[Shape]()
    if not source.is_parquet:
        logged = chain.from_iterable(read(source, device, skipped) for read in _LOG_READERS)
        shapes = sorted(_limited(source, logged), key=lambda shape: shape.line)
        if skipped and not shapes:
            raise InputError(f"{path} has no problem that we support: {'; '.join(skipped)}")
        shapes = shapes or _limited(source, read_list(source, device))
    written = [(shape.problem, shape.command_line) for shape in shapes]
    written = written or [(problem, "") for problem in _table_rows(source, device, family)]
    source.log_notes()
    skipped_note(skipped)
    return written


def _limited(source: Source, shapes: Iterator[Shape]) -> list[Shape]:
    taken = list(islice(shapes, MAX_SHAPES + 1))
    _require_few(source, len(taken))
    return taken


def _require_few(source: Source, count: int) -> None:
    if count > MAX_SHAPES:
        raise InputError(f"{source.path} is over the limit of {MAX_SHAPES:,} shapes")


def _table_rows(source: Source, device: Device | None, family: Family | None) -> list[Any]:
    table = open_table(source, family)
    _require_few(source, len(table.frame))
    return problems_of_rows(table, family, device)
