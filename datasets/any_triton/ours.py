"""With no GPU: add our own kernels to a sweep's log, from their bundled timings.

    python datasets/any_triton/ours.py OUT.jsonl

Each problem gets a random list. Those timings lack the few µs that a launch adds for the sweep's timer, so only long
problems are taken.
"""

import json
import sys
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import triton

from predictor import Config, load_dataset
from predictor.data.dataset import Sweep
from predictor.gpu.autotuning.launch import Launch
from predictor.gpu.autotuning.reading import Reader
from predictor.gpu.kernels.launch import element_counts, launch_of
from predictor.gpu.runtime import TORCH_DTYPES

PROBLEMS = {"gemm": 120, "gemm-more": 40, "conv2d": 50, "tma-gemm": 50, "tma-conv2d": 20}
LISTED, LEAST_US = 20, 20


def row(kernel: str, sweep: Sweep, config: Config, time_us: float) -> list[Any]:
    problem, ours = sweep.problem, launch_of(kernel, sweep.problem, config, sweep.device)
    dtypes = problem.dtype, problem.dtype, problem.out_dtype
    tensors = (
        torch.empty(size, dtype=TORCH_DTYPES[one], device="meta") for size, one in zip(element_counts(problem), dtypes)
    )
    options = triton.Config({}, **ours.options)
    arguments = *ours.wrap(*tensors), None, *ours.arguments
    launch = Launch(triton.autotune([options], [])(ours.kernel), arguments, {"grid": ours.grid})
    reading = Reader(launch, sweep.device).read(options)
    return [config.as_dict(), reading.binary, reading.work, None if np.isnan(time_us) else time_us]


def main(log: str) -> None:
    random = Random(0)
    for name, count in PROBLEMS.items():
        dataset = load_dataset(Path(__file__).parents[1] / "sm_90" / f"h100-{name}.parquet").comparable()
        for sweep in random.sample([one for one in dataset.sweeps if np.nanmin(one.times_us) > LEAST_US], count):
            unsplit = np.flatnonzero(~dataset.splits_k[sweep.configs]).tolist()
            places = random.sample(unsplit, min(LISTED, len(unsplit)))
            kernel, configs = dataset.metadata.kernel, [dataset.configs[sweep.configs[place]] for place in places]
            record = {"library": "ours", "workload": name, "device": "h100", "function": name}
            record["launch"] = json.dumps(sweep.problem.as_dict())
            record["rows"] = [row(kernel, sweep, one, sweep.times_us[at]) for one, at in zip(configs, places)]
            with open(log, "a") as file:
                print(json.dumps(record), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
