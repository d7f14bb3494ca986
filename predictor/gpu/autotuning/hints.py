"""The arguments of a call that PyTorch is tracing, as plain values. The graph is not held to them."""

import threading
from typing import Any

import torch
from torch._dynamo.comptime import comptime

from .arguments import Operand, describe

UNKNOWN_SIZE = 4096  # stands in for every size that depends on data, so that equal ones stay equal

# `comptime` shows a function of ours the traced variables, but takes no answer. That comes back through here.
_last_look = threading.local()


def hinted(value: Any) -> Any:
    tracing = torch.compiler.is_dynamo_compiling()
    if tracing:
        comptime(_look_for_opaque)
        if _answer():
            return None
    if isinstance(value, torch.Tensor):
        return Operand(value.dtype, value.device, hinted(tuple(value.shape)), hinted(value.stride()))
    if isinstance(value, tuple):
        return tuple(hinted(one) for one in value)
    if isinstance(value, float | torch.SymFloat):
        return 1.0
    if not isinstance(value, int | torch.SymInt):
        return value if tracing else describe(value)
    if not tracing:
        return _size_now(value)
    comptime(_look_at_size)
    return _answer()


def _size_now(size: Any) -> int:
    hint = size if isinstance(size, int) else size.node.hint
    return UNKNOWN_SIZE if hint is None else hint


def _look_for_opaque(context: Any) -> None:
    """A descriptor that is made in the graph has no type there, and even `isinstance` of it would end the trace."""
    try:
        _last_look.answer = context.get_local("value").python_type() is None
    except NotImplementedError:
        _last_look.answer = True


def _look_at_size(context: Any) -> None:
    size = context.get_local("value")
    _last_look.answer = _size_now(size.as_python_constant() if size.is_python_constant() else size.as_fake())


@torch.compiler.assume_constant_result
def _answer() -> Any:
    return _last_look.answer
