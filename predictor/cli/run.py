"""The command that runs another: run."""

import argparse
import os
import signal
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import options as shared

STARTUP = Path(__file__).parents[1] / "gpu" / "autotuning" / "startup"


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "run", run)
    parser.add_argument(
        "--top-k", type=shared.count, metavar="K", help="time just K configs for each key; 1 times none"
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="with its arguments")


def run(options: argparse.Namespace) -> None:
    """Run a command with every triton.autotune taken over, in its child processes too."""
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise InputError("name a command, as in: predictor run -- python train.py")
    folders = filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(folders), "TILE_PREDICTOR_TOP_K": str(options.top_k or "")}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(program[0], program, os.environ | variables)
    except OSError as error:
        raise InputError(f"cannot run {program[0]}: {error.strerror}") from None
