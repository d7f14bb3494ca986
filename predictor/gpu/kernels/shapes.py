"""The shapes and layouts of `matmul` and `conv2d`. A size may be a symbol of PyTorch's compiler."""

from collections.abc import Sequence
from math import prod

import torch

from ...errors import InputError
from .vendor import Window


def matmul_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    if len(b) == 2 and len(a) >= 1 and a[-1] == b[0]:
        return *a[:-1], b[1]
    if len(b) > 2 and len(a) >= 2 and a[-1] == b[-2]:
        try:
            return *torch.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]
        except RuntimeError:
            pass
    raise InputError(f"cannot multiply {tuple(a)} by {tuple(b)}: need [..., M, K] by [K, N] or [..., K, N]")


def conv2d_shape(x: Sequence[int], weight: Sequence[int], window: Window) -> tuple[int, ...]:
    if min(*window.stride, *window.dilation, window.groups) < 1 or min(window.padding) < 0:
        raise InputError("stride, dilation and groups must be 1 or more, and padding 0 or more")
    if len(x) != 4 or len(weight) != 4 or x[1] != weight[1] * window.groups or weight[0] % window.groups:
        raise InputError(
            f"cannot convolve {tuple(x)} with {tuple(weight)}: need [N, C, H, W] and [F, C / groups, R, S]"
        )
    sides = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, stride, padding, dilation in zip(x[2:], weight[2:], *window[:3])
    ]
    if sides[0] < 1 or sides[1] < 1:
        raise InputError(f"the filter of {tuple(weight)} is larger than its padded input, {tuple(x)}")
    return x[0], weight[0], *sides


def is_transposed(shape: Sequence[int], strides: Sequence[int], prefer: bool) -> bool | None:
    """None where the tensor is stored neither way. A single row or column is both, and gets `prefer`."""
    if len(shape) == 1:
        return is_transposed((1, *shape), (0, *strides), prefer)
    swapped = contiguous_strides([*shape[:-2], shape[-1], shape[-2]])
    expected = {False: contiguous_strides(shape), True: (*swapped[:-2], swapped[-1], swapped[-2])}
    for transposed in (prefer, not prefer):
        if all(size == 1 or one == other for size, one, other in zip(shape, strides, expected[transposed])):
            return transposed
    return None


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[dim + 1 :]) for dim in range(len(shape))]
