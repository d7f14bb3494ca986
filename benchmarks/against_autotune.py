"""On a GPU: `matmul` and `conv2d` beside `triton.autotune` and the vendor library, on layers that are not in the data.

    python benchmarks/against_autotune.py matmul | conv2d | cold

Each part is one run with both sides in it. `cold` starts each side from an empty Triton cache.
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import triton
from user_kernels import TUTORIAL

from predictor import Config, Conv2d, Gemm, gpu, predict
from predictor.data.storage import bundled_datasets, load_dataset
from predictor.gpu import kernels
from predictor.gpu.bench import Ring, time_in_graph, vendor
from predictor.gpu.launch import Launch, element_counts
from predictor.problem import Problem

ROWS = (1, 16, 128, 1024, 4096)
WEIGHTS = {  # [N, K]
    "falcon-7b qkv": (4672, 4544),
    "falcon-7b up": (18176, 4544),
    "falcon-7b down": (4544, 18176),
    "gpt-neox-20b qkv": (18432, 6144),
    "gpt-neox-20b down": (6144, 24576),
    "phi-2 up": (10240, 2560),
    "phi-2 down": (2560, 10240),
    "yi-34b up": (20480, 7168),
    "yi-34b down": (7168, 20480),
    "qwen2.5-1.5b up": (8960, 1536),
    "qwen2.5-1.5b down": (1536, 8960),
    "smollm2-360m up": (2560, 960),
}
LAYERS = [  # side, in and out channels, filter, stride: after Inception, DenseNet, ConvNeXt, MobileNet and AlexNet
    (299, 3, 32, 3, 2),
    (73, 80, 192, 3, 1),
    (35, 48, 64, 5, 1),
    (35, 64, 96, 3, 1),
    (35, 288, 384, 3, 2),
    (17, 768, 192, 1, 1),
    (8, 448, 384, 3, 1),
    (8, 2048, 320, 1, 1),
    (56, 128, 32, 3, 1),
    (28, 480, 128, 1, 1),
    (14, 992, 128, 1, 1),
    (56, 96, 384, 1, 1),
    (56, 96, 192, 2, 2),
    (14, 1536, 384, 1, 1),
    (56, 24, 144, 1, 1),
    (14, 576, 96, 1, 1),
    (7, 320, 1280, 1, 1),
    (27, 64, 192, 5, 1),
    (13, 192, 384, 3, 1),
    (13, 384, 256, 3, 1),
]
# block_m, block_n, block_k, stages, warps: Inductor's list for convs.
INDUCTOR = [
    (64, 256, 16, 2, 4),
    (256, 64, 16, 2, 4),
    (1024, 16, 16, 1, 8),
    (128, 128, 32, 2, 8),
    (64, 64, 32, 2, 4),
    (64, 256, 32, 2, 8),
    (256, 64, 32, 2, 8),
    (128, 128, 64, 3, 8),
    (64, 128, 64, 4, 4),
    (128, 64, 64, 4, 4),
    (256, 128, 64, 2, 8),
    (128, 256, 64, 2, 8),
    (128, 128, 128, 2, 8),
    (128, 128, 128, 3, 8),
    (64, 128, 128, 4, 4),
    (256, 128, 128, 2, 8),
    (128, 256, 128, 2, 8),
]
GEMMS = [Gemm(m, n, k, trans_b=True) for n, k in WEIGHTS.values() for m in ROWS]
CONVS = [
    Conv2d(
        batch=(1, 8, 32, 128)[index % 4],
        in_h=side,
        in_w=side,
        in_channels=c,
        out_channels=f,
        filter_h=r,
        filter_w=r,
        stride=stride,
        pad_h=(r - 1) // 2,
        pad_w=(r - 1) // 2,
    )
    for index, (side, c, f, r, stride) in enumerate(LAYERS)
]

Side = Callable[[Problem, torch.Tensor, torch.Tensor], torch.Tensor]  # on flat operands
compiles: list[object] = []  # Triton's hook fires for each kernel that a process builds or loads


def autotuned(kernel: triton.JITFunction, listed: list[tuple[int, ...]], key: list[str]) -> triton.KernelInterface:
    configs = [
        triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, warps, stages) for m, n, k, stages, warps in listed
    ]
    return triton.autotune(configs, key)(kernel)


def our_kernel_under(tuner: triton.KernelInterface) -> Side:
    def side(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        _, m, n, _ = problem.bmnk
        out, arguments = a.new_empty(m * n), Launch(problem, Config(16, 16, 16)).arguments[:-3]
        tuner[lambda meta: (-(-m // meta["BLOCK_M"]) * -(-n // meta["BLOCK_N"]), 1, 1)](a, b, out, *arguments)
        return out

    return side


def ours(p: Problem, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if isinstance(p, Gemm):
        return gpu.matmul(a.view(p.m, p.k), b.view(p.n, p.k).T)
    x, weight = a.view(p.batch, p.in_h, p.in_w, -1), b.view(p.out_channels, p.filter_h, p.filter_w, -1)
    out = gpu.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), stride=p.stride, padding=p.pad_h)
    return out.permute(0, 2, 3, 1)


def rings(problem: Problem) -> list[Ring]:
    return [Ring(count, torch.bfloat16) for count in element_counts(problem)[:2]]


def wall_s(call: Callable[[], object]) -> float:
    """Until the call returns. Its kernel may still be running, as after any launch."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def on_rings(side: Side, problem: Problem, a: Ring, b: Ring) -> torch.Tensor:
    return side(problem, a.tensor(), b.tensor())


