"""The `predictor` command. Data goes to stdout, progress and warnings to stderr, and bad input exits 2.

Commands import pandas, LightGBM and the GPU libraries when they run, so that `predict` starts quickly.
"""

import argparse
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from .. import __version__
from ..errors import InputError
from . import exports, imports, learn, measure, query, run
from .out import check_out


class Help(argparse.HelpFormatter):
    def add_usage(self, usage: Any, actions: Iterable[argparse.Action], groups: Any, prefix: Any = None) -> None:
        """Only what is required, since the other options follow in their groups."""
        shown = [action for action in actions if action.required or action.dest == "help" or not action.option_strings]
        super().add_usage(usage, shown, [], prefix)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=Help, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def make_parser() -> Parser:
    parser = Parser(
        prog="predictor",
        description="Predict the best tile, subgroup and pipeline config of a GPU kernel, with no autotuning.",
        epilog="predictor COMMAND --help shows a command's options.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (query, run, learn, measure, imports, exports):
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    log, handler = logging.getLogger("predictor"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    status = 0
    try:
        options = make_parser().parse_args(arguments)
        options.command = shlex.join(["predictor", *(sys.argv[1:] if arguments is None else arguments)])
        check_out(options)
        with _exiting_on_signals():
            status = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as in `predictor predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print("predictor:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except MemoryError:
        print("predictor: out of memory: give it less input at a time", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
    return status


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """By default these signals end Python at once. An exit unwinds, which stops children and removes scratch files."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # not under nohup
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
