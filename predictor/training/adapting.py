"""What an adapted model takes over from its base: its trees to start from, its forest's votes and its candidates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from ..config import Config
from ..data.dataset import Dataset
from ..errors import InputError
from ..model.model import Model
from ..model.scorer import ABSENT
from ..model.shortlist import Forest
from ..problem import Signature
from .boosting import Fit, Rows

Candidates = dict[Signature, np.ndarray]  # numbers of a dataset's configs
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of what the new trees add
TEMPERATURE = 0.03  # in log time: configs this near the best score have a real chance to be picked


def require_adaptable(base: Model, dataset: Dataset) -> None:
    header, op = base.header, dataset.sweeps[0].problem.op
    if (header.op, header.winners_only) != (op, dataset.metadata.winners_only):
        raise InputError(f"the base is a {header.op} model, and the data is of another op or kind")
    if (header.ranks_as_format_1 or header.winners_only) and header.kernel != dataset.metadata.kernel:
        raise InputError(f"this base adapts only to its own kernel, {header.kernel}")


def with_bases_candidates(base: Model, dataset: Dataset, measured: Candidates) -> tuple[Dataset, Candidates]:
    """The dataset with the base's configs added, and each signature's candidates. Another kernel's are no use."""
    if base.header.kernel != dataset.metadata.kernel or dataset.family.fallback == "nearest":
        return dataset, measured
    dataset = replace(dataset, configs=list(dict.fromkeys([*dataset.configs, *base.configs])))
    numbers, candidates = _numbers(base, dataset.configs), dict(measured)
    for signature, indices in base.candidates.items():
        inherited = numbers[indices]
        if signature not in measured:
            if dataset.family.lends_signatures:
                candidates[signature] = inherited
        # A short list that was measured on every problem is what its author chooses among.
        elif dataset.metadata.tuner_chose or 2 * len(measured[signature]) > len(inherited):
            candidates[signature] = np.union1d(measured[signature], inherited)
    return dataset, candidates


def _numbers(base: Model, configs: Sequence[Config]) -> np.ndarray:
    """For each of the base's configs, its place among those, or -1."""
    places = {config: place for place, config in enumerate(configs)}
    return np.array([places.get(config, -1) for config in base.configs])


def starting_from(base: Model, new: Model) -> Model:
    """The untrained model with the base's scores, and with the base's range of sizes too.

    The base's features come first. One that the new kernel lacks, such as a knob, is 0 there.
    """
    ours, theirs = new.header, base.header
    features = theirs.features
    if not theirs.ranks_as_format_1:
        features = [name if name in ours.features else ABSENT for name in features]
        features += [name for name in ours.features if name not in features]
    has_same_sizes = len(ours.smallest) == len(theirs.smallest)
    header = replace(
        ours,
        state=theirs.state if theirs.ranks_as_format_1 else ours.state,
        features=features,
        shortlist_size=max(ours.shortlist_size, theirs.shortlist_size),
        smallest=list(map(min, ours.smallest, theirs.smallest)) if has_same_sizes else ours.smallest,
        largest=list(map(max, ours.largest, theirs.largest)) if has_same_sizes else ours.largest,
        provenance=ours.provenance | {"base": theirs.provenance},
        ranks_as_format_1=theirs.ranks_as_format_1,
    )
    trees = base.trees._replace(weights=np.pad(base.trees.weights, (0, len(features) - len(theirs.features))))
    return replace(new, header=header, trees=trees, network=base.network, groups=np.union1d(base.groups, new.groups))


def share_that_helps(rows: Rows, folds: np.ndarray, fit: Callable[[Rows], Fit]) -> float:
    """Few or noisy timings pull a model too far. So trees that are fitted without a fold are judged on that fold.

    It is the least share that is within half a standard error of the best, so that doubt favours the base.
    """
    results = []
    for fold in np.unique(folds[rows.problems]):
        is_held_out = folds[rows.problems] == fold
        if is_held_out.all():
            return 0
        held_out = rows.only(is_held_out)
        scores = held_out.scores + np.outer(SHARES, fit(rows.only(~is_held_out))(held_out))
        wanted = np.log(np.maximum(held_out.targets, 0.2))
        for part in held_out.of_each_problem():
            # A pick that is drawn from the leaders is less noisy than the first of them.
            results.append(softmax(scores[:, part] / TEMPERATURE, axis=1) @ wanted[part])
    lags = np.array(results)[:, [np.mean(results, axis=0).argmax()]] - results
    return SHARES[np.argmax(lags.mean(axis=0) <= 0.5 * lags.std(axis=0) / len(lags) ** 0.5)]


def with_bases_votes(forest: Forest, base: Model, configs: Sequence[Config], features: list[str]) -> Forest:
    """The trees of both forests. Where the new one has seen no like problem, the base's knows what is plausible."""
    if not set(base.header.shortlist_features) <= set(features):
        return forest
    old, numbers = base.forest, _numbers(base, configs)[base.forest.configs]
    feature, left, right = old.nodes.T
    is_leaf, start = feature < 0, len(forest.nodes)
    renamed = np.array([features.index(name) for name in base.header.shortlist_features])
    nodes = np.column_stack(
        [
            np.where(is_leaf, -1, renamed[feature]),
            left + np.where(is_leaf, len(forest.configs), start),
            np.where(is_leaf, 0, right + start),
        ]
    )
    # An older model's leaves have more votes than today's. Each has its most liked configs first.
    first_votes = np.s_[:, : forest.votes.shape[1]]
    numbers, votes = numbers[first_votes], old.votes[first_votes]
    moved = Forest(old.roots + start, nodes, old.thresholds, np.maximum(numbers, 0), votes * (numbers >= 0))
    return Forest._make(np.concatenate([new, more.astype(new.dtype)]) for new, more in zip(forest, moved))
