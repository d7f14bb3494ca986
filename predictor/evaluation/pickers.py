"""Ways to pick configs, behind one signature so that all are scored alike."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..columns import table_rows
from ..config import Config
from ..data.dataset import Dataset, Sweep
from ..data.labels import WINNERS
from ..data.picks import read_picks
from ..device import Device
from ..errors import InputError
from ..family import BUILT_IN, Family
from ..files import PathLike
from ..model.model import Model
from ..model.neighbours import Neighbours
from ..problem import AnyProblem, Signature
from ..ranking import Prediction, rank

TOP = 16  # the longest list that is scored

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    configs: list[Config]  # best first; none where the picker does not apply
    fallback_reason: str | None = None


Picker = Callable[[Sweep], Answer]
Picks = dict[AnyProblem, list[Config]]  # best first


def _ranked(dataset: Dataset, sweep: Sweep, **how: object) -> list[Prediction]:
    candidates = [dataset.configs[index] for index in sweep.configs] if dataset.metadata.tuner_chose else None
    return rank(sweep.problem, sweep.device, top=TOP, candidates=candidates, **how)  # type: ignore[arg-type]


def by_model(dataset: Dataset, model: Model | None) -> Picker:
    """What `rank` returns, fallback and all. With no model, the shipped ones answer."""

    def pick(sweep: Sweep) -> Answer:
        try:
            picks = _ranked(dataset, sweep, model=model, kernel=dataset.metadata.kernel)
        except InputError as error:
            if model is None or model.header.kernel != dataset.metadata.kernel:
                raise
            return Answer([], str(error))
        return Answer([pick.config for pick in picks], picks[0].reason if picks[0].source == "heuristic" else None)

    return pick


def by_heuristic(dataset: Dataset, name: object) -> Picker:
    if (kernel := dataset.metadata.kernel) not in BUILT_IN:
        raise InputError(
            f"no heuristic of ours applies to the {kernel} kernel: give your own's picks as --baseline FILE"
        )

    def pick(sweep: Sweep) -> Answer:
        return Answer([pick.config for pick in _ranked(dataset, sweep, heuristic=name, kernel=kernel)])

    return pick


def alike_in(training: Dataset) -> Callable[[Device, Signature], list[Sweep]]:
    """The training problems with the same signature on the same device, or failing that all of them."""
    family, by_signature = training.family, defaultdict(list)
    for sweep in training.sweeps:
        by_signature[sweep.device, family.signature(sweep.problem)].append(sweep)
    return lambda device, signature: by_signature.get((device, signature), training.sweeps)


def best_single_config(training: Dataset) -> Picker:
    """One fixed order of configs for each signature, by how they did in training."""
    alike, family, metadata = alike_in(training), training.family, training.metadata

    @cache
    def standing(device: Device, signature: Signature) -> np.ndarray:
        sweeps = training.sweeps if metadata.tuner_chose else alike(device, signature)
        totals, tries = np.zeros(len(training.configs)), np.zeros(len(training.configs))
        for sweep in sweeps:
            if training.labels is WINNERS:
                totals[sweep.best] += 1
            elif metadata.tuner_chose:
                totals[sweep.configs] += np.nan_to_num(sweep.efficiency, nan=sweep.slowest)
            else:  # a config that is absent counts as the slowest
                totals[sweep.configs] += np.nan_to_num(np.log(sweep.efficiency / sweep.slowest))
            tries[sweep.configs] += 1
        return totals / (tries + 0.1) if metadata.tuner_chose else totals

    def pick(sweep: Sweep) -> Answer:
        scores = standing(sweep.device, family.signature(sweep.problem))
        among = sweep.configs if metadata.tuner_chose else np.arange(len(scores))
        return Answer([training.configs[index] for index in among[np.argsort(-scores[among], kind="stable")[:TOP]]])

    return pick


def neighbours_picks(training: Dataset, neighbours: Iterable[Sweep], sweep: Sweep) -> Answer:
    """The neighbours' winners. Where a tuner chose the candidates: the first neighbour's order of those it shares."""
    if not training.metadata.tuner_chose:
        return Answer([training.configs[index] for index in dict.fromkeys(near.best for near in neighbours)][:TOP])
    for near in neighbours:
        if (order := shared_by_time(near, sweep)).size:
            return Answer([training.configs[index] for index in order[:TOP]])
    return Answer([training.configs[sweep.configs[0]]])


def shared_by_time(near: Sweep, sweep: Sweep) -> np.ndarray:
    shared = np.isin(near.configs, sweep.configs) & np.isfinite(near.times_us)
    return near.configs[shared][near.times_us[shared].argsort(kind="stable")]


def nearest_problem(training: Dataset) -> Picker:
    """The winners of the nearest measured problems, in log size."""
    alike = alike_in(training)

    @cache
    def neighbours(device: Device, signature: Signature) -> Neighbours:
        return Neighbours([sweep.problem for sweep in alike(device, signature)])

    def pick(sweep: Sweep) -> Answer:
        key = sweep.device, training.family.signature(sweep.problem)
        nearest = neighbours(*key).nearest_first(sweep.problem)[: 4 * TOP]
        return neighbours_picks(training, (alike(*key)[place] for place in nearest), sweep)

    return pick


def published(picks: Picks) -> Picker:
    return lambda sweep: Answer(picks.get(sweep.problem, []) if sweep.notes.peers_timed else [])


def from_table(dataset: Dataset, path: PathLike) -> Picker:
    """The picks of a user's own heuristic. The table may leave out what all the dataset's problems share."""
    first, *others = table_rows([sweep.problem for sweep in dataset.sweeps])
    shared = {name: value for name, value in first.items() if all(row.get(name) == value for row in others)}
    picks = read_picks(path, dataset.family, dataset.sweeps[0].device, defaults=shared)
    if not (known := sum(sweep.problem in picks for sweep in dataset.sweeps)):
        raise InputError(f"{path} has a pick for none of the data's problems, such as {dataset.sweeps[0].problem}")
    if known < len(dataset.sweeps):
        log.warning(
            "%s has picks for %d of the %d problems, and is compared on those", path, known, len(dataset.sweeps)
        )
    return lambda sweep: Answer(picks.get(sweep.problem, []))


def baselines(training: Dataset, family: Family) -> dict[str, Picker]:
    """What a user could do without a model."""
    pickers = {title: by_heuristic(training, name) for title, name in family.heuristics.items()}
    if training.sweeps:
        pickers |= family.baselines(training)
        pickers["best single config"] = best_single_config(training)
        pickers["nearest measured problem"] = nearest_problem(training)
    return pickers
