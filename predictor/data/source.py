"""A user's file, read once and whole, since a pipe cannot be read twice."""

import io
import logging
from functools import cached_property

from ..errors import InputError
from ..files import PathLike, read_bytes

HEADER_SEARCH_LINES = 50  # a title or a banner may be this long

log = logging.getLogger(__name__)


class Source:
    def __init__(self, path: PathLike) -> None:
        self.path, self.content = path, read_bytes(path)
        self.is_parquet = self.content.startswith(b"PAR1")
        self._notes: dict[str, int] = {}  # with their levels

    @cached_property
    def text(self) -> str:
        """With every line ending as a newline. Files that were joined end to end may each have a byte-order mark."""
        try:
            return io.TextIOWrapper(io.BytesIO(self.content), "utf-8").read().replace("\ufeff", "")
        except UnicodeDecodeError:
            raise InputError(
                f"{self.path} is not UTF-8 text: save it as CSV UTF-8 or, if it is gzipped, end its name in .gz"
            ) from None

    @cached_property
    def lines(self) -> list[str]:
        """The last is empty if the text ends in a newline."""
        return self.text.split("\n")

    def error(self, line: int, message: object) -> InputError:
        return InputError(f"{self.path}, {'row' if self.is_parquet else 'line'} {line}: {message}")

    def note(self, message: str, level: int = logging.WARNING) -> None:
        """Keep a warning until the file is known to be readable, so that an error stands alone."""
        self._notes[message] = level

    def log_notes(self) -> None:
        for note, level in self._notes.items():
            log.log(level, "%s: %s", self.path, note)


def lines_named(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else "")
