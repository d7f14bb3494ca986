"""What PyTorch and Triton say of the GPU at hand."""

import inspect
import re
from functools import cache
from typing import Any

import torch
import triton
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from ..device import Device
from ..devices import get_device
from ..driver import gpu_number
from ..errors import InputError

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
    return gpu_number(place.index)


def jit_function(kernel: Any) -> Any:
    """What `triton.jit` made, from under any autotuner and heuristics."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    return kernel


def output_dtype(operand: torch.dtype) -> torch.dtype:
    if operand == torch.int8:
        return torch.int32
    return torch.bfloat16 if operand.itemsize == 1 and operand.is_floating_point else operand
