"""Options that several commands share."""

import argparse
import logging
from dataclasses import MISSING, fields
from typing import Any

from ..columns import COLUMN_TYPES, with_axes_joined
from ..device import Device, get_device
from ..errors import InputError
from ..kernels import BUILT_IN
from ..kernels.hipblaslt.problem_type import SCALES
from ..problem import DIRECTIONS, Conv2d, Gemm, Problem
from ..seeds.table import table_names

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


def problem_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in COLUMN_TYPES if (value := getattr(options, name)) is not None}


def read_problem(options: argparse.Namespace) -> Problem:
    given = with_axes_joined(problem_options(options))
    own = {kind: {field.name for field in fields(kind)} for kind in (Gemm, Conv2d)}
    kind = Conv2d if given.keys() - own[Gemm] and not given.keys() >= {"m", "n", "k"} else Gemm
    if strange := given.keys() - own[kind]:
        raise InputError(f"{flag(min(strange))} does not belong to a {kind.op}")
    if missing := [flag(field.name) for field in fields(kind) if field.default is MISSING and field.name not in given]:
        raise InputError(f"a {kind.op} needs {', '.join(missing)}")
    return kind(**given)


def announce_device(name: str) -> Device:
    """Resolve a device, and say to what if that is not obvious."""
    device = get_device(name)
    if device.name != name:
        log.info("device: %s is taken as %s", name, device)
    return device
