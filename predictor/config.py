"""How a kernel is to run a problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .errors import InputError, require_type
from .frozen import FrozenDict
from .problem import MAX_SIZE, whole_number

FIELDS = ("block_m", "block_n", "block_k", "num_warps", "num_stages", "split_k")


@dataclass(frozen=True)
class Config:
    """Tile sizes are in elements. `num_stages` is None where a kernel has no such knob, and 0 means no prefetch."""

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int | None = 2
    split_k: int = 1
    knobs: Mapping[str, int] = field(default_factory=dict)  # what the kernel adds, by name

    def __post_init__(self) -> None:
        values = self.__dict__
        for name in FIELDS:
            if name != "num_stages" or self.num_stages is not None:
                values[name] = whole_number(name, values[name], least=0 if name == "num_stages" else 1)
        require_type("knobs", self.knobs, Mapping, "a mapping of names to whole numbers")
        for name in self.knobs:
            require_type("each name in knobs", name, str, "text")
        if clash := self.knobs.keys() & set(FIELDS):
            raise InputError(f"{min(clash)} is a field of Config, not a knob")
        values["knobs"] = FrozenDict(
            (name, whole_number(name, int(value) if isinstance(value, bool) else value, least=-MAX_SIZE))
            for name, value in self.knobs.items()
        )

    def __hash__(self) -> int:
        return hash((self.numbers, frozenset(self.knobs.items())))

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_m, self.block_n, self.block_k

    @property
    def numbers(self) -> tuple[int, ...]:
        """The values of FIELDS, with 0 for no stages."""
        return self.block_m, self.block_n, self.block_k, self.num_warps, self.num_stages or 0, self.split_k

    def as_dict(self) -> dict[str, int]:
        """Fields and knobs by name, without those that the kernel lacks."""
        return {name: value for name in FIELDS if (value := getattr(self, name)) is not None} | dict(self.knobs)

    @staticmethod
    def from_dict(values: Mapping[str, int]) -> "Config":
        knobs = {name: value for name, value in values.items() if name not in FIELDS}
        tile = values["block_m"], values["block_n"], values["block_k"]
        return Config(*tile, values["num_warps"], values.get("num_stages"), values.get("split_k", 1), knobs)

    def __str__(self) -> str:
        if self == VENDOR:
            return "the vendor library"
        parts = [f"{self.block_m}x{self.block_n}x{self.block_k}", f"{self.num_warps} warps"]
        parts += [] if self.num_stages is None else [f"{self.num_stages} stages"]
        parts += [f"split-K {self.split_k}"] if self.split_k > 1 else []
        return ", ".join(parts + [f"{name}={value}" for name, value in self.knobs.items()])


# cuBLAS or cuDNN as one more candidate. They choose their own tile: this one only gives a model's features a value.
VENDOR = Config(128, 128, 64, 4, 4, knobs={"vendor": 1})
