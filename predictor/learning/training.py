"""From a dataset to a model."""

from collections import defaultdict
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy import sparse

from .. import __version__, features
from ..dataset import Dataset
from ..errors import InputError
from ..kernels import get_kernel
from ..kernels.base import Pool
from ..model import Header, Model
from ..problem import Traits, whole_number
from ..shortlist import shortlist
from .boosting import Recipe, bin_edges, fit_booster, read_trees, to_bins
from .forest import grow_forest
from .targets import merit_matrix, merits

MIN_PROBLEMS = 10
CROSS_FITS = 4
QUICK = Recipe(trees=200, learning_rate=0.15, shortlist_size=32, other_rows=8)


def check_trainable(dataset: Dataset) -> None:
    cases = [sweep.case for sweep in dataset.sweeps]
    if len(cases) < MIN_PROBLEMS:
        raise InputError(f"too few problems to train on: {len(cases)} have a result, and {MIN_PROBLEMS} are needed")
    for what, values in (("op", {c.problem.op for c in cases}), ("arch", {c.device.arch for c in cases})):
        if len(values) > 1:
            raise InputError(f"a model serves one {what}, but the data has {' and '.join(sorted(values))}")


def train(dataset: Dataset, *, seed: int = 0, quick: bool = False, progress: bool = False) -> Model:
    """A model of all the dataset's problems. The same data and seed give the same model."""
    return fit(dataset, QUICK if quick else Recipe(), whole_number("seed", seed, least=0), progress)


def fit(dataset: Dataset, recipe: Recipe, seed: int = 0, progress: bool = False) -> Model:
    dataset = dataset.usable()
    check_trainable(dataset)
    dataset, spaces = _with_candidates(dataset)
    cases = [sweep.case for sweep in dataset.sweeps]
    facts = [features.describe(case.problem, case.device) for case in cases]
    shapes = np.array([features.of_shape(one) for one in facts])
    groups = np.array([dataset.group(case.problem) for case in cases], np.uint32)
    votes = merit_matrix(dataset, floor=0.3).power(2)

    rows = _training_rows(dataset, spaces, shapes, votes, groups, recipe, seed)
    columns = _feature_columns(dataset, facts, shapes, [configs for configs, _ in rows])
    merit = np.concatenate([merit for _, merit in rows])
    edges = bin_edges(columns)
    sizes = np.array([len(configs) for configs, _ in rows])
    weights = np.ones(len(merit)) if dataset.stamp.winners_only else 0.1 + merit
    booster = fit_booster(to_bins(edges, columns), merit, sizes[sizes > 0], weights, recipe, seed, progress)

    names, gains = features.names(dataset.knobs), booster.feature_importance("gain")
    dimensions = np.array([case.problem.bmnk for case in cases], dtype=object)
    header = Header(
        kernel=dataset.stamp.kernel,
        op=cases[0].problem.op,
        arch=cases[0].device.arch,
        devices=dataset.device_names,
        features=names,
        shortlist_features=list(features.SHAPE_FEATURES),
        shortlist_size=recipe.shortlist_size,
        knobs=dataset.knobs,
        smallest=dimensions.min(axis=0).tolist(),
        largest=dimensions.max(axis=0).tolist(),
        winners_only=dataset.stamp.winners_only,
        importance={name: round(float(gain / gains.sum()), 5) for name, gain in zip(names, gains) if gain},
        provenance={
            "datasets": [Path(source).name for source in dataset.sources],
            "problems": len(cases),
            "compiler": dataset.stamp.compiler,
            "credit": dataset.stamp.credit,
            "seed": seed,
            "recipe": asdict(recipe),
            "tile-predictor": __version__,
            "lightgbm": version("lightgbm"),
        },
    )
    trees = read_trees(booster, edges, recipe.leaves)
    return Model(header, dataset.configs, spaces, grow_forest(shapes, votes, seed), trees, np.unique(groups))


