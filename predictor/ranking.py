"""The one path to an answer: candidates, hard limits, a ranking by a model or else the heuristic."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import features
from .config import Config
from .device import Device, DeviceLike, get_device
from .errors import InputError, unknown
from .files import PathLike
from .heuristics.seeds import Heuristic
from .kernels import BUILT_IN, get_kernel
from .kernels.base import Kernel, Pool, space_pool
from .limits import Check
from .model import Model, load_model, shipped_models
from .problem import Conv2d, Gemm, Problem, Traits, whole_number

ModelLike = Model | PathLike
SHARPNESS = 2  # models learn efficiency to this power, which spends their capacity on the leaders


@dataclass(frozen=True)
class Prediction:
    config: Config
    source: str  # "model" or "heuristic"
    device: str  # what the device's name resolved to
    reason: str | None = None  # why the heuristic answered, or what is unusual about the model's answer
    extrapolated: bool = False
    efficiency: float | None = None  # predicted, as a share of the first pick's speed; only from models of timings


class _Query(NamedTuple):
    problem: Problem
    traits: Traits
    device: Device
    kernel: Kernel
    top: int
    given: tuple[Config, ...] | None
    split_k: bool
    max_configs: int | None


def predict(
    problem: Problem, device: DeviceLike, *, kernel: str | None = None, model: ModelLike | None = None,
    heuristic: str | Path | None = None, max_configs: int | None = None,
) -> Prediction:  # fmt: skip
    """The best config for a problem: the first of `rank`, remembered."""
    if heuristic is not None:  # it may name a file that changes
        return rank(problem, device, top=1, kernel=kernel, model=model, heuristic=heuristic)[0]
    return _remembered(problem, get_device(device), kernel, opened(model), max_configs)


@lru_cache(maxsize=65536)
def _remembered(
    problem: Problem, device: Device, kernel: str | None, model: Model | None, max_configs: int | None
) -> Prediction:
    return rank(problem, device, top=1, kernel=kernel, model=model, max_configs=max_configs)[0]


def rank(
    problem: Problem, device: DeviceLike, *, top: int = 5, kernel: str | None = None, model: ModelLike | None = None,
    heuristic: Heuristic | Path | None = None, candidates: Iterable[Config] | None = None, split_k: bool = True,
    max_configs: int | None = None,
) -> list[Prediction]:  # fmt: skip
    """Up to `top` configs that pass the hard limits, best first.

    `kernel` is the model's own, or "triton". Without `model`, a shipped one answers if there is one for the device.
    `heuristic` forces a heuristic: "seeds", a named seed table or a `.toml` file. `candidates` are the only
    configs to consider. Without them, `split_k=False` leaves out the configs that split K, and `max_configs` holds
    a model to its most useful configs for this dtype, layout and alignment.
    """
    if not isinstance(problem, Gemm | Conv2d):
        raise InputError(f"the problem must be a Gemm or a Conv2d, not {type(problem).__name__}")
    device, model = get_device(device), opened(model)
    if model is not None and heuristic is not None:
        raise InputError("give a model or a heuristic, not both")
    runner = choose_kernel(kernel, model)
    runner.require(problem, device)
    given = None if candidates is None else tuple(dict.fromkeys(candidates))
    if given is not None and not all(isinstance(config, Config) for config in given):
        raise InputError("candidates must be predictor.Config objects")
    budget = None if max_configs is None else whole_number("max_configs", max_configs)
    query = _Query(problem, runner.traits(problem), device, runner, whole_number("top", top), given, split_k, budget)

    reason: str | None = "the heuristic was asked for"
    if heuristic is None:
        model, reason = choose_model(problem, query.traits, device, runner, model)
        if model is not None:
            if picks := _by_model(query, model, reason):
                return picks
            reason = "none of the model's candidates passes the limits"
        if not runner.has_heuristic:
            raise InputError(f"{reason}, and the {runner.name} kernel has no heuristic to fall back on")
    configs = _by_heuristic(query, str(heuristic) if isinstance(heuristic, Path) else heuristic or "seeds")
    return [Prediction(config, "heuristic", device.name, reason) for config in configs]


def check(problem: Problem, config: Config, device: DeviceLike, *, kernel: str = "triton") -> list[Check]:
    """Every hard limit, with what the config needs and whether it passed."""
    runner, device = choose_kernel(kernel, None), get_device(device)
    runner.require(problem, device)
    return list(runner.checks(runner.traits(problem), config, device))


def opened(model: ModelLike | None) -> Model | None:
    return model if model is None or isinstance(model, Model) else load_model(model)


def choose_kernel(name: str | None, model: Model | None) -> Kernel:
    if model is not None:
        if name not in (None, model.header.kernel):
            raise InputError(f"the model is for the {model.header.kernel} kernel, not {name}")
        return get_kernel(model.header.kernel)
    if name is not None and name not in BUILT_IN:
        raise InputError(f"{unknown('kernel', name, BUILT_IN)}; a kernel of your own needs its model")
    return get_kernel(name or "triton")


def choose_model(
    problem: Problem, traits: Traits, device: Device, kernel: Kernel, given: Model | None
) -> tuple[Model | None, str | None]:
    """The model that is to answer, and why its answer is an extrapolation; or None, and why there is none."""
    models = shipped_models(device.arch, kernel.name, problem.op) if given is None else [given]
    if len(models) > 1:
        models = sorted(models, key=lambda model: device.name not in model.header.devices)
    reason: str | None = f"no {kernel.name} {problem.op} model for {device.arch}"
    for model in models:
        if model.header.arch != device.arch:
            reason = f"the model is for {model.header.arch}, not {device.arch}"
        elif (reason := model.unseen_trait(traits)) is None:
            reason = model.outside_range(problem)
            if reason is not None and kernel.has_heuristic:
                return None, reason
            if reason is None and traits not in model.spaces:
                reason = "the model never saw this mix of dtype, layout and alignment"
            return model, reason
    return None, reason


def usable_rows(kernel: Kernel, facts: np.ndarray, pool: Pool, split_k: bool = True) -> np.ndarray:
    """Which configs of a kernel's or a model's own space are candidates for this problem."""
    usable = pool.legal.copy() if split_k else pool.legal & (pool.matrix[:, 5] == 1)
    if kernel.splits_only_when_idle:
        features.drop_useless_splits(facts, pool.matrix, usable)
    return usable


def _by_model(query: _Query, model: Model, reason: str | None) -> list[Prediction]:
    problem, traits, device, kernel, top, given, split_k, budget = query
    facts = features.describe(problem, device)
    shape = features.of_shape(facts)
    pool = model.candidates(traits, device, given)
    if given is None:
        usable = usable_rows(kernel, facts, pool, split_k)
        if budget is not None:
            members = pool.members[(pool.legal & ((pool.matrix[:, 5] == 1) | split_k))[pool.members]]
            usable[members[budget:]] = False
        tiers = [model.leaders(facts, shape, pool, usable)]
        usable[tiers[0][0]] = False
    else:
        usable, tiers = pool.legal, []
    if top > sum(len(rows) for rows, _ in tiers):  # the rest follow, so that the leaders do not depend on `top`
        rows = np.flatnonzero(usable)
        tiers.append((rows, model.scores(shape, model.features(facts, shape, pool, rows))))

    extrapolated = reason is not None
    if reason is None and device.name not in model.header.devices:
        reason = f"the model was trained on {', '.join(model.header.devices)}"
    picks: list[Prediction] = []
    leader = floor = 0.0
    for rows, scores in tiers:
        for place in (-scores).argsort(kind="stable")[: top - len(picks)].tolist():
            floor = min(floor, float(scores[place])) if picks else float(scores[place])
            leader = leader if picks else floor
            efficiency = None if model.header.winners_only else max(1 + floor - leader, 0.0) ** (1 / SHARPNESS)
            picks.append(Prediction(pool.configs[rows[place]], "model", device.name, reason, extrapolated, efficiency))
    return picks


def _by_heuristic(query: _Query, heuristic: Heuristic) -> list[Config]:
    problem, traits, device, kernel, top, given, split_k, _ = query
    if given is not None:
        pool = Pool(kernel, traits, device, given)
        usable = pool.legal
    else:
        pool = space_pool(kernel, traits, device)
        if not pool.configs:
            pool = Pool(kernel, traits, device, [kernel.propose(problem, device, heuristic)])
        usable = usable_rows(kernel, features.describe(problem, device), pool, split_k)
    if not pool.configs:
        raise InputError("there are no candidates to rank")
    if not usable.any():
        first = pool.configs[0]
        failure = next(check for check in kernel.checks(traits, first, device) if not check.passed)
        raise InputError(f"no candidate passes the limits of {device}; {first} fails on {failure}")
    costs = np.where(usable, kernel.costs(problem, device, heuristic, pool), np.inf)
    rows = [int(costs.argmin())] if top == 1 else costs.argsort(kind="stable")[: min(top, usable.sum())].tolist()
    return [pool.configs[row] for row in rows]
