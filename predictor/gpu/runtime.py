"""What PyTorch and Triton say of the GPU at hand."""

import inspect
from functools import cache
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from ..device import Device
from ..devices import get_device
from ..driver import gpu_number
from ..errors import InputError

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
    if place.type != "cuda":
        if triton.knobs.runtime.interpret:
            return get_device("h100")  # the interpreter runs any config
        raise InputError(f"the tensors are on {place}: move them to a GPU")
    return gpu_number(place.index)


def target_of(device: Device) -> GPUTarget:
    backend, arch = ("hip", device.arch) if device.is_amd else ("cuda", int(device.arch.removeprefix("sm_")))
    return GPUTarget(backend, arch, device.subgroup_size)


def jit_function(kernel: Any) -> Any:
    """What `triton.jit` made, from under any autotuner and heuristics."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    return kernel


def output_dtype(operand: torch.dtype) -> torch.dtype:
    if operand == torch.int8:
        return torch.int32
    return torch.bfloat16 if operand.itemsize == 1 and operand.is_floating_point else operand
