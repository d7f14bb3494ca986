"""Ways to pick configs, behind one signature so that all are scored alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..config import Config
from ..data.dataset import Dataset, Sweep
from ..data.labels import WINNERS
from ..device import Device
from ..errors import InputError
from ..kernels import BUILT_IN, get_kernel
from ..kernels.hipblaslt.grid import Grid, blas_size
from ..kernels.triton import Triton
from ..model import Model
from ..problem import Problem, Signature
from ..ranking import Prediction, rank
from ..seeds.table import Heuristic

TOP = 16  # the longest list that is scored


@dataclass(frozen=True)
class Answer:
    configs: list[Config]  # best first; none where the picker does not apply
    fallback_reason: str | None = None


Picker = Callable[[Sweep], Answer]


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


def by_heuristic(dataset: Dataset, name: Heuristic) -> Picker:
    kernel = dataset.metadata.kernel if dataset.metadata.kernel in BUILT_IN else "triton"

    def pick(sweep: Sweep) -> Answer:
        return Answer([pick.config for pick in _ranked(dataset, sweep, heuristic=name, kernel=kernel)])

    return pick


def _alike(training: Dataset) -> Callable[[Device, Signature], list[Sweep]]:
    """The training problems with the same signature on the same device, or failing that all of them."""
    kernel, by_signature = get_kernel(training.metadata.kernel), defaultdict(list)
    for sweep in training.sweeps:
        by_signature[sweep.device, kernel.signature(sweep.problem)].append(sweep)
    return lambda device, signature: by_signature.get((device, signature), training.sweeps)


def best_single_config(training: Dataset) -> Picker:
    """One fixed order of configs for each signature, by how they did in training."""
    alike, kernel, metadata = _alike(training), get_kernel(training.metadata.kernel), training.metadata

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
        scores = standing(sweep.device, kernel.signature(sweep.problem))
        among = sweep.configs if metadata.tuner_chose else np.arange(len(scores))
        return Answer([training.configs[index] for index in among[np.argsort(-scores[among], kind="stable")[:TOP]]])

    return pick


def _neighbours_picks(training: Dataset, neighbours: Iterable[Sweep], sweep: Sweep) -> Answer:
    """The neighbours' winners. Where a tuner chose the candidates: the first neighbour's order of those it shares."""
    if not training.metadata.tuner_chose:
        return Answer([training.configs[index] for index in dict.fromkeys(near.best for near in neighbours)][:TOP])
    for near in neighbours:
        if (order := _shared_by_time(near, sweep)).size:
            return Answer([training.configs[index] for index in order[:TOP]])
    return Answer([training.configs[sweep.configs[0]]])


def _shared_by_time(near: Sweep, sweep: Sweep) -> np.ndarray:
    shared = np.isin(near.configs, sweep.configs) & np.isfinite(near.times_us)
    return near.configs[shared][near.times_us[shared].argsort(kind="stable")]


def _place(problem: Problem) -> np.ndarray:
    return np.log2(np.array([*problem.bmnk, getattr(problem, "in_channels", 1)], float))


def nearest_problem(training: Dataset) -> Picker:
    """The winners of the nearest measured problems, in log size."""
    alike, kernel = _alike(training), get_kernel(training.metadata.kernel)

    @cache
    def places(device: Device, signature: Signature) -> np.ndarray:
        return np.array([_place(sweep.problem) for sweep in alike(device, signature)]).T.copy()

    def pick(sweep: Sweep) -> Answer:
        key = sweep.device, kernel.signature(sweep.problem)
        distances = ((places(*key) - _place(sweep.problem)[:, None]) ** 2).sum(axis=0)
        return _neighbours_picks(
            training, (alike(*key)[near] for near in distances.argsort(kind="stable")[: 4 * TOP]), sweep
        )

    return pick


def grid_based(training: Dataset) -> Picker:
    """hipBLASLt's lookup, in a table of the training problems."""
    alike, kernel = _alike(training), get_kernel(training.metadata.kernel)

    @cache
    def grid(device: Device, signature: Signature, dtype: str) -> Grid[Sweep]:
        sweeps = alike(device, signature)
        own = [s for s in sweeps if s.problem.dtype == dtype and s.notes.workload != "Equality"]
        return Grid((blas_size(sweep.problem), sweep) for sweep in own or sweeps)

    def pick(sweep: Sweep) -> Answer:
        problem = sweep.problem
        found = grid(sweep.device, kernel.signature(problem), problem.dtype).lookup(
            blas_size(problem), lambda near: not training.metadata.tuner_chose or _shared_by_time(near, sweep).size > 0
        )
        return _neighbours_picks(training, [found[1]] if found else [], sweep)

    return pick


def published(picks: dict[Problem, list[Config]]) -> Picker:
    return lambda sweep: Answer(picks.get(sweep.problem, []) if sweep.notes.peers_timed else [])


def baselines(training: Dataset) -> dict[str, Picker]:
    """What a user could do without a model."""
    kernel, pickers = get_kernel(training.metadata.kernel), {}
    if kernel.has_heuristic:
        pickers["seed heuristic"] = by_heuristic(training, "seeds")
    if isinstance(kernel, Triton):
        pickers["IREE's default seeds"] = by_heuristic(training, "iree-default")
    if training.sweeps:
        if kernel.name == "hipblaslt":
            pickers["GridBased lookup"] = grid_based(training)
        pickers["best single config"] = best_single_config(training)
        pickers["nearest measured problem"] = nearest_problem(training)
    return pickers
