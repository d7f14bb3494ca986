"""hipBLASLt's tables of winners, from logic YAML or from the `.dat` libraries of an installed ROCm.

Their sizes are column-major. Configs and problems made here are row-major, so M and N are swapped. The knobs keep
Tensile's names and meaning: its operand A is our B.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from pathlib import Path
from typing import Any

from ... import dtypes
from ...config import Config
from ...device import Device
from ...errors import InputError
from ...files import COMPRESSIONS, PathLike, read_bytes, read_each
from ...problem import Gemm, Problem, whole_number
from .grid import Grid, Size, blas_size

_TYPES = {
    "f32": "0 s float",
    "f16": "4 h half",
    "i32": "6 i int32",
    "bf16": "7 b bfloat16",
    "i8": "8 i8 int8",
    "fp8_e4m3": "11 15 f8 f8n float8 float8_fnuz",
    "fp8_e5m2": "12 16 b8 b8n bfloat8 bfloat8_fnuz",
}
TYPE_NAMES = {spelling: dtype for dtype, spellings in _TYPES.items() for spelling in spellings.split()}
_LIST_FORM = {"ArchitectureName": 2, "ProblemType": 4, "Solutions": 5, "ExactLogic": 7, "LibraryType": 11}
_GLOBAL_DEFAULTS = {"PrefetchGlobalRead": 1, "PrefetchLocalRead": 1, "GlobalSplitU": 1, "WavefrontSize": 64}
_PATTERNS = [f"*.{kind}{suffix}" for kind in ("dat", "yaml") for suffix in ("", *COMPRESSIONS)]


@dataclass(frozen=True, eq=False)
class Solution:
    index: int
    config: Config
    predicates: Sequence[dict[str, Any]] = ()

    def passes(self, problem: Gemm) -> bool:
        """The predicates that depend on sizes, for packed operands. Types and layout are the table's."""
        return all(_holds(predicate, problem) for predicate in self.predicates)


