"""hipBLASLt's tables of winners, from logic YAML or from the `.dat` libraries of an installed ROCm.

Their sizes are column-major. Configs and problems made here are row-major, so M and N are swapped. The knobs keep
Tensile's names and meaning: its operand A is our B.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...files import COMPRESSIONS, PathLike, read_bytes, read_each
from ...problem import whole_number
from .problem_type import type_in_library, type_in_logic
from .table import KINDS, Solution, Table

_LIST_FORM = {"ArchitectureName": 2, "ProblemType": 4, "Solutions": 5, "ExactLogic": 7, "LibraryType": 11}
_GLOBAL_DEFAULTS = {"PrefetchGlobalRead": 1, "PrefetchLocalRead": 1, "GlobalSplitU": 1, "WavefrontSize": 64}
_PATTERNS = [f"*.{kind}{suffix}" for kind in ("dat", "yaml") for suffix in ("", *COMPRESSIONS, ".zlib")]
_ASSERTS = {  # a logic file's fields, and the predicates that they become in a library
    "AssertFree0ElementMultiple": "Free0SizeMultiple",
    "AssertFree1ElementMultiple": "Free1SizeMultiple",
    "AssertSummationElementMultiple": "BoundSizeMultiple",
    "AssertAIGreaterThanEqual": "AIGreaterThanEqual",
    "AssertAILessThanEqual": "AILessThanEqual",
}


def read_tables(paths: Sequence[PathLike], device: Device) -> list[Table]:
    """The device's tables, in the order in which hipBLASLt tries them."""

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
    superseded = {table.path.with_suffix("") for table in tables if table.path.suffix == ".zlib"}
    tables = [table for table in tables if table.path not in superseded]
    tables = [table for table in tables if table.compute_units in (None, device.units, 2 * device.units)]
    if not tables:
        raise InputError(f"{', '.join(map(str, paths))}: no table for {device}")
    return sorted(tables, key=_precedence)


def _precedence(table: Table) -> tuple[bool, int, str, int]:
    """A product's own tables, and then the type with the shortest name. A library's rows stay in their order."""
    row = KINDS.index(table.kind) if ".yaml" in table.path.suffixes else 0
    return table.compute_units is None, len(table.type.variant), table.type.variant, row


@lru_cache(maxsize=4)
def library_at(path: str, device: Device) -> list[Table]:
    return read_tables([path], device)


def _keyed(kind: str, rows: Iterable[tuple[Any, int]], solutions: dict[int, Solution]) -> tuple[list, list]:
    """A table's `entries` and `ranges`. Leading dimensions after the four sizes are ignored, as in the lookup."""
    if kind == "Range":
        return [], [([whole_number("a bound", key[place], -1) for place in range(8)], solutions[i]) for key, i in rows]
    names = "M", "N", "batch", "K"
    return [(tuple(whole_number(name, key[at]) for at, name in enumerate(names)), solutions[i]) for key, i in rows], []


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
    stored = library.get("solutions")  # an index of files has none
    if not stored or device.arch not in re.findall(r"gfx[0-9a-f]+", str(stored[0]["hardwarePredicate"])):
        return []
    solutions = {}
    for one in stored:
        sizes, tokens = one["sizeMapping"], name_tokens(one["name"])
        knobs = {name: tokens.get(name, 0) for name in ("PLR", "DTVA", "DTVB")}
        knobs["MIK"] = max((sizes.get("matrixInstruction") or [0] * 4)[2], 1)
        waves = sizes.get("waveNum") or prod(sizes["workGroup"]) // device.subgroup_size
        stages, split = sizes.get("PrefetchGlobalRead", tokens.get("PGR", 1)), max(sizes["globalSplitU"], 1)
        config = Config(sizes["macroTile"][1], sizes["macroTile"][0], sizes["depthU"], waves, stages, split, knobs)
        predicates = [predicate | {"device_units": device.units} for predicate in one["problemPredicate"]["value"]]
        solutions[one["index"]] = Solution(one["index"], config, predicates)
    problem_type = type_in_library(stored[0]["problemType"], device)
    units = int(found[1]) if (found := re.search(r"_CU(\d+)_", path.name)) else None
    tables = []
    for row in (row["library"] for row in library["library"]["rows"]):
        if row.get("type") == "Prediction":
            tables.append(Table(path, "Prediction", problem_type, units, [solutions[i] for i in row["table"]], [], []))
        elif (kind := row.get("distance")) in KINDS:
            keyed = _keyed(kind, ((entry["key"], entry["index"]) for entry in row["table"]), solutions)
            tables.append(Table(path, kind, problem_type, units, list(solutions.values()), *keyed))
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
    if arch != device.arch or logic["LibraryType"] not in KINDS:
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
        asserts = [{"type": name, "value": one[field]} for field, name in _ASSERTS.items() if one.get(field, 0) > 0]
        solutions[index] = Solution(index, Config(*tile, waves, one["PrefetchGlobalRead"], split, knobs), asserts)
    kind, problem_type = logic["LibraryType"], type_in_logic(logic["ProblemType"], device)
    rows = () if kind == "Prediction" else logic["ExactLogic"] or ()
    keyed = _keyed(kind, ((key, winner[0]) for key, winner in rows), solutions)
    return [Table(path, kind, problem_type, units, list(solutions.values()), *keyed)]
