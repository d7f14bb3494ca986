"""GPUs as data: the products of `devices.toml`, and users' own files."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from . import dtypes
from .errors import InputError, require_type, unknown
from .files import PathLike, cached_until_changed, read_toml
from .frozen import FrozenDict
from .problem import whole_number

NARROW_INSTRUCTION_RATE = 0.6  # of the peak, for a tile too small for the instruction that spans warps
# For an arch that does not state them.
_ASSUMED = {"clock_ghz": 1.75, "l2_bytes_per_clock": 26.1, "mma_rows": 16}
_AMD_INSTRUCTIONS = {
    r"gfx9(08|0a|[45]\d)": "MFMA",
    r"gfx11[05]\d": "WMMAR3",
    r"gfx120\d": "WMMAR4",
    r"gfx125\d": "WMMA",
}


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    arch: str
    units: int  # SMs, CDNA CUs or RDNA WGPs
    l2_mib: float
    bandwidth_tb_s: float
    tflops: Mapping[str, float]  # dense peak, by dtype family
    subgroup_size: int
    max_registers: int  # that one lane can address
    registers_per_simd: int  # per lane
    max_waves_per_simd: int
    shared_bytes: int  # for one workgroup
    shared_bytes_per_unit: int
    mma: Mapping[str, Sequence[Sequence[int]]]  # [M, N, K] of the matrix instructions, by dtype family
    max_threads: int = 1024
    fp8_is_fnuz: bool = False
    bare_arch: bool = False  # asked for by arch alone, and filled in from a typical product
    # These feed time estimates only. Left at 0, they are the arch's.
    clock_ghz: float = 0
    l2_bytes_per_clock: float = 0  # for each unit, while all of them read
    mma_rows: int = 0  # of the fastest matrix instruction. Hopper's has 64, and takes four warps

    def __post_init__(self) -> None:
        values, of_arch = self.__dict__, _ASSUMED | _catalog()["arch"].get(self.arch, {})
        values |= {name: of_arch[name] for name in _ASSUMED if not values[name]}
        for name in ("tflops", "mma"):
            require_type(name, values[name], Mapping, "a mapping by dtype family")
        values["tflops"] = FrozenDict(self.tflops)
        values["mma"] = FrozenDict((family, tuple(map(tuple, shapes))) for family, shapes in self.mma.items())

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def amd_instructions(self) -> str | None:
        """The family of its matrix instructions, by IREE's name. None for an arch that has none that we know of."""
        return next((family for archs, family in _AMD_INSTRUCTIONS.items() if re.fullmatch(archs, self.arch)), None)

    def shares_vendor_with(self, arch: str) -> bool:
        return self.is_amd == arch.startswith("gfx")

    @property
    def has_async_copies(self) -> bool:
        """From global to shared memory, which came with Ampere."""
        return not re.fullmatch(r"sm_[1-7]\d", self.arch)

    @property
    def has_tma(self) -> bool:
        """The tensor memory accelerator, which came with Hopper."""
        return bool(re.fullmatch(r"sm_(9\d|\d{3})a?", self.arch))

    @property
    def has_tensor_memory(self) -> bool:
        """Where the wide matrix instruction keeps its sums, after Hopper."""
        return self.mma_rows > 16 and self.arch != "sm_90"

    def instructions(self, dtype: str) -> Sequence[Sequence[int]]:
        if dtypes.family(dtype) == "fp8" and dtype.endswith("fnuz") != self.fp8_is_fnuz:
            return ()
        return self.mma.get(dtypes.family(dtype), ())

    def peak_tflops(self, dtype: str) -> float:
        return self.tflops.get(dtypes.family(dtype), self.tflops["f16"])

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})"


def known_devices() -> list[Device]:
    return [named_device(name) for name in _catalog()["device"]]


def has_wide_instruction(arch: str) -> bool:
    """A matrix instruction that several warps run together."""
    return _catalog()["arch"].get(arch, {}).get("mma_rows", 16) > 16


def arch_distance(one: str, other: str) -> tuple[bool, bool, int]:
    """Between archs of one vendor, for sorting. The kind of matrix instruction matters more than the generation."""
    numbers = [int(re.sub(r"\D", "", arch.replace("gfx90a", "909")) or 0) for arch in (one, other)]
    kinds = [_catalog()["arch"].get(arch) for arch in (one, other)]
    is_unlike = all(kinds) and any(kinds[0].get(fact) != kinds[1].get(fact) for fact in ("subgroup_size", "mma_rows"))
    return one != other, is_unlike, abs(numbers[0] - numbers[1])


@cache
def _catalog() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("devices.toml"))


def _squeeze(name: str) -> str:
    # ROCm appends target features to the arch: gfx942:sramecc+:xnack-
    return re.sub(r"nvidia|geforce|amd|instinct|radeon|\(tm\)|[^a-z0-9]", "", name.lower().partition(":")[0])


@lru_cache(maxsize=256)
def named_device(name: str) -> Device:
    products, archs = _catalog()["device"], _catalog()["arch"]
    for product, facts in products.items():
        if _squeeze(name) in map(_squeeze, [product, *facts.get("aliases", [])]):
            return _build({"name": product} | {key: facts[key] for key in facts if key != "aliases"})
    for arch, facts in archs.items():
        if _squeeze(name) in (_squeeze(arch), _squeeze(arch) + "a"):
            return replace(named_device(facts["example"]), bare_arch=True)
    raise InputError(f"{unknown('device', name, [*products, *archs])}; or describe it in a .toml file")


@cached_until_changed
def device_in_file(path: PathLike) -> Device:
    facts = {key.lower(): value for key, value in read_toml(path).items()}
    try:
        return _build({"name": Path(path).stem} | facts)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build(facts: dict[str, Any]) -> Device:
    inherited = _catalog()["arch"].get(str(facts.get("arch")), {})
    facts = {key: inherited[key] for key in inherited if key != "example"} | facts
    types = {field.name: field.type for field in fields(Device)}
    for key, value in facts.items():
        if key not in types:
            raise unknown("device field", key, types)
        if types[key] is int:
            whole_number(key, value)
        elif types[key] is float:
            _check_positive(key, value)
        elif not isinstance(value, dict if key in ("tflops", "mma") else bool if types[key] is bool else str):
            raise InputError(f"{key} cannot be {value!r}")
    if missing := [field.name for field in fields(Device) if field.default is MISSING and field.name not in facts]:
        hint = "" if inherited else f" (these archs bring their own facts: {', '.join(_catalog()['arch'])})"
        raise InputError(f"missing {', '.join(missing)}{hint}")
    for family in {"f16", *facts["tflops"]}:
        _check_positive(f"tflops.{family}", facts["tflops"].get(family))
    for family, shapes in facts["mma"].items():
        if not isinstance(shapes, list) or not all(isinstance(shape, list) and len(shape) == 3 for shape in shapes):
            raise InputError(f"mma.{family} must be a list of [M, N, K]")
        for shape in shapes:
            for side in shape:
                whole_number(f"mma.{family}", side)
    return Device(**facts)


def _check_positive(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
