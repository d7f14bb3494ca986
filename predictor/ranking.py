"""The one path to an answer: candidates, hard limits, and a ranking by a model or else by the family's fallback."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .config import Config
from .device import Device
from .devices import DeviceLike, get_device
from .errors import InputError, require_type, unknown
from .family import BUILT_IN, Candidates, Family, get_family, remembered_candidates
from .limits import Check, Where, all_of
from .model.file import ModelLike, opened, scorer_of
from .model.finding import Found, models_for, users_models
from .model.model import Model
from .problem import AnyProblem, Signature, true_or_false, whole_number

ProblemLike = AnyProblem | Mapping[str, Any]


@dataclass(frozen=True)
class Prediction:
    """One pick, with who made it and why.

    - `config`: the `Config`.
    - `source`: "model", or "heuristic" where the fallback answered.
    - `device`: the name that the device resolved to.
    - `reason`: why the fallback answered, or what is unusual about the model's answer.
    - `extrapolated`: whether the model is of another arch, or never saw problems like this one.
    - `efficiency`: the predicted speed, as a share of the first pick's. Only a model of timings gives one.
    - `model`: which one answered: its path, "shipped ..." or "given".
    """

    config: Config
    source: str
    device: str
    reason: str | None = None
    extrapolated: bool = False
    efficiency: float | None = None
    model: str | None = field(default=None, compare=False)


class Query(NamedTuple):
    """The arguments of `rank`, checked and resolved."""

    problem: AnyProblem
    signature: Signature
    device: Device
    family: Family
    model: Model | None  # that the caller gave
    where: str | None = None
    max_configs: int | None = None
    top: int = 1
    given: tuple[Config, ...] | None = None
    split_k: bool = True


def predict(
    problem: ProblemLike,
    device: DeviceLike,
    *,
    kernel: str | None = None,
    model: ModelLike | None = None,
    heuristic: str | Path | None = None,
    max_configs: int | None = None,
    where: str | None = None,
) -> Prediction:
    """The best config for a problem. Nothing is timed, and a repeated call is answered from memory.

    - `problem`: a `Gemm`, a `Conv2d`, or a mapping with the problem's columns of a model's table.
    - `device`: whatever `get_device` takes, such as "h100".
    - `kernel`: who will run the config. It is the model's own kernel, or else "triton".
    - `model`: a `Model` or its path. Without one, the nearest to the device answers, of those that ship and those in
      the folder that the environment variable `TILE_PREDICTOR_MODELS` names.
    - `heuristic`: ask no model, but "seeds" (the default heuristic), a named seed table or a `.toml` file.
    - `max_configs`: hold the model to its so many most useful configs for this dtype, layout and alignment.
    - `where`: one more hard limit, such as "split_k == 1 and block_k <= 128".
    """
    if heuristic is None:  # which may name a file that changes
        try:
            return _remembered(problem, get_device(device), kernel, opened(model), where, max_configs, users_models())
        except TypeError:
            pass  # an argument cannot be hashed. Unless it is a mapping as the problem, `rank` refuses it
    how: dict[str, Any] = {"kernel": kernel, "model": model, "max_configs": max_configs, "where": where}
    return rank(problem, device, top=1, heuristic=heuristic, **how)[0]


@lru_cache(maxsize=65536, typed=True)
def _remembered(*arguments: Any) -> Prediction:
    """The last argument is the user's models, so that a change to those is seen."""
    return _answer(make_query(*arguments[:-1]))[0]


def rank(
    problem: ProblemLike,
    device: DeviceLike,
    *,
    top: int = 5,
    kernel: str | None = None,
    model: ModelLike | None = None,
    heuristic: Any = None,
    candidates: Iterable[Mapping[str, Any]] | None = None,
    split_k: bool = True,
    max_configs: int | None = None,
    where: str | None = None,
) -> list[Prediction]:
    """Up to `top` configs that pass the hard limits, best first.

    `problem`, `device`, `kernel`, `model`, `heuristic`, `max_configs` and `where` are as for `predict`.

    - `candidates`: the only configs to consider. `split_k` and `max_configs` do not bind them.
    - `split_k`: False leaves out the configs that split K.
    """
    query = make_query(problem, get_device(device), kernel, opened(model), where, max_configs)
    query = query._replace(
        top=whole_number("top", top),
        given=None if candidates is None else _distinct_configs(query.family, candidates),
        split_k=true_or_false("split_k", split_k),
    )
    if heuristic is None:
        return _answer(query)
    if model is not None:
        raise InputError("give a model or a heuristic, not both")
    named = os.fspath(heuristic) if isinstance(heuristic, os.PathLike) else heuristic
    if not hasattr(named, "to_toml"):  # as a seed table in memory has
        require_type("heuristic", named, str, "a name or a path")
    return _by_heuristic(query, named or "seeds", "the heuristic was asked for")


