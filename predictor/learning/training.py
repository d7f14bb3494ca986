"""From a dataset to a model."""

from collections import defaultdict
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .. import __version__, features
from ..calibration import all_features, all_names
from ..dataset import Dataset
from ..errors import InputError
from ..kernels import get_kernel
from ..kernels.base import Pool
from ..model import Header, Model
from ..problem import Traits, whole_number
from ..ranking import ModelLike, opened
from ..shortlist import Forest, shortlist
from .adapting import adapt
from .boosting import Recipe, Rows, bin_edges, fit_booster, read_trees, stacked, to_bins
from .budget import FLOOR, greedy_order
from .calibrating import fit_network
from .forest import grow_forest
from .targets import merit_matrix, merits

MIN_PROBLEMS = 10
CROSS_FITS = 4
BUDGET_ORDER = 256  # how many of each kind's candidates are ordered for `max_configs`
QUICK = Recipe(trees=200, learning_rate=0.15, shortlist_size=32, other_rows=8, calibration_batches=3000)
WINNERS = Recipe(trees=400, leaves=127, learning_rate=0.04, shortlist_size=48, other_rows=4)  # the trees work alone


def _check_trainable(dataset: Dataset) -> None:
    cases = [sweep.case for sweep in dataset.sweeps]
    if len(cases) < MIN_PROBLEMS:
        raise InputError(f"too few problems to train on: {len(cases)} have a result, and {MIN_PROBLEMS} are needed")
    for what, values in (("op", {c.problem.op for c in cases}), ("arch", {c.device.arch for c in cases})):
        if len(values) > 1:
            raise InputError(f"a model serves one {what}, but the data has {' and '.join(sorted(values))}")


def train(
    dataset: Dataset, *, seed: int = 0, quick: bool = False, max_configs: int | None = None,
    base: ModelLike | None = None, progress: bool = False,
) -> Model:  # fmt: skip
    """A model of all the dataset's problems. The same data and seed give the same model.

    `max_configs` holds it to the best set of so many configs. `base` is a model to adapt, in place of a new one.
    """
    dataset, seed = dataset.usable(), whole_number("seed", seed, least=0)
    _check_trainable(dataset)
    if (base := opened(base)) is not None:
        if max_configs is not None:
            raise InputError("an adapted model keeps its base's configs: limit them when you predict")
        return adapt(base, dataset, seed, progress)
    if max_configs is not None:
        dataset = _within_budget(dataset, whole_number("max_configs", max_configs))
        _check_trainable(dataset)
    return _fit(dataset, QUICK if quick else WINNERS if dataset.stamp.winners_only else Recipe(), seed, progress)


def _within_budget(dataset: Dataset, count: int) -> Dataset:
    members = np.unique(np.concatenate([sweep.configs[sweep.in_space] for sweep in dataset.sweeps]))
    best = greedy_order(merit_matrix(dataset, FLOOR), members, dataset.matrix[:, 5] > 1, count)[:count]
    sweeps = (sweep.only(np.isin(sweep.configs, best)) for sweep in dataset.sweeps)
    return dataset.subset(sweep for sweep in sweeps if len(sweep.configs)).usable()


