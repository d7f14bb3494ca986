"""A small forest on the shape alone, whose leaves vote for the configs worth scoring."""

from typing import NamedTuple

import numpy as np


class Forest(NamedTuple):
    roots: np.ndarray  # int32 [tree]
    nodes: np.ndarray  # int32 [node, (shape feature, left, right)]; a leaf is (-1, its row of `configs`, 0)
    thresholds: np.ndarray  # float32 [node]: at most this goes left
    configs: np.ndarray  # int32 [leaf, vote]: indices into the model's configs
    votes: np.ndarray  # uint8 [leaf, vote]

    @staticmethod
    def none() -> "Forest":
        nodes, votes = np.empty((0, 3), np.int32), np.empty((0, 0), np.uint8)
        return Forest(np.empty(0, np.int32), nodes, np.empty(0, np.float32), votes.astype(np.int32), votes)

    def __call__(self, shape: np.ndarray, eligible: np.ndarray, count: int) -> np.ndarray:
        """The places in `eligible`, a list of configs, of the `count` with the most votes. Ties go to the earlier."""
        leaves = []
        for node in self.roots:
            feature, left, right = self.nodes[node]
            while feature >= 0:
                node = right if shape[feature] > self.thresholds[node] else left
                feature, left, right = self.nodes[node]
            leaves.append(left)
        totals = np.bincount(self.configs[leaves].ravel(), self.votes[leaves].ravel(), eligible.max(initial=0) + 1)
        return np.argsort(-totals[eligible], kind="stable")[:count]
