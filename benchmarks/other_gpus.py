"""How good the picks are on a GPU that we have not measured, borrowed and adapted.

    python benchmarks/other_gpus.py curves        # by the problems measured. It draws docs/adapting.png
    python benchmarks/other_gpus.py bare FOLDER   # on a Hopper GPU: the manual's commands, from an empty cache

For the curves, the base is the shipped GEMM model, trained again without the test split, on which all is scored.
For `bare`, Triton is held to Ampere's matrix instructions, so that the shipped model meets a GPU that it does not know.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from support.efficiency import efficiency

from predictor import Model, load_dataset, load_model, rank, train
from predictor.data.dataset import Dataset
from predictor.data.storage import bundled_datasets
from predictor.evaluation import plots
from predictor.evaluation.pickers import Answer, by_heuristic
from predictor.evaluation.scoring import average, score
from predictor.families.vendor import VENDOR

ROOT = Path(__file__).parents[1]
COUNTS = (25, 100, 400)  # of problems
DRAWS = 3
SPARSE_CONFIGS = 30
SWEEP = "predictor collect --mix gemm --count 150 --seed 2718 --out test.parquet"  # to score a bare GPU's picks on


def thinned(dataset: Dataset) -> Dataset:
    """With some random configs of each problem, as a tuner's log has."""
    random = np.random.default_rng(0)
    return dataset.subset(
        sweep.only(np.sort(random.permutation(len(sweep.configs))[:SPARSE_CONFIGS])) for sweep in dataset.sweeps
    )


def cases() -> Iterator[tuple[str, Dataset, Dataset]]:
    """Each with its title, its problems to train on, and those to score on, which are always fully swept."""
    training, test = load_dataset(ROOT / "datasets/sm_80/ampere-like-gemm.parquet").split()
    yield "another GPU", training, test
    yield f"that GPU, with {SPARSE_CONFIGS} configs a problem", thinned(training), test
    for name in ("inductor", "tma"):
        whole = load_dataset(ROOT / f"datasets/sm_90/h100-{name}-gemm.parquet")
        usual = whole.subset(s for s in whole.sweeps if s.problem.signature[:4] == ("gemm", "f16", "a @ b.T", ""))
        yield f"another kernel: {whole.metadata.kernel}", *usual.split()


def unadapted(test: Dataset, base: Model) -> float:
    """On another kernel, the base ranks that kernel's configs by their tiles, blind to the knobs and to the vendor."""
    if base.header.kernel == test.metadata.kernel:
        return efficiency(test, base)
    answers = []
    for sweep in test.sweeps:
        configs = (test.configs[index] for index in sweep.configs[::-1])
        theirs = {replace(config, knobs={}): config for config in configs if config != VENDOR}
        answers.append(Answer([theirs[rank(sweep.problem, sweep.device, model=base, candidates=theirs)[0].config]]))
    return average(test, score(test, answers).first)


def curves_of(training: Dataset, test: Dataset, base: Model) -> pd.DataFrame:
    rows = []
    for count in COUNTS:
        for seed in range(DRAWS):
            draw = training.subset(Random(seed).sample(training.sweeps, count))
            models = {"adapted": train(draw, base=base), "from nothing": train(draw)}
            rows.append({"problems": count} | {name: efficiency(test, model) for name, model in models.items()})
    return pd.DataFrame(rows).groupby("problems").mean().assign(**{"the base": unadapted(test, base)})


def draw(tables: dict[str, pd.DataFrame]) -> None:
    styles = {"adapted": ("#0072B2", "o-"), "from nothing": ("#D55E00", "s-"), "the base": ("#555555", "--")}
    with matplotlib.rc_context(plots.STYLE):
        figure = Figure((8, 6), layout="constrained")
        for axes, (title, table) in zip(figure.subplots(2, 2, sharey=True).flat, tables.items()):
            for name, (color, style) in styles.items():
                axes.semilogx(table.index, table[name], style, color=color, label=name)
            axes.set(title=title, xlabel="problems measured")
            axes.set_xticks(COUNTS, map(str, COUNTS))
            axes.minorticks_off()
        figure.supylabel("first-pick efficiency")
        figure.axes[0].legend()
        figure.savefig(ROOT / "docs" / "adapting.png", dpi=130)


def curves() -> None:
    base = train(load_dataset(*(path for path in bundled_datasets() if "gemm" in path.name)).split()[0])
    tables = {}
    for title, training, test in cases():
        tables[title] = curves_of(training, test, base)
        seeds = average(test, score(test, list(map(by_heuristic(test, "seeds"), test.sweeps)), baseline=True).first)
        print(f"{title}; {len(test.sweeps)} test problems, on which the heuristic reaches {seeds:.3f}")
        print(tables[title].to_string(float_format="%.4f"), end="\n\n", flush=True)
    draw(tables)


def manuals_commands() -> list[str]:
    section = (ROOT / "docs/devices.md").read_text().partition("## From a bare GPU")[2].partition("\n## ")[0]
    return re.findall(r"^predictor .*", section, re.MULTILINE)


def run(command: str, folder: Path) -> None:
    variables = {"TILE_PREDICTOR_MODELS": "models", "TRITON_CACHE_DIR": str(folder / "cache"), "DISABLE_MMA_V3": "1"}
    start = time.perf_counter()
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | variables)
    print(f"{time.perf_counter() - start:.0f} s: {command}", flush=True)


def score_bare(folder: Path) -> None:
    borrowed, adapted = (
        load_model(path) for path in (ROOT / "models/sm_90/triton-gemm.model", folder / "models/triton.model")
    )
    swept = load_dataset(folder / "test.parquet")
    test = swept.subset(sweep for sweep in swept.sweeps if swept.group(sweep.problem) not in adapted.groups)
    print(f"{len(test.sweeps)} problems that neither model saw, on {test.sweeps[0].device}")
    print(f"borrowed: {efficiency(test, borrowed):.3f}; adapted: {efficiency(test, adapted):.3f}")


def bare(name: str) -> None:
    (folder := Path(name).absolute()).mkdir(parents=True)
    for command in (*manuals_commands(), SWEEP):
        run(command, folder)
    score_bare(folder)


def main(part: str, *arguments: str) -> None:
    {"curves": curves, "bare": bare}[part](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
