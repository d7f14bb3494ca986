"""IREE's deduction of a matrix-instruction schedule from a seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cmp_to_key, partial
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from ...device import Device
from ...problem import ceil_div
from .table import Seed, SeedTable

CUTOFFS_WITHOUT_CHIP = (1, 1000, 7000)
LOAD_BITS = 128


class Instruction(NamedTuple):
    mn: int
    k: int


@dataclass(frozen=True)
class Contraction:
    """A problem as the deduction sees it. A conv keeps its output dimensions apart, so M, N and K are lists."""

    op: str  # whose seeds apply
    m: tuple[int, ...]
    n: tuple[int, ...]
    k: tuple[int, ...]
    bits: int
    trans_a: bool
    trans_b: bool
    batch: int = 1


@dataclass
class Side:
    """The M or the N side of a schedule, with an entry for each dimension."""

    subgroups: list[int]
    tiles: list[int]  # of one subgroup; the last dimension counts instructions

    def workgroup(self, mn: int) -> list[int]:
        sizes = [subgroups * tiles for subgroups, tiles in zip(self.subgroups, self.tiles)]
        sizes[-1] *= mn
        return sizes


@dataclass
class Schedule:
    instruction: Instruction
    m: Side
    n: Side
    k_tiles: list[int]
    stages: int
    batch_tile: int  # the GEMMs of a batch that one workgroup takes

    @property
    def blocks(self) -> tuple[int, int, int]:
        mn, k = self.instruction
        return prod(self.m.workgroup(mn)), prod(self.n.workgroup(mn)), prod(self.k_tiles) * k

    @property
    def subgroups(self) -> int:
        return prod(self.m.subgroups) * prod(self.n.subgroups)


def deduce(
    problem: Contraction,
    table: SeedTable,
    instructions: Sequence[Instruction],
    device: Device,
    peak_tflops: float | None,
    shared_bytes: int,
) -> Schedule | None:
    """The schedule, or None where IREE finds none. Without `peak_tflops` nothing is known of the chip."""
    problem = _padded(problem, table)
    size = _size_class(problem, table, device, peak_tflops)
    order = sorted(instructions, key=cmp_to_key(partial(_preference, problem, size)))
    for aligned in (True, False):
        instruction = next((one for one in order if _is_usable(problem, one, aligned, device)), None)
        if instruction is None:
            continue
        seed = table.seeds[problem.op, size]
        if peak_tflops is not None and size != "small":
            seed = replace(seed, tiles=_fit_to_chip(problem, table, size, seed, instruction.mn, device.units))
        schedule = _distribute(problem, seed, instruction)
        while not (valid := _is_valid(problem, schedule, aligned, device, shared_bytes)) and shrink(schedule):
            pass
        if valid:
            return schedule
    return None


def _padded(problem: Contraction, table: SeedTable) -> Contraction:
    def pad(size: int) -> int:
        if table.round_to_power_of_two:
            return max(16, 1 << (size - 1).bit_length())
        step = 1 if problem.trans_a or size <= 32 else 32 if size <= 128 else 128
        return ceil_div(size, step) * step

    k = tuple(map(pad, problem.k)) if table.round_to_power_of_two else problem.k
    return replace(problem, m=tuple(map(pad, problem.m)), n=tuple(map(pad, problem.n)), k=k)


def _size_class(problem: Contraction, table: SeedTable, device: Device, peak_tflops: float | None) -> str:
    m, n, k = prod(problem.m), prod(problem.n), prod(problem.k)
    intensity = 2 * m * n * k // (m * n + n * k + m * k)
    cutoffs: Sequence[float] = CUTOFFS_WITHOUT_CHIP
    if peak_tflops is not None:
        ridge = np.float32(peak_tflops) / np.float32(device.bandwidth_tb_s)
        cutoffs = [float(np.float32(cutoff) * ridge) for cutoff in table.cutoffs]
    if intensity <= cutoffs[0]:
        return "small"
    return "very_large" if intensity >= cutoffs[2] else "large" if intensity >= cutoffs[1] else "medium"


def _preference(problem: Contraction, size: str, a: Instruction, b: Instruction) -> int:
    """Negative if `a` is the better instruction."""
    m, n = problem.m[-1], problem.n[-1]
    use_a, use_b = (min(m, one.mn) * min(n, one.mn) / one.mn**2 for one in (a, b))
    tiny = max(m, n) < max(a.mn, b.mn)
    if tiny and max(use_a, use_b) >= 2 * min(use_a, use_b):
        return -1 if use_a > use_b else 1

    def key(one: Instruction) -> tuple[int, ...]:
        mn, k = one
        fit = (problem.k[-1] % k > 0, m % mn > 0 or n % mn > 0)
        waste = (mn, mn * mn * k if use_a >= 0.1 else 0) if tiny and use_a == use_b else ()
        return *fit, *waste, *((-mn * mn * k, mn * k, k) if size == "very_large" else (-mn * k, -k))

    return (key(a) > key(b)) - (key(a) < key(b))


def _is_usable(problem: Contraction, instruction: Instruction, aligned: bool, device: Device) -> bool:
    if aligned:
        return problem.m[-1] % instruction.mn == problem.n[-1] % instruction.mn == problem.k[-1] % instruction.k == 0
    narrow, wide = sorted((prod(problem.m), prod(problem.n)))
    return not (narrow <= 4 and wide > device.subgroup_size)


def _fit_to_chip(problem: Contraction, table: SeedTable, size: str, seed: Seed, mn: int, units: int) -> int:
    """Tiles per subgroup, lowered until the workgroups fill the chip."""
    m, n, tiles = prod(problem.m), prod(problem.n), seed.tiles

    def workgroups(tiles: int) -> int:
        return m * n * (problem.batch if table.count_batch else 1) // (tiles * mn * mn * seed.subgroups)

    while tiles > 1 and workgroups(tiles) < units:
        tiles //= 2
    if table.boost_large_gemms and problem.op == "gemm" and size == "large":
        if prod(problem.k) <= max(m, n) and m * n >= 2 * units * 32 * mn * mn * seed.subgroups:
            tiles = max(tiles, 32)
        while tiles > 1 and 2 * workgroups(tiles) < max(1, ceil_div(workgroups(tiles), units) * units):
            tiles //= 2
    return tiles


def _distribute(problem: Contraction, seed: Seed, instruction: Instruction) -> Schedule:
    """Share the seed's subgroups and tiles between the M side (0) and the N side (1)."""
    counts = [[*dims[:-1], ceil_div(dims[-1], instruction.mn)] for dims in (problem.m, problem.n)]
    left = [prod(side) for side in counts]
    budget = [seed.subgroups, seed.tiles]
    shares = [[1, 1], [1, 1]]  # [side][subgroups, tiles]

    def take(side: int, what: int, amount: int) -> None:
        shares[side][what] = amount
        left[side] = ceil_div(left[side], amount)
        budget[what] //= amount

    root = 2 ** ceil_div((seed.subgroups - 1).bit_length(), 2), 2 ** ((seed.tiles.bit_length() - 1) // 2)
    rooted = next((side for side in (0, 1) if left[side] > prod(root) and left[side] % prod(root) == 0), None)
    for side in (0, 1) if rooted == 0 else (1, 0):
        for what in (0, 1):
            take(side, what, root[what] if side == rooted else gcd(left[side], budget[what]))

    several = [len(side) > 1 for side in counts]
    degenerate = shares == [[1, 1], [1, 1]] and max(budget) > 1 and any(several)
    if degenerate:
        for side in (0, 1):
            for what in (0, 1):
                if several[side] or left[side] >= 2 * budget[what]:
                    take(side, what, min(left[side], budget[what]))

    last = [side[-1] for side in counts]
    sides = []
    for side in (0, 1):
        dominant = min(last) >= 8 and last[side] >= 4 * last[1 - side]
        if dominant and budget[1] > 1:
            shares[side][1] = max(shares[side][1], min(budget[1], left[side]))
        sides.append(_spread(counts[side], shares[side], greedy=dominant or (degenerate and several[side])))
    k_tiles = spread_k(problem.k, instruction.k, ceil_div(max(1, seed.k_bits // problem.bits), instruction.k))
    batch_tile = gcd(problem.batch, 4) if max(problem.m[-1], problem.n[-1]) < instruction.mn else 1
    return Schedule(instruction, sides[0], sides[1], k_tiles, seed.stages, batch_tile)


def spread_k(depths: Sequence[int], instruction_k: int, budget: int) -> list[int]:
    """As many of the budget's instructions as divide each dimension of K, innermost first."""
    return _spread([*depths[:-1], ceil_div(depths[-1], instruction_k)], [1, budget], greedy=False).tiles


def _spread(counts: list[int], budget: list[int], greedy: bool) -> Side:
    """Spread one side's subgroups and tiles over its dimensions, innermost first."""
    side = Side([1] * len(counts), [1] * len(counts))
    for dim, count in reversed(list(enumerate(counts))):
        for what, taken in enumerate((side.subgroups, side.tiles)):
            if greedy:
                taken[dim] = 1 if budget[what] < count < 2 * budget[what] else min(count, budget[what])
            else:
                taken[dim] = gcd(count, budget[what])
            count = ceil_div(count, taken[dim])
            budget[what] //= taken[dim]
    return side


def _is_valid(problem: Contraction, schedule: Schedule, aligned: bool, device: Device, shared_bytes: int) -> bool:
    block_m, block_n, block_k = schedule.blocks
    mn, k = schedule.instruction
    tiles = *schedule.m.workgroup(mn), *schedule.n.workgroup(mn), *schedule.k_tiles[:-1], schedule.k_tiles[-1] * k
    if aligned and any(size % tile for size, tile in zip((*problem.m, *problem.n, *problem.k), tiles)):
        return False
    threads = schedule.subgroups * device.subgroup_size
    for contiguous in (block_m if problem.trans_a else block_k, block_k if problem.trans_b else block_n):
        loads = max(1, contiguous * problem.bits // LOAD_BITS)
        if threads % loads and loads % threads:
            return False
    return schedule.batch_tile * (block_m + block_n) * block_k * problem.bits // 8 <= shared_bytes


def shrink(schedule: Schedule) -> bool:
    for sizes in (schedule.m.tiles, schedule.n.tiles, schedule.k_tiles, schedule.m.subgroups, schedule.n.subgroups):
        for dim, size in enumerate(sizes):
            if size > 1:
                sizes[dim] -= 1
                return True
    return False
