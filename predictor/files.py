"""Finding, reading and atomically writing files."""

import bz2
import gzip
import io
import logging
import lzma
import os
import shutil
import sys
import tempfile
import tomllib
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from .errors import InputError, require_type

T = TypeVar("T")
PathLike = str | os.PathLike[str]
STDIN = "-"
MAX_FILE_BYTES = 2**30
COMPRESSIONS: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}

log = logging.getLogger(__name__)


def require_path(name: str, path: object) -> None:
    """Python would take a number for a file descriptor."""
    require_type(name, path, str | os.PathLike, "a path")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path whose content takes the place of `path`'s only if the block succeeds.

    A file keeps its mode, a link is followed, and a pipe or a device is written into.
    """
    require_path("path", path)
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if is_stream(Path(path)):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "scratch")
            with open(path, "ab") as stream:  # which keeps what a shell's >> has there
                stream.write(Path(folder, "scratch").read_bytes())
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{uuid4().hex}.tmp")
    try:
        scratch.touch(0o600 if target.exists() else 0o666)  # a private file is never readable in between
        yield scratch
        with scratch.open("ab") as written:  # or a power cut could leave the new name on an empty file
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """`/dev/stdout` is one even where it leads to a file."""
    return path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))


def require_writable(path: PathLike) -> None:
    """Find out before long work whether `replacing` will succeed."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if not is_stream(Path(path)):
        folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"cannot write {path} into {folder}: {error.strerror}") from None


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
        require_path("path", path)
        try:
            status = os.stat(path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        return remembered(os.fspath(path), (status.st_ino, status.st_mtime_ns, status.st_size))

    return reader


def check_size(path: PathLike) -> None:
    try:
        size = Path(path).stat().st_size
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for one file")


def read_bytes(path: PathLike) -> bytes:
    """The content of a file or a pipe, or for "-" of standard input, unpacked if its name says that it is packed."""
    is_stdin, suffix = os.fspath(path) == STDIN, Path(path).suffix.lower()
    if not is_stdin:
        check_size(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else COMPRESSIONS.get(suffix, open)(path, "rb") as file:
            # In pieces, since one read would first ask for all the memory that it may need.
            buffer = io.BytesIO()
            while buffer.tell() <= MAX_FILE_BYTES and buffer.write(file.read(2**20)):
                pass
            content = buffer.getvalue()
        if suffix == ".zlib":  # a bare stream, which has no `open`
            content = zlib.decompressobj().decompress(content, MAX_FILE_BYTES + 1)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is truncated or unreadable: {error}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} holds over the limit of 1 GiB")
    return content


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
