"""Between Triton's meta-parameters and our configs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...config import Config
from ...errors import InputError

_UNSET = {"num_ctas": 1, "maxnreg": None, "pre_hook": None, "ir_override": None}


def from_meta(meta: Mapping[str, Any], tile: Sequence[str]) -> Config:
    """Whole numbers become knobs. Any other value becomes a knob named `NAME=value`, set to 1."""
    if missing := [name for name in tile if name not in meta]:
        raise InputError(f"a config has no {missing[0]}")
    knobs: dict[str, int] = {}
    split_k = 1
    for name, value in meta.items():
        if name.lower() == "split_k":
            split_k = value
        elif name not in (*tile, "num_warps", "num_stages") and (name, value) not in _UNSET.items():
            knobs |= {name: value} if isinstance(value, int) else {f"{name}={value}": 1}
    block_m, block_n, block_k = (meta[name] for name in tile)
    return Config(block_m, block_n, block_k, meta["num_warps"], meta["num_stages"], split_k, knobs)


def to_meta(config: Config, tile: Sequence[str], arg_names: Sequence[str]) -> dict[str, Any]:
    if named := [knob for knob in config.knobs if "=" in knob]:
        raise InputError(f"the model's configs set {named[0]}, which is no number: pass the kernel's `configs` too")
    meta = dict(zip(tile, (config.block_m, config.block_n, config.block_k)))
    meta |= {name: config.split_k for name in arg_names if name.lower() == "split_k"}
    return meta | {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.knobs}
