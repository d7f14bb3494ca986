"""The compiled twins of a model's parts, where the package was built with a C compiler."""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TypeVar

Part = TypeVar("Part")


def compiled(part: Part) -> Part:
    """Something to call in place of `Parts`, or of one of them. It gives the same numbers, sooner."""
    loops = _loops()
    return part if loops is None else getattr(loops, type(part).__name__)(part)


@cache
def _loops() -> ModuleType | None:
    try:
        return import_module(".loops", __package__)
    except ImportError:
        logging.getLogger(__name__).warning(
            "Tile Predictor was installed without its compiled scorer, so picks are the same but slower. "
            "Install a C compiler, and then the package again."
        )
        return None
