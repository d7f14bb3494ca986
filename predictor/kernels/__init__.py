"""The kernels that configs are predicted for. A new one is one file, and one entry here."""

from functools import cache

from .auto import OURS, Auto
from .base import Kernel
from .gluon import Gluon
from .hipblaslt import Hipblaslt
from .inductor import Inductor
from .iree import Iree
from .miopen import Miopen
from .rocmlir import Rocmlir
from .triton import Triton

_KERNELS = (*OURS.values(), Auto(), Inductor(), Iree(), Rocmlir(), Gluon(), Hipblaslt(), Miopen())
BUILT_IN: dict[str, Kernel] = {kernel.name: kernel for kernel in _KERNELS}
LAUNCHABLE = (*OURS, Inductor.name)  # that `gpu/` can compile and time

_own_kernel = cache(Triton)


def get_kernel(name: str) -> Kernel:
    """Any name that is not built in is a user's own Triton kernel."""
    return BUILT_IN.get(name) or _own_kernel(name)


def own_kernel_name(function_name: str) -> str:
    """A user's function may happen to be called like a built-in kernel."""
    return f"own_{function_name}" if function_name in BUILT_IN else function_name
