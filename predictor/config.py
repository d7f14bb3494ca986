"""How a kernel is to run a problem."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .errors import InputError, require_type
from .frozen import FrozenDict, Value, plain_value
from .problem import whole_number

FIELDS = ("block_m", "block_n", "block_k", "num_warps", "num_stages", "split_k")


@dataclass(frozen=True)
class Config(Mapping[str, Value]):
    """How a kernel is to run a problem. It is a frozen mapping, so `dict(config)` gives all its values.

    - `block_m`, `block_n`, `block_k`: the tile, in elements.
    - `num_warps`: the warps, waves or subgroups of a workgroup.
    - `num_stages`: of the pipeline. It is None where a kernel has no such knob, and 0 means no prefetch.
    - `split_k`: the slices that K is cut into.
    - `knobs`: any further values, by name.
    - `names`: set by us for a config of your own table, which has that table's names as its keys. A field that the
      table lacks is None.
    """

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int | None = 2
    split_k: int = 1
    knobs: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, str] | None = field(default=None, compare=False, repr=False, kw_only=True)  # see `of`

    def __post_init__(self) -> None:
        values = self.__dict__
        for name in FIELDS:
            if values[name] is not None or (self.names is None and name != "num_stages"):
                values[name] = whole_number(name, values[name], least=0 if name == "num_stages" else 1)
        require_type("knobs", self.knobs, Mapping, "a mapping of names to values")
        for name in self.knobs:
            require_type("each name in knobs", name, str, "text")
        if self.names is None and (clash := self.knobs.keys() & set(FIELDS)):
            raise InputError(f"{min(clash)} is a field of Config, not a knob")
        values["knobs"] = FrozenDict((name, plain_value(name, value)) for name, value in self.knobs.items())

    @staticmethod
    def of(values: Mapping[str, Any], names: Mapping[str, str] = FrozenDict()) -> "Config":
        """A config with just these keys. `names` says which of them are fields, as in {"block_m": "mPerBlock"}."""
        names = FrozenDict((ours, theirs) for ours, theirs in names.items() if theirs in values)
        fields: dict[str, Any] = dict.fromkeys(FIELDS) | {"split_k": 1} | {ours: values[names[ours]] for ours in names}
        taken = set(names.values())
        knobs = {name: value for name, value in values.items() if name not in taken}
        return Config(**fields, knobs=knobs, names=names)

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Config":
        """Under our names, with a tile and warps."""
        if missing := [name for name in FIELDS[:4] if name not in values]:
            raise InputError(f"a config has no {missing[0]}")
        knobs = {name: value for name, value in values.items() if name not in FIELDS}
        tile = values["block_m"], values["block_n"], values["block_k"]
        return Config(*tile, values["num_warps"], values.get("num_stages"), values.get("split_k", 1), knobs)

    def as_dict(self) -> dict[str, Any]:
        names = dict(zip(FIELDS, FIELDS)) if self.names is None else self.names
        fields = {theirs: value for ours, theirs in names.items() if (value := getattr(self, ours)) is not None}
        return fields | dict(self.knobs)

    @cached_property
    def _items(self) -> dict[str, Value]:
        return self.as_dict()

    def __getitem__(self, name: str) -> Value:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash((self.numbers, frozenset(self.knobs.items())))

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_m, self.block_n, self.block_k

    @property
    def numbers(self) -> tuple[int, ...]:
        """The values of FIELDS, with 0 for no stages."""
        return self.block_m, self.block_n, self.block_k, self.num_warps, self.num_stages or 0, self.split_k

    def __str__(self) -> str:
        if self.names is not None:
            return ", ".join(f"{name}={value}" for name, value in self.items())
        parts = [f"{self.block_m}x{self.block_n}x{self.block_k}", f"{self.num_warps} warps"]
        parts += [] if self.num_stages is None else [f"{self.num_stages} stages"]
        parts += [f"split-K {self.split_k}"] if self.split_k > 1 else []
        return ", ".join(parts + [f"{name}={value}" for name, value in self.knobs.items()])
