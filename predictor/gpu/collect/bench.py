"""Timing our kernels on the GPU at hand: compiled in parallel, checked, and launched on weights that are not in L2."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from functools import cache, cached_property, partial
from math import nan
from typing import Any

import joblib
import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime.jit import MockTensor

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...families.inductor import Inductor
from ...families.inductor_conv import InductorConv
from ...family import get_family
from ...problem import Conv2d, Gemm, Problem
from ..kernels import classic, vendor
from ..kernels.conv_templates import as_launched
from ..kernels.launch import Launch, element_counts, launch_of, require_runnable
from ..kernels.templates import Variant
from ..refusals import is_the_configs_fault
from ..runtime import COMPILER, TORCH_DTYPES, device_of
from .sweep import Job

RING_BYTES = 256 * 2**20
TOLERANCE = 0.01  # relative to the norm; rounding the output to bf16 alone gives 0.002
EMPTY_INTERVALS = 8
SCRATCH_BYTES = 2**28  # where the programs of Inductor's TMA templates build their descriptors
MAX_COMPILERS = 24  # each holds a context of about 0.5 GiB on the GPU
# Within a network, a layer finds its input in L2, and writes over a tensor that was there a moment ago.
AS_IN_A_NETWORK = {InductorConv.name}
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

    def __init__(self, elements: int, dtype: torch.dtype, is_warm: bool = False, reach: int = 0) -> None:
        """A warm one has a single stretch. A launch may read `reach` elements from the start of any."""
        self.dtype, self._elements, self._step, self._at = dtype, elements, -(-elements // 512) * 512, 0
        size = max(0 if is_warm else RING_BYTES // dtype.itemsize, self._step)
        normal = torch.randn(
            size + max(0, reach - elements),
            device="cuda",
            dtype=torch.float32 if dtype.itemsize == 4 else torch.float16,
        )
        self._data = (normal if dtype.is_floating_point else normal.mul_(24)).to(dtype)
        self._size, self._start, self._width = size, self._data.data_ptr(), dtype.itemsize
        self.device = self._data.device

    def _advance(self) -> int:
        self._at = self._at + self._step if self._at + 2 * self._step <= self._size else 0
        return self._at

    def data_ptr(self) -> int:
        """Of the next stretch. Triton asks once in each launch, so a ring can stand for a tensor."""
        return self._start + self._advance() * self._width

    def tensor(self) -> torch.Tensor:
        return self._data.narrow(0, self._advance(), self._elements)


def on_cold_outputs(job: Callable[[], torch.Tensor], kept_bytes: int = RING_BYTES) -> Step:
    """For a job that allocates its output. It would get the same memory each time, and that would stay in L2."""
    first = job()  # a library also picks its algorithm now, outside any capture
    kept = deque[torch.Tensor](maxlen=kept_bytes // first.nbytes)
    return lambda: kept.append(job())


def shaped(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Flat operands as PyTorch would have them."""
    if isinstance(problem, Gemm):
        batch, (_, m, n, k) = (problem.batch,) if problem.batch > 1 else (), problem.bmnk
        a = a.view(*batch, k, m).mT if problem.trans_a else a.view(*batch, m, k)
        return a, b.view(*batch, n, k).mT if problem.trans_b else b.view(*batch, k, n)
    p = problem
    x, weight = a.view(p.batch, p.in_h, p.in_w, -1), b.view(p.out_channels, p.filter_h, p.filter_w, -1)
    return x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)


def by_vendor(job: Job, a: torch.Tensor, b: torch.Tensor, tf32: bool = False) -> torch.Tensor:
    """On flat operands, with the dimensions in the memory order of our output."""
    problem = job.problem
    if isinstance(problem, Gemm):
        return vendor.matmul(*shaped(problem, a, b), None, tf32, fast_accum=job.kernel != Inductor.name)
    h, w = problem.axes
    window = vendor.Window((h.stride, w.stride), (h.pad, w.pad), (h.dilation, w.dilation), 1)
    return vendor.conv2d(*shaped(problem, a, b), None, tf32, window).permute(0, 2, 3, 1)


def _compile(kernel: str, problem: Problem, config: Config, device: Device) -> Any:
    launch, operand = launch_of(kernel, problem, config, device), MockTensor(TORCH_DTYPES[problem.dtype])
    out = MockTensor(launch.partial_dtype if config.split_k > 1 else TORCH_DTYPES[problem.out_dtype])
    arguments = (*launch.wrap(operand, operand, out), None, *launch.arguments)
    return launch.kernel.warmup(*arguments, grid=launch.grid, **launch.options)


def _fill_cache(index: int, *what: Any) -> None:
    torch.cuda.set_device(index)
    _compile(*what)


def compiler_count() -> int:
    """One core is left for the timing. Unlike `os.cpu_count`, joblib heeds a container's quota and the affinity."""
    return max(1, min(joblib.cpu_count() - 1, MAX_COMPILERS))


def _binaries(job: Job, device: Device) -> list[tuple[Any, ...]]:
    """What tells compiled kernels apart. Configs that differ only in how often they split K share one."""
    problem, gemm = job.problem, job.problem.as_gemm
    if job.kernel == Inductor.name:
        variants = [Variant.of(problem, config) for config in job.configs]
        return [
            (one, config, *(count == 1 for count in one.counts(problem))) for one, config in zip(variants, job.configs)
        ]
    if job.kernel == InductorConv.name:
        launches = (launch_of(job.kernel, problem, config, device) for config in job.configs)
        return [(launch.kernel, *launch.options.values()) for launch in launches]
    # Triton specializes the classic kernel on sizes that are multiples of 16, as the signature says, and on sizes of 1.
    ones = tuple(size == 1 for size in (gemm.n, gemm.channels, gemm.trans_a and gemm.m))
    signature, constants = get_family(job.kernel).signature(problem), ones if job.kernel == "triton" else gemm.stride
    shared = (job.kernel, signature, problem.dtype, problem.out_dtype, constants)
    return [(shared, *config.numbers[:-1], config.split_k > 1, *config.knobs.items()) for config in job.configs]


