"""Adapting a model that has no network to tune, or one of format 1: more trees, fitted to what it gets wrong."""

from dataclasses import replace

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from ..kernels.tiling import Facts
from ..model import Model, scorer_of
from .boosting import Boosting, Lesson, fit_booster, read_trees

# Small trees and short steps, since the data is a hundred problems or so.
BOOSTING = Boosting(trees=160, leaves=15, max_depth=6, learning_rate=0.04, min_rows_per_leaf=60)
OTHER_CONFIGS = 16  # beside the shortlist


def add_trees(base: Model, dataset: Dataset, seed: int, progress: bool) -> Model:
    """The result keeps the base's candidates, shortlists and range, and serves the dataset's devices."""
    first, scorer = dataset.sweeps[0], scorer_of(base)
    theirs = (base.header.kernel, base.header.op, base.header.winners_only)
    if theirs != (dataset.metadata.kernel, first.problem.op, dataset.metadata.winners_only):
        raise InputError(f"the base is a {theirs[0]} {theirs[1]} model, and the data is of another kernel, op or kind")
    in_dataset = np.array([dataset.index.get(config, -1) for config in base.configs])
    lessons, random = [], np.random.default_rng(seed)
    for sweep in dataset.sweeps:
        configs, targets = dataset.labels.targets(dataset, sweep)
        facts = Facts.of(sweep.problem, sweep.device)
        own = scorer.own_candidates(scorer.kernel.signature(sweep.problem), sweep.device)
        known = np.flatnonzero(np.isin(in_dataset[own.indices], configs))
        listed = scorer.shortlist(facts, own, known)
        rows = np.concatenate([listed, random.permutation(np.setdiff1d(known, listed))[:OTHER_CONFIGS]])
        if len(rows) > 1:
            their_targets = targets[np.searchsorted(configs, in_dataset[own.indices[rows]])]
            lessons.append(Lesson(*scorer.features_and_scores(facts, own, rows), their_targets))
    if not lessons:
        raise InputError("the data has none of the base model's configs")
    more = read_trees(fit_booster(lessons, dataset.labels, BOOSTING, seed, progress))
    provenance = {
        "base": base.header.provenance,
        "problems": len(lessons),
        "compiler": dataset.metadata.compiler,
        "seed": seed,
    }
    return replace(
        base,
        header=replace(base.header, arch=first.device.arch, devices=dataset.device_names, provenance=provenance),
        trees=base.trees.followed_by(more),
        groups=np.union1d(base.groups, dataset.groups),
    )
