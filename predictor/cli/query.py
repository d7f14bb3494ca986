"""Commands that answer at once: predict, check and devices."""

import argparse
import logging
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from importlib import import_module
from typing import Any

from ..columns import table_rows
from ..config import FIELDS, VENDOR, Config
from ..device import Device, get_device, known_devices
from ..errors import InputError, missing_extra
from ..kernels import LAUNCHABLE, get_kernel
from ..kernels.auto import Auto, runner
from ..kernels.inductor import Inductor, template_name
from ..kernels.tiling import MEMORY_LATENCY_US
from ..kernels.tma import Tma
from ..limits import Usage
from ..model.file import opened
from ..model.finding import shipped_folder
from ..problem import Problem
from ..ranking import Prediction, check, choose_kernel, rank
from . import options as shared
from .explain import quantities, removed
from .output import add_format, print_rows, print_verdict

log = logging.getLogger(__name__)
WORTH_PROCESSES = 20_000  # problems; each process takes a second to start
_EXPLAINED = ("waves", "last_wave_fill", "padding", "occupancy", "k_steps", "overlap_us")
_LEGEND = (
    "efficiency: predicted, as a share of the first pick's speed. padding: work done over work needed. "
    "occupancy: workgroups that fit on one unit, estimated. overlap_us: compute that hides each load."
)


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "predict", predict)
    shared.add_device(parser)
    shared.add_kernel(parser)
    shared.add_picker(parser)
    parser.add_argument("--top", type=shared.count, help="configs for each problem (default: 1)")
    parser.add_argument("--max-configs", type=shared.count, metavar="N", help="hold the model to its N most useful")
    parser.add_argument("--explain", action="store_true", help="show the leaders, and what decided among them")
    parser.add_argument("--shapes", metavar="FILE", help="a table of problems or a program's log; - is standard input")
    add_format(parser)
    shared.add_problem(parser)

    parser = shared.add_command(commands, "check", check_config)
    shared.add_device(parser)
    shared.add_kernel(parser)
    for name, default in zip(FIELDS, (None, None, None, 4, 2, 1)):
        parser.add_argument(shared.flag(name), type=int, default=default, required=default is None, metavar="N")
    parser.add_argument("--knob", action="append", default=[], metavar="NAME=N", help="one of the kernel's own knobs")
    parser.add_argument(
        "--compile", action="store_true", help="ask Triton or IREE for registers, spills and shared bytes"
    )
    shared.add_problem(parser)

    parser = shared.add_command(commands, "devices", devices)
    parser.add_argument("name", nargs="?", help="show all facts of one device")
    add_format(parser)


def _problems(options: argparse.Namespace, device: Device) -> list[Problem]:
    if options.shapes is None:
        return [shared.read_problem(options)]
    if given := shared.problem_options(options):
        raise InputError(f"{shared.flag(min(given))} describes one problem: with --shapes, make it a column")
    from ..formats.shapes import read_shapes

    return read_shapes(options.shapes, device)


def _rank(problem: Problem, **how: Any) -> list[Prediction]:
    try:
        return rank(problem, **how)
    except InputError as error:
        raise InputError(f"{problem}: {error}") from None


def _on_all_cores(ranker: Callable[[Problem], list[Prediction]], problems: list[Problem]) -> list[list[Prediction]]:
    if len(problems) < WORTH_PROCESSES:
        return list(map(ranker, problems))
    from joblib import Parallel, delayed

    chunks = (problems[start : start + 2000] for start in range(0, len(problems), 2000))
    return [
        picks for part in Parallel(n_jobs=-1)(delayed(list)(map(ranker, chunk)) for chunk in chunks) for picks in part
    ]


