"""Noticing a table whose problems were measured on different candidates."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..family import Candidates
from .dataset import Dataset
from .labels import WINNERS

ENOUGH = 0.8  # of the candidates, measured on the median problem
SAMPLE = 100  # problems

log = logging.getLogger(__name__)


def noticing_gaps(dataset: Dataset) -> Dataset:
    """The dataset, marked as a tuner's if it has gaps. Pickers then rank only what was measured on each problem."""
    if dataset.metadata.tuner_chose or dataset.labels is WINNERS or not dataset.sweeps:
        return dataset
    if (share := coverage(dataset)) >= ENOUGH:
        return dataset
    log.warning(
        "the problems have different candidates: a typical one has timings of %s of the configs tried on its kind. "
        "So picks are made and scored among each problem's measured configs",
        f"{share:.0%}",
    )
    return replace(dataset, metadata=replace(dataset.metadata, tuner_chose=True))


def coverage(dataset: Dataset) -> float:
    """Of the configs that were tried on problems of its signature, the share that the median problem has.

    Those that do not suit it or are hopeless on it are not counted, since even a full sweep leaves them out.
    """
    family, alike = dataset.family, defaultdict(list)
    for sweep in dataset.sweeps:
        alike[family.signature(sweep.problem), sweep.device].append(sweep)
    shares, step = [], max(1, len(dataset.sweeps) // SAMPLE)
    for (signature, device), sweeps in alike.items():
        tried = np.unique(np.concatenate([sweep.configs[sweep.in_space] for sweep in sweeps]))
        pool = Candidates(family, signature, device, [dataset.configs[index] for index in tried])
        for sweep in sweeps[::step]:
            if len(rows := family.expected_in_a_sweep(sweep.problem, device, pool)):
                shares.append(np.isin(tried[pool.places[rows]], sweep.configs).mean())
    return float(np.median(shares)) if shares else 1.0
