"""Features from a time estimate that is calibrated on the measurements.

Spills, bank conflicts and instruction choice are beyond any formula. So a small network corrects the log of the
`sum_time` feature. Being smooth, it carries over to shapes and alignments of which the trees alone see too few. The
trees get that estimate, and some times as ratios to the least among the candidates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from .features import CONFIG_FEATURES, SHAPE_FEATURES, of_configs

FEATURES = (
    "correction", "calibrated_time", "relative_calibrated_time", "relative_total_time",
    "relative_matrix_time", "relative_l2_time", "relative_latency_time",
)  # fmt: skip
SUM_TIME = CONFIG_FEATURES.index("sum_time")
CALIBRATED_TIME = FEATURES.index("calibrated_time") - len(FEATURES)  # from the last row of `all_features`
_RELATIVE = tuple(CONFIG_FEATURES.index(name.removeprefix("relative_")) for name in FEATURES[3:])
_BLOCK = 16  # candidates in one matrix product: so few that BLAS wakes no threads
_f = np.float32


class Network(NamedTuple):
    inputs: np.ndarray  # int32 [input]: the trees' feature that it reads
    steps: np.ndarray  # float32 [input]: the input is 1 above this level and 0 below; NaN: it is the level itself
    first: np.ndarray  # float32 [input, unit]
    second: np.ndarray  # float32 [unit, unit]
    last: np.ndarray  # float32 [unit]
    biases: np.ndarray  # float32 [2, unit]


def levels(shape: np.ndarray, features: np.ndarray) -> np.ndarray:
    """A row for each column of `features`: the shape's features, mostly logs already, and the logs of its own."""
    out = np.empty((features.shape[1], len(shape) + len(features)), _f)
    out[:, : len(shape)] = shape
    out[:, len(shape) :] = np.log(np.maximum(features, 0) + _f(0.02)).T
    return out


@njit(cache=True)
def encode(levels: np.ndarray, columns: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(levels)):
        for place in range(len(columns)):
            level = levels[i, np.uint64(columns[place])]
            out[i, place] = level if np.isnan(steps[place]) else _f(level > steps[place])


@njit(cache=True, error_model="numpy")
def activate(sums: np.ndarray, biases: np.ndarray, slopes: np.ndarray) -> None:
    """In place: a smooth ramp, like SiLU but without its exponential. Training needs the `slopes`."""
    for i in range(len(sums)):
        for unit in range(len(biases)):
            x = sums[i, unit] + biases[unit]
            scale = _f(1) / np.sqrt(x * x + _f(2))
            gate = _f(0.5) + _f(0.5) * x * scale
            sums[i, unit], slopes[i, unit] = x * gate, gate + x * scale * scale * scale


def corrections(network: Network, columns: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The network's output for each row of `levels`. The trees' feature f is its column `columns[f]`."""
    blocks = -(-len(levels) // _BLOCK)
    values = np.zeros((blocks * _BLOCK, len(network.inputs)), _f)
    encode(levels, columns[network.inputs], network.steps, values)
    for weights, biases in zip((network.first, network.second), network.biases):
        values = (values.reshape(blocks, _BLOCK, len(weights)) @ weights).reshape(len(values), len(biases))
        activate(values, biases, np.empty_like(values))
    return np.einsum("iu,u->i", values[: len(levels)], network.last)


@njit(cache=True, error_model="numpy")
def _fill(corrections: np.ndarray, features: np.ndarray) -> None:
    first = len(features) - 3 - len(_RELATIVE)
    for i in range(len(corrections)):
        features[first, i] = corrections[i]
        features[first + 1, i] = features[SUM_TIME, i] * np.exp(corrections[i])
    for place in range(1 + len(_RELATIVE)):
        source, least = _RELATIVE[place - 1] if place else first + 1, np.inf
        for i in range(len(corrections)):
            least = min(least, features[source, i])
        for i in range(len(corrections)):
            features[first + 2 + place, i] = features[source, i] / least


def all_names(knobs: Sequence[str]) -> list[str]:
    """Of the shape's features, and then of the rows that `all_features` gives."""
    return [*SHAPE_FEATURES, *CONFIG_FEATURES, *(f"knob:{knob}" for knob in knobs), *FEATURES]


def all_features(
    facts: np.ndarray, shape: np.ndarray, configs: np.ndarray, rows: np.ndarray, network: Network, columns: np.ndarray
) -> np.ndarray:
    """A column for each of `configs[rows]`. The trees' feature f is number `columns[f]` of `all_names`."""
    features = of_configs(facts, configs, rows, spare=len(FEATURES))
    _fill(corrections(network, columns, levels(shape, features[: -len(FEATURES)])), features)
    return features
