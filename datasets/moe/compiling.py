"""What an engine's MoE kernel needs with one entry of a config file, from a compile for any GPU with none at hand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import triton
from engines import load_engine
from launching import Experts, Weights
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from predictor import Device
from predictor.families.moe.layer import Layer
from predictor.gpu.runtime import target_of


class _SaysCuda(torch.Tensor):
    """vLLM loads weights by TMA only if they are on a GPU."""

    device = torch.device("cuda")


class _WeightsOnNoGpu(Weights):
    def take(self, shape: tuple[int, int, int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype).as_subclass(_SaysCuda)


class _OnlyCompiles:
    def __init__(self, kernel: triton.JITFunction, device: Device) -> None:
        self._kernel, self._target, self.compiled = kernel, target_of(device), list[Any]()

    def __getitem__(self, _: Any) -> Any:
        return self._compile

    def _compile(self, *arguments: Any, **meta: Any) -> None:
        kernel, backend = self._kernel, make_backend(self._target)
        bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **meta)
        options, *source = kernel._pack_args(backend, meta, *bound)
        self.compiled.append(triton.compile(ASTSource(kernel, *source), self._target, vars(options)))


def shared_bytes(folder: Path, layer: Layer, entry: Mapping[str, int], device: Device) -> int:
    """Of the GEMM that needs more. It raises what the engine's launcher or Triton would."""
    engine = load_engine(folder, layer["engine"], device, device.name)
    engine.fused_moe_kernel = kernel = _OnlyCompiles(engine.fused_moe_kernel, device)
    small = layer.with_columns(experts=8, intermediate=512, hidden=2048, top_k=2, tokens=16)
    Experts(engine, small, _WeightsOnNoGpu("cpu", 0), device).launch(entry)
    return max(one.metadata.shared for one in kernel.compiled)
