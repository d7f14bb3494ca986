"""Fitting the calibrating network to the ratios between the times of one problem."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import softmax

from ..config import VENDOR
from ..model.features import LOG_ESTIMATE
from ..model.network import Network, encode, gate
from .examples import Examples
from .optimizers import AdamW, Muon

UNITS = (128, 64)
PROBLEMS_PER_BATCH, CONFIGS_PER_PROBLEM = 24, 32
WARM_UP_BATCHES = 100
ADAPTING_PACE = 0.6  # of the learning rate
OUTPUT_SCALE = 0.3  # about the error of a kernel's estimate, in log time
NOISE = 0.02  # an error below this counts squared, and one above it by its size
TEMPERATURE = 0.03  # in log time: configs this near the best have a real chance to be picked
VENDOR_ODDS = 0.05  # with more, its erratic times blur what is learnt of our own configs
FEW_VALUES = 10  # a feature with no more, such as a tile side, also gets a step between each two

Batch = tuple[np.ndarray, np.ndarray]  # features [feature, row], and the rows' log efficiencies [problem, config]


def _odds(efficiencies: np.ndarray, splits_k: np.ndarray, is_vendor: np.ndarray) -> np.ndarray:
    """The near-winners matter most. So do the best that leave K whole, since many users' kernels cannot split it.

    The vendor library matters however slow it is: no other row tells where that happens.
    """
    overall = (efficiencies**4 + 0.01) * (efficiencies > 0)
    unsplit = np.where(splits_k, 0, efficiencies) ** 8
    return (
        overall / overall.sum() + 0.5 * unsplit / (unsplit.sum() or 1) + VENDOR_ODDS * (is_vendor & (efficiencies > 0))
    )


class _Sampler:
    """Draws problems, and some configs of each."""

    def __init__(self, examples: Examples, sweeps: np.ndarray, random: np.random.Generator) -> None:
        self._examples, self._sweeps, self._random = examples, sweeps, random
        counts = Counter(examples.signatures[sweep] for sweep in sweeps)
        odds = np.array([counts[examples.signatures[sweep]] for sweep in sweeps]) ** -0.5  # favours rare signatures
        self._chances = odds / odds.sum()
        # All sweeps' configs in one list. The running odds of the i-th sweep's go from i to i + 1.
        configs, efficiencies = zip(*map(examples.targets, sweeps))
        splits_k, vendor = examples.dataset.splits_k, examples.dataset.index.get(VENDOR, -1)
        running = [np.cumsum(_odds(one, splits_k[its], its == vendor)) for its, one in zip(configs, efficiencies)]
        self._running = np.concatenate([place + odds / odds[-1] for place, odds in enumerate(running)])
        self._configs, self._efficiencies = np.concatenate(configs), np.concatenate(efficiencies)

    def draw(self, problems: int) -> Batch:
        places = self._random.choice(len(self._sweeps), (problems, 1), p=self._chances)
        within = np.sort(self._random.uniform(0, 1 - 1e-9, (problems, CONFIGS_PER_PROBLEM)))
        rows = self._running.searchsorted(places + within, side="right")
        sweeps = self._sweeps[places].repeat(CONFIGS_PER_PROBLEM)
        features = self._examples.features(sweeps, self._configs[rows.ravel()])
        return features, np.log(self._efficiencies[rows], dtype=np.float32)

    def batches(self, at_once: int = 10) -> Iterator[Batch]:
        while True:
            features, wanted = self.draw(at_once * PROBLEMS_PER_BATCH)
            yield from zip(np.hsplit(features, at_once), np.vsplit(wanted, at_once))


def _choose_inputs(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Network.inputs` and `Network.steps`. A feature that never varies is left out."""
    inputs, steps = [], []
    for feature, values in enumerate(map(np.unique, sample)):
        if values[-1] - values[0] > 1e-3:
            own = [np.nan, *((values[1:] + values[:-1]) / 2 if 2 < len(values) <= FEW_VALUES else ())]
            inputs += [feature] * len(own)
            steps += own
    return np.array(inputs, np.int32), np.array(steps, np.float32)


