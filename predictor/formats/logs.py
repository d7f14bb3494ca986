"""What the readers of logs share."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..problem import Problem
from .wrapping import whole_lines


class Unsupported(InputError):
    """A well-formed problem of a kind that we have no word for, or one whose sizes are not stated."""


class Shape(NamedTuple):
    line: int
    problem: Problem
    command_line: str = ""  # if it was written as rocMLIR or MIOpen writes one


class Log:
    """`device` says which kind of fp8 is meant, where a tool leaves that open."""

    def __init__(self, source: Source, device: Device | None) -> None:
        self.source, self.device = source, device
        self.entries: set[int] = set()  # the lines that some reader took for its own

    @cached_property
    def lines(self) -> list[tuple[int, str]]:
        return list(whole_lines(self.source))

    def lines_if_it_has(self, *marks: str) -> list[tuple[int, str]]:
        """Most files have nothing for most readers, and this finds out quickly."""
        return self.lines if any(mark in self.source.text for mark in marks) else []

    @contextmanager
    def entry(self, line: int) -> Iterator[None]:
        """Around the reading of one entry. A bad one is an error with its line, and an unsupported one is counted."""
        self.entries.add(line)
        if line == len(self.source.lines):  # programs end their lines
            self.source.note(f"line {line} has no line end: was the file cut off?")
        try:
            yield
        except Unsupported as error:
            self.source.skipped[str(error)].append(line)
        except InputError as error:
            raise self.source.error(line, error) from None


def skipped_note(reasons: Counter[str]) -> None:
    for reason, count in reasons.most_common():
        logging.getLogger(__name__).warning("skipped %d entries: %s", count, reason)
