"""Users' tables, as spreadsheets and people save them. Every error names the file and the line."""

import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from .. import dtypes
from ..columns import AXIS_COLUMNS, COLUMN_TYPES, with_axes_joined
from ..device import Device
from ..errors import InputError
from ..problem import Conv2d, Problem
from ..spellings import Unit, unit_of_result
from .cells import FAILURE, boolean, integer, without_thousands_marks
from .delimited import find_header, read_sections
from .parquet import read_parquet
from .source import HEADER_SEARCH_LINES, Source

T = TypeVar("T")
PROBLEM_COLUMNS = list(COLUMN_TYPES)
MAX_ROWS = 50_000_000
_MICROSECONDS = Unit(is_speed=False, scale=1)
_WITH_UNIT = r"^(.*\d)\s*([^\W\d]+(?:/s)?)$"


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


@dataclass
class Table:
    source: Source
    frame: pd.DataFrame  # indexed by line or row number, with the columns under `column_name`
    spellings: dict[str, str]  # the columns' names as the file has them
    metadata: dict[bytes, bytes]
    part_starts: Sequence[int] = ()  # the first line of each of the files that were joined
    is_column_major: bool = False  # as it was written. `frame` is then swapped
    speed_unit: float | None = None  # where `time_us` is only 1 over a speed: its flops for each us, or 0

    def require(self, columns: Sequence[str], hint: str = "") -> None:
        if missing := [column for column in columns if column not in self.frame]:
            found = f"It has {', '.join(self.spellings[column] for column in self.frame)}"
            raise InputError(f"{self.source.path}: missing column {', '.join(missing)}. {found}{hint and f'. {hint}'}")

    def values(self, column: str) -> set[str]:
        """Its distinct cells, in lower case."""
        return {str(cell).lower() for cell in self.frame[column].dropna().unique()}

    def distinct(self, columns: Sequence[str], make: Callable[[dict[str, Any]], T]) -> tuple[np.ndarray, list[T]]:
        """Apply `make` once to each distinct row of `columns`, less its empty cells. Also: each row's number."""
        columns = [column for column in columns if column in self.frame]
        codes = self.frame.groupby(columns, dropna=False, sort=False, observed=True).ngroup().to_numpy()
        firsts = self.frame[columns].iloc[np.unique(codes, return_index=True)[1]]
        made = []
        for line, *cells in firsts.astype(object).where(firsts.notna(), None).itertuples():
            try:
                made.append(make({name: cell for name, cell in zip(columns, cells) if cell is not None}))
            except InputError as error:
                raise self._error(line, str(error)) from None
        return codes, made

    def _error(self, line: int, message: str) -> InputError:
        """The message has our name for a column, so add the file's."""
        for word in message.split()[:2]:
            if word in self.frame and column_name(self.spellings[word]) != word:
                message += f" (in the column {self.spellings[word]})"
        return self.source.error(line, message)

    def decimals(self, column: str, unit: Unit | None = _MICROSECONDS) -> np.ndarray:
        """A column of results in `unit`, NaN where a cell has no digit or names a failure.

        A cell may state its own unit. Where `unit` is None, each must be a time that does, and they come in us.
        """
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells) and unit:
            return cells.to_numpy(np.float64, na_value=np.nan)
        text = cells.astype("string").str.lower()
        is_a_message = text.str.match(r"\D", na=False) & text.str.contains(r"(?:[a-z]{2}[^a-z]+){2}[a-z]{2}", na=False)
        is_a_message &= ~text.str.contains(r"\d[.,]\d", na=False)  # which may be a time with a remark
        text = text.where(text.str.contains(r"\d", na=False) & ~text.str.match(FAILURE, na=False) & ~is_a_message)
        scales = np.full(len(text), 1.0 if unit else np.nan)
        if (has_unit := text.str.contains(r"[a-z]$", na=False).to_numpy()).any():
            number, word = (part for _, part in text[has_unit].str.extract(_WITH_UNIT).items())
            ratios = {one: _ratio(one, unit or _MICROSECONDS) for one in word.dropna().unique()}
            scales[has_unit], text = word.map(ratios).astype(float), text.mask(has_unit, number.fillna(""))
        (text,) = without_thousands_marks([text], decimals=True)
        commas = text[text.str.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?", na=False)]
        could_be_thousands = commas.str.fullmatch(r"[1-9]\d{0,2},\d{3}").all()
        if not could_be_thousands and not text.str.contains(".", regex=False, na=False).any():
            text = text.str.replace(",", ".")
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan) * scales
        if (bad := np.isnan(numbers) & text.notna().to_numpy()).any():
            advice = "write a plain number, like 1234.5" if unit else "a time needs its unit, in the cell or the name"
            raise self._error(cells.index[bad.argmax()], f"{column} is {cells.iloc[bad.argmax()]!r}: {advice}")
        return numbers


