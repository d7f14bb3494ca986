"""Distilling a model into one tree on the sizes alone, which is small and quick enough for a compiler to embed."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from math import log
from random import Random

import numpy as np
from numba import njit

from ..collection.mixes import random_size
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..model import Model
from ..problem import Conv2d, Gemm, Problem, Traits
from ..ranking import rank
from ..trees import LANES

# The tree splits on the sizes, and on how many programs these tiles would make, which tells it of whole waves.
TILES = ((16, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
SIZES = ("batch", "m", "n", "k", "channels", "taps", "batch * m * n * k", "n * k", "batch * m")
ALIGNED_TO = 128  # the last two features: the largest power of two up to this that divides n, and the channels
MIN_EFFICIENCY = 0.7  # what a config is taken to reach where the model did not shortlist it
SAMPLES_PER_LEAF = 48
MIN_SAMPLES_PER_LEAF = 4
_DTYPES = {"f16": "bf16", "fp8": "fp8_e4m3"}


@dataclass
class Node:
    config: Config
    unsplit: Config  # for problems too small to split K as `config` does
    feature: int = -1
    threshold: int = 0  # at most this goes left
    children: tuple["Node", ...] = ()


def size_features(problem: Problem) -> list[float]:
    batch, m, n, k = problem.bmnk
    taps = 1 if isinstance(problem, Gemm) else problem.filter_h * problem.filter_w
    programs = (batch * -(-m // rows) * -(-n // columns) for rows, columns in TILES)
    alignments = (min(size & -size, ALIGNED_TO) for size in (n, k // taps))
    return [batch, m, n, k, k // taps, taps, batch * m * n * k, n * k, batch * m, *programs, *alignments]


def _samples(model: Model, kind: Traits, random: Random) -> Iterator[Problem]:
    """Random problems of a kind, over the model's training range."""
    (_, *low), (batches, *high) = model.header.smallest, model.header.largest
    dtype = _DTYPES.get(kind.dtype, kind.dtype)

    def size(least: int, most: int, aligned: bool | None) -> int:
        value = random_size(random, least, most, aligned)
        return 2 ** round(log(value, 2)) if aligned and random.random() < 0.2 else value  # real layers often are

    for _ in range(5_000_000):
        n_aligned, k_aligned = "n" not in kind.unaligned, "k" not in kind.unaligned
        problem: Problem
        if kind.op == "gemm":
            trans_a, batch = kind.layout.startswith("a.T"), size(1, batches, None) if random.random() < 0.25 else 1
            m_aligned = "m" not in kind.unaligned if trans_a else random.choice((True, None, None))
            m, n, k = map(size, low, high, (m_aligned, n_aligned, k_aligned))
            problem = Gemm(m, n, k, dtype=dtype, batch=batch, trans_a=trans_a, trans_b=kind.layout.endswith("b.T"))
        else:
            side, (r, s) = (
                size(7, 512, None),
                random.choice([(1, 1)] * 3 + [(3, 3)] * 5 + [(5, 5), (7, 7), (1, 7), (1, 3)]),
            )
            problem = Conv2d(
                batch=2 ** random.randrange(9),
                in_h=side,
                in_w=side,
                filter_h=r,
                filter_w=s,
                pad_h=r // 2,
                pad_w=s // 2,
                in_channels=size(16 if k_aligned else 3, 2560, k_aligned),
                out_channels=size(low[1], high[1], n_aligned),
                stride=random.choice((1, 1, 2)),
                dtype=dtype,
                layout=kind.layout[:4],
            )
        if problem.traits == kind and 1e6 < size_features(problem)[6] < 1e12 and not model.outside_range(problem):
            yield problem


@njit(cache=True)
def _best_cut(
    column: np.ndarray, order: np.ndarray, configs: np.ndarray, values: np.ndarray, config_count: int
) -> tuple[float, int]:
    """The most that two leaves can earn, each with its best single config, and how many samples go left."""
    earned = np.zeros(len(order) + 1)
    for backward in (False, True):
        totals, best = np.zeros(config_count), 0.0
        for step in range(len(order)):
            place = len(order) - 1 - step if backward else step
            for entry in range(configs.shape[1]):
                totals[configs[order[place], entry]] += values[order[place], entry]
                best = max(best, totals[configs[order[place], entry]])
            earned[place if backward else place + 1] += best
    most, cut = 0.0, 0
    for place in range(MIN_SAMPLES_PER_LEAF, len(order) - MIN_SAMPLES_PER_LEAF + 1):
        if earned[place] > most and column[order[place - 1]] < column[order[place]]:
            most, cut = earned[place], place
    return most, cut


def distill(model: Model, device: Device, kind: Traits, leaves: int) -> Node:
    """Grown best-first. A leaf holds the config with the highest mean log efficiency, as the model predicts it."""
    problems = list(islice(_samples(model, kind, Random(0)), leaves * SAMPLES_PER_LEAF))
    width = LANES  # as many as reach a model's trees
    configs, values = np.zeros((len(problems), width), np.int64), np.zeros((len(problems), width))
    for row, problem in enumerate(problems):
        if kind.dtype == "fp8" and device.fp8_is_fnuz:
            problem = replace(problem, dtype="fp8_e4m3fnuz")
        for place, pick in enumerate(rank(problem, device, top=width, model=model)):
            if (ratio := (pick.efficiency or 0) / MIN_EFFICIENCY) > 1:
                configs[row, place], values[row, place] = model.index[pick.config], log(ratio)
    pool = model.candidates(kind, device)
    unsplit = pool.legal & (pool.matrix[:, 5] == 1)
    if not values.any() or not unsplit.any():
        raise InputError(f"the model has no answers to distill for {kind.dtype} {kind.layout} on {device}")
    columns = np.array([size_features(problem) for problem in problems], float).T.copy()
    queue: list[tuple[float, int, Node, int, int, list[np.ndarray]]] = []
    tickets = count()

    def leaf(members: np.ndarray, spare: Config | None) -> Node:
        totals = np.bincount(configs[members].ravel(), values[members].ravel(), len(model.configs))
        if spare is None or totals[unsplit].any():
            spare = model.configs[np.where(unsplit, totals, -1).argmax()]
        node = Node(model.configs[np.where(pool.legal, totals, -1).argmax()], spare)
        orders = [members[column[members].argsort(kind="stable")] for column in columns]
        cuts = [_best_cut(*pair, configs, values, len(totals)) for pair in zip(columns, orders)]
        feature = max(range(len(cuts)), key=lambda index: cuts[index][0])
        (earned, cut), order = cuts[feature], orders[feature]
        if earned > totals.max() + 1e-6:
            threshold = _roundest(int(columns[feature, order[cut - 1]]), int(columns[feature, order[cut]]))
            heapq.heappush(
                queue, (totals.max() - earned, next(tickets), node, feature, threshold, np.split(order, [cut]))
            )
        return node

    root = leaf(np.arange(len(problems)), None)
    for _ in range(leaves - 1):
        if queue:
            _, _, node, feature, threshold, parts = heapq.heappop(queue)
            node.feature, node.threshold = feature, threshold
            node.children = tuple(leaf(part, node.unsplit) for part in parts)
    return root


def _roundest(low: int, high: int) -> int:
    """A threshold in [low, high) with many trailing zero bits: tiles and waves change at round numbers."""
    shift = (max(low - 1, 0) ^ (high - 1)).bit_length() - 1
    return (high - 1) >> max(shift, 0) << max(shift, 0)
