"""Names with values that callers share, such as the knobs of a remembered prediction."""

import re
from typing import Any, NoReturn

import numpy as np

from .errors import InputError

Value = bool | int | float | str
# Made once, since loading a dataset asks about millions of values.
_BOOLEAN, _INTEGER, _NUMBER = (bool, np.bool_), (int, np.integer), (int, float, np.integer, np.floating)


class FrozenDict(dict):
    """Unlike a `MappingProxyType`, it can be hashed, pickled, copied and written as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this mapping is shared, so it cannot change: copy it with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return FrozenDict, (dict(self),)


def plain_value(name: str, value: object) -> Value:
    """As one of Python's own types, also where it was NumPy's."""
    if isinstance(value, _BOOLEAN):
        return bool(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, _NUMBER) and -(2**63) < value < 2**63:  # which NaN is not
        return int(value) if isinstance(value, _INTEGER) else float(value)
    raise InputError(f"{name} must be a finite number, a boolean or text, not {value!r}")


def value_of(name: str, cell: Any) -> Value:
    """A cell of a column that may hold anything, as what it looks like."""
    if not isinstance(cell, str):
        return int(cell) if isinstance(cell, float) and cell.is_integer() else plain_value(name, cell)
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise InputError(f"{name} is {cell!r}, which is ambiguous: write numbers without separators")
    if re.fullmatch(r"[+-]?(0|[1-9]\d{0,17})([.,]0+)?", cell):
        return int(re.split("[.,]", cell)[0])
    # An exponent needs its sign, so that a word such as 1e5 or 3E2 stays text.
    is_decimal = re.fullmatch(r"[+-]?(\d*\.\d+|0,\d+|\d+([.,]\d*)?[eE][+-]\d\d?)", cell)
    return value_of(name, float(cell.replace(",", "."))) if is_decimal else cell
