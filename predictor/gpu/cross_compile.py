"""Compiling our Triton kernels for any target, with no GPU."""

import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..limits import Usage
from ..problem import Problem
from .launch import Launch, require_runnable

_POINTERS = {
    "bf16": "*bf16",
    "f16": "*fp16",
    "f32": "*fp32",
    "fp8_e4m3": "*fp8e4nv",
    "fp8_e5m2": "*fp8e5",
    "fp8_e4m3fnuz": "*fp8e4b8",
    "fp8_e5m2fnuz": "*fp8e5b16",
}


def usage(problem: Problem, config: Config, device: Device) -> Usage:
    require_runnable(problem)
    launch = Launch(problem, config)
    out_dtype = "f32" if config.split_k > 1 else problem.out_dtype
    types = [_POINTERS[dtype] for dtype in (problem.dtype, problem.dtype, out_dtype)]
    # The hints that a launch would give. Without them Triton builds quite another kernel.
    pointer = [["tt.divisibility", 16], *([["tt.pointer_range", 32]] if device.is_amd else [])]
    hints, constants = {(index,): pointer for index in range(3)}, {}
    for parameter, value in zip(launch.kernel.params[3:], launch.arguments):
        types.append("constexpr" if parameter.is_constexpr else "i32")
        if parameter.is_constexpr:
            constants[parameter.name] = value
        elif value % 16 == 0 and not parameter.do_not_specialize:
            hints[parameter.num,] = [["tt.divisibility", 16]]
    source = ASTSource(launch.kernel, dict(zip(launch.kernel.arg_names, types)), constants, hints)
    backend, arch = ("hip", device.arch) if device.is_amd else ("cuda", int(device.arch.removeprefix("sm_")))
    try:
        compiled = triton.compile(source, GPUTarget(backend, arch, device.subgroup_size), launch.options)
    except (triton.TritonError, RuntimeError, AssertionError) as error:
        raise InputError(f"Triton refused {config}: {str(error).strip().splitlines()[-1]}") from None
    if device.is_amd:
        return Usage.from_amdgcn(compiled.asm["amdgcn"])._replace(shared_bytes=compiled.metadata.shared)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    counts = {name: int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", report)}
    return Usage(counts["REG"], counts["STACK"] // 4, compiled.metadata.shared)
