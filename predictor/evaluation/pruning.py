"""What each hard limit removes from a dataset, and what that costs."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..data.dataset import Dataset


def pruning(dataset: Dataset) -> list[dict[str, Any]]:
    """For each limit: the results that it rejects, the best efficiency among them, and the winners that it loses."""
    family, alike = dataset.family, defaultdict(list)
    for sweep in dataset.sweeps:
        alike[family.signature(sweep.problem), sweep.device].append(sweep)
    limits: dict[str, dict[str, Any]] = defaultdict(lambda: {"pruned": 0, "best_efficiency": None, "winners_lost": 0})
    for (signature, device), sweeps in alike.items():
        failed: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(dataset.configs), bool))
        for index in np.unique(np.concatenate([sweep.configs for sweep in sweeps])):
            config = dataset.configs[index]
            for check in (*family.checks(signature, config, device), *family.unapplied_checks(config, device)):
                failed[check.name][index] |= not check.passed
        for name, fails in failed.items():
            limit = limits[name]
            for sweep in sweeps:
                pruned = fails[sweep.configs] & dataset.labels.ran(sweep)
                limit["pruned"] += int(pruned.sum())
                limit["winners_lost"] += int(fails[sweep.best])
                if np.isfinite(sweep.times_us[pruned]).any():
                    limit["best_efficiency"] = max(limit["best_efficiency"] or 0, float(sweep.efficiency[pruned].max()))
    return [{"limit": name, **counts} for name, counts in limits.items()]
