"""What a dataset says of its configs: their times, or only which one won. Each has its target, loss and score."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..config import Config

if TYPE_CHECKING:
    from .dataset import Dataset, Sweep

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from scores to gradients and hessians

SLOWER = 1.05  # beyond timing noise


class Timings:
    """A config's target and its score are both its efficiency: the problem's best time over its own."""

    name = "timings"
    score_name = "efficiency"
    vote_power = 8  # of the targets, in a shortlist's votes
    forest_leaves = 400  # of each tree of the shortlist's forest. More only make the file larger
    FAILED_EFFICIENCY = 0.2
    SKIPPED_EFFICIENCY = 0.6  # Tensile skips a solution only if it is under 0.7 of the best so far

    def ran(self, sweep: "Sweep") -> np.ndarray:
        return np.isfinite(sweep.times_us)

    def targets(self, dataset: "Dataset", sweep: "Sweep") -> tuple[np.ndarray, np.ndarray]:
        """The configs whose target is known, and that target, from 0 to 1."""
        return sweep.configs, np.where(sweep.skipped, self.SKIPPED_EFFICIENCY, np.nan_to_num(sweep.efficiency))

    def wanted(self, targets: np.ndarray) -> np.ndarray:
        """The scores that the trees are to give."""
        return np.log(np.where(targets > 0, targets, self.FAILED_EFFICIENCY))

    def emphasis(self, targets: np.ndarray) -> np.ndarray:
        """How much each row matters: the near-winners most."""
        return 0.01 + targets**4

    def loss(self, targets: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> Loss:
        """Least squares on log efficiency, less each problem's mean error, since only the order within it matters."""
        starts, wanted = np.cumsum(sizes) - sizes, self.wanted(targets)
        totals = np.add.reduceat(weights, starts)

        def loss(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            errors = (scores - wanted) * weights
            return errors - np.repeat(np.add.reduceat(errors, starts) / totals, sizes) * weights, weights

        return loss

    def score(self, dataset: "Dataset", sweep: "Sweep", config: Config) -> float:
        """NaN where the config has no measurement."""
        return sweep.efficiency_of(dataset.index.get(config, -1))

    def worst_score(self, sweep: "Sweep") -> float:
        return sweep.slowest

    # Means are geometric, and gains are ratios of speed.
    to_additive, from_additive = np.log, np.exp

    def regression(self, old: np.ndarray | float, new: np.ndarray | float) -> np.ndarray | float:
        """How much more time the new picks take."""
        return old / new - 1

    def tails(self, scores: np.ndarray) -> dict[str, float]:
        quantiles = np.quantile(scores, [0.1, 0.05, 0.01, 0]).tolist()
        return dict(zip(("p10", "p5", "p1", "worst"), quantiles)) | {"arithmetic_mean": float(scores.mean())}


class Winners:
    """A config's target is how much it shares with the winner, and its score is whether it agrees with it."""

    name = "winners"
    score_name = "agreement"
    vote_power = 2
    forest_leaves = 1000

    def ran(self, sweep: "Sweep") -> np.ndarray:
        return np.ones(len(sweep.configs), bool)

    def targets(self, dataset: "Dataset", sweep: "Sweep") -> tuple[np.ndarray, np.ndarray]:
        """Where a problem has several winners, each has an equal say."""
        parts, credits = dataset.credits
        shared = (parts[:, None, :] == parts[:, sweep.configs, None]).mean(axis=1)
        return np.arange(len(dataset.configs)), credits @ shared

    def emphasis(self, targets: np.ndarray) -> np.ndarray:
        return np.ones_like(targets)

    def loss(self, targets: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> Loss:
        """Cross-entropy. Few candidates agree with the winner, so the odds start low."""

        def loss(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chances = 1 / (1 + np.exp(2.5 - scores))
            return weights * (chances - targets), weights * (chances * (1 - chances) + 1e-3)

        return loss

    def score(self, dataset: "Dataset", sweep: "Sweep", config: Config) -> float:
        return float(self.agrees(dataset, sweep, config)[dataset.family.agreement_on[0]])

    def agrees(self, dataset: "Dataset", sweep: "Sweep", config: Config) -> dict[str, bool]:
        ours, winners = (dataset.family.agreement(one) for one in (config, dataset.configs[sweep.best]))
        return {level: ours[level] == winners[level] for level in ours}

    def worst_score(self, sweep: "Sweep") -> float:
        return 0.0

    # Means are shares, and gains are their differences.
    to_additive = from_additive = np.positive

    def regression(self, old: np.ndarray | float, new: np.ndarray | float) -> np.ndarray | float:
        """The share of agreement that is lost."""
        return old - new

    def tails(self, scores: np.ndarray) -> dict[str, float]:
        return {}


TIMINGS, WINNERS = Timings(), Winners()
