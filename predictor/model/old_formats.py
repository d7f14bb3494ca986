"""Models of formats 1 to 4. They open as today's models do, and rank exactly as they always did.

Those of timings hold a network that corrects the family's time estimate, and their trees correct the network.
In format 1 the trees learned efficiency squared, from some features that compare a config with the others that are
scored beside it. So, unlike a newer model's, their scores do depend on which candidates are offered.
"""

from collections.abc import Mapping
from math import sqrt
from typing import Any

import numpy as np

from ..config import FIELDS
from ..family import Candidates, Number, Numbers, get_family
from .scorer import OwnCandidates, Ranking, Scorer

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # a file's header and arrays

KEPT_BY_THE_NETWORK, KEPT_IN_FORMAT_1 = 8, 32
_LEAF = 128  # a child was a split's number, or this plus a leaf's number
_COMPARED = ("calibrated_time", "total_time", "matrix_time", "l2_time", "latency_time")
_FROM_THE_NETWORK = ("correction", "calibrated_time", *(f"relative_{name}" for name in _COMPARED))


def migrate(version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Stored:
    """As format 5 has them in memory."""
    if version == 1:
        header, arrays = _from_format_1(header, arrays)
    header["state"] = {"knobs": header.pop("knobs"), "is_like_our_triton_kernel": True}
    header |= {"measured": [], "rates_f32_as_tf32": True}
    weights = np.zeros(len(header["features"]), np.float32)
    return header, arrays | {"trees_weights": weights, "trees_thinning": np.array(len(arrays["trees_roots"]))}


def _from_format_1(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Stored:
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


class NetworkScorer(Scorer):
    def scores(self, features: np.ndarray, thin: bool = False) -> np.ndarray:
        assert self.model.network is not None
        estimates = features[self.model.header.features.index("log_estimated_time")]
        calibrated = -(estimates + self.model.network(features)).astype(float)
        if thin:
            calibrated[(-calibrated).argsort(kind="stable")[KEPT_BY_THE_NETWORK:]] = -np.inf
        return calibrated + super().scores(features)


class Format1Scorer(Scorer):
    def rank(
        self, numbers: Numbers, own: OwnCandidates, top: int, candidates: Candidates, rows: np.ndarray | None
    ) -> Ranking:
        """Of its own candidates, the finalists come first and the rest follow. No score may pass the one before it."""
        rows = own.rows if rows is None else rows
        tiers = []
        if candidates is own and len(listed := self.shortlist(numbers, own, rows)):
            features = self.features(numbers, own, listed)
            calibrated = features[self.model.header.features.index("calibrated_time")]
            kept = calibrated.argsort(kind="stable")[: KEPT_IN_FORMAT_1 if self.model.network else None]
            tiers.append((listed[kept], self.scores(features.take(kept, axis=1))))
        if top > sum(len(finalists) for finalists, _ in tiers):
            rest = self.worth_scoring(numbers, own, rows) if candidates is own else rows
            rest = np.setdiff1d(rest, tiers[0][0]) if tiers else rest
            tiers.append((rest, self.scores(self.features(numbers, candidates, rest))))
        rows, scores = (np.concatenate(parts)[:top] for parts in zip(*(_falling(*tier) for tier in tiers)))
        return list(zip(rows.tolist(), np.minimum.accumulate(scores).tolist()))

    def features(self, numbers: Numbers, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        features = super().features(numbers, candidates, rows)
        named = dict(zip(self.model.header.features, features))
        named["correction"][:] = self.model.network(features) if self.model.network else 0
        named["calibrated_time"][:] = named["sum_time"] * np.exp(named["correction"])
        for name in _COMPARED:
            named[f"relative_{name}"][:] = named[name] / named[name].min(initial=np.inf)
        return features

    def efficiency(self, lag: float) -> float | None:
        return sqrt(max(1 - 2 * lag, 0)) if self.model.network else None

    def _named_features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        """Every kernel had the features of the classic Triton kernel, which still knows them."""
        classic: Any = get_family("triton", {"knobs": list(self.model.family.config_defaults())[len(FIELDS) :]})
        return classic.features_of_format_1(problem, config) | dict.fromkeys(_FROM_THE_NETWORK, 0)


def _falling(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = (-scores).argsort(kind="stable")
    return rows[order], scores[order]
