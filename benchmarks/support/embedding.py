"""Compiling an exported header and asking it for picks."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from predictor import Config, Gemm
from predictor.formats.c.header import DTYPES
from predictor.problem import Problem


def _line(p: Problem) -> str:
    if isinstance(p, Gemm):
        sizes = (*p.bmnk, int(p.trans_a), int(p.trans_b), 0)
    else:
        sizes = (p.batch, p.out_h, p.out_w, p.in_channels, p.out_channels, p.filter_h, p.filter_w)
    return " ".join(map(str, (p.op[0], DTYPES.index(p.signature.dtype), *sizes)))


def header_picks(
    header: str, problems: Sequence[Problem], compiler: Sequence[str] = ("cc", "-std=c99", "-O2")
) -> tuple[list[Config | None], float]:
    """The picks, and the nanoseconds for one."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tile_predictor.h").write_text(header)
        source, warnings = Path(__file__).with_name("header_driver.c"), ("-Wall", "-Wextra", "-pedantic", "-Werror")
        subprocess.run([*compiler, *warnings, "-I", folder, source, "-o", f"{folder}/driver"], check=True)
        lines = "\n".join(map(_line, problems))
        done = subprocess.run(f"{folder}/driver", input=lines, text=True, capture_output=True, check=True)
    return [Config(*map(int, line.split())) if line else None for line in done.stdout.splitlines()], float(done.stderr)
