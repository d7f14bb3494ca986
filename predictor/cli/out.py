"""What `--out` may replace: only what the same command can make again. Anything else needs `--force`.

Each command says how it knows its own files. Text with room for a comment is sealed, so that an edit shows too.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from zlib import crc32

from ..errors import InputError
from ..files import STDIN, is_stream, read_bytes, require_writable

IsOwn = Callable[[argparse.Namespace, Path], bool]

_INPUT_OPTIONS = ("shapes", "device", "model", "base", "heuristic", "start", "library", "baseline")  # of files
_SEAL = "Made by Tile Predictor's {command}, which replaces it unless it is edited. crc32 {checksum:08x}"


def add_out(
    parser: argparse.ArgumentParser, is_own: IsOwn, metavar: str, help: str, default: str | None = None
) -> None:
    parser.add_argument("--out", required=default is None, default=default, metavar=metavar, help=help)
    parser.add_argument("--force", action="store_true", help="replace a file that this command cannot make again")
    parser.set_defaults(is_own=is_own)


def check_out(options: argparse.Namespace) -> None:
    """Before any work: what --out names can be written, and writing it loses nothing."""
    if "out" not in options:
        return
    for out in [Path(options.out, name) for name in getattr(options, "out_files", [""])]:
        require_writable(out)
        if out.is_file():
            _require_no_input(options, out)
        if "is_own" in options and needs_force(options, out) and not options.is_own(options, out):
            raise refusal(out)


def needs_force(options: argparse.Namespace, out: Path) -> bool:
    """Unless the file is the command's own."""
    return not options.force and out.is_file() and not is_stream(out) and out.stat().st_size > 0


def refusal(out: Path) -> InputError:
    return InputError(
        f"{out} holds what this command cannot make again: name a new file, or pass --force to replace it"
    )


def _require_no_input(options: argparse.Namespace, out: Path) -> None:
    given = [*getattr(options, "datasets", ()), *getattr(options, "files", ())]
    given += filter(None, (getattr(options, name, None) for name in _INPUT_OPTIONS))
    for path in (Path("/dev/stdin" if name == STDIN else name) for name in given):
        # No importer reads Parquet, so a dataset may be written again into the folder that it came from.
        is_inside = os.path.isdir(path) and out.suffix != ".parquet" and path.resolve() in out.resolve().parents
        if is_inside or (os.path.exists(path) and out.samefile(path)):
            raise InputError(f"--out would overwrite {out}, which is one of the inputs: name a new file")


def sealed(text: str, command: str, comment: str) -> str:
    """With a last line that says who made it. `comment` is the format's syntax for one, with `{}` for its words."""
    return text + comment.format(_SEAL.format(command=command, checksum=crc32(text.encode()))) + "\n"


def is_sealed(out: Path, command: str, comment: str) -> bool:
    text = read_bytes(out).decode(errors="replace").replace("\r\n", "\n")  # as Git may check it out
    above = text[: text.rstrip("\n").rfind("\n") + 1]
    return text == sealed(above, command, comment)
