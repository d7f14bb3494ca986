"""On a GPU: `matmul` and `conv2d` with the shipped models beside cuBLAS and cuDNN, on layers that are not in the data.

    python benchmarks/against_vendor.py matmul conv2d host

Every result is checked against a float32 reference. All sides of a layer run in one CUDA graph, in shuffled order, and
find neither operands nor outputs in L2.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import triton
from scipy.stats import gmean
from support import layers
from tabulate import tabulate

from predictor import Config, Gemm, get_device, gpu, load_dataset, rank
from predictor.data.storage import bundled_datasets
from predictor.families.ours import runner
from predictor.gpu.collect.bench import Ring, Step, on_cold_outputs, shaped, time_in_graph
from predictor.gpu.kernels.launch import ClassicLaunch, TmaLaunch, element_counts
from predictor.problem import Problem

ROUNDS = 9


def by_pytorch(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b if isinstance(problem, Gemm) else F.conv2d(a, b, None, problem.stride, problem.pad_h)


def by_us(problem: Problem, a: torch.Tensor, b: torch.Tensor, **how: Any) -> torch.Tensor:
    if isinstance(problem, Gemm):
        return gpu.matmul(a, b, **how)
    return gpu.conv2d(a, b, stride=problem.stride, padding=problem.pad_h, **how)


def median_times_us(jobs: dict[str, Step], launches: int) -> dict[str, float]:
    """All run in one CUDA graph, in shuffled turns, so that none gains from its place."""
    steps, random = list(jobs.values()), np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(jobs)) for _ in range(ROUNDS)])
    times_us = time_in_graph([steps[index] for index in order], launches, warm_up=True)
    return {name: np.median(times_us[order == index]) for index, name in enumerate(jobs)}


def race(problem: Problem) -> dict[str, Any]:
    picks = [pick.config for pick in rank(problem, torch.cuda.get_device_name(), kernel="auto")]
    own = next((config for config in picks if runner(config) != "vendor"), None)
    held = {"kernel": "triton"} if own is None else {"kernel": runner(own), "config": own}
    sides = {"vendor": by_pytorch, "choice": by_us, "own": partial(by_us, **held)}
    a, b = (Ring(count, torch.bfloat16) for count in element_counts(problem)[:2])

    operands = shaped(problem, a.tensor(), b.tensor())
    expected = by_pytorch(problem, *(operand.float() for operand in operands))
    for name, side in sides.items():
        assert (side(problem, *operands) - expected).norm() < 0.005 * expected.norm(), (name, str(problem))
    del expected

    def on_rings(side: Any) -> torch.Tensor:
        return side(problem, *shaped(problem, a.tensor(), b.tensor()))

    jobs = [on_cold_outputs(partial(on_rings, side)) for side in sides.values()]
    launches = int(np.clip(2000 // time_in_graph(jobs[:1], 1, warm_up=True)[0], 1, 12))
    medians_us = median_times_us(dict(zip(sides, jobs)), launches)
    torch.cuda.empty_cache()
    return {"problem": str(problem), "runner": runner(picks[0]), **medians_us}


def report(op: str, groups: dict[str, list[Problem]], unaligned: list[Problem]) -> None:
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # for the reference
    rows = pd.DataFrame(
        {"group": name, **race(problem)}
        for name, problems in {**groups, "unaligned": unaligned}.items()
        for problem in problems
    )
    print(rows.to_csv(index=False, float_format="%.2f"), file=sys.stderr)
    aligned = rows[rows.group != "unaligned"]
    table = []
    for name, part in [("all aligned", aligned), *rows.groupby("group", sort=False)]:
        choice, own = part.vendor / part.choice, part.vendor / part.own
        figures = gmean(choice), choice.quantile(0.05), choice.min(), gmean(own), own.quantile(0.05)
        table.append((name, len(part), *figures, *((part.runner == who).mean() for who in ("vendor", "triton"))))
    headers = [f"{op}, over the vendor", "layers", "mean", "P5", "worst", "ours alone", "its P5", "vendor", "classic"]
    print(tabulate(table, headers, floatfmt=".3f"), end="\n\n")


def matmul() -> None:
    ranges = {"M to 16": (1, 16), "M to 512": (17, 512), "M to 2,048": (513, 2048), "M to 8,192": (2049, 8192)}
    groups = {name: [p for p in layers.GEMMS if low <= p.m <= high] for name, (low, high) in ranges.items()}
    report("matmul", groups, layers.UNALIGNED_GEMMS)


def conv2d() -> None:
    report("conv2d", layers.CONVS, layers.UNALIGNED_CONVS)


def wall_s(call: Callable[[], object]) -> float:
    """Until the call returns. Its kernel may still be running, as after any launch."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def host() -> None:
    """What a repeated shape costs the host. The bare launches are of our kernels, and allocate nothing."""
    x, weight, out = (torch.randn(256, 256, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    image, filters = (x.view(-1, side, side, 64).permute(0, 3, 1, 2) for side in (16, 2))
    problem, config, b = Gemm(256, 256, 256, trans_b=True), Config(64, 64, 64, 4, 3), weight.T
    classic, tma = ClassicLaunch(problem, config), TmaLaunch(problem, config, get_device("auto"))
    bare_classic, bare_tma = (partial(one.kernel[one.grid], **one.options) for one in (classic, tma))
    calls = {
        "a bare Triton launch": partial(bare_classic, x, b, out, None, *classic.arguments),
        "the same with descriptors": partial(bare_tma, *tma.wrap(x, b, out), None, *tma.arguments),
        "torch.matmul": partial(torch.matmul, x, b),
        "F.conv2d": partial(F.conv2d, image, filters),
    }
    for kernel in ("triton", "triton-tma", "vendor"):
        calls[f"matmul by {kernel}"] = partial(gpu.matmul, x, b, kernel=kernel)
        calls[f"conv2d by {kernel}"] = partial(gpu.conv2d, image, filters, kernel=kernel)
    rounds = [
        [wall_s(lambda call=call: [call() is None for _ in range(100)]) for call in calls.values()] for _ in range(31)
    ]
    times_us = np.median(rounds, axis=0) / 100 * 1e6
    print(tabulate(zip(calls, times_us, times_us / times_us[0]), ["a repeated shape", "µs", "ratio"], floatfmt=".2f"))


def require_unseen() -> None:
    measured = {sweep.problem.layer for sweep in load_dataset(*bundled_datasets()).sweeps}
    raced = [*layers.GEMMS, *layers.UNALIGNED_GEMMS, *sum(layers.CONVS.values(), layers.UNALIGNED_CONVS)]
    assert not (seen := [str(problem) for problem in raced if problem.layer in measured]), seen


if __name__ == "__main__":
    require_unseen()
    print(torch.cuda.get_device_name(), "with Triton", triton.__version__)
    for part in sys.argv[1:]:
        {"matmul": matmul, "conv2d": conv2d, "host": host}[part]()
