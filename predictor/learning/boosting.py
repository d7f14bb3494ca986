"""Fitting LightGBM to the order of configs within each problem, and reading its trees back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
from scipy.special import expit
from tqdm import tqdm

from ..trees import BINS, LEAF, Trees, binned

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from scores to gradients and hessians


@dataclass(frozen=True)
class Recipe:
    trees: int = 500
    leaves: int = 63  # at most `trees.LEAF`
    learning_rate: float = 0.06
    min_rows_per_leaf: int = 40
    feature_fraction: float = 0.5
    shortlist_size: int = 80
    other_rows: int = 12  # sampled from outside the shortlist, so that users' own candidates rank sensibly too
    calibration_batches: int = 15_000


class Rows(NamedTuple):
    """One problem's part of the training table."""

    shape: np.ndarray
    features: np.ndarray  # a column for each config
    merit: np.ndarray


def stacked(rows: list[Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features by rows, the merits, and how many rows each problem has."""
    shapes, features, merits = zip(*rows)
    sizes = np.array([len(merit) for merit in merits])
    return np.vstack([np.repeat(np.array(shapes).T, sizes, axis=1), np.hstack(features)]), np.concatenate(merits), sizes


def bin_edges(columns: np.ndarray) -> np.ndarray:
    """For each feature, edges halfway between values that occur, with about as many rows in each bin."""
    edges = np.full((len(columns), BINS), np.inf, np.float32)
    for feature, column in enumerate(columns):
        values, counts = np.unique(column, return_counts=True)
        cuts = np.arange(len(values) - 1)
        if len(values) > BINS:
            # A value that very many rows share takes one bin, not the room of many.
            mass = np.cumsum(np.minimum(counts, counts.sum() / BINS))
            cuts = np.intersect1d(cuts, np.searchsorted(mass, mass[-1] * np.arange(1, BINS) / BINS))
        edges[feature, : len(cuts)] = (values[cuts].astype(np.float64) + values[cuts + 1]) / 2
    return edges


def to_bins(edges: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return binned(edges, np.arange(len(columns)), np.empty(0, np.float32), columns)


def _order_loss(merit: np.ndarray, sizes: np.ndarray) -> Loss:
    """Least squares with each problem's mean error removed, since only the order within it matters."""
    starts, weights = np.cumsum(sizes) - sizes, 0.03 + merit**4  # the near-winners matter most
    totals = np.add.reduceat(weights, starts)

    def loss(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (scores - merit) * weights
        return errors - np.repeat(np.add.reduceat(errors, starts) / totals, sizes) * weights, weights

    return loss


def _agreement_loss(merit: np.ndarray) -> Loss:
    """Cross-entropy. Few candidates agree with the winner, so the odds start low."""

    def loss(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = expit(scores - 2.5)
        return chances - merit, chances * (1 - chances) + 1e-3

    return loss


def fit_booster(
    bins: np.ndarray, merit: np.ndarray, sizes: np.ndarray, winners_only: bool, recipe: Recipe, seed: int,
    progress: bool, earlier_scores: np.ndarray | float = 0.0,
) -> lgb.Booster:  # fmt: skip
    """The rows of a problem are adjacent, and `sizes` counts them. The trees add to `earlier_scores`."""
    merit = merit.astype(np.float32)
    loss = _agreement_loss(merit) if winners_only else _order_loss(merit, sizes)

    def objective(scores: np.ndarray, _: lgb.Dataset) -> tuple[np.ndarray, np.ndarray]:
        return loss(scores.astype(np.float32) + earlier_scores)

    parameters = {
        "objective": objective,
        "num_leaves": recipe.leaves,
        "learning_rate": recipe.learning_rate,
        "min_data_in_leaf": min(recipe.min_rows_per_leaf, max(2, len(merit) // 200)),
        "lambda_l2": 5 if winners_only else 1,
        "feature_fraction": recipe.feature_fraction,
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
        "metric": "none",
    }
    with tqdm(total=recipe.trees, desc="trees", disable=not progress, mininterval=1, leave=False) as bar:

        def advance(_: Any) -> None:
            bar.update()

        return lgb.train(parameters, lgb.Dataset(bins, merit), recipe.trees, callbacks=[advance])


def read_trees(booster: lgb.Booster, edges: np.ndarray, leaves: int) -> Trees:
    grown = booster.dump_model()["tree_info"]
    splits, values = np.empty((len(grown), leaves - 1, 4), np.uint8), np.zeros((len(grown), leaves), np.float32)
    splits[:] = 0, 0, LEAF, LEAF  # a tree without a split still has a root

    def visit(tree: int, node: dict[str, Any]) -> int:
        if "split_index" not in node:
            values[tree, node.get("leaf_index", 0)] = node["leaf_value"]
            return LEAF + node.get("leaf_index", 0)
        children = visit(tree, node["left_child"]), visit(tree, node["right_child"])
        splits[tree, node["split_index"]] = node["split_feature"], int(node["threshold"]), *children
        return node["split_index"]

    for tree, info in enumerate(grown):
        visit(tree, info["tree_structure"])
    return Trees(edges, splits, values)
