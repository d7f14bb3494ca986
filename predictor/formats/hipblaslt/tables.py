"""hipBLASLt's tables as a dataset of winners, and our picks as its override file. Checked against its source only."""

import logging
import re
from collections.abc import Iterable, Sequence
from math import log as ln
from pathlib import Path

from ... import dtypes
from ...data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ...device import Device
from ...errors import InputError
from ...files import PathLike
from ...kernels.hipblaslt.grid import blas_size
from ...kernels.hipblaslt.library import Solution, Table, read_tables
from ...model.file import ModelLike
from ...problem import Gemm
from ...ranking import rank

CREDIT = "hipBLASLt's tuning data, Copyright (c) Advanced Micro Devices, Inc., MIT licence"
_HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index"
_TYPES = {"fp8_e4m3": "f8", "fp8_e5m2": "bf8", "fp8_e4m3fnuz": "f8_fnuz", "fp8_e5m2fnuz": "bf8_fnuz"}

log = logging.getLogger(__name__)


def import_hipblaslt(paths: Sequence[PathLike], device: Device, dtype: str | None = None) -> Dataset:
    """With `dtype`, only the tables of its family."""
    wanted = dtype and dtypes.family(dtypes.canonical(dtype))
    winners: dict[Gemm, tuple[str, Solution]] = {}
    originals: dict[object, Path] = {}
    for table in read_tables(paths, device):
        if wanted in (None, dtypes.family(table.operands["dtype"])):
            entries = dict(table.entries)  # of a repeated size, the lookup takes the later entry
            tiles = frozenset((size, solution.config.tile) for size, solution in entries.items())
            original = originals.setdefault((table.problem((1, 1, 1, 1)).signature, table.kind, tiles), table.path)
            if original != table.path:
                log.info("the %s table of %s is a copy of that of %s", table.kind, table.path.name, original.name)
                continue
            for size, solution in entries.items():
                winners.setdefault(table.problem(size), (table.kind, solution))
    builder = DatasetBuilder()
    for problem, (kind, solution) in winners.items():
        builder.add(device, problem, solution.config, notes=Notes(workload=kind))
    return builder.build(Metadata("hipblaslt", winners_only=True, group_by="cell", credit=CREDIT), paths)


def git_version(library: PathLike) -> str:
    """What `hipblasLtGetGitRevision` returns, from the header that is installed with the library."""
    for folder in Path(library).resolve().parents:
        header = folder / "include" / "hipblaslt" / "hipblaslt-version.h"
        if header.is_file() and (found := re.search(r"HIPBLASLT_VERSION_TWEAK[ \t]+(\S+)", header.read_text())):
            return found[1]
    raise InputError(
        f"found no include/hipblaslt/hipblaslt-version.h above {library}: pass --git-version, "
        "as in the first line of a file that HIPBLASLT_TUNING_FILE wrote"
    )


def choose_solution(tables: Sequence[Table], problem: Gemm, device: Device, model: ModelLike | None) -> Solution:
    """Of the best config that the library can run, the solution that wins nearest to this size."""
    size = blas_size(problem)
    # The override parser ignores index 0. Logic files number their solutions locally, so they cannot serve.
    tables = [table for table in tables if table.serves(problem) and ".dat" in table.path.suffixes]
    if not tables:
        raise InputError(f"the library has no .dat table for {problem} with {problem.out_dtype} output")
    for pick in rank(problem, device, top=10_000, kernel="hipblaslt", model=model):
        usable = {
            one
            for table in tables
            for one in table.solutions
            if one.config == pick.config and one.index and one.passes(problem)
        }
        if wins := [entry for table in tables for entry in table.entries if entry[1] in usable]:
            return min(wins, key=lambda entry: sum(ln(a / b) ** 2 for a, b in zip(entry[0], size)))[1]
    raise InputError(f"no solution in the library has one of the model's configs and accepts {problem}")


def override_file(solutions: Iterable[tuple[Gemm, Solution]], version: str) -> str:
    """For HIPBLASLT_TUNING_OVERRIDE_FILE, in the layout that has a header above each row."""
    if not re.fullmatch(r"[\w.+-]+", version):
        raise InputError(f"{version!r} is not a git revision")
    lines = [f"Git Version: {version}"]
    for problem, solution in solutions:
        m, n, batch, k = blas_size(problem)
        types = (problem.dtype, problem.dtype, problem.out_dtype, "i32" if problem.dtype == "i8" else "f32")
        cells = (
            "NT"[problem.trans_b],
            "NT"[problem.trans_a],
            batch,
            m,
            n,
            k,
            *(f"{_TYPES.get(t, t)}_r" for t in types),
        )
        lines += [_HEADER, ",".join(map(str, (*cells, solution.index)))]
    return "\n".join(lines) + "\n"
