"""The export command: our picks, in the form that another tool takes."""

import argparse
import logging
from collections import Counter
from typing import Any

from ..config import Config
from ..device import Device, get_device
from ..files import write_text
from ..problem import Problem
from ..ranking import rank
from . import options as shared

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    formats = commands.add_parser("export", help="Write predicted configs for another tool.")
    exporters = formats.add_subparsers(required=True, metavar="FORMAT")

    _add_exporter(exporters, "iree", _iree)
    parser = _add_exporter(exporters, "rocmlir", _rocmlir)
    parser.add_argument("--perf-config-version", type=int, choices=(2, 3, 4), default=4)


def _add_exporter(exporters: Any, name: str, render: Any) -> argparse.ArgumentParser:
    parser = shared.add_command(exporters, name, render)
    parser.set_defaults(run=_export, render=render)
    shared.add_device(parser)
    shared.add_picker(parser)
    parser.add_argument("--shapes", required=True, metavar="FILE")
    parser.add_argument("--out", required=True, metavar="FILE")
    return parser


def _export(options: argparse.Namespace) -> None:
    inputs = (getattr(options, name, None) for name in ("shapes", "model", "heuristic"))
    shared.refuse_overwriting(options.out, filter(None, inputs))
    write_text(options.out, options.render(options, get_device(options.device)))
    log.info("wrote %s%s", options.out, options.summary)


def _picks(options: argparse.Namespace, device: Device, kernel: str) -> dict[Problem, Config]:
    from ..formats.shapes import read_shapes

    picks = {
        problem: rank(problem, device, top=1, kernel=kernel, model=options.model, heuristic=options.heuristic)[0]
        for problem in read_shapes(options.shapes, device)
    }
    sources = Counter(pick.source for pick in picks.values())
    options.summary = ": " + ", ".join(f"{count} picks from the {source}" for source, count in sources.items())
    return {problem: pick.config for problem, pick in picks.items()}


def _iree(options: argparse.Namespace, device: Device) -> str:
    """A tuning spec, for iree-compile --iree-codegen-tuning-spec-path."""
    from ..formats.iree_spec import tuning_spec

    return tuning_spec(_picks(options, device, "iree"), device)


def _rocmlir(options: argparse.Namespace, device: Device) -> str:
    """A rocMLIR tuning database. Checked against its source only."""
    from ..formats.command_lines import problem_string, read_command_lines
    from ..formats.rocmlir import tuning_database
    from ..formats.shapes import has_command_lines

    picks = _picks(options, device, "rocmlir")
    entries = [(problem, problem_string(problem)) for problem in picks]
    if has_command_lines(options.shapes):  # the database is keyed by text, so rocMLIR's own strings are kept
        entries = [
            (problem, problem_string(problem) if "MIOpenDriver" in line else " ".join(line.split()))
            for problem, line in read_command_lines(options.shapes, device)
        ]
    return tuning_database(((text, p, picks[p]) for p, text in entries), device, options.perf_config_version)
