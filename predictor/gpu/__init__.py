"""Running predicted configs. Only this folder and `backend/` import PyTorch and Triton, which are the `gpu` extra."""

from .decorator import autotune
from .ops import conv2d, matmul

__all__ = ["autotune", "conv2d", "matmul"]
