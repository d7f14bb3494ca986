"""Which few configs serve the most problems. Each distinct config costs its user a compile."""

import numpy as np
from scipy import sparse

from ..data.dataset import Dataset

FLOOR = 0.2  # a target at or under this counts as no cover at all


def greedy_order(targets: sparse.csr_array, candidates: np.ndarray, splits_k: np.ndarray, count: int) -> list[int]:
    """`candidates`, led by up to `count` that each add most to the mean log target of the best so far.

    The first does not split K, so that even a budget of one has an answer for every problem.
    """
    table = targets[:, candidates].tocoo()
    problems, configs, values = table.row, table.col, np.log(table.data / FLOOR)
    covered, chosen = np.zeros(targets.shape[0]), list[int]()
    while len(chosen) < count and len(values):
        gains = np.bincount(configs, values - covered[problems], len(candidates))
        chosen.append(int((gains if chosen else gains * ~splits_k[candidates]).argmax()))
        covered[problems[configs == chosen[-1]]] = values[configs == chosen[-1]]
        useful = values > covered[problems]
        problems, configs, values = problems[useful], configs[useful], values[useful]
    return candidates[[*chosen, *np.setdiff1d(np.arange(len(candidates)), chosen)]].tolist()


def target_matrix(dataset: Dataset, floor: float) -> sparse.csr_array:
    """Sweeps by configs, with the targets that are above `floor`."""
    every = (dataset.labels.targets(dataset, sweep) for sweep in dataset.sweeps)
    rows = [(configs[targets > floor], targets[targets > floor]) for configs, targets in every]
    starts = np.cumsum([0, *(len(configs) for configs, _ in rows)])
    configs, targets = map(np.concatenate, zip(*rows))
    return sparse.csr_array((targets, configs, starts), shape=(len(rows), len(dataset.configs)))
