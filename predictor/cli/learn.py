"""Commands that read datasets: train, evaluate, compare and fit-seeds."""

import argparse
import logging
import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import is_zipfile

from ..errors import InputError
from ..families.seeds.table import table_names
from ..files import STDIN, read_bytes, write_text
from ..model.file import load_model, opened
from ..model.finding import models_for, shipped_models
from ..model.model import Model
from . import options as shared
from .out import add_out, is_sealed, sealed
from .output import print_verdict

if TYPE_CHECKING:
    from ..data.dataset import Dataset
    from ..evaluation.scoring import Scores

    Scored = tuple[Scores, list[str]]

log = logging.getLogger(__name__)
_SEEDS_SEAL = "fit-seeds", "# {}"


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "train", train)
    _add_data(parser, "+")
    _add_training(parser)
    add_out(parser, _is_a_model, "MODEL", "the model's file")

    parser = shared.add_command(commands, "evaluate", evaluate)
    _add_data(parser, "*")
    _add_training(parser)
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--model", metavar="FILE", help="score this model, or shipped, on every problem, and train none")
    who.add_argument(
        "--cross-validate", action="store_true", help="hold out each of five folds in turn; for small datasets"
    )
    _add_baseline(parser)
    add_out(parser, _is_a_report, "DIR", "the folder for metrics.json and report.html")
    parser.set_defaults(out_files=["metrics.json", "report.html"])

    parser = shared.add_command(commands, "compare", compare)
    pickers = (
        "a model file, shipped, a table of picks, seeds (the default heuristic), a .toml seed table, "
        f"or one of {', '.join(table_names())}"
    )
    parser.add_argument("a", metavar="A", help=f"{pickers}. With --baseline it is left out")
    parser.add_argument("b", metavar="B", help="the same; the one that is to replace A")
    _add_data(parser, "*")
    _add_baseline(parser)
    percent: dict[str, Any] = {"type": _percent, "metavar": "PERCENT"}
    parser.add_argument(
        "--threshold", default=2, help="fail if a size class gets this much slower (default: 2)", **percent
    )
    parser.add_argument("--worst-threshold", default=math.inf, help="fail if any one problem does", **percent)
    parser.add_argument(
        "--format", choices=("table", "markdown"), default="table", help="of the output (default: table)"
    )

    parser = shared.add_command(commands, "fit-seeds", fit_seeds)
    _add_data(parser, "+")
    parser.add_argument(
        "--start",
        default="seeds",
        metavar="HEURISTIC",
        help="the seed table to start from and to beat (default: that of the default heuristic)",
    )
    what = "the seed table's file (default: seeds.toml)"
    add_out(parser, lambda _, out: is_sealed(out, *_SEEDS_SEAL), "FILE.toml", what, "seeds.toml")


def _is_a_model(options: argparse.Namespace, out: Path) -> bool:
    try:
        load_model(out)
    except InputError:
        return False
    return True


def _is_a_report(options: argparse.Namespace, out: Path) -> bool:
    mark = b'"versions": {"tile-predictor"' if out.name == "metrics.json" else b"<title>Tile Predictor"
    return mark in read_bytes(out)


def _percent(text: str) -> float:
    if not text.removesuffix("%").replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"must be a percentage from 0 up, not {text!r}")
    return float(text.removesuffix("%"))


def _add_data(parser: argparse.ArgumentParser, how_many: str) -> None:
    parser.add_argument("datasets", nargs=how_many, metavar="DATASET", help="a table of timings; - is standard input")
    shared.add_device(parser, required=False)
    shared.add_kernel(parser)
    shared.add_where(parser)
    parser.add_argument("--winners", action="store_true", help="use only each problem's best config, and no times")
    roles = parser.add_argument_group("the columns of your own kernel's table, where their roles are guessed wrong")
    roles.add_argument("--problem", type=shared.names, metavar="A,B", help="those that describe a problem")
    roles.add_argument("--knobs", type=shared.names, metavar="A,B", help="those that make a config")
    roles.add_argument("--tile", type=shared.names, metavar="M,N,K", help="the knobs that are the tile's sides")
    shared.add_operands(parser)


