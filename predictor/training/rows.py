"""The rows that the trees learn from: each problem's shortlist, as a forest that never saw the problem makes it."""

from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset, Sweep
from ..family import Candidates
from ..model.compiled import Loop
from ..model.scorer import Scorer
from .boosting import Rows

SHORTLIST_SIZES = (32, 64, 96, 128, 192)
ENOUGH = 0.998  # the mean efficiency of a shortlist's best config
MOSTLY, GAP_TARGET = 0.6, 0.7  # see `by_votes`
BEST_ROWS = 8  # of a problem's, whatever the forest thinks. Half as many again leave K whole, as many users' kernels do


class Voted(NamedTuple):
    """Those of a model's candidates whose target is known for a problem, with the most votes first."""

    rows: np.ndarray  # of its `OwnCandidates`
    targets: np.ndarray


def by_votes(scorer: Scorer, forests: list[Loop], shapes: np.ndarray, dataset: Dataset) -> list[Voted]:
    """For each sweep, by its own forest.

    A user's sweep may leave out what is illegal or pointless on a problem, by rules that we do not know. Where it has
    most of what the forests like, a gap is no accident, and the trees must learn to stay away.
    """
    every = list(zip(forests, shapes, dataset.sweeps))
    has_rules = dataset.family.fallback == "nearest" and np.mean([_timed_share(scorer, *one) for one in every]) > MOSTLY
    return [_voted(scorer, *one, dataset, GAP_TARGET if has_rules else np.nan) for one in every]


def _timed_share(scorer: Scorer, forest: Loop, shape: np.ndarray, sweep: Sweep) -> float:
    own = scorer.own_candidates(scorer.model.family.signature(sweep.problem), sweep.device)
    return np.isin(own.indices[forest(shape, own.indices, SHORTLIST_SIZES[0])], sweep.configs).mean()


def _voted(scorer: Scorer, forest: Loop, shape: np.ndarray, sweep: Sweep, dataset: Dataset, gap: float) -> Voted:
    own = scorer.own_candidates(scorer.model.family.signature(sweep.problem), sweep.device)
    (configs, targets), known = dataset.labels.targets(dataset, sweep), np.full(len(dataset.configs), gap)
    known[configs] = targets
    rows = own.rows[~np.isnan(known[own.indices])]
    leading = forest(shape, own.indices[rows], SHORTLIST_SIZES[-1])
    rows = np.concatenate([rows[leading], np.delete(rows, leading)])
    return Voted(rows.astype(np.int32), known[own.indices[rows]].astype(np.float32))


def shortlist_size(every: list[Voted]) -> int:
    """The least that nearly always holds a winner. A longer one makes each pick slower."""
    bests = [[one.targets[:size].max() for size in (*SHORTLIST_SIZES, None)] for one in every if one.targets.any()]
    *means, most = np.log(np.maximum(bests, 0.1)).mean(axis=0)
    return next(
        (size for size, mean in zip(SHORTLIST_SIZES, means) if mean - most >= np.log(ENOUGH)), SHORTLIST_SIZES[-1]
    )


def training_rows(scorer: Scorer, dataset: Dataset, every: list[Voted], extra_rows: int, seed: int) -> Rows:
    """Their features come from the scorer, so they are just those of a prediction."""
    random, size, parts = np.random.default_rng(seed), scorer.model.header.shortlist_size, []
    least_emphasis = np.array(list(map(dataset.family.least_emphasis, dataset.configs)), np.float32)
    for number, (sweep, (rows, targets)) in enumerate(zip(dataset.sweeps, every)):
        own = scorer.own_candidates(scorer.model.family.signature(sweep.problem), sweep.device)
        places = np.arange(min(size, len(rows)))
        if len(rows) > size:
            best = (-targets).argsort(kind="stable")[: 0 if dataset.metadata.winners_only else BEST_ROWS]
            unsplit = (-targets * ~own.splits_k[rows]).argsort(kind="stable")[: len(best) // 2]
            places = np.unique([*places, *best, *unsplit, *_drawn(targets, extra_rows, random)])
        features = scorer.features(scorer.numbers(sweep.problem, sweep.device), own, rows[places].astype(np.intp))
        scores, inherited = scorer.scores(features).astype(np.float32), scorer.trees(features, len(places))
        emphasis = np.maximum(dataset.labels.emphasis(targets[places]), least_emphasis[own.indices[rows[places]]])
        problems = np.full(len(places), number)
        parts.append(Rows(features.T, scores, inherited, targets[places], emphasis, places >= size, problems))
    return Rows._make(map(np.concatenate, zip(*parts)))


def listed_rows(scorer: Scorer, dataset: Dataset) -> Rows:
    """Where each problem has its own list: all of it."""
    family, parts = dataset.family, []
    for number, sweep in enumerate(dataset.sweeps):
        configs, targets = dataset.labels.targets(dataset, sweep)
        listed = Candidates(
            family, family.signature(sweep.problem), sweep.device, [dataset.configs[i] for i in configs]
        )
        features = scorer.features(scorer.numbers(sweep.problem, sweep.device), listed, listed.rows)
        zeros, emphasis = np.zeros(len(targets), np.float32), dataset.labels.emphasis(targets)
        emphasis = np.maximum(emphasis, family.least_emphasis(listed.configs[0]))
        parts.append(Rows(features.T, zeros, zeros, targets, emphasis, zeros > 0, np.full(len(targets), number)))
    return Rows._make(map(np.concatenate, zip(*parts)))


def _drawn(targets: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Places at random. Good configs are likelier, as they are on a user's list."""
    return (random.exponential(size=len(targets)) / (targets**2 + 0.02)).argsort()[:count]