def _loss_slopes(scores: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of two losses, neither of which minds what a problem's configs have in common, since that changes no ranking.

    A Huber loss makes every score a real estimate. The cross-entropy of who wins spends the rest on the leaders.
    """
    errors = scores - wanted
    errors -= errors.mean(axis=1, keepdims=True)
    errors -= np.average(errors, axis=1, weights=1 / np.hypot(errors, NOISE), keepdims=True)
    huber = errors / np.hypot(errors, NOISE)
    huber -= huber.mean(axis=1, keepdims=True)
    # The floor avoids subnormal numbers, which are slow.
    ours, theirs = (softmax(one / TEMPERATURE, axis=1).clip(1e-9) for one in (scores, wanted))
    return (huber / errors.size + (ours - theirs) / len(errors)).ravel()


def _layer(weights: np.ndarray, biases: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its outputs, and their slopes."""
    sums = weights.T @ values
    sums += biases[:, None]
    gates = gate(sums)
    return sums * gates, gates + (4 * gates - 2) * gates * (1 - gates)


def _gradients(
    parameters: list[np.ndarray], values: np.ndarray, log_estimates: np.ndarray, wanted: np.ndarray
) -> list[np.ndarray]:
    """In the order of `parameters`, and but for the factor OUTPUT_SCALE, which no optimizer here would notice."""
    first, first_biases, second, second_biases, last = parameters
    lower, lower_slopes = _layer(first, first_biases, values)
    upper, upper_slopes = _layer(second, second_biases, lower)
    scores = -(log_estimates + OUTPUT_SCALE * (last @ upper))
    slopes = -_loss_slopes(scores.reshape(wanted.shape), wanted)
    upper_slopes *= np.outer(last, slopes)
    lower_slopes *= second @ upper_slopes
    of_first = [values @ lower_slopes.T, lower_slopes.sum(axis=1)]
    of_second = [lower @ upper_slopes.T, upper_slopes.sum(axis=1)]
    return [*of_first, *of_second, upper @ slopes]


def _random_network(inputs: np.ndarray, steps: np.ndarray, random: np.random.Generator) -> Network:
    shapes = (len(inputs), UNITS[0]), UNITS
    first, second = (random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes)
    first_biases, second_biases, last = (np.zeros(size, np.float32) for size in (*UNITS, UNITS[1]))
    return Network(inputs, steps, first, first_biases, second, second_biases, last)


def with_inputs(network: Network, inputs: np.ndarray, steps: np.ndarray) -> Network:
    """Those that it lacks get weights of 0, so it gives what it gave."""
    known = set(zip(network.inputs.tolist(), map(str, network.steps)))
    is_new = np.array([pair not in known for pair in zip(inputs.tolist(), map(str, steps))], bool)
    return network._replace(
        inputs=np.concatenate([network.inputs, inputs[is_new]]),
        steps=np.concatenate([network.steps, steps[is_new]]),
        first=np.pad(network.first, ((0, is_new.sum()), (0, 0))),
    )


def fit_network(
    examples: Examples,
    sweeps: np.ndarray,
    batches: int,
    seed: int,
    advance: Callable[[], object],
    base: Network | None = None,
) -> Network:
    """On those sweeps of the examples, from nothing or from `base`. `advance` is called after each batch."""
    random = np.random.default_rng(seed)
    sampler, estimate = _Sampler(examples, sweeps, random), examples.names.index(LOG_ESTIMATE)
    sample = sampler.draw(min(1500, 10 * len(sweeps)))[0]
    varying = _choose_inputs(sample)
    inputs, steps, *start = _random_network(*varying, random) if base is None else with_inputs(base, *varying)
    sample = encode(sample, inputs, steps)
    # An input that never varies here becomes 0, so the base's weights for it stay as they are.
    is_constant = np.ptp(sample, axis=1) <= 1e-3
    mean = np.where(is_constant, sample[:, 0], sample.mean(axis=1))
    scale = 1 / np.where(np.isnan(steps) & ~is_constant, sample.std(axis=1), np.float32(1))

    first, first_biases, second, second_biases, last = parameters = [weights.copy() for weights in start]
    if base is not None:  # undo the last step below
        first_biases += mean @ first
        first /= scale[:, None]
        last /= OUTPUT_SCALE
    optimizers = [
        (Muon if weights.ndim == 2 else AdamW)(weights, np.zeros_like(weights) if base is None else weights.copy())
        for weights in parameters
    ]
    top_pace = 1 if base is None else ADAPTING_PACE
    for batch, (features, wanted) in zip(range(batches), sampler.batches()):
        values = (encode(features, inputs, steps) - mean[:, None]) * scale[:, None]
        gradients = _gradients(parameters, values, features[estimate], wanted)
        pace = top_pace * min((batch + 1) / WARM_UP_BATCHES, 1) * (1 - batch / batches)
        for optimizer, gradient in zip(optimizers, gradients):
            optimizer.step(gradient, pace)
        advance()

    # Fold the standardizing into the first layer.
    first *= scale[:, None]
    first_biases -= mean @ first
    return Network(inputs, steps, first, first_biases, second, second_biases, last * OUTPUT_SCALE)
