"""What lies behind a pick."""

from collections import Counter
from typing import Any

from ..config import Config
from ..families.table import UsersTable
from ..families.tiled import TiledFamily
from ..ranking import Query, choose_model, limits_on


def quantities(query: Query, config: Config) -> dict[str, float]:
    """The features that a model gets of a tile, by name. There are none where no tile is known."""
    family = query.family
    if not isinstance(family, TiledFamily | UsersTable) or config.block_m is None:
        return {}
    problem: Any = query.problem
    (numbers,) = family.config_numbers(query.signature, query.device, [config])
    found = family.quantities(family.problem_numbers(problem, query.device), list(numbers))
    return {name: float(value) for name, value in found.items()}


def removed(query: Query) -> str:
    """What each limit takes out of the kernel's space and the model's candidates."""
    configs, model = set(query.family.space(query.signature, query.device)), query.model
    if found := choose_model(query)[0]:
        model = found.model
        configs |= {model.configs[index] for index in model.candidates[model.closest_signature(query.signature)]}
    failures = [[check.name for check in limits_on(query, model, config) if not check.passed] for config in configs]
    by_limit = sorted(Counter(name for names in failures for name in names).items())
    detail = "".join(f"; {name}: {count}" for name, count in by_limit)
    return f"the limits removed {sum(map(bool, failures))} of {max(len(configs), 1)} candidates{detail}"
