"""Showing how far long work has come: a bar on a terminal, and a few lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
LOG_LINES = 4  # at most, for one piece of work
LOG_EVERY_S = 10  # and no more often than this


@contextmanager
def showing_progress(what: str, total: int, enabled: bool = True) -> Iterator[Callable[[], object]]:
    """Yield the function to call after each of `total` steps."""
    if not enabled or sys.stderr.isatty():
        with tqdm(total=total, desc=what, disable=not enabled, mininterval=1, leave=False) as bar:
            yield bar.update
        return
    done, done_at_line, time_at_line = 0, 0, time.monotonic()

    def step() -> None:
        nonlocal done, done_at_line, time_at_line
        done += 1
        if done - done_at_line >= total / LOG_LINES and time.monotonic() - time_at_line >= LOG_EVERY_S:
            done_at_line, time_at_line = done, time.monotonic()
            print(f"{what}: {done:,} of {total:,}", file=sys.stderr)

    yield step


def with_progress(items: Iterable[T], what: str, total: int, enabled: bool = True) -> Iterator[T]:
    with showing_progress(what, total, enabled) as step:
        for item in items:
            yield item
            step()
