"""The three loops that a pick spends its time in. Each gives the numbers of its NumPy definition, sooner.

Where the package was built without a C compiler, each function here returns that definition itself.
"""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from .formulas import Formulas
from .shortlist import Forest
from .trees import Trees

Loop = Any  # called like the NumPy definition


def formula_loop(formulas: Formulas) -> Loop:
    return _loops().FormulaLoop(formulas) if _loops() else formulas


def forest_loop(forest: Forest) -> Loop:
    return _loops().ForestLoop(forest) if _loops() else forest


def tree_loop(trees: Trees) -> Loop:
    return _loops().TreeLoop(trees) if _loops() else trees


@cache
def _loops() -> Any:
    try:
        return import_module(".loops", __package__)
    except ImportError:
        logging.getLogger(__name__).warning(
            "Tile Predictor was installed without its compiled scorer, so picks are the same but slower. "
            "Install a C compiler, and then the package again."
        )
        return None
