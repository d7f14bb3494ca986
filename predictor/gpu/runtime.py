"""What PyTorch and Triton say of the GPU at hand."""

import inspect
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from ..device import Device, get_device
from ..errors import InputError

REFUSALS = (OutOfResources, PTXASError, CompileTimeAssertionFailure)  # of one config, where another may work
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


@cache
def device_of(place: torch.device) -> Device:
    """A listed product, or else the nearest relative with this GPU's own units, L2 and shared memory."""
    if place.type != "cuda":
        if triton.knobs.runtime.interpret:
            return get_device("h100")  # the interpreter runs any config
        raise InputError(f"the tensors are on {place}: move them to a GPU")
    facts = torch.cuda.get_device_properties(place)
    try:
        return get_device(facts.name)
    except InputError:
        pass
    own = {"name": facts.name, "l2_mib": facts.L2_cache_size / 2**20, "bare_arch": False}
    if torch.version.hip:
        relative = get_device(facts.gcnArchName)
        return replace(relative, **own, units=facts.multi_processor_count)
    arch = f"sm_{facts.major}{facts.minor}"
    relative = get_device(arch if arch in ("sm_80", "sm_90") else "sm_89" if arch != "sm_86" else "sm_80")
    return replace(
        relative,
        **own,
        arch=arch,
        units=facts.multi_processor_count,
        shared_bytes=facts.shared_memory_per_block_optin,
        shared_bytes_per_unit=facts.shared_memory_per_multiprocessor,
    )


def jit_function(kernel: Any) -> Any:
    """What `triton.jit` made, from under any autotuner and heuristics."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    return kernel


def output_dtype(operand: torch.dtype) -> torch.dtype:
    if operand == torch.int8:
        return torch.int32
    return torch.bfloat16 if operand.itemsize == 1 and operand.is_floating_point else operand
