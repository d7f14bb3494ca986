"""Which calls a table serves. hipBLASLt builds each of its tables, and its kernels, for one problem type."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ... import dtypes
from ...device import Device
from ...problem import Gemm, Problem
from .grid import Size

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
SCALES = {"none": "", "tensor": "SAB", "row": "SABV"}  # how A and B are scaled, and the token in a file's name
_SCALE_MODES = {"": "none", "False": "none", "Scalar": "tensor", "True": "tensor", "Vector": "row"}
# By their tokens in a file's name: a field in a .dat library, and in a logic file.
_OPTIONAL = {  # a call passes if it needs no more than these
    "HA": ("activationType", "ActivationType"),
    "Bias": ("useBias", "UseBias"),
    "SCD": ("useScaleCD", "UseScaleCD"),
    "SAV": ("useScaleAlphaVec", "UseScaleAlphaVec"),
    "UA": ("supportDeviceUserArguments", "SupportUserArgs"),
}
_REQUIRED = {  # a call passes only if it asks for just these
    "Aux": ("useE", "UseE"),
    "Grad": ("useGradient", "Gradient"),
    "GG": ("groupedGemm", "GroupedGemm"),
    "STA": ("swizzleTensorA", "SwizzleTensorA"),
    "STB": ("swizzleTensorB", "SwizzleTensorB"),
    "Sparse": ("sparse", "Sparse"),
    "MX": ("f32XdlMathOp", "F32XdlMathOp"),
    "AmaxD": ("outputAmaxD", "OutputAmaxD"),
}
_OFF = ("0", "false", "none", "float")  # the last is an f32XdlMathOp that changes nothing


class ProblemType(NamedTuple):
    """Row-major, so `trans_a` is hipBLASLt's transB. A type that we have no name for keeps hipBLASLt's."""

    inputs: tuple[str, ...]  # the types of A, of B and of the arithmetic
    outputs: tuple[str, ...]  # of C and D
    trans_a: bool
    trans_b: bool
    scales: str
    optional: tuple[str, ...]
    required: tuple[str, ...]

    @property
    def operands(self) -> dict[str, Any] | None:
        """The fields of a `Gemm` other than its sizes, unless the types are mixed or unknown."""
        if any(len(set(types)) > 1 or types[0] not in dtypes.BYTES for types in (self.inputs, self.outputs)):
            return None
        return {"dtype": self.inputs[0], "out_dtype": self.outputs[0], "trans_a": self.trans_a, "trans_b": self.trans_b}

    @property
    def variant(self) -> str:
        """What tells it from the other types of the same operands, as a file's name has it."""
        return "_".join(filter(None, (*self.optional, *self.required, SCALES.get(self.scales, self.scales))))

    def problem(self, size: Size) -> Gemm:
        return Gemm(size[1], size[0], size[3], batch=size[2], **self.operands or {})

    def has_operands_of(self, problem: Problem) -> bool:
        return (operands := self.operands) is not None and operands.items() <= vars(problem).items()

    def serves_plain_call(self, scales: str) -> bool:
        """One with no epilogue. Any kernel can leave its scales out."""
        return not self.required and scales in ("none", self.scales)

    def __str__(self) -> str:
        inputs = self.inputs[0] if self.inputs[0] == self.inputs[1] else " x ".join(self.inputs[:2])
        return f"{inputs} to {self.outputs[1]} {'NT'[self.trans_b]}{'NT'[self.trans_a]} {self.variant}".strip()


def type_in_library(fields: Mapping[str, Any], device: Device) -> ProblemType:
    a = fields["aType"]
    types = a, fields.get("bType", a), fields.get("computeInputType", a), fields.get("cType", fields["dType"])
    return _type((*types, fields["dType"]), fields["transA"], fields["transB"], fields, device)


def type_in_logic(fields: Mapping[str, Any], device: Device) -> ProblemType:
    names = "DataTypeA", "DataTypeB", "DataType", "DestDataType", "DestDataType"
    types = tuple(fields.get(name, fields["DataType"]) for name in names)
    return _type(types, fields["TransposeA"], fields["TransposeB"], fields, device)


def _type(types: tuple[Any, ...], trans_a: Any, trans_b: Any, fields: Mapping[str, Any], device: Device) -> ProblemType:
    def tokens(table: Mapping[str, tuple[str, str]]) -> tuple[str, ...]:
        values = {token: fields.get(names[0], fields.get(names[1], 0)) for token, names in table.items()}
        return tuple(token for token, value in values.items() if str(value).lower() not in _OFF)

    ours = tuple(dtypes.on_device(TYPE_NAMES.get(str(name).lower(), str(name)), device) for name in types)
    mode = str(fields.get("useScaleAB", fields.get("UseScaleAB", "")))
    layout, variant = (bool(trans_b), bool(trans_a)), (tokens(_OPTIONAL), tokens(_REQUIRED))
    return ProblemType(ours[:3], ours[3:], *layout, _SCALE_MODES.get(mode, mode), *variant)
