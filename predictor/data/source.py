"""A user's file, read once and whole, since a pipe cannot be read twice."""

import io
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from bs4 import UnicodeDammit

from ..columns import flag
from ..errors import InputError
from ..files import PathLike, read_bytes

HEADER_SEARCH_LINES = 50  # a title or a banner may be this long
_DECORATIONS = re.compile(r"\x1b\[[\d;]*[mK]"), re.compile(r"```\w*(?=\n|$)")  # a terminal's colours, and code fences

log = logging.getLogger(__name__)


class Source:
    """`defaults` are values of a problem's columns, for where the file does not state them."""

    def __init__(self, path: PathLike, defaults: Mapping[str, Any] | None = None) -> None:
        content = read_bytes(path)
        self.path, self.defaults = path, defaults or {}
        self.is_parquet = content.startswith(b"PAR1")
        self.is_workbook = content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
        self.content, self.text = (content, "") if self.is_parquet or self.is_workbook else (b"", _text_of(content))
        self.skipped: dict[str, list[int]] = defaultdict(list)  # lines, by the reason
        self._defaults_taken: set[str] = set()
        self._notes: dict[str, int] = {}  # with their levels

    @cached_property
    def lines(self) -> list[str]:
        """The last is empty if the text ends in a newline."""
        return self.text.split("\n")

    def default(self, name: str, otherwise: Any = None) -> Any:
        self._defaults_taken.add(name)
        return self.defaults.get(name, otherwise)

    def error(self, line: int, message: object) -> InputError:
        return InputError(f"{self.path}, {'row' if self.content else 'line'} {line}: {message}")

    def too_long(self, max_rows: int) -> InputError:
        return InputError(f"{self.path} is over the limit of {max_rows:,} rows")

    def note(self, message: str, level: int = logging.WARNING) -> None:
        """Keep a warning until the file is known to be readable, so that an error stands alone."""
        self._notes[message] = level

    def note_unused_defaults(self) -> None:
        if unused := [flag(name) for name in self.defaults if name not in self._defaults_taken]:
            self.note(f"{', '.join(unused)} changes nothing: its problems state their own, or have no such thing")

    def why_skipped(self) -> list[str]:
        return [f"{lines_named(lines)}: {reason}" for reason, lines in self.skipped.items()]

    def log_notes(self) -> None:
        for note, level in self._notes.items():
            log.log(level, "%s: %s", self.path, note)
        for reason in self.why_skipped():
            log.warning("%s: skipped %s", self.path, reason)


def _text_of(content: bytes) -> str:
    """By its byte-order mark, else as UTF-8, else in the Western code page, whose ASCII all the others share."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    text = text.replace("\ufeff", "").replace("\0", "")  # joined files have a mark each, and fixed-width ones padding
    for decoration in _DECORATIONS:
        text = decoration.sub("", text)
    return unicodedata.normalize("NFC", text)


def lines_named(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else "")
