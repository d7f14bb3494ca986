"""The `predictor` command. Data goes to stdout, progress and warnings to stderr, and bad input exits 2.

Commands import pandas, LightGBM and the GPU libraries when they run, so that `predict` starts quickly.
"""

import argparse
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..errors import InputError
from . import exports, imports, learn, measure, query


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="predictor", description="Predict the best tile config of a GPU GEMM or convolution.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (query, learn, measure, imports, exports):
        module.add_commands(commands)
    log, handler = logging.getLogger("predictor"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        options = parser.parse_args(arguments)
        options.command = shlex.join(["predictor", *(sys.argv[1:] if arguments is None else arguments)])
        return options.run(options) or 0
    except BrokenPipeError:  # as in `predictor predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        print("predictor:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
