"""A small forest on the shape alone, whose leaves vote for the configs worth scoring."""

from typing import NamedTuple

import numpy as np
from numba import njit

_u = np.uint64  # signed indices would each cost a test for wrapping around


class Forest(NamedTuple):
    roots: np.ndarray  # int32 [tree]
    nodes: np.ndarray  # int32 [node, (shape feature, left, right)]; a leaf is (-1, its row of `configs`, 0)
    thresholds: np.ndarray  # float32 [node]
    configs: np.ndarray  # int32 [leaf, vote]
    votes: np.ndarray  # uint8 [leaf, vote]


@njit(cache=True)
def _choose(
    at: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, configs: np.ndarray, votes: np.ndarray,
    columns: np.ndarray, shape: np.ndarray, usable: np.ndarray, totals: np.ndarray, histogram: np.ndarray,
    chosen: np.ndarray,
) -> int:  # fmt: skip
    # The forest outgrows the cache. Its trees descend together, so that their misses overlap.
    descending = True
    while descending:
        descending = False
        for tree in range(len(at)):
            node = _u(at[tree])
            if nodes[node, 0] >= 0:
                at[tree] = nodes[node, _u(1) + _u(shape[_u(columns[_u(nodes[node, 0])])] > thresholds[node])]
                descending = True
    for vote in range(configs.shape[1]):
        for tree in range(len(at)):
            leaf = _u(nodes[_u(at[tree]), 1])
            totals[_u(configs[leaf, vote])] += votes[leaf, vote]
    # A histogram of the totals gives a bar that enough configs pass, which spares the sort below most of its work.
    for config in range(len(usable)):
        if totals[config] >> 5:  # most have no vote, and would all wait on one counter
            histogram[_u(min(totals[config] >> 5, len(histogram) - 1))] += usable[config]
    step, passing = len(histogram), 0
    while step > 0 and passing < len(chosen):
        step -= 1
        passing += histogram[step]
    # An insertion sort, in which ties go to the lower index: models list generally good configs first.
    count, bar = 0, (step << 5) - 1
    for config in range(len(usable)):
        if totals[config] > bar and usable[config]:
            count = min(count + 1, len(chosen))
            place = count - 1
            while place > 0 and totals[chosen[place - 1]] < totals[config]:
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = config
            if count == len(chosen):
                bar = totals[chosen[-1]]
    return count


def shortlist(forest: Forest, columns: np.ndarray, shape: np.ndarray, usable: np.ndarray, size: int) -> np.ndarray:
    """Indices of the usable configs with the most votes. The forest's feature f is `shape[columns[f]]`."""
    chosen = np.empty(size, np.int64)
    totals, histogram = np.zeros(len(usable), np.int32), np.zeros(128, np.int32)
    return chosen[: _choose(forest.roots.copy(), *forest[1:], columns, shape, usable, totals, histogram, chosen)]
