"""On a GPU: the backend's reduction beside ATen, on single linear layers of one row, with nothing to fuse."""

import sys

import pandas as pd
from inductor_layers import cold_jobs, compiled, product
from layers import MORE_WEIGHTS, UNALIGNED_WEIGHTS, WEIGHTS
from scipy.stats import gmean
from turns import median_times_us

from predictor import Gemm
from predictor.gpu.inductor.one_row import REDUCTION

GROUPS = {  # [N, K]
    "aligned": list((WEIGHTS | MORE_WEIGHTS).values()),
    "unaligned": [*UNALIGNED_WEIGHTS.values(), (4096, 1001), (2048, 5461)],
    "few outputs": [(8, 4096), (64, 2048), (128, 512), (128, 4096), (128, 20000), (256, 7168)],
    "short rows": [(4096, 16), (4096, 128), (3072, 256), (32000, 384), (32000, 512)],
}


def speed_over_aten(problem: Gemm) -> float:
    times_us = median_times_us(cold_jobs(problem, {"aten": product, "reduction": compiled(product, REDUCTION)}))
    print(problem, times_us, file=sys.stderr)
    return times_us["aten"] / times_us["reduction"]


def main() -> None:
    speeds = {
        group: [speed_over_aten(Gemm(1, n, k, trans_b=True)) for n, k in weights] for group, weights in GROUPS.items()
    }
    rows = {group: (len(its), gmean(its), min(its), max(its)) for group, its in speeds.items()}
    print(pd.DataFrame.from_dict(rows, "index", columns=["layers", "mean", "worst", "best"]).round(3))


if __name__ == "__main__":
    main()
