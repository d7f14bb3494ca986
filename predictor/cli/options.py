"""Options that several commands share."""

import argparse
import logging
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from .. import dtypes
from ..columns import COLUMN_TYPES, OPERANDS, flag, usual_problem
from ..device import Device
from ..devices import get_device
from ..errors import InputError
from ..families.hipblaslt.problem_type import SCALES
from ..families.seeds.table import table_names
from ..family import BUILT_IN, Family
from ..frozen import Value, value_of
from ..problem import DIRECTIONS, PER_AXIS, Conv2d, Gemm

log = logging.getLogger(__name__)
Group = Any  # a parser, or a group of its options. argparse has no public name for that
SHIPPED = "shipped"  # in the place of a model's file
SHAPES_HELP = "a table of problems or a program's log; - is standard input"
_MEANINGS = {
    "m": "the rows of a GEMM's output",
    "n": "its columns",
    "k": "the length of its sums",
    "dtype": "of the inputs: bf16 (the default), f16, f32, tf32, i8 or fp8",
    "batch": "GEMMs in a batch, or a conv's images (default: 1)",
    "trans_a": "A is stored [K, M]",
    "trans_b": "B is stored [N, K], as in nn.Linear",
    "out_dtype": "of the output (default: the inputs', bf16 for fp8, i32 for i8)",
    "in_h": "the height of a conv's input",
    "in_w": "its width",
    "in_channels": "its channels, over all groups",
    "out_channels": "the filters, over all groups",
    "filter_h": "a filter's height",
    "filter_w": "a filter's width",
    "stride": "of the filter over the input (default: 1)",
    "pad_h": "rows of padding above, and as many below (default: 0)",
    "pad_w": "columns of padding on each side (default: 0)",
    "dilation": "from one tap of the filter to the next (default: 1)",
    "groups": "of channels (default: 1)",
    "layout": "nhwc (the default) or nchw",
    "direction": f"one of {', '.join(DIRECTIONS)} (default: forward)",
} | {f"{name}_{axis[0]}": f"the {name} along the {axis} alone" for name in PER_AXIS for axis in ("height", "width")}


def add_command(commands: Any, name: str, run: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_device(parser: Group, required: bool = True) -> None:
    what = "the GPU: a product such as h100, a driver's name for it, an arch, a .toml file, or auto for the one at hand"
    parser.add_argument("--device", required=required, metavar="GPU", help=what)


def add_kernel(parser: Group) -> None:
    what = f"who runs the configs: {', '.join(BUILT_IN)}, or a name of your own (default: the file's, else triton)"
    parser.add_argument("--kernel", metavar="NAME", help=what)


def add_model(parser: Group) -> None:
    def file_or_none(text: str) -> str | None:
        return None if text == SHIPPED else text

    what = f"a model file, or {SHIPPED}, which is the default"
    parser.add_argument("--model", type=file_or_none, metavar="FILE", help=what)


def add_scales(parser: Group) -> None:
    parser.add_argument("--scales", choices=SCALES, help="how A and B are scaled (default: tensor for fp8, else none)")


def add_picker(parser: Group) -> None:
    who = parser.add_mutually_exclusive_group()
    add_model(who)
    who.add_argument(
        "--heuristic",
        metavar="NAME",
        help=f"ask no model, but seeds (the default heuristic), one of the seed tables {', '.join(table_names())}, "
        "a .toml seed table, or hipBLASLt's library",
    )


def add_where(parser: Group) -> None:
    parser.add_argument(
        "--where", metavar="EXPR", help='a hard limit of yours, such as "split_k == 1 and block_k <= 128"'
    )


def add_operands(parser: argparse.ArgumentParser) -> None:
    _add_columns(parser.add_argument_group("for files that do not state these"), OPERANDS)


def add_shapes(parser: argparse.ArgumentParser, required: bool = True, within: Group = None) -> None:
    """`within` is a group of the parser's."""
    (within or parser).add_argument("--shapes", required=required, metavar="FILE", help=SHAPES_HELP)
    _add_problem_columns(parser, "{}, where the shapes file does not state it")


def add_problem(parser: argparse.ArgumentParser) -> None:
    _add_problem_columns(parser, "{}").add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a further column of your own table's problems",
    )


def _add_problem_columns(parser: argparse.ArgumentParser, title: str) -> Group:
    """In three groups, of which the one for any problem is returned."""
    of_gemm, of_conv = ([field.name for field in fields(kind)] for kind in (Gemm, Conv2d))
    of_any = parser.add_argument_group(title.format("any problem"))
    _add_columns(of_any, [name for name in of_gemm if name in of_conv])
    _add_columns(parser.add_argument_group(title.format("a GEMM")), [name for name in of_gemm if name not in of_conv])
    _add_columns(parser.add_argument_group(title.format("a conv")), [one for one in COLUMN_TYPES if one not in of_gemm])
    return of_any


def _add_columns(group: Group, columns: Iterable[str]) -> None:
    for name in columns:
        kind, what = COLUMN_TYPES[name], _MEANINGS[name]
        if kind is bool:
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=what)
        else:
            names = [flag(name), f"-{name}"] if len(name) == 1 else [flag(name)]
            group.add_argument(*names, type=kind, metavar="N" if kind is int else "NAME", help=what)


def problem_options(options: argparse.Namespace) -> dict[str, Any]:
    """With `fp8` as the device's own kind."""
    given = {name: value for name in COLUMN_TYPES if (value := getattr(options, name, None)) is not None}
    for name in ("dtype", "out_dtype"):
        if options.device and dtypes.is_dtype(given.get(name)):
            given[name] = dtypes.meant_on(given[name], get_device(options.device))
    return given


def read_problem(options: argparse.Namespace, family: Family) -> Any:
    further = settings("--column", options.column)
    if not further and not family.problem_columns():
        return usual_problem(problem_options(options), flag)
    if (missing := [name for name in family.problem_columns() if name not in further]) and family.name not in BUILT_IN:
        raise InputError(f"a problem of the {family.name} kernel needs --column {missing[0]}=VALUE")
    return family.problem(problem_options(options) | further)


def settings(option: str, given: list[str]) -> dict[str, Value]:
    """From NAME=VALUE, with each value read as a table's cell is."""
    if bad := [one for one in given if "=" not in one]:
        raise InputError(f"write {option} as NAME=VALUE, not {bad[0]!r}")
    return {name.strip(): value_of(name, value.strip()) for name, _, value in (one.partition("=") for one in given)}


def announce_device(name: str) -> Device:
    """Resolve a device, and say to what if that is not obvious."""
    device = get_device(name)
    if device.name != name:
        log.info("device: %s is taken as %s", name, device)
    return device
