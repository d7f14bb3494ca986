"""The small network that models of formats 1 to 4 hold. Nothing trains one any more: see `old_formats.py`."""

from typing import NamedTuple

import numpy as np


class Network(NamedTuple):
    inputs: np.ndarray  # int32 [input]: the feature that it reads
    steps: np.ndarray  # float32 [input]: the input is 1 above this value and 0 below; NaN: it is the value itself
    first: np.ndarray  # float32 [input, unit]
    first_biases: np.ndarray  # float32 [unit]
    second: np.ndarray  # float32 [unit of the first layer, unit]
    second_biases: np.ndarray
    last: np.ndarray  # float32 [unit of the second layer]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """For each column of `features`, what to add to the log of the estimated time."""
        values, is_step = features[self.inputs], ~np.isnan(self.steps)
        values[is_step] = values[is_step] > self.steps[is_step, None]
        for weights, biases in ((self.first, self.first_biases), (self.second, self.second_biases)):
            sums = _product(weights, values) + biases[:, None]
            values = sums * (0.5 + 0.5 * sums / np.sqrt(sums * sums + 2))
        return _product(self.last[:, None], values)[0]


def _product(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`weights.T @ values`. BLAS would round each column by its place among the others, and each CPU its own way."""
    sums = np.zeros((weights.shape[1], values.shape[1]), np.float32)
    for weight, value in zip(weights, values):
        sums += weight[:, None] * value
    return sums
