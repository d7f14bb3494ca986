"""Predicts the best tile, subgroup and pipeline config of a GPU GEMM or convolution."""

from .config import Config
from .device import Device, get_device
from .errors import InputError
from .model import Model, load_model
from .problem import Conv2d, Gemm
from .ranking import Prediction, check, predict, rank

__version__ = "0.1.0"
__all__ = [
    "Config", "Conv2d", "Device", "Gemm", "InputError", "Model", "Prediction",
    "check", "get_device", "load_model", "predict", "rank",
]  # fmt: skip
