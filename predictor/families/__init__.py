"""The kernels that configs are predicted for. A new one is one file, and one entry here."""

from ..family import BUILT_IN, Family, State, register
from .any_triton import AnyTriton
from .auto import Auto
from .gluon import Gluon
from .hipblaslt import Hipblaslt
from .inductor import Inductor
from .inductor_conv import InductorConv
from .iree import Iree
from .miopen import Miopen
from .moe import Moe
from .ours import OURS
from .rocmlir import Rocmlir
from .table import UsersTable
from .triton import Triton

LAUNCHABLE = OURS | {one.name: one for one in (Inductor(), InductorConv())}  # that `gpu/` can compile and time


def _of_users(name: str, state: State) -> Family:
    """Up to format 4, a model of a user's kernel was trained with the limits and features of our Triton kernel."""
    return Triton(name).with_state(state) if state.get("is_like_our_triton_kernel") else UsersTable(name, state)


register(
    [*LAUNCHABLE.values(), Auto(), AnyTriton(), Moe(), Iree(), Rocmlir(), Gluon(), Hipblaslt(), Miopen()], _of_users
)


def own_kernel_name(function_name: str) -> str:
    """A user's function may happen to be called like a built-in kernel."""
    return f"own_{function_name}" if function_name in BUILT_IN else function_name
