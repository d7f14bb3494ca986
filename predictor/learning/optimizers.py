"""Two optimizers, each of which changes one array in place. `pace`, from 0 to 1, scales the learning rate.

Weights decay toward `anchor`: 0, or those of the model that is being adapted.
"""

import numpy as np

WEIGHT_DECAY = 0.025


class AdamW:
    RATE = 0.005

    def __init__(self, weights: np.ndarray, anchor: np.ndarray) -> None:
        self._weights, self._anchor, self._steps = weights, anchor, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: np.ndarray, pace: float) -> None:
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.99 * self._square + 0.01 * gradient * gradient
        spread = np.sqrt(self._square / (1 - 0.99**self._steps)) + 1e-8
        self._weights -= pace * self.RATE * (self._mean / spread + WEIGHT_DECAY * (self._weights - self._anchor))


class Muon:
    """Momentum, made nearly orthogonal (Keller Jordan and others, 2024). It needs a third of AdamW's steps."""

    RATE = 0.04

    def __init__(self, weights: np.ndarray, anchor: np.ndarray) -> None:
        self._weights, self._anchor, self._momentum = weights, anchor, np.zeros_like(weights)

    def step(self, gradient: np.ndarray, pace: float) -> None:
        self._momentum = 0.9 * self._momentum + gradient
        direction = gradient + 0.9 * self._momentum
        direction /= np.linalg.norm(direction) + 1e-12
        for _ in range(5):  # Newton-Schulz iterations, which take every singular value toward 1
            gram = direction.T @ direction
            direction = 3.4445 * direction + direction @ (2.0315 * (gram @ gram) - 4.775 * gram)
        self._weights -= pace * self.RATE * (direction + WEIGHT_DECAY * (self._weights - self._anchor))
