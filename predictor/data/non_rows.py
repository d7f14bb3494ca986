"""Lines of a table that have the cells of a row and are none: units, totals, and rows that are commented out."""

import re

import numpy as np
import pandas as pd

from ..spellings import HARMLESS, squeezed, unit_of_result
from .source import Source, lines_named

_TOTAL = r"(?i)(grand |sub-?)?totals?:?"
_SUMMARY = r"(?i)(grand |sub-?)?totals?\b.*|(sum|(geo)?mean|average|avg|median|overall):?"


def without_non_rows(source: Source, frame: pd.DataFrame, known: set[str]) -> pd.DataFrame:
    """`known` are the squeezed names of the columns that hold no labels."""
    if frame.empty:
        return frame
    frame = _without_commented_out(source, _with_units_in_names(source, frame), known)
    for place in range(frame.shape[1]):
        cells = frame.iloc[:, place]
        if labels := [label for label in cells.dropna().unique() if re.fullmatch(_SUMMARY, label)]:
            is_summary = _summaries(frame, cells, labels, known)
            if is_summary.any():
                lines = lines_named(list(frame.index[is_summary]))
                source.note(f"left out as a summary, for its {cells[is_summary].iloc[0]!r}: {lines}")
                frame = frame[~is_summary]
    return frame


def _with_units_in_names(source: Source, frame: pd.DataFrame) -> pd.DataFrame:
    units = frame.iloc[0].fillna("").str.strip("()[]")
    if not units.str.fullmatch(r"[^\W\d]{0,12}(/s)?|-").all() or not any(
        unit in ("-", "elements") or unit_of_result(f"time {unit}") or unit_of_result(unit) for unit in units
    ):
        return frame
    source.note(f"line {frame.index[0]} is taken as a row of units")
    names = [
        f"{name} ({unit})" if unit_of_result(f"time {unit}") or unit_of_result(unit) else name
        for name, unit in zip(frame.columns, units)
    ]
    return frame.iloc[1:].set_axis([old if unit_of_result(old) else new for old, new in zip(frame, names)], axis=1)


def _without_commented_out(source: Source, frame: pd.DataFrame, known: set[str]) -> pd.DataFrame:
    """A label may start with #. A size or a knob may not, and there the # stands before a value like the others."""
    name, cells = squeezed(frame.columns[0]), frame.iloc[:, 0]
    has_hash = cells.str.startswith("#", na=False) & ~cells.str.match(r"#([A-Z/0]+[!?]|N/A)", na=False)
    if not has_hash.any():
        return frame
    others = cells[~has_hash]
    is_numeric = len(others) and pd.to_numeric(others, errors="coerce").notna().all()
    is_like_the_others = cells.str.lstrip("# ").isin(others) | bool(is_numeric)
    is_comment = has_hash & ((name in known) | (is_like_the_others & (not HARMLESS.fullmatch(name))))
    if is_comment.any():
        source.note(f"left out as a comment, for its #: {lines_named(list(frame.index[is_comment]))}")
    if len(others) and (kept := has_hash & ~is_comment).any():
        source.note(f"read as a row whose label starts with #: {lines_named(list(frame.index[kept]))}")
    return frame[~is_comment]


def _summaries(frame: pd.DataFrame, cells: pd.Series, labels: list[str], known: set[str]) -> pd.Series:
    """A word such as `mean` may be a label like any other. In a summary, the sizes are missing or sum up the others."""
    is_labelled = cells.isin(labels)
    if is_labelled.all():
        return ~is_labelled
    numbers = frame.loc[:, [squeezed(name) in known for name in frame]].apply(pd.to_numeric, errors="coerce")
    numbers = numbers.loc[:, numbers[~is_labelled].notna().all().to_numpy()].astype(float)
    rows = numbers[~is_labelled]
    is_summary = cells.str.fullmatch(_TOTAL, na=False) | (numbers.isna() | (numbers % 1 > 0)).any(axis=1)
    if len(rows) > 1 and rows.shape[1]:
        is_only_label = frame.apply(lambda column: column.str.match(r"[^\W\d]", na=False)).sum(axis=1) == 1
        for how in ("sum", "mean", "median"):
            is_summary |= is_only_label & np.isclose(numbers, rows.agg(how), rtol=0, atol=0.5).all(axis=1)
    return is_labelled & is_summary
