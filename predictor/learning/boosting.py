"""Fitting LightGBM to what earlier scores get wrong within each problem, and reading its trees back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np

from ..data.labels import Timings, Winners
from ..model.trees import Trees
from ..progress import showing_progress


@dataclass(frozen=True)
class Boosting:
    trees: int
    leaves: int
    learning_rate: float
    min_rows_per_leaf: int
    max_depth: int = -1  # no limit
    l2: float = 1


class Lesson(NamedTuple):
    """Some configs of one problem, for the trees to learn from."""

    features: np.ndarray  # [feature, config]
    scores: np.ndarray  # before the trees
    targets: np.ndarray


def fit_booster(
    lessons: Sequence[Lesson], labels: Timings | Winners, settings: Boosting, seed: int, progress: bool
) -> lgb.Booster:
    features, earlier_scores, targets = map(np.hstack, zip(*lessons))
    loss = labels.loss(targets.astype(np.float32), np.array([len(lesson.targets) for lesson in lessons]))
    parameters = {
        "objective": lambda scores, _: loss((scores + earlier_scores).astype(np.float32)),
        "num_leaves": settings.leaves,
        "max_depth": settings.max_depth,
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": min(settings.min_rows_per_leaf, max(2, len(targets) // 200)),
        "lambda_l2": settings.l2,
        "feature_fraction": 0.5,
        "max_bin": 127,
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
    with showing_progress("trees", settings.trees, progress) as step:

        def advance(_: Any) -> None:
            step()

        return lgb.train(parameters, lgb.Dataset(features.T, targets), settings.trees, callbacks=[advance])


def read_trees(booster: lgb.Booster) -> Trees:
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
    return Trees(np.array(roots, np.int32), np.array(nodes, np.int32), rounded, np.array(values, np.float32))
