"""Users' tables, as spreadsheets and people save them. Every error names the file and the line."""

import csv
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import AXIS_COLUMNS, COLUMN_TYPES, with_axes_joined
from ..errors import InputError
from ..files import PathLike, check_size
from ..problem import Conv2d, Gemm, Problem

T = TypeVar("T")
MAX_ROWS = 50_000_000
HEADER_SEARCH_LINES = 50
PROBLEM_COLUMNS = list(COLUMN_TYPES)


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


@dataclass
class Table:
    path: PathLike
    frame: pd.DataFrame  # indexed by line or row number, with the columns under `column_name`
    spellings: dict[str, str]  # the columns' names as the file has them
    metadata: dict[bytes, bytes]
    separator: str | None  # None for Parquet

    def error(self, line: int, message: object) -> InputError:
        return InputError(f"{self.path}, {'line' if self.separator else 'row'} {line}: {message}")

    def require(self, columns: Sequence[str]) -> None:
        if missing := [column for column in columns if column not in self.frame]:
            raise InputError(f"{self.path}: missing column {', '.join(missing)}")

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
                raise self.error(line, error) from None
        return codes, made

    def decimals(self, column: str) -> np.ndarray:
        """A column as floats, NaN where a cell is empty or says that there is no value."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        text = cells.astype("string").str.lower()
        commas = text[text.str.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?", na=False)]
        could_be_thousands = commas.str.fullmatch(r"[1-9]\d{0,2},\d{3}").all()
        if not could_be_thousands and not text.str.contains(".", regex=False, na=False).any():
            text = text.str.replace(",", ".")
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        absent = text.isna() | text.isin(["nan", "na", "n/a", "#n/a", "null", "none", "-", "failed"])
        if (bad := np.isnan(numbers) & ~absent.to_numpy()).any():
            cell = cells.iloc[bad.argmax()]
            raise self.error(cells.index[bad.argmax()], f"{column} is {cell!r}: write a plain number, like 1234.5")
        return numbers

    def refuse_misspelled_columns(self) -> None:
        """An ignored `transb` or `padding` would silently describe other problems."""
        absent = [column for column in PROBLEM_COLUMNS if column not in self.frame]
        for column in self.frame.columns.difference(PROBLEM_COLUMNS):
            meant = {"padding": ["pad_h and pad_w"], "pad": ["pad_h and pad_w"], "batch_size": ["batch"]}.get(column)
            if meant := meant or get_close_matches(column, absent, n=1, cutoff=0.85):
                raise InputError(f"{self.path}: column {column} is not known; did you mean {meant[0]}?")

    def problem_kind(self) -> type[Problem]:
        kind = Conv2d if {"in_h", "in_channels", "filter_h"} & set(self.frame) else Gemm
        self.require([field.name for field in fields(kind) if field.default is MISSING])
        return kind


def is_parquet(path: PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def read_table(path: PathLike, known: Collection[str]) -> Table:
    """Parquet, or text with commas, semicolons or tabs. The header is the line that names most `known` columns."""
    check_size(path)
    if is_parquet(path):
        try:
            if pq.read_metadata(path).num_rows > MAX_ROWS:
                raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows")
            stored = pq.read_table(path)
        except (pa.ArrowException, OSError):
            raise InputError(f"{path} is a truncated or damaged Parquet file") from None
        frame = stored.to_pandas(strings_to_categorical=True, ignore_metadata=True)
        frame.index += 1
        names, metadata, separator = stored.column_names, stored.schema.metadata or {}, None
    else:
        (frame, names, separator), metadata = _read_text(path, known), {}
    frame.columns = [column_name(name) for name in names]
    frame = frame.loc[:, frame.columns != ""]
    if frame.columns.has_duplicates:
        raise InputError(f"{path}: column {frame.columns[frame.columns.duplicated()][0]} appears twice")
    if frame.empty:
        raise InputError(f"{path} has a header but no rows")
    return Table(path, frame, {column_name(name): name.strip() for name in names}, metadata, separator)


def text_lines(path: PathLike) -> Iterator[str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None


def _read_text(path: PathLike, known: Collection[str]) -> tuple[pd.DataFrame, list[str], str]:
    headers = [
        (number, separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(islice(text_lines(path), HEADER_SEARCH_LINES), 1)
        for separator in ",;\t"
    ]

    def recognised(header: tuple[int, str, list[str]]) -> int:
        return len({column_name(name) for name in header[2]} & set(known))

    if not any(map(recognised, headers)):
        raise InputError(
            f"{path}: found no header with columns such as {', '.join(list(known)[:3])}, "
            "separated by commas, semicolons or tabs"
        )
    number, separator, names = max(headers, key=recognised)
    try:
        with (
            open(path, encoding="utf-8-sig") as file,
            warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
        ):
            for _ in range(number):  # not `skiprows`, which would obey a stray quote in a title
                file.readline()
            # One spare column lets rows end in a separator, and shows those that have a cell too many.
            frame = pd.read_csv(
                file,
                sep=separator,
                names=range(len(names) + 1),
                dtype=str,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(f"{path}: rows do not match the header: {str(error).strip()}") from None
    frame.index += number + 1
    frame = frame.apply(lambda cells: cells.str.strip().replace("", None)).dropna(how="all")
    if (spare := frame.pop(len(names)).dropna()).size:
        raise InputError(f"{path}, line {spare.index[0]}: more cells than the header has columns")
    is_header = (frame == [name.strip() for name in names]).sum(axis=1) > len(names) / 2  # files joined end to end
    return frame[~is_header], names, separator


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


def make_problem(kind: type[Problem], cells: dict[str, Any]) -> Problem:
    values: dict[str, Any] = {
        name: integer(name, cells[name]) for name in AXIS_COLUMNS if name in cells and kind is Conv2d
    }
    for field in fields(kind):
        if field.name in cells:
            parse = {int: integer, bool: boolean}.get(COLUMN_TYPES[field.name])
            values[field.name] = parse(field.name, cells[field.name]) if parse else str(cells[field.name])
        elif field.default is MISSING:
            raise InputError(f"{field.name} is empty")
    return kind(**with_axes_joined(values))
