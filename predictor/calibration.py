"""Features from a time estimate that is calibrated for each compiled kernel.

Spills, bank conflicts and instruction choice belong to one binary, and no formula sees them. So training fits, for each
kernel, a few weights that correct the log of the `sum_time` feature. The trees get that estimate, and some times as
ratios to the least among the candidates.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from .features import CONFIG_FEATURES, SHAPE_FEATURES, of_configs

FEATURES = (
    "kernel_correction", "calibrated_time", "relative_calibrated_time", "relative_total_time",
    "relative_matrix_time", "relative_l2_time", "relative_latency_time",
)  # fmt: skip
TERMS = 18

_row = CONFIG_FEATURES.index
_BOUNDS = tuple(_row(f"{name}_time") for name in ("matrix", "l2", "shared", "dram", "latency", "issue"))
_RELATIVE = tuple(_row(name.removeprefix("relative_")) for name in FEATURES[3:])
SUM_TIME, _STORE, _SPLIT = _row("sum_time"), _row("store_time"), _row("split_time")
_WARPS, _RESIDENT_WARPS, _STEPS = _row("num_warps"), _row("resident_warps"), _row("k_steps")
_PAD_M, _PAD_N, _FILL, _WAVES, _LAST = map(_row, ("padding_m", "padding_n", "unit_fill", "waves", "last_wave_fill"))
_K_ALIGNMENT, _N_ALIGNMENT = SHAPE_FEATURES.index("k_alignment"), SHAPE_FEATURES.index("n_alignment")


@njit(cache=True, error_model="numpy")
def _fill_terms(shape: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
    for i in range(features.shape[1]):
        total, resident = features[SUM_TIME, i], features[_RESIDENT_WARPS, i] / features[_WARPS, i]
        squares = 0.0
        for bound in _BOUNDS:
            squares += features[bound, i] ** 2
        for term in range(6):  # each bound's share of the estimate
            out[i, term] = features[_BOUNDS[term], i] ** 2 / (np.sqrt(squares) * total)
        out[i, 6] = features[_STORE, i] / (np.sqrt(resident) * total)
        out[i, 7] = features[_SPLIT, i] / total
        out[i, 8] = 1
        out[i, 9] = 1 / resident
        out[i, 10] = 1 / features[_STEPS, i]
        out[i, 11] = 1 / features[_PAD_M, i]
        out[i, 12] = 1 / features[_PAD_N, i]
        out[i, 13] = features[_FILL, i]
        out[i, 14] = features[_LAST, i] if features[_WAVES, i] > 1 else 0
        out[i, 15] = 1 / max(features[_WAVES, i], 1)
        out[i, 16] = shape[_K_ALIGNMENT] < 6  # rows of under 64 elements' alignment straddle cache lines
        out[i, 17] = shape[_N_ALIGNMENT] < 6


def terms(shape: np.ndarray, features: np.ndarray) -> np.ndarray:
    """What the weights multiply: a row for each column of `features`."""
    out = np.empty((features.shape[1], TERMS), np.float32)
    _fill_terms(shape, features, out)
    return out


@njit(cache=True, error_model="numpy")
def _fill(terms: np.ndarray, common: np.ndarray, weights: np.ndarray, rows: np.ndarray, features: np.ndarray) -> None:
    first = len(features) - 3 - len(_RELATIVE)
    for i in range(len(rows)):
        own = shared = 0.0
        for term in range(TERMS):
            own += terms[i, term] * weights[rows[i], term]
            shared += terms[i, term] * common[term]
        features[first, i] = own
        features[first + 1, i] = features[SUM_TIME, i] * np.exp(own + shared)
    for place in range(1 + len(_RELATIVE)):
        source, least = _RELATIVE[place - 1] if place else first + 1, np.inf
        for i in range(len(rows)):
            least = min(least, features[source, i])
        for i in range(len(rows)):
            features[first + 2 + place, i] = features[source, i] / least


def all_names(knobs: Sequence[str]) -> list[str]:
    """Of the shape's features, and then of the rows that `all_features` gives."""
    return [*SHAPE_FEATURES, *CONFIG_FEATURES, *(f"knob:{knob}" for knob in knobs), *FEATURES]


def all_features(
    facts: np.ndarray, shape: np.ndarray, configs: np.ndarray, rows: np.ndarray, common: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A column for each of `configs[rows]`, whose own weights, on top of `common`, are `weights[rows]`."""
    features = of_configs(facts, configs, rows, spare=len(FEATURES))
    _fill(terms(shape, features), common, weights, rows, features)
    return features
