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
from ...errors import InputError, missing_extra
from ...families.iree.op import REDUCTIONS, Op, written
from ...families.resources import Usage
from ...problem import FORWARD, Gemm, Problem
from .spec import accumulator_type, indexing_maps, mlir_type, tensor_type, tuning_spec

TIMEOUT_S = 300
_CONV_OPS = {"nhwc": "nhwc_fhwc", "nchw": "nchw_fchw", "nhwc, grouped": "nhwgc_gfhwc", "nchw, grouped": "ngchw_gfchw"}


def _named_op(problem: Problem, op: Op) -> str:
    if isinstance(problem, Gemm):
        return f"linalg.{'batch_' * (problem.batch > 1)}matmul indexing_maps = [{indexing_maps(op)}]"
    steps = {"strides": [axis.stride for axis in problem.axes], "dilations": [axis.dilation for axis in problem.axes]}
    attributes = ", ".join(f"{name} = dense<{values}> : tensor<2xi64>" for name, values in steps.items())
    return f"linalg.conv_2d_{_CONV_OPS[problem.signature.layout]} {{{attributes}}}"


def _generic_op(problem: Problem, op: Op, operands: str) -> str:
    """linalg has no name for a backward conv."""
    iterators = ", ".join('"reduction"' if loop in REDUCTIONS else '"parallel"' for loop in op.loops)
    element, accumulator = mlir_type(problem.dtype), accumulator_type(problem.dtype)
    extend, kind = ("extsi", "i") if problem.dtype == "i8" else ("extf", "f")
    widen = f"arith.{'bitcast' if element == accumulator else extend}"
    return f"""linalg.generic {{indexing_maps = [{indexing_maps(op)}], iterator_types = [{iterators}]}} {operands} {{
  ^bb0(%x: {element}, %y: {element}, %sum: {accumulator}):
    %wide_x = {widen} %x : {element} to {accumulator}
    %wide_y = {widen} %y : {element} to {accumulator}
    %product = arith.mul{kind} %wide_x, %wide_y : {accumulator}
    %total = arith.add{kind} %sum, %product : {accumulator}
    linalg.yield %total : {accumulator}
  }}"""


def function(name: str, p: Problem) -> str:
    """The problem as linalg."""
    op, accumulator = written(p), accumulator_type(p.dtype)
    a, b, out = map(tensor_type, map(op.shape, range(3)), (p.dtype, p.dtype, accumulator))
    operands = f"ins(%a, %b : {a}, {b}) outs(%start : {out})"
    body = f"{_named_op(p, op)} {operands}" if p.direction == FORWARD else _generic_op(p, op, operands)
    # Without the fill, IREE would charge the accumulator to LDS.
    return f"""\
func.func @{name}(%a: {a}, %b: {b}) -> {out} {{
  %zero = arith.constant {"0" if p.dtype == "i8" else "0.0"} : {accumulator}
  %empty = tensor.empty() : {out}
  %start = linalg.fill ins(%zero : {accumulator}) outs(%empty : {out}) -> {out}
  %out = {body} -> {out}
  return %out : {out}
}}
"""


def run(tool: str, problems: Sequence[Problem], *flags: str) -> str:
    """The tool's output for a module with the functions @p0, @p1 and so on."""
    program = shutil.which(tool, path=sysconfig.get_path("scripts")) or shutil.which(tool)
    if program is None:
        raise missing_extra("checking with IREE", tool, "iree")
    module = "".join(function(f"p{index}", problem) for index, problem in enumerate(problems))
    # With threads, IREE 3.14 now and then deadlocks as it loads a tuning spec.
    command = [program, "--mlir-disable-threading", *flags, "-"]
    try:
        done = subprocess.run(command, input=module, text=True, capture_output=True, timeout=TIMEOUT_S)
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