class GpuBench:
    """The `sweep.Bench` of a real GPU."""

    compiler = COMPILER

    def __init__(self, device: Device | None = None) -> None:
        if not torch.cuda.is_available():
            raise InputError("PyTorch finds no GPU to collect on")
        self._index = torch.cuda.current_device()
        self.device = device or device_of(torch.device("cuda", self._index))
        self._pool = ProcessPoolExecutor(compiler_count(), multiprocessing.get_context("spawn"))
        self._scratch = torch.empty(SCRATCH_BYTES, dtype=torch.uint8, device="cuda")
        self._compiling: dict[tuple[Any, ...], Future[None]] = {}
        self._checked: dict[tuple[Any, ...], Any] = {}  # None: refused by the compiler, or wrong

    def prepare(self, job: Job) -> None:
        require_runnable(job.problem)
        for binary, config in zip(_binaries(job, self.device), job.configs):
            if binary not in self._compiling:
                what = (job.kernel, job.problem, config, self.device)
                self._compiling[binary] = self._pool.submit(_fill_cache, self._index, *what)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def timer(self, job: Job) -> "GpuTimer":
        self.prepare(job)
        triton.set_allocator(lambda *_: self._scratch)  # for each thread apart
        # The vendor's time must be that of the problem's precision. The collector has its process to itself.
        torch.backends.cuda.matmul.fp32_precision = "tf32" if job.problem.dtype == "tf32" else "ieee"
        if torch.cuda.memory_reserved() > torch.cuda.get_device_properties(self._index).total_memory / 3:
            torch.cuda.empty_cache()  # of graphs that are gone. A capture that runs short cannot do this
        timer, binaries = GpuTimer(job, self.device), _binaries(job, self.device)
        for index, binary in enumerate(binaries):
            if binary not in self._checked:
                # Whatever a compiler process died of, this one compiles again, and so tells a refusal from a mishap.
                wait([self._compiling[binary]])
                is_right = timer.is_right(index)
                self._checked[binary] = _compile(*job[:2], job.configs[index], self.device) if is_right else None
        timer.load([self._checked[binary] for binary in binaries])
        return timer


class GpuTimer:
    def __init__(self, job: Job, device: Device) -> None:
        self._swept, problem = job, job.problem
        self._launches = [launch_of(job.kernel, problem, config, device) for config in job.configs]
        types = (problem.dtype, problem.dtype, problem.out_dtype)
        self._is_warm = job.kernel in AS_IN_A_NETWORK
        # A conv template is timed as if its channels had been padded. The backend counts that copy itself.
        launched = as_launched(problem) if job.kernel == InductorConv.name and isinstance(problem, Conv2d) else problem
        dtypes, are_warm = map(TORCH_DTYPES.get, types), (self._is_warm, False, self._is_warm)
        self._a, self._b, self._out = map(Ring, element_counts(problem), dtypes, are_warm, element_counts(launched))

    @cached_property
    def _example(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        a, b = self._a.tensor(), self._b.tensor()
        return a, b, by_vendor(self._swept, a.float(), b.float()).flatten()

    def is_right(self, index: int) -> bool:
        """Whether that config runs, and agrees with a float32 reference."""
        (a, b, expected), out = self._example, self._out.tensor()
        out.fill_(nan if out.is_floating_point() else torch.iinfo(out.dtype).min)  # so that one unwritten element shows
        try:
            self._launches[index](a, b, out)
        except Exception as error:
            if is_the_configs_fault(error):
                return False
            raise
        return bool((out.float() - expected).norm() < TOLERANCE * expected.norm())

    def load(self, compiled: Sequence[Any]) -> None:
        split = {launch.split_k: launch for launch in self._launches if launch.split_k > 1}
        self._partial = torch.empty(element_counts(self._swept.problem)[2] * max(split, default=0), device="cuda")
        self._sums = {}
        for split_k, launch in split.items():
            arguments = (launch.partial_dtype, self._out.dtype, None, *launch.sum_arguments)
            self._sums[split_k] = classic.sum_slices.warmup(*arguments, grid=(1,))
        self.jobs = [kernel and self._job(launch, kernel) for launch, kernel in zip(self._launches, compiled)]
        job, a, b = self._swept, self._a, self._b
        kept_bytes = 0 if self._is_warm else RING_BYTES
        self.jobs.append(
            on_cold_outputs(lambda: by_vendor(job, a.tensor(), b.tensor(), job.problem.dtype == "tf32"), kept_bytes)
        )

    def _job(self, launch: Launch, kernel: Any) -> Step:
        operands = launch.wrap(self._a, self._b, self._out if launch.split_k == 1 else self._partial)
        run = partial(_direct(kernel, launch.grid), *operands, None, *launch.arguments)
        if launch.split_k == 1:
            return run
        add = _direct(self._sums[launch.split_k], launch.sum_grid)
        sums, out = self._partial.data_ptr(), self._out
        return lambda: (run(), add(sums, out, None, *launch.sum_arguments))

    def times_us(self, indices: np.ndarray, launches: int, warm_up: bool) -> np.ndarray:
        jobs, times = [self.jobs[index] for index in indices], np.full(len(indices), nan)
        times[[job is not None for job in jobs]] = time_in_graph([job for job in jobs if job], launches, warm_up)
        return times