def _holds(predicate: dict[str, Any], problem: Gemm) -> bool:
    (m, n, batch, k), value = blas_size(problem), predicate.get("value", 0)
    sizes = {"Free0": m, "Free1": n, "Bound": k, "Batch": batch}
    if match := re.fullmatch(
        r"(?:Leading)?(Free0|Free1|Bound|Batch)Sizes?(Multiple|GreaterOrEqual|Equal)", predicate["type"]
    ):
        size = sizes[match[1]]
        return {"Multiple": size % max(value, 1) == 0, "GreaterOrEqual": size >= value, "Equal": size == value}[
            match[2]
        ]
    match predicate["type"]:
        case "GlobalSplitUCheckMinK":
            return value[1] <= 1 or k >= value[0] * value[1]
        case "WorkgroupNumberCheck":
            return -(-m // value[0]) * -(-n // value[1]) * max(value[2], 1) * batch <= 2**24
        case "BufferLoadOffsetLimitCheck":
            a, b = (k if problem.trans_b else m) * value["DUorMT0"], (n if problem.trans_a else k) * value["DUorMT1"]
            return max(a + value["ShiftPtrElemA"], b + value["ShiftPtrElemB"]) * dtypes.BYTES[problem.dtype] < 2**32
        case "BufferStoreOffsetLimitCheck" | "BufferLoadOffsetLimitCheck_Beta":
            return m * value * dtypes.BYTES[problem.out_dtype] < 2**32
    return True


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    kind: str  # "Equality" or "GridBased"
    operands: dict[str, Any]  # the Gemm fields other than sizes
    entries: list[tuple[Size, Solution]]
    solutions: list[Solution] = field(repr=False)
    compute_units: int | None  # that it was tuned for, if it says

    def problem(self, size: Size) -> Gemm:
        return Gemm(size[1], size[0], size[3], batch=size[2], **self.operands)

    def serves(self, problem: Problem) -> bool:
        return all(getattr(problem, name) == value for name, value in self.operands.items())

    @cached_property
    def grid(self) -> Grid[Solution]:
        return Grid(self.entries)


def read_tables(paths: Sequence[PathLike], device: Device) -> list[Table]:
    """The device's tables, in the order in which hipBLASLt tries them: the most specific first."""

    def read(path: Path) -> list[Table]:
        if set(re.findall(r"gfx[0-9a-f]+", path.name)) - {device.arch}:
            return []  # an installed ROCm has hundreds of files for other archs
        content = read_bytes(path)
        try:
            return (_from_logic if ".yaml" in path.suffixes else _from_library)(path, content, device)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{path} is truncated, or is no hipBLASLt logic file or .dat library") from None

    tables = [table for found in read_each(paths, _PATTERNS, read) for table in found]
    tables = [table for table in tables if table.compute_units in (None, device.units, 2 * device.units)]
    if not tables:
        raise InputError(f"{', '.join(map(str, paths))}: no Equality or GridBased table for {device}")
    return sorted(tables, key=lambda table: (table.compute_units is None, table.kind != "Equality"))


@lru_cache(maxsize=4)
def library_at(path: str, device: Device) -> list[Table]:
    return read_tables([path], device)


def stock_pick(tables: Sequence[Table], problem: Gemm) -> tuple[Table, Size, Solution]:
    """What hipBLASLt would run: an exact Equality hit, or else the GridBased lookup's."""
    for table in tables:
        if table.serves(problem):
            found = table.grid.lookup(blas_size(problem), lambda solution: solution.passes(problem))
            if found and (table.kind == "GridBased" or found[0] == blas_size(problem)):
                return table, *found
    raise InputError(f"the library has no table that answers {problem} with {problem.out_dtype} output")


def _operands(dtype: object, out_dtype: object, trans_a: object, trans_b: object, device: Device) -> dict[str, Any]:
    names = [str(name).lower() for name in (dtype, out_dtype)]
    if unknown := [name for name in names if name not in TYPE_NAMES]:
        raise InputError(f"the data type {unknown[0]} is not supported")
    dtype, out_dtype = (dtypes.on_device(TYPE_NAMES[name], device.fp8_is_fnuz) for name in names)
    return {"dtype": dtype, "out_dtype": out_dtype, "trans_a": bool(trans_b), "trans_b": bool(trans_a)}


def _entries(rows: Any, solutions: dict[int, Solution]) -> list[tuple[Size, Solution]]:
    """Leading dimensions after the four sizes are ignored, as in the lookup."""
    return [
        (
            (whole_number("M", m), whole_number("N", n), whole_number("batch", batch), whole_number("K", k)),
            solutions[index],
        )
        for (m, n, batch, k, *_), index in rows
    ]


def name_tokens(name: str) -> dict[str, int]:
    """The settings in a solution's name. `MIWT4_2` gives MIWT_0 and MIWT_1, `n1` is -1, and a bare token is 1."""
    tokens: dict[str, int] = {}
    for label, values in re.findall(r"_([A-Z]+)((?:[x_]?n?\d+)*)", name[name.index("_MT") :]):
        numbers = [int(number.replace("n", "-")) for number in re.findall(r"n?\d+", values)] or [1]
        tokens |= {label: numbers[0]} if len(numbers) == 1 else {f"{label}_{i}": n for i, n in enumerate(numbers)}
    return tokens


def _from_library(path: Path, content: bytes, device: Device) -> list[Table]:
    import msgpack

    library = msgpack.unpackb(content, strict_map_key=False)
    stored = library["solutions"]
    if not stored or device.arch not in re.findall(r"gfx[0-9a-f]+", str(stored[0]["hardwarePredicate"])):
        return []
    solutions = {}
    for one in stored:
        sizes, tokens = one["sizeMapping"], name_tokens(one["name"])
        knobs = {name: tokens.get(name, 0) for name in ("PLR", "DTVA", "DTVB")}
        knobs["MIK"] = max(sizes.get("matrixInstruction", [0] * 4)[2], 1)
        waves = sizes.get("waveNum") or prod(sizes["workGroup"]) // device.subgroup_size
        stages, split = sizes.get("PrefetchGlobalRead", tokens.get("PGR", 1)), max(sizes["globalSplitU"], 1)
        config = Config(sizes["macroTile"][1], sizes["macroTile"][0], sizes["depthU"], waves, stages, split, knobs)
        solutions[one["index"]] = Solution(one["index"], config, one["problemPredicate"]["value"])
    kind = stored[0]["problemType"]
    operands = _operands(
        kind.get("computeInputType", kind["aType"]), kind["dType"], kind["transA"], kind["transB"], device
    )
    units = int(found[1]) if (found := re.search(r"_CU(\d+)_", path.name)) else None
    tables = []
    for row in (row["library"] for row in library["library"]["rows"]):
        if row.get("distance") in ("Equality", "GridBased"):
            entries = _entries(((entry["key"], entry["index"]) for entry in row["table"]), solutions)
            tables.append(Table(path, row["distance"], operands, entries, list(solutions.values()), units))
    return tables


def _from_logic(path: Path, content: bytes, device: Device) -> list[Table]:
    import yaml

    try:
        logic = yaml.load(content, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise ValueError from error
    if isinstance(logic, list):
        logic = {key: logic[index] for key, index in _LIST_FORM.items()}
    arch, units = logic["ArchitectureName"], logic.get("CUCount")
    if isinstance(arch, dict):
        arch, units = arch["Architecture"], arch.get("CUCount")
    if arch != device.arch or logic["LibraryType"] not in ("Equality", "GridBased"):
        return []
    solutions = {}
    for place, own in enumerate(logic["Solutions"]):
        one = _GLOBAL_DEFAULTS | (logic.get("DefaultSolution") or {}) | own
        knobs = {
            "PLR": one["PrefetchLocalRead"],
            "DTVA": int(one.get("DirectToVgprA", 0)),
            "DTVB": int(one.get("DirectToVgprB", 0)),
            "MIK": one["MatrixInstruction"][2] if one.get("MatrixInstruction") else 1,
        }
        waves = (one.get("NumThreads") or prod(one["WorkGroup"])) // one["WavefrontSize"]
        tile, split = (one["MacroTile1"], one["MacroTile0"], one["DepthU"]), max(one["GlobalSplitU"], 1)
        index = own.get("SolutionIndex", place)
        solutions[index] = Solution(index, Config(*tile, waves, one["PrefetchGlobalRead"], split, knobs))
    kind = logic["ProblemType"]
    operands = _operands(
        kind["DataType"], kind.get("DestDataType", kind["DataType"]), kind["TransposeA"], kind["TransposeB"], device
    )
    entries = _entries(((size, winner[0]) for size, winner in logic["ExactLogic"] or ()), solutions)
    return [Table(path, logic["LibraryType"], operands, entries, list(solutions.values()), units)]