def _fit(dataset: Dataset, recipe: Recipe, seed: int, progress: bool) -> Model:
    dataset, spaces = _with_candidates(dataset)
    cases = [sweep.case for sweep in dataset.sweeps]
    facts = [features.describe(case.problem, case.device) for case in cases]
    shapes = np.array([features.of_shape(one) for one in facts])
    groups = np.array([dataset.group(case.problem) for case in cases], np.uint32)
    votes = merit_matrix(dataset, floor=0.3).power(2 if dataset.stamp.winners_only else 4)
    kinds = [list(spaces).index(get_kernel(dataset.stamp.kernel).traits(case.problem)) for case in cases]
    pools = _pools(dataset)
    network = fit_network(dataset, facts, pools, kinds, recipe.calibration_batches, seed, progress)
    every_feature = np.arange(len(all_names(dataset.knobs)))

    # Each problem gets the shortlist that it would get as a stranger.
    folds = np.unique(groups, return_inverse=True)[1] % CROSS_FITS
    if not folds.any():  # a single layer: its problems stand in for strangers
        folds = np.arange(len(groups)) % CROSS_FITS
    rows, random = [], np.random.default_rng(seed)
    for fold in tqdm(np.unique(folds), "features", disable=not progress, leave=False):
        forest = grow_forest(shapes[folds != fold], votes[folds != fold], seed)
        for index in np.flatnonzero(folds == fold):
            configs, merit = merits(dataset, dataset.sweeps[index])
            if dataset.stamp.winners_only:
                configs = np.array(list(spaces.values())[kinds[index]])
                merit = merit[configs]
            chosen = _choose_rows(dataset, configs, forest, shapes[index], recipe, random)
            columns = all_features(
                facts[index], shapes[index], pools[index].matrix, configs[chosen], network, every_feature
            )
            rows.append(Rows(shapes[index], columns, merit[chosen]))
    columns, merit, sizes = stacked(rows)
    edges = bin_edges(columns)
    booster = fit_booster(to_bins(edges, columns), merit, sizes, dataset.stamp.winners_only, recipe, seed, progress)

    header = _header(dataset, recipe, seed, booster.feature_importance("gain"))
    trees = read_trees(booster, edges, recipe.leaves)
    cover, splits_k = merit_matrix(dataset, FLOOR), dataset.matrix[:, 5] > 1
    for number, (traits, members) in enumerate(spaces.items()):
        spaces[traits] = greedy_order(cover[np.array(kinds) == number], np.array(members, int), splits_k, BUDGET_ORDER)
    return Model(header, dataset.configs, spaces, grow_forest(shapes, votes, seed), network, trees, np.unique(groups))


def _header(dataset: Dataset, recipe: Recipe, seed: int, gains: np.ndarray) -> Header:
    cases, names = [sweep.case for sweep in dataset.sweeps], all_names(dataset.knobs)
    dimensions = np.array([case.problem.bmnk for case in cases], dtype=object)
    return Header(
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
        sweeps.append(replace(sweep, configs=new).only(new.argsort()))
    renamed = replace(dataset, configs=[dataset.configs[old] for old in order], sweeps=sweeps)
    return renamed, {traits: np.flatnonzero(members).tolist() for traits, members in sorted(spaces.items())}


def _pools(dataset: Dataset) -> list[Pool]:
    """For each sweep, the pool of its kind of problem on its device."""
    kernel, tried = get_kernel(dataset.stamp.kernel), defaultdict(list)
    keys = [(kernel.traits(sweep.case.problem), sweep.case.device) for sweep in dataset.sweeps]
    for key, sweep in zip(keys, dataset.sweeps):
        tried[key].append(sweep.configs)
    members = {
        key: None if dataset.stamp.winners_only else np.unique(np.concatenate(parts)) for key, parts in tried.items()
    }
    pools = {key: Pool(kernel, *key, dataset.configs, dataset.knobs, members[key]) for key in tried}
    return [pools[key] for key in keys]


def _choose_rows(
    dataset: Dataset,
    configs: np.ndarray,
    forest: Forest,
    shape: np.ndarray,
    recipe: Recipe,
    random: np.random.Generator,
) -> np.ndarray:
    """Places in `configs`: those of the shortlist, and a few others."""
    known = np.zeros(len(dataset.configs), bool)
    known[configs] = True
    listed = shortlist(forest, np.arange(len(shape)), shape, known, recipe.shortlist_size)
    known[listed] = False
    # Where a tuner chose the candidates, all of them are ranked, so the model must know more than the shortlist.
    others = max(recipe.other_rows, 200_000 // len(dataset.sweeps) if dataset.stamp.tuner_chose else 0)
    return np.searchsorted(configs, np.concatenate([listed, random.permutation(np.flatnonzero(known))[:others]]))
