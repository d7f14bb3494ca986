"""Element types and their common spellings."""

from typing import TYPE_CHECKING

from .errors import unknown

if TYPE_CHECKING:
    from .device import Device

_FP8 = ("fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "fp8_e5m2fnuz")
# f32 is IEEE arithmetic. tf32 is stored as f32, and multiplied with 10 bits of mantissa.
BYTES = {"bf16": 2, "f16": 2, "f32": 4, "tf32": 4, "i8": 1, "i32": 4} | dict.fromkeys(_FP8, 1)

_SPELLINGS = {
    "bf16": "bfloat16 bfp16",
    "f16": "fp16 float16 half",
    "f32": "fp32 float32 float single",
    "tf32": "tfloat32 tensorfloat32 xf32",
    "i8": "int8 s8",
    "i32": "int32",
    "fp8_e4m3": "fp8 f8 float8 e4m3 e4m3fn fp8e4m3fn float8e4m3fn float8e4m3 f8e4m3fn f8e4m3 fp8e4nv float8e4nv",
    "fp8_e5m2": "bf8 e5m2 float8e5m2 f8e5m2 fp8e5 float8e5",
    "fp8_e4m3fnuz": "f8fnuz e4m3fnuz float8e4m3fnuz f8e4m3fnuz fp8e4b8 float8e4b8",
    "fp8_e5m2fnuz": "bf8fnuz e5m2fnuz float8e5m2fnuz f8e5m2fnuz fp8e5b16 float8e5b16",
}
_NAMES = {word: name for name, words in _SPELLINGS.items() for word in [name.replace("_", ""), *words.split()]}


def _word(dtype: object) -> str:
    return str(dtype).strip().lower().rpartition(".")[2].removesuffix("_r").replace("_", "").replace("-", "")


def is_dtype(name: object) -> bool:
    return _word(name) in _NAMES


def canonical(dtype: object) -> str:
    """Our name for `torch.bfloat16`, `FP16`, `half`, `f16_r` and the like."""
    if (word := _word(dtype)) not in _NAMES:
        raise unknown("dtype", str(dtype), BYTES)
    return _NAMES[word]


def family(dtype: str) -> str:
    """Types of one family run on the same instruction shapes at the same rate, so they share a model."""
    return "fp8" if dtype.startswith("fp8") else "f16" if dtype == "bf16" else dtype


def default_output(dtype: str) -> str:
    return {"fp8": "bf16", "i8": "i32", "tf32": "f32"}.get(family(dtype), dtype)


def meant_on(name: str, device: "Device | None") -> str:
    """The dtype of a name. `fp8`, `bf8` and BLAS's `f8_r` leave the kind of fp8 to the device."""
    return on_device(canonical(name), device) if _word(name) in ("fp8", "f8", "float8", "bf8") else canonical(name)


def on_device(dtype: str, device: "Device | None") -> str:
    """For files that say fp8 and mean whichever kind the device has."""
    is_fnuz = device is not None and device.fp8_is_fnuz
    return f"{dtype}fnuz" if is_fnuz and dtype in ("fp8_e4m3", "fp8_e5m2") else dtype
