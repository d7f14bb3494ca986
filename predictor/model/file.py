"""A model's file: a NumPy archive of plain arrays and a JSON header, with no pickle."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..config import Config
from ..errors import InputError, require_type
from ..files import PathLike, cached_until_changed, check_size, replacing
from ..problem import Signature
from . import format_1, scorer_of
from .model import Header, Model
from .network import UNITS_AT_ONCE, Network
from .shortlist import Forest
from .trees import Trees

FORMAT_VERSION = 4
ModelLike = Model | PathLike
_PARTS: dict[str, Any] = {"forest": Forest, "network": Network, "trees": Trees}


def save_model(model: Model, path: PathLike) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        **asdict(model.header),
        "configs": [config.as_dict() for config in model.configs],
        "candidates": [{"signature": key._asdict(), "configs": indices} for key, indices in model.candidates.items()],
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "groups": model.groups}
    for name in _PARTS:
        if part := getattr(model, name):
            arrays |= {f"{name}_{field}": array for field, array in part._asdict().items()}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


@cached_until_changed
def load_model(path: PathLike) -> Model:
    """Open a model file."""
    check_size(path)
    try:
        content = io.BytesIO(Path(path).read_bytes())
        with np.load(content, allow_pickle=False) as arrays:
            # NumPy checks an array's checksum only once it has read the whole of it, and trusts its header before.
            if arrays.zip.testzip() is not None:
                raise BadZipFile
            header = json.loads(arrays["header"].tobytes())
            if (version := header.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has model format {version}, newer than this release reads ({FORMAT_VERSION}): "
                    "upgrade tile-predictor"
                )
            model = _assemble(*(format_1.migrate(header, arrays) if version == 1 else (header, arrays)))
        if _is_consistent(model):
            scorer_of(model)  # which refuses an unknown feature, and an array of another type
            return model
    except InputError:
        raise
    except Exception:  # a damaged zip header can raise nearly anything, such as NotImplementedError
        pass
    raise InputError(f"{path} is not a Tile Predictor model, or is truncated or damaged")


def _assemble(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Model:
    configs = [Config.from_dict(values) for values in header.pop("configs")]
    candidates = {Signature(**entry["signature"]): entry["configs"] for entry in header.pop("candidates")}
    parts: dict[str, Any] = {"network": None}
    for name, part in _PARTS.items():
        if name != "network" or not header["winners_only"]:
            parts[name] = part._make(arrays[f"{name}_{field}"] for field in part._fields)
    return Model(Header(**header), configs, candidates, groups=arrays["groups"], **parts)


def _is_consistent(model: Model) -> bool:
    """The compiled loops do not check their indices."""
    header = model.header
    return (
        0 < header.shortlist_size < 2**16
        and _is_finite(model)
        and all(_below(indices, len(model.configs)) for indices in model.candidates.values())
        and all(len(set(indices)) == len(indices) for indices in model.candidates.values())
        and _forest_is_consistent(model.forest, len(header.shortlist_features), len(model.configs))
        and (model.network is None or _network_is_consistent(model.network, len(header.features)))
        and _trees_are_consistent(model.trees, len(header.features))
    )


def _is_finite(model: Model) -> bool:
    """One NaN would make every score NaN, and the first candidate the pick. A threshold may be infinite."""
    weights = [model.trees.values, *(model.network or ())[2:], model.header.smallest, model.header.largest]
    return (
        all(np.isfinite(np.asarray(array, float)).all() for array in weights)
        and not any(np.isnan(part.thresholds).any() for part in (model.forest, model.trees))
        and 0 < model.header.share_of_peak <= 1
    )


def _below(indices: Any, bound: int) -> bool:
    return bool(np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < bound)))


def _are_trees(roots: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, is_inner: np.ndarray) -> bool:
    """A child comes after its parent, so every descent ends."""
    children = nodes[is_inner, 1:]
    return (
        len(roots) > 0
        and nodes.shape == (len(thresholds), 3)
        and _below(roots, len(nodes))
        and _below(children, len(nodes))
        and bool(np.all(children > np.flatnonzero(is_inner)[:, None]))
    )


def _forest_is_consistent(forest: Forest, features: int, configs: int) -> bool:
    is_inner = forest.nodes[:, 0] >= 0
    return (
        _are_trees(forest.roots, forest.nodes, forest.thresholds, is_inner)
        and _below(forest.nodes[is_inner, 0], features)
        and _below(forest.nodes[~is_inner, 1], len(forest.configs))
        and _below(forest.configs, configs)
        and forest.votes.shape == forest.configs.shape
    )


def _network_is_consistent(network: Network, features: int) -> bool:
    (inputs, lower), upper = network.first.shape, len(network.last)
    shapes = [(inputs,), (inputs,), (inputs, lower), (lower,), (lower, upper), (upper,), (upper,)]
    fits = [array.shape for array in network] == shapes and lower % UNITS_AT_ONCE == upper % UNITS_AT_ONCE == 0
    return fits and _below(network.inputs, features)


def _trees_are_consistent(trees: Trees, features: int) -> bool:
    is_inner = (trees.nodes[:, 1:] != np.arange(len(trees.nodes))[:, None]).any(axis=1)
    return (
        _are_trees(trees.roots, trees.nodes, trees.thresholds, is_inner)
        and _below(trees.nodes[:, 0], features)
        and trees.values.shape == trees.thresholds.shape
    )


def opened(model: ModelLike | None, name: str = "model") -> Model | None:
    """`name` is the argument's, for an error."""
    if model is None or isinstance(model, Model):
        return model
    require_type(name, model, str | os.PathLike, "a Model or the path of one")
    return load_model(model)
