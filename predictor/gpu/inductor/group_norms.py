"""The mean and the variance of a group norm on a channels-last tensor, read in the order of memory.

Inductor splits a large group into runs of one channel's pixels, so each load fetches a whole sector for one number. We
take each channel's statistics over a strip of pixels, with threads side by side on channels side by side, and then
merge those of a group.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .epilogues import RESHAPES, is_elementwise, name_of
from .site import Size

# These were chosen on 64 random layers on an H100. Shorter strips leave too much to merge. On a small group or
# tensor, Inductor needs fewer kernels than we do, which matters more than the order of its loads.
STRIP_PIXELS = range(128, 257)
SMALL_GROUP_ELEMENTS, SMALL_TENSOR_ELEMENTS = 2**13, 2**20

SWAP_MIDDLE_AXES = [0, 2, 1, 3]


def strip_pixels(batch: int, groups: int, channels: int, pixels: int) -> int | None:
    """`channels` are those of one group. None leaves the norm to Inductor."""
    if channels * pixels <= SMALL_GROUP_ELEMENTS or batch * groups * channels * pixels <= SMALL_TENSOR_ELEMENTS:
        return None
    return max((length for length in STRIP_PIXELS if pixels % length == 0), default=None)


def lower_var_mean(x: Any, axes: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """The arguments and the results are those of `aten.var_mean`. None leaves it to Inductor."""
    node = V.graph.current_node
    is_a_group_norm = str(node.meta.get("original_aten")) == "aten.native_group_norm.default"
    form = len(x.get_size()), axes, correction, keepdim, x.get_dtype(), x.get_device().type
    if not is_a_group_norm or form != (4, [2, 3], 0, True, torch.float32, "cuda"):
        return None
    sizes = list(map(Size.of, x.get_size()))
    length = strip_pixels(*(size.first for size in sizes))
    if not length or any(size.is_dynamic for size in sizes[1:]):  # the batch may be
        return None
    is_channels_last = {_is_channels_last(source) for source in _images_behind(node.args[0])} == {True}
    return _by_strips(x, length) if is_channels_last else None


def _by_strips(x: Any, length: int) -> tuple[Any, Any]:
    batch, groups, channels, pixels = x.get_size()
    strips = lowering.view(x, [batch, groups * channels, pixels // length, length])
    of_strips = lowering.var_mean(lowering.permute(strips, SWAP_MIDDLE_AXES), [3], correction=0)
    by_group = (lowering.view(one, [batch, pixels // length, groups, channels]) for one in of_strips)
    variances, means = (lowering.permute(one, SWAP_MIDDLE_AXES) for one in by_group)
    # The strips are equally long, so a group's variance is the mean of theirs plus the variance of their means.
    mean = lowering.mean(means, [2, 3], keepdim=True)
    between = lowering.square(lowering.sub(means, mean))
    return lowering.mean(lowering.add(variances, between), [2, 3], keepdim=True), mean


def _images_behind(last: Node) -> Iterator[Node]:
    """The tensors with pixels that it is computed from. Inductor lays out an elementwise result as its inputs are."""
    waiting, seen = [last], {last}
    while waiting:
        node = waiting.pop()
        if is_elementwise(node) or name_of(node) in (*RESHAPES, "cat"):
            waiting += (inputs := set(node.all_input_nodes) - seen)
            seen |= inputs
        elif not statically_known_true(prod(getattr(node.meta.get("val"), "shape", ())[2:]) == 1):
            yield node


def _is_channels_last(image: Node) -> bool:
    """Inductor may make a 2D conv's result so, however it was traced."""
    value = image.meta["val"]
    is_converted = V.graph.layout_opt and name_of(image) == "convolution" and value.ndim == 4
    return is_converted or statically_known_true(value.stride(1) == 1)
