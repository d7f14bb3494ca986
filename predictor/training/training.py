"""From a dataset to a model: candidates, a forest that shortlists them, and trees that score the shortlist."""

from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from .. import __version__
from ..data.coverage import noticing_gaps
from ..data.dataset import Dataset
from ..data.labels import WINNERS
from ..errors import InputError, require_type
from ..limits import all_of
from ..model.compiled import forest_loop
from ..model.file import ModelLike, opened, scorer_of
from ..model.formulas import stacked
from ..model.model import Header, Model
from ..model.shortlist import Forest
from ..model.trees import Trees
from ..problem import AnyProblem, Signature, whole_number
from ..progress import showing_progress
from . import adapting
from .boosting import Boosting, Rows, boost
from .budget import FLOOR, greedy_order, target_matrix
from .rows import by_votes, listed_rows, shortlist_size, training_rows
from .shortlisting import grow_forest, vote_weights

MIN_PROBLEMS = 10
FEW_PROBLEMS = 600
FOLDS = 3  # of the training problems, for forests and judges that never saw a problem
BUDGET_ORDER = 256  # how many of each signature's candidates are ordered for `max_configs`
EXTRA_ROWS = 60_000  # from outside the shortlists, in all, if that is over the least for each problem
LEAST_EXTRA_ROWS = 8
WINNERS_SHORTLIST_SIZE = 48
MEASURED_RANKS = 300_000  # in all, that a model keeps of its problems' best configs


def train(
    dataset: Dataset,
    *,
    seed: int = 0,
    quick: bool = False,
    max_configs: int | None = None,
    base: ModelLike | None = None,
    progress: bool = False,
    where: str | None = None,
) -> Model:
    """A model of all the problems of a `dataset`, which needs ten or more, of one op and one arch.

    - `seed`: of the random numbers. The same data and seed give the same model.
    - `quick`: fewer trees, which is a little less accurate and far sooner.
    - `max_configs`: hold the model to the best set of so many configs.
    - `base`: a `Model` or its path, to adapt in the place of a new one.
    - `progress`: show a bar on a terminal.
    - `where`: a hard limit that the model keeps, such as "block_m * block_n / num_warps <= 4096".
    """
    require_type("dataset", dataset, Dataset, "what load_dataset returns")
    if dataset.family.ranks_lists and (base is not None or max_configs is not None):
        raise InputError(f"a model of the {dataset.metadata.kernel} kernel takes no base, and has no configs to limit")
    if (start := opened(base, "base")) is not None:
        if max_configs is not None:
            raise InputError("an adapted model has its base's configs too: limit them when you predict")
        adapting.require_adaptable(start, dataset)
        start = start.lent_to(dataset.sweeps[0].device)
    condition = all_of(
        [start.header.where if start and start.header.kernel == dataset.metadata.kernel else None, where]
    )
    where = condition.text if condition else ""
    dataset, seed = noticing_gaps(dataset.where(where).comparable()), whole_number("seed", seed, least=0)
    _check_trainable(dataset)
    if max_configs is not None:
        dataset = _within_budget(dataset, whole_number("max_configs", max_configs))
        _check_trainable(dataset)
    with threadpool_limits(1, "blas"):  # or rounding, and so the model, would depend on the number of cores
        boosting = boosting_for(dataset, bool(quick))
        model, rows, folds = (
            _for_lists(dataset, boosting, seed)
            if dataset.family.ranks_lists
            else _with_forest(dataset, boosting, seed, start)
        )
        # Another kernel's base is blind to this one's knobs, so there the new trees need no judge.
        is_judged = start is not None and start.header.kernel == model.header.kernel and dataset.labels is not WINNERS
        model = _with_trees(model, rows, dataset, boosting, seed, progress, folds if is_judged else None)
    return replace(model, header=replace(model.header, where=where))


