"""Models of format 1. They open as today's models do, and rank exactly as they always did.

Their trees learned efficiency squared, from some features that compare a config with the others that are scored
beside it. So, unlike a newer model's, their scores do depend on which candidates are offered.
"""

from collections.abc import Mapping
from math import sqrt
from typing import Any

import numpy as np

from ..kernels import get_kernel
from ..kernels.base import Candidates
from ..kernels.tiling import Facts, Tiles, Value
from .features import LOG_OFFSET, config_features, shape_features
from .parts import Ranking
from .scorer import OwnCandidates, Scorer

FINALISTS = 32
_LEAF = 128  # a child was a split's number, or this plus a leaf's number
_COMPARED = ("calibrated_time", "total_time", "matrix_time", "l2_time", "latency_time")
_FROM_THE_NETWORK = ("correction", "calibrated_time", *(f"relative_{name}" for name in _COMPARED))


def migrate(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays as format 2 has them."""
    names = header["features"]
    # The network read the log of each config feature. Those become features of their own.
    read = [names[feature] for feature in arrays["inputs"]]
    read = [name if name in header["shortlist_features"] else f"level:{name}" for name in read]
    features = list(dict.fromkeys([*names, *read]))
    candidates = [{"signature": entry["traits"], "configs": entry["configs"]} for entry in header.pop("spaces")]
    header |= {"features": features, "candidates": candidates, "ranks_as_format_1": True}

    moved = {f"forest_{name}": arrays[name] for name in ("roots", "nodes", "thresholds", "configs", "votes")}
    if len(arrays["last"]):
        moved |= {f"network_{name}": arrays[name] for name in ("steps", "first", "second", "last")}
        moved["network_first_biases"], moved["network_second_biases"] = arrays["biases"]
        moved["network_inputs"] = np.array([features.index(name) for name in read], np.int32)
    return header, moved | _trees(arrays["edges"], arrays["splits"], arrays["values"]) | {"groups": arrays["groups"]}


def _trees(edges: np.ndarray, splits: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    """A split was a feature, a bin of its `edges`, and two children. Each tree becomes its splits, then its leaves."""
    (count, leaves), inner = values.shape, splits.shape[1]
    own = np.arange(count * (inner + leaves), dtype=np.int32).reshape(count, -1)
    nodes, thresholds = np.dstack([np.zeros_like(own), own, own]), np.zeros(own.shape, np.float32)
    feature, edge, children = splits[..., 0], splits[..., 1], splits[..., 2:].astype(np.int32)
    if np.any(np.where(children < _LEAF, children >= inner, children - _LEAF >= leaves)):
        raise ValueError("a child lies outside its tree")
    nodes[:, :inner, 0], thresholds[:, :inner] = feature, edges[feature, edge]
    nodes[:, :inner, 1:] = own[:, :1, None] + np.where(children < _LEAF, children, children - _LEAF + inner)
    # Halved, efficiency squared changes as log efficiency does among the best configs, so adapting can add trees.
    halved = np.pad(values / 2, ((0, 0), (inner, 0)))
    parts = {"roots": own[:, 0].copy(), "nodes": nodes.reshape(-1, 3), "thresholds": thresholds.ravel()}
    return {f"trees_{name}": array for name, array in (parts | {"values": halved.ravel()}).items()}


class Format1Scorer(Scorer):
    def rank(
        self, facts: Facts, own: OwnCandidates, top: int, candidates: Candidates, rows: np.ndarray | None
    ) -> Ranking:
        """Of its own candidates, the finalists come first and the rest follow. No score may pass the one before it."""
        rows = own.rows if rows is None else rows
        tiers = []
        if candidates is own and len(listed := self.shortlist(facts, own, rows)):
            features = self._compared_features(facts, own, listed)
            calibrated = features[self.model.header.features.index("calibrated_time")]
            kept = calibrated.argsort(kind="stable")[: FINALISTS if self.model.network else None]
            tiers.append((listed[kept], self.parts.trees(features.take(kept, axis=1))))
        if top > sum(len(finalists) for finalists, _ in tiers):
            rest = self.suited(facts, own, rows) if candidates is own else rows
            rest = np.setdiff1d(rest, tiers[0][0]) if tiers else rest
            tiers.append((rest, self.features_and_scores(facts, candidates, rest)[1]))
        rows, scores = (np.concatenate(parts)[:top] for parts in zip(*(_falling(*tier) for tier in tiers)))
        return list(zip(rows.tolist(), np.minimum.accumulate(scores).tolist()))

    def features_and_scores(
        self, facts: Facts, candidates: Candidates, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        features = self._compared_features(facts, candidates, rows)
        return features, self.parts.trees(features)

    def efficiency(self, lag: float) -> float | None:
        return sqrt(max(1 - 2 * lag, 0)) if self.model.network else None

    def _compared_features(self, facts: Facts, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        features = self.parts.features(facts, candidates.table, rows)
        named = dict(zip(self.model.header.features, features))
        named["correction"][:] = self.parts.network(features) if self.parts.network else 0
        named["calibrated_time"][:] = named["sum_time"] * np.exp(named["correction"])
        for name in _COMPARED:
            named[f"relative_{name}"][:] = named[name] / named[name].min(initial=np.inf)
        return features

    def _feature_formulas(self, facts: Facts, tiles: Tiles) -> list[Value]:
        """For any kernel and device, these had the classic Triton kernel's estimate, with an H100's clock and L2."""
        facts = facts._replace(clocks_per_us=1750.0, l2_bytes_per_clock=1.8 * 3.35e6 / 132 / 1750)
        features = config_features(get_kernel("triton"), facts, tiles)
        features["sum_time"] = features["estimated_time"]
        features |= {f"knob:{name}": column for name, column in tiles.knobs.items()}
        features |= {f"level:{name}": np.log(np.maximum(value, 0) + LOG_OFFSET) for name, value in features.items()}
        features |= shape_features(facts) | dict.fromkeys(_FROM_THE_NETWORK, 0)
        return [features[name] for name in self.model.header.features]


def _falling(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = (-scores).argsort(kind="stable")
    return rows[order], scores[order]
