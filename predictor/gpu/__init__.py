"""What touches a GPU. PyTorch and Triton are the `gpu` extra, so they load when a name below is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import missing_extra

if TYPE_CHECKING:
    from .autotuning.decorator import autotune
    from .autotuning.switch import enable
    from .kernels.ops import conv2d, matmul

__all__ = ["autotune", "conv2d", "enable", "matmul"]
_HOMES = {
    "autotune": ".autotuning.decorator",
    "enable": ".autotuning.switch",
    "conv2d": ".kernels.ops",
    "matmul": ".kernels.ops",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return globals().setdefault(name, getattr(import_module(_HOMES[name], __name__), name))
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "triton"):
            raise
        raise ModuleNotFoundError(str(missing_extra("predictor.gpu", error.name, "gpu")), name=error.name) from None
