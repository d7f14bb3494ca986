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

from ..columns import flag, table_rows, usual_problem
from ..config import FIELDS, Config
from ..device import Device, known_devices
from ..devices import get_device
from ..errors import InputError, missing_extra
from ..families import LAUNCHABLE
from ..families.auto import Auto
from ..families.inductor import Inductor
from ..families.ours import runner
from ..families.resources import Usage
from ..families.table import UsersTable
from ..families.tiling import MEMORY_LATENCY_US
from ..families.tma import Tma
from ..families.vendor import VENDOR
from ..family import Family
from ..limits import all_of
from ..model.file import opened
from ..model.finding import shipped_folder
from ..model.model import Model
from ..problem import Problem
from ..ranking import Prediction, choose_family, limits_on, make_query, rank
from . import options as shared
from .explain import quantities, removed
from .output import add_format, print_rows, print_verdict
from .shapes import answered, as_run, read_shapes

log = logging.getLogger(__name__)
WORTH_PROCESSES = 20_000  # problems; each process takes a second to start
_EXPLAINED = ("waves", "last_wave_fill", "padding", "occupancy", "k_steps", "overlap_us")
_USUAL = {"num_warps": 4, "num_stages": 2, "split_k": 1}
_MEANINGS = {
    "block_m": "the tile's rows",
    "block_n": "its columns",
    "block_k": "its step along K",
    "num_warps": "warps or waves in a workgroup",
    "num_stages": "of the pipeline",
    "split_k": "slices that K is cut into",
}
_LEGEND = (
    "efficiency: predicted, as a share of the first pick's speed. padding: work done over work needed. "
    "occupancy: workgroups that fit on one SM or CU, estimated. overlap_us: compute that hides each load."
)


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "predict", predict)
    shared.add_device(parser)
    parser.add_argument(
        "--shapes", metavar="FILE", help=f"{shared.SHAPES_HELP}. A problem's flags then give what it does not state"
    )
    parser.add_argument("--top", type=shared.count, metavar="N", help="configs for each problem (default: 1)")
    parser.add_argument("--explain", action="store_true", help="show the best five, and what decided among them")
    add_format(parser)
    shared.add_problem(parser)
    who = parser.add_argument_group("who picks")
    shared.add_kernel(who)
    shared.add_picker(who)
    among = parser.add_argument_group("among which configs")
    shared.add_where(among)
    among.add_argument("--candidates", metavar="FILE", help="a table of the only configs to rank")
    among.add_argument(
        "--max-configs", type=shared.count, metavar="N", help="only the model's N most useful, to bound the compiles"
    )

    parser = shared.add_command(commands, "check", check_config)
    shared.add_device(parser)
    shared.add_kernel(parser)
    parser.add_argument("--model", metavar="FILE", help="a model, which brings its kernel, its knobs and its --where")
    shared.add_where(parser)
    parser.add_argument(
        "--compile", action="store_true", help="ask Triton or IREE for registers, spills and shared bytes"
    )
    config = parser.add_argument_group("the config")
    for name in FIELDS:
        default = f" (default: {_USUAL[name]})" if name in _USUAL else ""
        config.add_argument(flag(name), type=int, metavar="N", help=_MEANINGS[name] + default)
    config.add_argument(
        "--knob", action="append", default=[], metavar="NAME=VALUE", help="one of the kernel's own knobs"
    )
    shared.add_problem(parser)

    parser = shared.add_command(commands, "devices", devices)
    parser.add_argument("name", nargs="?", help="show all facts of one device")
    add_format(parser)


def _problems(options: argparse.Namespace, device: Device, family: Family) -> list[Problem]:
    if options.shapes is None:
        return as_run([shared.read_problem(options, family)], family, device)
    return [problem for problem, _ in read_shapes(options, device, family)]


def _on_all_cores(ranker: Callable[[Problem], Any], problems: list[Problem]) -> list[Any]:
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
    family = choose_family(options.kernel, model)
    problems = _problems(options, device, family)
    how = {name: getattr(options, name) for name in ("kernel", "model", "heuristic", "max_configs", "where")}
    if options.candidates:
        from ..data.picks import read_candidates

        how["candidates"] = read_candidates(options.candidates, family)
    ranker = partial(rank, device=device, top=options.top or (5 if options.explain else 1), **how)
    answers = answered(problems, ranker, _on_all_cores)
    problems = [problem for problem, _ in answers]
    rows, removals, notes = [], [], Counter[str]()
    described: list[dict[str, Any]]
    described = [{"problem": str(one)} for one in problems] if options.format == "table" else table_rows(problems)
    for (problem, picks), columns in zip(answers, described):
        rows += [_row(columns, place, pick, family, options.format) for place, pick in enumerate(picks, 1)]
        if options.explain:
            query = make_query(problem, device, options.kernel, model, options.where)
            for row, pick in zip(rows[-len(picks) :], picks):
                value = quantities(query, pick.config)
                row["efficiency"] = pick.efficiency and round(pick.efficiency, 3)
                row |= {name: round(value[name], 2) for name in _EXPLAINED if value}
            removals.append(f"{problem}: {removed(query)}")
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


