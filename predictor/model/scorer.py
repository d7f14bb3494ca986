"""One pick: a forest shortlists the candidates, their features are computed, and the trees score them.

A score is the log of a config's predicted speed, give or take a constant for the problem. With winners only, it is the
log of the odds that the config is like the winner. It depends on the problem and the config, and on nothing else.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import exp
from typing import Any

import numpy as np

from ..device import Device
from ..family import Candidates, Number, Numbers
from ..problem import AnyProblem, Signature
from .compiled import forest_loop, formula_loop, tree_loop
from .formulas import Formulas
from .model import Model

KEPT = 32  # of the shortlist, by the first trees. The compiled loop scores so many at once
LEADERS = 5  # the places that only the shortlist can take, so that so long a ranking needs no other config's score
SOFTNESS = 0.003  # in log time: how near to the last leader another config's score begins to bend
ABSENT = "absent"  # in an adapted model, a feature of its base that its own kernel lacks

Ranking = list[tuple[int, float]]  # rows of some candidates with their scores, best first


class OwnCandidates(Candidates):
    """A model's own candidates, in the order of its configs."""

    def __init__(self, model: Model, signature: Signature, device: Device) -> None:
        family, useful = model.family, model.candidates[model.closest_signature(signature)]
        if model.header.arch != device.arch or model.header.winners_only:
            useful = [index for index in useful if family.is_safe_untimed(signature, model.configs[index], device)]
        order = np.argsort(useful)
        indices = np.array(useful, np.intp)[order]
        super().__init__(family, signature, device, [model.configs[index] for index in indices])
        self.indices = indices[self.places]  # into the model's configs
        self.most_useful = order[self.places].argsort()  # rows


class Scorer:
    """Its methods take a problem as the `numbers` that the family makes of it."""

    def __init__(self, model: Model) -> None:
        header, family = model.header, model.family
        self.model = model
        self.own_candidates = lru_cache(maxsize=256)(lambda *key: OwnCandidates(model, *key))
        self._forest, self.trees = forest_loop(model.forest), tree_loop(model.trees)
        self._shape = self._loop(lambda problem, _: family.shape_features(problem), header.shortlist_features)
        self._is_worth_scoring = self._loop(lambda *both: {"": family.is_worth_scoring(*both)}, [""])
        self._features = self._loop(self._named_features, header.features)

    def numbers(self, problem: AnyProblem, device: Device) -> Numbers:
        if self.model.header.rates_f32_as_tf32 and "tf32" in device.tflops and problem.signature.dtype == "f32":
            device = replace(device, tflops={**device.tflops, "f32": device.tflops["tf32"]})
        return self.model.family.problem_numbers(problem, device, self.model.share_of_peak(device))

    def rank(
        self, numbers: Numbers, own: OwnCandidates, top: int, candidates: Candidates, rows: np.ndarray | None
    ) -> Ranking:
        """The best `top` of those rows of the candidates. None stands for all of `own` that are worth scoring."""
        listed = self.shortlist(numbers, own, own.rows)
        leaders = best_first(listed, self.scores(self.features(numbers, own, listed), thin=True), LEADERS)
        if candidates is own and len(first := [one for one in leaders if rows is None or one[0] in rows]) >= top:
            return first[:top]
        if rows is None:
            rows = self.worth_scoring(numbers, own, own.rows)
        scores = self.scores(self.features(numbers, candidates, rows)).astype(float)
        if leaders:
            # The forest or the first trees voted against any other config, so it stays behind the leaders. A soft
            # minimum keeps such configs in their order, and leaves those that are well behind as they are.
            bar = leaders[-1][1]
            behind = (scores + bar - np.hypot(scores - bar, SOFTNESS)) / 2
            leads = (candidates.table[rows, None] == own.table[[row for row, _ in leaders]]).all(axis=2).any(axis=1)
            scores = np.where(leads, scores, behind)
        return best_first(rows, scores, top)

    def shortlist(self, numbers: Numbers, own: OwnCandidates, rows: np.ndarray) -> np.ndarray:
        """Those of the rows with the forest's most votes, of those that are worth scoring."""
        if not len(rows):
            return rows
        shape, size = self._shape(numbers, own.table, rows[:1])[:, 0], self.model.header.shortlist_size
        for count in (size + 8, len(rows)):  # nearly all that get votes are worth it, so first sort only a few more
            listed = self.worth_scoring(numbers, own, rows[self._forest(shape, own.indices[rows], count)])
            if len(listed) >= size:
                break
        return listed[:size]

    def worth_scoring(self, numbers: Numbers, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        return rows[self._is_worth_scoring(numbers, candidates.table, rows)[0] > 0]

    def features(self, numbers: Numbers, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        """float32 [feature, row]"""
        return self._features(numbers, candidates.table, rows)

    def scores(self, features: np.ndarray, thin: bool = False) -> np.ndarray:
        """With `thin`, those that the first trees rank low get -inf."""
        return self.trees(features, KEPT if thin else features.shape[1])

    def efficiency(self, lag: float) -> float | None:
        """As a share of the first pick's speed, for a score that is so far behind its score."""
        return None if self.model.header.winners_only else exp(-lag)

    def _named_features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        return self.model.family.features(problem, config)

    def _loop(self, formulas: Callable[[Numbers, Numbers], dict[str, Number]], names: list[str]) -> Any:
        def chosen(problem: Numbers, config: Numbers) -> list[Number]:
            values = formulas(problem, config) | {ABSENT: 0}
            return [values[name] for name in names]

        return formula_loop(Formulas(chosen, *self.model.family.counts_of_numbers()))


def best_first(rows: np.ndarray, scores: np.ndarray, top: int) -> Ranking:
    """Ties go to the earlier row. A model lists the generally good configs first."""
    order = np.lexsort((rows, -scores))[:top]
    return list(zip(rows[order].tolist(), scores[order].tolist()))
