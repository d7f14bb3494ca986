"""On an H100: how fast the collector is once compiled, whether it agrees with the dataset, and f16 against bf16."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from predictor import predict
from predictor.data.dataset import Dataset, Sweep
from predictor.data.storage import load_dataset
from predictor.gpu.collect.runners import gpu_bench
from predictor.gpu.collect.sweep import Bench, measure, plan
from predictor.problem import Signature

DATASET = Path(__file__).parents[1] / "datasets" / "sm_90" / "h100-gemm.parquet"
PROBLEMS = 20


def sample(dataset: Dataset) -> list[Sweep]:
    """Aligned bf16 `x @ w.T`, at evenly spaced ranks of their time."""
    alike = [sweep for sweep in dataset.sweeps if sweep.problem.signature == Signature("gemm", "f16", "a @ b.T", "")]
    alike.sort(key=lambda sweep: sweep.times_us.min())
    return [alike[(2 * index + 1) * len(alike) // (2 * PROBLEMS)] for index in range(PROBLEMS)]


def compare(bench: Bench, dataset: Dataset, dtype: str) -> None:
    sweeps = sample(dataset)
    problems = [replace(sweep.problem, dtype=dtype, out_dtype=dtype) for sweep in sweeps]
    jobs = [plan(problem, bench.device) for problem in problems]
    for job in jobs:  # compiles and checks every kernel
        bench.timer(job)
    start = time.perf_counter()
    results = [measure(bench, job) for job in jobs]
    rate = sum(len(result.configs) for result in results) / (time.perf_counter() - start)
    ratios, best_ratios, efficiencies = [], [], []
    for sweep, result in zip(sweeps, results):
        times = dict(zip(result.configs, result.times_us))
        ratios += [times.get(dataset.configs[index], np.nan) / us for index, us in zip(sweep.configs, sweep.times_us)]
        best_us = np.nanmin(result.times_us)
        best_ratios.append(best_us / sweep.times_us.min())
        picks = (predict(result.problem, bench.device).config, dataset.configs[sweep.best])
        efficiencies.append([best_us / times.get(pick, np.nan) for pick in picks])
    low, median, high = np.nanquantile(ratios, [0.1, 0.5, 0.9])
    model, winner = np.exp(np.nanmean(np.log(efficiencies), axis=0))
    print(
        f"{dtype}: {rate:,.0f} timings a second; time over the dataset's bf16 time: median {median:.3f} "
        f"(P10 {low:.3f}, P90 {high:.3f}), for each problem's best {np.median(best_ratios):.3f}; "
        f"efficiency of the model's pick {model:.3f}, of the dataset's winner {winner:.3f}",
        flush=True,
    )


if __name__ == "__main__":
    recorded = load_dataset(DATASET)
    with closing(gpu_bench(None)) as gpu:
        for name in ("bf16", "f16"):
            compare(gpu, recorded, name)
