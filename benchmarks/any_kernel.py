"""On a GPU: libraries' own entry points, forward and backward, under `enable` and under Triton's autotuner.

    python benchmarks/any_kernel.py speed | cold MODELS [LIBRARY ...]
    python benchmarks/any_kernel.py host

MODELS is the folder that `any_kernel_replay.py` writes, so that each library meets a model that never saw it. The
libraries must be importable. `speed` times each side's pick at every launch, and compares the results. `cold` times the
first step and the stall over new shapes, each side in a new process with empty caches. `host` times a repeated call.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import triton
import triton.language as tl
from scipy.stats import gmean
from torch.utils._pytree import tree_leaves
from triton.runtime import Autotuner

sys.path.insert(0, str(Path(__file__).parents[1] / "datasets" / "any_triton"))
import libraries
from workloads import WORKLOADS, Workload

from predictor.gpu import enable

TRITON = "triton.autotune"
SIDES: dict[str, Callable[[], Any]] = {"by default": enable, "top_k=1": partial(enable, 1), TRITON: nullcontext}
# By workload, the places of the variants that race.
SPEED = {
    "linear_attention": (0, 4, 5, 6, 7),
    "fla_layers": (0, 1, 2),
    "swiglu_mlp": (0,),
    "mixture_of_experts": (0,),
    "ternary_weights": (0,),
    "dynamic_tanh": (1,),
    "torchao_linear": (0, 3, 6),  # its int4 kernel hits an illegal address under Triton 3.6's own autotuner
    "blockwise_fp8_training": (0,),
    "gemlite_linear": (0, 4),
    "gemlite_one_row": (0,),
    "fbgemm_linear": (0, 2, 4),
}
# The place of one variant, and whether it meets new shapes. That tells nothing where no key holds the tokens.
COLD = {
    "linear_attention": (6, False),
    "fla_layers": (0, False),
    "swiglu_mlp": (0, False),
    "ternary_weights": (0, True),
    "torchao_linear": (6, True),
    "gemlite_linear": (0, True),
}
FIRST_TOKENS = 2048
NEW_TOKENS = np.random.default_rng(0).permutation(np.geomspace(20, 6000, 50).round().astype(int)).tolist()


def in_a_new_process(function: Callable[..., Any], models: Path, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=f"{folder}/triton", TILE_PREDICTOR_STORE=f"{folder}/store")
        os.environ.update(TILE_PREDICTOR_MODELS=str(models))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


def named(name: str) -> Workload:
    return next(workload for workload in WORKLOADS if workload.name == name)


def speeds(name: str, place: int) -> list[dict[str, Any]]:
    """A row for each launch."""
    from predictor.gpu.autotuning.launch import Launch
    from predictor.gpu.autotuning.timing import Snapshot, median_us, timings_ms

    workload, rows = named(name), []
    caches: dict[Any, dict] = defaultdict(dict)  # of each side and kernel
    picks: dict[str, list[triton.Config]] = {}

    def watched(side: str, run: Any, tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) == 1:
            return run(tuner, *args, **kwargs)
        tuner.cache, launch = caches[side, tuner], Launch(tuner, args, kwargs)
        if side == TRITON:
            launch.compile(launch.survivors())  # only to spare the wait
        result = run(tuner, *args, **kwargs)
        picks[side].append(tuner.best_config)
        if side == TRITON and len(launch.survivors()) > 1:
            chosen = [its[len(picks[side]) - 1] for its in picks.values()]
            distinct, own_timer = list(dict.fromkeys(chosen)), tuner._do_bench
            tuner._do_bench, snapshot = None, Snapshot(launch.holders)
            rounds = [list(map(median_us, timings_ms(launch, distinct, snapshot))) for _ in range(3)]
            tuner._do_bench, times_us = own_timer, dict(zip(distinct, np.median(rounds, axis=0)))
            rows.append(
                {
                    "kernel": launch.name,
                    **{one: times_us[chosen[-1]] / times_us[pick] for one, pick in zip(SIDES, chosen)},
                }
            )
        return result

    for tokens in workload.tokens:
        results, first_row = {}, len(rows)
        for side, switch in SIDES.items():
            with switch():
                picks[side], run = [], Autotuner.run
                Autotuner.run = lambda *args, side=side, run=run, **kwargs: watched(side, run, *args, **kwargs)
                torch.manual_seed(0)
                results[side] = tree_leaves(workload.run(tokens, workload.variants[place]))
                Autotuner.run = run
        difference = max(difference_of(*pair) for side in SIDES for pair in zip(results[side], results[TRITON]))
        for row in rows[first_row:]:
            row |= {"library": workload.library, "difference": difference}
    return rows


def difference_of(ours: Any, theirs: Any) -> float:
    if not torch.is_tensor(ours):
        return 0
    return float((ours.double() - theirs.double()).norm().nan_to_num(np.inf) / theirs.double().norm().clamp(min=1e-9))


def wall_s(run: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def stalls_s(name: str, side: str) -> tuple[float, float]:
    """Of the first step, and of the new shapes: how much longer each call takes than the same call again."""
    workload, (place, meets_new_shapes) = named(name), COLD[name]
    libraries.load(workload.library)
    triton.runtime.driver.active.utils  # noqa: B018  It builds a module, which is no side's cost

    def stall_s(tokens: int) -> float:
        step = partial(workload.run, tokens, workload.variants[place])
        return wall_s(step) - wall_s(step)

    with SIDES[side]():
        return stall_s(FIRST_TOKENS), sum(map(stall_s, NEW_TOKENS)) if meets_new_shapes else np.nan


@triton.jit
def add(x, y, out, rows, columns, x_stride, y_stride, out_stride, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), tl.load(x) + tl.load(y))


def host() -> None:
    kernel = triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64)], ["rows", "columns"])(add)
    call = partial(kernel[(1,)], *torch.zeros(3, 64, device="cuda"), *[64] * 5)
    times_us = defaultdict(list)
    for side in ["by default", TRITON] * 51:
        with SIDES[side]():
            times_us[side].append(wall_s(lambda: [call() for _ in range(200)]) / 200 * 1e6)
    print("a repeated call, µs:", {side: round(float(np.median(its)), 1) for side, its in times_us.items()})


def speed(models: Path, wanted: Callable[[str], bool]) -> None:
    rows = []
    for name, place in [(one, at) for one in filter(wanted, SPEED) for at in SPEED[one]]:
        rows += (new := in_a_new_process(speeds, models / named(name).library, name, place))
        print(pd.DataFrame(new).to_csv(index=False, float_format="%.4f"), file=sys.stderr, flush=True)
    frame = pd.DataFrame(rows)
    kernels = frame.groupby(["library", "kernel"])[["by default", "top_k=1"]].agg(gmean)
    print(kernels.round(3).to_string())
    print(kernels.groupby("library").agg([gmean, "min"]).round(3), kernels.agg([gmean, "min"]).round(3), sep="\n")
    print("with no kernel counted above 1:", kernels.clip(upper=1).agg(gmean).round(3).to_dict())
    print("the largest difference from Triton's result:", frame.groupby("library").difference.max().to_dict())


def cold(models: Path, wanted: Callable[[str], bool]) -> None:
    rows = {}
    for name in filter(wanted, COLD):
        sides = [in_a_new_process(stalls_s, models / named(name).library, name, one) for one in ("by default", TRITON)]
        for what, our_s, their_s in zip(("the first step", f"{len(NEW_TOKENS)} new shapes"), *sides):
            rows[what, name] = {"ours, s": our_s, "Triton's, s": their_s, "times less": their_s / our_s}
    frame = pd.DataFrame(rows).T.dropna().sort_index()
    print(frame.round(1).to_string(), frame.groupby(level=0)["times less"].agg(gmean).round(1), sep="\n")


def main(part: str, models: str = "", *chosen: str) -> None:
    print(torch.cuda.get_device_name(), "with Triton", triton.__version__)
    if part == "host":
        return host()
    {"speed": speed, "cold": cold}[part](
        Path(models), lambda name: not chosen or bool({name, named(name).library} & set(chosen))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
