"""Shapes files: a table of problems, a list of command lines, or a program's log."""

import re
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from ..data.delimited import NoHeader
from ..data.picks import open_table, problems_of_rows
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..family import Family
from ..files import PathLike
from .blas import read_bench, read_profile, read_tunable_ops
from .command_lines import read_list, read_miopen_log
from .inductor_log import read_autotune_log
from .logs import Log

MAX_SHAPES = 1_000_000
# Each finds its own entries, since one program's stderr may hold those of several.
_LOG_READERS = (read_miopen_log, read_bench, read_profile, read_tunable_ops, read_autotune_log)
_ONCE_IN_AN_ENTRY = (" -n ", "TunableOp_", "function:", "dtypes: ", "N,N,", "N,T,", "T,N,")
_WHAT_WE_READ = (
    "We read a table with columns m, n and k, or MxNxK, or a conv's sizes; hipblaslt-bench's and rocblas-bench's "
    "commands, results and YAML profiles; TunableOp's files; Inductor's AUTOTUNE blocks; MIOpenDriver's commands; "
    "and rocMLIR's problem strings"
)
_OF_A_TOOL = re.compile(
    r"(?i)(?<!\w)[mnk][\"']? ?[:= ] ?\d+\W+(?:\w+\W+){0,6}?[mnk][\"']? ?[:= ] ?\d"  # M=16, N=768
    r"|\brows=\d+ cols=|ckProfiler \w|blas_[a-z]*gemm\w*,|\bconv\w* +-[a-z] |MIOpenDriver\S* +\w+ +-"
    r"|(?:blas|blaslt)-bench\S* +-[mnk] |TunableOp_|\b[nt]{2}_\d+_\d|AUTOTUNE \w+\("
)
_A_ROW = re.compile(r"(?:[^,;|\t]{0,40}[,;|\t]){0,3}[ \"(]*\d+(?:\.0)?(?:[ \"]*[,;|\tx][ \"]*\d+(?:\.0)?){2}")


def read_shapes(
    path: PathLike,
    device: Device | None = None,
    family: Family | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> list[Any]:
    """The file's problems, in order. `device` says which kind of fp8 is meant, where a tool leaves that open.

    `family` is that of a user's table, whose problems may have further columns. `defaults` are values of columns,
    for where the file does not state them.
    """
    return [problem for problem, _ in read_shapes_as_written(path, device, family, defaults)]


def read_shapes_as_written(
    path: PathLike, device: Device | None, family: Family | None = None, defaults: Mapping[str, Any] | None = None
) -> list[tuple[Any, str]]:
    """Each problem with its command line for rocMLIR or MIOpen, which is empty if it was written otherwise."""
    log = Log(source := Source(path, defaults), device)
    if any(source.text.count(mark) > MAX_SHAPES for mark in _ONCE_IN_AN_ENTRY):  # which is far quicker than reading
        raise source.too_long(MAX_SHAPES)
    shapes = list(islice(chain.from_iterable(read(log) for read in _LOG_READERS), MAX_SHAPES + 1))
    shapes = shapes if log.entries else list(islice(read_list(log), MAX_SHAPES + 1))
    if len(shapes) > MAX_SHAPES:
        raise source.too_long(MAX_SHAPES)
    if log.entries:
        for number, line in log.lines:
            if number not in log.entries and (_OF_A_TOOL.search(line) or _A_ROW.match(line)):
                source.skipped["it looks like a problem, in a form that we do not read in this log"].append(number)
        if not shapes:
            raise InputError(f"{path} has no problem that we can read. Skipped {'; '.join(source.why_skipped())}")
    written = [(shape.problem, shape.command_line) for shape in sorted(shapes, key=lambda shape: shape.line)]
    written = written or [(problem, "") for problem in _table_rows(source, device, family)]
    source.note_unused_defaults()
    source.log_notes()
    return written


def _table_rows(source: Source, device: Device | None, family: Family | None) -> list[Any]:
    try:
        return problems_of_rows(open_table(source, family, MAX_SHAPES), family, device, skips_other_types=True)
    except InputError as error:
        is_json = source.text.lstrip().startswith(("{", "[{", "[\n"))
        if isinstance(error, NoHeader) or (not is_json and _OF_A_TOOL.search(source.text, endpos=100_000)):
            raise InputError(f"{error}. {_WHAT_WE_READ}") from None
        raise
