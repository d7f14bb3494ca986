"""Opening a model's file. Nothing in it is trusted: the compiled loops do not check their indices."""

import io
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..errors import InputError, require_type
from ..family import get_family
from ..files import PathLike, cached_until_changed, check_size
from ..limits import all_of
from ..problem import Signature
from . import old_formats
from .model import FORMAT_VERSION, Header, Model
from .network import Network
from .scorer import Scorer
from .shortlist import Forest
from .trees import Trees

ModelLike = Model | PathLike


@lru_cache(maxsize=64)
def scorer_of(model: Model) -> Scorer:
    if model.header.ranks_as_format_1:
        return old_formats.Format1Scorer(model)
    return old_formats.NetworkScorer(model) if model.network else Scorer(model)


@cached_until_changed
def load_model(path: PathLike) -> Model:
    """The model in the file at `path`, of this release or any earlier one. Opening it runs no code."""
    check_size(path)
    version = 0
    try:
        with np.load(io.BytesIO(Path(path).read_bytes()), allow_pickle=False) as archive:
            # NumPy checks an array's checksum only once it has read the whole of it, and trusts its header before.
            if archive.zip.testzip() is not None:
                raise BadZipFile
            arrays = dict(archive)
        header = json.loads(arrays["header"].tobytes())
        if (version := int(header.pop("format_version"))) <= FORMAT_VERSION:
            model = _assemble(version, header, arrays)
            if _is_consistent(model):
                scorer_of(model)  # which refuses an unknown feature, and an array of another type
                all_of([model.header.where])
                return model
    except Exception:  # a damaged zip header can raise nearly anything, such as NotImplementedError
        pass
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, newer than this release reads ({FORMAT_VERSION}): "
            "upgrade tile-predictor"
        )
    raise InputError(f"{path} is not a Tile Predictor model, or is truncated or damaged")


def _assemble(version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    if version < FORMAT_VERSION:
        header, arrays = old_formats.migrate(version, header, arrays)
    else:  # undo what `Model.save` does to save space
        offsets = arrays["trees_nodes"].T
        arrays["trees_nodes"] = (offsets + np.outer(np.arange(len(offsets)), [0, 1, 1])).astype(np.int32, order="C")
        is_split = offsets[:, 1:].any(axis=1)
        for name, nodes in (("trees_thresholds", is_split), ("trees_values", ~is_split)):
            stored, arrays[name] = arrays[name], np.zeros(len(offsets), np.float32)
            arrays[name][nodes] = stored
        arrays["forest_configs"] = arrays["forest_configs"].astype(np.int32)

    def part(name: str, kind: Any) -> Any:
        return kind._make(arrays[f"{name}_{field}"] for field in kind._fields)

    family = get_family(header["kernel"], header["state"])
    configs = list(map(family.config, header.pop("configs")))
    candidates = {Signature(**entry["signature"]): entry["configs"] for entry in header.pop("candidates")}
    measured = {family.problem(entry["problem"]): entry["configs"] for entry in header.pop("measured")}
    trees = part("trees", Trees)._replace(thinning=int(arrays["trees_thinning"]))
    network = part("network", Network) if "network_last" in arrays else None
    forest = part("forest", Forest)
    return Model(Header(**header), configs, candidates, forest, trees, arrays["groups"], measured, network)


def _is_consistent(model: Model) -> bool:
    header, lists = model.header, [*model.candidates.values(), *model.measured.values()]
    return (
        0 < header.shortlist_size < 2**16
        and len(model.trees.roots) > 0
        and (len(model.forest.roots) > 0 or not model.configs)
        and _is_finite(model)
        and all(_below(indices, len(model.configs)) and len(set(indices)) == len(indices) for indices in lists)
        and _forest_is_consistent(model.forest, len(header.shortlist_features), len(model.configs))
        and _trees_are_consistent(model.trees, len(header.features))
    )


def _is_finite(model: Model) -> bool:
    """One NaN would make every score NaN, and the first candidate the pick. A threshold may be infinite."""
    header, trees = model.header, model.trees
    weights = [trees.values, trees.weights, *(model.network or ())[2:], header.smallest, header.largest]
    if model.network:  # which raises if its shapes do not fit
        weights.append(model.network(np.zeros((len(header.features), 1), np.float32)))
    return (
        all(np.isfinite(np.asarray(array, float)).all() for array in weights)
        and not any(np.isnan(part.thresholds).any() for part in (model.forest, trees))
        and 0 < header.share_of_peak <= 1
    )


def _below(indices: Any, bound: int) -> bool:
    return bool(np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < bound)))


def _are_trees(roots: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, is_inner: np.ndarray) -> bool:
    """A child comes after its parent, so every descent ends."""
    children = nodes[is_inner, 1:]
    return (
        nodes.shape == (len(thresholds), 3)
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


def _trees_are_consistent(trees: Trees, features: int) -> bool:
    return (
        _are_trees(trees.roots, trees.nodes, trees.thresholds, trees.is_split)
        and _below(trees.nodes[:, 0], features)
        and trees.values.shape == trees.thresholds.shape
        and trees.weights.shape == (features,)
        and 0 <= trees.thinning <= len(trees.roots)
    )


def opened(model: ModelLike | None, name: str = "model") -> Model | None:
    """`name` is the argument's, for an error."""
    if model is None or isinstance(model, Model):
        return model
    require_type(name, model, str | os.PathLike, "a Model or the path of one")
    return load_model(model)
