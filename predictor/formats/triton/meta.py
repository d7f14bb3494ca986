"""Between Triton's meta-parameters and our configs."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...config import Config
from ...errors import InputError

_UNSET = {"num_ctas": 1, "maxnreg": None, "pre_hook": None, "ir_override": None}
_TILE_SIDE = "(block|tile|blk|b)(size)?{0}(size)?|{0}(block|tile)(size)?"
_SPLIT_K = "(num)?(splitk|ksplits?)(factor|slices)?|numsplits"


class Names(NamedTuple):
    """What a kernel calls its tile's sides, and the number of slices of K if it splits K."""

    tile: tuple[str, ...]
    split_k: str | None


def spelled_like(pattern: str, names: Collection[str]) -> list[str]:
    """In any letter case, and with underscores anywhere."""
    return [name for name in names if re.fullmatch(pattern, name.lower().replace("_", ""))]


def find_tile(*among: Collection[str]) -> tuple[str, ...] | None:
    """Each side comes from the first collection that has one. None if a side has no name there, or several."""
    sides = [
        next(filter(None, (spelled_like(_TILE_SIDE.format(side), names) for names in among)), []) for side in "mnk"
    ]
    return tuple(names[0] for names in sides) if all(len(names) == 1 for names in sides) else None


def find_split_k(names: Collection[str]) -> str | None:
    return next(iter(spelled_like("splitk", names) or spelled_like(_SPLIT_K, names)), None)


def from_meta(meta: Mapping[str, Any], names: Names) -> Config:
    """Whole numbers become knobs. Any other value becomes a knob named `NAME=value`, set to 1."""
    if missing := [name for name in names.tile if name not in meta]:
        raise InputError(f"a config has no {missing[0]}")
    knobs: dict[str, int] = {}
    for name, value in meta.items():
        if name not in (*names.tile, names.split_k, "num_warps", "num_stages") and (name, value) not in _UNSET.items():
            knobs |= {name: value} if isinstance(value, int) else {f"{name}={value}": 1}
    block_m, block_n, block_k = (meta[name] for name in names.tile)
    split_k = meta.get(names.split_k, 1) if names.split_k else 1
    return Config(block_m, block_n, block_k, meta.get("num_warps", 4), meta.get("num_stages"), split_k, knobs)


def to_meta(config: Config, names: Names) -> dict[str, Any]:
    if named := [knob for knob in config.knobs if "=" in knob]:
        raise InputError(f"the model's configs set {named[0]}, which is no number: pass the kernel's `configs` too")
    meta = dict(zip(names.tile, config.tile)) | ({names.split_k: config.split_k} if names.split_k else {})
    return meta | {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.knobs}
