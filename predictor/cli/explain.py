"""What lies behind a pick."""

from collections import Counter

from ..config import Config
from ..device import Device
from ..kernels.base import Kernel, tiles_table
from ..kernels.tiling import Facts, Tiles
from ..model import Model
from ..model.features import config_features
from ..problem import Problem
from ..ranking import choose_model


def quantities(problem: Problem, device: Device, kernel: Kernel, config: Config) -> dict[str, float]:
    """The features that a model gets, by name."""
    knobs = kernel.knobs_with(())
    (row,) = tiles_table(kernel, kernel.signature(problem), device, [config], knobs)
    features = config_features(kernel, Facts.of(problem, device), Tiles.from_table(row, knobs))
    return {name: float(value) for name, value in features.items()}


def removed(problem: Problem, device: Device, kernel: Kernel, model: Model | None) -> str:
    """What each limit takes out of the kernel's space and the model's candidates."""
    signature = kernel.signature(problem)
    configs = set(kernel.space(signature, device))
    if found := choose_model(problem, signature, device, kernel, model)[0]:
        model = found.model
        configs |= {model.configs[index] for index in model.candidates[model.closest_signature(signature)]}
    failures = [
        [check.name for check in kernel.checks(signature, config, device) if not check.passed] for config in configs
    ]
    by_limit = sorted(Counter(name for names in failures for name in names).items())
    detail = "".join(f"; {name}: {count}" for name, count in by_limit)
    return f"the limits removed {sum(map(bool, failures))} of {max(len(configs), 1)} candidates{detail}"
