"""The cost of `predictor train`: by the size of the data, and on a busy machine.

    python benchmarks/training.py [sizes] [busy]

`sizes` trains on a quarter, a half and all of the H100 GEMM problems. `busy` runs the training of `make demo` alone,
and then beside one spinning process for each core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

DATA = Path(__file__).parents[1] / "datasets" / "sm_90"
PREDICTOR = (sys.executable, "-m", "predictor")


def seconds_and_gib(dataset: Path, folder: Path) -> tuple[float, float]:
    command = [*PREDICTOR, "train", str(dataset), "--out", str(folder / "model")]
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("training failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def sizes(folder: Path) -> None:
    rows = pd.read_parquet(DATA / "h100-gemm.parquet")
    problem = rows.groupby(["m", "n", "k"], sort=False).ngroup()
    for every in (4, 2, 1):
        part = rows[problem % every == 0]
        part.to_parquet(folder / "part.parquet")
        seconds, gib = seconds_and_gib(folder / "part.parquet", folder)
        print(f"{len(part):>9,} rows: {seconds:4.0f} s, {gib:.1f} GiB", flush=True)


def busy(folder: Path) -> None:
    alone, _ = seconds_and_gib(DATA / "h200-gemm.parquet", folder)
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        shared, _ = seconds_and_gib(DATA / "h200-gemm.parquet", folder)
    finally:
        for spinner in spinners:
            spinner.kill()
    print(f"alone {alone:.0f} s; beside {len(spinners)} busy processes {shared:.0f} s: {shared / alone:.2f} times")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ("sizes", "busy"):
            {"sizes": sizes, "busy": busy}[name](Path(scratch))


if __name__ == "__main__":
    main()
