"""Fitting the weights of `calibration`: a ridge regression for each compiled kernel."""

from collections.abc import Sequence

import numpy as np

from .. import calibration, features
from ..dataset import Dataset
from ..kernels.base import Pool

MIN_EFFICIENCY = 0.5  # slower configs are far from any decision
MIN_ROWS = 8
RIDGE = 0.03
ROUNDS = 3


class Calibrator:
    def __init__(
        self, dataset: Dataset, facts: Sequence[np.ndarray], pools: Sequence[Pool], kinds: Sequence[int]
    ) -> None:
        """For each sweep: its `features.describe`, its pool, and the number of its kind of problem."""
        binaries: dict[object, int] = {}  # every split-K factor runs the same binary
        keys = (
            (*row[:5], row[5] > 1, *sorted(c.knobs.items())) for row, c in zip(dataset.matrix.tolist(), dataset.configs)
        )
        self._binary = np.array([binaries.setdefault(key, len(binaries)) for key in keys])
        self._shape = (max(kinds) + 1, len(binaries), calibration.TERMS)
        parts = []
        for number, (sweep, one, pool, kind) in enumerate(zip(dataset.sweeps, facts, pools, kinds)):
            good = sweep.efficiency > MIN_EFFICIENCY
            shape, columns = features.of_shape(one), features.of_configs(one, pool.matrix, sweep.configs[good])
            estimate_us = columns[calibration.SUM_TIME] * (max(features.roofline(one)) + features.LAUNCH_US)
            parts.append(
                (
                    calibration.terms(shape, columns),
                    np.log(sweep.times_us[good] / estimate_us),
                    sweep.efficiency[good] ** 4,
                    kind * len(binaries) + self._binary[sweep.configs[good]],
                    np.full(good.sum(), number),
                )
            )
        arrays = list(map(np.concatenate, zip(*parts)))
        by_kernel = arrays[3].argsort(kind="stable")
        self._rows = [array[by_kernel] for array in arrays]

    def fit(self, included: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the included sweeps: the common weights, and those of each kind of problem and config."""
        terms, error, weight, kernel, sweep = (array[included[self._rows[4]]] for array in self._rows)
        weighted, ridge = terms * weight[:, None].astype(np.float32), RIDGE * np.eye(calibration.TERMS)
        common = np.linalg.solve(
            np.einsum("it,iu->tu", weighted, terms, dtype=float) + np.eye(len(ridge)), error @ weighted
        )
        error = error - terms @ common
        ids, starts, counts = np.unique(kernel, return_index=True, return_counts=True)
        spans = {one: slice(at, at + count) for one, at, count in zip(ids, starts, counts) if count >= MIN_ROWS}
        inverses = {
            one: np.linalg.inv(weighted[span].T.astype(float) @ terms[span] + ridge) for one, span in spans.items()
        }
        own, offsets = np.zeros(self._shape, np.float32).reshape(-1, calibration.TERMS), np.zeros(len(included))
        # What is common to all configs of a problem changes no ranking, so it is taken out as an offset.
        for _ in range(ROUNDS):
            target = error - offsets[sweep]
            for one, span in spans.items():
                own[one] = inverses[one] @ (target[span] @ weighted[span])
            left = error - np.einsum("it,it->i", terms, own[kernel])
            offsets = np.bincount(sweep, left * weight, len(included)) / (
                np.bincount(sweep, weight, len(included)) + 1e-9
            )
        # Three decimals are plenty, and compress well.
        return common.astype(np.float32), own.reshape(self._shape)[:, self._binary].round(3)
