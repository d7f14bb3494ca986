"""Tables in text: finding each header and its separator, and handing the rows below it to pandas."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

import pandas as pd

from ..errors import InputError
from ..spellings import sizes_named_by, squeezed
from .non_rows import without_non_rows
from .source import HEADER_SEARCH_LINES, Source

_BARS, _ALIGNED, _SPACED = "[|\u2502\u2503]", r"\s{2,}", r"\s+"
_SEPARATORS = (",", ";", "\t", _BARS, _ALIGNED, _SPACED)
_RULE = re.compile(r"[-=+|:\s\u2500-\u257f]*")  # or an empty line
_COMMENT = re.compile(r'\s*"?\s*#(?![A-Z/0]+[!?]|N/A)')  # and no spreadsheet's error, such as #DIV/0!
_NUMBER_CELL = re.compile(r'(?:^|[,;\t|])[ "]*\d[\d. "]*(?:[,;\t|]|$)')  # a quick way to tell most rows from a header


class NoHeader(InputError):
    """The file may be no table at all."""


class Header(NamedTuple):
    names: list[str]
    separator: str


class Found(NamedTuple):
    line: int
    header: Header
    is_sure: bool  # it has several of the names, as a remark may have one


def find_header(text: str, known: Collection[str]) -> Found | None:
    """The line near the top that has most `known` names, with the separator that also fits the line below it."""
    words = set(map(squeezed, known))
    lines = text[:1_000_000].split("\n")[: HEADER_SEARCH_LINES + 3]

    def merit(guess: tuple[int, Header]) -> tuple[int, bool, bool, int, bool]:
        number, header = guess
        below = next((line for line in lines[number:] if not _RULE.fullmatch(line)), "")
        fits = len(_cells(below, header.separator)) - len(header.names) in (0, 1)  # one more may be an index
        count = _recognised(header, words)
        is_split, by_spaces = len(header.names) > 1, header.separator in (_ALIGNED, _SPACED)
        return min(count, 3), is_split and not by_spaces, fits, count, is_split

    guesses = [(at, one) for at, line in enumerate(lines[:HEADER_SEARCH_LINES], 1) for one in _readings(line)]
    best = max(guesses, key=merit)
    if not (most := merit(best)[0]):
        return None
    # A file whose first part has fewer columns than a later one starts above the best header.
    for number, line in enumerate(lines[: best[0] - 1], 1):
        if not _COMMENT.match(line) and _as_header(line, words, most):
            earlier = max((guess for guess in guesses if guess[0] == number), key=merit)
            if merit(earlier)[2]:
                return Found(*earlier, most > 1)
    return Found(*best, most > 1)


def read_sections(source: Source, known: Collection[str]) -> Iterator[pd.DataFrame]:
    """The rows under each header, indexed by line. Files that were joined have several."""
    if not (found := find_header(source.text, known)):
        raise NoHeader(f"{source.path}: found no header with columns such as {', '.join(list(known)[:3])}")
    first, header, words = found.line, found.header, set(map(squeezed, known))
    least = min(_recognised(header, words), 3)
    rows: list[str] = []
    for number, line in enumerate(source.lines[first:], first + 1):
        again, is_comment = _as_header(line, words, least), _COMMENT.match(line)
        if again and again != header and (not is_comment or "#" in header.names[0]):
            yield _parse(source, first, header, rows, words)
            first, header, rows = number, again, []
        elif again or _RULE.fullmatch(line) or (is_comment and not _is_a_full_row(line, header)):
            rows.append("")  # which keeps the lines' numbers
        else:
            rows.append(line)
    yield _parse(source, first, header, rows, words)


def _readings(line: str) -> list[Header]:
    """Any sentence has spaces, so they separate only names that differ and are no numbers."""
    readings = [Header(_cells(line, separator), separator) for separator in _SEPARATORS]
    return [
        one
        for one in readings
        if one.separator not in (_ALIGNED, _SPACED) or (len(set(one.names)) == len(one.names) and not _has_number(one))
    ]


def _has_number(line: Header) -> bool:
    return any(re.match(r"[(\[]?\d[\d.,x\s]*[)\]]?$", cell) for cell in line.names)


def _recognised(header: Header, words: set[str]) -> int:
    names = {*map(squeezed, header.names), *(letter for name in header.names for letter in sizes_named_by(name))}
    count = len(names & words)
    return 0 if header.separator == _SPACED and 2 * count < len(header.names) - 4 else count  # it is a sentence


def _as_header(line: str, words: set[str], least: int) -> Header | None:
    if _NUMBER_CELL.search(line):
        return None
    readings = [one for one in _readings(line) if _recognised(one, words) >= least and not _has_number(one)]
    return max(readings, key=lambda one: len(one.names) > 1, default=None)


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return [cell.strip(" *`") for cell in re.split(separator, line[:100_000].strip())]
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])]


def _is_a_full_row(line: str, header: Header) -> bool:
    cells = Header(_cells(line, header.separator), header.separator)
    return len(cells.names) == len(header.names) and _has_number(cells)


def _parse(source: Source, header_line: int, header: Header, rows: list[str], known: set[str]) -> pd.DataFrame:
    names, separator = [name.removeprefix("#") for name in header.names], header.separator
    if separator == _BARS:  # text goes on below a Markdown table
        rows = [row if re.search(_BARS, row) else "" for row in rows]
    elif separator in (_ALIGNED, _SPACED) and _has_an_index(source.lines[header_line - 1], header, rows):
        names.insert(0, "")
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            # One spare column lets rows end in a separator, and shows those that have a cell too many.
            frame = pd.read_csv(
                io.BytesIO("\n".join([*["-"] * header_line, *rows]).encode()),  # so that errors have the right line
                skiprows=header_line,
                sep=separator,
                engine="python" if len(separator) > 1 else "c",
                names=range(len(names) + 1),
                dtype=str,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(f"{source.path}: rows do not match the header: {str(error).strip()}") from None
    frame.index += header_line + 1
    marks = " *`" if separator == _BARS else None  # of Markdown's bold and code
    frame = frame.apply(lambda cells: cells.str.strip(marks).replace("", None)).dropna(how="all")
    if (spare := frame.pop(len(names)).dropna()).size:
        raise source.error(spare.index[0], "more cells than the header has columns")
    frame = without_non_rows(source, frame.set_axis(names, axis=1), known)
    _require_whole_rows(source, frame, separator)
    return frame


def _has_an_index(header_line: str, header: Header, rows: list[str]) -> bool:
    """pandas prints one, with no name above it."""
    firsts = [cells[0] for row in rows if row and len(cells := _cells(row, header.separator)) > len(header.names)]
    counts_up = firsts == [str(number) for number in range(len(firsts))]
    return bool(firsts) and (counts_up or header_line.startswith(" " * (len(firsts[0]) + 1)))


def _require_whole_rows(source: Source, frame: pd.DataFrame, separator: str) -> None:
    """Between spaces a missing cell shifts the others. Elsewhere, a last row that alone is short was cut off."""
    if frame.empty:
        return
    last = max(place for place, name in enumerate(frame.columns) if name)
    short = frame.index[frame.iloc[:, last].isna()]
    if separator not in (_ALIGNED, _SPACED):
        short = short[[len(_cells(source.lines[line - 1], separator)) <= last for line in short]]
        short = short[:0] if list(short) != [frame.index[-1]] else short
    if len(short):
        raise source.error(short[0], "fewer cells than the header has columns: was the row cut off?")
