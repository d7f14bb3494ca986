"""What each hard limit removes from a dataset, and what that costs."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..kernels import get_kernel
from ..limits import accumulators_per_lane

# rocMLIR PR 1577 proposed this rule. It is reported beside ours, and never applied.
FLAT_RULE = "a flat 256 accumulators (not applied)"


def pruning(dataset: Dataset) -> list[dict[str, Any]]:
    """For each limit: the results that it rejects, the best efficiency among them, and the winners that it loses."""
    kernel, alike = get_kernel(dataset.metadata.kernel), defaultdict(list)
    for sweep in dataset.sweeps:
        alike[kernel.signature(sweep.problem), sweep.device].append(sweep)
    limits: dict[str, dict[str, Any]] = defaultdict(lambda: {"pruned": 0, "best_efficiency": None, "winners_lost": 0})
    for (signature, device), sweeps in alike.items():
        failed: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(dataset.configs), bool))
        for index in np.unique(np.concatenate([sweep.configs for sweep in sweeps])):
            for check in kernel.checks(signature, dataset.configs[index], device):
                failed[check.name][index] |= not check.passed
            failed[FLAT_RULE][index] = accumulators_per_lane(dataset.configs[index], device.subgroup_size) > 256
        for name, fails in failed.items():
            limit = limits[name]
            for sweep in sweeps:
                pruned = fails[sweep.configs] & dataset.labels.ran(sweep)
                limit["pruned"] += int(pruned.sum())
                limit["winners_lost"] += int(fails[sweep.best])
                if np.isfinite(sweep.times_us[pruned]).any():
                    limit["best_efficiency"] = max(limit["best_efficiency"] or 0, float(sweep.efficiency[pruned].max()))
    return [{"limit": name, **counts} for name, counts in limits.items()]
