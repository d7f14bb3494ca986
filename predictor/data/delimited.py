"""Text tables as spreadsheets and people save them: with titles, comments, totals, and several files joined."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator

import pandas as pd

from ..errors import InputError
from ..spellings import squeezed
from .source import HEADER_SEARCH_LINES, Source, lines_named

_COMMENT = re.compile(r'\s*"?\s*#(?![A-Z/0]+[!?]|N/A)')  # and no spreadsheet's error, such as #DIV/0!
_NUMBER_CELL = re.compile(r'(?:^|[,;\t])[ "]*\d[\d. "]*(?:[,;\t]|$)')  # every row has one, and no header does
_SUMMARY = r"(?i)(grand |sub-?)?totals?\b.*|(sum|(geo)?mean|average|avg|median|overall):?"


def read_sections(source: Source, known: Collection[str]) -> Iterator[pd.DataFrame]:
    """The rows under each header, indexed by line. The first header is the line that has most `known` names."""
    words = set(map(squeezed, known))

    def recognised(line: str, separator: str) -> int:
        return len(words.intersection(map(squeezed, _cells(line, separator))))

    guesses = [(line, separator) for line in source.lines[:HEADER_SEARCH_LINES] for separator in ",;\t"]
    best = max(guesses, key=lambda guess: recognised(*guess))
    if not (most := recognised(*best)):
        raise InputError(
            f"{source.path}: found no header with columns such as {', '.join(list(known)[:3])}, "
            "separated by commas, semicolons or tabs. A JSON table needs a name that ends in .json"
        )

    def as_header(line: str) -> tuple[list[str], str] | None:
        if not _NUMBER_CELL.search(line):
            for separator in ",;\t":
                if recognised(line, separator) >= min(most, 3):
                    return _cells(line, separator), separator
        return None

    # A file whose first part has fewer columns than a later one starts above the best header.
    earlier = (line for line in source.lines[: source.lines.index(best[0])] if not _COMMENT.match(line))
    first = source.lines.index(next(filter(as_header, earlier), best[0])) + 1
    header = as_header(source.lines[first - 1]) or (_cells(*best), best[1])
    rows: list[str] = []
    commented_out = []
    for number, line in enumerate(source.lines[first:], first + 1):
        if (again := as_header(line)) and again != header and (not _COMMENT.match(line) or "#" in header[0][0]):
            yield _parse(source, first, *header, rows)
            first, header, rows = number, again, []
        elif again or _COMMENT.match(line):
            rows.append("")  # which keeps the lines' numbers
            if not again and len(_cells(line, header[1])) == len(header[0]):
                commented_out.append(number)
        else:
            rows.append(line)
    if commented_out:
        source.note(f"left out as a comment, for its #: {lines_named(commented_out)}")
    if rows and rows[-1].strip() and len(_cells(rows[-1], header[1])) < len(header[0]):
        source.note(f"line {len(source.lines)} has too few cells and no line end: was the file cut off?")
    yield _parse(source, first, *header, rows)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])]


def _parse(source: Source, header_line: int, names: list[str], separator: str, rows: list[str]) -> pd.DataFrame:
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            # One spare column lets rows end in a separator, and shows those that have a cell too many.
            frame = pd.read_csv(
                io.StringIO("\n" * header_line + "\n".join(rows)),  # so that pandas' errors have the right line
                skiprows=header_line,
                sep=separator,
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
    frame = frame.apply(lambda cells: cells.str.strip().replace("", None)).dropna(how="all")
    if (spare := frame.pop(len(names)).dropna()).size:
        raise source.error(spare.index[0], "more cells than the header has columns")
    return _without_summaries(source, frame).set_axis([name.removeprefix("#") for name in names], axis=1)


def _without_summaries(source: Source, frame: pd.DataFrame) -> pd.DataFrame:
    for column in frame:
        labels = [label for label in frame[column].dropna().unique() if re.fullmatch(_SUMMARY, label)]
        is_summary = frame[column].isin(labels)
        if 0 < is_summary.sum() <= len(frame) / 2:  # with more, the word is a value like any other
            source.note(f"left out as a summary, for its {labels[0]!r}: {lines_named(list(frame.index[is_summary]))}")
            frame = frame[~is_summary]
    return frame
