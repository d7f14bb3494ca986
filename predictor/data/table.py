"""Users' tables, as spreadsheets and people save them. Every error names the file and the line."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .. import dtypes
from ..columns import AXIS_COLUMNS, COLUMN_TYPES, with_axes_joined
from ..device import Device
from ..errors import InputError
from ..problem import Conv2d, Problem
from .delimited import read_sections
from .parquet import read_parquet
from .source import Source

T = TypeVar("T")
PROBLEM_COLUMNS = list(COLUMN_TYPES)
# A failure is named before any number but its code: "CUDA error 700", "700: Error". After a number, as in
# "14.2 (error 0.1)", the same words may be a remark on a real time.
FAILURE = (
    r"(?:\d+:)?\D*(?:error|exception|fail|\boom\b|out.?of.?(?:memory|resource)|exceed|timed?.?out"
    r"|crash|killed|abort|invalid|illegal|skip)"
)


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


@dataclass
class Table:
    source: Source
    frame: pd.DataFrame  # indexed by line or row number, with the columns under `column_name`
    spellings: dict[str, str]  # the columns' names as the file has them
    metadata: dict[bytes, bytes]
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

    def decimals(self, column: str) -> np.ndarray:
        """A column as floats, NaN where a cell has no digit or names a failure."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        text = cells.astype("string").str.lower()
        text = text.where(text.str.contains(r"\d", na=False) & ~text.str.match(FAILURE, na=False))
        commas = text[text.str.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?", na=False)]
        could_be_thousands = commas.str.fullmatch(r"[1-9]\d{0,2},\d{3}").all()
        if not could_be_thousands and not text.str.contains(".", regex=False, na=False).any():
            text = text.str.replace(",", ".")
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (bad := np.isnan(numbers) & text.notna().to_numpy()).any():
            cell = cells.iloc[bad.argmax()]
            raise self._error(cells.index[bad.argmax()], f"{column} is {cell!r}: write a plain number, like 1234.5")
        return numbers


def read_table(source: Source, known: Collection[str]) -> Table:
    """Parquet, a JSON list of rows, or text whose header has some of the `known` columns."""
    metadata: dict[bytes, bytes] = {}
    if source.is_parquet:
        stored = read_parquet(source)
        sections = [stored.to_pandas(strings_to_categorical=True, ignore_metadata=True)]
        sections[0].index += 1
        metadata = stored.schema.metadata or {}
    elif str(source.path).lower().removesuffix(".gz").endswith(".json"):
        sections = [_json_rows(source)]
    else:
        sections = list(read_sections(source, known))
    spellings = {column_name(name): name.strip() for section in sections for name in section}
    for section in sections:
        names = pd.Index(map(column_name, section))
        if len(twice := names[names.duplicated() & (names != "")]):
            raise InputError(f"{source.path}: column {twice[0]} appears twice")
        section.columns = names
    if not (filled := [section.loc[:, section.columns != ""] for section in sections if len(section)]):
        raise InputError(f"{source.path} has a header but no rows")
    return Table(source, pd.concat(filled), spellings, metadata)


def _json_rows(source: Source) -> pd.DataFrame:
    text = source.text
    try:
        rows = [{name: None if cell is None else str(cell) for name, cell in row.items()} for row in json.loads(text)]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(f'{source.path} is not a JSON list of rows, such as [{{"m": 1, "n": 2, "k": 3}}]') from None
    return pd.DataFrame(rows, index=range(1, len(rows) + 1))


def integer(name: str, cell: Any) -> int:
    text = str(cell).strip()
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(f"{name} is {text!r}, which is ambiguous: write whole numbers without separators")
    try:
        if (number := float(re.sub(r",(0+)$", r".\1", text))).is_integer():
            return int(number)
    except ValueError:
        pass
    raise InputError(f"{name} must be a whole number, not {text!r}")


def boolean(name: str, cell: Any) -> bool:
    text = str(cell).strip().lower()
    if text in ("true", "t", "yes", "y", "1", "1.0"):
        return True
    if text in ("false", "f", "no", "n", "0", "0.0"):
        return False
    raise InputError(f"{name} must be true or false, not {cell!r}")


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
        if values.get(name, "").lower().endswith("_r"):  # as AMD's BLAS spells types
            values[name] = dtypes.on_device(dtypes.canonical(values[name]), device)
    return kind(**with_axes_joined(values))
