"""The MoE code of vLLM and SGLang, run from their wheels' files with neither engine installed.

    python datasets/moe/engines.py FOLDER WHEEL [WHEEL ...]

unpacks those files, and the configs that the engines ship. Only the functions named here are run. What they ask of the
rest of their engine, which is mostly what GPU this is, is answered by stand-ins.
"""

import __future__

import ast
import functools
import json
import logging
import os
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from zipfile import ZipFile

from predictor import Device

_VLLM = "vllm/model_executor/layers/fused_moe"
_SGLANG = "sglang/srt/layers/moe/moe_runner/triton_utils"
SHIPPED_CONFIGS = {"vllm": f"{_VLLM}/configs", "sglang": f"{_SGLANG}/configs"}
_KERNEL = "write_zeros_to_output", "fused_moe_kernel"
_LOADER = "get_config_file_name", "get_moe_configs", "get_default_config"
_DEFINITIONS = {
    "vllm": {
        "vllm/utils/math_utils.py": ["next_power_of_2"],
        f"{_VLLM}/utils.py": ["enable_swap_ab"],
        f"{_VLLM}/fused_moe.py": [*_LOADER, "should_moe_wna16_use_cuda", *_KERNEL, "invoke_fused_moe_triton_kernel"],
    },
    "sglang": {
        f"{_SGLANG}/fused_moe_triton_config.py": [
            *_LOADER,
            "_LOW_SMEM_FP8_DEFAULT_CUTOFF_BYTES",
            "_use_low_smem_fp8_default",
        ],
        "sglang/kernels/ops/quantization/fp8_utils.py": ["ue8m0_to_fp32"],
        "sglang/kernels/numerics.py": ["silu_approx_f32"],
        "sglang/kernels/ops/moe/fused_moe_triton_kernels.py": [
            "should_enable_swap_ab",
            *_KERNEL,
            "invoke_fused_moe_kernel",
        ],
    },
}


def load_engine(folder: Path, engine: str, device: Device, device_name: str) -> Any:
    """A module with the engine's loader, default, kernel and launcher, as they would be on that GPU."""
    import torch
    import triton

    module = ModuleType(engine)
    imported = {"functools": functools, "json": json, "os": os, "torch": torch, "triton": triton, "tl": triton.language}
    vars(module).update(imported | (_of_vllm if engine == "vllm" else _of_sglang)(device, device_name))
    for file, names in _DEFINITIONS[engine].items():
        path = (folder / file).resolve()
        wanted = [node for node in ast.parse(path.read_bytes()).body if _name_of(node) in names]
        # With its own path and line numbers, since Triton reads a kernel's source from there.
        exec(compile(ast.Module(wanted, []), path, "exec", __future__.annotations.compiler_flag), vars(module))
    module.__file__ = str((folder / SHIPPED_CONFIGS[engine]).resolve().with_name("loader.py"))
    return module


def _name_of(node: ast.stmt) -> str | None:
    return getattr(node.targets[0], "id", None) if isinstance(node, ast.Assign) else getattr(node, "name", None)


def _of_vllm(device: Device, device_name: str) -> dict[str, Any]:
    log, capability = logging.getLogger("vllm"), 0 if device.is_amd else int(device.arch.removeprefix("sm_"))
    folder = os.environ.get("VLLM_TUNED_CONFIG_FOLDER")
    return {
        "envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False, VLLM_TUNED_CONFIG_FOLDER=folder),
        "logger": SimpleNamespace(info_once=lambda *words, scope: log.info(*words), warning_once=log.warning),
        "current_platform": SimpleNamespace(
            is_rocm=lambda: device.is_amd,
            is_cuda=lambda: not device.is_amd,
            is_device_capability=lambda asked: asked == capability,
            is_device_capability_family=lambda asked: asked // 10 == capability // 10,
        ),
        "get_device_name_as_file_name": lambda: re.sub(r"[\s/]+", "_", device_name),
        "resolve_moe_use_td": lambda: False,
        "warn_if_moe_use_td_ineffective": lambda *_, **__: None,
        "set_triton_allocator": lambda _: None,  # descriptors made on the host need none
    }


def _of_sglang(device: Device, device_name: str) -> dict[str, Any]:
    settings = SimpleNamespace(deterministic=SimpleNamespace(enable_deterministic_inference=False))
    return {
        "get_exec": lambda: settings,
        "logger": logging.getLogger("sglang"),
        "get_device_name": lambda: device_name,
        "_is_hip": device.is_amd,
        "_is_cuda": not device.is_amd,
        "_is_xpu": False,
        "is_sm90_supported": lambda: device.arch == "sm_90",
        "is_arch_support_pdl": lambda: not device.is_amd and int(device.arch.removeprefix("sm_")) >= 90,
        "is_batch_invariant_mode_enabled": lambda: False,
        "_get_cuda_shared_memory_per_block_optin": lambda: None if device.is_amd else device.shared_bytes,
        "_use_aiter": False,
        "padding_size": 0,
        "scaled_fp8_quant": lambda values, scale, **_: (values, scale),  # they are quantized already
        "per_token_group_quant_fp8": lambda values, block: (values, values[:, ::block].float()),  # only compiled
    }


def unpack(folder: str, *wheels: str) -> None:
    wanted = (*SHIPPED_CONFIGS.values(), *(file for files in _DEFINITIONS.values() for file in files))
    for wheel in map(ZipFile, wheels):
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])


if __name__ == "__main__":
    unpack(*sys.argv[1:])