def _add_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", metavar="FILE", help="a table of your own heuristic's picks, to lead with")


def _add_training(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training")
    group.add_argument("--quick", action="store_true", help="fewer trees: a little less accurate, and far sooner")
    group.add_argument("--base", metavar="MODEL", help="adapt this model to the data; shipped is the H100's")
    group.add_argument("--max-configs", type=shared.count, metavar="N", help="predict within the best set of N configs")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="of the random numbers (default: 0)")


def _load(options: argparse.Namespace) -> "Dataset":
    from ..data.coverage import noticing_gaps
    from ..data.storage import bundled_datasets, load_dataset

    paths = options.datasets or bundled_datasets(options.kernel)
    how = {name: getattr(options, name) for name in ("device", "kernel", "knobs", "winners", "problem", "tile")}
    how["defaults"] = shared.problem_options(options)
    if not (dataset := load_dataset(*paths, **how).where(options.where).comparable()).sweeps:
        raise InputError("no problem in the data has a result")
    return noticing_gaps(dataset)


def _training(options: argparse.Namespace, dataset: "Dataset") -> dict[str, Any]:
    base = options.base
    if base == shared.SHIPPED:
        op = dataset.sweeps[0].problem.op
        base = (shipped_models("sm_90", dataset.metadata.kernel, op) or shipped_models("sm_90", "triton", op))[0]
    settings = {name: getattr(options, name) for name in ("seed", "quick", "max_configs", "where")}
    return settings | {"base": opened(base), "progress": True}


def train(options: argparse.Namespace) -> None:
    """Train a model, and print how it does on held-out problems."""
    from ..evaluation.metrics import held_out_lines
    from ..evaluation.pruning import pruning
    from ..families.tiled import FLAT_RULE
    from ..training.training import train

    dataset = _load(options)
    settings = _training(options, dataset)
    train(dataset, **settings).save(options.out)
    log.info("%s", dataset.summary())
    for limit in pruning(dataset):
        if limit["winners_lost"] and limit["limit"] != FLAT_RULE:
            log.warning(
                "%(winners_lost)d problems' winners break the limit on %(limit)s, so they are never picked", limit
            )
    log.info("wrote %s; training again without a fifth of the problems, to score it", options.out)
    print("\n".join(held_out_lines(dataset, partial(train, **settings), settings["base"])))


def _nearest_model(dataset: "Dataset") -> Model:
    """The one that `predict` would ask first."""
    device, kernel, op = dataset.sweeps[0].device, dataset.metadata.kernel, dataset.sweeps[0].problem.op
    if (found := next(models_for(device, kernel, op), None)) is None:
        raise InputError(f"no {op} model of the {kernel} kernel ships for {device.name} or a GPU like it")
    log.info("model: %s", found.whose)
    return found.model


def evaluate(options: argparse.Namespace) -> None:
    """Score a model against the baselines on held-out problems (default: all bundled data), and write a report."""
    from ..evaluation.report import evaluate
    from ..evaluation.summary import terminal_text

    model = None if options.model == shared.SHIPPED else opened(options.model)
    options.kernel = options.kernel or (model and model.header.kernel)
    dataset = _load(options)
    if options.model == shared.SHIPPED:
        model = _nearest_model(dataset)
    how = {"model": model, "cross_validate": options.cross_validate, "command": options.command}
    how["baseline"] = options.baseline
    print(terminal_text(evaluate(dataset, options.out, **how, **_training(options, dataset))))
    print(f"\nThe report has every baseline, the worst problems and the fine print: {Path(options.out, 'report.html')}")


def _is_a_picker(name: str) -> bool:
    """And no table. A model is a zip archive."""
    is_a_name = not (Path(name).suffix or Path(name).exists() or name == STDIN)
    return is_a_name or name.endswith((".toml", ".model")) or (Path(name).is_file() and is_zipfile(name))


