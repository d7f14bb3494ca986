"""What an epilogue costs inside our conv templates, which gives the backend its `ELEMENT_US`.

    python benchmarks/conv_epilogues.py measure OUT.csv [LAYERS]    # on an H100 or H200
    python benchmarks/conv_epilogues.py fit OUT.csv

Random layers of the bundled data each get an epilogue. They are compiled with cuDNN and with their leading tiles, and
timed as the collector times them. Their times without an epilogue are the dataset's.
"""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.optimize import least_squares
from scipy.stats import gmean

from predictor import Config, load_dataset
from predictor.data.dataset import Dataset, Sweep
from predictor.data.storage import bundled_datasets
from predictor.families.vendor import VENDOR
from predictor.gpu.collect.bench import Ring, compiler_count, shaped, time_in_graph
from predictor.gpu.inductor.epilogues import ELEMENT_US, ConvEpilogue, elements_in_turn
from predictor.gpu.inductor.hooks import Compiler
from predictor.gpu.runtime import device_of

Job = tuple[Any, str, dict[Config, float]]  # a conv, its epilogue's name, and the bare times of cuDNN and some tiles

TILES, MAX_ELEMENTS, ROUNDS = 7, 2**26, 3
COUNTS = ["ops", "slow_ops", "loaded_tiles"]
EPILOGUES: dict[str, Callable[..., torch.Tensor]] = {
    "bias": lambda y, rows, residual: y + rows[0][:, None, None],
    "norm, ReLU": lambda y, rows, residual: F.batch_norm(y, *rows).relu(),
    "norm, SiLU": lambda y, rows, residual: F.silu(F.batch_norm(y, *rows)),
    "norm, residual, ReLU": lambda y, rows, residual: (F.batch_norm(y, *rows) + residual).relu(),
    "bias, GELU": lambda y, rows, residual: F.gelu(y + rows[0][:, None, None]),
}


def leaders(dataset: Dataset, sweep: Sweep) -> dict[Config, float]:
    """The times of cuDNN, and of the fastest config of each leading kind of tile."""
    bare_us = {dataset.configs[sweep.configs[at]]: sweep.times_us[at] for at in np.argsort(sweep.times_us)}
    by_tile: dict[Any, Config] = {}
    for config in (one for one in bare_us if one != VENDOR):
        by_tile.setdefault((*config.tile[:2], config.split_k > 1, config.knobs.get("tma")), config)
    return {config: bare_us[config] for config in [VENDOR, *list(by_tile.values())[:TILES]]}


def operands(conv: Any) -> Callable[[], tuple[Any, ...]]:
    """Each call gives other weights, which are not in L2."""
    new, gemm = partial(torch.randn, device="cuda", dtype=torch.bfloat16), conv.as_gemm
    x, weights = new(conv.batch * conv.in_h * conv.in_w * conv.in_channels), Ring(gemm.n * gemm.k, torch.bfloat16)
    residual = new(conv.batch, conv.out_h, conv.out_w, conv.out_channels).permute(0, 3, 1, 2)
    rows = [new(conv.out_channels).abs() + 1 for _ in range(4)]
    return lambda: (*shaped(conv, x, weights.tensor()), rows, residual)


def compiled(conv: Any, name: str, config: Config, example: tuple[Any, ...]) -> tuple[Any, ConvEpilogue]:
    after, window, seen = EPILOGUES[name], (conv.stride, (conv.pad_h, conv.pad_w), conv.dilation), []

    def layer(x: torch.Tensor, weight: torch.Tensor, rows: list[torch.Tensor], residual: torch.Tensor) -> torch.Tensor:
        return after(F.conv2d(x, weight, None, *window), rows, residual)

    def choose(site: Any) -> Config:
        seen.append(site.epilogue())
        return config

    compiler = Compiler(choose, uuid4().hex, print)  # a cached graph would ask nothing
    run = torch.compile(layer, dynamic=False, fullgraph=True, backend=lambda graph, inputs: compiler(graph, inputs, {}))
    run(*example)
    return run, seen[0]


def timed(job: Job, runs: list[tuple[Any, ConvEpilogue]]) -> pd.DataFrame:
    (conv, name, bare_us), (_, epilogue) = job, runs[0]
    given, device, (_, *templates) = operands(conv), device_of(torch.device("cuda", 0)), bare_us
    steps = [lambda run=run: run(*given()) for run, _ in runs]
    fused_us = np.median(time_in_graph(steps * ROUNDS, 4, True).reshape(ROUNDS, -1), axis=0)
    return pd.DataFrame(
        {"layer": f"{conv}: {name}", "config": list(bare_us), "bare_us": list(bare_us.values()), "fused_us": fused_us}
        | {count: getattr(epilogue, count) for count in COUNTS}
        | {"elements": [0, *elements_in_turn(conv, device, templates)]}
        | {"apart_us": epilogue.extras(conv, device, templates).aten_us}
    )


@torch.no_grad()
def rows_of(all_have_compiled: Any, the_gpu: Any, jobs: list[Job]) -> list[pd.DataFrame]:
    """Processes compile side by side, and then time one after another."""
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    runs = []
    try:
        for conv, name, bare_us in jobs:
            example = operands(conv)()
            runs.append([compiled(conv, name, config, example) for config in bare_us])
    finally:
        torch.cuda.empty_cache()
        all_have_compiled.wait()
    with the_gpu:
        rows = list(map(timed, jobs, runs))
        torch.cuda.empty_cache()
    return rows


def measure(out: str, layers: str = "230") -> None:
    dataset, random = load_dataset(*bundled_datasets("inductor-conv")), Random(0)
    here = device_of(torch.device("cuda", 0)).name
    sweeps = [
        sweep
        for sweep in dataset.sweeps
        if sweep.device.name == here and sweep.problem.in_channels % 4 == 0  # others are copied first
        if max(sweep.problem.as_gemm.a_elements, sweep.problem.as_gemm.out_elements) <= MAX_ELEMENTS
    ]
    drawn = random.sample(sweeps, int(layers))
    jobs = [(sweep.problem, random.choice(list(EPILOGUES)), leaders(dataset, sweep)) for sweep in drawn]
    count, context = compiler_count(), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        work = partial(rows_of, manager.Barrier(count), manager.Lock())
        shares = pool.map(work, [jobs[first::count] for first in range(count)])
        pd.concat([rows for share in shares for rows in share]).to_csv(out, index=False)
    fit(out)


def fit(path: str) -> None:
    rows = pd.read_csv(path)
    work, is_cudnn = rows[COUNTS].mul(rows.elements, axis=0), rows.config == str(VENDOR)

    def predicted_us(element_us: Any) -> pd.Series:
        return rows.bare_us + work @ element_us + rows.apart_us * is_cudnn

    fitted = least_squares(
        lambda element_us: np.log(predicted_us(element_us) / rows.fused_us), ELEMENT_US, loss="soft_l1", f_scale=0.05
    ).x
    print(f"{rows.layer.nunique()} layers give ELEMENT_US = {fitted.round(4)}. Of the best fused time, a pick reaches:")
    for name, element_us in {"with those": fitted, "with the backend's": ELEMENT_US, "with zeros": (0, 0, 0)}.items():
        picks = rows.loc[predicted_us(np.array(element_us)).groupby(rows.layer).idxmin()].set_index("layer")
        print(f"{gmean(rows.groupby('layer').fused_us.min() / picks.fused_us):.3f} {name}")


if __name__ == "__main__":
    {"measure": measure, "fit": fit}[sys.argv[1]](*sys.argv[2:])
