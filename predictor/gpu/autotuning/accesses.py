"""How a load or a store lies in memory, from the addresses of its tile."""

from math import gcd
from typing import NamedTuple

import numpy as np

from .integers import Integers
from .ir import Type

SECTOR_BYTES = 32  # the least that a GPU moves
VECTOR_BYTES = 16  # the most that one lane moves with one instruction


class Access(NamedTuple):
    axis: int  # along which its addresses are nearest to each other
    run_bytes: int  # that lie together along that axis
    moved_bytes: float  # of the sectors that it touches, less what is masked
    instructions: float  # of all lanes

    @staticmethod
    def dense(tile: Type) -> "Access":
        """Row by row, as a descriptor's tile is."""
        run_bytes = tile.element_bytes * (tile.shape[-1] if tile.shape else 1)
        return Access(len(tile.shape) - 1, run_bytes, max(tile.bytes, SECTOR_BYTES), max(1, tile.bytes / VECTOR_BYTES))


def access(tile: Type, addresses: Integers | None, mask: Integers | None, gaps: list[Integers]) -> Access:
    """From the tile's first line along each axis. `gaps` are between the two sides of the mask's comparisons."""
    if addresses is None or not np.ndim(addresses):
        return Access.dense(tile)
    rank = np.ndim(addresses)
    lines = [addresses[(0,) * axis + (slice(None),) + (0,) * (rank - axis - 1)] for axis in range(rank)]
    steps = [line[1:] - line[:-1] for line in lines]
    axis = min(range(rank), key=lambda one: abs(steps[one][0]) if len(steps[one]) and steps[one][0] else np.inf)
    breaks = np.flatnonzero(steps[axis] != tile.element_bytes)
    run = breaks[0] + 1 if len(breaks) else len(lines[axis])

    sectors = lines[axis] // SECTOR_BYTES
    others = [step for one, step in enumerate(steps) if one != axis]
    moved_bytes = SECTOR_BYTES * (1 + np.count_nonzero(sectors[1:] != sectors[:-1]))
    for step in others:
        moved_bytes *= 1 + np.count_nonzero(step)
    live_share = 1 if mask is None else np.count_nonzero(mask) / np.size(mask)

    # A vector must be aligned, and be masked as a whole.
    starts = [start // tile.element_bytes for start in (lines[axis][0], *(step[0] for step in others if len(step)))]
    starts += [gap.flat[0] for gap in gaps if gap.ndim == rank and gap.shape[axis] > 1]
    width = gcd(max(1, VECTOR_BYTES // tile.element_bytes), run, *starts)
    return Access(axis, int(run * tile.element_bytes), float(moved_bytes * live_share), float(tile.elements / width))
