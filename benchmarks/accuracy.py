"""How near the first pick comes to an exhaustive search, on the test split of the bundled timings.

python benchmarks/accuracy.py picks [KERNEL ...]   # beside every baseline. For `triton` it draws docs/results.png
python benchmarks/accuracy.py budget               # with few configs, without split-K, and from the C header
python benchmarks/accuracy.py table                # with the same timings as a user's table, under other names
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from support.efficiency import efficiency
from support.embedding import header_picks
from tabulate import tabulate

from predictor import evaluate, get_device, load_dataset, train
from predictor.data.storage import bundled_datasets
from predictor.evaluation import plots, summary
from predictor.evaluation.pickers import Answer
from predictor.evaluation.scoring import average, score
from predictor.formats.c.header import c_header

ROOT = Path(__file__).parents[1]
KERNELS = ("triton", "triton-tma", "auto", "inductor", "inductor-conv")
BUDGETS = (1, 4, 8, 16, 32, 64, 128, None)
TILES = {"a tile that is known by its names": ["mPerBlock", "nPerBlock", "kPerBlock"], "no tile named": ["x", "y", "z"]}
PROBLEM = ["m", "n", "k", "dtype", "batch", "trans_a", "trans_b"]


def picks(*kernels: str) -> None:
    """Each kernel's report goes into out/KERNEL."""
    for kernel in kernels or KERNELS:
        dataset = load_dataset(*bundled_datasets(kernel), kernel=kernel)
        command = f"python benchmarks/accuracy.py picks {kernel}"
        results = evaluate(dataset, ROOT / "out" / kernel, command=command)["results"]
        for result in results:
            headers, rows = summary.picker_table(result, winners_only=False)
            print(f"{kernel}: {result['device']} {result['op']}\n{tabulate(rows, headers)}\n", flush=True)
        if kernel == "triton":
            draw([result for result in results if result["device"] == "h100"])


def draw(results: list[dict[str, Any]]) -> None:
    with matplotlib.rc_context(plots.STYLE):
        figure = Figure((10, 3.1), layout="constrained")
        for part, result in zip(figure.subfigures(1, len(results)), results):
            plots.means(part.subplots(), result)
            op = "GEMM" if result["op"] == "gemm" else "conv"
            part.suptitle(f"H100 {op}: first pick on {result['problems']:,} unseen problems")
        figure.savefig(ROOT / "docs" / "results.png", dpi=130)


def budget() -> None:
    models, tests = [], []
    for op in ("gemm", "conv2d"):
        training, test = load_dataset(*(path for path in bundled_datasets() if op in path.name)).split()
        model, test = train(training), test.subset(s for s in test.sweeps if s.device.name == "h100")
        models.append(model)
        tests.append(test)
        usual = ("gemm", "f16", "a @ b.T", "") if op == "gemm" else ("conv2d", "f16", "nhwc", "")
        part = test.subset(sweep for sweep in test.sweeps if sweep.problem.signature[:4] == usual)
        for name, problems in (("aligned bf16 " + usual[2], part), ("all", test)):
            figures = (f"{most or 'no limit'}: {efficiency(problems, model, max_configs=most):.3f}" for most in BUDGETS)
            print(f"{op}, {name} ({len(problems.sweeps)} problems), by max_configs:", ", ".join(figures), flush=True)
        unsplit = test.subset(sweep.only(~test.splits_k[sweep.configs]) for sweep in test.sweeps)
        print(f"{op} without split-K, against the best without: {efficiency(unsplit, model, split_k=False):.3f}")
        if op == "gemm":
            alike = training.subset(sweep for sweep in training.sweeps if sweep.problem.signature[:4] == usual)
            print(f"trained on those alone with max_configs=32: {efficiency(part, train(alike, max_configs=32)):.3f}")
    header = c_header(models, get_device("h100"))
    for model, test in zip(models, tests):
        configs, time_ns = header_picks(header, [sweep.problem for sweep in test.sweeps])
        value = average(test, score(test, [Answer([one] if one else []) for one in configs]).first)
        print(f"C header of {len(header) / 1000:.0f} KB, {model.header.op}: {value:.3f} in {time_ns:.0f} ns a call")


def renamed(rows: pd.DataFrame, tile: list[str]) -> pd.DataFrame:
    """The speed is in TFLOPS, and the waves, the stages and the slices of K are text."""
    knobs = dict(zip(tile, (rows.block_m, rows.block_n, rows.block_k))) | {
        "team": rows.num_warps.map({1: "solo", 2: "small", 4: "medium", 8: "large", 16: "huge"}),
        "pipeline": "v" + rows.num_stages.astype(str),
        "reduction": "by" + rows.split_k.astype(str),
    }
    return rows[PROBLEM].assign(**knobs, tflops=2e-6 * rows.batch * rows.m * rows.n * rows.k / rows.time_us)


def table() -> None:
    """Picks are from all of the model's candidates, so one that was not timed counts as the slowest."""
    rows = pd.read_parquet(ROOT / "datasets/sm_90/h100-gemm.parquet")
    for title, tile in TILES.items():
        with tempfile.TemporaryDirectory() as folder:
            theirs = renamed(rows, tile)
            theirs.to_parquet(path := Path(folder, "times.parquet"))
            knobs = list(theirs.columns[len(PROBLEM) : -1])
            training, test = load_dataset(path, device="h100", kernel="mine", knobs=knobs).split()
        print(f"{title}: {efficiency(test, train(training)):.3f} on {len(test.sweeps)} test problems", flush=True)


def main(part: str, *arguments: str) -> None:
    {"picks": picks, "budget": budget, "table": table}[part](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
