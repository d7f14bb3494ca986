"""How a problem and a config become launches of our kernels."""

from typing import Any

import torch

from ..config import Config
from ..errors import InputError
from ..problem import Gemm, Problem
from ..seeds.schedule import ceil_div
from . import kernels

MAX_ELEMENTS = 2**31 - 2**10  # offsets are 32-bit, and `sum_slices` looks up to 512 past the end
MAX_BATCH = 65535  # the third axis of a grid


def element_counts(problem: Problem) -> tuple[int, int, int]:
    """Of the two operands and the output."""
    gemm = problem.as_gemm
    return gemm.a_elements, gemm.b_elements, gemm.out_elements


def require_runnable(problem: Problem, split_k: int = 1) -> None:
    a, b, out = element_counts(problem)
    if max(a, b, out * split_k) > MAX_ELEMENTS:
        raise InputError(f"{problem} needs offsets past 32 bits: split it so that each tensor has under 2**31 elements")
    if problem.bmnk[0] > MAX_BATCH:
        raise InputError(f"{problem}: the batch is over {MAX_BATCH:,}")
    if {problem.dtype, problem.out_dtype} & {"i8", "i32"}:
        raise InputError(f"{problem}: the kernels take floating-point types only")
    if problem.op == "conv2d" and problem.signature.layout != "nhwc":
        raise InputError(f"{problem}: the kernel takes NHWC convs with one group")


class Launch:
    def __init__(self, problem: Problem, config: Config) -> None:
        batch, m, n, k = problem.bmnk
        self.split_k, self.outputs = config.split_k, batch * m * n
        self.grid = (ceil_div(m, config.block_m) * ceil_div(n, config.block_n), config.split_k, batch)
        self.sum_grid = (ceil_div(self.outputs, 512), 1, 1)
        self.options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
        self._compiled: dict[tuple[int, ...], Any] = {}
        p, constants = problem, (config.split_k > 1, config.block_m, config.block_n, config.block_k)
        self.arguments: tuple[Any, ...]  # after the three pointers
        if isinstance(p, Gemm):
            self.kernel = kernels.gemm
            self.arguments = (m, n, k, m if p.trans_a else k, p.trans_a, p.trans_b, *constants)
        else:
            self.kernel = kernels.conv2d
            sizes = (p.in_channels, p.in_h, p.in_w, p.out_h, p.out_w, p.filter_h, p.filter_w)
            self.arguments = (m, n, *sizes, p.stride, p.pad_h, p.pad_w, p.dilation, *constants)

    def __call__(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        """`out` must be freshly allocated, and so aligned."""
        target = out if self.split_k == 1 else out.new_empty(self.split_k * self.outputs, dtype=torch.float32)
        alignment = (a.data_ptr() % 16, b.data_ptr() % 16)
        self._run(self.kernel, self.grid, alignment, (a, b, target, *self.arguments), self.options)
        if self.split_k > 1:
            self._run(kernels.sum_slices, self.sum_grid, (), (target, out, self.outputs, self.split_k), {})

    def _run(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        alignment: tuple[int, ...],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> None:
        """Only the operands' alignment can differ between calls, so Triton's search for the binary is done once."""
        if (run := self._compiled.get(alignment)) is not None:
            run(*arguments)
        elif (compiled := kernel[grid](*arguments, **options)) is not None:  # the interpreter compiles nothing
            self._compiled[alignment] = compiled[grid]
