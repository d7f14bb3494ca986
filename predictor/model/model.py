"""A trained model: its parts, and which problems it can answer."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from ..config import Config
from ..device import Device, has_wide_instruction
from ..files import PathLike
from ..problem import Problem, Signature
from .network import Network
from .shortlist import Forest
from .trees import Trees

RANGE_FACTOR = 4  # how far outside the training range a dimension may lie
# A model of Hopper expects large tiles to near the peak. Without its wide instructions they reach about this much.
BORROWED_SHARE_OF_PEAK = 0.65
# For `torch.compile`, which can hand a number to our code but not an object.
MODELS_BY_ID: WeakValueDictionary[int, "Model"] = WeakValueDictionary()


@dataclass(frozen=True)
class Header:
    kernel: str
    op: str
    arch: str
    devices: list[str]
    features: list[str]  # of the network and the trees
    shortlist_features: list[str]
    shortlist_size: int
    knobs: list[str]
    smallest: list[int]  # batch, M, N and K of the training problems
    largest: list[int]
    winners_only: bool
    importance: dict[str, float]  # share of the split gain
    provenance: dict[str, Any]
    ranks_as_format_1: bool = False  # see `format_1.py`
    share_of_peak: float = 1  # of the device's matrix rate, that its features assume


@dataclass(frozen=True, eq=False)
class Model:
    header: Header
    configs: list[Config]
    candidates: dict[Signature, list[int]]  # indices into `configs`, the most useful first
    forest: Forest
    network: Network | None  # none without timings to calibrate on
    trees: Trees
    groups: np.ndarray  # hashes of the groups of problems that it trained on

    def __new__(cls, *_: Any, **__: Any) -> Self:
        model = super().__new__(cls)
        MODELS_BY_ID[id(model)] = model
        return model

    def __repr__(self) -> str:
        return f"<Model: {self.header.kernel} {self.header.op} on {', '.join(self.header.devices)}>"

    def share_of_peak(self, device: Device) -> float:
        has_lost_width = self.header.arch != device.arch and has_wide_instruction(self.header.arch)
        return BORROWED_SHARE_OF_PEAK if has_lost_width and device.mma_rows <= 16 else self.header.share_of_peak

    def is_for(self, signature: Signature) -> bool:
        return any((seen.direction, seen.dtype) == (signature.direction, signature.dtype) for seen in self.candidates)

    def never_saw(self, signature: Signature) -> str | None:
        """Why the model knows nothing of this signature, if so."""
        if signature in self.candidates:
            return None
        if signature.op != self.header.op:
            return f"the model is for {self.header.op}"
        for name in ("direction", "dtype", "layout"):
            if all(getattr(seen, name) != getattr(signature, name) for seen in self.candidates):
                return f"the model never saw {name} {getattr(signature, name)}"
        if signature.unaligned and not any(seen.unaligned for seen in self.candidates):
            return "the model never saw sizes that are not multiples of 16"
        return None

    def outside_range(self, problem: Problem) -> str | None:
        for name, size, low, high in zip(
            ("batch", "M", "N", "K"), problem.bmnk, self.header.smallest, self.header.largest
        ):
            if not low <= size * RANGE_FACTOR or size > high * RANGE_FACTOR:
                return f"{name} = {size} is over {RANGE_FACTOR} times outside the model's range, {low} to {high}"
        return None

    def closest_signature(self, signature: Signature) -> Signature:
        """Of those that the model saw."""

        def likeness(seen: Signature) -> tuple[bool, bool, bool, int, bool]:
            return (
                seen.direction == signature.direction,
                seen.descriptors == signature.descriptors,
                seen.dtype == signature.dtype,
                -len(set(seen.unaligned) ^ set(signature.unaligned)),
                seen.layout == signature.layout,
            )

        return signature if signature in self.candidates else max(self.candidates, key=likeness)

    @cached_property
    def index(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.configs)}

    @cached_property
    def digest(self) -> str:
        """Of all that its picks depend on, for the keys of other programs' caches."""
        digest = sha256(repr((self.header, self.configs, self.candidates)).encode())
        for array in (*self.forest, *(self.network or ()), *self.trees):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def save(self, path: PathLike) -> None:
        from .file import save_model  # which imports this module

        save_model(self, path)