def _ratio(word: str, unit: Unit) -> float:
    """Of a cell's unit to its column's. NaN if it is none, or of another kind."""
    own = unit_of_result(word if unit.is_speed else f"time {word}")
    if own is None or own.is_speed != unit.is_speed:
        return np.nan
    return 1 if own == unit else own.scale / unit.scale if own.scale and unit.scale else np.nan


def read_table(source: Source, known: Collection[str], max_rows: int = MAX_ROWS) -> Table:
    """Parquet, JSON, or text or a workbook whose header has some of the `known` columns."""
    metadata: dict[bytes, bytes] = {}
    if source.is_workbook:
        source.text = _sheet_as_csv(source, known)
    is_json = re.match(r'\s*((//|#).*\n\s*)*(\[\s*)?{\s*"', source.text)
    # Before any parsing, so with room for a title, and for as many empty lines as rows.
    if source.text.count("{" if is_json else "\n") > 2 * max_rows + HEADER_SEARCH_LINES:
        raise source.too_long(max_rows)
    if source.is_parquet:
        stored = read_parquet(source, max_rows)
        sections = [stored.to_pandas(strings_to_categorical=True, ignore_metadata=True)]
        sections[0].index += 1
        for name in (field.name for field in stored.schema if field.type.num_fields):  # a list, such as a pair of sizes
            sections[0][name] = sections[0][name].map(str, na_action="ignore")
        metadata = stored.schema.metadata or {}
    else:
        sections = [_json_rows(source)] if is_json else list(read_sections(source, known))
    if sum(map(len, sections)) > max_rows:
        raise source.too_long(max_rows)
    spellings = {column_name(name): name.strip() for section in sections for name in section}
    for section in sections:
        names = pd.Index(map(column_name, section))
        if len(twice := names[names.duplicated() & (names != "")]):
            raise InputError(f"{source.path}: column {twice[0]} appears twice")
        section.columns = names
    if not (filled := [section.loc[:, section.columns != ""] for section in sections if len(section)]):
        raise InputError(f"{source.path} has a header but no rows")
    return Table(source, pd.concat(filled), spellings, metadata, [section.index[0] for section in filled])


def _sheet_as_csv(source: Source, known: Collection[str]) -> str:
    """Several sheets may be of several GPUs or kernels, so they are not joined."""
    try:
        sheets = pd.read_excel(
            io.BytesIO(source.content), None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"{source.path} is damaged, or is an archive and no workbook: {error}") from None
    texts = {name: sheet.to_csv(header=False, index=False, lineterminator="\n") for name, sheet in sheets.items()}
    tables = [name for name, text in texts.items() if (found := find_header(text, known)) and found.is_sure]
    if len(tables) > 1:
        raise InputError(f"{source.path} has a table on each of the sheets {', '.join(tables)}: save one by itself")
    return texts[tables[0]] if tables else "\n".join(texts.values())


def _json_rows(source: Source) -> pd.DataFrame:
    try:
        frame = pd.read_json(
            io.BytesIO(source.text.encode()),
            lines=not source.text.lstrip().startswith("["),
            dtype=False,
            convert_axes=False,
            precise_float=True,
        )
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"m": 1, "n": 2, "k": 3}'
        raise InputError(
            f"{source.path} is not JSON rows like {example}, in a list or one on each line: {error}"
        ) from None
    return frame.astype(object).map(str, na_action="ignore").set_axis(range(1, len(frame) + 1))


def make_problem(kind: type[Problem], cells: dict[str, Any], device: Device | None = None) -> Problem:
    values: dict[str, Any] = {
        name: integer(name, cells[name]) for name in AXIS_COLUMNS if name in cells and kind is Conv2d
    }
    for field in fields(kind):
        if field.name in cells:
            parse = {int: integer, bool: boolean}.get(COLUMN_TYPES[field.name])
            values[field.name] = parse(field.name, cells[field.name]) if parse else str(cells[field.name])
        elif field.default is MISSING:
            raise InputError(f"{field.name} is empty")
    for name in ("dtype", "out_dtype"):
        if name in values:
            values[name] = dtypes.meant_on(values[name], device)
    return kind(**with_axes_joined(values))
