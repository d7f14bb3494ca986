"""Distilling a model into one tree on the sizes alone, which is small and quick enough for a compiler to embed."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from math import log

import numpy as np

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...limits import Where
from ...model.file import scorer_of
from ...model.model import Model
from ...problem import AnyProblem

MIN_EFFICIENCY = 0.7  # what a config is taken to reach where the model did not shortlist it
SAMPLES_PER_LEAF = 48
MIN_SAMPLES_PER_LEAF = 4
CONTENDERS = 128  # a node's best configs, among which its children's are sought


@dataclass
class Node:
    config: Config
    unsplit: Config  # for problems too small to split K as `config` does
    feature: int = -1
    threshold: float = 0  # at most this goes left
    children: tuple["Node", ...] = ()


def _best_cut(column: np.ndarray, earnings: np.ndarray) -> tuple[float, int]:
    """The most that two leaves can earn, each with its best single config, and how many samples go left.

    The samples are in the rising order of `column`, and `earnings` has a row for each, with a column for each config.
    """
    cuts = np.flatnonzero(np.diff(column)) + 1
    cuts = cuts[(cuts >= MIN_SAMPLES_PER_LEAF) & (cuts <= len(column) - MIN_SAMPLES_PER_LEAF)]
    if not len(cuts):
        return 0.0, 0
    running = earnings.cumsum(axis=0)
    left = running[cuts - 1]
    earned = left.max(axis=1) + (running[-1] - left).max(axis=1)
    return earned.max(), cuts[earned.argmax()]


def _earnings(model: Model, device: Device, problems: Sequence[AnyProblem], where: Where | None) -> np.ndarray:
    """[problem, config of the model]: the log of its predicted efficiency over MIN_EFFICIENCY."""
    scorer = scorer_of(model.lent_to(device))
    earnings = np.zeros((len(problems), len(model.configs)), np.float32)
    for earned, problem in zip(earnings, problems):
        own = scorer.own_candidates(model.family.signature(problem), device)
        rows = own.rows[own.passing(where, {}, model.family.config_defaults())] if where else own.rows
        numbers = scorer.numbers(problem, device)
        rows = scorer.shortlist(numbers, own, rows)
        scores = scorer.scores(scorer.features(numbers, own, rows))
        earned[own.indices[rows]] = np.maximum(scores - scores.max(initial=-np.inf) - log(MIN_EFFICIENCY), 0)
    return earnings


def distill(
    model: Model, device: Device, problems: Sequence[AnyProblem], sizes: np.ndarray, where: Where | None, leaves: int
) -> Node:
    """Grown best-first on `sizes`, which has a row for each problem. A leaf holds the config that earns most."""
    earnings = _earnings(model, device, problems, where)
    useful = np.flatnonzero(earnings.any(axis=0))
    if not len(useful):
        raise InputError(f"the model has no answers to distill on {device}, within its limits")
    earnings, configs, columns = earnings[:, useful], [model.configs[index] for index in useful], sizes.T.copy()
    unsplit = np.array([config.split_k == 1 for config in configs])
    queue: list[tuple[float, int, Node, int, float, list[np.ndarray]]] = []
    tickets = count()

    def leaf(samples: np.ndarray, spare: Config | None) -> Node:
        totals = earnings[samples].sum(axis=0, dtype=float)
        if spare is None or totals[unsplit].any():
            spare = configs[np.where(unsplit, totals, -1).argmax()]
        node = Node(configs[totals.argmax()], spare)
        contenders = earnings[np.ix_(samples, totals.argsort()[-CONTENDERS:])].astype(float)
        orders = [column[samples].argsort(kind="stable") for column in columns]
        cuts = [_best_cut(column[samples[order]], contenders[order]) for column, order in zip(columns, orders)]
        feature = max(range(len(cuts)), key=lambda index: cuts[index][0])
        (earned, cut), order = cuts[feature], samples[orders[feature]]
        if earned > totals.max() + 1e-6:
            threshold = _roundest(*columns[feature, order[cut - 1 : cut + 1]].tolist())
            parts = np.split(order, [cut])
            heapq.heappush(queue, (totals.max() - earned, next(tickets), node, feature, threshold, parts))
        return node

    root = leaf(np.arange(len(problems)), None)
    for _ in range(leaves - 1):
        if queue:
            _, _, node, feature, threshold, parts = heapq.heappop(queue)
            node.feature, node.threshold = feature, threshold
            node.children = tuple(leaf(part, node.unsplit) for part in parts)
    return root


def _roundest(least: float, most: float) -> float:
    """A threshold in [least, most) with many trailing zero bits: tiles and waves change at round numbers."""
    low, high = int(least), int(most)
    if (low, high) != (least, most) or low < 0:
        return least
    shift = (max(low - 1, 0) ^ (high - 1)).bit_length() - 1
    return (high - 1) >> max(shift, 0) << max(shift, 0)
