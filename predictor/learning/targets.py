"""What a model learns: for each config of a problem, a merit from 0 to 1."""

import numpy as np
from scipy import sparse

from ..dataset import Dataset, Sweep
from ..ranking import SHARPNESS

SKIPPED_EFFICIENCY = 0.6  # Tensile skips a solution only if it is under 0.7 of the best so far

# With winners only, a config earns merit for what it shares with the winner: block_m and block_n; then block_k;
# then subgroups and stages; then everything.
# MIOpen's block_k goes with the dtype, so there a tile without it is no nearer.
SHARED_FIELDS = (2, 3, 5, None)
USUAL_MERITS, OWN_MERITS = (0.35, 0.1, 0.45, 0.1), {"miopen": (0.0, 0.0, 0.8, 0.2)}


def merits(dataset: Dataset, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
    """The configs whose merit is known, and that merit."""
    if dataset.stamp.winners_only:
        same = dataset.matrix == dataset.matrix[sweep.best]
        configs = np.arange(len(same))
        parts = (
            share * (same[:, :upto].all(axis=1) if upto else configs == sweep.best)
            for upto, share in zip(SHARED_FIELDS, OWN_MERITS.get(dataset.stamp.kernel, USUAL_MERITS))
        )
        return configs, np.sum(list(parts), axis=0)
    efficiency = np.where(sweep.skipped, SKIPPED_EFFICIENCY, np.nan_to_num(sweep.efficiency))
    return sweep.configs, efficiency**SHARPNESS


def merit_matrix(dataset: Dataset, floor: float) -> sparse.csr_array:
    """Problems by configs, with the merits that are above `floor`."""
    rows = [
        (configs[merit > floor], merit[merit > floor])
        for configs, merit in (merits(dataset, s) for s in dataset.sweeps)
    ]
    starts = np.cumsum([0, *(len(configs) for configs, _ in rows)])
    configs, merit = map(np.concatenate, zip(*rows))
    return sparse.csr_array((merit, configs, starts), shape=(len(rows), len(dataset.configs)))
