"""Columns that say whether a row's run went well. A config that failed, or was wrong, has no time that counts."""

import re

import numpy as np

from ..spellings import squeezed
from .cells import FAILURE
from .table import Table

_STATUS = re.compile(r"(run|compile|bench|benchmark|test|check)?(status|state|outcome|result|verdict|disposition)")
_TRUE_IF_GOOD = re.compile(
    r"(is|was|results?)?(ok|okay|correct|correctness|pass|passed|valid|validated|validation|verified|verification"
    r"|success|successful|succeeded|compiled|allclose|match|matches)"
)
_TRUE_IF_BAD = re.compile(r"(is|has)?(fail|failed|failure|wrong|incorrect|invalid|oom|timeout|timedout|crashed)")
_EXIT_CODE = re.compile(r"(exit|return|ret|error|err)(code|status)|rc")
_MESSAGE = re.compile(r"(compile|run|runtime)?(err|errors?|exception|traceback|failure)(msg|message|text|reason|type)?")

_YES = {"true", "yes", "y", "t", "1", "1.0"}
_NO = {"false", "no", "n", "f", "0", "0.0"}
_SILENT = {"", "-", "n/a", "na", "nan", "none", "null"}
_GOOD = re.compile(
    r"ok|okay|good|pass|passed|success|successful|succeeded|done|completed?|finished|valid|correct|verified|measured"
    r"|not.?verified|no.?check|unchecked|no.?errors?|(hip|cuda)success"
)
_BAD = re.compile(rf"{FAILURE}|\D*(?:wrong|incorrect|mismatch|bad|not.?supported|unsupported|not.?run|cancel|nok\b)")
# In a column of any other name, only what no layer or label would be called.
_PLAINLY_BAD = re.compile(r"fail(ed|ure)?$|error\b|\w+error\b|(cuda|hip) error|oom$|outofresources|incorrect$|wrong$")


def is_verdict(column: str) -> bool:
    kinds = _STATUS, _TRUE_IF_GOOD, _TRUE_IF_BAD, _EXIT_CODE, _MESSAGE
    return any(kind.fullmatch(squeezed(column)) for kind in kinds)


def failed_rows(table: Table, columns: list[str]) -> np.ndarray:
    """By those of the table's columns that describe neither the problem nor the config."""
    failed = np.zeros(len(table.frame), bool)
    for column in columns:
        cells = table.frame[column].astype("string").str.strip().str.lower().fillna("")
        verdicts = {cell: _says_failed(squeezed(column), cell) for cell in cells.unique()}
        if len(verdicts) > 1 and (unclear := cells.isin([cell for cell in verdicts if verdicts[cell] is None])).any():
            raise table.source.error(
                unclear.idxmax(),
                f"{table.spellings[column]} is {cells[unclear].iloc[0]!r}, which could mean that the run failed or "
                "that it did not: write ok or failed, or remove the column",
            )
        if (bad := cells.isin([cell for cell in verdicts if verdicts[cell]]).to_numpy()).any():
            table.source.note(f"{bad.sum():,} rows count as failed configs, by their {table.spellings[column]}")
            failed |= bad
    return failed


def _says_failed(name: str, cell: str) -> bool | None:
    """None if it is not clear."""
    if cell in _SILENT or _GOOD.fullmatch(cell):
        return False
    is_number = bool(re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", cell))
    if _EXIT_CODE.fullmatch(name) or _TRUE_IF_BAD.fullmatch(name):
        return cell not in _NO
    if _MESSAGE.fullmatch(name):
        return not is_number and cell not in _NO  # a number is how far the result was off, and we know no tolerance
    if _TRUE_IF_GOOD.fullmatch(name) and cell in _YES | _NO:
        return cell in _NO
    if _STATUS.fullmatch(name) and cell in ("true", "false"):
        return cell == "false"
    if _STATUS.fullmatch(name) or _TRUE_IF_GOOD.fullmatch(name):
        is_a_value = is_number and name == "result"
        return False if is_a_value else True if _BAD.match(cell) else None
    return bool(_PLAINLY_BAD.match(cell))
