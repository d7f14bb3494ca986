"""How a problem and a config become launches of our kernels."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from triton.runtime.jit import MockTensor
from triton.tools.tensor_descriptor import TensorDescriptor

from ... import dtypes
from ...config import Config
from ...device import Device
from ...errors import InputError
from ...families.inductor import Inductor
from ...families.inductor_conv import InductorConv
from ...families.tiled import require_plain
from ...families.tma import Tma, described_as
from ...problem import Conv2d, Gemm, Problem, ceil_div
from . import classic, conv_templates, templates, vendor
from . import tma as tma_kernels
from .shapes import contiguous_strides

MAX_ELEMENTS = 2**31 - 2**10  # offsets are 32-bit, and `sum_slices` looks up to 512 past the end
MAX_BATCH = 65535  # the third axis of a grid


def element_counts(problem: Problem) -> tuple[int, int, int]:
    """Of the two operands and the output."""
    gemm = problem.as_gemm
    return gemm.a_elements, gemm.b_elements, gemm.out_elements


def require_runnable(problem: Problem, split_k: int = 1) -> None:
    require_plain(problem, "our Triton conv")
    a, b, out = element_counts(problem)
    if max(a, b, out * split_k) > MAX_ELEMENTS:
        raise InputError(f"{problem} needs offsets past 32 bits: split it so that each tensor has under 2**31 elements")
    if problem.bmnk[0] > MAX_BATCH:
        raise InputError(f"{problem}: the batch is over {MAX_BATCH:,}")
    if problem.dtype == "i32":
        raise InputError(f"{problem}: the kernels take no i32 operands")
    if problem.op == "conv2d" and problem.signature.layout != "nhwc":
        raise InputError(f"{problem}: the kernel takes NHWC convs with one group")


def rounded_to_tf32(operand: torch.Tensor) -> torch.Tensor:
    """A copy of a dense float32 tensor, in the same layout."""
    rounded = torch.empty_like(operand)
    classic.round_to_tf32[ceil_div(operand.numel(), 1024),](operand, rounded, operand.numel())
    return rounded


class Launch:
    """A kernel's first parameters are the two operands, the output and the bias. `arguments` are the rest."""

    kernel: Any
    grid: tuple[int, int, int]
    arguments: tuple[Any, ...]

    def __init__(self, problem: Problem, config: Config, fast_accum: bool = True) -> None:
        """`fast_accum` keeps all the sums of fp8 in the matrix unit, as in the bundled timings. It loses bits."""
        self._run_length = None if fast_accum or dtypes.family(problem.dtype) != "fp8" else min(config.block_k, 128)
        batch, m, n, _ = problem.bmnk
        self.split_k, self.outputs = config.split_k, batch * m * n
        self.partial_dtype = torch.int32 if problem.dtype == "i8" else torch.float32
        self.sum_grid = (ceil_div(self.outputs, 512), 1, 1)
        self.sum_arguments = (self.outputs, n, config.split_k)
        self.options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def wrap(self, a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        """Tensors, or whatever has their `data_ptr` and `dtype`, as the kernel takes them."""
        return a, b, out

    def __call__(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        """All are dense, and start on a multiple of 16 bytes."""
        if self.split_k == 1:
            self._run(self.kernel, self.grid, (*self.wrap(a, b, out), bias, *self.arguments), bias, self.options)
            return
        partial = out.new_empty(self.split_k * self.outputs, dtype=self.partial_dtype)
        self._run(self.kernel, self.grid, (*self.wrap(a, b, partial), None, *self.arguments), None, self.options)
        self._run(classic.sum_slices, self.sum_grid, (partial, out, bias, *self.sum_arguments), bias, {})

    def _run(self, kernel: Any, grid: Sequence[int], arguments: Sequence[Any], bias: Any, options: Any) -> None:
        """Only the bias can differ between calls, so Triton's search for the binary is done once."""
        key = (kernel is self.kernel, bias is None)
        if (run := self._compiled.get(key)) is not None:
            run(*arguments)
        elif (compiled := kernel[grid](*arguments, **options)) is not None:  # the interpreter compiles nothing
            self._compiled[key] = compiled[grid]


class ClassicLaunch(Launch):
    def __init__(self, problem: Problem, config: Config, fast_accum: bool = True) -> None:
        super().__init__(problem, config, fast_accum)
        p, (batch, m, n, k) = problem, problem.bmnk
        self.grid = (ceil_div(m, config.block_m) * ceil_div(n, config.block_n), config.split_k, batch)
        constants = ("tf32" if p.dtype == "tf32" else "ieee", config.split_k > 1, *config.tile, self._run_length)
        if isinstance(p, Gemm):
            self.kernel = classic.gemm
            self.arguments = (m, n, k, m if p.trans_a else k, p.trans_a, p.trans_b, *constants)
        else:
            self.kernel = classic.conv2d
            sizes = (p.in_channels, p.in_h, p.in_w, p.out_h, p.out_w, p.filter_h, p.filter_w)
            self.arguments = (m, n, *sizes, p.stride, p.pad_h, p.pad_w, p.dilation, *constants)


class _Descriptor(TensorDescriptor):
    def __post_init__(self) -> None:
        """Triton's checks cost as much as a launch, and the kernel's limits have made them all."""


class _View(NamedTuple):
    """A descriptor without its tensor."""

    shape: list[int]
    strides: list[int]
    block_shape: list[int]

    @staticmethod
    def dense(shape: Sequence[int], block_shape: Sequence[int]) -> "_View":
        return _View(list(shape), contiguous_strides(shape), list(block_shape))


class TmaLaunch(Launch):
    def __init__(self, problem: Problem, config: Config, device: Device, fast_accum: bool = True) -> None:
        super().__init__(problem, config, fast_accum)
        gemm, programs_per_unit = problem.as_gemm, config.knobs.get("persistent", 0)
        self._halves = bool(config.knobs.get("halves"))
        if isinstance(problem, Conv2d) and described_as(problem) == "patches":
            tiles_m, arguments = self._as_patches(problem, config)
        else:
            tiles_m, arguments = self._as_matrices(problem, config)
        tiles = tiles_m * ceil_div(gemm.n, config.block_n) * gemm.batch * config.split_k
        steps = ceil_div(gemm.taps * ceil_div(gemm.channels, config.block_k), config.split_k)
        self.grid = (min(tiles, programs_per_unit * device.units or tiles), 1, 1)
        self.arguments = (tiles, steps, *arguments, programs_per_unit > 0, self._halves, self._run_length)

    def wrap(self, a: Any, b: Any, out: Any) -> tuple[Any, Any, Any]:
        return _Descriptor(a, *self._a), _Descriptor(b, *self._b), _Descriptor(out, *self._out)

    def _as_matrices(self, problem: Problem, config: Config) -> tuple[int, tuple[Any, ...]]:
        gemm, (batch, m, n, k), (block_m, block_n, block_k) = problem.as_gemm, problem.bmnk, config.tile

        def matrices(sides: tuple[int, int], block: tuple[int, int], transposed: bool) -> _View:
            order = -1 if transposed else 1
            return _View.dense((batch, *sides[::order]), (1, *block[::order]))

        self.kernel = tma_kernels.gemm
        self._a = matrices((m, k), (block_m, block_k), gemm.trans_a)
        self._b = matrices((k, n), (block_k, block_n), gemm.trans_b)
        self._out = _View.dense((config.split_k * batch, m, n), (1, block_m, block_n // (1 + self._halves)))
        return ceil_div(m, block_m), (batch, m, n, gemm.trans_a, gemm.trans_b, *config.tile)

    def _as_patches(self, p: Conv2d, config: Config) -> tuple[int, tuple[Any, ...]]:
        patch_h, patch_w = config.knobs["patch_h"], config.knobs["patch_w"]
        patch, pixels = (config.block_m // (patch_h * patch_w), patch_h, patch_w), (p.batch, p.out_h, p.out_w)
        channels, taps, stride = p.in_channels, p.filter_h * p.filter_w, p.as_gemm.stride
        self.kernel = tma_kernels.conv2d
        self._a = _View.dense((p.batch, p.in_h, p.in_w, channels), (*patch, config.block_k))
        if stride > 1:  # a grid of every stride-th pixel, and one more dimension for the way from those to the others
            image, row, pixel, _ = self._a.strides
            grid = [p.batch, ceil_div(p.in_h, stride), ceil_div(p.in_w, stride)]
            shape = [*grid, (stride - 1) * (p.in_w + 1) + 1, channels]
            self._a = _View(shape, [image, stride * row, stride * pixel, pixel, 1], [*patch, 1, config.block_k])
        self._b = _View([taps, p.out_channels, channels], [channels, taps * channels, 1], [1, *config.tile[1:]])
        stored = list(patch)
        stored[0 if patch[0] > 1 else 1] //= 1 + self._halves
        self._out = _View.dense((config.split_k, *pixels, p.out_channels), (1, *stored, config.block_n))
        sizes = (p.batch, p.out_channels, p.in_w, p.out_h, p.out_w, p.filter_h, p.filter_w, p.pad_h, p.pad_w)
        return prod(map(ceil_div, pixels, patch)), (*sizes, p.dilation, stride, *patch, *config.tile[1:])


class TemplateLaunch(Launch):
    """Of one of Inductor's templates."""

    def __init__(self, problem: Problem, config: Config, device: Device) -> None:
        super().__init__(problem, config)
        variant, (batch, m, n, _) = templates.Variant.of(problem, config, device.units), problem.bmnk
        tiles = ceil_div(m, config.block_m) * ceil_div(n, config.block_n)
        self.kernel = templates.kernel_of(variant)
        self.grid = (min(tiles, device.units) if config.knobs.get("tma") else tiles, batch, 1)
        self.arguments = (*variant.counts(problem), *config.tile)

    def wrap(self, a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        """With the scale that fp8 takes."""
        return a, b, out, MockTensor(torch.float32) if isinstance(a, MockTensor) else vendor.one(a.device)


class ConvTemplateLaunch(Launch):
    """Of one of our templates for Inductor."""

    def __init__(self, problem: Conv2d, config: Config, device: Device) -> None:
        super().__init__(problem, config)
        conv = conv_templates.as_launched(problem)
        meta = conv_templates.parameters(conv, config, device.units)
        constants, sizes = conv_templates.for_the_collector(meta)
        self.kernel, self.arguments = conv_templates.kernel_of(constants), (conv.batch, *sizes)
        self.grid = conv_templates.grid(conv.batch, meta)
        self._channels = problem.in_channels, conv.in_channels

    def __call__(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        given, padded = self._channels
        a, b = (torch.nn.functional.pad(one.view(-1, given), (0, padded - given)) for one in (a, b))
        super().__call__(a, b, out, bias)


def launch_of(kernel: str, problem: Problem, config: Config, device: Device, fast_accum: bool = True) -> Launch:
    """`kernel` is one of `families.LAUNCHABLE`."""
    if kernel == Inductor.name:
        return TemplateLaunch(problem, config, device)
    if kernel == InductorConv.name and isinstance(problem, Conv2d):
        return ConvTemplateLaunch(problem, config, device)
    if kernel == Tma.name:
        return TmaLaunch(problem, config, device, fast_accum)
    return ClassicLaunch(problem, config, fast_accum)
