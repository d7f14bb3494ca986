"""Timing our kernels on the GPU at hand: compiled in parallel, checked, and launched on a cold L2."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import cache, cached_property, partial
from math import nan
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..kernels.triton import binary_name
from ..problem import Gemm, Problem
from . import kernels
from .launch import Launch, element_counts, require_runnable
from .runtime import COMPILER, REFUSALS, TORCH_DTYPES, device_of

RING_BYTES = 256 * 2**20
TOLERANCE = 0.01  # relative to the norm; rounding the output to bf16 alone gives 0.002
EMPTY_INTERVALS = 8
NS_PER_TICK = 10 if torch.version.hip else 1

Step = Callable[[], Any]


@triton.jit(do_not_specialize=["index"])
def _stamp(ticks, index, HIP: tl.constexpr):  # type: ignore[no-untyped-def]
    if HIP:
        tl.store(ticks + index, tl.extra.hip.memrealtime())
    else:
        tl.store(ticks + index, tl.extra.cuda.globaltimer())


@cache
def _capture_stream() -> torch.cuda.Stream:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):  # cuBLAS sets up a stream's workspace at first use, which must not be in a capture
        torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")
    return stream


def _direct(kernel: Any, grid: tuple[int, ...]) -> Callable[..., None]:
    """Launches on the capture stream, past the look-ups and hooks that cost Triton more than the launch itself."""
    run = kernel.run  # loads the binary, which sets `function`
    return partial(run, *grid, _capture_stream().cuda_stream, kernel.function, kernel.packed_metadata, None, None, None)


def time_in_graph(jobs: Sequence[Step], launches: int, warm_up: bool) -> np.ndarray:
    """Microseconds for one call of each job, from calls made back to back in one graph between clock readings."""
    hip, stride = bool(torch.version.hip), 1 + warm_up
    ticks = torch.zeros(1 + stride * (EMPTY_INTERVALS + len(jobs)), dtype=torch.int64, device="cuda")
    stamp = partial(_direct(_stamp[(1,)](ticks, 0, hip, num_warps=1), (1, 1, 1)), ticks.data_ptr())
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # `torch.cuda.graph` would collect garbage each time
        graph.capture_begin(capture_error_mode="thread_local")
        stamp(0, hip)
        for index, job in enumerate([*[lambda: None] * EMPTY_INTERVALS, *jobs], 1):
            if warm_up:
                job()
                stamp(stride * index - 1, hip)
            for _ in range(launches):
                job()
            stamp(stride * index, hip)
        graph.capture_end()

    def replay() -> np.ndarray:
        torch.empty(RING_BYTES // 4, device="cuda").sum()  # reading this much empties L2
        graph.replay()
        return np.diff(ticks.cpu().numpy())[stride - 1 :: stride] * NS_PER_TICK / 1000

    intervals_us = replay()
    # The first replay also uploads the graph, which short kernels outrun.
    if jobs and np.median(intervals_us[EMPTY_INTERVALS:]) < 25 * launches:
        intervals_us = replay()
    return (intervals_us[EMPTY_INTERVALS:] - np.median(intervals_us[:EMPTY_INTERVALS])) / launches


class Ring:
    """Random numbers, handed out a stretch at a time, so that a launch finds nothing of its operand in L2."""

    def __init__(self, elements: int, dtype: torch.dtype) -> None:
        self._elements, self._step, self._at = elements, -(-elements // 512) * 512, 0
        size = max(RING_BYTES // dtype.itemsize, self._step)
        self._data = torch.randn(size, device="cuda", dtype=dtype if dtype.itemsize > 1 else torch.bfloat16).to(dtype)
        self._size, self._start, self._width = size, self._data.data_ptr(), dtype.itemsize

    def _advance(self) -> int:
        self._at = self._at + self._step if self._at + 2 * self._step <= self._size else 0
        return self._at

    def address(self) -> int:
        return self._start + self._advance() * self._width

    def tensor(self) -> torch.Tensor:
        return self._data.narrow(0, self._advance(), self._elements)


def vendor(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The same operation on the same flat operands through PyTorch, in the memory order of our output."""
    if isinstance(problem, Gemm):
        batch, m, n, k = problem.bmnk
        a = a.view(batch, k, m).mT if problem.trans_a else a.view(batch, m, k)
        b = b.view(batch, n, k).mT if problem.trans_b else b.view(batch, k, n)
        return a[0] @ b[0] if batch == 1 else a @ b
    p = problem
    x = a.view(p.batch, p.in_h, p.in_w, p.in_channels).permute(0, 3, 1, 2)
    weight = b.view(p.out_channels, p.filter_h, p.filter_w, p.in_channels).permute(0, 3, 1, 2)
    return F.conv2d(x, weight, None, p.stride, (p.pad_h, p.pad_w), p.dilation).permute(0, 2, 3, 1)


