"""From a problem's facts and its candidates to their scores.

A score is the log of a config's predicted speed, give or take a constant for the problem. With winners only, it is the
log of the odds that the config is like the winner. It depends on the problem and the config, and on nothing else.
"""

from functools import lru_cache
from math import exp

import numpy as np

from ..device import Device
from ..kernels import get_kernel
from ..kernels.base import Candidates
from ..kernels.tiling import Facts, Tiles, Value
from ..problem import Problem, Signature
from .compiled import compiled
from .features import LOG_ESTIMATE, model_features, shape_features
from .formulas import Formulas
from .model import Model
from .parts import Parts, Ranking, best_first, calibrated

FINALISTS = 8  # of the shortlist, by calibrated time. The trees' corrections are too small to lift a later one
PODIUM = 5  # the places that only finalists can take, so that so long a ranking needs no other config's score
SOFTNESS = 0.003  # in log time: how near to the podium another config's score begins to bend


class OwnCandidates(Candidates):
    """A model's own candidates, in the order of its configs."""

    def __init__(self, model: Model, signature: Signature, device: Device) -> None:
        by_usefulness = np.array(model.candidates[model.closest_signature(signature)], np.intp)
        kernel, header = get_kernel(model.header.kernel), model.header
        if header.arch != device.arch or header.winners_only:  # no timing says that vectors are faster here
            kept = [kernel.has_matrix_instruction(signature, model.configs[index], device) for index in by_usefulness]
            by_usefulness = by_usefulness[kept]
        order = by_usefulness.argsort()
        offered = [model.configs[index] for index in by_usefulness[order]]
        super().__init__(kernel, signature, device, offered, header.knobs)
        self.rows = np.arange(len(self.configs))
        self.indices = by_usefulness[order][self.places]  # into the model's configs
        self.most_useful = order[self.places].argsort()  # rows


class Scorer:
    def __init__(self, model: Model) -> None:
        header = model.header
        self.model, self.kernel = model, get_kernel(header.kernel)
        self.own_candidates = lru_cache(maxsize=256)(self._own_candidates)
        knobs = self.kernel.knobs_with(header.knobs)
        self._estimate = 0 if header.ranks_as_format_1 else header.features.index(LOG_ESTIMATE)
        parts = Parts(
            shape=Formulas(self._shape_formulas, knobs),
            forest=model.forest,
            suits=Formulas(lambda facts, tiles: [self.kernel.suits(facts, tiles)], knobs),
            features=Formulas(self._feature_formulas, knobs),
            network=model.network,
            trees=model.trees,
            estimate=self._estimate,
            configs=len(model.configs),
            shortlist_size=header.shortlist_size,
            finalists=FINALISTS if model.network else header.shortlist_size,
        )
        self.parts = compiled(parts)

    def facts(self, problem: Problem, device: Device) -> Facts:
        return Facts.of(problem, device, self.model.share_of_peak(device))

    def rank(
        self, facts: Facts, own: OwnCandidates, top: int, candidates: Candidates, rows: np.ndarray | None
    ) -> Ranking:
        """The best `top` of those rows of the candidates. None stands for all of `own` that suit the problem."""
        podium = self.parts.best(facts, own.table, own.indices, PODIUM)
        if rows is None:
            if top <= len(podium):
                return podium[:top]
            rows = self.suited(facts, own, own.rows)
        scores = self.features_and_scores(facts, candidates, rows)[1]
        if podium:
            # The forest or the network voted against any other config, so it stays behind the podium. A soft minimum
            # keeps such configs in their order, and leaves those that are well behind as they are.
            bar = podium[-1][1]
            behind = (scores + bar - np.hypot(scores - bar, SOFTNESS)) / 2
            on_podium = (candidates.table[rows, None] == own.table[[row for row, _ in podium]]).all(axis=2).any(axis=1)
            scores = np.where(on_podium, scores, behind)
        return best_first(rows, scores, top)

    def shortlist(self, facts: Facts, own: OwnCandidates, rows: np.ndarray) -> np.ndarray:
        """Among these rows only."""
        return rows[self.parts.shortlist(facts, own.table[rows], own.indices[rows])]

    def suited(self, facts: Facts, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        return rows[self.parts.suits(facts, candidates.table, rows)[0] > 0]

    def features_and_scores(
        self, facts: Facts, candidates: Candidates, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        features = self.parts.features(facts, candidates.table, rows)
        return features, calibrated(self.parts.network, self._estimate, features) + self.parts.trees(features)

    def efficiency(self, lag: float) -> float | None:
        """As a share of the first pick's speed, for a score that is so far behind its score."""
        return exp(-lag) if self.model.network else None

    def _own_candidates(self, signature: Signature, device: Device) -> OwnCandidates:
        return OwnCandidates(self.model, signature, device)

    def _shape_formulas(self, facts: Facts, _: Tiles) -> list[Value]:
        features = shape_features(facts)
        return [features[name] for name in self.model.header.shortlist_features]

    def _feature_formulas(self, facts: Facts, tiles: Tiles) -> list[Value]:
        features = model_features(self.kernel, facts, tiles)
        return [features[name] for name in self.model.header.features]
