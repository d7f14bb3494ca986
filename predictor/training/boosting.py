"""Fitting LightGBM to what earlier scores get wrong within each problem, and reading its trees back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np

from ..data.labels import Timings, Winners
from ..model.compiled import tree_loop
from ..model.scorer import KEPT
from ..model.trees import Trees

RIDGE = 10  # on the weighted sum of features that boosting starts from
RIDGE_OF_THE_BASE = 0.3  # on the change to the scale of an adapted model's inherited trees
FIRST_LEAVES = 63  # at most, where later trees follow. The first trees score the whole shortlist, so they cost most


@dataclass(frozen=True)
class Boosting:
    first_trees: int  # on all the rows. They thin the shortlist
    later_trees: int  # on those that the first rank high, which is where the mistakes that matter are
    leaves: int
    learning_rate: float
    min_rows_per_leaf: int = 30
    feature_share: float = 0.3  # that each tree may split on
    is_smooth: bool = False  # thresholds are drawn at random, which fits few problems less closely and others better


class Rows(NamedTuple):
    """Some configs of each of some problems, a problem's one after another."""

    features: np.ndarray  # [row, feature]
    scores: np.ndarray  # before the trees that are to be fitted
    inherited: np.ndarray  # the part of those that a base's trees gave
    targets: np.ndarray
    emphasis: np.ndarray  # its weight in the loss
    is_extra: np.ndarray  # it is not on the shortlist, but teaches how users' own candidates rank
    problems: np.ndarray  # the number of each row's

    def only(self, chosen: np.ndarray) -> "Rows":
        return Rows._make(column[chosen] for column in self)

    @property
    def sizes(self) -> np.ndarray:
        """How many rows each problem has."""
        return np.diff(np.flatnonzero(np.r_[True, np.diff(self.problems) != 0, True]))

    def of_each_problem(self) -> Iterator[slice]:
        ends = np.cumsum(self.sizes)
        return map(slice, ends - self.sizes, ends)


class Fit(NamedTuple):
    """What is to be added to the scores."""

    trees: Trees
    of_inherited: float  # negative where a base is too sure of itself on this data
    gains: np.ndarray  # of each feature

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.of_inherited * rows.inherited + tree_loop(self.trees)(rows.features.T.copy(), len(rows.scores))

    def added_to(self, inherited: Trees, share: float) -> Trees:
        return inherited.times(1 + share * self.of_inherited).plus(self.trees.times(share))


def boost(rows: Rows, labels: Timings | Winners, settings: Boosting, seed: int, advance: Callable[[], object]) -> Fit:
    """`advance` is called after each tree."""
    weights, of_inherited = np.zeros(rows.features.shape[1], np.float32), 0.0
    if isinstance(labels, Timings):
        weights, of_inherited = _best_weights(rows, labels)
        rows = rows._replace(scores=rows.scores + rows.features @ weights + of_inherited * rows.inherited)
    first = replace(settings, leaves=min(settings.leaves, FIRST_LEAVES)) if settings.later_trees else settings
    booster = _fit(rows, labels, first, settings.first_trees, seed, advance)
    trees, gains = _read(booster, weights, thins=True), booster.feature_importance("gain")
    if settings.later_trees:
        rows = rows._replace(scores=rows.scores + booster.predict(rows.features, num_threads=1))
        booster = _fit(_contenders(rows), labels, settings, settings.later_trees, seed, advance)
        trees, gains = trees.plus(_read(booster, 0 * weights, thins=False)), gains + booster.feature_importance("gain")
    return Fit(trees, of_inherited, gains)


def _best_weights(rows: Rows, labels: Timings) -> tuple[np.ndarray, float]:
    """Of the features and of the inherited scores. Trees follow a smooth trend only in many small steps."""
    wanted, emphasis, count = labels.wanted(rows.targets), rows.emphasis, rows.features.shape[1]
    products = np.zeros((count + 2, count + 2))
    for part in rows.of_each_problem():
        columns = np.c_[rows.features[part], rows.inherited[part], wanted[part] - rows.scores[part]].astype(float)
        columns -= emphasis[part] @ columns / emphasis[part].sum()  # only the order within a problem matters
        products += (columns.T * emphasis[part]) @ columns
    weights = np.linalg.solve(products[:-1, :-1] + np.diag([RIDGE] * count + [RIDGE_OF_THE_BASE]), products[:-1, -1])
    return weights[:-1].astype(np.float32), float(weights[-1])


def _contenders(rows: Rows) -> Rows:
    """Each problem's highest scores, its two best configs, and a few extra rows."""
    chosen = np.zeros(len(rows.targets), bool)
    for part in rows.of_each_problem():
        chosen[part][(-rows.scores[part]).argsort(kind="stable")[:KEPT]] = True
        chosen[part][(-rows.targets[part]).argsort(kind="stable")[:2]] = True
    return rows.only(chosen | (rows.is_extra & (np.arange(len(chosen)) % 2 == 0)))


def _fit(
    rows: Rows, labels: Timings | Winners, settings: Boosting, trees: int, seed: int, advance: Callable[[], object]
) -> lgb.Booster:
    loss = labels.loss(rows.targets, rows.emphasis, rows.sizes)
    parameters = {
        "objective": lambda scores, _: loss((scores + rows.scores).astype(np.float32)),
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": min(settings.min_rows_per_leaf, max(2, len(rows.targets) // 200)),
        "lambda_l2": 5,
        "feature_fraction": settings.feature_share,
        "extra_trees": settings.is_smooth,
        "max_bin": 63,  # finer bins gain nothing, and make each pick slower
        "min_data_in_bin": 1,
        "use_missing": False,
        "feature_pre_filter": False,
        # LightGBM's threads spin while they wait for each other, which makes a busy machine 100 times slower.
        "num_threads": 1,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
        "metric": "none",
    }

    def after_each_tree(_: Any) -> None:
        advance()

    return lgb.train(parameters, lgb.Dataset(rows.features, rows.targets), trees, callbacks=[after_each_tree])


def _read(booster: lgb.Booster, weights: np.ndarray, thins: bool) -> Trees:
    nodes: list[tuple[int, int, int]] = []
    thresholds: list[float] = []
    values: list[float] = []

    def add(node: dict[str, Any]) -> int:
        own = len(nodes)
        nodes.append((0, own, own))
        thresholds.append(node.get("threshold", 0))
        values.append(node.get("leaf_value", 0))
        if "split_feature" in node:
            nodes[own] = node["split_feature"], add(node["left_child"]), add(node["right_child"])
        return own

    roots = [add(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
    # Rounded down, a threshold parts float32 features exactly as it did before.
    rounded = np.array(thresholds, np.float32)
    rounded = np.where(rounded > np.array(thresholds), np.nextafter(rounded, np.float32(-np.inf)), rounded)
    short_values = np.array(values, np.float16).astype(np.float32)  # as good, and they compress to half
    return Trees(
        np.array(roots, np.int32), np.array(nodes, np.int32), rounded, short_values, weights, thins * len(roots)
    )
