"""On a GPU: the `tile_predictor` backend beside PyTorch's default mode and max-autotune, in bf16.

    python benchmarks/torch_compile.py [CASE ...] [--without-max-autotune]

The modes compile one after another, each from empty caches. A step of each is then captured in a CUDA graph, and the
graphs are timed in shuffled turns. Errors are relative to the norm of eager PyTorch's float32 result.
"""

import argparse
import copy
import gc
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from support.networks import CASES, Case
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.utils import fresh_cache

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    # This shows the noise. The option is the default's, and only keeps Dynamo from reusing the first compile.
    "default again": {"options": {"epilogue_fusion": True}},
    "ours": {"backend": "tile_predictor"},
    "max-autotune": {"mode": "max-autotune-no-cudagraphs"},
}
ROUNDS, REPLAYS = 21, 5
# Inductor's timer hides a launch behind clearing L2. On a slow CPU that ends too soon, so that it times the launch, and
# max-autotune picks badly. Clearing as much as Triton's timer does held up with 30 µs added to each call.
CLEARED_BYTES = 256 * 2**20

Step = Callable[[], list[torch.Tensor]]


def step_of(case: Case, forward: Callable[[torch.nn.Module], torch.Tensor]) -> Step:
    """It returns the output, and then any gradients."""
    weights, target = list(case.model.parameters()), []

    def step() -> list[torch.Tensor]:
        with torch.set_grad_enabled(case.trains):
            out = forward(case.model)
        if not case.trains:
            return [out]
        if not target:
            target.append(torch.arange(out.numel(), device=out.device).sin().view_as(out).bfloat16().to(out.dtype))
        return [out.detach(), *torch.autograd.grad(out, weights, target[0])]

    return step


def error(results: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """Of the gradients, if there are any."""
    ours, theirs = (torch.cat([one.flatten().float() for one in side[1:] or side]) for side in (results, expected))
    return float((ours - theirs).norm() / theirs.norm())


def times_ms(steps: list[Step]) -> list[float]:
    graphs, random = [torch.cuda.CUDAGraph() for _ in steps], np.random.default_rng(0)
    for graph, step in zip(graphs, steps):
        step()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            step()
    times = np.empty((ROUNDS, len(steps)))
    for turn in range(ROUNDS):
        for index in random.permutation(len(steps)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graphs[index].replay()
            start.record()
            for _ in range(REPLAYS):
                graphs[index].replay()
            end.record()
            end.synchronize()
            times[turn, index] = start.elapsed_time(end) / REPLAYS
    return np.median(times, axis=0).tolist()


def race(name: str, modes: list[str], place: str) -> pd.DataFrame:
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device(place):
        case = CASES[name]()
    case.model.bfloat16().train(case.trains)
    expected = step_of(case._replace(model=copy.deepcopy(case.model).float()), case.forward)()
    step_of(case, torch.compile(case.forward, backend="eager"))()  # or the first mode would pay for Dynamo's imports
    rows, steps = [], []
    for mode in modes:
        steps.append(step_of(case, torch.compile(case.forward, fullgraph=True, **MODES[mode])))
        gc.collect()  # of the compile before
        with fresh_cache(delete=False):
            start = time.perf_counter()
            results = steps[-1]()
            compile_s = time.perf_counter() - start
        rows.append({"case": name, "mode": mode, "compile_s": compile_s, "error": error(results, expected)})
    eager_error = error(step_of(case, case.forward)(), expected)
    return pd.DataFrame(rows).assign(run_ms=times_ms(steps), eager_error=eager_error)


def warm_up() -> None:
    """What a process pays for its first compile, such as starting workers, is no mode's cost."""
    layer = torch.nn.TransformerEncoderLayer(64, 2, batch_first=True).cuda().bfloat16()
    torch.compile(layer)(torch.randn(2, 8, 64).cuda().bfloat16()).sum().backward()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--without-max-autotune", action="store_true")
    options = parser.parse_args()
    modes = [mode for mode in MODES if mode != "max-autotune" or not options.without_max_autotune]
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    benchmarker.L2_cache_size = CLEARED_BYTES
    warm_up()
    tables = []
    for name in options.cases:
        tables.append(race(name, modes, "cuda"))
        print(tables[-1].to_string(index=False, header=len(tables) == 1), flush=True)
    for figure in ("run_ms", "compile_s", "error"):
        table = pd.concat(tables).pivot(index="case", columns="mode", values=figure)
        ratios = table.drop(columns="ours").div(table.ours, axis=0)
        ratios.loc["mean"] = gmean(ratios)
        print(f"\n{figure}, over ours\n{ratios.round(3)}")


if __name__ == "__main__":
    main()
