"""On a GPU: what the backend assumes of Inductor's templates, against real compiles of layers that are not in the data.

For each layer's best template that may fuse: its time as Inductor compiles it over its time in the collector, whose
sizes are arguments; and the time that fusing a GELU saves, beyond what the backend credits.
"""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from layers import GEMMS
from turns import median_times_us

from predictor import Config, Gemm, rank
from predictor.families.tiling import Facts
from predictor.families.vendor import VENDOR
from predictor.gpu.collect.bench import GpuBench, Ring, Step, on_cold_outputs, shaped
from predictor.gpu.collect.sweep import Job
from predictor.gpu.inductor.epilogues import Epilogue, may_fuse
from predictor.gpu.inductor.hooks import Compiler
from predictor.gpu.kernels.launch import element_counts
from predictor.gpu.runtime import TORCH_DTYPES

torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def with_gelu(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return F.gelu(a @ b)


def compiled(function: Callable[..., torch.Tensor], config: Config) -> Any:
    compiler = Compiler(lambda _: config, str(config), print)
    return torch.compile(function, backend=lambda graph, inputs: compiler(graph, inputs, {}), dynamic=False)


def sides(config: Config) -> dict[str, Any]:
    return {
        "aten": product,
        "template": compiled(product, config),
        "aten_gelu": compiled(with_gelu, VENDOR),
        "template_gelu": compiled(with_gelu, config),
    }


def fill_caches(problem: Gemm, config: Config) -> None:
    torch._inductor.config.compile_threads = 1
    flat = (torch.empty(count, dtype=torch.bfloat16, device="cuda") for count in element_counts(problem)[:2])
    operands = shaped(problem, *flat)
    for side in sides(config).values():
        side(*operands)


def cold_jobs(problem: Gemm, functions: dict[str, Any]) -> dict[str, Step]:
    a, b = (Ring(count, TORCH_DTYPES[problem.dtype]) for count in element_counts(problem)[:2])

    def on_rings(function: Any) -> torch.Tensor:
        return function(*shaped(problem, a.tensor(), b.tensor()))

    torch.compiler.reset()
    return {name: on_cold_outputs(partial(on_rings, function)) for name, function in functions.items()}


def race(bench: GpuBench, problem: Gemm, config: Config) -> dict[str, Any]:
    jobs = cold_jobs(problem, sides(config))
    medians_us = median_times_us(jobs | {"collector": bench.timer(Job("inductor", problem, [config])).jobs[0]})
    credited_us = Epilogue(saves_a_kernel=True, loads_a_tile=False).saved_us(Facts.of(problem, bench.device), config)
    return {"problem": str(problem), "m": problem.m, "config": str(config), **medians_us, "credited": credited_us}


def main() -> None:
    problems = [problem for problem in GEMMS if problem.macs < 5e10][::2]
    picks = (rank(problem, torch.cuda.get_device_name(), top=200, kernel="inductor") for problem in problems)
    configs = [next(pick.config for pick in its if pick.config != VENDOR and may_fuse(pick.config)) for its in picks]
    with closing(GpuBench()) as bench:
        for problem, config in zip(problems, configs):
            bench.prepare(Job("inductor", problem, [config]))
        with ProcessPoolExecutor(12, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(fill_caches, problems, configs))
        rows = pd.DataFrame(race(bench, problem, config) for problem, config in zip(problems, configs))
    print(rows.to_csv(index=False, float_format="%.2f"), file=sys.stderr)
    saved = (rows.aten_gelu - rows.aten) - (rows.template_gelu - rows.template)
    figures = {
        "Inductor's over the collector's": rows.template / rows.collector,
        "µs saved beyond the credit": saved - rows.credited,
    }
    print(len(rows), "layers")
    print(pd.DataFrame(figures).quantile([0.1, 0.5, 0.9]).round(3))


if __name__ == "__main__":
    main()
