"""The one path to an answer: candidates, hard limits, a ranking by a model or else the heuristic."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .config import Config
from .device import Device, DeviceLike, get_device
from .errors import InputError, require_type, unknown
from .kernels import BUILT_IN, get_kernel
from .kernels.base import Candidates, Kernel, remembered_candidates, space_candidates
from .kernels.tiling import Facts
from .limits import Check
from .model import Model, scorer_of
from .model.file import ModelLike, opened
from .model.finding import Found, models_for, users_models
from .problem import Problem, Signature, true_or_false, whole_number
from .seeds.table import Heuristic, SeedTable


@dataclass(frozen=True)
class Prediction:
    config: Config
    source: str  # "model" or "heuristic"
    device: str  # what the device's name resolved to
    reason: str | None = None  # why the heuristic answered, or what is unusual about the model's answer
    extrapolated: bool = False
    efficiency: float | None = None  # predicted, as a share of the first pick's speed; only from models of timings
    model: str | None = field(default=None, compare=False)  # whose answered: a path, "shipped ..." or "given"


class Query(NamedTuple):
    """The arguments of `rank`, checked and resolved."""

    problem: Problem
    signature: Signature
    device: Device
    kernel: Kernel
    max_configs: int | None = None
    top: int = 1
    given: tuple[Config, ...] | None = None
    split_k: bool = True


def predict(
    problem: Problem,
    device: DeviceLike,
    *,
    kernel: str | None = None,
    model: ModelLike | None = None,
    heuristic: str | Path | None = None,
    max_configs: int | None = None,
) -> Prediction:
    """The best config for a problem: the first of `rank`, remembered."""
    if heuristic is None:  # which may name a file that changes
        try:
            return _remembered(problem, get_device(device), kernel, opened(model), max_configs, users_models())
        except TypeError:
            pass  # an argument cannot be hashed, and `rank` says which
    return rank(problem, device, top=1, kernel=kernel, model=model, heuristic=heuristic, max_configs=max_configs)[0]


@lru_cache(maxsize=65536, typed=True)
def _remembered(
    problem: Problem, device: Device, kernel: str | None, model: Model | None, max_configs: int | None, _users: object
) -> Prediction:
    return answer(_query(problem, device, choose_kernel(kernel, model), max_configs), model)[0]


def rank(
    problem: Problem,
    device: DeviceLike,
    *,
    top: int = 5,
    kernel: str | None = None,
    model: ModelLike | None = None,
    heuristic: Heuristic | Path | None = None,
    candidates: Iterable[Config] | None = None,
    split_k: bool = True,
    max_configs: int | None = None,
) -> list[Prediction]:
    """Up to `top` configs that pass the hard limits, best first.

    `kernel` is the model's own, or "triton". Without `model`, the nearest to the device answers, of those in the
    folder TILE_PREDICTOR_MODELS and those that ship.
    `heuristic` forces a heuristic: "seeds", a named seed table or a `.toml` file. `candidates` are the only
    configs to consider. Without them, `split_k=False` leaves out the configs that split K, and `max_configs` holds
    a model to its most useful configs for this dtype, layout and alignment.
    """
    model = opened(model)
    query = _query(problem, get_device(device), choose_kernel(kernel, model), max_configs)._replace(
        top=whole_number("top", top),
        given=None if candidates is None else _distinct_configs(candidates),
        split_k=true_or_false("split_k", split_k),
    )
    if heuristic is None:
        return answer(query, model)
    require_type("heuristic", heuristic, str | os.PathLike | SeedTable, "a name or a path")
    if model is not None:
        raise InputError("give a model or a heuristic, not both")
    named = os.fspath(heuristic) if isinstance(heuristic, os.PathLike) else heuristic or "seeds"
    return _by_heuristic(query, named, "the heuristic was asked for")


def answer(query: Query, given: Model | None) -> list[Prediction]:
    """A model's ranking where one can answer, and else the heuristic's."""
    found, reason = choose_model(query.problem, query.signature, query.device, query.kernel, given)
    if found is not None:
        if picks := _by_model(query, found, reason):
            return picks
        reason = "none of the model's candidates passes the limits"
    if not query.kernel.has_heuristic:
        raise InputError(f"{reason}, and the {query.kernel.name} kernel has no heuristic to fall back on")
    return _by_heuristic(query, "seeds", reason)


def choose_model(
    problem: Problem, signature: Signature, device: Device, kernel: Kernel, given: Model | None
) -> tuple[Found | None, str | None]:
    """The model that is to answer, and why its answer is an extrapolation; or None, and why there is none."""
    models = models_for(device, kernel.name, problem.op) if given is None else [Found(given, "given")]
    refusals = []
    for found in models:
        if given is None and not kernel.borrows and found.model.header.arch != device.arch:
            break
        if refusal := _why_not(found.model, problem, signature, device, kernel):
            refusals.append((not found.model.is_for(signature), refusal))
        else:
            return found, _extrapolation(found.model, problem, signature, device)
    none = (True, f"no {kernel.name} {problem.op} model for {device.arch}")
    return None, min(refusals, key=itemgetter(0), default=none)[1]  # of the first that is for this dtype and direction


def _why_not(model: Model, problem: Problem, signature: Signature, device: Device, kernel: Kernel) -> str | None:
    arch = model.header.arch
    if arch != device.arch and not (kernel.borrows and device.shares_vendor_with(arch)):
        return f"the model is for {arch}, not {device.arch}"
    if not kernel.extrapolates and device.name not in model.header.devices:
        return f"the model has no measurements of {device.name}"
    if reason := model.never_saw(signature) or (kernel.has_heuristic and model.outside_range(problem)):
        return reason
    return None if kernel.extrapolates else _extrapolation(model, problem, signature, device)


def _extrapolation(model: Model, problem: Problem, signature: Signature, device: Device) -> str | None:
    if model.header.arch != device.arch:
        return f"the model is borrowed from {model.header.arch}, and has no measurements of {device.arch}"
    if signature not in model.candidates:
        return "the model never saw this mix of dtype, layout and alignment"
    return model.outside_range(problem)


def _by_model(query: Query, found: Found, reason: str | None) -> list[Prediction]:
    model = found.model
    scorer = scorer_of(model)
    facts, own = scorer.facts(query.problem, query.device), scorer.own_candidates(query.signature, query.device)
    candidates: Candidates = own
    rows = None  # all that suit the problem
    if query.given is not None:
        candidates = _given_candidates(query, model.header.knobs)
        rows = np.arange(len(candidates.configs))
    elif query.max_configs is not None or not query.split_k:
        rows = own.most_useful if query.split_k else own.most_useful[~query.kernel.splits_k(own.tiles)[own.most_useful]]
        rows = scorer.suited(facts, own, np.sort(rows[: query.max_configs]))
    ranking = scorer.rank(facts, own, query.top, candidates, rows)

    extrapolated, name = reason is not None, query.device.name
    if reason is None and name not in model.header.devices:
        reason = f"the model was trained on {', '.join(model.header.devices)}"
    best = ranking[0][1] if ranking else 0
    return [
        Prediction(
            candidates.configs[row], "model", name, reason, extrapolated, scorer.efficiency(best - score), found.whose
        )
        for row, score in ranking
    ]


def _by_heuristic(query: Query, heuristic: Heuristic, reason: str | None) -> list[Prediction]:
    problem, signature, device, kernel = query.problem, query.signature, query.device, query.kernel
    if query.given is not None:
        candidates = _given_candidates(query)
        rows = np.arange(len(candidates.configs))
    else:
        candidates = space_candidates(kernel, signature, device)
        if not candidates.offered:
            candidates = Candidates(kernel, signature, device, [kernel.propose(problem, device, heuristic)])
        suits = kernel.suits(Facts.of(problem, device), candidates.tiles)
        rows = np.flatnonzero(suits & (query.split_k | ~kernel.splits_k(candidates.tiles)))
    if not len(rows):
        raise _no_candidate(query, candidates.offered)
    costs = kernel.costs(problem, device, heuristic, candidates)[rows]
    best = rows[[costs.argmin()] if query.top == 1 else costs.argsort(kind="stable")[: query.top]]
    return [Prediction(candidates.configs[row], "heuristic", device.name, reason) for row in best]


def _no_candidate(query: Query, offered: Sequence[Config]) -> InputError:
    for config in offered[:1]:
        for limit in query.kernel.checks(query.signature, config, query.device):
            if not limit.passed:
                return InputError(f"no candidate passes the limits of {query.device}; {config} fails on {limit}")
    return InputError("there are no candidates to rank")


def check(problem: Problem, config: Config, device: DeviceLike, *, kernel: str = "triton") -> list[Check]:
    """Every hard limit, with what the config needs and whether it passed."""
    require_type("config", config, Config, "a predictor.Config")
    query = _query(problem, get_device(device), choose_kernel(kernel, None))
    return list(query.kernel.checks(query.signature, config, query.device))


def choose_kernel(name: str | None, model: Model | None) -> Kernel:
    if name is not None:
        require_type("kernel", name, str, "a name")
    if model is not None:
        if name not in (None, model.header.kernel):
            raise InputError(f"the model is for the {model.header.kernel} kernel, not {name}")
        return get_kernel(model.header.kernel)
    if name is not None and name not in BUILT_IN:
        raise InputError(f"{unknown('kernel', name, BUILT_IN)}; a kernel of your own needs its model")
    return get_kernel(name or "triton")


def _query(problem: Problem, device: Device, kernel: Kernel, max_configs: int | None = None) -> Query:
    require_type("problem", problem, Problem, "a Gemm or a Conv2d")
    kernel.require(problem, device)
    budget = None if max_configs is None else whole_number("max_configs", max_configs)
    return Query(problem, kernel.signature(problem), device, kernel, budget)


def _distinct_configs(candidates: Iterable[Config]) -> tuple[Config, ...]:
    require_type("candidates", candidates, Iterable, "a list of predictor.Config")
    configs = list(candidates)
    for config in configs:
        require_type("each of candidates", config, Config, "a predictor.Config")
    return tuple(dict.fromkeys(configs))


def _given_candidates(query: Query, knobs: Sequence[str] = ()) -> Candidates:
    return remembered_candidates(query.kernel, query.signature, query.device, query.given, tuple(knobs))
