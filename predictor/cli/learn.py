"""Commands that read datasets: train, evaluate and fit-seeds."""

import argparse
import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..files import write_text
from ..model import load_model, shipped_models
from ..ranking import opened
from . import options as shared

if TYPE_CHECKING:
    from ..dataset import Dataset

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "train", train)
    _add_data(parser, "+")
    _add_training(parser)
    parser.add_argument("--out", required=True, metavar="MODEL")

    parser = shared.add_command(commands, "evaluate", evaluate)
    _add_data(parser, "*")
    _add_training(parser)
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--model", help="score this model on every problem, and do not refit")
    who.add_argument("--cross-validate", action="store_true", help="hold out each fifth in turn; for small datasets")
    parser.add_argument("--out", required=True, metavar="DIR")

    parser = shared.add_command(commands, "fit-seeds", fit_seeds)
    _add_data(parser, "+")
    parser.add_argument("--start", default="seeds", metavar="HEURISTIC", help="the table to start from and to beat")
    parser.add_argument("--out", default="seeds.toml", metavar="FILE.toml", help="(default: seeds.toml)")


def _add_data(parser: argparse.ArgumentParser, how_many: str) -> None:
    parser.add_argument("datasets", nargs=how_many, metavar="DATASET", help="Parquet or CSV")
    shared.add_device(parser, required=False)
    shared.add_kernel(parser)


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--max-configs", type=shared.count, metavar="N", help="predict within the best set of N configs"
    )
    parser.add_argument("--base", metavar="MODEL", help="adapt this model, or with 'shipped' the H100's, to the data")
    parser.add_argument("--quick", action="store_true", help="fewer trees: a little less accurate, and far sooner")


def _load(options: argparse.Namespace) -> "Dataset":
    from ..formats.datasets import bundled_datasets, load_dataset

    return load_dataset(*(options.datasets or bundled_datasets()), device=options.device, kernel=options.kernel)


def _trainer(options: argparse.Namespace, dataset: "Dataset") -> Any:
    from ..learning.training import train

    base = options.base
    if base == "shipped":
        base = shipped_models("sm_90", "triton", dataset.sweeps[0].case.problem.op)[0]
    settings = {name: getattr(options, name) for name in ("seed", "quick", "max_configs")}
    return partial(train, **settings, base=opened(base), progress=True)


def train(options: argparse.Namespace) -> None:
    """Train a model, and print how it does on held-out problems."""
    from ..evaluation.metrics import held_out_lines

    dataset, out = _load(options), Path(options.out)
    shared.refuse_overwriting(options.out, options.datasets)
    trainer = _trainer(options, dataset)
    trainer(dataset).save(out)
    log.info("%s", dataset.summary())
    log.info("wrote %s; refitting without a fifth of the problems, to score it", out)
    print("\n".join(held_out_lines(dataset.usable(), trainer, trainer.keywords["base"])))


def evaluate(options: argparse.Namespace) -> None:
    """Score a model against the baselines on held-out problems (default: all bundled data)."""
    from ..evaluation.metrics import evaluate
    from ..evaluation.summary import terminal_text

    out = Path(options.out)
    if out.is_file():
        raise InputError(f"--out {out} is a file: name a folder")
    model = load_model(options.model) if options.model else None
    options.kernel = options.kernel or (model and model.header.kernel)
    dataset = _load(options)
    metrics = evaluate(dataset, model or _trainer(options, dataset), options.cross_validate)
    log.info("%s", metrics["data"]["summary"])
    write_text(out / "metrics.json", json.dumps(metrics, allow_nan=False))
    print(terminal_text(metrics))


def fit_seeds(options: argparse.Namespace) -> None:
    """Search for the seed table that does best on four fifths of a dataset, and score it on the rest."""
    from ..evaluation.compare import Comparison
    from ..evaluation.pickers import by_heuristic
    from ..evaluation.scoring import score
    from ..learning.seed_search import fit_seeds

    if not options.out.endswith(".toml"):
        raise InputError("--out must end in .toml, which is how --heuristic knows a file")
    training, test = _load(options).usable().split()
    if len(training.sweeps) < 10 or not test.sweeps:
        raise InputError("too few problems to fit seeds on and hold some out")
    table = fit_seeds(training, options.start, progress=True)
    scores = (score(test, list(map(by_heuristic(test, one), test.sweeps)), True) for one in (options.start, table))
    comparison = Comparison(test, (options.start, f"{options.out}, on held-out problems"), *scores)
    write_text(options.out, table.to_toml())
    print(comparison.text())
