"""Turning answers into numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config import Config
from ..dataset import Dataset, Sweep
from ..kernels.base import coordinates, distances, numbers
from .pickers import TOP, Answer

OFTEN = 0.01  # a baseline with more unmeasured picks than this gets the nearest measured config
SLOWER = 1.05  # beyond timing noise
AGREEMENT = {"macro_tile": 2, "tile_and_depth": 3, "tile_depth_warps_stages": 5}  # leading config fields that match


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


def score(dataset: Dataset, answers: Sequence[Answer], baseline: bool = False) -> Scores:
    """Scores for an answer to each sweep. A pick with no measurement counts as the problem's slowest."""
    curve = np.full((len(answers), TOP), np.nan)
    picks = [answer.configs[0] if answer.configs else None for answer in answers]
    for row, sweep, answer in zip(curve, dataset.sweeps, answers):
        row[: len(answer.configs)] = [_value(dataset, sweep, config) for config in answer.configs[:TOP]]
    applies = np.array([bool(answer.configs) or not baseline for answer in answers])
    unmeasured = np.isnan(curve[:, 0]) & applies
    substituted = baseline and not dataset.stamp.winners_only and unmeasured.sum() > OFTEN * applies.sum()
    for index, (row, sweep) in enumerate(zip(curve, dataset.sweeps)):
        if unmeasured[index] and substituted:
            nearest = nearest_measured(dataset, sweep, answers[index].configs[0])
            picks[index], row[0] = dataset.configs[nearest], sweep.efficiency_of(nearest)
        elif unmeasured[index]:
            row[0] = 0.0 if dataset.stamp.winners_only else sweep.slowest
    return Scores(np.fmax.accumulate(curve, axis=1), picks, unmeasured, bool(substituted))


def score_timed_lists(dataset: Dataset, answers: Sequence[Answer]) -> Scores:
    """For an autotuner's list, which is timed whole: its fastest config is its pick."""
    fastest = [
        Answer(sorted(answer.configs, key=lambda config: -np.nan_to_num(_value(dataset, sweep, config)))[:1])
        for sweep, answer in zip(dataset.sweeps, answers)
    ]
    scores = score(dataset, fastest, baseline=True)
    longest = max(len(answer.configs) for answer in answers)
    return Scores(scores.curve, scores.picks, scores.unmeasured, scores.substituted, longest)


def _value(dataset: Dataset, sweep: Sweep, config: Config) -> float:
    if dataset.stamp.winners_only:
        return float(agrees(dataset, sweep, config, AGREEMENT["tile_depth_warps_stages"]))
    return sweep.efficiency_of(dataset.index.get(config, -1))


def agrees(dataset: Dataset, sweep: Sweep, config: Config, fields: int) -> bool:
    return numbers(config)[:fields] == numbers(dataset.configs[sweep.best])[:fields]


def nearest_measured(dataset: Dataset, sweep: Sweep, config: Config) -> int:
    measured = sweep.configs[np.isfinite(sweep.times_us)]
    return int(measured[distances(coordinates(dataset.matrix[measured]), config).argmin()])


def average(dataset: Dataset, values: np.ndarray) -> float:
    """The geometric mean of efficiencies, or the share of agreements."""
    values = values[~np.isnan(values)]
    return float(values.mean() if dataset.stamp.winners_only else np.exp(np.log(values).mean()))


def interval(dataset: Dataset, values: np.ndarray) -> list[float]:
    """A 95% bootstrap interval for `average`. Whole groups are resampled, since their problems are alike."""
    known = ~np.isnan(values)
    groups = np.unique(np.array([dataset.group(s.case.problem) for s in dataset.sweeps])[known], return_inverse=True)[1]
    terms = values[known] if dataset.stamp.winners_only else np.log(values[known])
    sums, counts = np.bincount(groups, terms), np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sums), size=(1000, len(sums)))
    ends = np.quantile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [0.025, 0.975])
    return (ends if dataset.stamp.winners_only else np.exp(ends)).tolist()


def distribution(dataset: Dataset, values: np.ndarray) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    summary = {"problems": len(known), "mean": average(dataset, values), "interval": interval(dataset, values)}
    if dataset.stamp.winners_only:
        return summary
    tails = dict(zip(("p10", "p5", "p1", "worst"), np.quantile(known, [0.1, 0.05, 0.01, 0]).tolist()))
    return summary | tails | {"arithmetic_mean": float(known.mean())}


def agreement(dataset: Dataset, answers: Sequence[Answer]) -> dict[str, float]:
    """How often the first pick matches the winner, level by level; and how often one of its first three tiles does."""
    pairs = list(zip(dataset.sweeps, answers))
    shares = {
        level: np.mean([any(agrees(dataset, s, config, fields) for config in a.configs[:1]) for s, a in pairs])
        for level, fields in AGREEMENT.items()
    }
    shares["exact"] = np.mean([a.configs[:1] == [dataset.configs[s.best]] for s, a in pairs])
    shares["tile_and_depth_in_top_3_tiles"] = np.mean([
        numbers(dataset.configs[s.best])[:3] in list(dict.fromkeys(numbers(config)[:3] for config in a.configs))[:3]
        for s, a in pairs
    ])  # fmt: skip
    return {level: float(share) for level, share in shares.items()}


def gain(dataset: Dataset, new: np.ndarray, old: np.ndarray) -> dict[str, Any]:
    """A speed ratio for timings, and a difference in agreement for winners, where both pickers apply."""
    change = new - old if dataset.stamp.winners_only else new / old
    worse, better = (change < 0, change > 0) if dataset.stamp.winners_only else (change < 1 / SLOWER, change > SLOWER)
    return distribution(dataset, change) | {"worse": int(worse.sum()), "better": int(better.sum())}
