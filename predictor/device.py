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
_FILLERS = (
    "nvidia|geforce|tesla|amd|instinct|radeon|graphics|accelerator|blackwell|workstation|generation|edition"
    r"|(?<=mi3\d\d)oam$|(?<=mi3\d\dx)(oam|vf|hf)$"
)
_AMD_INSTRUCTIONS = {
    r"gfx9(08|0a|[45]\d)": "MFMA",
    r"gfx11[05]\d": "WMMAR3",
    r"gfx120\d": "WMMAR4",
    r"gfx125\d": "WMMA",
}


@dataclass(frozen=True, kw_only=True)
class Device:
    """A GPU. `get_device` gives one, and a `.toml` file has these same keys.

    - `name`, `arch`: such as "h100" and "sm_90".
    - `units`: the count of SMs, of CUs on CDNA, or of WGPs on RDNA.
    - `l2_mib`, `bandwidth_tb_s`: the L2 cache's size, and the memory's rate.
    - `tflops`: the dense peak for each family of dtypes, such as `{"f16": 989}`.

    A known arch brings the rest:

    - `subgroup_size`: the lanes of a warp or wave. `max_threads`: of a workgroup.
    - `max_registers`: that one lane can address. `registers_per_simd`: that a SIMD has for each lane.
    - `max_waves_per_simd`: that a SIMD holds at once.
    - `shared_bytes`: of shared memory or LDS, for one workgroup. `shared_bytes_per_unit`: for all on an SM or CU.
    - `mma`: the [M, N, K] of the matrix instructions, for each family of dtypes.
    - `fp8_is_fnuz`: whether its fp8 is of gfx942's kind.
    - `bare_arch`: whether it was named by its arch alone, and filled in from a typical product.

    These feed time estimates only. Left at 0, they are the arch's:

    - `clock_ghz`: the clock. `l2_bytes_per_clock`: for each SM or CU, while all of them read.
    - `mma_rows`: of the fastest matrix instruction. Hopper's has 64, and takes four warps.
    """

    name: str
    arch: str
    units: int
    l2_mib: float
    bandwidth_tb_s: float
    tflops: Mapping[str, float]
    subgroup_size: int
    max_registers: int
    registers_per_simd: int
    max_waves_per_simd: int
    shared_bytes: int
    shared_bytes_per_unit: int
    mma: Mapping[str, Sequence[Sequence[int]]]
    max_threads: int = 1024
    fp8_is_fnuz: bool = False
    bare_arch: bool = False
    clock_ghz: float = 0
    l2_bytes_per_clock: float = 0
    mma_rows: int = 0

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

    def has_wide_instruction_for(self, dtype: str) -> bool:
        """One that several warps run together. IEEE float32 has no matrix instruction at all."""
        return self.mma_rows > 16 and dtype != "f32" and (dtype, self.arch) != ("i8", "sm_103")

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
    numbers = [int(re.sub(r"\D", "", arch.replace("gfx90a", "910")) or 0) for arch in (one, other)]
    kinds = [_catalog()["arch"].get(arch) for arch in (one, other)]
    is_unlike = all(kinds) and any(kinds[0].get(fact) != kinds[1].get(fact) for fact in ("subgroup_size", "mma_rows"))
    return one != other, is_unlike, abs(numbers[0] - numbers[1])


@cache
def _catalog() -> dict[str, Any]:
    catalog = read_toml(Path(__file__).with_name("devices.toml"))

    def whole(arch: str) -> dict[str, Any]:
        facts = dict(catalog["arch"][arch])
        return (whole(facts.pop("like")) if "like" in facts else {}) | facts

    return catalog | {"arch": {arch: whole(arch) for arch in catalog["arch"]}}


def _squeeze(name: str) -> str:
    """A name without what drivers put around it, as in `GPU 0: NVIDIA L4 (UUID: ...)` or `gfx942:sramecc+:xnack-`."""
    product = re.sub(r"^gpu \d+:|\(uuid.*|.* w/ |amdgcn-amd-amdhsa--", "", name.strip().lower()).partition(":")[0]
    return re.sub(_FILLERS, "", re.sub(r"\(tm\)|\(r\)|[^a-z0-9]", "", product))


@cache
def _names() -> dict[str, str]:
    """The product or the arch for each squeezed name."""
    products = _catalog()["device"]
    names = {_squeeze(name): one for one in products for name in (one, *products[one].get("aliases", []))}
    return names | {_squeeze(arch) + variant: arch for arch in _catalog()["arch"] for variant in ("", "a", "f")}


@lru_cache(maxsize=256)
def named_device(name: str) -> Device:
    if (entry := _names().get(_squeeze(name))) is None:
        raise _unknown_device(name)
    if entry in _catalog()["arch"]:
        return replace(named_device(_catalog()["arch"][entry]["example"]), bare_arch=True)
    facts: dict[str, Any] = {"name": entry, **_catalog()["device"][entry]}
    facts.pop("aliases", None)
    if "like" not in facts:
        return _build(facts)
    other = named_device(facts.pop("like"))
    kept = {key: getattr(other, key) for key in ("arch", "units", "l2_mib", "bandwidth_tb_s", "clock_ghz")}
    facts = kept | facts
    scale = facts["units"] * facts["clock_ghz"] / (other.units * other.clock_ghz)
    return _build(facts | {"tflops": {family: round(scale * rate, 1) for family, rate in other.tflops.items()}})


def _unknown_device(name: str) -> InputError:
    """Names that merely look alike are mostly of another generation, so a hint only lengthens or shortens a name."""
    given = _squeeze(name)
    if not given and "radeon" in name.lower():
        return InputError(f"{name!r} is what ROCm calls any GPU that it has no name for: give its arch, as in gfx942")
    if re.search(r"intel|apple|ascend", given):
        return InputError(f"{name!r} is not supported: we know the limits of NVIDIA's and AMD's GPUs only")
    near = [
        entry
        for known, entry in _names().items()
        if re.search(r"\d\d", given) and (known.startswith(given) or re.match(rf"{known}\D", given))
    ]
    hint = f"did you mean {min(near, key=lambda one: abs(len(_squeeze(one)) - len(given)))!r}? " if near else ""
    return InputError(
        f"unknown device {name!r}: {hint}`predictor devices` lists those that we know. "
        "Any other can be named by its arch, as auto, or by a .toml file"
    )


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
