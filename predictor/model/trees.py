"""Gradient-boosted trees, as LightGBM grew them. This NumPy code defines them, and `loops.pyx` is held to it."""

from typing import NamedTuple

import numpy as np


class Trees(NamedTuple):
    """Both children of a leaf are the leaf itself, so that all candidates can step together."""

    roots: np.ndarray  # int32 [tree]
    nodes: np.ndarray  # int32 [node, (feature, left, right)]
    thresholds: np.ndarray  # float32 [node]: at most this goes left
    values: np.ndarray  # float32 [node]: of a leaf
    weights: np.ndarray  # float32 [feature]: boosting starts from this weighted sum, and not from a mean
    thinning: int  # so many of the first trees choose which candidates the others score

    @staticmethod
    def none(features: int) -> "Trees":
        roots, numbers = np.empty(0, np.int32), np.empty(0, np.float32)
        return Trees(roots, roots.reshape(0, 3), numbers, numbers, np.zeros(features, np.float32), 0)

    @property
    def is_split(self) -> np.ndarray:
        """For each node."""
        return (self.nodes[:, 1:] != np.arange(len(self.nodes))[:, None]).any(axis=1)

    def __call__(self, features: np.ndarray, kept: int) -> np.ndarray:
        """A score for each column of `features`. All but the `kept` best after the first trees get -inf."""
        start = (self.weights[:, None] * features).cumsum(axis=0)[-1]
        first = self._added(self.roots[: self.thinning], features, start)
        best, scores = (-first).argsort(kind="stable")[:kept], np.full(len(first), -np.inf, np.float32)
        scores[best] = self._added(self.roots[self.thinning :], features[:, best], first[best])
        return scores

    def _added(self, roots: np.ndarray, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        candidates = np.arange(len(scores))
        at = np.repeat(roots[:, None], len(scores), axis=1)
        while (self.nodes[at, 1] != at).any():
            goes_right = features[self.nodes[at, 0], candidates] > self.thresholds[at]
            at = self.nodes[at, 1 + goes_right]
        return np.vstack([scores, self.values[at]]).cumsum(axis=0)[-1]  # unlike `sum`, in the compiled loop's order

    def times(self, factor: float) -> "Trees":
        return self._replace(values=np.float32(factor) * self.values, weights=np.float32(factor) * self.weights)

    def plus(self, more: "Trees") -> "Trees":
        """The sum of both, on the same features. The first trees of each stay among the first."""
        start = np.int32(len(self.nodes))
        ours, theirs = np.split(self.roots, [self.thinning]), np.split(more.roots + start, [more.thinning])
        return Trees(
            np.concatenate([ours[0], theirs[0], ours[1], theirs[1]]),
            np.concatenate([self.nodes, more.nodes + start * np.array([0, 1, 1], np.int32)]),
            np.concatenate([self.thresholds, more.thresholds]),
            np.concatenate([self.values, more.values]),
            self.weights + more.weights,
            self.thinning + more.thinning,
        )
