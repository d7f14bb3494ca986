"""A trained model: its parts, which problems it can answer, and how it is saved."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from ..config import Config
from ..device import Device, has_wide_instruction
from ..family import Family, get_family
from ..files import PathLike, replacing
from ..problem import AnyProblem, Signature
from .neighbours import Neighbours
from .network import Network
from .shortlist import Forest
from .trees import Trees

FORMAT_VERSION = 5
RANGE_FACTOR = 4  # how far outside the training range a dimension may lie
# A model of Hopper expects large tiles to near the peak. Without its wide instructions they reach about this much.
BORROWED_SHARE_OF_PEAK = 0.65
BORROWED_SHARE_OF_ESTIMATE = 0.25  # in a score


@dataclass(frozen=True)
class Header:
    kernel: str
    state: dict[str, Any]  # of its family
    op: str
    arch: str
    devices: list[str]
    features: list[str]  # of the trees
    shortlist_features: list[str]
    shortlist_size: int
    smallest: list[Any]  # of each of the training problems' `sizes`
    largest: list[Any]
    winners_only: bool
    importance: dict[str, float]  # share of the split gain
    provenance: dict[str, Any]
    where: str = ""
    share_of_peak: float = 1  # of the device's matrix rate, that its features assume
    rates_f32_as_tf32: bool = False  # as our list of NVIDIA's GPUs did when formats 1 to 4 were trained
    ranks_as_format_1: bool = False  # see `old_formats.py`


@dataclass(frozen=True, eq=False)
class Model:
    """What `train` and `load_model` return. It serves one kernel, one op and one arch."""

    header: Header
    configs: list[Config]
    candidates: dict[Signature, list[int]]  # indices into `configs`, the most useful first
    forest: Forest
    trees: Trees
    groups: np.ndarray  # hashes of the groups of problems that it trained on
    # Where the fallback is the nearest measured problem: those problems, each with its configs' indices, best first.
    measured: dict[AnyProblem, list[int]] = field(default_factory=dict)
    network: Network | None = None  # only in files of formats 1 to 4, and in what was adapted from those

    def __repr__(self) -> str:
        return f"<Model: {self.header.kernel} {self.header.op} on {', '.join(self.header.devices)}>"

    @cached_property
    def family(self) -> Family:
        return get_family(self.header.kernel, self.header.state)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(list(self.measured))

    @cached_property
    def has_run(self) -> dict[Config, bool]:
        """For each config that was tried in its data."""
        ran = set().union(*self.candidates.values())
        return {config: index in ran for index, config in enumerate(self.configs)}

    def share_of_peak(self, device: Device) -> float:
        has_lost_width = self.header.arch != device.arch and has_wide_instruction(self.header.arch)
        return BORROWED_SHARE_OF_PEAK if has_lost_width and device.mma_rows <= 16 else self.header.share_of_peak

    def lent_to(self, device: Device) -> "Model":
        """The model as it is to answer there."""
        return self if device.arch == self.header.arch else self._borrowed

    @cached_property
    def _borrowed(self) -> "Model":
        """Trees cannot follow another GPU's facts beyond those that they saw, and the rough time estimate can."""
        is_estimate = np.array(self.header.features) == "log_estimated_time"
        if self.network or self.header.winners_only or not is_estimate.any():
            return self
        trees = self.trees.times(1 - BORROWED_SHARE_OF_ESTIMATE)
        trees = trees._replace(weights=trees.weights - np.float32(BORROWED_SHARE_OF_ESTIMATE) * is_estimate)
        return replace(self, header=replace(self.header, shortlist_size=2 * self.header.shortlist_size), trees=trees)

    def is_for(self, signature: Signature) -> bool:
        return any((seen.direction, seen.dtype) == (signature.direction, signature.dtype) for seen in self.candidates)

    def never_saw(self, signature: Signature) -> str | None:
        """Why the model knows nothing of this signature, if so."""
        if signature in self.candidates:
            return None
        if signature.op != self.header.op:
            return f"the model is for {self.header.op}"
        for name in ("direction", "dtype", "layout", "variant"):
            if all(getattr(seen, name) != getattr(signature, name) for seen in self.candidates):
                return f"the model never saw {name} {getattr(signature, name)}"
        # A heuristic knows what unaligned sizes cost. The nearest problem, which is aligned, knows no more than we do.
        if signature.unaligned and not self.measured and not any(seen.unaligned for seen in self.candidates):
            return "the model never saw sizes that are not multiples of 16"
        return None

    def outside_range(self, problem: AnyProblem) -> str | None:
        for (name, size), low, high in zip(problem.sizes.items(), self.header.smallest, self.header.largest):
            if (size < low and size < low / RANGE_FACTOR) or (size > high and size > high * RANGE_FACTOR):
                return f"{name} = {size} is over {RANGE_FACTOR} times outside the model's range, {low} to {high}"
        return None

    def closest_signature(self, signature: Signature) -> Signature:
        """Of those that the model saw."""

        def likeness(seen: Signature) -> tuple[int, ...]:
            return (
                seen.direction == signature.direction,
                seen.descriptors == signature.descriptors,
                seen.dtype == signature.dtype,
                seen.variant == signature.variant,
                -len(set(seen.unaligned) ^ set(signature.unaligned)),
                seen.layout == signature.layout,
            )

        return signature if signature in self.candidates else max(self.candidates, key=likeness)

    @cached_property
    def digest(self) -> str:
        """Of all that its picks depend on, for the keys of other programs' caches."""
        return sha256(b"".join(array.tobytes() for array in self._arrays().values())).hexdigest()

    def save(self, path: PathLike) -> None:
        """Write it to `path`, replacing any file there."""
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **self._arrays())

    def _arrays(self) -> dict[str, Any]:
        """Plain ones and a JSON header, so that the file needs no pickle."""
        header = {
            "format_version": FORMAT_VERSION,
            **asdict(self.header),
            "configs": [config.as_dict() for config in self.configs],
            "candidates": [{"signature": key._asdict(), "configs": one} for key, one in self.candidates.items()],
            "measured": [{"problem": key.as_dict(), "configs": one} for key, one in self.measured.items()],
        }
        arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "groups": self.groups}
        for name in ("forest", "trees", "network"):
            if part := getattr(self, name):
                arrays |= {f"{name}_{field}": np.asarray(array) for field, array in part._asdict().items()}
        # The same numbers in a form that compresses to half: narrow, by column, children counted from their parent,
        # and with only a threshold for a split and only a value for a leaf.
        arrays["forest_configs"] = self.forest.configs.astype(np.min_scalar_type(len(self.configs)))
        offsets = self.trees.nodes - np.outer(np.arange(len(self.trees.nodes)), [0, 1, 1])
        arrays["trees_nodes"] = offsets.T.astype(np.int16, order="C")
        arrays["trees_thresholds"] = self.trees.thresholds[self.trees.is_split]
        arrays["trees_values"] = self.trees.values[~self.trees.is_split]
        return arrays
