"""What vLLM 0.36 and SGLang 1.0 launch when they find no file. Tests hold this against their own functions."""

from ...config import Config
from ...device import Device
from .layer import Layer

SMALL_SHARED_BYTES = 128 * 1024


def default_config(layer: Layer, device: Device) -> Config:
    *fields, group = (_vllm if layer["engine"] == "vllm" else _sglang)(layer, device)
    block_m, block_n, block_k, warps, stages = fields
    return Config(block_m, block_n, block_k, warps, 2 if device.is_amd else stages, knobs={"group_m": group})


def _vllm(layer: Layer, device: Device) -> tuple[int, ...]:
    tokens, block, is_fp8 = layer["tokens"], layer["scale_block"], layer["quantization"] == "fp8_w8a8"
    if is_fp8 and block:
        is_narrow = tokens <= 8 and block % 64 == 0 and not device.is_amd
        stages = 4 if is_narrow and tokens <= 4 else 3
        return 16 if tokens <= 64 else 64, 64 if is_narrow else block, block, 4, stages, 1 if tokens <= 16 else 32
    block_m = 16 if tokens <= 32 else 32 if tokens <= 96 else 64 if tokens <= 512 else 128
    block_k = min(128 if is_fp8 or tokens <= 64 else 64, block or 128)  # its launcher cuts K to the scales' block
    group = 16 if tokens // layer["experts"] > 128 else 1
    return block_m, 64 if tokens <= 64 else 128, block_k, 4 if tokens <= 128 else 8, 4 if tokens <= 32 else 3, group


def _sglang(layer: Layer, device: Device) -> tuple[int, ...]:
    is_few, block = layer["tokens"] <= layer["experts"], layer["scale_block"]
    if layer["quantization"] != "fp8_w8a8":
        return (16, 32, 64, 4, 3, 1) if is_few else (64, 64, 32, 4, 3, 8)  # with Triton's own warps and stages
    if block:
        return 64, block, block, 4, 3, 32
    if not device.is_amd and device.shared_bytes < SMALL_SHARED_BYTES:
        return (32, 64, 256, 4, 4, 1) if is_few else (64, 128, 256, 4, 2, 64)
    return (64, 128, 128, 4, 4, 1) if is_few else (128, 256, 128, 8, 4, 32)
