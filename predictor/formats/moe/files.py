"""The engines' config files: their names, which say what they are for, and their entries."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...config import Config
from ...data.dataset import Dataset, DatasetBuilder, Metadata
from ...data.source import Source
from ...device import Device, named_device
from ...errors import InputError
from ...families.moe import AMD_KNOBS
from ...families.moe.layer import QUANTIZATIONS, Layer
from ...family import get_family
from ...files import PathLike, read_each
from ..logs import Unsupported, skipped_note

CREDIT = "the tuned MoE configs of vLLM and SGLang, Copyright their contributors, Apache-2.0 licence"
_NAME = re.compile(r"E=(\d+),N=(\d+),device_name=([^,/]+?)((?:,[a-z_]+=(?:\[[\d, ]*\]|\w+?))*)(_down)?\.json")
_FIELDS = {"BLOCK_SIZE_M": "block_m", "BLOCK_SIZE_N": "block_n", "BLOCK_SIZE_K": "block_k", "GROUP_SIZE_M": "group_m"}
_FIELDS |= {name: name for name in ("num_warps", "num_stages", *AMD_KNOBS)}
_USUAL = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}


class Subject(NamedTuple):
    """What a file is for."""

    layer: Layer  # at one token
    device_name: str  # as the engine has it from the driver
    per_channel: bool = False  # whether each channel has its own scale

    @property
    def file_name(self) -> str:
        layer, block = self.layer, self.layer["scale_block"]
        if layer["engine"] == "vllm":
            device = "NVIDIA_H200" if "H200" in re.split(r"[\s/_]+", self.device_name) else self.device_name
            device, unnamed, shape = re.sub(r"[\s/]+", "_", device), ("none", "int8_w8a8"), f"[{block},{block}]"
        else:
            device, unnamed, shape = self.device_name.replace(" ", "_"), ("none", ""), f"[{block}, {block}]"
        parts = [f"E={layer['experts']}", f"N={layer['intermediate']}", f"device_name={device}"]
        parts += [] if layer["quantization"] in unnamed else [f"dtype={layer['quantization']}"]
        parts += [f"block_shape={shape}"] if block else []
        parts += ["per_channel_quant=True"] if self.per_channel and layer["engine"] == "sglang" else []
        return ",".join(parts) + ".json"


def _subject(name: re.Match[str], engine: str) -> Subject:
    options = dict(re.findall(r",([a-z_]+)=(\[.*?\]|\w+)", name[4]))
    blocks = set(map(int, re.findall(r"\d+", options.pop("block_shape", "0"))))
    # vLLM names no type for int8 activations, so blocks without a type can only be those.
    quantization = options.pop("dtype", "none" if blocks == {0} else "int8_w8a8")
    per_channel = options.pop("per_channel_quant", "False") == "True"
    if options or quantization not in QUANTIZATIONS or len(blocks) != 1:
        raise Unsupported(f"{name[4][1:]} is for another kernel than Triton's, or for a quantization that we lack")
    sizes = {"tokens": 1, "experts": int(name[1]), "intermediate": int(name[2]), "scale_block": blocks.pop()}
    return Subject(Layer.of(sizes | {"quantization": quantization, "engine": engine}), name[3], per_channel)


def subjects_in_log(source: Source, engine: str) -> list[Subject]:
    """Those that an engine's warnings name as missing. For SGLang's `_down.json`, it is the file that stands in."""
    names = (name for line in source.lines if "device_name=" in line for name in _NAME.finditer(_after_warning(line)))
    try:
        subjects = list(dict.fromkeys(_subject(name, engine) for name in names))
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    if not subjects:
        dense = ". Files like N=...,K=... are for dense layers, where the engines have left Triton's kernel"
        raise InputError(
            f"{source.path} has no warning that a MoE config file, like E=8,N=7168,device_name=....json, was not found"
            + dense * bool(re.search(r"N=\d+,K=\d+,device_name=", source.text))
        )
    return subjects


def _after_warning(line: str) -> str:
    """A log also names the files that were found."""
    return "" if re.search("Using (configuration|MoE kernel config) from|Fallback to triton version", line) else line


def entry_of(config: Config) -> dict[str, int]:
    return {theirs: int(config[ours]) for theirs, ours in _FIELDS.items() if ours in config}


def _config(entry: Mapping[str, Any], layer: Layer, device: Device) -> Config:
    if not {"BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages"} <= entry.keys():
        raise Unsupported("the entry leaves a part of its config to the engine")
    values = {ours: entry[name] for name, ours in _FIELDS.items() if name in entry and entry[name] != _USUAL.get(name)}
    if layer["engine"] == "vllm" and layer["scale_block"]:  # as its launcher does
        values["block_k"] = min(values["block_k"], layer["scale_block"])
    if device.arch == "gfx950":  # where Triton ignores it
        values.pop("kpack", None)
    family = get_family("moe")
    config = family.config(values)
    if failed := [check.name for check in family.checks(layer.signature, config, device) if not check.passed]:
        raise Unsupported(f"the entry breaks the limit on {failed[0]}")
    return config


def import_moe(paths: Sequence[PathLike], device: Device | None) -> Dataset:
    """Of every GPU that we know, or of those with the device's arch."""
    builder, skipped = DatasetBuilder(), Counter[str]()
    for winners in read_each(paths, ["E=*.json"], lambda path: _read(path, device.arch if device else None, skipped)):
        for winner in winners:
            builder.add(*winner)
    skipped_note(skipped)
    return builder.build(Metadata("moe", winners_only=True, credit=CREDIT), paths)


def _read(path: Path, arch: str | None, skipped: Counter[str]) -> list[tuple[Device, Layer, Config]]:
    if not (name := _NAME.fullmatch(path.name)):
        raise InputError(f"{path} is not named like E=8,N=7168,device_name=NVIDIA_H200.json, which says what it is for")
    try:
        entries = {int(key): dict(one) for key, one in json.loads(Source(path).text).items() if key != "triton_version"}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is truncated, or is no config for each count of tokens: {error}") from None
    try:
        device = named_device(name[3])
        if arch not in (None, device.arch):
            return []
        if name[5]:
            raise Unsupported("they are for the second GEMM alone")
        layer = _subject(name, "sglang" if path.resolve().parent.name.startswith("triton_") else "vllm").layer
        get_family("moe").require(layer, device)
    except InputError as error:
        skipped[str(error)] += len(entries)
        return []
    winners = []
    for tokens, entry in entries.items():
        try:
            winners.append((device, layer.with_columns(tokens=tokens), _config(entry, layer, device)))
        except Unsupported as error:
            skipped[str(error)] += 1
        except (InputError, TypeError) as error:
            raise InputError(f"{path}, at {tokens} tokens: {error}") from None
    return winners
