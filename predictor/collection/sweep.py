"""The sweep of one problem. datasets/README.md describes the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..config import Config
from ..device import Device
from ..kernels import get_kernel
from ..kernels.base import space_candidates
from ..kernels.tiling import Facts, Tiles, Tiling
from ..model import Model
from ..problem import Problem, group_hash
from ..ranking import rank

HOPELESS_SAMPLE = 0.04
LONG_US = 200
# How many leaders; GPU time and launches for each, at most; rounds. Building a graph costs more than running it.
RETIMINGS = ((128, 200, 3, 1), (64, 200, 3, 3), (12, 2000, 12, 3))


class Timer(Protocol):
    def times_us(self, indices: np.ndarray, launches: int, warm_up: bool) -> np.ndarray:
        """The mean time of so many launches of each config, in this order; NaN for one that failed."""

    def vendor_time_us(self, launches: int) -> float: ...


class Bench(Protocol):
    device: Device
    compiler: str

    def prepare(self, problem: Problem, configs: Sequence[Config]) -> None:
        """Start compiling, without waiting."""

    def timer(self, problem: Problem, configs: Sequence[Config]) -> Timer: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Result:
    problem: Problem
    configs: list[Config]
    times_us: list[float]
    vendor_time_us: float


def _random(problem: Problem) -> np.random.Generator:
    return np.random.default_rng(group_hash(problem.bmnk))


def plan(problem: Problem, device: Device, shortlist: int | None = None, model: Model | None = None) -> list[Config]:
    """The space, with the hopeless only sampled; or a model's `shortlist`, and half as many others to explore."""
    kernel, random = get_kernel("triton"), _random(problem)
    kernel.require(problem, device)
    facts, space = Facts.of(problem, device), space_candidates(kernel, problem.signature, device)
    rows = np.flatnonzero(kernel.suits(facts, space.tiles))
    optimistic_us = _optimistic_us(facts, space.tiles, device)[rows]
    hopeless = (optimistic_us > 40) & (optimistic_us > 3 * optimistic_us.min())
    if shortlist is None:
        return [space.configs[row] for row in rows[~hopeless | (random.random(len(rows)) < HOPELESS_SAMPLE)]]
    leaders = [pick.config for pick in rank(problem, device, top=shortlist, kernel="triton", model=model)]
    others = (space.configs[row] for row in random.permutation(rows[~hopeless]))
    return list(dict.fromkeys([*leaders, *others]))[: shortlist + shortlist // 2]


def _optimistic_us(facts: Facts, tiles: Tiles, device: Device) -> np.ndarray:
    """The largest of the arithmetic, L2 and memory times. The rates are an H100's, scaled by the device's peaks."""
    tiling = Tiling(facts, tiles._replace(split_k=1))
    padded_macs = tiling.programs * tiling.steps * tiles.block_m * tiles.block_n * tiles.block_k
    work = padded_macs * facts.in_bytes * 989.4 / device.tflops["f16"]
    l2_us = work * (1 / tiles.block_m + 1 / tiles.block_n) / 8e6
    return np.maximum(np.maximum(work / 8e8, l2_us), facts.memory_us * 3.35 / 3)


def measure(bench: Bench, problem: Problem, configs: list[Config]) -> Result:
    """Time everything once, and then ever fewer leaders ever more carefully."""
    timer, random = bench.timer(problem, configs), _random(problem)
    times = np.full(len(configs), np.nan)

    def retime(indices: np.ndarray, launches: int, rounds: int = 1, warm_up: bool = True) -> None:
        order = np.concatenate([random.permutation(indices) for _ in range(rounds)])
        measured = timer.times_us(order, launches, warm_up)[order.argsort(kind="stable")]
        times[np.sort(indices)] = np.median(measured.reshape(-1, rounds), axis=1)

    retime(np.arange(len(configs)), 1, warm_up=False)
    if np.isnan(times).all():
        return Result(problem, configs, times.tolist(), np.nan)
    best_us = max(float(np.nanmin(times)), 1.0)

    def launches(budget_us: float, most: int) -> int:
        return int(np.clip(budget_us // best_us, 1, most))

    margin = 1.25 if best_us > LONG_US else 2
    for leaders, budget_us, most, rounds in RETIMINGS:
        indices = times.argsort()[:leaders]
        retime(indices[times[indices] <= margin * np.nanmin(times)], launches(budget_us, most), rounds)
    return Result(problem, configs, times.tolist(), timer.vendor_time_us(launches(2000, 12)))
