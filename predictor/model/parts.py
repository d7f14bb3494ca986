"""One pick, from the shortlist to the trees."""

from dataclasses import dataclass

import numpy as np

from ..kernels.tiling import Facts
from .formulas import Formulas
from .network import Network
from .shortlist import Forest
from .trees import Trees

Ranking = list[tuple[int, float]]  # rows of some candidates with their scores, best first


@dataclass(frozen=True)
class Parts:
    """Its methods take a `Candidates.table`, and for each of its rows that config's index in the model."""

    shape: Formulas
    forest: Forest
    suits: Formulas
    features: Formulas
    network: Network | None
    trees: Trees
    estimate: int  # the feature that the network corrects
    configs: int  # how many the model has
    shortlist_size: int
    finalists: int

    def best(self, facts: Facts, table: np.ndarray, indices: np.ndarray, top: int) -> Ranking:
        rows = self.shortlist(facts, table, indices)
        features = self.features(facts, table, rows)
        scores = calibrated(self.network, self.estimate, features)
        finalists = (-scores).argsort(kind="stable")[: self.finalists]
        return best_first(rows[finalists], scores[finalists] + self.trees(features[:, finalists]), top)

    def shortlist(self, facts: Facts, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The rows with the forest's most votes, of those that suit the problem."""
        if not len(indices):
            return indices
        shape = self.shape(facts, table, np.arange(1))[:, 0]
        rows = self.forest(shape, indices, len(indices))
        return rows[self.suits(facts, table, rows)[0] > 0][: self.shortlist_size]


def calibrated(network: Network | None, estimate: int, features: np.ndarray) -> np.ndarray:
    """The scores before the trees: minus the log of the calibrated time."""
    if network is None:
        return np.zeros(features.shape[1])
    return -(features[estimate] + network(features)).astype(float)


def best_first(rows: np.ndarray, scores: np.ndarray, top: int) -> Ranking:
    """Ties go to the earlier row. A model lists the generally good configs first."""
    order = np.lexsort((rows, -scores))[:top]
    return list(zip(rows[order].tolist(), scores[order].tolist()))