def boosting_for(dataset: Dataset, quick: bool) -> Boosting:
    """The settings were chosen on the development folds of the bundled data."""
    if dataset.labels is WINNERS:
        return Boosting(200, 0, 63, 0.15, 40) if quick else Boosting(400, 0, 127, 0.06, 40)
    if dataset.family.ranks_lists:  # they must carry over to other kernels, so they are small and smooth
        return Boosting(100 if quick else 600, 0, 63, 0.15 if quick else 0.04, feature_share=0.4, is_smooth=True)
    if quick:
        return Boosting(50, 70, leaves=63, learning_rate=0.2)
    if len(dataset.sweeps) <= FEW_PROBLEMS:
        return Boosting(80, 280, leaves=63, learning_rate=0.09, min_rows_per_leaf=10, feature_share=0.7, is_smooth=True)
    return Boosting(100, 360, leaves=127, learning_rate=0.11)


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


def _for_lists(dataset: Dataset, boosting: Boosting, seed: int) -> tuple[Model, Rows, None]:
    """A model with no trees yet, and the rows for those."""
    header, signature = _header(dataset, [], 1, boosting, seed), dataset.family.signature(dataset.sweeps[0].problem)
    model = Model(
        header, [], {signature: []}, Forest.none(), Trees.none(len(header.features)), np.unique(dataset.groups)
    )
    return model, listed_rows(scorer_of(model), dataset), None


