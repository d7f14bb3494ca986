"""What lies behind a pick."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from . import features
from .config import Config
from .device import Device
from .kernels.base import Kernel, Pool
from .model import Model
from .problem import Problem
from .ranking import choose_model


def quantities(problem: Problem, device: Device, kernel: Kernel, configs: Sequence[Config]) -> list[dict[str, float]]:
    """For each config, the features that a model gets, by name."""
    pool = Pool(kernel, kernel.traits(problem), device, configs)
    columns = features.of_configs(features.describe(problem, device), pool.matrix, np.arange(len(configs)))
    return [dict(zip(features.CONFIG_FEATURES, column)) for column in columns.T.tolist()]


def removed(problem: Problem, device: Device, kernel: Kernel, model: Model | None) -> str:
    """What each limit takes out of the kernel's space and the model's candidates."""
    traits = kernel.traits(problem)
    configs = set(kernel.space(traits, device))
    if model := choose_model(problem, traits, device, kernel, model)[0]:
        configs |= {model.configs[index] for index in model.spaces[model.kind(traits)]}
    failures = [
        [check.name for check in kernel.checks(traits, config, device) if not check.passed] for config in configs
    ]
    by_limit = sorted(Counter(name for names in failures for name in names).items())
    detail = "".join(f"; {name}: {count}" for name, count in by_limit)
    return f"the limits removed {sum(map(bool, failures))} of {max(len(configs), 1)} candidates{detail}"
