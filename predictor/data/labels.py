"""What a dataset says of its configs: their times, or only which one won. Each has its target, loss and score."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..config import Config
from ..kernels import get_kernel

if TYPE_CHECKING:
    from .dataset import Dataset, Sweep

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from scores to gradients and hessians

SLOWER = 1.05  # beyond timing noise
# How many of the leading `Config.numbers` match the winner's.
AGREEMENT = {"macro_tile": 2, "tile_and_depth": 3, "tile_depth_warps_stages": 5}


class Timings:
    """A config's target and its score are both its efficiency: the problem's best time over its own."""

    name = "timings"
    score_name = "efficiency"
    vote_power = 8  # of the targets, in a shortlist's votes
    FAILED_EFFICIENCY = 0.2
    SKIPPED_EFFICIENCY = 0.6  # Tensile skips a solution only if it is under 0.7 of the best so far

    def ran(self, sweep: "Sweep") -> np.ndarray:
        return np.isfinite(sweep.times_us)

    def targets(self, dataset: "Dataset", sweep: "Sweep") -> tuple[np.ndarray, np.ndarray]:
        """The configs whose target is known, and that target, from 0 to 1."""
        return sweep.configs, np.where(sweep.skipped, self.SKIPPED_EFFICIENCY, np.nan_to_num(sweep.efficiency))

    def loss(self, targets: np.ndarray, sizes: np.ndarray) -> Loss:
        """Least squares on log efficiency, less each problem's mean error, since only the order within it matters."""
        starts = np.cumsum(sizes) - sizes
        wanted = np.log(np.where(targets > 0, targets, self.FAILED_EFFICIENCY))
        weights = 0.01 + targets**4  # the near-winners matter most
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

    def ran(self, sweep: "Sweep") -> np.ndarray:
        return np.ones(len(sweep.configs), bool)

    def targets(self, dataset: "Dataset", sweep: "Sweep") -> tuple[np.ndarray, np.ndarray]:
        """Where a problem has several winners, each has an equal say."""
        configs, winners = np.arange(len(dataset.configs)), sweep.configs[:, None]
        same = dataset.numbers == dataset.numbers[winners]
        matches = [*(same[..., :count].all(axis=-1) for count in AGREEMENT.values()), configs == winners]
        return configs, np.dot(get_kernel(dataset.metadata.kernel).partial_credit, np.mean(matches, axis=1))

    def loss(self, targets: np.ndarray, sizes: np.ndarray) -> Loss:
        """Cross-entropy. Few candidates agree with the winner, so the odds start low."""

        def loss(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chances = 1 / (1 + np.exp(2.5 - scores))
            return chances - targets, chances * (1 - chances) + 1e-3

        return loss

    def score(self, dataset: "Dataset", sweep: "Sweep", config: Config) -> float:
        return float(self.agrees(dataset, sweep, config, "tile_depth_warps_stages"))

    def agrees(self, dataset: "Dataset", sweep: "Sweep", config: Config, level: str) -> bool:
        count = AGREEMENT[level]
        return config.numbers[:count] == dataset.configs[sweep.best].numbers[:count]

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
