"""An evaluation's two files: `metrics.json`, and `report.html`, which shows nothing that the first does not hold."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError, require_type
from ..files import PathLike, require_path, write_text
from ..model.file import ModelLike, opened
from ..training.training import train
from . import plots, summary
from .metrics import compute_metrics

WORST_SHOWN = 40  # by efficiency, and as many again by their loss against the baseline


def evaluate(
    dataset: Dataset,
    out: PathLike,
    *,
    model: ModelLike | None = None,
    cross_validate: bool = False,
    command: str = "",
    baseline: PathLike | None = None,
    where: str | None = None,
    **training: Any,
) -> dict[str, Any]:
    """Score a model beside the baselines on a `dataset`, and return the metrics.

    - `out`: the folder for `metrics.json` and `report.html`, which replace any that are there.
    - `model`: a `Model` or its path, to score on every problem. Without one, a model is trained without the test split
      and scored on it, and `training` holds further keywords of `train`.
    - `cross_validate`: hold out each of five folds in turn, which suits a small dataset.
    - `command`: what the page shows as the way to reproduce it.
    - `baseline`: a table of your own heuristic's picks, to lead with.
    - `where`: only the configs that pass this count.
    """
    require_type("dataset", dataset, Dataset, "what load_dataset returns")
    require_path("out", out)
    require_type("command", command, str, "text")
    if Path(out).is_file():
        raise InputError(f"{out} is a file: name a folder for the report")
    model = opened(model)
    dataset = dataset.where(where).where(model.header.where if model else None)
    metrics = compute_metrics(dataset, model or partial(train, where=where, **training), cross_validate, baseline)
    metrics["command"] = command
    page = render(metrics)
    write_text(Path(out, "metrics.json"), json.dumps(metrics, allow_nan=False))
    write_text(Path(out, "report.html"), page)
    return metrics


def render(metrics: dict[str, Any]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    helpers = {"plots": plots, "summary": summary, "worst": _worst, "partial": partial}
    return pages.get_template("report.html.jinja").render(
        metrics=metrics, timed=not metrics["data"]["winners_only"], **helpers
    )


def _worst(result: dict[str, Any]) -> list[dict[str, Any]]:
    columns = result["per_problem"]
    ours, theirs = (
        np.array(columns["scores"][name], float) for name in ("model", summary.lead_baseline(result) or "model")
    )
    chosen = {*ours.argsort(kind="stable")[:WORST_SHOWN], *(ours - theirs).argsort(kind="stable")[:WORST_SHOWN]}
    return [
        {name: values[index] for name, values in columns.items() if name not in ("scores", "bmnk")}
        | {"score": ours[index], "baseline": None if np.isnan(theirs[index]) else theirs[index]}
        for index in sorted(chosen, key=lambda index: (ours[index], -np.nan_to_num(theirs[index]), index))
        if ours[index] < 1
    ]
