"""A conv in Inductor's hands: its site, and the template that was chosen for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import gcd, prod
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.ir import ExternKernel, FixedLayout
from torch._inductor.select_algorithm import SymbolicGridFn, TritonTemplate, TritonTemplateKernel
from torch._inductor.virtualized import V

from ...config import Config
from ...families.inductor_conv import VECTOR
from ...families.tma import is_a_gemm
from ...problem import MAX_SIZE
from ..kernels import conv_templates
from ..runtime import device_of
from .site import ConvSite, Size

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


class _Kernel(TritonTemplateKernel):
    template_mask: Any
    template_out_shape: Any

    def load(self, name: str, index: Any) -> Any:
        """An epilogue's value for each channel stays one row. So a batch norm is folded once for a tile.

        Inductor would load it for each element, and take its root and its reciprocal as often.
        """
        if self._load_mask or [symbol.name for symbol in index.free_symbols] != ["idx_n"]:
            return super().load(name, index)
        whole = self.template_mask, self.template_out_shape
        self.template_mask, self.template_out_shape = "is_channel", ("1", "BLOCK_N")
        row = super().load(name, index)
        self.template_mask, self.template_out_shape = whole
        return row


class _Template(TritonTemplate):
    kernel_type = _Kernel


_CLASSIC, _TMA = (
    _Template(
        name,
        SymbolicGridFn(conv_templates.grid),
        conv_templates.text_of(is_tma),
        cache_codegen_enabled_for_template=True,
    )
    for name, is_tma in (("tile_predictor_conv", False), ("tile_predictor_tma_conv", True))
)


@dataclass(frozen=True)
class ConvLowering:
    """Its fields are the arguments of `aten.convolution`."""

    x: Any
    weight: Any
    bias: Any
    stride: Sequence[Any]
    padding: Sequence[Any]
    dilation: Sequence[Any]
    is_transposed: bool
    output_padding: Sequence[Any]
    groups: Any

    @property
    def is_forward_2d(self) -> bool:
        is_2d = len(self.x.get_size()) == len(self.weight.get_size()) == 4
        return is_2d and not self.is_transposed and self.x.get_device().type == "cuda"

    @cached_property
    def site(self) -> ConvSite:
        node, (batch, *image) = V.graph.current_node, map(Size.of, self.x.get_size())
        filters, _, *taps = map(Size.of, self.weight.get_size())
        # One number stands for both axes.
        window = [Size.of(steps[at]) for steps in (self.stride, self.padding, self.dilation) for at in (0, -1)]
        fixed = [*image, filters, *taps, Size.of(self.groups), *window]
        *sizes, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w = (size.first for size in fixed)
        names = "in_channels", "in_h", "in_w", "out_channels", "filter_h", "filter_w", "groups"
        steps = {
            "stride": stride_h if stride_h == stride_w else (stride_h, stride_w),
            "dilation": dilation_h if dilation_h == dilation_w else (dilation_h, dilation_w),
        }
        out, obstacle = node.meta["val"], None
        if any(size.is_dynamic for size in fixed):
            obstacle = "another size than its batch is dynamic"
        elif max(batch.first * prod(sizes[:3]), batch.first * prod(map(int, out.shape[1:]))) > MAX_SIZE:
            obstacle = "a tensor has over 2**31 elements"
        return ConvSite(
            node=node,
            place=self.x.get_device(),
            sizes=(batch,),
            dtype=self.x.get_dtype(),
            obstacle=obstacle,
            allows_tma=not batch.is_dynamic,
            fields={**dict(zip(names, sizes)), **steps, "pad_h": pad_h, "pad_w": pad_w},
            is_channels_last=V.graph.layout_opt or out.is_contiguous(memory_format=torch.channels_last),
        )

    def choice(self, config: Config) -> Any:
        conv, place, batch = self.site.problems()[0], self.x.get_device(), self.x.get_size()[0]
        pixels = batch * conv.out_h * conv.out_w
        launched = conv_templates.as_launched(conv)
        x, weight = (_as_nhwc(one, launched.in_channels) for one in (self.x, self.weight))
        if is_a_gemm(conv):
            x = lowering.view(x, [pixels, 1, 1, launched.in_channels])
        x, weight = _loadable(x, may_be_a_slice=True), _loadable(weight, may_be_a_slice=False)
        strides = list(map(int, _strides(x)[:3]))
        meta = conv_templates.parameters(launched, config, device_of(place).units, strides)
        dtype = torch.float32 if config.split_k > 1 else self.x.get_dtype()
        return (_TMA if meta["IS_TMA"] else _CLASSIC).generate(
            input_nodes=(x, weight),
            layout=FixedLayout(place, dtype, [config.split_k * pixels, conv.out_channels]),
            num_stages=config.num_stages,
            num_warps=config.num_warps,
            call_sizes=[x.get_size()[0]],
            generate_with_caching=True,
            **meta,
        )

    def result(self, choice: Any) -> Any:
        """With split-K, the kernel that adds up the slices takes the epilogue."""
        conv, batch = self.site.problems()[0], self.x.get_size()[0]
        slices = lowering.view(choice.output_node(), [-1, batch, conv.out_h, conv.out_w, conv.out_channels])
        first, *others = (lowering.permute(one, TO_NCHW) for one in lowering.unbind(slices))
        out = lowering.to_dtype(reduce(lowering.add, others, first), self.x.get_dtype())
        if others:  # or each kernel that reads the result would add them up again
            out = ExternKernel.require_channels_last(out)
        return out if self.bias is None else lowering.add(out, lowering.view(self.bias, [conv.out_channels, 1, 1]))


def _as_nhwc(tensor: Any, channels: int) -> Any:
    if missing := channels - tensor.get_size()[1]:
        tensor = lowering.constant_pad_nd(tensor, [0, 0, 0, 0, 0, missing])
    return lowering.permute(ExternKernel.require_channels_last(tensor), TO_NHWC)


def _strides(tensor: Any) -> list[Any]:
    """That of an axis of one element means nothing, and is given as if the axis were dense."""
    strides, dense = list[Any](), 1
    for size, stride in zip(tensor.get_size()[::-1], tensor.get_stride()[::-1]):
        strides.insert(0, dense if size == 1 else stride)
        dense = strides[0] * size
    return strides


def _loadable(tensor: Any, may_be_a_slice: bool) -> Any:
    """An NHWC tensor that is dense, or some channels of one, and as aligned as its channels. Any other is copied."""
    tensor = ExternKernel.realize_input(tensor)
    (_, rows, columns, channels), (image, row, pixel, channel) = tensor.get_size(), _strides(tensor)
    starts = tensor.get_layout().offset, image, pixel
    is_aligned = all(not getattr(one, "free_symbols", ()) and one % gcd(int(channels), VECTOR) == 0 for one in starts)
    has_whole_rows, is_dense = (row, channel) == (columns * pixel, 1), (image, pixel) == (rows * row, channels)
    if (
        is_aligned
        and tensor.get_name() not in V.graph.unaligned_buffers
        and has_whole_rows
        and (is_dense or may_be_a_slice)
    ):
        return tensor
    return ExternKernel.realize_input(ExternKernel.require_contiguous(ExternKernel.copy_input(tensor)))
