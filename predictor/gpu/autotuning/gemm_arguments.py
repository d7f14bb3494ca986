"""Reading a call of a user's kernel as a GEMM: its sizes, and which of its arguments are A and B."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from math import prod
from typing import Any, NamedTuple

import torch

from ...errors import InputError
from ...formats.triton.meta import spelled_like
from ...problem import Gemm, whole_number
from .arguments import Arguments, Operand
from .options import Shape

_SIZE = "(size|dim|num)?{}(size|dim)?"
_SUFFIX = "(ptr|pointer|desc|descriptor|tensor|tma)*"
_LIKE_A = f"(ptr|desc|mat)?(a|x|lhs|left|in|inp|input|act){_SUFFIX}"
_LIKE_B = f"(ptr|desc|mat)?(b|w|rhs|right|weights?){_SUFFIX}"
_LIKE_OUT = f"(ptr|desc|mat)?(c|d|o|y|z|out|output|result){_SUFFIX}"


class GemmReading(NamedTuple):
    problem: Gemm
    place: torch.device
    has_descriptors: bool  # A and B come as such


def find_sizes(arg_names: Sequence[str]) -> tuple[str, ...] | None:
    found = [[size] if size in arg_names else spelled_like(_SIZE.format(size.lower()), arg_names) for size in "MNK"]
    return tuple(names[0] for names in found) if all(len(names) == 1 for names in found) else None


def sizes_of(arguments: Arguments, names: Sequence[str], shape: Shape | None) -> tuple[Any, ...]:
    return tuple(shape(arguments)) if callable(shape) else tuple(arguments.get(name) for name in names)


def read_gemm(
    sizes: Sequence[Any], arguments: Arguments, trans_a: bool | None, trans_b: bool | None, insist: bool
) -> GemmReading:
    """`arguments` are described. With `insist`, the first two tensors stand in where no shapes fit."""
    operands = {name: value for name, value in arguments.items() if isinstance(value, Operand)}
    if len(operands) < 2:
        raise InputError("it is given fewer than two tensors or descriptors")
    if len(sizes) != 3:
        raise InputError(f"shape must give M, N and K, not {sizes}")
    m, n, k = (whole_number(name, size, least=0) or 1 for name, size in zip("MNK", sizes))  # an empty problem runs too

    pairs = [(a, b) for a, b in permutations(operands, 2) if _holds(operands[a], m, k) and _holds(operands[b], k, n)]
    if not (pairs or insist or 0 in sizes):
        raise InputError(
            "no two of its tensors are M x K and K x N. If it is a GEMM, pass shape=: the first two are then A and B"
        )
    names = max(pairs, key=lambda pair: _likeness(pair[0], pair[1], operands), default=tuple(operands)[:2])
    a, b = (operands[name] for name in names)
    if trans_b is None and n == k:  # its shape cannot tell, but a stride among the arguments may
        trans_b = next((arguments[name] == 1 for name in spelled_like("stride[bw]k|[bw]stridek", arguments)), None)
    problem = Gemm(
        m,
        n,
        k,
        dtype=str(a.dtype),
        batch=max(1, prod(a.shape[:-2])) if len(b.shape) > 2 else 1,
        trans_a=_stored_transposed(a, m, k) if trans_a is None else trans_a,
        trans_b=_stored_transposed(b, k, n) if trans_b is None else trans_b,
    )
    return GemmReading(problem, a.place, a.is_descriptor and b.is_descriptor)


def _holds(operand: Operand, rows: int, columns: int) -> bool:
    """As a matrix either way round, a batch of those, or with its rows in several dimensions."""
    shape = tuple(operand.shape)
    if shape[-2:] in ((rows, columns), (columns, rows)):
        return True
    return prod(shape) == rows * columns and (len(shape) == 1 or shape[-1:] in ((rows,), (columns,)))


def _likeness(a: str, b: str, operands: Mapping[str, Operand]) -> tuple[int, bool]:
    """Where sizes are equal, several pairs fit. Of equally likely ones, the first in the kernel's order wins."""
    by_name = len(spelled_like(_LIKE_A, [a]) + spelled_like(_LIKE_B, [b])) - len(spelled_like(_LIKE_OUT, [a, b]))
    return by_name, operands[a].dtype == operands[b].dtype


def _stored_transposed(operand: Operand, rows: int, columns: int) -> bool:
    """Whether a rows x columns operand has its rows as the contiguous dimension."""
    if len(operand.shape) < 2:
        return False
    given_transposed = rows != columns and tuple(operand.shape[-2:]) == (columns, rows)
    return given_transposed != (operand.strides[-1] != 1 and operand.strides[-2] == 1 and min(rows, columns) > 1)
