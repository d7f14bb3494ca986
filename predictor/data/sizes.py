"""Columns that hold several sizes in a cell, made into a column for each."""

from collections.abc import Collection, Sequence

from ..spellings import LIKE_A_KNOB, sizes_named_by, squeezed
from .cells import sizes_in
from .table import Table, column_name

# PyTorch takes one number or a pair for each of these.
_PAIRS = {"kernelsize": "filter", "filtersize": "filter", "pad": "pad", "padding": "pad", "convstride": "stride"}
_PAIRS |= {"stride": "stride", "dilation": "dilation"}


def split_shapes(table: Table, taken: Collection[str]) -> None:
    """Such as `MxNxK` or `input (NCHW)`, whose name gives the order. `taken` are read as they are."""
    for column in list(table.frame):
        letters, cells = sizes_named_by(column), table.frame[column].dropna()
        is_free = column not in map(column_name, taken) and not LIKE_A_KNOB.search(squeezed(column))
        is_new = bool(letters) and not set(letters) & set(table.frame)
        if is_free and is_new and len(cells) and len(sizes_in(cells.iloc[0])) > 1:
            _split(table, column, letters, one_for_all=False)


def split_pairs(table: Table, columns: Collection[str]) -> None:
    for column in columns:
        if name := _PAIRS.get(squeezed(column)):
            sides, cells = [f"{name}_h", f"{name}_w"], table.frame[column].dropna().unique()
            if any(sizes_in(cell) != [str(cell)] for cell in cells) and not set(sides) & set(table.frame):
                _split(table, column, sides, one_for_all=True)


def _split(table: Table, column: str, names: Sequence[str], one_for_all: bool) -> None:
    cells, parts = table.frame[column].astype(object), {}
    for line, cell in cells.dropna().drop_duplicates().items():
        sizes = sizes_in(cell)
        parts[cell] = sizes * len(names) if one_for_all and len(sizes) == 1 else sizes
        if len(parts[cell]) != len(names):
            raise table.source.error(line, f"{table.spellings[column]} is {cell!r}, and not {len(names)} sizes")
    new = {name: cells.map({cell: sizes[at] for cell, sizes in parts.items()}) for at, name in enumerate(names)}
    table.frame = table.frame.drop(columns=column).assign(**new)
    table.spellings |= dict.fromkeys(names, table.spellings[column])
