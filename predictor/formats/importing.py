"""What importers share: finding files, and going on past a bad one."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from ..files import PathLike

T = TypeVar("T")
log = logging.getLogger(__name__)


def read_each(paths: Sequence[PathLike], patterns: Sequence[str], read: Callable[[Path], T]) -> Iterator[T]:
    """Read files, and the matching files of folders. A bad file is an error if named, and a warning in a folder."""
    for path in map(Path, paths):
        if not path.is_dir():
            yield read(path)
            continue
        found = sorted({file for pattern in patterns for file in path.rglob(pattern) if file.is_file()})
        if not found:
            raise InputError(f"{path} has no file named {' or '.join(patterns)}")
        for file in found:
            try:
                yield read(file)
            except InputError as error:
                log.warning("skipped: %s", error)


def skipped_note(reasons: Counter[str]) -> None:
    for reason, count in reasons.most_common():
        log.warning("skipped %d entries: %s", count, reason)