def _row(columns: Mapping[str, Any], place: int, pick: Prediction, family: Family, style: str) -> dict[str, Any]:
    """`columns` are the problem's."""
    config: dict[str, Any] = pick.config.as_dict()
    if family.name == Auto.name:  # the vendor's library chooses its own tile
        own = {name: None if pick.config == VENDOR else config.get(name, 0) for name in (*FIELDS, *Tma.knobs)}
        config = {"runs": runner(pick.config), **own}
    elif isinstance(family, Inductor):
        names = FIELDS[:5] if family.name == Inductor.name else (*FIELDS, "persistent", "patch_h", "patch_w")
        config = {"runs": family.runner(pick.config)} | {name: config.get(name) for name in names}
    elif isinstance(family, UsersTable):
        config = {name: config.get(name) for name in family.knobs}
    about = {"source": pick.source} | ({"model": pick.model} if style == "table" else {})
    if style == "json":
        about |= {name: getattr(pick, name) for name in ("device", "reason", "extrapolated", "efficiency", "model")}

    def beside_theirs(ours: dict[str, Any]) -> dict[str, Any]:
        return {f"pick_{name}" if name in columns or name in config else name: value for name, value in ours.items()}

    return {**columns, **beside_theirs({"rank": place}), **config, **beside_theirs(about)}


def check_config(options: argparse.Namespace) -> int:
    """Hold a config against the hard limits. Exits 1 if it breaks one."""
    device, model = get_device(options.device), opened(options.model)
    family = choose_family(options.kernel, model)
    problem, config = _problem_to_check(options, family, model), _config_to_check(options, family)
    query = make_query(problem, device, options.kernel, model, options.where)
    checks = limits_on(query, model, config)
    usage = _compile(family.name, problem, config, device) if options.compile else None
    lines = [f"{config} for {problem} on {device}"]
    lines += [f"{'ok      ' if one.passed else 'REJECTED'}  {one}" for one in checks]
    if (config.num_stages or 0) > 1 and (value := quantities(query, config)):
        lines.append(_overlap(value))
    if usage is not None:
        lines.append(
            f"compiled: {usage.registers} registers, {usage.spills} spilled, {usage.shared_bytes:,} shared bytes"
        )
    print_verdict("\n".join(lines))
    overflows = usage is not None and usage.shared_bytes > device.shared_bytes
    return int(overflows or not all(one.passed for one in checks))


def _problem_to_check(options: argparse.Namespace, family: Family, model: Model | None) -> Any:
    """Our limits depend on sizes only through their alignment, so without sizes any problem serves."""
    if options.column or shared.problem_options(options).keys() - {"dtype", "trans_a", "trans_b"}:
        return shared.read_problem(options, family)
    given = next(iter(model.measured), None) if model else None
    problem = given or usual_problem({"m": 4096, "n": 4096, "k": 4096} | shared.problem_options(options))
    if where := all_of([model.header.where if model else None, options.where]):
        read = set(where.reads([*family.problem_values(problem), *family.config_defaults()]).values())
        if sizes := read - {*family.config_defaults(), *(() if given else ("dtype", "trans_a", "trans_b"))}:
            raise InputError(f"where reads {min(sizes)}, so give a problem too")
    return problem


def _config_to_check(options: argparse.Namespace, family: Family) -> Config:
    fields = {name: value for name in FIELDS if (value := getattr(options, name)) is not None}
    values = fields | shared.settings("--knob", options.knob)
    if isinstance(family, UsersTable):
        values = {(family.names or {}).get(name, name): value for name, value in values.items()}
        if missing := [name for name in family.needed_knobs if name not in values]:
            raise InputError(f"a config of the {family.name} kernel needs --knob {missing[0]}=VALUE")
        return family.config(values)
    if missing := [flag(name) for name in FIELDS[:3] if name not in values]:
        raise InputError(f"a config needs {', '.join(missing)}")
    return family.config(_USUAL | values)


def _overlap(value: Mapping[str, float]) -> str:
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
        compiler = import_module("predictor.gpu.kernels.cross_compile")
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
