"""From a Hugging Face `config.json`, and how the model is spread over GPUs, to the layer that one GPU runs."""

import json
from collections.abc import Mapping
from math import gcd
from pathlib import Path
from typing import Any, NamedTuple

from ...data.source import Source
from ...device import Device
from ...errors import InputError
from ...families.moe.layer import Layer
from ...files import PathLike
from ...problem import whole_number
from .files import Subject
from .quantization import BY_METHOD, Quantization, quantization_of

# Each size by the names that the families give it. A model with dense layers too has both intermediate sizes.
_NAMES = {
    "experts": ("n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts"),
    "intermediate": ("moe_intermediate_size", "expert_ffn_hidden_size", "ffn_hidden_size", "intermediate_size"),
    "hidden": ("moe_latent_size", "hidden_size", "d_model"),
    "top_k": ("num_experts_per_tok", "num_experts_per_token", "moe_top_k", "moe_topk", "moe_k", "top_k_experts"),
}
_NESTS = ("thinker_config", "text_config", "llm_config", "language_config", "ffn_config")
_LIKE_DEEPSEEK_V3 = ("DeepseekV3ForCausalLM", "DeepseekV32ForCausalLM", "GlmMoeDsaForCausalLM")
_FUSED_ON_NVIDIA_ALONE = ("Glm4MoeLiteForCausalLM", "Glm4vMoeForConditionalGeneration")


class Serving(NamedTuple):
    """How the engine is started."""

    engine: str
    tp: int = 1
    ep: int = 1
    quantization: str | None = None  # the engine's flag of that name
    fuses_shared_experts: bool = True


def subject_of_model(path: PathLike, serving: Serving, device: Device, device_name: str) -> Subject:
    """`path` is the file, or the model's folder."""
    source = Source(Path(path, "config.json") if Path(path).is_dir() else path)
    try:
        settings = _flattened(json.loads(source.text))
        sizes = _sizes(settings)
        quantization = quantization_of(settings.get("quantization_config") or settings.get("compression_config"))
        if "fp4" in str(settings.get("expert_dtype")):
            raise InputError("its experts are in fp4, a quantization that Triton's MoE kernel does not run")
        if serving.quantization and quantization == Quantization():
            quantization = BY_METHOD[serving.quantization]
        layer = _on_one_gpu(sizes, quantization, serving)
        if serving.engine == "sglang" and serving.fuses_shared_experts:
            shared = _fused_shared_experts(settings, quantization, serving, device)
            layer = layer.with_columns(experts=layer["experts"] + shared, top_k=layer["top_k"] + shared)
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{source.path} is truncated, or is no config.json of a model: {error!r}") from None
    return Subject(layer, device_name, quantization.per_channel)


def _flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """With the settings of the language model, and of its feed-forward layers, in place of the outer ones."""
    settings = {name: value for name, value in config.items() if value is not None}
    for nest in _NESTS:
        if config.get(nest):
            inner = _flattened(config[nest])
            inner.pop("architectures", None)  # the engine goes by the outer one
            settings |= inner
    return settings


def _sizes(settings: Mapping[str, Any]) -> dict[str, int]:
    sizes = {}
    for size, names in _NAMES.items():
        name = next((name for name in names if name in settings), None)
        value = settings[name] if name else 0
        value = value[0] if isinstance(value, list) and len(set(value)) == 1 else value  # one for each layer
        if size == "experts" and value in (0, 1):
            raise InputError("the model has no experts, so the engine looks for no MoE config")
        if name is None:
            raise InputError(f"it has none of {', '.join(names)}: pass the engine's warning as --shapes instead")
        sizes[size] = whole_number(name, value)
    return sizes


def _on_one_gpu(sizes: dict[str, int], quantization: Quantization, serving: Serving) -> Layer:
    tp, ep, block = serving.tp, serving.ep, quantization.scale_block
    if serving.engine == "vllm" and ep > 1:  # it then shares out whole experts, over all its GPUs
        if ep % tp:
            raise InputError(f"vLLM's --ep is its --tp times its data-parallel size, so it cannot be {ep} at --tp {tp}")
        slices = 1
    elif tp % ep:
        raise InputError(f"--ep {ep} does not divide --tp {tp}")
    else:
        slices = tp // ep
    if sizes["experts"] % ep:
        raise InputError(f"--ep {ep} does not divide its {sizes['experts']} experts")
    if sizes["intermediate"] % slices:
        raise InputError(f"--tp {tp} does not divide its experts' intermediate size of {sizes['intermediate']}")
    intermediate = sizes["intermediate"] // slices
    if block and intermediate % block:
        finer = gcd(block, intermediate, sizes["hidden"])
        if serving.engine != "vllm" or quantization.name != "fp8_w8a8" or finer < 32:
            raise InputError(
                f"--tp {tp} does not divide its experts into whole quantization blocks: each GPU would have "
                f"{intermediate} of their {sizes['intermediate']} columns, and a block has {block}. Try --ep"
            )
        block = finer  # vLLM repeats the scales on a finer grid
    local = {"experts": sizes["experts"] // ep, "intermediate": intermediate, "top_k": sizes["top_k"] / ep}
    how = {"quantization": quantization.name, "scale_block": block, "engine": serving.engine}
    return Layer.of({"tokens": 1, "hidden": sizes["hidden"], **local, **how})


def _fused_shared_experts(
    settings: Mapping[str, Any], quantization: Quantization, serving: Serving, device: Device
) -> int:
    """SGLang runs some families' shared expert as one more expert, to which every token goes."""
    family, shared = settings.get("architectures", [""])[0], settings.get("n_shared_experts", 0)
    on_nvidia = not device.is_amd and device.has_async_copies
    on_either = (on_nvidia and serving.ep == 1) or (device.is_amd and device.arch not in ("gfx908", "gfx90a"))
    if family in _LIKE_DEEPSEEK_V3:
        is_known = settings["n_routed_experts"] == 256 and shared == 1 and quantization.name != "int4_w4a16"
        return int(on_either and is_known)
    if family == "Glm4MoeForCausalLM":
        return shared * on_either
    if family in _FUSED_ON_NVIDIA_ALONE:
        return shared * (on_nvidia and serving.ep == 1)
    is_alike = settings.get("shared_expert_intermediate_size") == settings.get("moe_intermediate_size")
    return int(family == "Qwen3NextForCausalLM" and not device.is_amd and is_alike)
