"""Adapting a model to another GPU: a few more trees, fitted to what the model gets wrong there."""

from dataclasses import replace

import numpy as np

from .. import features
from ..dataset import Dataset
from ..errors import InputError
from ..kernels import get_kernel
from ..model import Model
from ..trees import Trees
from .boosting import Recipe, Rows, fit_booster, read_trees, stacked, to_bins
from .targets import merits

# Small trees and short steps, since the data is a hundred problems or so.
RECIPE = Recipe(trees=160, leaves=15, learning_rate=0.04, min_rows_per_leaf=60, other_rows=16)


def adapt(base: Model, dataset: Dataset, seed: int, progress: bool) -> Model:
    """The result keeps the base's candidates, shortlists and range, and serves the dataset's devices."""
    first, kernel = dataset.sweeps[0].case, get_kernel(dataset.stamp.kernel)
    theirs = (base.header.kernel, base.header.op, base.header.winners_only)
    if theirs != (kernel.name, first.problem.op, dataset.stamp.winners_only):
        raise InputError(f"the base is a {theirs[0]} {theirs[1]} model, and the data is of another kernel, op or kind")
    own_numbers = np.array([dataset.index.get(config, -1) for config in base.configs])
    rows, scores, random = [], [], np.random.default_rng(seed)
    for sweep in dataset.sweeps:
        configs, merit = merits(dataset, sweep)
        facts = features.describe(sweep.case.problem, sweep.case.device)
        shape, pool = features.of_shape(facts), base.candidates(kernel.traits(sweep.case.problem), sweep.case.device)
        known = pool.legal & np.isin(own_numbers, configs)
        listed = base.shortlist(shape, known)
        known[listed] = False
        chosen = np.concatenate([listed, random.permutation(np.flatnonzero(known))[: RECIPE.other_rows]])
        if len(chosen) > 1:
            columns = base.features(facts, shape, pool, chosen)
            rows.append(Rows(shape, columns, merit[np.searchsorted(configs, own_numbers[chosen])]))
            scores.append(base.scores(shape, columns))
    if not rows:
        raise InputError("the data has none of the base model's configs")
    columns, merit, sizes = stacked(rows)
    edges, splits, values = base.trees
    bins, recipe = (
        to_bins(edges, columns[base.tree_columns]),
        replace(RECIPE, leaves=min(RECIPE.leaves, values.shape[1])),
    )
    booster = fit_booster(bins, merit, sizes, base.header.winners_only, recipe, seed, progress, np.concatenate(scores))
    more = read_trees(booster, edges, values.shape[1])
    provenance = {
        "base": base.header.provenance,
        "problems": len(rows),
        "compiler": dataset.stamp.compiler,
        "seed": seed,
    }
    return replace(
        base,
        header=replace(base.header, arch=first.device.arch, devices=dataset.device_names, provenance=provenance),
        trees=Trees(edges, np.concatenate([splits, more.splits]), np.concatenate([values, more.values])),
        groups=np.union1d(base.groups, [dataset.group(sweep.case.problem) for sweep in dataset.sweeps]).astype(
            np.uint32
        ),
    )
