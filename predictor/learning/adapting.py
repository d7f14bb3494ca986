"""What an adapted model takes over from its base: the network to start from, the forest's votes and the candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from ..config import Config
from ..data.dataset import Dataset
from ..kernels import get_kernel
from ..model import Header, Model
from ..model.compiled import compiled
from ..model.features import LOG_ESTIMATE
from ..model.network import Network
from ..model.parts import calibrated
from ..model.shortlist import Forest
from ..problem import Signature
from .calibrating import TEMPERATURE, with_inputs
from .examples import Examples

Candidates = dict[Signature, np.ndarray]  # numbers of a dataset's configs
KEPT_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)  # of the change that tuning made
OTHER_KERNELS_SHARE = 0.8  # on full sweeps of the TMA kernel and of Inductor's templates, it beats a judged one
JUDGING_PROBLEMS = 150  # at most, for each part


def with_bases_candidates(base: Model, dataset: Dataset, measured: Candidates) -> tuple[Dataset, Candidates]:
    """The dataset with the base's configs added, and each signature's candidates. Another kernel's are no use."""
    if base.header.kernel != dataset.metadata.kernel:
        return dataset, measured
    dataset = replace(dataset, configs=list(dict.fromkeys([*dataset.configs, *base.configs])))
    numbers, candidates = _numbers(base, dataset.configs), dict(measured)
    # Where the vendor library beats a kernel does not carry over to a signature that was not measured.
    keeps_unmeasured = "vendor" not in (get_kernel(dataset.metadata.kernel).knobs or ())
    for signature, indices in base.candidates.items():
        inherited = numbers[indices]
        if signature not in measured:
            if keeps_unmeasured:
                candidates[signature] = inherited
        # A short list that was measured on every problem is what its author chooses among.
        elif dataset.metadata.tuner_chose or 2 * len(measured[signature]) > len(inherited):
            candidates[signature] = np.union1d(measured[signature], inherited)
    return dataset, candidates


def _numbers(base: Model, configs: Sequence[Config]) -> np.ndarray:
    """For each of the base's configs, its place among those, or -1."""
    places = {config: place for place, config in enumerate(configs)}
    return np.array([places.get(config, -1) for config in base.configs])


def bases_network(base: Model, features: list[str]) -> Network:
    """An input that the new kernel lacks, such as a knob, is 0 there."""
    assert base.network is not None
    names = [base.header.features[feature] for feature in base.network.inputs]
    kept = np.isin(names, features)
    inputs = np.array([features.index(name) for name in names if name in features], np.int32)
    return base.network._replace(inputs=inputs, steps=base.network.steps[kept], first=base.network.first[kept])


def held_back(
    networks: list[Network], start: Network, bases_kernel: str, examples: Examples, parts: list[np.ndarray]
) -> list[Network]:
    """Each network, taken part of the way back to where it started. Few or noisy timings pull it too far.

    The first was fitted to all sweeps, and the others each to a part. How they do on the rest decides how far.
    On full sweeps of another kernel that judge keeps too little, so there it only decides whether to keep anything.
    """
    results, metadata = [], examples.dataset.metadata
    for network, part in zip(networks[1:], parts[1:]):
        blends = [compiled(_between(start, network, share)) for share in KEPT_SHARES]
        for sweep in np.setdiff1d(parts[0], part)[:JUDGING_PROBLEMS]:
            results.append(_expected_log_efficiency(blends, examples, sweep))
    kept = KEPT_SHARES[_first_near_the_best(np.array(results))]
    if kept and metadata.kernel != bases_kernel and not metadata.tuner_chose:
        kept = OTHER_KERNELS_SHARE
    return [_between(start, network, kept) for network in networks]


def _first_near_the_best(results: np.ndarray) -> int:
    """Of the columns, the first whose mean is within one standard error of the best's. So doubt favours the base."""
    lags = results[:, [results.mean(axis=0).argmax()]] - results
    return int(np.argmax(lags.mean(axis=0) <= lags.std(axis=0) / len(lags) ** 0.5))


def _between(base: Network, tuned: Network, share: float) -> Network:
    start = with_inputs(base, tuned.inputs, tuned.steps)
    return Network(*tuned[:2], *(old + np.float32(share) * (new - old) for old, new in zip(start[2:], tuned[2:])))


def _expected_log_efficiency(networks: list[Network], examples: Examples, sweep: int) -> np.ndarray:
    """Of a pick that is drawn from among the leaders. That is far less noisy than the first pick's."""
    configs, efficiencies = examples.targets(sweep)
    configs, wanted = configs[efficiencies > 0], np.log(efficiencies[efficiencies > 0])
    features, estimate = examples.features(np.full(len(configs), sweep), configs), examples.names.index(LOG_ESTIMATE)
    return np.array([softmax(calibrated(one, estimate, features) / TEMPERATURE) @ wanted for one in networks])


def with_bases_votes(forest: Forest, base: Model, configs: Sequence[Config], features: list[str]) -> Forest:
    """The trees of both forests. Where the new one has seen no like problem, the base's knows what is plausible."""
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
    moved = Forest(old.roots + start, nodes, old.thresholds, np.maximum(numbers, 0), old.votes * (numbers >= 0))
    return Forest._make(np.concatenate([new, more.astype(new.dtype)]) for new, more in zip(forest, moved))


def header_after(base: Model, header: Header) -> Header:
    """It answers for the base's range of sizes too."""
    return replace(
        header,
        smallest=list(map(min, header.smallest, base.header.smallest)),
        largest=list(map(max, header.largest, base.header.largest)),
        provenance=header.provenance | {"base": base.header.provenance},
    )