def race(problems: list[Problem], sides: dict[str, Side]) -> None:
    """Every side but the last two, autotune and the vendor's, is ours."""
    times, stalls = defaultdict(list), defaultdict(list)
    for problem in problems:
        a, b = rings(problem)
        operands = a.tensor(), b.tensor()
        expected = sides["vendor"](problem, *operands).flatten().float()
        for name, side in sides.items():
            before, seconds = len(compiles), wall_s(partial(side, problem, *operands))
            if len(compiles) == before:
                stalls[name].append(seconds)
            assert (side(problem, *operands).flatten().float() - expected).norm() < 0.02 * expected.norm(), (
                name,
                problem,
            )
        jobs = [partial(on_rings, side, problem, a, b) for side in sides.values()]
        medians = np.median(time_in_graph(jobs * 5, 6, warm_up=True).reshape(5, -1), axis=0)
        for name, time_us in zip(sides, medians):
            times[name].append(time_us)
    labels = np.array([f"M = {p.m}" if isinstance(p, Gemm) else f"batch {p.batch}" for p in problems])
    for name in list(sides)[:-2]:
        for label in [*dict.fromkeys(labels), "all"]:
            chosen = (labels == label) | (label == "all")
            ratios = [
                np.exp(np.log(np.divide(times[peer], times[name])[chosen]).mean()) for peer in ("autotune", "vendor")
            ]
            print(f"{name}, {label}: {ratios[0]:.2f}x autotune's speed, {ratios[1]:.2f}x the vendor library's")
        own, theirs = np.median(stalls[name]), np.median(stalls["autotune"])
        print(
            f"{name}, a new shape with its kernel compiled: {own * 1e3:.2f} ms against {theirs * 1e3:.0f} ms, "
            f"{theirs / own:.0f} times less (medians of {len(stalls[name])} and {len(stalls['autotune'])})"
        )


def overhead(name: str, call: Callable[[], object], bare: Callable[[], object]) -> None:
    rounds = [[wall_s(lambda one=one: [one() and None for _ in range(200)]) for one in (call, bare)] for _ in range(15)]
    ours_us, bare_us = np.median(rounds, axis=0) / 200 * 1e6
    print(f"{name}, a repeated shape: {ours_us:.1f} µs, {ours_us - bare_us:+.1f} over a bare Triton launch")


def small(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def bare_launch(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> Callable[[], None]:
    """Into an output that is already allocated."""
    launch = Launch(problem, predict(problem, torch.cuda.get_device_name()).config)
    assert launch.split_k == 1
    return partial(launch.kernel[launch.grid], a, b, small(launch.outputs), *launch.arguments, **launch.options)


def matmul() -> None:
    theirs = our_kernel_under(autotuned(kernels.gemm, TUTORIAL, ["M", "N", "K"]))
    race(GEMMS, {"matmul": ours, "autotune": theirs, "vendor": vendor})
    x, w = small(256, 256), small(1024, 256).T
    overhead("matmul", lambda: gpu.matmul(x, w) is None, bare_launch(Gemm(256, 1024, 256, trans_b=True), x, w))


def conv2d() -> None:
    theirs = our_kernel_under(autotuned(kernels.conv2d, INDUCTOR, ["M", "N", "C", "H", "R", "stride"]))
    race(CONVS, {"conv2d": ours, "autotune": theirs, "vendor": vendor})
    x, w = (small(*shape).contiguous(memory_format=torch.channels_last) for shape in ((4, 64, 32, 32), (64, 64, 1, 1)))
    problem = Conv2d(batch=4, in_h=32, in_w=32, in_channels=64, out_channels=64, filter_h=1, filter_w=1)
    overhead("conv2d", lambda: gpu.conv2d(x, w) is None, bare_launch(problem, x, w))


def cold(sides: dict[str, Side]) -> None:
    n, k = WEIGHTS["falcon-7b qkv"]
    rows = sorted(set(np.geomspace(2, 4000, 122).round().astype(int).tolist()) - set(ROWS))[-100:]
    x, weight = small(max(rows) * k), small(n * k)
    for name, side in sides.items():
        for kernel in (kernels.gemm, kernels.sum_slices):
            kernel.device_caches.clear()
        with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
            before = len(compiles)
            seconds = sum(wall_s(partial(side, Gemm(m, n, k, trans_b=True), x[: m * k], weight)) for m in rows)
        print(f"{name}, {len(rows)} values of M from a cold cache: {seconds:.1f} s, {len(compiles) - before} compiles")
    del os.environ["TRITON_CACHE_DIR"]


def cold_matmul() -> None:
    cold({"matmul": ours, "autotune": our_kernel_under(autotuned(kernels.gemm, TUTORIAL, ["M", "N", "K"]))})


if __name__ == "__main__":
    triton.knobs.runtime.jit_post_compile_hook = lambda **_: compiles.append(None)
    measured = {sweep.problem.layer for sweep in load_dataset(*bundled_datasets()).sweeps}
    assert not [str(problem) for problem in GEMMS + CONVS if problem.layer in measured]
    print(torch.cuda.get_device_name(), "with Triton", triton.__version__)
    for part in sys.argv[1:]:
        {"matmul": matmul, "conv2d": conv2d, "cold": cold_matmul}[part]()
