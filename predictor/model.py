"""A trained model, and its file: a NumPy archive of plain arrays and a JSON header, with no pickle."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .calibration import CALIBRATED_TIME, FEATURES, Network, all_features, all_names
from .config import Config
from .device import Device
from .errors import InputError
from .features import SHAPE_FEATURES
from .files import PathLike, cached_until_changed, check_size, replacing
from .kernels import get_kernel
from .kernels.base import Pool
from .problem import Problem, Traits
from .shortlist import Forest, shortlist
from .trees import BINS, LANES, LEAF, Trees, binned, score

FORMAT_VERSION = 1
RANGE_FACTOR = 4  # how far outside the training range a dimension may lie


@dataclass(frozen=True)
class Header:
    kernel: str
    op: str
    arch: str
    devices: list[str]
    features: list[str]  # of the trees; a knob is "knob:NAME"
    shortlist_features: list[str]
    shortlist_size: int
    knobs: list[str]
    smallest: list[int]  # batch, M, N and K of the training problems
    largest: list[int]
    winners_only: bool
    importance: dict[str, float]  # share of the split gain
    provenance: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    header: Header
    configs: list[Config]
    spaces: dict[Traits, list[int]]  # the candidates for each kind of problem, the most useful first
    forest: Forest
    network: Network
    trees: Trees
    groups: np.ndarray  # hashes of the groups of problems that it trained on

    def __repr__(self) -> str:
        return f"<Model: {self.header.kernel} {self.header.op} on {', '.join(self.header.devices)}>"

    def unseen_trait(self, traits: Traits) -> str | None:
        """Why the model knows nothing of this kind of problem, if so."""
        if traits in self.spaces:
            return None
        if traits.op != self.header.op:
            return f"the model is for {self.header.op}"
        for name in ("dtype", "layout"):
            if all(getattr(seen, name) != getattr(traits, name) for seen in self.spaces):
                return f"the model never saw {name} {getattr(traits, name)}"
        if traits.unaligned and not any(seen.unaligned for seen in self.spaces):
            return "the model never saw sizes that are not multiples of 16"
        return None

    def outside_range(self, problem: Problem) -> str | None:
        for name, size, low, high in zip(
            ("batch", "M", "N", "K"), problem.bmnk, self.header.smallest, self.header.largest
        ):
            if not low <= size * RANGE_FACTOR or size > high * RANGE_FACTOR:
                return f"{name} = {size} is over {RANGE_FACTOR} times outside the model's range, {low} to {high}"
        return None

    def kind(self, traits: Traits) -> Traits:
        """The most alike kind of problem that the model saw."""

        def likeness(seen: Traits) -> tuple[bool, int, bool]:
            return (
                seen.dtype == traits.dtype,
                -len(set(seen.unaligned) ^ set(traits.unaligned)),
                seen.layout == traits.layout,
            )

        return traits if traits in self.spaces else max(self.spaces, key=likeness)

    def candidates(self, traits: Traits, device: Device, given: tuple[Config, ...] | None = None) -> Pool:
        """The model's own, or the given ones."""
        return _candidates(self, traits, device, given)

    def shortlist(self, shape: np.ndarray, usable: np.ndarray) -> np.ndarray:
        return shortlist(self.forest, self._forest_columns, shape, usable, self.header.shortlist_size)

    def features(self, facts: np.ndarray, shape: np.ndarray, pool: Pool, rows: np.ndarray) -> np.ndarray:
        return all_features(facts, shape, pool.matrix, rows, self.network, self.tree_columns)

    def scores(self, shape: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Higher is better. Only differences within one problem mean anything."""
        return score(self.trees.splits, self.trees.values, binned(self.trees.edges, self.tree_columns, shape, features))

    def leaders(
        self, facts: np.ndarray, shape: np.ndarray, pool: Pool, usable: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows and scores of the shortlist: one mask's worth by calibrated time, or without a network, all."""
        rows = self.shortlist(shape, usable)
        features = self.features(facts, shape, pool, rows)
        kept = features[CALIBRATED_TIME].argsort(kind="stable")[: LANES if len(self.network.last) else None]
        return rows[kept], self.scores(shape, features.take(kept, axis=1))

    @cached_property
    def index(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.configs)}

    @cached_property
    def tree_columns(self) -> np.ndarray:
        return _columns(self.header.features, all_names(self.header.knobs))

    @cached_property
    def _forest_columns(self) -> np.ndarray:
        return _columns(self.header.shortlist_features, SHAPE_FEATURES)

    def save(self, path: PathLike) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            **asdict(self.header),
            "configs": [config.as_dict() for config in self.configs],
            "spaces": [{"traits": traits._asdict(), "configs": members} for traits, members in self.spaces.items()],
        }
        arrays: dict[str, Any] = self.forest._asdict() | self.network._asdict() | self.trees._asdict()
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(
                file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), groups=self.groups, **arrays
            )


