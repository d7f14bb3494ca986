"""Commands that answer at once: predict, check and devices."""

import argparse
import logging
from collections import Counter
from dataclasses import asdict
from typing import Any

from ..config import FIELDS, Config
from ..device import get_device, known_devices
from ..errors import InputError
from ..heuristics.seeds import table_names
from ..model import load_model, shipped_folder
from ..problem import Problem, problem_row
from ..ranking import Prediction, check, rank
from . import options as shared
from .output import add_format, print_rows

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "predict", predict)
    shared.add_device(parser)
    shared.add_kernel(parser)
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--model", help="a model file (default: a shipped one)")
    who.add_argument("--heuristic", help=f"seeds (the fallback), {', '.join(table_names())}, or a .toml seed table")
    parser.add_argument("--top", type=shared.count, default=1, help="configs for each problem")
    parser.add_argument("--shapes", metavar="FILE", help="a table of problems")
    add_format(parser)
    shared.add_problem(parser)

    parser = shared.add_command(commands, "check", check_config)
    shared.add_device(parser)
    shared.add_kernel(parser)
    for name, default in zip(FIELDS, (None, None, None, 4, 2, 1)):
        parser.add_argument(shared.flag(name), type=int, default=default, required=default is None, metavar="N")
    parser.add_argument("--knob", action="append", default=[], metavar="NAME=N", help="one of the kernel's own knobs")
    shared.add_problem(parser)

    parser = shared.add_command(commands, "devices", devices)
    parser.add_argument("name", nargs="?", help="show all facts of one device")
    add_format(parser)


def _problems(options: argparse.Namespace) -> list[Problem]:
    if options.shapes is None:
        return [shared.read_problem(options)]
    if given := shared.problem_options(options):
        raise InputError(f"{shared.flag(min(given))} describes one problem: with --shapes, make it a column")
    from ..formats.shapes import read_shapes

    return read_shapes(options.shapes)


def predict(options: argparse.Namespace) -> None:
    """Predict configs for one problem or a shapes file."""
    problems, device = _problems(options), get_device(options.device)
    model = options.model and load_model(options.model)
    rows, notes = [], Counter[str]()
    for problem in problems:
        try:
            picks = rank(
                problem, device, top=options.top, kernel=options.kernel, model=model, heuristic=options.heuristic
            )
        except InputError as error:
            raise InputError(f"{problem}: {error}" if options.shapes else error) from None
        rows += [_row(problem, place, pick, options.format) for place, pick in enumerate(picks, 1)]
        if picks[0].reason and not options.heuristic:
            notes[f"{'extrapolated' if picks[0].extrapolated else picks[0].source}: {picks[0].reason}"] += 1
    shared.announce_device(options.device)
    for note, times in notes.most_common(10):
        log.warning("%s%s", note, f" ({times:,} of {len(problems):,} problems)" if options.shapes else "")
    print_rows(rows, options.format)


def _row(problem: Problem, place: int, pick: Prediction, style: str) -> dict[str, Any]:
    row = ({"problem": str(problem)} if style == "table" else problem_row(problem)) | {"rank": place}
    row |= pick.config.as_dict() | {"source": pick.source}
    if style == "json":
        row |= {name: getattr(pick, name) for name in ("device", "reason", "extrapolated", "efficiency")}
    return row


def check_config(options: argparse.Namespace) -> int:
    """Hold a config against the hard limits. Exits 1 if it breaks one."""
    if not shared.problem_options(options).keys() - {"dtype", "trans_a", "trans_b"}:
        options.m = options.n = options.k = 4096  # limits depend on sizes only through their alignment
    try:
        knobs = {name: int(value) for name, value in (knob.split("=") for knob in options.knob)}
    except ValueError:
        raise InputError("write a knob as NAME=N, with a whole number") from None
    problem, config = shared.read_problem(options), Config(*(getattr(options, name) for name in FIELDS), knobs=knobs)  # type: ignore[misc]
    device = get_device(options.device)
    checks = check(problem, config, device, kernel=options.kernel or "triton")
    print(f"{config} for {problem} on {device}")
    for one in checks:
        print(f"{'ok      ' if one.passed else 'REJECTED'}  {one}")
    return int(not all(one.passed for one in checks))


def devices(options: argparse.Namespace) -> None:
    """List the known devices, or say what a name resolves to."""
    if options.name:
        facts = asdict(shared.announce_device(options.name))
        rows = (
            [{"fact": name, "value": value} for name, value in facts.items()] if options.format == "table" else [facts]
        )
    else:
        rows = [
            {name: getattr(device, name) for name in ("name", "arch", "units", "bandwidth_tb_s", "shared_bytes")}
            | {"f16_tflops": device.tflops["f16"]}
            | {"models": " ".join(sorted(path.stem for path in (shipped_folder() / device.arch).glob("*.model")))}
            for device in known_devices()
        ]
    print_rows(rows, options.format)
