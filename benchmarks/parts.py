"""What each part of a model buys: first picks over the four development fifths, each held out in turn.

python benchmarks/parts.py gemm | conv2d
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from tabulate import tabulate

from predictor import Model, load_dataset, predict, train
from predictor.data.dataset import Dataset, Sweep
from predictor.data.storage import bundled_datasets
from predictor.model.file import scorer_of
from predictor.problem import FOLDS, TEST_FOLD


def without_parts(model: Model) -> dict[str, Model]:
    trees, is_estimate = model.trees, np.array(model.header.features) == "log_estimated_time"
    no_trees = trees._replace(values=np.zeros_like(trees.values))
    return {
        "the forest's first choice": replace(model, header=replace(model.header, shortlist_size=1)),
        "by the estimate": replace(model, trees=no_trees._replace(weights=-is_estimate.astype(np.float32))),
        "by the weighted sum": replace(model, trees=no_trees),
        "+ the first trees": replace(model, trees=trees._replace(roots=trees.roots[: trees.thinning])),
        "+ the later trees": model,
    }


def best_of_shortlist(dataset: Dataset, sweep: Sweep, model: Model) -> float:
    scorer = scorer_of(model)
    own = scorer.own_candidates(sweep.problem.signature, sweep.device)
    rows = scorer.shortlist(scorer.numbers(sweep.problem, sweep.device), own, own.rows)
    return np.nanmax([dataset.labels.score(dataset, sweep, own.configs[row]) for row in rows])


def main(op: str) -> None:
    development, _ = load_dataset(*(path for path in bundled_datasets() if op in path.name)).split()
    efficiencies = defaultdict(list)
    for fold in set(range(FOLDS)) - {TEST_FOLD}:
        training, held_out = development.split(fold)
        model = train(training)
        for name, variant in without_parts(model).items():
            for sweep in held_out.sweeps:
                config = predict(sweep.problem, sweep.device, model=variant).config
                efficiencies[name].append(
                    np.nan_to_num(held_out.labels.score(held_out, sweep, config), nan=sweep.slowest)
                )
        efficiencies["the best of the shortlist"] += [best_of_shortlist(held_out, s, model) for s in held_out.sweeps]
    rows = [[name, np.exp(np.log(one).mean()), *np.quantile(one, [0.05, 0.01])] for name, one in efficiencies.items()]
    print(tabulate(rows, [f"{len(development.sweeps)} {op} problems", "mean", "P5", "P1"], floatfmt=".4f"))


if __name__ == "__main__":
    main(sys.argv[1])