@lru_cache(maxsize=256)
def _candidates(model: Model, traits: Traits, device: Device, given: tuple[Config, ...] | None) -> Pool:
    kernel, knobs = get_kernel(model.header.kernel), model.header.knobs
    if given is None:
        return Pool(kernel, traits, device, model.configs, knobs, model.spaces[model.kind(traits)])
    return Pool(kernel, traits, device, given, knobs)


def _columns(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    return np.array([known.index(name) for name in names], np.int64)


@cached_until_changed
def load_model(path: PathLike) -> Model:
    """Open a model file."""
    check_size(path)
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if (version := header.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has model format {version}, newer than this release reads ({FORMAT_VERSION}): "
                    "upgrade tile-predictor"
                )
            configs = [Config.from_dict(values) for values in header.pop("configs")]
            spaces = {Traits(**space["traits"]): space["configs"] for space in header.pop("spaces")}
            forest, network, trees = (kind(*map(arrays.__getitem__, kind._fields)) for kind in (Forest, Network, Trees))
            model = Model(Header(**header), configs, spaces, forest, network, trees, arrays["groups"])  # type: ignore[arg-type]
        if _is_consistent(model):
            return model
    except InputError:
        raise
    except (BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is not a Tile Predictor model, or is truncated or damaged")


def _is_consistent(model: Model) -> bool:
    """The compiled evaluators do not check their indices."""

    def below(indices: Any, bound: int) -> bool:
        return bool(np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < bound)))

    forest, network, (edges, splits, values) = model.forest, model.network, model.trees
    inputs, units = network.first.shape
    inner, children = np.flatnonzero(forest.nodes[:, 0] >= 0), splits[..., 2:]
    return (
        edges.shape == (len(model.tree_columns), BINS)
        and splits.dtype == np.uint8
        and 1 < values.shape[1] <= LEAF
        and splits.shape == (len(values), values.shape[1] - 1, 4)
        and below(splits[..., 0], len(edges))
        and below(splits[..., 1], BINS)
        and below(children % LEAF + (children < LEAF), values.shape[1])
        and bool(np.all(children > np.arange(splits.shape[1])[:, None]))
        and below(forest.roots, len(forest.nodes))
        and len(forest.thresholds) == len(forest.nodes)
        and below(forest.nodes[inner, 0], len(model._forest_columns))
        and below(forest.nodes[inner, 1:], len(forest.nodes))
        and bool(np.all(forest.nodes[inner, 1:] > inner[:, None]))
        and below(np.delete(forest.nodes[:, 1], inner), len(forest.configs))
        and forest.votes.shape == forest.configs.shape
        and [array.shape for array in network]
        == [(inputs,), (inputs,), (inputs, units), (units, units), (units,), (2, units)]
        and below(network.inputs, len(edges))
        and not any(model.header.features[feature] in FEATURES for feature in network.inputs)
        and model.header.shortlist_size > 0
        and all(below(indices, len(model.configs)) for indices in (forest.configs, *model.spaces.values()))
    )


def shipped_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    inside = Path(__file__).with_name("models")
    return inside if inside.is_dir() else Path(__file__).parents[1] / "models"


@cache
def shipped_models(arch: str, kernel: str, op: str) -> list[Model]:
    paths = sorted(shipped_folder().glob("*/*.model"))
    return [load_model(path) for path in paths if path.parent.name == arch and path.name.startswith(f"{kernel}-{op}")]
