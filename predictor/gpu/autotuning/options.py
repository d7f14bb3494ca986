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
    """The docstring of `autotune` describes each."""

    shape: Shape | None
    tile: Sequence[str] | None
    accept: Accept | None
    knobs: Mapping[str, Sequence[int]]
    top_k: int | None
    model: ModelLike | None
    max_configs: int | None
    record: PathLike | None
    trans_a: bool | None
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