def predict(options: argparse.Namespace) -> None:
    """Predict configs for one problem or a shapes file."""
    device, model = get_device(options.device), opened(options.model)
    problems, kernel = _problems(options, device), choose_kernel(options.kernel, model)
    how = {name: getattr(options, name) for name in ("kernel", "model", "heuristic", "max_configs")}
    ranker = partial(_rank, device=device, top=options.top or (5 if options.explain else 1), **how)
    rows, removals, notes = [], [], Counter[str]()
    described: list[dict[str, Any]]
    described = [{"problem": str(one)} for one in problems] if options.format == "table" else table_rows(problems)
    for problem, columns, picks in zip(problems, described, _on_all_cores(ranker, problems)):
        rows += [_row(columns, place, pick, kernel.name, options.format) for place, pick in enumerate(picks, 1)]
        if options.explain:
            for row, pick in zip(rows[-len(picks) :], picks):
                value = quantities(problem, device, kernel, pick.config)
                row["efficiency"] = pick.efficiency and round(pick.efficiency, 3)
                row |= {name: None if pick.config == VENDOR else round(value[name], 2) for name in _EXPLAINED}
            removals.append(f"{problem}: {removed(problem, device, kernel, model)}")
        if picks[0].reason and not options.heuristic:
            notes[f"{'extrapolated' if picks[0].extrapolated else picks[0].source}: {picks[0].reason}"] += 1
        if picks[0].model and picks[0].model != "given" and not picks[0].model.startswith("shipped"):
            notes[f"model: {picks[0].model}"] += 1
    shared.announce_device(options.device)
    for note, times in notes.most_common(10):
        log.warning("%s%s", note, f" ({times:,} of {len(problems):,} problems)" if options.shapes else "")
    print_rows(rows, options.format)
    if options.explain:
        print(*removals, _LEGEND, sep="\n", file=sys.stdout if options.format == "table" else sys.stderr)


def _row(problem_columns: Mapping[str, Any], place: int, pick: Prediction, kernel: str, style: str) -> dict[str, Any]:
    row = {**problem_columns, "rank": place}
    config: dict[str, Any] = pick.config.as_dict()
    if kernel == Auto.name:  # the vendor's library chooses its own tile
        row["runs"] = runner(pick.config)
        config = {name: None if pick.config == VENDOR else config.get(name, 0) for name in (*FIELDS, *Tma.knobs)}
    elif kernel == Inductor.name:
        row["runs"] = template_name(pick.config)
        config = {name: None if pick.config == VENDOR else config[name] for name in FIELDS if name != "split_k"}
    row |= config | {"source": pick.source}
    if style == "table":
        row["model"] = pick.model
    if style == "json":
        row |= {name: getattr(pick, name) for name in ("device", "reason", "extrapolated", "efficiency", "model")}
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
    kernel = options.kernel or "triton"
    checks = check(problem, config, device, kernel=kernel)
    usage = _compile(kernel, problem, config, device) if options.compile else None
    lines = [f"{config} for {problem} on {device}"]
    lines += [f"{'ok      ' if one.passed else 'REJECTED'}  {one}" for one in checks]
    if (config.num_stages or 0) > 1:
        lines.append(_overlap(kernel, problem, config, device))
    if usage is not None:
        lines.append(
            f"compiled: {usage.registers} registers, {usage.spills} spilled, {usage.shared_bytes:,} shared bytes"
        )
    print_verdict("\n".join(lines))
    overflows = usage is not None and usage.shared_bytes > device.shared_bytes
    return int(overflows or not all(one.passed for one in checks))


def _overlap(kernel: str, problem: Problem, config: Config, device: Device) -> str:
    value = quantities(problem, device, get_kernel(kernel), config)
    return (
        f"overlap: each load is hidden behind {value['overlap_iterations']:g} iterations of compute, "
        f"{value['overlap_us']:.2f} us at the peak rate, against an assumed latency of {MEMORY_LATENCY_US} us"
    )


def _compile(kernel: str, problem: Problem, config: Config, device: Device) -> Usage:
    if kernel == "iree":
        return import_module("predictor.formats.iree.compiler").usage(problem, config, device)
    if kernel not in LAUNCHABLE:
        raise InputError(f"--compile works for the kernels {', '.join(LAUNCHABLE)} and iree")
    if config == VENDOR:
        raise InputError("the vendor library has nothing to compile")
    try:
        compiler = import_module("predictor.gpu.cross_compile")
    except ModuleNotFoundError as error:
        raise missing_extra("--compile", error.name, "gpu") from None
    return compiler.usage(problem, config, device, kernel)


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
