"""Gradient-boosted trees, as LightGBM grew them."""

from typing import NamedTuple

import numpy as np


class Trees(NamedTuple):
    """Both children of a leaf are the leaf itself, so that all candidates can take the same number of steps."""

    roots: np.ndarray  # int32 [tree]
    nodes: np.ndarray  # int32 [node, (feature, left, right)]
    thresholds: np.ndarray  # float32 [node]: at most this goes left
    values: np.ndarray  # float32 [node]: of a leaf

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """The sum of the trees, for each column of `features`."""
        candidates = np.arange(features.shape[1])
        at = np.repeat(self.roots[:, None], len(candidates), axis=1)
        for _ in range(self.depths().max()):
            goes_right = features[self.nodes[at, 0], candidates] > self.thresholds[at]
            at = self.nodes[at, 1 + goes_right]
        return self.values[at].cumsum(axis=0)[-1]  # unlike `sum`, it adds in the compiled loop's order

    def depths(self) -> np.ndarray:
        """The steps from each tree's root to its deepest leaf."""
        depths, trees, level = np.zeros(len(self.roots), np.int32), np.arange(len(self.roots)), self.roots
        while (inner := self.nodes[level, 1] != level).any():
            trees, level = trees[inner].repeat(2), self.nodes[level[inner], 1:].ravel()
            depths[trees] += 1
        return depths

    def followed_by(self, more: "Trees") -> "Trees":
        start = np.int32(len(self.nodes))
        moved = more._replace(roots=more.roots + start, nodes=more.nodes + start * np.array([0, 1, 1], np.int32))
        return Trees._make(map(np.concatenate, zip(self, moved)))
