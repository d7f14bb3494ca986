"""Seed tables: for each size class, the subgroups and tiles that the schedule deduction starts from."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import InputError, unknown
from ...files import PathLike, cached_until_changed, read_toml
from ...problem import whole_number

OPS = ("gemm", "conv2d")
CLASSES = ("small", "medium", "large", "very_large")
_FOLDER = Path(__file__).with_name("tables")


@dataclass(frozen=True)
class Seed:
    subgroups: int  # per workgroup
    tiles: int  # instruction tiles over M x N, per subgroup
    k_bits: int  # of one row, per K step
    stages: int = 2


@dataclass(frozen=True)
class SeedTable:
    """With the defaults, the deduction is IREE's own."""

    seeds: Mapping[tuple[str, str], Seed]  # by op and size class
    cutoffs: tuple[float, ...] = (0.05, 5.0, 22.0)  # between the classes, in multiples of the device's flops per byte
    boost_large_gemms: bool = False
    round_to_power_of_two: bool = False  # for kernels that mask their edges, so tiles need not divide the problem
    count_batch: bool = False  # when judging whether the workgroups fill the device
    split_k_fill: float = 0.0  # split K until there are this many workgroups for each unit

    def to_toml(self) -> str:
        lines = [f"{field.name} = {json.dumps(getattr(self, field.name))}" for field in fields(self)[1:]]
        for op in OPS:
            lines.append(f"\n[{op}]")
            for size in CLASSES:
                entries = ", ".join(f"{key} = {value}" for key, value in asdict(self.seeds[op, size]).items())
                lines.append(f"{size} = {{ {entries} }}")
        return "\n".join(lines) + "\n"


Heuristic = str | SeedTable  # "seeds" for a kernel's own; else a table, its name, or the path of its .toml file


def iree_table_name(arch: str) -> str:
    return {"gfx950": "iree-cdna4", "gfx1200": "iree-rdna4", "gfx1201": "iree-rdna4"}.get(arch, "iree-default")


def table_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def get_table(name: Heuristic) -> SeedTable:
    if isinstance(name, SeedTable):
        return name
    return _from_file(name) if name.endswith(".toml") else _named(name)


@cache
def _named(name: str) -> SeedTable:
    if name not in table_names():
        raise InputError(f"{unknown('heuristic', name, ['seeds', *table_names()])}; or a seed table's .toml file")
    return _from_file(_FOLDER / f"{name}.toml")


@cached_until_changed
def _from_file(path: PathLike) -> SeedTable:
    options = read_toml(path)
    try:
        seeds = {(op, size): seed for op in OPS for size, seed in _read_seeds(op, options.pop(op, None)).items()}
        return SeedTable(seeds, **{key: _read_option(key, value) for key, value in options.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_seeds(op: str, section: Any) -> dict[str, Seed]:
    if not isinstance(section, dict):
        raise InputError(f"missing the [{op}] section")
    if strange := section.keys() - set(CLASSES):
        raise unknown("size class", min(strange), CLASSES)
    seeds = {}
    for size in CLASSES:
        entry = section.get("large" if size == "very_large" and size not in section else size, {})
        try:
            seed = Seed(**entry)
        except TypeError:
            raise InputError(f"{op}.{size} needs subgroups, tiles and k_bits, and may have stages") from None
        for key, value in asdict(seed).items():
            if whole_number(f"{op}.{size}.{key}", value, least=0 if key == "stages" else 1) > 65536:
                raise InputError(f"{op}.{size}.{key} must be at most 65536")
        seeds[size] = seed
    return seeds


def _read_option(key: str, value: Any) -> Any:
    def is_size(number: Any) -> bool:
        return isinstance(number, int | float) and 0 <= number < math.inf

    known = [field.name for field in fields(SeedTable)[1:]]
    if key not in known:
        raise unknown("seed table option", key, known)
    if key == "cutoffs":
        if not (isinstance(value, list) and len(value) == 3 and all(map(is_size, value)) and value == sorted(value)):
            raise InputError("cutoffs must be three rising numbers")
        return tuple(value)
    if not (is_size(value) if key == "split_k_fill" else isinstance(value, bool)):
        raise InputError(f"{key} cannot be {value!r}")
    return value
