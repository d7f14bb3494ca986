"""What the readers of logs share."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..data.source import Source
from ..errors import InputError
from ..problem import Problem


class Unsupported(InputError):
    """A well-formed problem of a kind that we have no word for."""


class Shape(NamedTuple):
    line: int
    problem: Problem
    command_line: str = ""  # if it was written as rocMLIR or MIOpen writes one


@contextmanager
def entry(source: Source, line: int, skipped: Counter[str] | None) -> Iterator[None]:
    """Around the reading of one entry. A bad one is an error with its line; an unsupported one may be counted."""
    if line == len(source.lines):  # programs end their lines
        source.note(f"line {line} has no line end: was the file cut off?")
    try:
        yield
    except InputError as error:
        if skipped is None or not isinstance(error, Unsupported):
            raise source.error(line, error) from None
        skipped[str(error)] += 1


def written_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Numbered lines, less the empty ones and comments."""
    lines = enumerate(map(str.strip, source.lines), 1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def skipped_note(reasons: Counter[str]) -> None:
    for reason, count in reasons.most_common():
        logging.getLogger(__name__).warning("skipped %d entries: %s", count, reason)
