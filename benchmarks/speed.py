"""How long the product itself takes. It needs the benchmark extra.

python benchmarks/speed.py predict   # on one core, beside nvMatmulHeuristics' top-1 call
python benchmarks/speed.py train     # by the size of the data, and on a busy machine
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import nvMatmulHeuristics as nv
import pandas as pd

from predictor import Gemm, predict
from predictor.families.mixes import mix

SHAPES, SHAPES_IN_A_FILE, PROCESSES = 2000, 100_000, 9
ONE_PROBLEM_IN = (4, 2, 1)  # for tables of growing size
DATA = Path(__file__).parents[1] / "datasets" / "sm_90"
PREDICTOR = (sys.executable, "-m", "predictor")


class Peer(nv.NvMatmulHeuristicsInterface):
    """H100 SXM, bf16 `x @ w.T`, with its Triton target."""

    def __init__(self) -> None:
        target, flags = nv.NvMatmulHeuristicsTarget.TRITON, nv.NvMatmulHeuristicsFlags.PERF_MODEL_BASED_AUTO_TUNING
        super().__init__(target, precision="TST", flags=flags)
        self.gpu, self.layout = self.createHardwareDescriptor(), nv.NvMatmulHeuristicsMatmulLayout.NT_ROW_MAJOR
        self.setHardwarePredefinedGpu(self.gpu, nv.NvMatmulHeuristicsNvidiaGpu.H100_SXM)
        self.loadInternalDiscoverySet(self.layout, self.gpu)
        self.triton = self.createBackend(target)

    def __del__(self) -> None:
        """Its own crashes where there is no GPU."""

    def top_1(self, problem: Gemm) -> Callable[[], object]:
        described = self.makeNvMatmulHeuristicsProblem(problem.m, problem.n, problem.k, self.layout)
        return partial(self.getEx, described, 1, self.triton, self.gpu)


def times_us(calls: list[Callable[[], object]]) -> list[float]:
    times = []
    for call in calls:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def run_s(*command: str | Path, folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return time.perf_counter() - start


def fresh_install(folder: str) -> Path:
    """The interpreter of a new environment that has the package."""
    python = Path(folder, "bin", "python")
    run_s(sys.executable, "-m", "venv", folder, folder=folder)
    run_s(python, "-m", "pip", "install", Path(__file__).parents[1].resolve(), folder=folder)
    return python


def first_answers(python: Path, folder: str) -> None:
    """The very first process after `pip install`, and later ones, beside importing NumPy in that environment."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    scripts = (
        "import numpy",
        "import predictor as p; assert p.predict(p.Gemm(32, 4096, 4096), 'h100').source == 'model'",
    )
    turns = [[run_s(python, "-c", one, folder=folder) for one in scripts] for _ in range(PROCESSES)]
    numpy_s, ours_s = np.transpose(turns)
    for name, seconds in (("the first process after installing", ours_s[0]), ("a later one", np.median(ours_s[1:]))):
        print(f"{name}, to its answer: {seconds:.2f} s, {seconds / np.median(numpy_s):.1f} times `import numpy`")


def predicting() -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    gemms = list(dict.fromkeys(replace(problem, batch=1) for problem in mix("gemm", SHAPES, seed=7)))
    convs, peer = list(dict.fromkeys(mix("conv2d", SHAPES, seed=7))), Peer()
    sides = {
        "nvMatmulHeuristics": [peer.top_1(problem) for problem in gemms],
        "predict, GEMM": [partial(predict, problem, "h100") for problem in gemms],
        "predict, conv": [partial(predict, problem, "h100") for problem in convs],
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    for start in range(0, SHAPES, 100):  # in turns, so that all see the same machine
        for name, calls in sides.items():
            times[name] += times_us(calls[start : start + 100])
    times["predict, repeated"] = times_us(sides["predict, GEMM"])
    for name, values in times.items():
        median, p95 = np.quantile(values, [0.5, 0.95])
        ratio = median / np.median(times["nvMatmulHeuristics"])
        print(f"{name}: median {median:.1f} us, P95 {p95:.0f}; {ratio:.2f} times nvMatmulHeuristics' median")

    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder:
        sizes = np.exp(np.random.default_rng(0).uniform(np.log(16), np.log(16384), (SHAPES_IN_A_FILE, 3))).astype(int)
        np.savetxt(Path(folder, "shapes.csv"), sizes, "%d", ",", header="m,n,k", comments="")
        arguments = ("predict", "--device", "h100", "--shapes", "shapes.csv", "--format", "csv")
        seconds = run_s(*PREDICTOR, *arguments, folder=folder)
        print(f"{SHAPES_IN_A_FILE:,} shapes from a file, on {len(cores)} cores: {seconds:.1f} s")
        first_answers(fresh_install(folder), folder)


def seconds_and_gib(dataset: Path, folder: Path) -> tuple[float, float]:
    command = [*PREDICTOR, "train", str(dataset), "--out", str(folder / "model")]
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("training failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def by_size(folder: Path) -> None:
    rows = pd.read_parquet(DATA / "h100-gemm.parquet")
    problem = rows.groupby(["m", "n", "k"], sort=False).ngroup()
    for every in ONE_PROBLEM_IN:
        part = rows[problem % every == 0]
        part.to_parquet(folder / "part.parquet")
        seconds, gib = seconds_and_gib(folder / "part.parquet", folder)
        print(f"{len(part):>9,} rows: {seconds:4.0f} s, {gib:.1f} GiB", flush=True)


def when_busy(folder: Path) -> None:
    """Alone, and then beside one spinning process for each core."""
    alone, _ = seconds_and_gib(DATA / "h200-gemm.parquet", folder)
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        shared, _ = seconds_and_gib(DATA / "h200-gemm.parquet", folder)
    finally:
        for spinner in spinners:
            spinner.kill()
    print(f"alone {alone:.0f} s; beside {len(spinners)} busy processes {shared:.0f} s: {shared / alone:.2f} times")


def training() -> None:
    with tempfile.TemporaryDirectory() as folder:
        by_size(Path(folder))
        when_busy(Path(folder))


def main(part: str) -> None:
    {"predict": predicting, "train": training}[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
