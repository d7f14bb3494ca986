"""Compiling our Triton kernels for any target, with no GPU."""

import re
import subprocess
import tempfile
from typing import Any

import triton
from triton.compiler import ASTSource
from triton.runtime.jit import MockTensor, mangle_type

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...families.resources import Usage
from ...problem import Problem
from ..runtime import TORCH_DTYPES, target_of
from .launch import launch_of, require_runnable


def compiled_for(problem: Problem, config: Config, device: Device, kernel: str, with_bias: bool) -> Any:
    if triton.knobs.runtime.interpret:
        raise InputError("Triton compiles nothing while TRITON_INTERPRET is set")
    require_runnable(problem)
    launch = launch_of(kernel, problem, config, device)
    operand, out = (MockTensor(TORCH_DTYPES[dtype]) for dtype in (problem.dtype, problem.out_dtype))
    target, bias = (MockTensor(launch.partial_dtype), None) if config.split_k > 1 else (out, out if with_bias else None)
    # The hints that a launch would give. Without them Triton builds quite another kernel.
    pointer = [["tt.divisibility", 16], *([["tt.pointer_range", 32]] if device.is_amd else [])]
    types, hints, constants = {}, {}, {}
    for parameter, value in zip(
        launch.kernel.params, (*launch.wrap(operand, operand, target), bias, *launch.arguments)
    ):
        if parameter.is_constexpr or value is None:
            types[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            types[parameter.name] = "i32" if isinstance(value, int) else mangle_type(value)
            is_specialized = not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment)
            if isinstance(value, MockTensor):
                hints[parameter.num,] = pointer
            elif isinstance(value, int) and value % 16 == 0 and is_specialized:
                hints[parameter.num,] = [["tt.divisibility", 16]]
    source = ASTSource(launch.kernel, types, constants, hints)
    try:
        return triton.compile(source, target_of(device), launch.options)
    except (triton.TritonError, RuntimeError, AssertionError) as error:
        lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Repro command")]
        cause = next((line for line in lines if re.match(r"ptxas.*(fatal|error) +:", line)), lines[-1])
        raise InputError(f"Triton refused {config}: {cause}") from None


def usage(problem: Problem, config: Config, device: Device, kernel: str = "triton", with_bias: bool = False) -> Usage:
    compiled = compiled_for(problem, config, device, kernel, with_bias)
    if device.is_amd:
        return Usage.from_amdgcn(compiled.asm["amdgcn"])._replace(shared_bytes=compiled.metadata.shared)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    counts = {name: int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", report)}
    return Usage(counts["REG"], counts["STACK"] // 4, compiled.metadata.shared)
