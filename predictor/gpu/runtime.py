"""What PyTorch and Triton say of the GPU at hand."""

import inspect
import os
import re
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from ..device import Device, get_device
from ..driver import Report, device_from
from ..errors import InputError
from ..kernels.triton.estimate import NARROW_INSTRUCTION_RATE

REFUSALS = (OutOfResources, PTXASError, CompileTimeAssertionFailure)  # of one config, where another may work
_MISHAP = re.compile(r"(?i)error code -(9|15)\b|out of memory|memory allocation|no space left")  # -9: ptxas was killed
COMPILER = f"triton {triton.__version__}, torch {torch.__version__}"
TORCH_DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "tf32": torch.float32,
    "i8": torch.int8,
    "i32": torch.int32,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
    "fp8_e5m2fnuz": torch.float8_e5m2fnuz,
}


def is_the_configs_fault(error: BaseException) -> bool:
    """Whether a compile would fail like this on any machine, and not for want of memory, disk or luck."""
    if isinstance(error.__cause__, MemoryError | OSError):  # Triton's front end wraps whatever it meets
        return False
    is_a_verdict = isinstance(error, (*REFUSALS, CompilationError)) or "PassManager::run failed" in str(error)
    return is_a_verdict and not _MISHAP.search(str(error))


@cache
def device_of(place: torch.device) -> Device:
    if place.type != "cuda":
        if triton.knobs.runtime.interpret:
            return get_device("h100")  # the interpreter runs any config
        raise InputError(f"the tensors are on {place}: move them to a GPU")
    facts = torch.cuda.get_device_properties(place)
    counts = facts.multi_processor_count, facts.L2_cache_size / 2**20
    if torch.version.hip:
        return device_from(Report(facts.name, facts.gcnArchName.partition(":")[0], *counts))
    # Memory moves twice in each clock, whose rate is in kHz. A slice of a GPU reports the whole one's bus.
    bandwidth_tb_s = 0 if "MIG" in facts.name else 2 * facts.memory_clock_rate * facts.memory_bus_width / 8 / 1e9
    shared = facts.shared_memory_per_block_optin, facts.shared_memory_per_multiprocessor
    device = device_from(Report(facts.name, f"sm_{facts.major}{facts.minor}", *counts, *shared, bandwidth_tb_s))
    if device.arch == "sm_90" and os.environ.get("DISABLE_MMA_V3") == "1":  # Triton then compiles as for Ampere
        tflops = {family: NARROW_INSTRUCTION_RATE * rate for family, rate in device.tflops.items()}
        return replace(device, name=f"{device.name}-no-wgmma", mma_rows=16, tflops=tflops)
    return device


def current_device() -> Device:
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU: name a device")
    return device_of(torch.device("cuda", torch.cuda.current_device()))


def jit_function(kernel: Any) -> Any:
    """What `triton.jit` made, from under any autotuner and heuristics."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    return kernel


def output_dtype(operand: torch.dtype) -> torch.dtype:
    if operand == torch.int8:
        return torch.int32
    return torch.bfloat16 if operand.itemsize == 1 and operand.is_floating_point else operand
