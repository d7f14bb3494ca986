"""Which of the engines' kinds of MoE kernel a checkpoint's `quantization_config` leads to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import InputError


class Quantization(NamedTuple):
    name: str = "none"  # one of `QUANTIZATIONS`
    scale_block: int = 0
    per_channel: bool = False


_WEIGHT_ONLY = {4: Quantization("int4_w4a16"), 8: Quantization("int8_w8a16")}
# These are also what the engines' own --quantization takes, to quantize a checkpoint as they load it.
BY_METHOD = {
    "fp8": Quantization("fp8_w8a8"),
    "experts_int8": Quantization("int8_w8a16"),
    "w8a8_fp8": Quantization("fp8_w8a8", per_channel=True),
    "w8a8_int8": Quantization("int8_w8a8", per_channel=True),
}


def quantization_of(stated: Mapping[str, Any] | None) -> Quantization:
    if not stated:
        return Quantization()
    method = str(stated.get("quant_method", "")).lower().replace("-", "_")
    found = None
    if method in ("fp8", "blockwise_int8") and stated.get("weight_block_size"):
        found = _in_blocks("fp8_w8a8" if method == "fp8" else "int8_w8a8", stated["weight_block_size"])
    elif method in BY_METHOD:
        found = BY_METHOD[method]
    elif method in ("awq", "gptq", "awq_marlin", "gptq_marlin", "auto_round", "moe_wna16"):
        found = _WEIGHT_ONLY.get(stated.get("bits", stated.get("w_bit")))
    elif method == "compressed_tensors":
        groups = list(stated.get("config_groups", {}).values())
        of_experts = [group for group in groups if "expert" in str(group.get("targets"))] or groups
        kinds = set(map(_compressed, of_experts))
        found = kinds.pop() if len(kinds) == 1 else None
    elif method == "modelopt" and stated.get("quant_algo") == "FP8":
        found = Quantization("fp8_w8a8")
    elif method == "quark" and (weight := stated["global_quant_config"]["weight"])["dtype"] == "fp8_e4m3":
        by_scheme = {"per_tensor": BY_METHOD["fp8"], "per_channel": BY_METHOD["w8a8_fp8"]}
        found = by_scheme.get(weight["qscheme"])
    if found is None:
        raise InputError(
            f"its quantization, {method or 'which has no quant_method'}, is unknown, or is of a kind that Triton's MoE "
            "kernel does not run. We know fp8 and int8 by tensor, channel or square block, and int8 and int4 weights"
        )
    return found


def _in_blocks(name: str, shape: list[int]) -> Quantization | None:
    return Quantization(name, shape[0]) if len(shape) == 2 and shape[0] == shape[1] else None


def _compressed(group: Mapping[str, Any]) -> Quantization | None:
    weights, inputs = group["weights"], group.get("input_activations")
    kind = {"float": "fp8", "int": "int8"}[weights["type"]]
    if not inputs:
        return _WEIGHT_ONLY.get(weights["num_bits"]) if kind == "int8" else None
    if (weights["num_bits"], inputs["num_bits"]) != (8, 8) or "group" in weights["strategy"]:
        return None
    if weights["strategy"] == "block":
        return _in_blocks(f"{kind}_w8a8", weights["block_structure"])
    return Quantization(f"{kind}_w8a8", per_channel=weights["strategy"] == "channel")
