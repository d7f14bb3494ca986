"""Turning answers into numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..config import Config
from ..data.dataset import Dataset, Sweep
from ..data.labels import SLOWER, WINNERS
from .pickers import TOP, Answer

OFTEN = 0.01  # a baseline with more unmeasured picks than this gets the nearest measured config


@dataclass(frozen=True)
class Scores:
    """One picker on a list of problems. Rows are NaN where it does not apply."""

    curve: np.ndarray  # [problem, k - 1]: efficiency of the best of the first k, or whether one of them agrees
    picks: list[Config | None]
    unmeasured: np.ndarray
    substituted: bool = False
    timings: int = 0  # how many configs it must time to answer

    @property
    def first(self) -> np.ndarray:
        return self.curve[:, 0]

    def only(self, rows: np.ndarray) -> "Scores":
        picks = [self.picks[row] for row in rows]
        return replace(self, curve=self.curve[rows], picks=picks, unmeasured=self.unmeasured[rows])


def score(dataset: Dataset, answers: Sequence[Answer], baseline: bool = False) -> Scores:
    """Scores for an answer to each sweep. A pick with no measurement counts as the problem's slowest."""
    curve = np.full((len(answers), TOP), np.nan)
    picks = [answer.configs[0] if answer.configs else None for answer in answers]
    for row, sweep, answer in zip(curve, dataset.sweeps, answers):
        row[: len(answer.configs)] = [dataset.labels.score(dataset, sweep, config) for config in answer.configs[:TOP]]
    applies = np.array([bool(answer.configs) or not baseline for answer in answers])
    unmeasured = np.isnan(curve[:, 0]) & applies
    substituted = baseline and unmeasured.sum() > OFTEN * applies.sum()
    for index, (row, sweep) in enumerate(zip(curve, dataset.sweeps)):
        if unmeasured[index] and substituted:
            nearest = nearest_measured(dataset, sweep, answers[index].configs[0])
            picks[index], row[0] = dataset.configs[nearest], sweep.efficiency_of(nearest)
        elif unmeasured[index]:
            row[0] = dataset.labels.worst_score(sweep)
    return Scores(np.fmax.accumulate(curve, axis=1), picks, unmeasured, bool(substituted))


def score_timed_lists(dataset: Dataset, answers: Sequence[Answer]) -> Scores:
    """For an autotuner's list, which is timed whole: its fastest config is its pick."""
    fastest = [
        Answer(
            sorted(answer.configs, key=lambda config: -np.nan_to_num(dataset.labels.score(dataset, sweep, config)))[:1]
        )
        for sweep, answer in zip(dataset.sweeps, answers)
    ]
    scores = score(dataset, fastest, baseline=True)
    longest = max(len(answer.configs) for answer in answers)
    return Scores(scores.curve, scores.picks, scores.unmeasured, scores.substituted, longest)


def nearest_measured(dataset: Dataset, sweep: Sweep, config: Config) -> int:
    measured = sweep.configs[np.isfinite(sweep.times_us)]
    return int(measured[dataset.family.distances([dataset.configs[index] for index in measured], config).argmin()])


def average(dataset: Dataset, values: np.ndarray) -> float:
    """The geometric mean of efficiencies, or the share of agreements."""
    labels = dataset.labels
    return float(labels.from_additive(labels.to_additive(values[~np.isnan(values)]).mean()))


def interval(dataset: Dataset, values: np.ndarray) -> list[float]:
    """A 95% bootstrap interval for `average`. Whole groups are resampled, since their problems are alike."""
    known = ~np.isnan(values)
    groups = np.unique(dataset.groups[known], return_inverse=True)[1]
    terms = dataset.labels.to_additive(values[known])
    sums, counts = np.bincount(groups, terms), np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sums), size=(1000, len(sums)))
    ends = np.quantile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [0.025, 0.975])
    return dataset.labels.from_additive(ends).tolist()


def distribution(dataset: Dataset, values: np.ndarray) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    summary = {"problems": len(known), "mean": average(dataset, values), "interval": interval(dataset, values)}
    return summary | {"groups": len(set(dataset.groups[~np.isnan(values)]))} | dataset.labels.tails(known)


def agreement(dataset: Dataset, answers: Sequence[Answer]) -> dict[str, float]:
    """How often the first pick matches the winner, level by level; and how often one of its first three tiles does."""

    def matches(sweep: Sweep, configs: list[Config]) -> dict[str, bool]:
        winner = dataset.configs[sweep.best]
        by_level = WINNERS.agrees(dataset, sweep, configs[0] if configs else winner)
        if "tile_and_depth" in by_level:
            by_level["tile_and_depth_in_top_3_tiles"] = (
                winner.tile in list(dict.fromkeys(one.tile for one in configs))[:3]
            )
        return {level: bool(configs) and agrees for level, agrees in by_level.items()}

    rows = [matches(sweep, answer.configs) for sweep, answer in zip(dataset.sweeps, answers)]
    return {level: float(np.mean([row[level] for row in rows])) for level in rows[0]}


def is_worse(dataset: Dataset, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Slower beyond noise, or no longer in agreement."""
    return np.greater(dataset.labels.regression(old, new), SLOWER - 1)


def gain(dataset: Dataset, new: np.ndarray, old: np.ndarray) -> dict[str, Any]:
    """A speed ratio for timings, and a difference in agreement for winners, where both pickers apply."""
    labels = dataset.labels
    change = labels.from_additive(labels.to_additive(new) - labels.to_additive(old))
    counts = {"worse": int(is_worse(dataset, new, old).sum()), "better": int(is_worse(dataset, old, new).sum())}
    return distribution(dataset, change) | counts