def _compile(problem: Problem, config: Config) -> Any:
    launch, operand = Launch(problem, config), TORCH_DTYPES[problem.dtype]
    out = torch.float32 if config.split_k > 1 else TORCH_DTYPES[problem.out_dtype]
    return launch.kernel.warmup(operand, operand, out, *launch.arguments, grid=launch.grid, **launch.options)


def _fill_cache(index: int, problem: Problem, config: Config) -> None:
    torch.cuda.set_device(index)
    _compile(problem, config)


def _binaries(problem: Problem, configs: Sequence[Config]) -> list[tuple[Any, ...]]:
    """What tells compiled kernels apart. Triton specializes on sizes that are multiples of 16, and on sizes of 1."""
    gemm = problem.as_gemm
    ones = (size == 1 for size in (gemm.n, gemm.channels, gemm.trans_a and gemm.m))
    specialization = (problem.signature, problem.dtype, problem.out_dtype, *ones)
    return [(specialization, binary_name(config)) for config in configs]


class GpuBench:
    """The `collection.sweep.Bench` of a real GPU."""

    compiler = COMPILER

    def __init__(self, device: Device | None = None) -> None:
        if not torch.cuda.is_available():
            raise InputError("PyTorch finds no GPU to collect on")
        self._index = torch.cuda.current_device()
        self.device = device or device_of(torch.device("cuda", self._index))
        self._pool = ProcessPoolExecutor(max(1, (os.cpu_count() or 1) - 1), multiprocessing.get_context("spawn"))
        self._compiling: dict[tuple[Any, ...], Future[None]] = {}
        self._checked: dict[tuple[Any, ...], Any] = {}  # None: refused by the compiler, or wrong

    def prepare(self, problem: Problem, configs: Sequence[Config]) -> None:
        require_runnable(problem)
        for binary, config in zip(_binaries(problem, configs), configs):
            if binary not in self._compiling:
                self._compiling[binary] = self._pool.submit(_fill_cache, self._index, problem, config)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def timer(self, problem: Problem, configs: Sequence[Config]) -> "GpuTimer":
        self.prepare(problem, configs)
        timer, binaries = GpuTimer(problem), _binaries(problem, configs)
        for binary, config in zip(binaries, configs):
            if binary not in self._checked:
                error = self._compiling[binary].exception()
                if isinstance(error, BrokenExecutor):
                    raise error
                self._checked[binary] = None if error else timer.checked(config)
        timer.load(configs, [self._checked[binary] for binary in binaries])
        return timer


class GpuTimer:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        types = (problem.dtype, problem.dtype, problem.out_dtype)
        self._a, self._b, self._out = (Ring(n, TORCH_DTYPES[name]) for n, name in zip(element_counts(problem), types))

    @cached_property
    def _example(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        a, b = self._a.tensor(), self._b.tensor()
        return a, b, vendor(self._problem, a.float(), b.float()).flatten()

    def checked(self, config: Config) -> Any:
        """The compiled kernel, if it runs and agrees with a float32 reference."""
        (a, b, expected), out = self._example, self._out.tensor().fill_(nan)
        try:
            Launch(self._problem, config)(a, b, out)
        except REFUSALS:
            return None
        return (
            _compile(self._problem, config) if (out.float() - expected).norm() < TOLERANCE * expected.norm() else None
        )

    def load(self, configs: Sequence[Config], compiled: Sequence[Any]) -> None:
        outputs, splits = element_counts(self._problem)[2], {config.split_k for config in configs} - {1}
        self._partial = torch.empty(outputs * max(splits, default=0), device="cuda")
        self._sums = {
            split: kernels.sum_slices.warmup(self._partial, self._out.tensor(), outputs, split, grid=(1,))
            for split in splits
        }
        self._jobs = [kernel and self._job(Launch(self._problem, c), kernel) for c, kernel in zip(configs, compiled)]

    def _job(self, launch: Launch, kernel: Any) -> Step:
        run, a, b, out = _direct(kernel, launch.grid), self._a.address, self._b.address, self._out.address
        if launch.split_k == 1:
            return lambda: run(a(), b(), out(), *launch.arguments)
        add, sums = _direct(self._sums[launch.split_k], launch.sum_grid), self._partial.data_ptr()
        return lambda: (run(a(), b(), sums, *launch.arguments), add(sums, out(), launch.outputs, launch.split_k))

    def times_us(self, indices: np.ndarray, launches: int, warm_up: bool) -> np.ndarray:
        jobs, times = [self._jobs[index] for index in indices], np.full(len(indices), nan)
        times[[job is not None for job in jobs]] = time_in_graph([job for job in jobs if job], launches, warm_up)
        return times

    def vendor_time_us(self, launches: int) -> float:
        if self._problem.dtype.startswith("fp8"):
            return nan  # PyTorch's plain matmul has no fp8

        def job() -> None:
            vendor(self._problem, self._a.tensor(), self._b.tensor())

        job()  # the library picks its algorithm outside the capture
        return float(np.median(time_in_graph([job] * 3, launches, warm_up=True)))
