"""Commands that turn a workload's shapes into something for another tool: export and tune-next."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from ..config import Config
from ..device import Device
from ..devices import get_device
from ..errors import InputError
from ..files import read_bytes, write_text
from ..model.file import load_model
from ..model.finding import models_for
from ..problem import BACKWARD_WEIGHTS, Conv2d, Gemm, Problem
from ..ranking import rank
from . import options as shared
from .out import add_out, is_sealed, needs_force, refusal, sealed
from .output import add_format, print_rows

OneOp = TypeVar("OneOp", Gemm, Conv2d)
log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    formats = commands.add_parser("export", help="Write predicted configs for another tool.")
    exporters = formats.add_subparsers(required=True, metavar="FORMAT")

    parser = _add_exporter(exporters, "iree", _iree, comment="// {}")
    _add_shapes(parser)
    shared.add_picker(parser)

    parser = _add_exporter(exporters, "rocmlir", _rocmlir, comment="# {}")
    _add_shapes(parser)
    shared.add_picker(parser)
    parser.add_argument("--perf-config-version", type=int, choices=(2, 3, 4), default=4)
    parser.add_argument("--chiplets", type=shared.count, help="write this column too, which older rocMLIRs refuse")

    parser = _add_exporter(exporters, "hipblaslt", _hipblaslt)
    _add_library(parser)
    parser.add_argument("--git-version", help="the build's revision (default: from its hipblaslt-version.h)")

    parser = _add_exporter(exporters, "miopen", _miopen)
    _add_library(parser, "/opt/rocm/share/miopen/db", "MIOpen's own perf-db")

    parser = _add_exporter(exporters, "c", _c, comment="/* {} */")
    shared.add_model(parser)
    parser.add_argument("--op", choices=("gemm", "conv2d"), help="only this one of the shipped models")

    parser = shared.add_command(commands, "tune-next", tune_next)
    shared.add_device(parser)
    _add_library(parser)
    shared.add_scales(parser)
    parser.add_argument("--top", type=shared.count, default=50)
    add_format(parser)


def _add_exporter(exporters: Any, name: str, render: Any, comment: str | None = None) -> argparse.ArgumentParser:
    """`comment` is the format's syntax for one. Without any, `_export` compares the old file with the new."""
    parser, seal = shared.add_command(exporters, name, render), comment and (f"export {name}", comment)
    parser.set_defaults(run=_export, render=render, seal=seal)
    shared.add_device(parser)
    shared.add_where(parser)
    add_out(parser, lambda _, out: not seal or is_sealed(out, *seal), "FILE", "the file to write")
    return parser


def _add_shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shapes", required=True, metavar="FILE")


def _add_library(
    parser: argparse.ArgumentParser, default: str = "/opt/rocm/lib/hipblaslt/library", what: str = "hipBLASLt's tables"
) -> None:
    _add_shapes(parser)
    shared.add_model(parser)
    parser.add_argument("--library", default=default, help=f"{what}: a file or folder (default: {default})")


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


def _picks(
    problems: Iterable[Problem], options: argparse.Namespace, device: Device, kernel: str
) -> tuple[dict[Problem, Config], str]:
    picks = {
        problem: rank(
            problem, device, top=1, kernel=kernel, model=options.model, heuristic=options.heuristic, where=options.where
        )[0]
        for problem in problems
    }
    sources = Counter(pick.source for pick in picks.values())
    note = ", ".join(f"{count} picks from the {source}" for source, count in sources.items())
    return {problem: pick.config for problem, pick in picks.items()}, note


def _only(kind: type[OneOp], options: argparse.Namespace, device: Device, otherwise: str) -> list[OneOp]:
    """The shapes, for a tool that takes one op. `otherwise` says what else the file has."""
    from ..formats.shapes import read_shapes

    problems = read_shapes(options.shapes, device)
    if len(taken := [problem for problem in problems if isinstance(problem, kind)]) < len(problems):
        raise InputError(f"{options.shapes} has {otherwise}")
    return taken


def _gemms(options: argparse.Namespace, device: Device) -> list[Gemm]:
    return _only(Gemm, options, device, "convs, and hipBLASLt runs only GEMMs")


def _iree(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A tuning spec, for iree-compile --iree-codegen-tuning-spec-path."""
    from ..formats.iree.spec import tuning_spec
    from ..formats.shapes import read_shapes

    picks, note = _picks(read_shapes(options.shapes, device), options, device, "iree")
    if any(problem.direction == BACKWARD_WEIGHTS for problem in picks):
        note += ". A backward_weights conv keeps IREE's own pick if split reduction, which BOO turns on, cuts its K"
    return tuning_spec(picks, device), note


def _rocmlir(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A rocMLIR tuning database. Checked against its source only."""
    from ..formats.rocmlir import arch_names, tuning_database
    from ..formats.shapes import read_shapes_as_written

    lines = read_shapes_as_written(options.shapes, device)
    picks, note = _picks((problem for problem, _ in lines), options, device, "rocmlir")
    archs = arch_names(options.device, device)
    text = tuning_database(picks, lines, archs, device, options.chiplets, options.perf_config_version)
    return text, f"{note}. The format is checked against rocMLIR's source only"


def _hipblaslt(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A file for HIPBLASLT_TUNING_OVERRIDE_FILE. Checked against hipBLASLt's source only."""
    from ..families.hipblaslt.library import read_tables
    from ..formats.hipblaslt.override import choose_solutions, git_version, override_file

    problems, tables = dict.fromkeys(_gemms(options, device)), read_tables([options.library], device)
    version = git_version(options.library) if options.git_version is None else options.git_version
    rows = [
        (p, solution)
        for p in problems
        for solution in choose_solutions(tables, p, device, options.model, options.where)
    ]
    far = sum(rank(p, device, top=1, kernel="hipblaslt", model=options.model)[0].extrapolated for p in problems)
    note = f"{len(rows)} rows for {len(problems)} problems, {far} of them extrapolated"
    return override_file(rows, device, version), f"{note}. The format is checked against hipBLASLt's source only"


def _miopen(options: argparse.Namespace, device: Device) -> tuple[str, str]:
    """A user's perf-db, a .udb.txt file. Checked against MIOpen's source only."""
    from ..formats.miopen.database import read_winners, user_database

    convs = dict.fromkeys(_only(Conv2d, options, device, "GEMMs, and MIOpen's perf-db holds only convs"))
    text = user_database(convs, read_winners([options.library], device), device, options.model, options.where)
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
    problems = _gemms(options, device)
    gaps = grid_gaps(read_tables([options.library], device), problems, device, options.model, options.scales)
    log.info("%d of %d sizes are worth tuning; M and N are hipBLASLt's, column-major", len(gaps), len(set(problems)))
    print_rows(gaps[: options.top], options.format)