def _with_candidates(dataset: Dataset) -> tuple[Dataset, dict[Traits, list[int]]]:
    """The dataset with its configs renumbered, generally good ones first, and the candidates of each kind of problem.

    Configs that no problem here tried are dropped, so that nothing of held-out problems reaches the model.
    """
    tried = np.unique(np.concatenate([sweep.configs for sweep in dataset.sweeps]))
    totals = merit_matrix(dataset, floor=0.0).sum(axis=0)
    order = sorted(tried, key=lambda old: (-round(totals[old], 6), sorted(dataset.configs[old].as_dict().items())))
    renumbered = np.zeros(len(dataset.configs), np.int64)
    renumbered[order] = np.arange(len(order))
    kernel, sweeps = get_kernel(dataset.stamp.kernel), []
    spaces: dict[Traits, np.ndarray] = defaultdict(lambda: np.zeros(len(order), bool))
    for sweep in dataset.sweeps:
        new = renumbered[sweep.configs]
        ran = sweep.in_space & (np.isfinite(sweep.times_us) | dataset.stamp.winners_only)
        spaces[kernel.traits(sweep.case.problem)][new[ran]] = True
        by = new.argsort()
        sweeps.append(
            replace(
                sweep,
                configs=new[by],
                times_us=sweep.times_us[by],
                in_space=sweep.in_space[by],
                skipped=sweep.skipped[by],
            )
        )
    renamed = replace(dataset, configs=[dataset.configs[old] for old in order], sweeps=sweeps)
    return renamed, {traits: np.flatnonzero(members).tolist() for traits, members in sorted(spaces.items())}


def _training_rows(
    dataset: Dataset, spaces: dict[Traits, list[int]], shapes: np.ndarray, votes: sparse.csr_array,
    groups: np.ndarray, recipe: Recipe, seed: int,
) -> list[tuple[np.ndarray, np.ndarray]]:  # fmt: skip
    """For each problem, configs and their merits: the shortlist that it would get as a stranger, and a few others."""
    random, kernel = np.random.default_rng(seed), get_kernel(dataset.stamp.kernel)
    folds = np.unique(groups, return_inverse=True)[1] % CROSS_FITS
    if not folds.any():  # a single layer: its problems stand in for strangers
        folds = np.arange(len(groups)) % CROSS_FITS
    forests = [grow_forest(shapes[folds != fold], votes[folds != fold], seed) for fold in range(CROSS_FITS)]
    every_feature, rows = np.arange(shapes.shape[1]), []
    for sweep, shape, fold in zip(dataset.sweeps, shapes, folds):
        configs, merit = merits(dataset, sweep)
        known = np.zeros(len(dataset.configs), bool)
        known[spaces[kernel.traits(sweep.case.problem)] if dataset.stamp.winners_only else configs] = True
        listed = shortlist(forests[fold], every_feature, shape, known, recipe.shortlist_size)
        known[listed] = False
        others = random.permutation(np.flatnonzero(known))[: recipe.other_rows]
        chosen = np.concatenate([listed, others])
        rows.append((chosen, merit[np.searchsorted(configs, chosen)]))
    return rows


def _feature_columns(
    dataset: Dataset, facts: list[np.ndarray], shapes: np.ndarray, rows: list[np.ndarray]
) -> np.ndarray:
    """Features by rows, from the same functions that prediction calls."""
    kernel = get_kernel(dataset.stamp.kernel)
    keys = [(kernel.traits(sweep.case.problem), sweep.case.device) for sweep in dataset.sweeps]
    used = defaultdict(list)
    for key, configs in zip(keys, rows):
        used[key].append(configs)
    pools = {
        key: Pool(kernel, *key, dataset.configs, dataset.knobs, np.unique(np.concatenate(parts)))
        for key, parts in used.items()
    }
    blocks = [features.of_configs(one, pools[key].matrix, configs) for one, key, configs in zip(facts, keys, rows)]
    return np.vstack([np.repeat(shapes.T, [len(configs) for configs in rows], axis=1), np.hstack(blocks)])
