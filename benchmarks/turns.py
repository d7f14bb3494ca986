"""Timing the sides of a race on a GPU."""

import numpy as np

from predictor.gpu.collect.bench import Step, time_in_graph


def median_times_us(jobs: dict[str, Step], rounds: int = 7, launches: int = 6) -> dict[str, float]:
    """All run in one CUDA graph, in shuffled turns, so that none gains from its place."""
    steps, random = list(jobs.values()), np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(jobs)) for _ in range(rounds)])
    times_us = time_in_graph([steps[index] for index in order], launches, warm_up=True)
    return {name: np.median(times_us[order == index]) for index, name in enumerate(jobs)}