def check(
    problem: ProblemLike,
    config: Mapping[str, Any],
    device: DeviceLike,
    *,
    kernel: str | None = None,
    model: ModelLike | None = None,
    where: str | None = None,
) -> list[Check]:
    """Every hard limit on a `config`, with what the config needs and whether it passed.

    `problem`, `device`, `kernel` and `where` are as for `predict`. A `model` brings its kernel and its own `where`.
    """
    query = make_query(problem, get_device(device), kernel, opened(model), where)
    require_type("config", config, Mapping, "a predictor.Config")
    return limits_on(query, query.model, query.family.config(config))


def make_query(
    problem: ProblemLike,
    device: Device,
    kernel: str | None,
    model: Model | None,
    where: str | None = None,
    max_configs: int | None = None,
) -> Query:
    family = choose_family(kernel, model)
    family.require(checked := family.as_run(family.problem(problem), device), device)
    budget = None if max_configs is None else whole_number("max_configs", max_configs)
    return Query(checked, family.signature(checked), device, family, model, where, budget)


def choose_family(kernel: str | None, model: Model | None) -> Family:
    if kernel is not None:
        require_type("kernel", kernel, str, "a name")
    if model is not None:
        if kernel not in (None, model.header.kernel):
            raise InputError(f"the model is for the {model.header.kernel} kernel, not {kernel}")
        return model.family
    if kernel is not None and kernel not in BUILT_IN:
        raise InputError(f"{unknown('kernel', kernel, BUILT_IN)}; a kernel of your own needs its model")
    return get_family(kernel or "triton")


def _distinct_configs(family: Family, candidates: Iterable[Mapping[str, Any]]) -> tuple[Config, ...]:
    require_type("candidates", candidates, Iterable, "a list of predictor.Config")
    configs = list(candidates)
    for config in configs:
        require_type("each of candidates", config, Mapping, "a predictor.Config")
    return tuple(dict.fromkeys(map(family.config, configs)))


# Who answers.


def _answer(query: Query) -> list[Prediction]:
    found, reason = choose_model(query)
    if found is not None:
        if picks := _by_model(query, found, reason):
            return picks
        reason = "none of the model's candidates passes the limits"
    if query.model is not None and query.model.measured:
        return _by_nearest_problem(query, query.model, reason)
    if query.family.fallback != "heuristic":
        raise InputError(f"{reason}, and the {query.family.name} kernel has no heuristic to fall back on")
    return _by_heuristic(query, "seeds", reason, query.model or (found.model if found else None))


def choose_model(query: Query) -> tuple[Found | None, str | None]:
    """The model that is to answer, and why its answer is an extrapolation; or None, and why there is none."""
    device, family, op = query.device, query.family, query.problem.op
    refusals = []
    for found in models_for(device, family.name, op) if query.model is None else [Found(query.model, "given")]:
        if query.model is None and family.reach == "arch" and found.model.header.arch != device.arch:
            break
        if refusal := _why_not(found.model, query):
            refusals.append((not found.model.is_for(query.signature), refusal))
        else:
            return found, _extrapolation(found.model, query)
    none = (True, f"no {family.name} {op} model for {device.arch}")
    return None, min(refusals, key=itemgetter(0), default=none)[1]  # of the first that is for this dtype and direction


def _why_not(model: Model, query: Query) -> str | None:
    arch, device, family = model.header.arch, query.device, query.family
    if arch != device.arch and (family.reach == "arch" or not device.shares_vendor_with(arch)):
        return f"the model is for {arch}, not {device.arch}"
    if family.reach == "measured" and device.name not in model.header.devices:
        return f"the model has no measurements of {device.name}"
    if reason := model.never_saw(query.signature) or (family.fallback and model.outside_range(query.problem)):
        return reason
    return _extrapolation(model, query) if family.reach == "measured" else None


def _extrapolation(model: Model, query: Query) -> str | None:
    if model.header.arch != query.device.arch:
        return f"the model is borrowed from {model.header.arch}, and has no measurements of {query.device.arch}"
    if query.signature not in model.candidates:
        return "the model never saw this mix of dtype, layout and alignment"
    return model.outside_range(query.problem)


