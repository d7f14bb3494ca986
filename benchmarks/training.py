"""Time and peak memory of `predictor train` on a quarter, a half and all of the H100 GEMM problems."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

DATASET = Path(__file__).parents[1] / "datasets" / "sm_90" / "h100-gemm.parquet"


def main() -> None:
    rows = pd.read_parquet(DATASET)
    problem = rows.groupby(["m", "n", "k"], sort=False).ngroup()
    with tempfile.TemporaryDirectory() as folder:
        for every in (4, 2, 1):
            part = rows[problem % every == 0]
            part.to_parquet(f"{folder}/part.parquet")
            command = [sys.executable, "-m", "predictor", "train", f"{folder}/part.parquet", "--out", f"{folder}/model"]
            start = time.perf_counter()
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit("training failed")
            print(
                f"{len(part):>9,} rows: {seconds:4.0f} s, {usage.ru_maxrss / 2**20:.1f} GiB, "
                f"{seconds / len(part) * 1e6:.0f} s for a million rows"
            )


if __name__ == "__main__":
    main()
