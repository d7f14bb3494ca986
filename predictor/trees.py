"""LightGBM's trees, evaluated on 32 candidates at once.

The candidates of one problem mostly take the same branches, so they walk a tree together, as a bit mask. A split parts
the mask with one AND, against a table of the candidates that lie above each of its feature's 128 bins.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

LANES = 32
BINS = 128
LEAF = 128  # a child is a split's number, or this plus a leaf's number
BLOCK = 64  # trees that descend together, a level at a time, so that no load waits for the one before it
_LANE_BITS = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
_u = np.uint64  # signed indices would each cost a test for wrapping around


class Trees(NamedTuple):
    edges: np.ndarray  # float32 [feature, BINS]: a value's bin is the number of edges below it; padded with inf
    splits: np.ndarray  # uint8 [tree, split, (feature, threshold bin, left child, right child)]; split 0 is the root
    values: np.ndarray  # float32 [tree, leaf]


@njit(cache=True, inline="always")
def _bin(edges: np.ndarray, feature: int, value: float) -> int:
    """Counting compiles to a few vector instructions, and beats a binary search."""
    below = np.int32(0)
    for edge in range(BINS):
        below = np.int32(below + (edges[feature, edge] < value))
    return below  # type: ignore[return-value]


@njit(cache=True, nogil=True)
def _fill_bins(
    edges: np.ndarray, columns: np.ndarray, shape: np.ndarray, features: np.ndarray, bins: np.ndarray
) -> None:
    for feature in range(len(columns)):
        row = columns[feature] - len(shape)
        shared = _bin(edges, feature, shape[columns[feature]]) if row < 0 else 0
        for candidate in range(len(bins)):
            bins[candidate, feature] = shared if row < 0 else _bin(edges, feature, features[row, candidate])


def binned(edges: np.ndarray, columns: np.ndarray, shape: np.ndarray, features: np.ndarray) -> np.ndarray:
    """A row of bins for each column of `features`.

    The trees' feature f is number `columns[f]` of the shape's features followed by the rows of `features`.
    """
    bins = np.empty((features.shape[1], len(columns)), np.uint8)
    _fill_bins(edges, columns, shape, features, bins)
    return bins


@njit(cache=True)
def _tabulate(bins: np.ndarray, above: np.ndarray) -> None:
    """above[bin + 1, feature] has a bit for each candidate that lies in a higher bin."""
    above.fill(0)
    for lane in range(len(bins)):
        for feature in range(bins.shape[1]):
            above[bins[lane, feature], feature] |= _LANE_BITS[lane]
    for place in range(BINS - 1, 0, -1):
        lower, higher = above[place], above[place + 1]
        for feature in range(len(lower)):
            lower[feature] |= higher[feature]


@njit(cache=True, nogil=True)
def _score(
    splits: np.ndarray, values: np.ndarray, bins: np.ndarray, above: np.ndarray, queues: np.ndarray, scores: np.ndarray
) -> None:
    # An entry of a queue is a tree (24 bits), a node (8) and the candidates that reached it (32). The loops keep or
    # drop one by moving a count, since a branch would be mispredicted half the time.
    level, children, leaves = queues[0], queues[1], queues[2]
    for start in range(0, len(bins), LANES):
        _tabulate(bins[start : start + LANES], above)
        everyone, totals = _u((1 << min(LANES, len(bins) - start)) - 1), scores[start:]
        for first in range(0, len(splits), BLOCK):
            waiting, arrived = _u(min(BLOCK, len(splits) - first)), _u(0)
            for i in range(waiting):
                level[i] = _u(first + i) << _u(40) | everyone
            while waiting:
                reached = _u(0)
                for i in range(waiting):
                    tree, mask = level[i] & _u(0xFFFFFF << 40), level[i] & everyone
                    split = _u(splits[tree >> _u(40), level[i] >> _u(32) & _u(255)])
                    right = mask & above[(split >> _u(8) & _u(255)) + _u(1), split & _u(255)]
                    children[reached] = tree | (split >> _u(16) & _u(255)) << _u(32) | mask ^ right
                    reached += _u(right != mask)
                    children[reached] = tree | split >> _u(24) << _u(32) | right
                    reached += _u(right != 0)
                waiting = _u(0)
                for i in range(reached):
                    level[waiting] = leaves[arrived] = entry = children[i]
                    is_leaf = _u(entry & _u(LEAF << 32) != 0)
                    waiting, arrived = waiting + _u(1) - is_leaf, arrived + is_leaf
            for i in range(arrived):
                value, members = values[leaves[i] >> _u(40), leaves[i] >> _u(32) & _u(LEAF - 1)], np.uint32(leaves[i])
                for lane in range(LANES):
                    totals[lane] += value if np.uint32(members & _LANE_BITS[lane]) else np.float32(0)


def score(splits: np.ndarray, values: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The trees' sum for each row of `bins`."""
    scores, above = np.zeros(len(bins) + LANES, np.float32), np.empty((BINS + 1, bins.shape[1]), np.uint32)
    queues = np.empty((3, BLOCK * LANES + 1), np.uint64)  # a candidate is in one entry of each tree at a time
    _score(splits.view("<u4").reshape(splits.shape[:2]), values, bins, above, queues, scores)
    return scores[: len(bins)]
