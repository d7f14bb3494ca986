"""rocMLIR's perfConfig strings, v2 to v4."""

import re

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...problem import BACKWARD_WEIGHTS, Problem, Signature

KNOBS = (
    "wave_m",
    "wave_n",
    "mn_per_xdl",
    "kpack",
    "thread_m",
    "thread_n",
    "direct_to_lds",
    "output_swizzle",
    "waves_per_eu",
    "grid_group_size",
    "force_unroll",
)

# By version and whether there is a matrix unit. `x` is mn_per_xdl with MFMA, and wave_n with WMMA.
_LAYOUTS = {
    (2, True): "m n packs wave_m x kpack split_k force_unroll unused",
    (3, True): "m n packs wave_m x kpack split_k schedule output_swizzle force_unroll unused",
    (4, True): "m n packs wave_m wave_n mn_per_xdl kpack split_k schedule output_swizzle waves_per_eu "
    "grid_group_size force_unroll unused",
    (2, False): "threads m n packs thread_m thread_n split_k",
    (3, False): "threads m n packs thread_m thread_n split_k schedule output_swizzle",
}
_IMPLIED = {"schedule": 1, "output_swizzle": 2}
_IMPLIED_WITH_MATRIX_UNIT = {"waves_per_eu": 0, "grid_group_size": 0, "force_unroll": 1}
_PAIRS = (("m", "n"), ("wave_m", "wave_n"), ("thread_m", "thread_n"))


def is_mfma(device: Device) -> bool:
    return device.arch.startswith("gfx9")


def swaps_m_and_n(problem: Problem | Signature) -> bool:
    """Where our M is a conv's pixels, rocMLIR has those as its N."""
    return problem.op == "conv2d" and problem.direction != BACKWARD_WEIGHTS


def _oriented(values: dict[str, int], swapped: bool) -> dict[str, int]:
    other = dict(_PAIRS) | {n: m for m, n in _PAIRS} if swapped else {}
    return {other.get(name, name): value for name, value in values.items()}


def parse_perf_config(text: str, swapped: bool, device: Device) -> Config:
    match = re.fullmatch(r"v(\d):(\d{1,9}(?:,\d{1,9})*)", text.replace(" ", ""))
    numbers = [int(number) for number in match[2].split(",")] if match else []
    layouts = [names.split() for (version, _), names in _LAYOUTS.items() if match and version == int(match[1])]
    names = next((names for names in layouts if len(names) == len(numbers)), None)
    if names is None:
        counts = " or ".join(str(len(names)) for names in layouts)
        why = f"has {len(numbers)} fields, not {counts}" if layouts else "is not v2:, v3: or v4: and whole numbers"
        raise InputError(f"perfConfig {text!r} {why}")
    values = dict(zip(names, numbers))
    sizes = ("m", "n", "packs", "wave_m", "wave_n", "x", "mn_per_xdl", "kpack", "threads", "split_k")
    if any(values.get(name) == 0 for name in sizes) or values.get("schedule", 1) not in (1, 2, 3, 4):
        raise InputError(f"perfConfig {text!r} has a size of zero, or a schedule that is not 1 to 4")
    if x := values.pop("x", 0):
        values |= _derived_waves(values, x) if is_mfma(device) else {"wave_n": x, "mn_per_xdl": 16}
    if "threads" in values:
        warps = values["threads"] // device.subgroup_size
    else:
        warps = (values["m"] // values["wave_m"]) * (values["n"] // values["wave_n"])
        values = _IMPLIED_WITH_MATRIX_UNIT | values
    values = _oriented(_IMPLIED | values, swapped)
    values["direct_to_lds"], buffers = divmod(values["schedule"] - 1, 2)
    knobs = {name: values[name] for name in KNOBS if name in values}
    block_k = values["packs"] * values.get("kpack", 1)
    return Config(values["m"], values["n"], block_k, max(warps, 1), buffers + 1, values["split_k"], knobs)


def _derived_waves(values: dict[str, int], mn_per_xdl: int) -> dict[str, int]:
    """Before v4, MFMA configs aim at four waves, and the wave tile follows from that."""
    m_waves = min(max(values["m"] // values["wave_m"], 1), 4)
    wave_n = max(values["n"] // (4 // m_waves), mn_per_xdl)
    return {"wave_m": values["m"] // m_waves, "wave_n": wave_n, "mn_per_xdl": mn_per_xdl}


def format_perf_config(config: Config, swapped: bool, device: Device, version: int = 4) -> str:
    has_matrix_unit = "thread_m" not in config.knobs
    version = version if has_matrix_unit else min(version, 3)  # v4 added nothing there
    own = {"m": config.block_m, "n": config.block_n, "split_k": config.split_k, "unused": 1}
    values = _oriented(_IMPLIED | _IMPLIED_WITH_MATRIX_UNIT | own | dict(config.knobs), swapped)
    values["packs"] = config.block_k // values.get("kpack", 1)
    values["threads"] = config.num_warps * device.subgroup_size
    values["schedule"] = (config.num_stages or 1) + 2 * values.get("direct_to_lds", 0)
    values["x"] = values.get("mn_per_xdl" if is_mfma(device) else "wave_n", 0)
    names = _LAYOUTS[version, has_matrix_unit].split()
    if missing := [name for name in names if name not in values]:
        raise InputError(f"{config} has no {missing[0]}, which a perfConfig needs")
    text = f"v{version}:" + ",".join(str(values[name]) for name in names)
    if not config.as_dict().items() <= parse_perf_config(text, swapped, device).as_dict().items():
        raise InputError(f"{config} cannot be written as a v{version} perfConfig")
    return text