# The three rankings.


def _by_model(query: Query, found: Found, reason: str | None) -> list[Prediction]:
    model, scorer = found.model, scorer_of(found.model.lent_to(query.device))
    numbers, own = scorer.numbers(query.problem, query.device), scorer.own_candidates(query.signature, query.device)
    candidates: Candidates = own
    rows = None  # all that are worth scoring
    if query.given is not None:
        candidates, rows = _given(query, model.family, model)
    elif query.max_configs is not None or not query.split_k or query.where is not None or model.header.where:
        rows = _allowed(query, model, own, own.most_useful)[: query.max_configs]
        rows = _or_all(scorer.worth_scoring(numbers, own, np.sort(rows)), rows)
    ranking = scorer.rank(numbers, own, query.top, candidates, rows)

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


def _by_heuristic(query: Query, heuristic: Any, reason: str | None, model: Model | None = None) -> list[Prediction]:
    """`model` is the one that did not answer. Its `where` still holds."""
    problem, device, family = query.problem, query.device, query.family
    if query.given is not None:
        candidates, rows = _given(query, family, model)
    else:
        candidates = family.heuristic_candidates(problem, device, heuristic)
        rows = _allowed(query, model, candidates, candidates.rows)
        is_worth_it = family.is_worth_scoring(family.problem_numbers(problem, device), list(candidates.table.T))
        rows = _or_all(rows[is_worth_it[rows]], rows)
    if not len(rows):
        raise _no_candidate(query, model, candidates.offered)
    costs = family.costs(problem, device, heuristic, candidates)[rows]
    best = rows[[costs.argmin()] if query.top == 1 else costs.argsort(kind="stable")[: query.top]]
    return [Prediction(candidates.configs[row], "heuristic", device.name, reason) for row in best]


def _by_nearest_problem(query: Query, model: Model, reason: str | None) -> list[Prediction]:
    every = remembered_candidates(model.family, query.signature, query.device, tuple(model.configs))
    allowed = {every.configs[row] for row in _allowed(query, model, every, every.rows)} & set(
        query.given or every.configs
    )
    for place in model.neighbours.nearest_first(query.problem) if allowed else ():
        nearest = model.neighbours.problems[place]
        if best := [model.configs[index] for index in model.measured[nearest] if model.configs[index] in allowed]:
            reason = f"{reason}, so this is the best config of the nearest measured problem, {nearest}"
            return [Prediction(config, "heuristic", query.device.name, reason) for config in best[: query.top]]
    raise _no_candidate(query, model, model.configs if query.given is None else query.given)


def _or_all(rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """A config that is not worth scoring is still better than none."""
    return rows if len(rows) else allowed


# The limits that are not the family's: the user's `where`, and that a table's config has run.


def limits_on(query: Query, model: Model | None, config: Config) -> list[Check]:
    family = model.family if model else query.family
    checks = list(family.checks(query.signature, config, query.device))
    if model and model.measured:
        has_run = model.has_run.get(config)
        runs = "a config that was never tried" if has_run is None else f"a config that {'ran' if has_run else 'failed'}"
        checks.append(Check("the model's data", bool(has_run), runs, "one that ran"))
    if where := _where(query, model):
        checks.append(where.check(family.problem_values(query.problem), family.config_defaults(), config))
    return checks


def _where(query: Query, model: Model | None) -> Where | None:
    return all_of([model.header.where if model else None, query.where])


def _given(query: Query, family: Family, model: Model | None) -> tuple[Candidates, np.ndarray]:
    candidates = remembered_candidates(family, query.signature, query.device, query.given)
    rows = _allowed(query._replace(split_k=True), model, candidates, candidates.rows)
    if model and model.measured:
        rows = rows[[model.has_run.get(candidates.configs[row], False) for row in rows]]
    return candidates, rows


def _allowed(query: Query, model: Model | None, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
    if where := _where(query, model):
        family = model.family if model else query.family
        rows = rows[candidates.passing(where, family.problem_values(query.problem), family.config_defaults())[rows]]
    return rows if query.split_k else rows[~candidates.splits_k[rows]]


def _no_candidate(query: Query, model: Model | None, offered: Iterable[Config]) -> InputError:
    failures = ((config, limit) for config in offered for limit in limits_on(query, model, config) if not limit.passed)
    if failure := next(failures, None):
        return InputError(f"no candidate passes the limits of {query.device}; {failure[0]} fails on {failure[1]}")
    return InputError("there are no candidates to rank")
