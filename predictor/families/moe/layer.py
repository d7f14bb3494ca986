"""The experts of one MoE layer that lie on one GPU, at one count of tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ... import dtypes
from ...device import Device
from ...errors import InputError, unknown
from ...frozen import FrozenDict
from ...problem import Custom, Gemm, Signature, whole_number

ENGINES = ("vllm", "sglang")
# By the engines' names, with the type that the kernel multiplies in. Weights of w8a16 and w4a16 are widened first.
QUANTIZATIONS = {
    "none": "bf16",
    "float32": "f32",
    "fp8_w8a8": "fp8_e4m3",
    "int8_w8a8": "i8",
    "fp8_w8a16": "bf16",
    "int8_w8a16": "bf16",
    "int4_w4a16": "bf16",
}
NOT_KNOWN = 0  # the name of an engine's file has neither the hidden size nor top-k
TYPICAL_HIDDEN = 4096
_DEFAULTS: dict[str, Any] = {
    "hidden": NOT_KNOWN,
    "top_k": NOT_KNOWN,
    "quantization": "none",
    "scale_block": 0,
    "engine": "vllm",
}
COLUMNS = ("tokens", "experts", "intermediate", *_DEFAULTS)


@dataclass(frozen=True)
class Layer(Custom):
    """Its columns are `COLUMNS`.

    `experts` and `intermediate` are the engines' E and N. `top_k` is how many of these experts a token goes to, which
    under expert parallelism is a mean. `scale_block` is the side of the weights' blocks that share a scale, or 0.
    """

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Layer":
        values = _DEFAULTS | dict(given)
        if strange := values.keys() - set(COLUMNS):
            raise unknown("column of a MoE layer", min(strange), COLUMNS)
        if missing := [name for name in COLUMNS if name not in values]:
            raise InputError(f"a MoE layer needs {missing[0]}")
        for name in ("tokens", "experts", "intermediate", "hidden", "scale_block"):
            values[name] = whole_number(name, values[name], least=int(name not in _DEFAULTS))
        if not isinstance(values["top_k"], int | float) or not 0 <= values["top_k"] <= values["experts"]:
            raise InputError(f"top_k must be a number up to the {values['experts']} experts, not {values['top_k']!r}")
        for name, known in (("quantization", QUANTIZATIONS), ("engine", ENGINES)):
            if values[name] not in known:
                raise unknown(name, values[name], known)
        if values["scale_block"] not in ((0, 32, 64, 128) if values["quantization"].endswith("w8a8") else (0,)):
            raise InputError("only fp8_w8a8 and int8_w8a8 have a scale_block, and it is 32, 64 or 128")
        return Layer(None, FrozenDict((name, values[name]) for name in COLUMNS))

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def with_columns(self, **columns: Any) -> "Layer":
        return Layer.of(self.columns | columns)

    @property
    def sizes(self) -> dict[str, float]:
        return {name: self[name] for name in COLUMNS[:3]}

    @property
    def layer(self) -> tuple[int, int]:
        """What the name of a file has."""
        return self["experts"], self["intermediate"]

    @property
    def signature(self) -> Signature:
        weights = self["quantization"].partition("_")[2] if self["quantization"].endswith("a16") else ""
        variant = f"blocks of {self['scale_block']}" if self["scale_block"] else weights
        return Signature(self.op, dtypes.family(QUANTIZATIONS[self["quantization"]]), "a @ b.T", "", variant=variant)

    @property
    def top_k(self) -> float:
        """Or a typical one: models with few experts choose 2, and those with many 8."""
        return self["top_k"] or min(self["experts"], 2 if self["experts"] <= 20 else 8)

    @property
    def shared_experts(self) -> int:
        """Every token goes to these. Routed experts come in even numbers, so an odd one is SGLang's fused one."""
        return int(self["engine"] == "sglang" and self["experts"] % 2 == 1 and self["experts"] > 16)

    def dtype_on(self, device: Device) -> str:
        return dtypes.on_device(QUANTIZATIONS[self["quantization"]], device)

    def gemms(self, device: Device) -> tuple[Gemm, Gemm]:
        """Into the experts and out of them, each as if the experts that get a token all got equally many."""
        hidden, experts, dtype = self["hidden"] or TYPICAL_HIDDEN, self["experts"], self.dtype_on(device)
        busy = max(1, round(experts * (1 - (1 - self.top_k / experts) ** self["tokens"])))
        rows = max(1, round(self["tokens"] * self.top_k / busy))
        how: dict[str, Any] = {"dtype": dtype, "batch": busy, "trans_b": True, "out_dtype": "bf16"}
        return Gemm(rows, 2 * self["intermediate"], hidden, **how), Gemm(rows, hidden, self["intermediate"], **how)
