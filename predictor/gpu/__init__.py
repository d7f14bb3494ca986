"""Running predicted configs. Only this folder and `backend/` import PyTorch and Triton, which are the `gpu` extra."""

from ..errors import missing_extra

try:
    from .decorator import autotune
    from .ops import conv2d, matmul
except ModuleNotFoundError as error:
    if error.name not in ("torch", "triton"):
        raise
    raise ModuleNotFoundError(str(missing_extra("predictor.gpu", error.name, "gpu")), name=error.name) from None

__all__ = ["autotune", "conv2d", "matmul"]
