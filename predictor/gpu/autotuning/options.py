"""The arguments that `autotune` adds to Triton's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...devices import DeviceLike
from ...errors import InputError
from ...files import PathLike, require_path
from ...model.file import ModelLike
from ...problem import whole_number
from .arguments import Arguments

Meta = Mapping[str, Any]  # a config's values, as `triton.Config.all_kwargs` gives them
Shape = Sequence[str] | Callable[[Arguments], Sequence[int]]
Accept = Callable[[Meta, Arguments], bool]


@dataclass(frozen=True)
class Options:
    shape: Shape | None  # the arguments that hold M, N and K, or a function that gives those
    tile: Sequence[str] | None  # the meta-parameters that hold the tile
    accept: Accept | None  # whether a config is correct for a call
    knobs: Mapping[str, Sequence[int]]  # without a list: further meta-parameters, whose first values lead
    top_k: int | None  # time this many and keep the fastest; 1 times nothing
    model: ModelLike | None  # the kernel's own, as a GEMM
    max_configs: int | None  # without a list: bounds the compiles for each dtype, layout and alignment
    record: PathLike | None  # add every timing to this dataset
    trans_a: bool | None  # where the tensors' shapes and strides do not tell
    trans_b: bool | None
    device: DeviceLike | None

    def __post_init__(self) -> None:
        if any(len(names) != 3 for names in (self.shape, self.tile) if names is not None and not callable(names)):
            raise InputError("shape and tile each name three arguments, for M, N and K")
        if self.accept is not None and not callable(self.accept):
            raise InputError(f"accept must be a function of meta and args, not {type(self.accept).__name__}")
        if empty := [name for name, values in self.knobs.items() if not len(values)]:
            raise InputError(f"knobs gives {empty[0]} no value")
        top_k = 1 if self.top_k is None else whole_number("top_k", self.top_k)
        if self.record is not None:
            require_path("record", self.record)
            if top_k == 1:
                raise InputError("record needs top_k above 1, or nothing is timed")
