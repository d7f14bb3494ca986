"""On a GPU: the `tile_predictor` backend beside PyTorch's default mode and max-autotune, in bf16.

    python benchmarks/torch_compile.py run FOLDER [CASE ...] [--without-max-autotune]
    python benchmarks/torch_compile.py report FOLDER

Each mode compiles twice, from empty caches. A step of each compile is then timed in shuffled turns, in a CUDA graph and
without one. Errors are relative to the norm of eager PyTorch's float32 result. `run` writes a file for each case, so
the cases can be spread over several runs.
"""

import argparse
import copy
import gc
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from support.networks import CASES, CONV_CASES, Case
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path
from torch._inductor.utils import fresh_cache
from torch.utils._pytree import tree_leaves

MODES: dict[str, tuple[str, dict[str, Any]]] = {  # each one's backend and options
    "default": ("inductor", {}),
    "ours": ("tile_predictor", {}),
    "max-autotune": ("inductor", torch._inductor.list_mode_options("max-autotune-no-cudagraphs")),
}
# For each compile of a mode. The option is the default's, and only keeps Dynamo from reusing the first compile.
REPEATS = ({}, {"epilogue_fusion": True})
ROUNDS, TURN_MS = 15, 5
# Inductor's timer hides a launch behind clearing L2. On a slow CPU that ends too soon, so that it times the launch, and
# max-autotune picks badly. Clearing as much as Triton's timer does held up with 30 µs added to each call.
CLEARED_BYTES = 256 * 2**20
# CPython keeps its frames in chunks of 16 KiB. Where a chunk happens to end inside the launcher, every launch maps and
# unmaps memory, whatever the mode. So each turn starts from this many calls deeper, and the turns span a chunk.
CALLS_A_TURN = 9

Step = Callable[[], list[torch.Tensor]]


def step_of(case: Case, forward: Callable[[torch.nn.Module], Any]) -> Step:
    """It returns the outputs, or in training the gradients."""
    weights, target = list(case.model.parameters()), []

    def step() -> list[torch.Tensor]:
        with torch.set_grad_enabled(case.trains):
            out = forward(case.model)
        if not case.trains:
            return tree_leaves(out)
        if not target:
            target.append(torch.arange(out.numel(), device=out.device).sin().view_as(out).bfloat16().to(out.dtype))
        return list(torch.autograd.grad(out, weights, target[0]))

    return step


def error(results: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    ours, theirs = (torch.cat([one.flatten().float() for one in side]) for side in (results, expected))
    return float((ours - theirs).norm() / theirs.norm())


def from_deeper(calls: int, measure: Callable[[], float]) -> float:
    return from_deeper(calls - 1, measure) if calls else measure()


def times_ms(runs: list[Callable[[], Any]]) -> np.ndarray:
    def once_ms(run: Callable[[], Any], count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run()
        start.record()
        for _ in range(count):
            run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / count

    count, random = int(TURN_MS // once_ms(runs[0], 1)) + 1, np.random.default_rng(0)
    times = np.empty((ROUNDS, len(runs)))
    for turn in range(ROUNDS):
        for index in random.permutation(len(runs)):
            times[turn, index] = from_deeper(turn * CALLS_A_TURN, partial(once_ms, runs[index], count))
    return np.median(times, axis=0)


def replay_of(step: Step) -> Callable[[], None]:
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def race(name: str, modes: list[str]) -> pd.DataFrame:
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device("cuda"):
        case = CASES[name]()
    case.model.bfloat16().train(case.trains)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = step_of(case._replace(model=copy.deepcopy(case.model).float()), case.forward)()
    step_of(case, torch.compile(case.forward, backend="eager"))()  # or the first mode would pay for Dynamo's imports
    rows, steps, binaries = [], [], None
    for repeat, mode in product(REPEATS, modes):
        backend, options = MODES[mode]
        steps.append(
            step_of(case, torch.compile(case.forward, fullgraph=True, backend=backend, options=options | repeat))
        )
        gc.collect()  # of the compile before
        with fresh_cache(delete=False):
            if mode == "max-autotune":  # its second compile times everything anew, but is spared Triton's compiles
                binaries = os.environ["TRITON_CACHE_DIR"] = binaries or os.environ["TRITON_CACHE_DIR"]
            start = time.perf_counter()
            results = steps[-1]()
            compile_s = np.nan if repeat and mode == "max-autotune" else time.perf_counter() - start
        rows.append({"case": name, "mode": mode, "compile_s": compile_s, "error": error(results, expected)})
    return pd.DataFrame(rows).assign(graph_ms=times_ms(list(map(replay_of, steps))), plain_ms=times_ms(steps))


def warm_up() -> None:
    """What a process pays for its first compile, such as starting workers, is no mode's cost."""
    layer = torch.nn.TransformerEncoderLayer(64, 2, batch_first=True).cuda().bfloat16()
    torch.compile(layer)(torch.randn(2, 8, 64).cuda().bfloat16()).sum().backward()


def run(folder: Path, cases: list[str], modes: list[str]) -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    benchmarker.L2_cache_size = CLEARED_BYTES
    # Inductor's workers use PyTorch's ptxas. With Triton's, this process would compile each of max-autotune's
    # candidates again, one at a time.
    _set_triton_ptxas_path()
    folder.mkdir(parents=True, exist_ok=True)
    warm_up()
    for name in cases:
        (table := race(name, modes)).to_csv(folder / f"{name}.csv", index=False)
        print(table.to_string(index=False), flush=True)


def report(folder: Path) -> None:
    """Of each figure, the mean of a mode's compiles."""
    rows = pd.concat(map(pd.read_csv, folder.glob("*.csv")))
    means = rows.groupby(["case", "mode"]).mean().unstack().reindex([name for name in CASES if name in set(rows.case)])
    table = pd.DataFrame({"default, ms": means.graph_ms.default, "default compile, s": means.compile_s.default})
    for figure, mode in product(("graph_ms", "plain_ms"), means.graph_ms.columns.drop("ours")):
        table[f"{figure}: {mode} / ours"] = means[figure][mode] / means[figure].ours
    for figure, mode in product(("compile_s", "error"), means.graph_ms.columns.drop("ours")):
        table[f"{figure}: ours / {mode}"] = means[figure].ours / means[figure][mode]
    for _, some in table.groupby(~table.index.isin(CONV_CASES)):
        print(pd.concat([some, some.agg([gmean])]).round(3).to_markdown(), end="\n\n")
    apart = rows.groupby(["mode", "case"]).graph_ms.agg(lambda times: times.max() / times.min())
    print("Two compiles ran at most this far apart:", apart.groupby("mode").max().round(3).to_dict())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["run", "report"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--without-max-autotune", action="store_true")
    options = parser.parse_args()
    if options.part == "run":
        run(options.folder, options.cases, list(MODES)[: 2 if options.without_max_autotune else 3])
    report(options.folder)


if __name__ == "__main__":
    main()
