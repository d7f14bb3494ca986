"""What the IR's ops on whole numbers, booleans and pointers compute, in NumPy. A pointer is its address in bytes."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .ir import Op

Integers = Any  # a NumPy scalar, or an array with a size of 1 along each axis on which it does not vary

_ELEMENTWISE: dict[str, Callable[..., Integers]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.select": np.where,
    "math.absi": np.abs,
    **dict.fromkeys(["arith.divsi", "arith.divui"], lambda a, b: (a - np.fmod(a, b)) // b),  # towards zero
    **dict.fromkeys(["arith.remsi", "arith.remui"], np.fmod),
    **dict.fromkeys(["arith.minsi", "arith.minui"], np.minimum),
    **dict.fromkeys(["arith.maxsi", "arith.maxui"], np.maximum),
    **dict.fromkeys(["arith.shrsi", "arith.shrui"], np.right_shift),
    **dict.fromkeys(["arith.extsi", "arith.extui", "arith.trunci", "arith.bitcast", "tt.bitcast"], np.int64),
    **dict.fromkeys(["tt.splat", "tt.broadcast", "tt.ptr_to_int", "tt.int_to_ptr", "tt.unsplat"], lambda value: value),
    "tt.make_tensor_descriptor": lambda base, *_: base,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_REDUCTIONS = {"arith.addi": np.add, "arith.maxsi": np.maximum, "arith.minsi": np.minimum}


def meaning(op: Op) -> Callable[..., Integers] | None:
    """From its operands to its one result. None for an op on floats, or one that is not known here."""
    if op.name in _ELEMENTWISE:
        return _ELEMENTWISE[op.name]
    match op.name:
        case "arith.constant" if literal := re.match(r" (?:dense<)?(-?\d+|true|false)\b(?![.x])", op.text):
            value = np.bool_(literal[1] == "true") if literal[1].isalpha() else np.int64(literal[1])
            return lambda: value
        case "arith.cmpi":
            return _COMPARISONS[op.text.partition(",")[0][-2:]]
        case "tt.make_range":
            values = np.arange(op.attribute("start"), op.attribute("end"))
            return lambda: values
        case "tt.addptr":
            return lambda pointers, offsets: pointers + offsets * op.types[0].element_bytes
        case "tt.expand_dims":
            axis = op.attribute("axis")
            return lambda values: np.expand_dims(values, axis) if np.ndim(values) else values
        case "tt.reshape":
            return lambda values: np.broadcast_to(values, op.types[0].shape).reshape(op.types[-1].shape)
        case "tt.trans" if order := re.search(r"i32: ([\d, ]+)>", op.text):
            return lambda values: values.transpose(*map(int, order[1].split(","))) if np.ndim(values) else values
        case "tt.reduce" | "tt.scan" if len(op.operands) == 1 and op.blocks[0].ops[0].name in _REDUCTIONS:
            combine, axis = _REDUCTIONS[op.blocks[0].ops[0].name], op.attribute("axis")
            along = combine.reduce if op.name == "tt.reduce" else combine.accumulate
            return lambda values: along(np.broadcast_to(values, op.types[0].shape), axis)
    return None
