"""Putting a user's table into our columns. Each column is understood, refused by name, or ignored and named."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from difflib import get_close_matches

import numpy as np
import pandas as pd

from .. import dtypes
from ..columns import COLUMN_TYPES, OPERANDS, flag
from ..errors import InputError
from ..problem import PER_AXIS, Conv2d, Gemm, Problem
from ..spellings import COLUMN_MAJOR, COUNTING, HARMLESS, INCIDENTAL, OF_PROBLEMS, TELLING, squeezed
from .cells import without_thousands_marks
from .sizes import split_pairs
from .source import lines_named
from .table import Table, column_name

_OFF = {"0", "0.0", "false", "no", "none", "zeros", "(0, 0)", "[0, 0]"}
_LAYOUTS = {"nn", "nt", "tn", "tt", "nchw", "nhwc"}
_BACKWARD = {"bwd", "wrw", "dgrad", "wgrad", "backward", "backward_data", "backward_weights"}
_TRANSPOSES = (
    "Write true or false under trans_a and trans_b for row-major, as in PyTorch, "
    "or N and T under transA and transB for BLAS's column-major"
)


def problem_kind(table: Table) -> type[Problem]:
    names = set(map(squeezed, table.frame))
    found = [name for name in _required(Conv2d) if names & names_for(name, OF_PROBLEMS[Conv2d])]
    return Conv2d if len(found) >= 4 or {"in_h", "in_channels", "filter_h"} & set(table.frame) else Gemm


def usual_columns(kind: type[Problem], columns: Iterable[str]) -> list[str]:
    """Those that are a GEMM's or a conv's own."""
    words = set().union(*(names_for(name, OF_PROBLEMS[kind]) for name in OF_PROBLEMS[kind]))
    return [column for column in columns if squeezed(column) in words]


def describes(kind: type[Problem], columns: Iterable[str]) -> bool:
    names = set(map(squeezed, columns))
    return all(names & names_for(name, OF_PROBLEMS[kind]) for name in _required(kind))


def understand(table: Table, kind: type[Problem], taken: Collection[str] = (), with_tile: bool = False) -> list[str]:
    """Give the problem's columns our names, and return the others. `taken` are those that the caller reads.

    `with_tile` says that the tile has our names too, so that a column-major table has its sides swapped.
    """
    spellings = OF_PROBLEMS[kind]
    if kind is Conv2d:
        split_pairs(table, [column for column in table.frame if column not in taken])
    free = [column for column in table.frame if column not in taken]
    if kind is Conv2d and {"m", "n", "k"} <= set(free):  # of its implicit GEMM, which follows from the rest
        table.source.note("ignoring column m, n, k")
        table.frame = table.frame.drop(columns=["m", "n", "k"])
        free = [column for column in free if column in table.frame]
    meaning = {
        name: [column for column in free if squeezed(column) in names_for(name, spellings)] for name in spellings
    }
    if "s" in meaning.get("filter_w", ()) and len(meaning["filter_w"]) > 1 and "r" not in free:
        meaning["filter_w"].remove("s")  # only beside R is it the filter's width, if another column gives that
        meaning["stride"].append("s")
    if "d_type" in free:  # BLAS calls its output D
        meaning["dtype"].remove("d_type")
        if not meaning["dtype"]:
            raise InputError(f"{table.source.path}: column d_type is the output's type in BLAS: add or write dtype")
        meaning["out_dtype"].append("d_type")
    outputs = [column for column in meaning["out_dtype"] if not INCIDENTAL.fullmatch(squeezed(column))]
    meaning["out_dtype"] = outputs or meaning["out_dtype"]  # C is the output only where there is no D
    others = [column for column in free if not any(column in columns for columns in meaning.values())]
    _rename(table, {name: columns for name, columns in meaning.items() if columns})
    for column in others:
        _refuse_if_telling(table, kind, column)
    if kind is Gemm and _is_column_major(table):
        table.source.note("read as column-major, like BLAS: its N, M, transB and transA are our m, n, trans_a, trans_b")
        swaps = {ours: theirs for ours, theirs in COLUMN_MAJOR.items() if with_tile or ours in spellings}
        table.frame, table.is_column_major = table.frame.rename(columns=swaps), True
        for name in {"trans_a", "trans_b"} & set(table.frame):
            table.frame[name] = table.frame[name].str.lower().replace("c", "t")  # conjugating real numbers does nothing
        table.spellings = {swaps.get(name, name): spelling for name, spelling in table.spellings.items()}
    sizes = [name for name in spellings if name in table.frame and COLUMN_TYPES[name] is int and table.source.text]
    table.frame = table.frame.assign(
        **dict(zip(sizes, without_thousands_marks([table.frame[name].astype("string") for name in sizes], False)))
    )
    for name in spellings:
        _fill_gaps(table, name, is_required=name in _required(kind))
    table.require(_required(kind), "Sizes in one column need their order in its name, as in MxNxK")
    return others


def adopt(table: Table, spellings: Mapping[str, str], taken: Collection[str]) -> None:
    """For each of our columns that the table lacks, take the one that has another of its names."""
    free = [column for column in table.frame if column not in taken]
    for name in spellings.keys() - set(table.frame):
        columns = [column for column in free if squeezed(column) in names_for(name, spellings)]
        # A `gpu` of 0 and 1 says which of several ran the row, and not what they are.
        if columns and not (name == "device" and all(map(str.isdecimal, table.values(columns[0])))):
            _rename(table, {name: columns})


def note_ignored(table: Table, columns: Sequence[str]) -> None:
    if named := [table.spellings[column] for column in columns if not column.startswith("__")]:  # pandas' index
        table.source.note(f"ignoring column {', '.join(named)}")


def _required(kind: type[Problem]) -> list[str]:
    return [field.name for field in fields(kind) if field.default is MISSING]


def names_for(name: str, spellings: Mapping[str, str]) -> set[str]:
    return {squeezed(name), *spellings[name].split()}


def _rename(table: Table, meaning: Mapping[str, list[str]]) -> None:
    ours = {name: _agreed(table, name, columns) for name, columns in meaning.items()}
    theirs = {column for columns in meaning.values() for column in columns}
    table.frame = table.frame.drop(columns=list(theirs)).assign(**ours)
    table.spellings |= {name: table.spellings[columns[0]] for name, columns in meaning.items()}


def _agreed(table: Table, name: str, columns: list[str]) -> pd.Series:
    """Several columns may say one thing, such as the types of A and B, but they must then agree."""
    cells = table.frame[columns[0]]
    for column in columns[1:]:
        pairs = pd.DataFrame({"first": cells, "second": table.frame[column]}).dropna().drop_duplicates()
        for line, first, second in pairs.itertuples():
            if _essence(first) != _essence(second):
                both = f"{table.spellings[columns[0]]} is {first} and {table.spellings[column]} is {second}"
                raise table.source.error(line, f"{both}, but a problem has one {name}: keep the column that is meant")
        cells = cells.astype(object).where(cells.notna(), table.frame[column].astype(object))
    return cells


def _essence(cell: object) -> str:
    """All kinds of fp8 run alike, and may be mixed."""
    if not dtypes.is_dtype(cell):
        return str(cell).lower()
    return "fp8" if (dtype := dtypes.canonical(cell)).startswith("fp8") else dtype


def _refuse_if_telling(table: Table, kind: type[Problem], column: str) -> None:
    name, values = squeezed(column), table.values(column)
    changes_nothing = values <= _OFF or (values == {"1"} and COUNTING.search(name))
    if changes_nothing or (INCIDENTAL.fullmatch(name) and not any("xf32" in one or "tf32" in one for one in values)):
        return
    absent = [ours for ours in OF_PROBLEMS[kind] if ours not in table.frame]
    has_telling_name = TELLING[kind].search(name) and not HARMLESS.fullmatch(name)
    has_telling_values = (
        values <= _LAYOUTS or all(map(dtypes.is_dtype, values)) or (kind is Conv2d and values & _BACKWARD)
    )
    if kind is Gemm and (values <= _LAYOUTS or "layout" in name):
        advice = f"Tools differ on what a GEMM's layout means. {_TRANSPOSES}"
    elif meant := get_close_matches(column, absent, n=1, cutoff=0.85):
        advice = f"Did you mean {meant[0]}?"
    elif has_telling_name or has_telling_values:
        ours = ", ".join(OF_PROBLEMS[kind])
        advice = f"Rename it to one of {ours}, remove it, or train on it with a --kernel name of your own"
    else:
        return
    raise InputError(
        f"{table.source.path}: column {table.spellings[column]} is not known, and may change the problem. {advice}"
    )


def _fill_gaps(table: Table, name: str, is_required: bool) -> None:
    """A blank below a value may mean "the same" or "the usual", so only the user can say."""
    stem, _, axis = name.partition("_")
    others = ([stem] if axis else [f"{stem}_h", f"{stem}_w"]) if stem in PER_AXIS else []
    is_blank = table.frame.reindex(columns=[name, *others]).isna().all(axis=1)
    if not is_blank.any():
        return
    if (default := table.source.default(name)) is not None:
        cells = table.frame[name].astype(object) if name in table.frame else pd.Series(None, is_blank.index, object)
        table.frame = table.frame.assign(**{name: cells.mask(is_blank, str(default))})
        table.spellings.setdefault(name, name)
    elif name in table.frame and not is_required:
        parts = np.searchsorted(table.part_starts, is_blank.index, side="right")
        if (is_unclear := is_blank & ~is_blank.groupby(parts).transform("all")).any():
            advice = f"fill it in, or pass {flag(name)}" if name in OPERANDS else "fill it in"
            raise table.source.error(
                is_unclear.idxmax(), f"{table.spellings[name]} is blank, and other rows state it: {advice}"
            )
        lines = lines_named(list(is_blank.index[is_blank]))
        table.source.note(f"the default is taken where no row states {table.spellings[name]}: {lines}")


def _is_column_major(table: Table) -> bool:
    """BLAS writes transposes as N and T, while row-major tools such as rocMLIR write true and false."""
    columns = [name for name in ("trans_a", "trans_b") if name in table.frame]
    values = {value for column in columns for value in table.values(column)}
    foreign = [table.spellings[name] for name in columns if column_name(table.spellings[name]) != name]
    has_blas_types = "dtype" in table.frame and any(value.endswith("_r") for value in table.values("dtype"))
    if values <= {"n", "t", "c"} and (foreign or has_blas_types or (values and "lda" in table.frame)):
        return True
    if foreign and (not values <= {"true", "false", "yes", "no"} or has_blas_types or "lda" in table.frame):
        raise InputError(f"{table.source.path}: column {foreign[0]} could be row-major or column-major. {_TRANSPOSES}")
    if values and values <= {"n", "t"}:
        table.source.note("N and T are read as row-major. For BLAS's column-major, name the columns transA and transB")
    return False
