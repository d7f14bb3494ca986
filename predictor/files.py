"""Writing files atomically, and reading small ones once."""

import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from .errors import InputError

T = TypeVar("T")
PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 TOML: {error}") from None


def cached_until_changed(read: Callable[[PathLike], T]) -> Callable[[PathLike], T]:
    """Remember what `read` makes of a file, so that a path may be passed on every call."""

    @lru_cache(maxsize=32)
    def remembered(path: str, version: tuple[int, int, int]) -> T:
        return read(path)

    @wraps(read)
    def reader(path: PathLike) -> T:
        try:
            status = os.stat(path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        return remembered(os.fspath(path), (status.st_ino, status.st_mtime_ns, status.st_size))

    return reader
