"""Searching for the seed table that does best on measured data, one entry at a time."""

from collections.abc import Iterator
from dataclasses import replace
from math import isnan, log

from ...config import Config
from ...data.dataset import Dataset, Sweep
from ...data.labels import WINNERS
from ...device import Device
from ...errors import InputError
from ...evaluation.pickers import by_heuristic
from ...evaluation.scoring import nearest_measured
from ...family import get_family
from ...progress import with_progress
from ..iree import Iree
from ..iree.op import dispatched
from ..triton import Triton
from .table import CLASSES, Heuristic, SeedTable

PASSES = 4
MAX_PROBLEMS = 2000  # of each op; more change the table little
MIN_GAIN = 0.0005  # in the mean log efficiency, so that noise does not move an entry
DISTANCE_WEIGHT = 0.05
_VALUES = {"subgroups": (1, 2, 4, 8, 16), "tiles": (1, 2, 4, 8, 16, 32), "k_bits": (256, 512, 1024, 2048, 4096)}
_TRITON_VALUES = _VALUES | {"stages": (2, 3, 4, 5, 6, 8)}


def _seeded_kernel(dataset: Dataset) -> Iree | Triton:
    kernel = get_family(dataset.metadata.kernel)
    if not isinstance(kernel, Iree | Triton):
        raise InputError("seed tables are fitted to data of the iree kernel or of the triton kernel")
    return kernel


def _log_efficiency(dataset: Dataset, sweep: Sweep, pick: Config) -> float:
    efficiency = sweep.efficiency_of(dataset.index.get(pick, -1))
    if isnan(efficiency) and dataset.metadata.kernel == Iree.name:  # its picks come from no fixed space
        efficiency = sweep.efficiency_of(nearest_measured(dataset, sweep, pick))
    return log(sweep.slowest if isnan(efficiency) else efficiency)


def _likeness(dataset: Dataset, sweep: Sweep, pick: Config) -> float:
    """Mostly whether the M x N tile is the winner's. The distance from the winner settles the other entries."""
    winner = dataset.configs[sweep.best]
    distance = dataset.family.distances([winner], pick)[0]
    return (pick.tile[:2] == winner.tile[:2]) - DISTANCE_WEIGHT * distance


def fit_seeds(dataset: Dataset, start: Heuristic = "seeds", progress: bool = False) -> SeedTable:
    """For the iree kernel only the seeds move, since IREE fixes the rest. For Triton the cut-offs and stages do too."""
    kernel = _seeded_kernel(dataset)
    by_op: dict[str, list[Sweep]] = {}
    for sweep in dataset.sweeps:
        as_gemm = isinstance(kernel, Iree) and dispatched(sweep.problem).is_contraction
        by_op.setdefault("gemm" if as_gemm else sweep.problem.op, []).append(sweep)
    by_op = {op: sweeps[:: -(-len(sweeps) // MAX_PROBLEMS)] for op, sweeps in by_op.items()}
    known: dict[tuple[Sweep, Config], float] = {}

    def merit(sweep: Sweep, table: SeedTable) -> float:
        key = sweep, kernel.propose(sweep.problem, sweep.device, table)
        if key not in known:
            pick = by_heuristic(dataset, table)(sweep).configs[0]
            known[key] = (_likeness if dataset.labels is WINNERS else _log_efficiency)(dataset, sweep, pick)
        return known[key]

    def quality(table: SeedTable, op: str) -> float:
        return sum(merit(sweep, table) for sweep in by_op[op]) / len(by_op[op])

    device: Device = dataset.sweeps[0].device
    best = kernel.seed_table(device, start)
    qualities = {op: quality(best, op) for op in by_op}
    for _ in with_progress(range(PASSES), "passes", PASSES, progress):
        before = best
        for op, size, name in _entries(list(by_op), isinstance(kernel, Triton)):
            for table in _variants(best, op, size, name):
                tried = qualities | {one: quality(table, one) for one in by_op if op in (None, one)}
                if sum(tried.values()) > sum(qualities.values()) + MIN_GAIN:
                    best, qualities = table, tried
        if best is before:
            break
    return best


def _entries(ops: list[str], for_triton: bool) -> Iterator[tuple[str | None, str, str]]:
    for op in ops:
        yield from ((op, size, name) for size in CLASSES for name in (_TRITON_VALUES if for_triton else _VALUES))
    if for_triton:
        yield from ((None, size, "cutoff") for size in CLASSES[:3])
        yield None, "", "split_k_fill"


def _variants(table: SeedTable, op: str | None, size: str, name: str) -> Iterator[SeedTable]:
    if op is not None:
        for value in set(_TRITON_VALUES[name]) - {getattr(table.seeds[op, size], name)}:
            yield replace(table, seeds={**table.seeds, (op, size): replace(table.seeds[op, size], **{name: value})})
    elif name == "cutoff":
        for factor in (0.1, 0.25, 0.5, 0.7, 1.5, 2, 4):
            cutoffs = [
                float(f"{cutoff * (factor if upto == size else 1):.2g}") for upto, cutoff in zip(CLASSES, table.cutoffs)
            ]
            if cutoffs == sorted(cutoffs):
                yield replace(table, cutoffs=tuple(cutoffs))
    else:
        yield from (replace(table, split_k_fill=fill) for fill in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0))
