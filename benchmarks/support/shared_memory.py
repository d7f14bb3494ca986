"""The shared memory that Triton gives one of our kernels on an NVIDIA arch."""

from typing import Any
from unittest.mock import patch

import triton
from triton._C.libtriton import nvidia

from predictor import Config, Device
from predictor.gpu.kernels.cross_compile import compiled_for
from predictor.problem import Problem


class Allocated(Exception):
    """Ends a compile once it has laid out shared memory, which spares nine tenths of its time."""


def _stop_early(_backend: Any, stages: dict[str, Any], *_: Any) -> None:
    lower = stages["llir"]

    def allocate(module: Any, metadata: Any) -> None:
        def stop(passes: Any, *_: Any) -> None:
            passes.run(module, "allocate")
            raise Allocated(module.get_int_attr("ttg.shared"))

        with patch.object(nvidia.passes.ttgpuir, "add_to_llvmir", stop):
            lower(module, metadata)

    stages["llir"] = allocate


def compiled_bytes(problem: Problem, config: Config, device: Device, kernel: str) -> int:
    backend = triton.backends.backends["nvidia"].compiler
    add_stages = backend.add_stages
    with patch.object(backend, "add_stages", lambda *given: (add_stages(*given), _stop_early(*given))):
        try:
            return compiled_for(problem, config, device, kernel, with_bias=True).metadata.shared  # from Triton's cache
        except Allocated as stopped:
            return stopped.args[0]
