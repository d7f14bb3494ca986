"""The sweep of one problem. datasets/README.md describes the method."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ...config import Config
from ...device import Device
from ...families import LAUNCHABLE
from ...families.tiled import space_candidates
from ...families.tiling import Facts
from ...families.vendor import VENDOR, WithVendor
from ...model.model import Model
from ...problem import Problem, group_hash
from ...ranking import rank

HOPELESS_SAMPLE = 0.04
LONG_US = 200
# How many leaders; GPU time and launches for each, at most; rounds. Building a graph costs more than running it.
RETIMINGS = ((128, 200, 3, 1), (64, 200, 3, 3), (12, 2000, 12, 3))


class Job(NamedTuple):
    kernel: str
    problem: Problem
    configs: list[Config]


class Timer(Protocol):
    def times_us(self, indices: np.ndarray, launches: int, warm_up: bool) -> np.ndarray:
        """The mean time of so many launches of each config, in this order; NaN for one that failed.

        The index after the last config's is the vendor library.
        """


class Bench(Protocol):
    device: Device
    compiler: str

    def prepare(self, job: Job) -> None:
        """Start compiling, without waiting."""

    def timer(self, job: Job) -> Timer: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Result:
    problem: Problem
    configs: list[Config]
    times_us: list[float]
    vendor_time_us: float


def _random(problem: Problem) -> np.random.Generator:
    return np.random.default_rng(group_hash(problem.bmnk))


def plan(
    problem: Problem, device: Device, kernel: str = "triton", shortlist: int | None = None, model: Model | None = None
) -> Job:
    """The space, with the hopeless only sampled; or a model's `shortlist`, and half as many others to explore."""
    ours, random = LAUNCHABLE[kernel], _random(problem)
    ours.require(problem, device)
    facts, space = Facts.of(problem, device), space_candidates(ours, ours.signature(problem), device)
    tiles = ours.tiles(space)
    # The vendor library is timed in any case.
    rows = np.flatnonzero(ours.suits(facts, tiles) & (tiles.knobs.get("vendor", 0) == 0))
    hopeless = ours.hopeless(facts, tiles, rows)
    if shortlist is None:
        kept = rows[~hopeless | (random.random(len(rows)) < HOPELESS_SAMPLE)]
        return Job(kernel, problem, [space.configs[row] for row in kept])
    picks = rank(problem, device, top=shortlist, kernel=kernel, model=model)
    leaders = [pick.config for pick in picks if pick.config != VENDOR]
    others = (space.configs[row] for row in random.permutation(rows[~hopeless]))
    return Job(kernel, problem, list(dict.fromkeys([*leaders, *others]))[: shortlist + shortlist // 2])


def measure(bench: Bench, job: Job) -> Result:
    """Time everything once, and then ever fewer leaders ever more carefully.

    The vendor library runs among the last of them, since a GPU's clock changes with its load.
    """
    timer, random, vendor = bench.timer(job), _random(job.problem), len(job.configs)
    times = np.full(vendor + 1, np.nan)

    def retime(indices: np.ndarray, launches: int, rounds: int = 1, warm_up: bool = True) -> None:
        order = np.concatenate([random.permutation(indices) for _ in range(rounds)])
        measured = timer.times_us(order, launches, warm_up)[order.argsort(kind="stable")]
        times[np.sort(indices)] = np.median(measured.reshape(-1, rounds), axis=1)

    retime(np.arange(vendor), 1, warm_up=False)
    if not np.isnan(times).all():
        best_us = max(float(np.nanmin(times)), 1.0)
        margin = 1.25 if best_us > LONG_US else 2
        for turn, (leaders, budget_us, most, rounds) in enumerate(RETIMINGS, 1):
            indices = times.argsort()[:leaders]
            indices = indices[times[indices] <= margin * np.nanmin(times)]
            launches = int(np.clip(budget_us // best_us, 1, most))
            retime(np.append(indices, vendor) if turn == len(RETIMINGS) else indices, launches, rounds)
    configs = [*job.configs, VENDOR] if isinstance(LAUNCHABLE[job.kernel], WithVendor) else job.configs
    return Result(job.problem, configs, times[: len(configs)].tolist(), float(times[vendor]))
