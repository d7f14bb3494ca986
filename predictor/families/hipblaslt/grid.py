"""hipBLASLt's GridBased lookup. It rounds up to a grid cell, and is no nearest-neighbour search."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from operator import itemgetter
from typing import Generic, TypeVar

from ...problem import Problem

T = TypeVar("T")
Size = tuple[int, int, int, int]  # M, N, batch and K, column-major


def blas_size(problem: Problem) -> Size:
    """A row-major product is the column-major product of the swapped operands."""
    batch, m, n, k = problem.bmnk
    return n, m, batch, k


class Grid(Generic[T]):
    def __init__(self, entries: Iterable[tuple[Size, T]]) -> None:
        self._cells: dict[tuple[int, ...], list[tuple[Size, T]]] = defaultdict(list)
        for size, value in sorted(entries, key=lambda entry: entry[0]):
            self._cells[size[:3]].append((size, value))
        self._keys = list(self._cells)

    def lookup(self, size: Size, passes: Callable[[T], bool] = lambda _: True) -> tuple[Size, T] | None:
        """The entry that hipBLASLt would use, among those whose predicates pass."""
        m, n, batch, k = size
        first = self._cell(size)
        for cell in chain(range(first, len(self._keys)), range(first - 1, -1, -1)):
            if usable := [entry for entry in self._cells[self._keys[cell]] if passes(entry[1])]:
                # Reversed, because a tie goes to the later entry.
                found = min(reversed(usable), key=lambda entry: abs(entry[0][3] - k) / (entry[0][3] + 8 * k))
                if batch > 1 and found[0][2] == 1:
                    return self.lookup((m * batch, n, 1, k) if m > n else (m, n * batch, 1, k), passes)
                return found
        return None

    def _cell(self, size: Size) -> int:
        """In M, then N, then batch: the smallest that is no less than the query's, or else the largest."""
        low, high = 0, len(self._keys)
        for axis in range(3 if self._keys else 0):
            place = min(bisect_left(self._keys, size[axis], low, high, key=itemgetter(axis)), high - 1)
            prefix = self._keys[place][: axis + 1]
            low, high = (bisect_left(self._keys, (*prefix[:-1], prefix[-1] + step)) for step in (0, 1))
        return low
