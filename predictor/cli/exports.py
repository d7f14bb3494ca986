"""Commands that turn a workload's shapes into something for another tool: export and tune-next."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ..config import Config
from ..device import Device
from ..devices import get_device
from ..family import get_family
from ..files import read_bytes, write_text
from ..model.file import load_model
from ..model.finding import models_for
from ..problem import BACKWARD_WEIGHTS, Problem
from ..ranking import rank
from . import moe
from . import options as shared
from .out import add_out, is_sealed, needs_force, refusal, sealed
from .output import add_format, print_rows
from .shapes import answered, read_shapes

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    formats = commands.add_parser("export", help="Write predicted configs for another tool.")
    exporters = formats.add_subparsers(title="formats", required=True, metavar="FORMAT")

    moe.add_exporters(exporters)

    parser = _add_exporter(exporters, "iree", _iree, comment="// {}")
    shared.add_shapes(parser)
    shared.add_picker(parser)

    parser = _add_exporter(exporters, "rocmlir", _rocmlir, comment="# {}")
    shared.add_shapes(parser)
    shared.add_picker(parser)
    parser.add_argument(
        "--perf-config-version", type=int, choices=(2, 3, 4), default=4, help="that your rocMLIR reads (default: 4)"
    )
    parser.add_argument(
        "--chiplets", type=shared.count, metavar="N", help="write this column too, which older rocMLIRs refuse"
    )

    parser = _add_exporter(exporters, "hipblaslt", _hipblaslt)
    _add_library(parser)
    parser.add_argument(
        "--git-version", metavar="TEXT", help="the build's revision (default: from its hipblaslt-version.h)"
    )

    parser = _add_exporter(exporters, "miopen", _miopen)
    _add_library(parser, "/opt/rocm/share/miopen/db", "MIOpen's own perf-db")

    parser = _add_exporter(exporters, "c", _c, comment="/* {} */")
    shared.add_model(parser)
    parser.add_argument("--op", choices=("gemm", "conv2d"), help="only this one of the shipped models")

    parser = shared.add_command(commands, "tune-next", tune_next)
    shared.add_device(parser)
    _add_library(parser)
    shared.add_scales(parser)
    parser.add_argument("--top", type=shared.count, default=50, metavar="N", help="sizes to list (default: 50)")
    add_format(parser)


def _add_exporter(exporters: Any, name: str, render: Any, comment: str | None = None) -> argparse.ArgumentParser:
    """`comment` is the format's syntax for one. Without any, `_export` compares the old file with the new."""
    parser, seal = shared.add_command(exporters, name, render), comment and (f"export {name}", comment)
    parser.set_defaults(run=_export, render=render, seal=seal)
    shared.add_device(parser)
    shared.add_where(parser)
    add_out(parser, lambda _, out: not seal or is_sealed(out, *seal), "FILE", "the file to write")
    return parser


def _add_library(
    parser: argparse.ArgumentParser, default: str = "/opt/rocm/lib/hipblaslt/library", what: str = "hipBLASLt's tables"
) -> None:
    shared.add_shapes(parser)
    shared.add_model(parser)
    parser.add_argument(
        "--library", default=default, metavar="PATH", help=f"{what}: a file or folder (default: {default})"
    )


def _export(options: argparse.Namespace) -> None:
    text, note = options.render(options, get_device(options.device))
    if options.seal:
        text = sealed(text, *options.seal)
    elif needs_force(options, out := Path(options.out)) and _has_other_lines(out, text):
        raise refusal(out)
    write_text(options.out, text)
    log.info("wrote %s: %s", options.out, note)


def _has_other_lines(out: Path, text: str) -> bool:
    return not set(read_bytes(out).splitlines()) <= set(text.encode().splitlines())


def _shapes(options: argparse.Namespace, device: Device, kernel: str) -> list[Any]:
    return [problem for problem, _ in read_shapes(options, device, get_family(kernel))]


