"""Options that several commands share."""

import argparse
import logging
from typing import Any

from ..columns import COLUMN_TYPES, usual_problem
from ..device import Device
from ..devices import get_device
from ..errors import InputError
from ..families.hipblaslt.problem_type import SCALES
from ..families.seeds.table import table_names
from ..family import BUILT_IN, Family
from ..frozen import Value, value_of
from ..problem import DIRECTIONS

log = logging.getLogger(__name__)
SHIPPED = "shipped"  # in the place of a model's file
_METAVARS = {"direction": "|".join(DIRECTIONS)}


def add_command(commands: Any, name: str, run: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_device(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--device",
        required=required,
        help="a product, a driver's name for it, an arch, a .toml file, or auto for the GPU at hand",
    )


def add_kernel(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernel", help=f"{', '.join(BUILT_IN)}, or your own (default: the file's, else triton)")


def add_model(parser: Any) -> None:
    def file_or_none(text: str) -> str | None:
        return None if text == SHIPPED else text

    parser.add_argument("--model", type=file_or_none, help=f"a model file, or {SHIPPED}, which is the default")


def add_scales(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scales", choices=SCALES, help="how A and B are scaled (default: tensor for fp8, else none)")


def add_picker(parser: argparse.ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group()
    add_model(who)
    who.add_argument(
        "--heuristic",
        help=f"seeds (the fallback), {', '.join(table_names())}, a .toml seed table, or hipBLASLt's library",
    )


def add_problem(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("one problem", "a GEMM (--m, --n, --k) or a conv (--in-h, --in-w, ...)")
    for name, kind in COLUMN_TYPES.items():
        if kind is bool:
            group.add_argument(flag(name), action="store_true", default=None)
        else:
            names = [flag(name), f"-{name}"] if len(name) == 1 else [flag(name)]
            group.add_argument(*names, type=kind, metavar=_METAVARS.get(name, "N" if kind is int else "NAME"))
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a further column of your own table's problems",
    )


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where", metavar="EXPR", help='a hard limit of yours, such as "split_k == 1 and block_k <= 128"'
    )


def problem_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in COLUMN_TYPES if (value := getattr(options, name)) is not None}


def read_problem(options: argparse.Namespace, family: Family) -> Any:
    further = settings("--column", options.column)
    if not further and not family.problem_columns():
        return usual_problem(problem_options(options), flag)
    if missing := [name for name in family.problem_columns() if name not in further]:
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
