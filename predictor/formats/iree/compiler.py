"""Running `iree-compile` and `iree-opt` on our problems."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...limits import Usage
from ...problem import Gemm, Problem
from .spec import accumulator_type, tensor_type, tuning_spec

TIMEOUT_S = 300


def function(name: str, p: Problem) -> str:
    """The problem as linalg. A conv's input already has its padding."""
    if isinstance(p, Gemm):
        sizes, batch = dict(zip("gmnk", p.bmnk)), "g" * (p.batch > 1)
        layouts = [batch + layout for layout in ("km" if p.trans_a else "mk", "nk" if p.trans_b else "kn", "mn")]
        maps = ", ".join(f"affine_map<({', '.join(batch + 'mnk')}) -> ({', '.join(one)})>" for one in layouts)
        op = f"linalg.{'batch_' * len(batch)}matmul indexing_maps = [{maps}]"
        shapes = [[sizes[dim] for dim in layout] for layout in layouts]
    else:
        shapes = [
            [p.batch, p.in_h + 2 * p.pad_h, p.in_w + 2 * p.pad_w, p.in_channels],
            [p.out_channels, p.filter_h, p.filter_w, p.in_channels],
            [p.batch, p.out_h, p.out_w, p.out_channels],
        ]
        if p.layout == "nchw":
            shapes = [[outer, channels, height, width] for outer, height, width, channels in shapes]
        steps = f"strides = dense<{p.stride}> : tensor<2xi64>, dilations = dense<{p.dilation}> : tensor<2xi64>"
        op = f"linalg.conv_2d_{p.layout}_f{p.layout[1:]} {{{steps}}}"
    accumulator = accumulator_type(p.dtype)
    a, b, out = map(tensor_type, shapes, (p.dtype, p.dtype, accumulator))
    # Without the fill, IREE would charge the accumulator to LDS.
    return f"""\
func.func @{name}(%a: {a}, %b: {b}) -> {out} {{
  %zero = arith.constant {"0" if p.dtype == "i8" else "0.0"} : {accumulator}
  %empty = tensor.empty() : {out}
  %start = linalg.fill ins(%zero : {accumulator}) outs(%empty : {out}) -> {out}
  %out = {op} ins(%a, %b : {a}, {b}) outs(%start : {out}) -> {out}
  return %out : {out}
}}
"""


def run(tool: str, problems: Sequence[Problem], *flags: str) -> str:
    """The tool's output for a module with the functions @p0, @p1 and so on."""
    program = shutil.which(tool, path=sysconfig.get_path("scripts")) or shutil.which(tool)
    if program is None:
        raise InputError(f"{tool} is not installed: install the iree extra, pip install '.[iree]'")
    module = "".join(function(f"p{index}", problem) for index, problem in enumerate(problems))
    try:
        done = subprocess.run([program, *flags, "-"], input=module, text=True, capture_output=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InputError(f"{tool} did not finish within {TIMEOUT_S} s") from None
    if done.returncode:
        error = re.search(r"error: .{0,200}", done.stderr)
        raise InputError(f"{tool} refused: {error[0] if error else f'exit status {done.returncode}'}")
    return done.stdout


def target_flags(target: str) -> list[str]:
    return ["--iree-hal-target-device=hip", f"--iree-rocm-target={target}"]


def usage(problem: Problem, config: Config, device: Device) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.mlir").write_text(tuning_spec({problem: config}, device))
        run(
            "iree-compile",
            [problem],
            *target_flags(device.arch),
            f"--iree-codegen-tuning-spec-path={folder}/spec.mlir",
            f"--iree-hal-dump-executable-intermediates-to={folder}",
            f"-o={folder}/module.vmfb",
        )
        return Usage.from_amdgcn("".join(path.read_text() for path in Path(folder).glob("*.rocmasm")))
