"""Predicts the best tile, subgroup and pipeline config of a GPU GEMM or convolution.

The names in `__all__`, and those of `predictor.gpu`, are the public API. Every other module may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import families  # noqa: F401  It registers them with the core
from .config import Config
from .device import Device
from .devices import get_device
from .errors import InputError
from .model.file import load_model
from .model.model import Model
from .problem import Conv2d, Gemm
from .ranking import Prediction, check, predict, rank

if TYPE_CHECKING:
    from .data.storage import load_dataset
    from .evaluation.report import evaluate
    from .training.training import train

__version__ = "0.2.0"
__all__ = [
    "Config",
    "Conv2d",
    "Device",
    "Gemm",
    "InputError",
    "Model",
    "Prediction",
    "check",
    "evaluate",
    "get_device",
    "load_dataset",
    "load_model",
    "predict",
    "rank",
    "train",
]

# These need pandas and LightGBM, which prediction does not, so they load at first use.
_HOMES = {"load_dataset": ".data.storage", "train": ".training.training", "evaluate": ".evaluation.report"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
