"""Our picks as a file for HIPBLASLT_TUNING_OVERRIDE_FILE. Checked against hipBLASLt's source only."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import log as ln
from pathlib import Path

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...families.hipblaslt.grid import blas_size
from ...families.hipblaslt.problem_type import ProblemType
from ...families.hipblaslt.table import Solution, Table
from ...files import PathLike
from ...model.file import ModelLike
from ...problem import Gemm
from ...ranking import rank

# The columns that hipblaslt-bench writes. Older parsers go by place and want just these 37; newer ones go by name.
_COLUMNS = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,stride_d,"
    "a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,bias_type,"
    "rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
_TYPES = {"fp8_e4m3": "f8", "fp8_e5m2": "bf8", "fp8_e4m3fnuz": "f8_fnuz", "fp8_e5m2fnuz": "bf8_fnuz"}

log = logging.getLogger(__name__)


def git_version(library: PathLike) -> str:
    """What `hipblasLtGetGitRevision` returns, from the header that is installed with the library. It can be empty."""
    for folder in Path(library).resolve().parents:
        header = folder / "include" / "hipblaslt" / "hipblaslt-version.h"
        if header.is_file() and (found := re.search(r"HIPBLASLT_VERSION_TWEAK[ \t]*([\w.+-]*)", header.read_text())):
            return found[1]
    raise InputError(
        f"found no include/hipblaslt/hipblaslt-version.h above {library}: pass --git-version, "
        "as in the first line of a file that HIPBLASLT_TUNING_FILE wrote"
    )


def choose_solutions(
    tables: Sequence[Table], problem: Gemm, device: Device, model: ModelLike | None, where: str | None
) -> list[Solution]:
    """One for each problem type with these operands, the best first, since a call takes the first row that it passes.

    The file's key has no scale mode and no epilogue, so without a row of its own type a call gets the stock pick.
    """
    held: dict[ProblemType, dict[Config, list[Solution]]] = defaultdict(lambda: defaultdict(list))
    # Logic files number their solutions locally, so they cannot serve.
    tables = [table for table in tables if table.type.has_operands_of(problem) and ".dat" in table.path.suffixes]
    if not tables:
        raise InputError(f"the library has no .dat table for {problem} with {problem.out_dtype} output")
    for table in tables:
        for solution in table.solutions:
            if solution.index:  # the parser ignores index 0
                held[table.type][solution.config].append(solution)
    configs = [config for by_config in held.values() for config in by_config]
    chosen: dict[ProblemType, Solution] = {}
    for pick in rank(
        problem, device, top=len(configs) or 1, kernel="hipblaslt", model=model, candidates=configs, where=where
    ):
        for problem_type in (one for one in held if one not in chosen):
            if usable := [one for one in held[problem_type].get(pick.config, ()) if one.passes(problem)]:
                chosen[problem_type] = _winning_nearest(usable, tables, problem)
    if not chosen:
        unknown = {name for table in tables for one in table.solutions for name in one.unknown_predicates(problem)}
        doubt = f", unless by a predicate that we do not know: {', '.join(sorted(unknown))}" if unknown else ""
        raise InputError(f"no solution in the library accepts {problem}{doubt}")
    for problem_type in (one for one in held if one not in chosen):
        log.warning("no row for %s as %s: none of that type's solutions is known to accept it", problem, problem_type)
    return list(chosen.values())


def _winning_nearest(solutions: Sequence[Solution], tables: Sequence[Table], problem: Gemm) -> Solution:
    """Solutions with one config differ in many lesser settings."""
    size, wanted = blas_size(problem), set(solutions)
    wins = [entry for table in tables for entry in table.entries if entry[1] in wanted] or [(size, solutions[0])]
    return min(wins, key=lambda entry: sum(ln(a / b) ** 2 for a, b in zip(entry[0], size)))[1]


def override_file(rows: Iterable[tuple[Gemm, Solution]], device: Device, version: str) -> str:
    """With a header above each row. Cells that no parser reads are empty, but for the last, which counts as a cell."""
    if not re.fullmatch(r"[\w.+-]*", version):
        raise InputError(f"{version!r} is not a git revision")
    lines = [f"Git Version: {version}"]
    for problem, solution in rows:
        types = {"a": problem.dtype, "b": problem.dtype, "c": problem.out_dtype, "d": problem.out_dtype}
        types["compute"] = "i32" if problem.dtype == "i8" else "f32"
        cells = {
            "transA": "NT"[problem.trans_b],
            "transB": "NT"[problem.trans_a],
            **dict(zip(("m", "n", "batch_count", "k"), blas_size(problem))),
            **{f"{name}_type": f"{_TYPES.get(dtype, dtype)}_r" for name, dtype in types.items()},
            "solution_index": solution.index,
            "gcnArchName": device.arch,
            "CUs": device.units,
        }
        lines += [_COLUMNS, ",".join(str(cells.get(column, "")) for column in _COLUMNS.split(","))]
    return "\n".join(lines) + "\n"