def _with_forest(dataset: Dataset, boosting: Boosting, seed: int, base: Model | None) -> tuple[Model, Rows, np.ndarray]:
    """A model with no trees of its own yet, the rows for those, and each problem's fold."""
    dataset, candidates = _with_candidates(dataset)
    if base is not None:
        dataset, candidates = adapting.with_bases_candidates(base, dataset, candidates)
    share_of_peak = 1 if base is None else base.share_of_peak(dataset.sweeps[0].device)
    numbers = [dataset.family.problem_numbers(sweep.problem, sweep.device, share_of_peak) for sweep in dataset.sweeps]
    named_shapes = dataset.family.shape_features(list(np.array(numbers, float).T))
    shapes, weights = stacked(named_shapes.values(), len(numbers)).T.copy(), vote_weights(dataset)

    def forest_of(sweeps: np.ndarray) -> Forest:
        forest = grow_forest(shapes[sweeps], weights[sweeps], dataset.labels.forest_leaves, seed)
        return forest if base is None else adapting.with_bases_votes(forest, base, dataset.configs, list(named_shapes))

    header = _header(dataset, list(named_shapes), share_of_peak, boosting, seed)
    model = Model(
        header,
        dataset.configs,
        _by_usefulness(dataset, candidates),
        forest_of(np.arange(len(shapes))),
        Trees.none(len(header.features)),
        np.unique(dataset.groups),
        _measured(dataset) if dataset.family.fallback == "nearest" else {},
    )

    # The trees must rank what a forest shortlists on a problem that it never saw.
    folds = np.unique(dataset.groups, return_inverse=True)[1] % FOLDS
    if not folds.any():  # a single layer: its problems stand in for strangers
        folds = np.arange(len(folds)) % FOLDS
    forests = {fold: forest_loop(forest_of(np.flatnonzero(folds != fold))) for fold in np.unique(folds)}
    voted = by_votes(scorer_of(model), [forests[fold] for fold in folds], shapes, dataset)
    if not any(one.targets.any() for one in voted):
        raise InputError(f"no config that ran passes the limits of the {header.kernel} kernel: see `predictor check`")
    size = WINNERS_SHORTLIST_SIZE if dataset.labels is WINNERS else shortlist_size(voted)
    model = replace(model, header=replace(header, shortlist_size=size))
    if base is not None:
        model = adapting.starting_from(base, model)
    rows = training_rows(scorer_of(model), dataset, voted, max(LEAST_EXTRA_ROWS, EXTRA_ROWS // len(voted)), seed)
    return model, rows, folds


def _with_trees(
    model: Model, rows: Rows, dataset: Dataset, boosting: Boosting, seed: int, progress: bool, folds: np.ndarray | None
) -> Model:
    """With `folds`, the new trees count only as far as they help on held-out problems."""
    fits = 1 + (0 if folds is None else len(np.unique(folds)))
    trees_in_all = fits * (boosting.first_trees + boosting.later_trees)
    with showing_progress("trees", trees_in_all, progress) as advance:
        fit_to = partial(boost, labels=dataset.labels, settings=boosting, seed=seed, advance=advance)
        fit, share = fit_to(rows), 1 if folds is None else adapting.share_that_helps(rows, folds, fit_to)
    gains = zip(model.header.features, fit.gains / (fit.gains.sum() or 1))
    header = replace(model.header, importance={name: round(float(gain), 5) for name, gain in gains if gain})
    return replace(model, header=header, trees=fit.added_to(model.trees, share))


def _with_candidates(dataset: Dataset) -> tuple[Dataset, dict[Signature, np.ndarray]]:
    """The dataset with its configs renumbered, generally good ones first, and the candidates of each signature.

    Configs that no problem here tried are dropped, so that nothing of held-out problems reaches the model.
    """
    tried = np.unique(np.concatenate([sweep.configs for sweep in dataset.sweeps]))
    totals = target_matrix(dataset, floor=0.0).power(2).sum(axis=0)
    order = sorted(tried, key=lambda old: (-round(totals[old], 6), str(sorted(dataset.configs[old].items()))))
    renumbered = np.zeros(len(dataset.configs), np.intp)
    renumbered[order] = np.arange(len(order))
    family, sweeps = dataset.family, []
    ran: dict[Signature, np.ndarray] = defaultdict(lambda: np.zeros(len(order), bool))
    for sweep in dataset.sweeps:
        new = renumbered[sweep.configs]
        ran[family.signature(sweep.problem)][new[sweep.in_space & dataset.labels.ran(sweep)]] = True
        sweeps.append(replace(sweep, configs=new).only(new.argsort()))
    renamed = replace(dataset, configs=[dataset.configs[old] for old in order], sweeps=sweeps)
    return renamed, {signature: np.flatnonzero(ran[signature]) for signature in sorted(ran)}


def _by_usefulness(dataset: Dataset, candidates: dict[Signature, np.ndarray]) -> dict[Signature, list[int]]:
    targets, ordered = target_matrix(dataset, FLOOR), {}
    signatures = [dataset.family.signature(sweep.problem) for sweep in dataset.sweeps]
    for signature, configs in candidates.items():
        alike = np.array([other == signature for other in signatures])
        ordered[signature] = (
            greedy_order(targets[alike], configs, dataset.splits_k, BUDGET_ORDER) if alike.any() else configs.tolist()
        )
    return ordered


def _measured(dataset: Dataset) -> dict[AnyProblem, list[int]]:
    """Each problem's configs that ran, the fastest first."""
    ranks = max(16, MEASURED_RANKS // len(dataset.sweeps))
    ran = (sweep.only(dataset.labels.ran(sweep) & sweep.in_space) for sweep in dataset.sweeps)
    return {sweep.problem: sweep.configs[sweep.times_us.argsort(kind="stable")[:ranks]].tolist() for sweep in ran}


def _header(dataset: Dataset, shape_names: list[str], share_of_peak: float, boosting: Boosting, seed: int) -> Header:
    """Of a model that has no trees yet."""
    sizes = np.array([list(sweep.problem.sizes.values()) for sweep in dataset.sweeps], dtype=object)
    some_numbers = (np.ones(count) for count in dataset.family.counts_of_numbers())
    return Header(
        kernel=dataset.metadata.kernel,
        state=dict(dataset.state),
        op=dataset.sweeps[0].problem.op,
        arch=dataset.sweeps[0].device.arch,
        devices=dataset.device_names,
        features=list(dataset.family.features(*map(list, some_numbers))),
        shortlist_features=shape_names,
        shortlist_size=1,
        smallest=sizes.min(axis=0).tolist(),
        largest=sizes.max(axis=0).tolist(),
        winners_only=dataset.metadata.winners_only,
        importance={},
        share_of_peak=share_of_peak,
        provenance={
            "datasets": [Path(source).name for source in dataset.sources],
            "problems": len(dataset.sweeps),
            "compiler": dataset.metadata.compiler,
            "credit": dataset.metadata.credit,
            "seed": seed,
            "boosting": asdict(boosting),
            "tile-predictor": __version__,
            "lightgbm": version("lightgbm"),
        },
    )
