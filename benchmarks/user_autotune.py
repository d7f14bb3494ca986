"""On a GPU: our decorator beside `triton.autotune`, with the same kernels and lists, on layers not in the data.

    python benchmarks/user_autotune.py [STYLE ...]

It checks every result against a reference, and times the picks on a cold L2 and the launch of a repeated shape.
"""

import multiprocessing
import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import triton
from against_vendor import wall_s
from layers import WEIGHTS
from scipy.stats import gmean
from tabulate import tabulate
from user_kernels import STYLES, Style

from predictor import Model, gpu, load_dataset, train
from predictor.gpu.collect.bench import Ring, time_in_graph
from predictor.gpu.refusals import REFUSALS

ROWS = (1, 8, 30, 128, 500, 1024, 2500, 4096)
SHAPES = [(ROWS[(layer + 3 * turn) % 8], n, k) for layer, (n, k) in enumerate(WEIGHTS.values()) for turn in range(3)]


def operands(style: Style, m: int, n: int, k: int) -> list[torch.Tensor]:
    return [torch.randn(rows, k, device="cuda").to(style.dtype) for rows in (m, n)]


def compile_config(name: str, index: int) -> None:
    style = STYLES[name]
    with suppress(*REFUSALS):
        for m in (1, 16, 17):  # Triton compiles these apart
            style.launch(triton.autotune([style.configs[index]], [])(style.kernel), *operands(style, m, 256, 256))


def own_model(style: Style) -> Model:
    """As the manual says: a recording of a hundred shapes, none of which is of a layer in the race."""
    with tempfile.TemporaryDirectory() as folder:
        record, random = Path(folder, "recording.parquet"), Random(0)
        kernel = style.under(gpu.autotune, top_k=8, record=record)
        for _ in range(100):
            m, n, k = round(2 ** random.uniform(0, 12)), *(256 * round(2 ** random.uniform(2, 6.4)) for _ in "nk")
            if (n, k) not in WEIGHTS.values():
                style.launch(kernel, *operands(style, m, n, k))
        return train(load_dataset(record))


def on_rings(style: Style, kernel: Any, x: Ring, weight: Ring, k: int) -> torch.Tensor:
    return style.launch(kernel, x.tensor().view(-1, k), weight.tensor().view(-1, k))


def speed(name: str, style: Style) -> None:
    kernels = {
        "triton.autotune": style.under(triton.autotune),
        "by default": style.under(gpu.autotune),
        "top_k=1": style.under(gpu.autotune, top_k=1),
        "its own model": style.under(gpu.autotune, model=own_model(style)),
    }
    times_us, errors = [], defaultdict(list)
    for m, n, k in SHAPES:
        x, weight = Ring(m * k, style.dtype), Ring(n * k, style.dtype)
        inputs = x.tensor().view(m, k), weight.tensor().view(n, k)
        expected = style.reference(*inputs)
        for side, kernel in kernels.items():
            errors[side].append(float((style.launch(kernel, *inputs).float() - expected).norm() / expected.norm()))
        jobs = [partial(on_rings, style, kernel, x, weight, k) for kernel in kernels.values()]
        times_us.append(np.median(time_in_graph(jobs * 5, 4, warm_up=True).reshape(5, -1), axis=0))

    calls = [partial(style.launch, kernel, *operands(style, 64, 256, 256)) for kernel in kernels.values()]
    rounds = [[wall_s(lambda call=call: [call() is None for _ in range(100)]) for call in calls] for _ in range(31)]
    launches_us, speeds = np.median(rounds, axis=0) / 100 * 1e6, np.array(times_us)[:, :1] / times_us
    rows = zip(kernels, gmean(speeds), speeds.min(axis=0), map(np.max, errors.values()), launches_us)
    headers = [f"{name}, {len(SHAPES)} shapes", "speed", "worst", "largest error", "a repeated call, µs"]
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".2f", ".4f", ".1f")), end="\n\n")
    assert np.max(list(errors.values())) < 0.005, "a result is wrong"  # rounding to bf16 alone gives 0.002


def main(*names: str) -> None:
    print(torch.cuda.get_device_name(), "with Triton", triton.__version__)
    names = names or tuple(STYLES)
    with ProcessPoolExecutor(min(16, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
        jobs = [(name, index) for name in names for index in range(len(STYLES[name].configs))]
        list(pool.map(compile_config, *zip(*jobs)))
    with tempfile.TemporaryDirectory() as os.environ["TILE_PREDICTOR_STORE"]:
        for name in names:
            speed(name, STYLES[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
