"""An evaluation: every picker on the same held-out problems, as the numbers of `metrics.json`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..data.coverage import noticing_gaps
from ..data.dataset import Dataset, Sweep
from ..data.labels import WINNERS
from ..data.storage import load_peer_picks, load_repeats
from ..errors import InputError
from ..files import PathLike
from ..model.model import Model
from ..problem import FOLDS, TEST_FOLD, usual_part
from ..training.training import MIN_PROBLEMS
from . import pickers
from .kinds import in_order, kinds_of
from .pickers import Answer, Picker
from .pruning import pruning
from .scoring import Scores, agreement, average, distribution, gain, is_worse, score, score_timed_lists
from .summary import USERS_BASELINE, VENDOR_LIBRARY

PEER_NAMES = {
    "inductor": "Inductor's max-autotune list",
    "tutorial": "Triton tutorial's list",
    "nvmmh_split": "nvMatmulHeuristics",
    "nvmmh": "nvMatmulHeuristics, no split-K",
    "helion": "Helion's formula",
}
TIMED_LISTS = ("inductor", "tutorial")


def compute_metrics(
    dataset: Dataset,
    model: Model | Callable[[Dataset], Model],
    every_fold: bool = False,
    baseline: PathLike | None = None,
) -> dict[str, Any]:
    """Score a model, or a way to train one, beside the baselines.

    A way to train is refitted without the test split and scored on it, or with `every_fold` on each fold in turn.
    A ready model is scored on every problem. Baselines never see the fold that they answer.
    """
    dataset, is_ready = noticing_gaps(dataset.comparable()), isinstance(model, Model)
    if isinstance(model, Model):
        ops = {sweep.problem.op for sweep in dataset.sweeps}
        if model.header.op not in ops:
            raise InputError(f"the model is for {model.header.op}, and the data has none with a result")
        dataset = dataset.subset(sweep for sweep in dataset.sweeps if sweep.problem.op == model.header.op)
    folds = range(FOLDS) if every_fold or is_ready else [TEST_FOLD]
    results: list[dict[str, Any]] = []
    users = {} if baseline is None else {USERS_BASELINE: pickers.from_table(dataset, baseline)}
    for op in sorted({sweep.problem.op for sweep in dataset.sweeps}, reverse=True):
        part = dataset.subset(sweep for sweep in dataset.sweeps if sweep.problem.op == op)
        results += _evaluate_op(part, op, model, folds, users)
    if not results:
        raise InputError("too few problems to evaluate: none with a result falls in the test split")
    split = (
        "every problem, with the given model" if is_ready else "each fold in turn" if every_fold else "the test split"
    )
    return {
        "format_version": 1,
        "data": {"files": [Path(source).name for source in dataset.sources], "summary": dataset.summary()}
        | asdict(dataset.metadata)
        | {"agreement_on": dataset.family.agreement_on[1]},
        "split": split,
        "versions": {"tile-predictor": __version__}
        | {name: version(name) for name in ("lightgbm", "scikit-learn", "numpy")},
        "results": results,
    }


def held_out_lines(dataset: Dataset, train: Callable[[Dataset], Model], base: Model | None) -> Iterator[str]:
    """The short evaluation that ends a training run."""
    splits = (dataset.split(fold) for fold in range(FOLDS))
    training, test = next(((a, b) for a, b in splits if len(a.sweeps) >= MIN_PROBLEMS and b.sweeps), (None, None))
    if training is None or test is None:
        yield "no held-out score: the data has too few problems, or too few distinct layers, to hold any out"
        return
    every = {"model": pickers.by_model(dataset, train(training)), **pickers.baselines(training, dataset.family)}
    if base is not None:
        if base.header.kernel == dataset.metadata.kernel:
            every["the base, unadapted"] = pickers.by_model(dataset, base)
        if seen := sum(dataset.group(sweep.problem) in base.groups for sweep in test.sweeps):
            yield f"the base trained on the layers of {seen} of these problems, which flatters both models"
    what = f"agreement on {dataset.family.agreement_on[1]}" if dataset.labels is WINNERS else "efficiency"
    what += ", among each problem's measured configs," if dataset.metadata.tuner_chose else ""
    for name in test.device_names:
        part = test.subset(sweep for sweep in test.sweeps if sweep.device.name == name)
        means = {
            key: average(part, score(part, list(map(pick, part.sweeps)), key != "model").first)
            for key, pick in every.items()
        }
        yield f"held-out {what} on {len(part.sweeps):,} {name} problems: " + ", ".join(
            f"{key} {mean:.3f}" for key, mean in means.items()
        )


def _evaluate_op(
    dataset: Dataset, op: str, model: Model | Callable[[Dataset], Model], folds: Sequence[int], users: dict[str, Picker]
) -> Iterator[dict[str, Any]]:
    peers = {name: pickers.published(picks) for name, picks in load_peer_picks(dataset, op).items()}
    answers: dict[Sweep, dict[str, Answer]] = {}
    seen: set[Sweep] = set()
    for fold in folds:
        training, test = dataset.split(fold)
        if not test.sweeps:
            continue
        fitted = model if isinstance(model, Model) else model(training)
        every = {
            "model": pickers.by_model(dataset, fitted),
            **users,
            **pickers.baselines(training, dataset.family),
            **peers,
        }
        answers |= {sweep: {name: pick(sweep) for name, pick in every.items()} for sweep in test.sweeps}
        groups = set(fitted.groups.tolist())
        seen |= {sweep for sweep in test.sweeps if dataset.group(sweep.problem) in groups}
    repeats = load_repeats(dataset) if answers else None
    for name in sorted({sweep.device.name for sweep in answers}):
        whole = dataset.subset(sweep for sweep in dataset.sweeps if sweep.device.name == name)
        test = whole.subset(sweep for sweep in whole.sweeps if sweep in answers)
        names = dict.fromkeys(picker for sweep in test.sweeps for picker in answers[sweep])
        by_picker = {picker: [answers[sweep].get(picker, Answer([])) for sweep in test.sweeps] for picker in names}
        yield {
            "device": name,
            "op": op,
            "problems": len(test.sweeps),
            "trained_on": sum(sweep in seen for sweep in test.sweeps),
            **_compare_pickers(test, by_picker),
            "references": _references(whole, test, repeats),
            "fallbacks": dict(
                Counter(_without_sizes(a.fallback_reason) for a in by_picker["model"] if a.fallback_reason)
            ),
            "limits": pruning(whole),
            "importance": fitted.header.importance,
        }


def _without_sizes(reason: str) -> str:
    return re.sub(r" = \d+", "", reason)


def _compare_pickers(test: Dataset, answers: dict[str, list[Answer]]) -> dict[str, Any]:
    scores: dict[str, Scores] = {}
    rows: dict[str, dict[str, Any]] = {}
    for key, given in answers.items():
        if key != "model" and not any(answer.configs for answer in given):
            continue
        name = PEER_NAMES.get(key, key)
        one = scores[name] = (
            score_timed_lists(test, given) if key in TIMED_LISTS else score(test, given, key != "model")
        )
        curve = [average(test, column) for column in one.curve.T]
        rows[name] = distribution(test, one.first) | {
            "top3": curve[2],
            "top5": curve[4],
            "curve": curve,
            "timings": one.timings,
            "published": key in PEER_NAMES,
            "unmeasured_picks": int(one.unmeasured.sum()),
            "nearest_substituted": one.substituted,
        }
        if test.labels is WINNERS:
            rows[name]["agreement"] = agreement(test, given)
        if key != "model":
            rows[name]["model_gain"] = gain(test, scores["model"].first, one.first)
    others = [name for name in rows if name != "model"]
    strongest = min(others, key=lambda name: rows[name]["model_gain"]["mean"], default=None)
    return {
        "pickers": rows,
        "strongest_baseline": strongest,
        "lead_baseline": (lead := USERS_BASELINE if USERS_BASELINE in rows else strongest),
        "breakdowns": {title: _breakdown(test, scores, lead, one) for title, one in kinds_of(test.sweeps).items()},
        "per_problem": _per_problem(test, scores),
    }


def _breakdown(test: Dataset, scores: dict[str, Scores], lead: str | None, labels: list[str]) -> list[dict[str, Any]]:
    worse = is_worse(test, scores["model"].first, scores[lead or "model"].first)
    rows = []
    for group in in_order(labels):
        members = np.array(labels, object) == group
        parts = {name: one.first[members] for name, one in scores.items()}
        means = {name: average(test, part) for name, part in parts.items() if np.isfinite(part).any()}
        rows.append(
            {"group": group, "problems": int(members.sum()), "worse": int(worse[members].sum()), "means": means}
        )
    return rows


def _per_problem(test: Dataset, scores: dict[str, Scores]) -> dict[str, Any]:
    """Columns with an entry for each problem."""

    def plain(values: Any) -> list[float | None]:
        return [None if np.isnan(value) else float(f"{value:.5g}") for value in values]

    best_us = np.array([np.fmin.reduce(sweep.times_us) for sweep in test.sweeps])
    best_us *= 1 if test.metadata.has_true_times else np.nan
    return {
        "problem": [str(sweep.problem) for sweep in test.sweeps],
        "workload": [sweep.notes.workload for sweep in test.sweeps],
        "bmnk": [problem.bmnk for sweep in test.sweeps if (problem := usual_part(sweep.problem))],
        "pick": [str(pick or "none") for pick in scores["model"].picks],
        "pick_time_us": plain(np.where(scores["model"].unmeasured, np.nan, best_us / scores["model"].first)),
        "best": [str(test.configs[sweep.best]) for sweep in test.sweeps],
        "best_time_us": plain(best_us),
        "scores": {name: plain(one.first) for name, one in scores.items()},
    }


def _references(whole: Dataset, test: Dataset, repeats: Dataset | None) -> dict[str, Any]:
    """Figures on the scale of efficiency that are no picker's. A library can beat our best, so it can exceed 1."""
    if whole.labels is WINNERS:
        return {}
    references = {}
    if repeats is not None:
        again = {(sweep.device, sweep.problem): [repeats.configs[sweep.best]] for sweep in repeats.sweeps}
        repeated = whole.subset(sweep for sweep in whole.sweeps if (sweep.device, sweep.problem) in again)
        if repeated.sweeps:
            second = score(repeated, [Answer(again[sweep.device, sweep.problem]) for sweep in repeated.sweeps])
            references["noise ceiling"] = distribution(repeated, second.first)
    best_us = np.array([np.fmin.reduce(sweep.times_us) for sweep in test.sweeps])
    unsplit_us = [np.fmin.reduce(s.times_us[~whole.splits_k[s.configs]], initial=np.nan) for s in test.sweeps]
    for name, times_us in {
        VENDOR_LIBRARY: [sweep.notes.vendor_time_us for sweep in test.sweeps],
        "compiler's own pick": [sweep.notes.baseline_time_us for sweep in test.sweeps],
        "best config without split-K": unsplit_us if whole.splits_k.any() else [],
    }.items():
        if (known := np.array(times_us) > 0).any():
            references[name] = distribution(test, best_us / np.where(known, times_us, np.nan))
    return references