def _picks(
    problems: Iterable[Problem], options: argparse.Namespace, device: Device, kernel: str
) -> tuple[dict[Problem, Config], str]:
    how = {name: getattr(options, name) for name in ("model", "heuristic", "where")}
    picks = dict(answered(dict.fromkeys(problems), lambda one: rank(one, device, top=1, kernel=kernel, **how)[0]))
    sources = Counter(pick.source for pick in picks.values())
    note = ", ".join(f"{count} picks from the {source}" for source, count in sources.items())
    return {problem: pick.config for problem, pick in picks.items()}, note


def _runnable(options: argparse.Namespace, device: Device, kernel: str) -> list[Any]:
    """The shapes, for a tool that takes one op."""
    problems = _shapes(options, device, kernel)
    return [problem for problem, _ in answered(problems, lambda one: get_family(kernel).require(one, device))]


def _iree(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A tuning spec, for iree-compile --iree-codegen-tuning-spec-path."""
    from ..formats.iree.spec import tuning_spec

    picks, note = _picks(_shapes(options, device, "iree"), options, device, "iree")
    if any(problem.direction == BACKWARD_WEIGHTS for problem in picks):
        note += ". A backward_weights conv keeps IREE's own pick if split reduction, which BOO turns on, cuts its K"
    return tuning_spec(picks, device), note


def _rocmlir(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A rocMLIR tuning database. Checked against its source only."""
    from ..formats.rocmlir import arch_names, tuning_database

    lines = read_shapes(options, device, get_family("rocmlir"))
    picks, note = _picks((problem for problem, _ in lines), options, device, "rocmlir")
    archs = arch_names(options.device, device)
    text = tuning_database(picks, lines, archs, device, options.chiplets, options.perf_config_version)
    return text, f"{note}. The format is checked against rocMLIR's source only"


def _hipblaslt(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A file for HIPBLASLT_TUNING_OVERRIDE_FILE. Checked against hipBLASLt's source only."""
    from ..families.hipblaslt.library import read_tables
    from ..formats.hipblaslt.override import choose_solutions, git_version, override_file

    problems, tables = dict.fromkeys(_runnable(options, device, "hipblaslt")), read_tables([options.library], device)
    version = git_version(options.library) if options.git_version is None else options.git_version
    chosen = dict(answered(problems, lambda one: choose_solutions(tables, one, device, options.model, options.where)))
    rows = [(problem, solution) for problem, solutions in chosen.items() for solution in solutions]
    far = sum(rank(p, device, top=1, kernel="hipblaslt", model=options.model)[0].extrapolated for p in chosen)
    note = f"{len(rows)} rows for {len(chosen)} problems, {far} of them extrapolated"
    return override_file(rows, device, version), f"{note}. The format is checked against hipBLASLt's source only"


def _miopen(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A user's perf-db, a .udb.txt file. Checked against MIOpen's source only."""
    from ..formats.miopen.database import read_winners, solution_chooser, user_database

    convs = dict.fromkeys(_runnable(options, device, "miopen"))
    choose = solution_chooser(read_winners([options.library], device), device, options.model, options.where)
    text = user_database(dict(answered(convs, choose)))
    return text, f"{len(text.splitlines())} entries. The format is checked against MIOpen's source only"


def _c(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """One C header with no dependencies, distilled from the models."""
    from ..formats.c.header import c_header

    ops = [options.op] if options.op else ["gemm", "conv2d"]
    nearest = [found.model for op in ops for found in islice(models_for(device, "triton", op), 1)]
    of_timings = [model for model in nearest if not model.header.winners_only]
    text = c_header(
        [load_model(options.model)] if options.model else of_timings, device, where=options.where, progress=True
    )
    return text, f"{len(text) / 1000:.0f} KB"


def tune_next(options: argparse.Namespace) -> None:
    """List the sizes of a workload that are most worth adding to hipBLASLt's grid."""
    from ..families.hipblaslt.library import read_tables
    from ..formats.hipblaslt.gaps import grid_gaps

    device = get_device(options.device)
    problems = _runnable(options, device, "hipblaslt")
    gaps = grid_gaps(read_tables([options.library], device), problems, device, options.model, options.scales)
    log.info("%d of %d sizes are worth tuning; M and N are hipBLASLt's, column-major", len(gaps), len(set(problems)))
    print_rows(gaps[: options.top], options.format)
