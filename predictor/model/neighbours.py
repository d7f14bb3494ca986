"""The nearest measured problems: the fallback of a user's table, and a baseline for every model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..problem import AnyProblem, usual_part

OTHER_KIND = 1e6  # farther than any size: a problem of another dtype, layout or variant comes after all of its own


def _position(problem: AnyProblem) -> np.ndarray:
    sizes = [*problem.sizes.values(), getattr(usual_part(problem), "in_channels", 1)]
    return np.log2(np.maximum(np.abs(np.array(sizes, float)), 2**-10))


class Neighbours:
    """Some problems with the same sizes' names."""

    def __init__(self, problems: Sequence[AnyProblem]) -> None:
        self.problems = problems

    def nearest_first(self, problem: AnyProblem) -> np.ndarray:
        """Their places, by the distance in log size."""
        distances = ((self._positions - _position(problem)) ** 2).sum(axis=1)
        differences = (self._signatures != np.array(problem.signature._replace(unaligned=""))).sum(axis=1)
        return (distances + OTHER_KIND * differences).argsort(kind="stable")

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.array(list(map(_position, self.problems)))

    @cached_property
    def _signatures(self) -> np.ndarray:
        return np.array([problem.signature._replace(unaligned="") for problem in self.problems])
