"""The content of an engine's config file: our pick for each count of tokens, or else the engine's own default."""

import json
from collections import Counter
from typing import NamedTuple

from ...device import Device
from ...families.moe import Moe
from ...families.moe.layer import Layer
from ...model.file import ModelLike, opened
from ...ranking import Prediction, choose_model, make_query, rank
from .files import entry_of

TOKENS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)  # as the tuners have them
WORTH_A_CHANGE = 0.98  # the default stays unless it is predicted to reach less than this share of the pick's speed


class Content(NamedTuple):
    text: str
    evidence: Counter[str]  # how many entries rest on what


def file_content(layer: Layer, device: Device, model: ModelLike | None = None, where: str | None = None) -> Content:
    entries, evidence = {}, Counter[str]()
    for tokens in TOKENS:
        entries[tokens], basis = _entry(layer.with_columns(tokens=tokens), device, model, where)
        evidence[basis] += 1
    return Content(json.dumps(entries, indent=4) + "\n", evidence)


def _entry(layer: Layer, device: Device, model: ModelLike | None, where: str | None) -> tuple[dict[str, int], str]:
    if layer["engine"] == "vllm" and layer["quantization"] == "int4_w4a16":
        return _of_vllm_int4(layer, device), "the engine's default, which sets the tile's N and K at run time"
    pick, basis = choice(layer, device, model, where)
    # vLLM's launcher for grouped weights passes the entry on as it is, and that kernel takes one more argument.
    needs_split = layer["engine"] == "vllm" and layer["quantization"].endswith("a16")
    return entry_of(pick.config) | ({"SPLIT_K": 1} if needs_split else {}), basis


def choice(layer: Layer, device: Device, model: ModelLike | None, where: str | None = None) -> tuple[Prediction, str]:
    """What the file is to hold, and what that rests on."""
    query = make_query(layer, device, "moe", opened(model), where)
    (default,) = rank(layer, device, top=1, kernel="moe", heuristic="seeds", where=where)
    found, reason = choose_model(query)
    (pick,) = rank(layer, device, top=1, kernel="moe", model=model, where=where)
    if found is None or pick.source != "model":
        return default, f"the engine's default, since {reason or pick.reason}"
    first, *others = rank(layer, device, kernel="moe", model=model, candidates=[default.config, pick.config])
    header, of_default = found.model.header, max((one.efficiency or 0 for one in others), default=0)
    if header.winners_only and others and not device.is_amd:
        # Winners have no times, so the formulas judge: on NVIDIA, vLLM's default often beats a tuner's old winner.
        picks_time, defaults_time = Moe().estimated_times(layer, device, [pick.config, default.config])
        of_default = picks_time / defaults_time
    if first.config == default.config or of_default >= WORTH_A_CHANGE:
        return default, "the engine's default, which the model does not expect to beat"
    kind = "others' winners" if header.winners_only else "our timings" if model is None else "your timings"
    evidence = f"{kind} on {', '.join(header.devices)}"
    return pick, evidence if device.name in header.devices else f"a borrowed GPU: {evidence}"


def _of_vllm_int4(layer: Layer, device: Device) -> dict[str, int]:
    """At few tokens vLLM runs a CUDA kernel with other limits. It keeps those only if an entry has no N and no K."""
    tokens = layer["tokens"]
    if not device.is_amd and tokens * layer.top_k <= 6 * layer["experts"]:
        block_m = min(16, 1 << (tokens - 1).bit_length())
    else:
        block_m = 16 if tokens <= 20 else 32 if tokens <= 40 else 64
    return {"BLOCK_SIZE_M": block_m, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
