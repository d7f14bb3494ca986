"""hipBLASLt's tables as a dataset of winners."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ... import dtypes
from ...data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ...device import Device
from ...errors import InputError
from ...families.hipblaslt.library import read_tables
from ...families.hipblaslt.problem_type import ProblemType
from ...families.hipblaslt.table import Solution, Table, usual_scales
from ...files import PathLike
from ...problem import Gemm

CREDIT = "hipBLASLt's tuning data, Copyright (c) Advanced Micro Devices, Inc., MIT licence"

log = logging.getLogger(__name__)


def import_hipblaslt(
    paths: Sequence[PathLike], device: Device, dtype: str | None = None, scales: str | None = None
) -> Dataset:
    """With `dtype`, only the tables of its family."""
    wanted = dtype and dtypes.family(dtypes.canonical(dtype))
    tables = [table for table in read_tables(paths, device) if wanted in (None, dtypes.family(table.type.inputs[0]))]
    winners: dict[Gemm, tuple[str, Solution]] = {}
    originals: dict[object, Path] = {}
    for table in _one_type_each(tables, scales):
        entries = dict(table.entries)  # of a repeated size, the lookup takes the later entry
        tiles = frozenset((size, solution.config.tile) for size, solution in entries.items())
        original = originals.setdefault((table.type.problem((1, 1, 1, 1)).signature, table.kind, tiles), table.path)
        if original != table.path:
            log.info("the %s table of %s is a copy of that of %s", table.kind, table.path.name, original.name)
            continue
        for size, solution in entries.items():
            winners.setdefault(table.type.problem(size), (table.kind, solution))
    builder = DatasetBuilder()
    for problem, (kind, solution) in winners.items():
        builder.add(device, problem, solution.config, notes=Notes(workload=kind))
    return builder.build(Metadata("hipblaslt", winners_only=True, group_by="cell", credit=CREDIT), paths)


def _one_type_each(tables: Sequence[Table], scales: str | None) -> list[Table]:
    """A problem has one winner. So of the types with the same operands, the one with the most entries is taken."""
    sizes, alike = Counter[ProblemType](), defaultdict(list)
    for table in tables:
        sizes[table.type] += len(table.entries)
    for one in sizes:
        alike[str(one.operands)].append(one)
    left_out: dict[ProblemType, str] = {}
    for types in alike.values():
        wanted = scales or usual_scales(types)
        left_out |= {one: why for one in types if (why := _obstacle(one, wanted, sizes[one]))}
        usable = sorted((one for one in types if one not in left_out), key=lambda one: -sizes[one])
        for other in usable[1:]:
            left_out[other] = f"{usable[0].variant or 'the plain type'} has no fewer entries"
    notes = [f"{one}, since {why}" for one, why in left_out.items()]
    if tables and len(left_out) == len(sizes):
        raise InputError(f"no table to import: left out {'; '.join(notes[:3])}")
    for note in notes:
        log.info("left out %s", note)
    return [table for table in tables if table.type not in left_out and table.entries]


def _obstacle(problem_type: ProblemType, scales: str, entries: int) -> str | None:
    if problem_type.operands is None:
        return "its types are mixed, or not among our dtypes"
    if problem_type.required:
        return f"it serves only calls with {' and '.join(problem_type.required)}"
    if problem_type.scales != scales:
        return f"it is for --scales {problem_type.scales}"
    return None if entries else "Range and Prediction tables name no tuned sizes"
