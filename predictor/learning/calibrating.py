"""Fitting the network of `calibration`, with AdamW, to the ratios between the times of one problem."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from threadpoolctl import threadpool_limits
from tqdm import trange

from .. import features
from ..calibration import SUM_TIME, Network, activate, encode, levels
from ..dataset import Dataset
from ..kernels.base import Pool
from ..ranking import SHARPNESS
from .targets import merits

UNITS = 128
PROBLEMS_PER_BATCH, CONFIGS_PER_PROBLEM = 24, 32
BATCHES_PER_PROBLEM = 10  # with more, it learns a small dataset by heart
LEARNING_RATE, WARM_UP_BATCHES, WEIGHT_DECAY = 5e-3, 200, 0.1
OUTPUT_SCALE = 0.3  # about the error of `sum_time`, in log time
NOISE = 0.02  # an error below this counts squared, and one above it by its size
FEW_LEVELS = 10  # a feature with no more, such as a tile side, also gets a step between each two
_f = np.float32


class _Sampler:
    """Draws problems, and some configs of each. The features of all rows at once would take gigabytes."""

    def __init__(
        self, dataset: Dataset, facts: Sequence[np.ndarray], pools: Sequence[Pool], kinds: Sequence[int], seed: int
    ) -> None:
        self.random, self._problems = np.random.default_rng(seed), []
        for sweep, one, pool in zip(dataset.sweeps, facts, pools):
            configs, merit = merits(dataset, sweep)
            efficiency = merit ** (1 / SHARPNESS)
            odds = np.cumsum((efficiency**6 + 0.01) * (efficiency > 0))  # the near-winners matter most
            self._problems.append((one, features.of_shape(one), pool.matrix, configs, efficiency, odds))
        self._odds = np.cumsum(np.bincount(kinds)[kinds] ** -0.5)  # rare kinds of problem are drawn more often

    def _pick(self, odds: np.ndarray, count: int) -> np.ndarray:
        return odds.searchsorted(self.random.random(count) * odds[-1], side="right")

    def draw(self, problems: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of `levels`, and the correction that each needs, give or take a constant for each problem."""
        rows, wanted = [], []
        for number in self._pick(self._odds, problems):
            facts, shape, matrix, configs, efficiency, odds = self._problems[number]
            places = self._pick(odds, CONFIGS_PER_PROBLEM)
            columns = features.of_configs(facts, matrix, configs[places])
            rows.append(levels(shape, columns))
            wanted.append(efficiency[places] * columns[SUM_TIME])
        return np.vstack(rows), -np.log(wanted, dtype=_f)


def _choose_inputs(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Network.inputs` and `Network.steps`. A feature that never varies is left out."""
    inputs, steps = [], []
    for column, values in enumerate(map(np.unique, sample.T)):
        if values[-1] - values[0] > 1e-3:
            own = [np.nan, *((values[1:] + values[:-1]) / 2 if 2 < len(values) <= FEW_LEVELS else ())]
            inputs += [column] * len(own)
            steps += own
    return np.array(inputs, np.int32), np.array(steps, _f)


def _encoded(rows: np.ndarray, inputs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    values = np.empty((len(rows), len(inputs)), _f)
    encode(rows, inputs.astype(np.int64), steps, values)
    return values


def _loss_slopes(errors: np.ndarray) -> np.ndarray:
    """Of a Huber loss, after taking out what a problem's configs have in common, which changes no ranking."""
    errors = errors - errors.mean(axis=1, keepdims=True)
    errors -= np.average(errors, axis=1, weights=1 / np.hypot(errors, NOISE), keepdims=True)
    slopes = errors / np.hypot(errors, NOISE)
    return (slopes - slopes.mean(axis=1, keepdims=True)).ravel() / errors.size


def _gradients(parameters: list[np.ndarray], values: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    first, second, last, biases = parameters
    lower_slopes, upper_slopes = np.empty((2, len(values), UNITS), _f)
    activate(lower := values @ first, biases[0], lower_slopes)
    activate(upper := lower @ second, biases[1], upper_slopes)
    slopes = _loss_slopes(OUTPUT_SCALE * (upper @ last).reshape(wanted.shape) - wanted)
    upper_slopes *= np.outer(slopes, last)
    lower_slopes *= upper_slopes @ second.T
    of_biases = np.array([lower_slopes.sum(axis=0), upper_slopes.sum(axis=0)])
    return [values.T @ lower_slopes, lower.T @ upper_slopes, slopes @ upper, of_biases]


@njit(cache=True, error_model="numpy")
def _adamw(weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float, batch: int) -> None:
    unbias = _f(1 / (1 - 0.99**batch))
    for i in range(len(weights)):
        mean = moments[0, i] = _f(0.9) * moments[0, i] + _f(0.1) * gradient[i]
        square = moments[1, i] = _f(0.99) * moments[1, i] + _f(0.01) * gradient[i] * gradient[i]
        weights[i] -= _f(rate) * (mean / (np.sqrt(square * unbias) + _f(1e-8)) + _f(WEIGHT_DECAY) * weights[i])


def fit_network(
    dataset: Dataset, facts: Sequence[np.ndarray], pools: Sequence[Pool], kinds: Sequence[int], most_batches: int,
    seed: int, progress: bool,
) -> Network:  # fmt: skip
    """For each sweep: its `features.describe`, its pool, and the number of its kind of problem."""
    if dataset.stamp.winners_only:  # no times, so no units and no correction
        return Network(np.zeros(0, np.int32), *(np.zeros(size, _f) for size in (0, (0, 0), (0, 0), 0, (2, 0))))
    sampler, batches = _Sampler(dataset, facts, pools, kinds, seed), min(most_batches, BATCHES_PER_PROBLEM * len(facts))
    sample = sampler.draw(min(1500, 10 * len(facts)))[0]
    inputs, steps = _choose_inputs(sample)
    sample = _encoded(sample, inputs, steps)
    mean, scale = sample.mean(axis=0), 1 / np.where(np.isnan(steps), sample.std(axis=0), _f(1))

    first, second = (sampler.random.standard_normal((size, UNITS), _f) / size**0.5 for size in (len(inputs), UNITS))
    last, biases = np.zeros(UNITS, _f), np.zeros((2, UNITS), _f)
    parameters = [first, second, last, biases]
    moments = [np.zeros((2, weights.size), _f) for weights in parameters]
    with threadpool_limits(1, "blas"):  # or rounding, and so the model, would depend on the number of cores
        for batch in trange(1, batches + 1, desc="calibration", disable=not progress, mininterval=1, leave=False):
            rows, wanted = sampler.draw(PROBLEMS_PER_BATCH)
            gradients = _gradients(parameters, (_encoded(rows, inputs, steps) - mean) * scale, wanted)
            rate = LEARNING_RATE * min(batch / WARM_UP_BATCHES, 1) * (1 - batch / batches)
            for weights, gradient, pair in zip(parameters, gradients, moments):
                _adamw(weights.ravel(), gradient.ravel(), pair, rate, batch)
        first *= scale[:, None]
        biases[0] -= mean @ first
    return Network(inputs, steps, first, second, last * _f(OUTPUT_SCALE), biases)
