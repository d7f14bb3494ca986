"""A table of winning solutions, and the stock lookup through a library's tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

from ... import dtypes
from ...config import Config
from ...errors import InputError
from ...problem import Gemm
from ..resources import is_power_of_two
from .grid import Grid, Size, blas_size
from .problem_type import SCALES, ProblemType

KINDS = ("Equality", "Range", "Prediction", "GridBased")  # logic files are tried in this order
# These read no size. They say which calls a table serves, as its `ProblemType` does.
_OF_THE_PROBLEM_TYPE = frozenset(
    {
        *("TruePred", "OperationIdentifierEqual", "TypesEqual", "HighPrecisionAccumulate", "F32XdlMathOp"),
        *("KernelLanguageCompatible", "StridedBatched", "GroupedGemm", "Sparse", "SwizzleTensorA", "SwizzleTensorB"),
        *("Activation", "ActivationComputeType", "ActivationEnumWhiteList", "ActivationNoGuard", "AmaxDCheck"),
        *("UseBias", "BiasDataTypeWhiteList", "BiasSrcWhiteList", "UseE", "DataTypeE", "UseGradient"),
        *("UseScaleAB", "UseScaleCD", "UseScaleAlphaVec", "SupportDeviceUserArguments"),
    }
)


class UnknownPick(InputError):
    """hipBLASLt would rank solutions at run time, or apply a predicate that we do not know."""


@dataclass(frozen=True, eq=False)
class Solution:
    index: int
    config: Config
    predicates: Sequence[dict[str, Any]] = ()

    def passes(self, problem: Gemm) -> bool:
        """Whether it is sure to accept the problem, with packed operands. Types and layout are the table's."""
        return all(_holds(predicate, problem) for predicate in self.predicates)

    def may_pass(self, problem: Gemm) -> bool:
        """Whether it would if the predicates that we do not know all held."""
        return not any(_holds(predicate, problem) is False for predicate in self.predicates)

    def unknown_predicates(self, problem: Gemm) -> list[str]:
        return [predicate["type"] for predicate in self.predicates if _holds(predicate, problem) is None]


def _holds(predicate: dict[str, Any], problem: Gemm) -> bool | None:
    """None for a predicate that we do not know."""
    if predicate["type"] in _OF_THE_PROBLEM_TYPE:
        return True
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
        case "SynchronizerSizeCheck":  # its sixth value, where it has one, is the split
            synchronizers = -(-m // value[0]) * -(-n // value[1]) * prod(value[2:5]) * batch
            return value[5:] in ([-1], [1]) or synchronizers <= 409_600
        case "AIGreaterThanEqual":
            return _flops_per_byte(problem) >= value
        case "AILessThanEqual":
            return _flops_per_byte(problem) <= value
        case "WorkgroupMappingXCCCheck":  # the dies that it spreads over, or -1 for any; and the CUs that they share
            dies, compute_units = value[0], predicate["device_units"] if value[1] == -1 else value[1]
            return dies == -1 or (is_power_of_two(dies) and compute_units % dies == 0)
    return None


def _flops_per_byte(problem: Gemm) -> float:
    _, m, n, k = problem.bmnk
    return 2 * m * n * k / ((m + n) * k * dtypes.BYTES[problem.dtype] + m * n * dtypes.BYTES[problem.out_dtype])


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    kind: str  # one of KINDS
    type: ProblemType
    compute_units: int | None  # that it was tuned for, if it says
    solutions: list[Solution] = field(repr=False)
    entries: list[tuple[Size, Solution]] = field(repr=False)  # of an Equality or GridBased table
    ranges: list[tuple[Sequence[int], Solution]] = field(repr=False)  # the least and the most of each size; -1 for any

    @cached_property
    def grid(self) -> Grid[Solution]:
        return Grid(self.entries)

    def lookup(self, problem: Gemm) -> tuple[Size, Solution] | None:
        """The entry that answers. A range that holds the size counts as an entry of that size."""
        if (found := self._first_that_may_pass(problem)) and (unknown := found[1].unknown_predicates(problem)):
            raise UnknownPick(f"the stock pick for {problem} is unknown: it hangs on the predicate {unknown[0]}")
        return found

    def _first_that_may_pass(self, problem: Gemm) -> tuple[Size, Solution] | None:
        size = blas_size(problem)
        if self.kind == "Prediction":
            if any(solution.may_pass(problem) for solution in self.solutions):
                raise UnknownPick(f"the stock pick for {problem} is unknown: {self.path.name} has a Prediction table")
            return None
        if self.kind == "Range":  # only the first range that holds the size is tried
            first = next((solution for bounds, solution in self.ranges if _within(size, bounds)), None)
            return (size, first) if first and first.may_pass(problem) else None
        found = self.grid.lookup(size, lambda solution: solution.may_pass(problem))
        return found if found and (self.kind == "GridBased" or found[0] == size) else None


def _within(size: Size, bounds: Sequence[int]) -> bool:
    return all(low <= one and (one <= high or high == -1) for one, low, high in zip(size, bounds[::2], bounds[1::2]))


def usual_scales(types: Sequence[ProblemType]) -> str:
    """Of types with the same operands: one scale for each tensor for fp8, and else none, if the library has that."""
    held = {one.scales for one in types if not one.required}
    is_fp8 = any(dtypes.family(one.inputs[0]) == "fp8" for one in types)
    return next((scales for scales in (*["tensor"] * is_fp8, *SCALES) if scales in held), "none")


def stock_pick(tables: Sequence[Table], problem: Gemm, scales: str | None = None) -> tuple[Table, Size, Solution]:
    """What hipBLASLt would run for a call with no epilogue: the answer of the first table that has one."""
    tables = [table for table in tables if table.type.has_operands_of(problem)]
    scales = scales or usual_scales([table.type for table in tables])
    for table in tables:
        if table.type.serves_plain_call(scales) and (found := table.lookup(problem)):
            return table, *found
    variants = ", ".join(dict.fromkeys(table.type.variant or "plain" for table in tables))
    others = f": it has {variants}" if variants else ""
    raise InputError(
        f"the library has no table that answers {problem} with {problem.out_dtype} output and scales {scales}{others}"
    )
