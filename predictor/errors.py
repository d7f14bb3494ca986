"""The one exception that users need to catch."""

from collections.abc import Iterable
from difflib import get_close_matches
from types import UnionType


class InputError(ValueError):
    """The `ValueError` for any bad input. The message is one line that names the cause."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    names = sorted(known)
    closest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {closest[0]!r}? " if closest else ""
    return InputError(f"unknown {what} {name!r}: {hint}Known: {', '.join(names)}")


def require_type(name: str, value: object, allowed: type | UnionType, description: str) -> None:
    if not isinstance(value, allowed):
        raise InputError(f"{name} must be {description}, not {type(value).__name__}")


def missing_extra(what: str, package: str | None, extra: str) -> InputError:
    return InputError(f"{what} needs {package}, which is not installed: pip install 'tile-predictor[{extra}]'")
