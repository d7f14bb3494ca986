"""From a dataset to a model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from .. import __version__
from ..data.coverage import noticing_gaps
from ..data.dataset import Dataset
from ..data.labels import TIMINGS, WINNERS
from ..errors import InputError, require_type
from ..kernels import get_kernel
from ..kernels.auto import Auto
from ..model import Header, Model
from ..model.compiled import compiled
from ..model.features import LOG_ESTIMATE
from ..model.file import ModelLike, opened
from ..model.network import Network
from ..model.parts import calibrated
from ..model.shortlist import Forest
from ..problem import Signature, whole_number
from ..progress import showing_progress
from .adapting import bases_network, header_after, held_back, with_bases_candidates, with_bases_votes
from .boosting import Boosting, Lesson, fit_booster, read_trees
from .budget import FLOOR, greedy_order
from .calibrating import fit_network
from .examples import Examples, target_matrix
from .more_trees import add_trees
from .shortlisting import grow_forest, likings

MIN_PROBLEMS = 10
CROSS_FITS = 3
BUDGET_ORDER = 256  # how many of each signature's candidates are ordered for `max_configs`


@dataclass(frozen=True)
class Recipe:
    shortlist_size: int
    calibration_batches: int  # at most; 0 for no network
    lesson_size: int  # the best of a problem's shortlist, which the trees learn from
    other_configs: int  # and those drawn from outside it, so that users' own candidates rank sensibly too
    boosting: Boosting
    batches_per_problem: int = 7  # with more, the network learns a small dataset by heart


_CORRECTING = Boosting(trees=64, leaves=31, max_depth=5, learning_rate=0.08, min_rows_per_leaf=100)
_ALONE = Boosting(trees=400, leaves=127, learning_rate=0.04, min_rows_per_leaf=40, l2=5)
RECIPES = {  # by the labels, and whether to be quick
    (TIMINGS, False): Recipe(48, 10_000, 32, 4, _CORRECTING),
    (TIMINGS, True): Recipe(48, 1500, 32, 4, _CORRECTING),
    (WINNERS, False): Recipe(48, 0, 48, 4, _ALONE),
    (WINNERS, True): Recipe(32, 0, 32, 8, replace(_ALONE, trees=200, leaves=63, learning_rate=0.15)),
}
# Two kernels and the vendor library have twice the candidates, and take longer to learn.
_JOINED = Recipe(192, 32_000, 32, 4, _CORRECTING, batches_per_problem=25)
_ADAPTED = Recipe(128, 4000, 32, 4, replace(_CORRECTING, trees=16, l2=300))


def train(
    dataset: Dataset,
    *,
    seed: int = 0,
    quick: bool = False,
    max_configs: int | None = None,
    base: ModelLike | None = None,
    progress: bool = False,
) -> Model:
    """A model of all the dataset's problems. The same data and seed give the same model.

    `max_configs` holds it to the best set of so many configs. `base` is a model to adapt, in place of a new one.
    """
    require_type("dataset", dataset, Dataset, "what load_dataset returns")
    dataset, seed = noticing_gaps(dataset.comparable()), whole_number("seed", seed, least=0)
    _check_trainable(dataset)
    if (start := opened(base, "base")) is not None:
        if max_configs is not None:
            raise InputError("an adapted model has its base's configs too: limit them when you predict")
        if (start.header.op, start.header.winners_only) != (dataset.sweeps[0].problem.op, dataset.labels is WINNERS):
            raise InputError(f"the base is a {start.header.op} model, and the data is of another op or kind")
        if start.network is None or start.header.ranks_as_format_1:
            return add_trees(start, dataset, seed, progress)
    if max_configs is not None:
        dataset = _within_budget(dataset, whole_number("max_configs", max_configs))
        _check_trainable(dataset)
    with threadpool_limits(1, "blas"):  # or rounding, and so the model, would depend on the number of cores
        return fit(dataset, _recipe(dataset, bool(quick), start), seed, progress, start)


def _recipe(dataset: Dataset, quick: bool, base: Model | None) -> Recipe:
    if base is not None:
        return replace(_ADAPTED, shortlist_size=max(_ADAPTED.shortlist_size, base.header.shortlist_size))
    is_joined = dataset.metadata.kernel == Auto.name and dataset.labels is TIMINGS
    return _JOINED if is_joined and not quick else RECIPES[dataset.labels, quick]


def _check_trainable(dataset: Dataset) -> None:
    sweeps = dataset.sweeps
    if len(sweeps) < MIN_PROBLEMS:
        raise InputError(f"too few problems to train on: {len(sweeps)} have a result, and {MIN_PROBLEMS} are needed")
    for what, values in (("op", {s.problem.op for s in sweeps}), ("arch", {s.device.arch for s in sweeps})):
        if len(values) > 1:
            raise InputError(f"a model serves one {what}, but the data has {' and '.join(sorted(values))}")


def _within_budget(dataset: Dataset, count: int) -> Dataset:
    candidates = np.unique(np.concatenate([sweep.configs[sweep.in_space] for sweep in dataset.sweeps]))
    best = greedy_order(target_matrix(dataset, FLOOR), candidates, dataset.splits_k, count)[:count]
    sweeps = (sweep.only(np.isin(sweep.configs, best)) for sweep in dataset.sweeps)
    return dataset.subset(sweep for sweep in sweeps if len(sweep.configs)).usable()


def fit(dataset: Dataset, recipe: Recipe, seed: int, progress: bool, base: Model | None = None) -> Model:
    """The trees must correct the forest and the network on problems that those never saw.

    So each part of the data is taught with a forest and a network that were fitted to the other parts.
    """
    dataset, candidates = _with_candidates(dataset)
    if base is not None:
        dataset, candidates = with_bases_candidates(base, dataset, candidates)
    examples = Examples(dataset, 1 if base is None else base.share_of_peak(dataset.sweeps[0].device))
    liked, everything = likings(dataset), np.arange(len(dataset.sweeps))
    folds = np.unique(dataset.groups, return_inverse=True)[1] % CROSS_FITS
    if not folds.any():  # a single layer: its problems stand in for strangers
        folds = everything % CROSS_FITS
    parts = [everything, *(np.flatnonzero(folds != fold) for fold in np.unique(folds))]
    network, *other_networks = _fit_networks(examples, parts, recipe, seed, progress, base)
    forests = (grow_forest(examples.shapes[part], liked[part], seed) for part in parts)
    forest, *other_forests = (
        one if base is None else with_bases_votes(one, base, dataset.configs, examples.shape_names) for one in forests
    )

    lessons: list[Lesson] = []
    for part, its_forest, its_network in zip(parts[1:], other_forests, other_networks):
        unseen = np.setdiff1d(everything, part)
        lessons += _lessons(examples, unseen, candidates, recipe, seed, its_forest, its_network)
    booster = fit_booster(lessons, dataset.labels, recipe.boosting, seed, progress)

    targets = target_matrix(dataset, FLOOR)
    by_usefulness = {}
    for signature, configs in candidates.items():
        alike = np.array([other == signature for other in examples.signatures])
        by_usefulness[signature] = (
            greedy_order(targets[alike], configs, dataset.splits_k, BUDGET_ORDER) if alike.any() else configs.tolist()
        )
    header, groups = _header(examples, recipe, seed, booster.feature_importance("gain")), np.unique(dataset.groups)
    if base is not None:
        header, groups = header_after(base, header), np.union1d(base.groups, groups)
    return Model(header, dataset.configs, by_usefulness, forest, network, read_trees(booster), groups)


def _with_candidates(dataset: Dataset) -> tuple[Dataset, dict[Signature, np.ndarray]]:
    """The dataset with its configs renumbered, generally good ones first, and the candidates of each signature.

    Configs that no problem here tried are dropped, so that nothing of held-out problems reaches the model.
    """
    tried = np.unique(np.concatenate([sweep.configs for sweep in dataset.sweeps]))
    totals = target_matrix(dataset, floor=0.0).power(2).sum(axis=0)
    order = sorted(tried, key=lambda old: (-round(totals[old], 6), sorted(dataset.configs[old].as_dict().items())))
    renumbered = np.zeros(len(dataset.configs), np.intp)
    renumbered[order] = np.arange(len(order))
    kernel, sweeps = get_kernel(dataset.metadata.kernel), []
    ran: dict[Signature, np.ndarray] = defaultdict(lambda: np.zeros(len(order), bool))
    for sweep in dataset.sweeps:
        new = renumbered[sweep.configs]
        ran[kernel.signature(sweep.problem)][new[sweep.in_space & dataset.labels.ran(sweep)]] = True
        sweeps.append(replace(sweep, configs=new).only(new.argsort()))
    renamed = replace(dataset, configs=[dataset.configs[old] for old in order], sweeps=sweeps)
    return renamed, {signature: np.flatnonzero(ran[signature]) for signature in sorted(ran)}


def _fit_networks(
    examples: Examples, parts: list[np.ndarray], recipe: Recipe, seed: int, progress: bool, base: Model | None
) -> list[Network | None]:
    """One for each part. The first ships, and the others together get as long as it does; in adapting, each."""
    batches = min(recipe.calibration_batches, recipe.batches_per_problem * len(parts[0]))
    if not batches:
        return [None] * len(parts)

    def fit(lengths: list[int], start: Network | None) -> list[Network]:
        with showing_progress("calibration", sum(lengths), progress) as step:
            rest = seed, step, start
            jobs = (delayed(fit_network)(examples, part, length, *rest) for part, length in zip(parts, lengths))
            return Parallel(n_jobs=2, backend="threading", batch_size=1)(jobs)

    if base is None:
        return [*fit([batches, *(batches // len(parts[1:]) for _ in parts[1:])], None)]
    start = bases_network(base, examples.names)
    return [*held_back(fit([batches] * len(parts), start), start, base.header.kernel, examples, parts)]


def _lessons(
    examples: Examples,
    sweeps: np.ndarray,
    candidates: dict[Signature, np.ndarray],
    recipe: Recipe,
    seed: int,
    forest: Forest,
    network: Network | None,
) -> Iterator[Lesson]:
    dataset, random, estimate = examples.dataset, np.random.default_rng(seed), examples.names.index(LOG_ESTIMATE)
    most_voted, correction = compiled(forest), network and compiled(network)
    # Where a tuner chose the candidates, all of them are ranked, so the trees must know more than the shortlist.
    others = max(recipe.other_configs, 200_000 // len(dataset.sweeps) if dataset.metadata.tuner_chose else 0)
    for sweep in sweeps:
        configs, targets = examples.targets(sweep)
        if dataset.labels is WINNERS:  # every config has a target there, even one that is no candidate
            configs = candidates[examples.signatures[sweep]]
            targets = targets[configs]
        listed = most_voted(examples.shapes[sweep], configs, recipe.shortlist_size)
        places = np.concatenate([listed, random.permutation(np.delete(np.arange(len(configs)), listed))[:others]])
        features = examples.features(np.full(len(places), sweep), configs[places])
        scores = calibrated(correction, estimate, features)
        also_ran = (-scores[: len(listed)]).argsort(kind="stable")[recipe.lesson_size :]
        yield Lesson._make(np.delete(values, also_ran, axis=-1) for values in (features, scores, targets[places]))


def _header(examples: Examples, recipe: Recipe, seed: int, gains: np.ndarray) -> Header:
    dataset = examples.dataset
    dimensions = np.array([sweep.problem.bmnk for sweep in dataset.sweeps], dtype=object)
    return Header(
        kernel=dataset.metadata.kernel,
        op=dataset.sweeps[0].problem.op,
        arch=dataset.sweeps[0].device.arch,
        devices=dataset.device_names,
        features=examples.names,
        shortlist_features=examples.shape_names,
        shortlist_size=recipe.shortlist_size,
        knobs=dataset.knobs,
        smallest=dimensions.min(axis=0).tolist(),
        largest=dimensions.max(axis=0).tolist(),
        winners_only=dataset.metadata.winners_only,
        importance={name: round(float(gain / gains.sum()), 5) for name, gain in zip(examples.names, gains) if gain},
        share_of_peak=examples.share_of_peak,
        provenance={
            "datasets": [Path(source).name for source in dataset.sources],
            "problems": len(dataset.sweeps),
            "compiler": dataset.metadata.compiler,
            "credit": dataset.metadata.credit,
            "seed": seed,
            "recipe": asdict(recipe),
            "tile-predictor": __version__,
            "lightgbm": version("lightgbm"),
        },
    )