def _scores(dataset: "Dataset", picker: str) -> "Scored":
    """A picker's scores, and the ends of sentences that say why they may mislead."""
    from ..evaluation.pickers import by_heuristic, by_model, from_table
    from ..evaluation.scoring import score

    if picker != shared.SHIPPED and (picker.endswith(".toml") or not (Path(picker).suffix or Path(picker).is_file())):
        return score(dataset, list(map(by_heuristic(dataset, picker), dataset.sweeps)), baseline=True), []
    if picker != shared.SHIPPED and not _is_a_picker(picker):
        return score(dataset, list(map(from_table(dataset, picker), dataset.sweeps)), baseline=True), []
    model = None if picker == shared.SHIPPED else load_model(picker)
    answers, caveats = list(map(by_model(dataset, model), dataset.sweeps)), []
    if reasons := Counter(answer.fallback_reason for answer in answers if answer.fallback_reason):
        why = reasons.most_common(1)[0][0]
        if reasons.total() == len(answers):
            raise InputError(f"the model {picker} answered none of the problems, so it was not tested: {why}")
        caveats.append(f"left {reasons.total():,} of these problems to the fallback, mostly since {why}.")
    kinds = {(sweep.device, dataset.metadata.kernel, sweep.problem.op) for sweep in dataset.sweeps}
    models = [model] if model else [one.model for kind in kinds for one in models_for(*kind)]
    groups = {group for one in models for group in one.groups.tolist()}
    if seen := sum(dataset.group(sweep.problem) in groups for sweep in dataset.sweeps):
        caveats.append(f"trained on the layers of {seen:,} of these problems: its figures are optimistic.")
    return score(dataset, answers), caveats


def compare(options: argparse.Namespace) -> int:
    """Compare two pickers problem by problem. Exits 1 if B is slower than A past a threshold."""
    pickers = [options.a, options.b]
    if options.baseline:
        if not _is_a_picker(options.b):
            options.datasets.insert(0, pickers.pop())
        pickers.insert(0, options.baseline)
    if not options.datasets:
        raise InputError("compare needs a DATASET")
    dataset = _load(options)
    scores = [_scores(dataset, picker) for picker in pickers]
    verdicts = [_verdict(options, dataset, (a, pickers[-1]), old, scores[-1]) for a, old in zip(pickers[:-1], scores)]
    print_verdict("\n\n".join(text for text, _ in verdicts))
    return int(any(fails for _, fails in verdicts))


def _verdict(
    options: argparse.Namespace, dataset: "Dataset", names: tuple[str, str], a: "Scored", b: "Scored"
) -> tuple[str, bool]:
    """On the problems that both answer."""
    from ..evaluation.compare import Comparison

    comparison = Comparison.where_both_apply(dataset, names, a[0], b[0])
    failures = comparison.failures(options.threshold / 100, options.worst_threshold / 100)
    paragraphs = [
        comparison.text(markdown=options.format == "markdown"),
        *(f"A {caveat}" for caveat in a[1]),
        *(f"B {caveat}" for caveat in b[1]),
        f"FAIL: {'; '.join(failures)}." if failures else f"PASS: no size class loses over {options.threshold:g}%.",
    ]
    return "\n\n".join(paragraphs), bool(failures)


def fit_seeds(options: argparse.Namespace) -> None:
    """Search for the seed table that does best on a dataset, and score it on held-out problems."""
    from ..evaluation.compare import Comparison
    from ..evaluation.pickers import by_heuristic
    from ..evaluation.scoring import score
    from ..families.seeds.search import fit_seeds

    if not options.out.endswith(".toml"):
        raise InputError("--out must end in .toml, which is how --heuristic knows a file")
    training, test = _load(options).split()
    if len(training.sweeps) < 10 or not test.sweeps:
        raise InputError("too few problems to fit seeds on and hold some out")
    table = fit_seeds(training, options.start, progress=True)
    old, new = (score(test, list(map(by_heuristic(test, one), test.sweeps)), True) for one in (options.start, table))
    write_text(options.out, sealed(table.to_toml(), *_SEEDS_SEAL))
    names = (options.start, f"{options.out}, on held-out problems")
    print(Comparison(test, names, old, new).text())
