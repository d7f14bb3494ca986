"""The fused MoE kernel of vLLM and SGLang: two grouped GEMMs that share a config, each built like our Triton GEMM."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np

from ...config import Config
from ...device import Device
from ...errors import InputError, require_type
from ...family import Candidates, Number, Numbers, State
from ...frozen import FrozenDict
from ...limits import Check
from ...problem import Custom, Signature
from ..seeds.table import Heuristic
from ..tiling import Facts, Tiles
from ..triton import Triton, shape_checks
from .defaults import default_config
from .layer import COLUMNS, ENGINES, NOT_KNOWN, Layer

GROUPS = (1, 16, 32, 64)
AMD_KNOBS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")
_OF_THE_LAYER = ("log_tokens", "log_experts", "log_rows_per_expert", "scale_block", "weight_bits", "engine")
_FACTS = len(Facts._fields)


class Moe(Triton):
    ops = ("custom",)
    knobs = ("group_m",)
    takes_any_knob = True
    heuristics = FrozenDict({"the engine's default": "seeds"})
    agreement_on = "tile_and_depth", "tile and block_k"  # the tuners' times tie, or nearly, over the other knobs
    knows_the_model = True  # False for a model of winners, whose problems had no hidden size and no top-k

    def __init__(self) -> None:
        super().__init__("moe")

    def with_state(self, state: State) -> Self:
        family = copy.copy(super().with_state(state))
        family.knows_the_model = state["knows_the_model"]
        return family

    def state_of(self, problems: Sequence[Any], configs: Sequence[Config], is_column_major: bool) -> State:
        knows_the_model = any(problem["hidden"] != NOT_KNOWN for problem in problems)
        return {**super().state_of(problems, configs, is_column_major), "knows_the_model": knows_the_model}

    def problem_columns(self) -> Sequence[str]:
        return COLUMNS

    def problem(self, given: Any) -> Any:
        require_type("problem", given, Mapping | Custom, f"a mapping with {', '.join(COLUMNS)}")
        return given if isinstance(given, Layer) else Layer.of(given.as_dict() if isinstance(given, Custom) else given)

    def as_run(self, problem: Any, device: Device) -> Any:
        return problem

    def require(self, problem: Any, device: Device) -> None:
        if not self.runs(problem.dtype_on(device), device):
            raise InputError(f"{device} has no matrix instruction for {problem['quantization']}")

    # Limits.

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        yield from shape_checks(signature, config, device, least_side=16)
        yield Check("split-K", config.split_k == 1, f"{config.split_k} slices", "1")
        group = config.knobs.get("group_m", 0)
        yield Check("group", group >= 1, f"group_m {group}", "1 or more")
        if block := _scale_block(signature):  # a step takes one scale, so a longer one would give wrong sums
            yield Check("scales", config.block_k <= block, f"block_k {config.block_k}", f"at most {block}")
        allowed = {"group_m", *AMD_KNOBS[: _count_of_amd_knobs(device)]}
        yield Check("knobs", config.knobs.keys() <= allowed, ", ".join(config.knobs), ", ".join(sorted(allowed)))

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        """Held against compiles of both engines' kernels; docs/limits.md says how well."""
        if signature.dtype == "fp8" and device.arch == "sm_90" and config.block_m < 64 <= config.block_n:
            # The engines swap A and B, which gets them the wide instruction.
            config = replace(config, block_m=config.block_n, block_n=config.block_m)
        scales = 4 * (config.block_m + config.block_n) + 16 if _scale_block(signature) else 0
        return super().shared_bytes(signature, config, device) + (config.num_stages or 1) * scales

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        """That of the engines' tuners on CUDA."""
        knobs = (16, 32, 64, 128, 256), (32, 64, 128, 256), (64, 128, 256), (4, 8), (2, 3, 4, 5), GROUPS
        depth = _scale_block(signature) or 256
        distinct = dict.fromkeys((m, n, min(k, depth), *rest) for m, n, k, *rest in product(*knobs))
        return [Config(m, n, k, warps, stages, knobs={"group_m": group}) for m, n, k, warps, stages, group in distinct]

    # Features: those of each of the two GEMMs, and the few that the layer adds.

    def problem_numbers(self, problem: Any, device: Device, share_of_peak: float = 1) -> Any:
        layer: Layer = problem if self.knows_the_model else problem.with_columns(hidden=NOT_KNOWN, top_k=NOT_KNOWN)
        up, down = (Facts.of(gemm, device, share_of_peak) for gemm in layer.gemms(device))
        counts = layer["tokens"], layer["experts"], layer["tokens"] * layer.top_k / layer["experts"]
        weight_bits = {"w8a16": 8, "w4a16": 4}.get(layer.signature.variant, 8 * up.in_bytes)
        return *up, *down, *np.log2(counts), layer["scale_block"], weight_bits, ENGINES.index(layer["engine"])

    def counts_of_numbers(self) -> tuple[int, int]:
        return 2 * _FACTS + len(_OF_THE_LAYER), Tiles.columns(self.knobs)

    def shape_features(self, problem: Numbers) -> dict[str, Number]:
        return super().shape_features(problem[:_FACTS]) | dict(zip(_OF_THE_LAYER, problem[2 * _FACTS :]))

    def quantities(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        up, down = (Triton.quantities(self, problem[at : at + _FACTS], config) for at in (0, _FACTS))
        both_us = up["estimated_us"] + down["estimated_us"]
        roofline_us = sum(one["estimated_us"] / one["estimated_time"] for one in (up, down))
        of_down = {f"down_{name}": down[name] for name in ("waves", "padding", "k_steps_per_stage", "estimated_time")}
        tiles, facts = Tiles.from_table(config, self.knobs), Facts._make(problem[:_FACTS])
        own = {
            "estimated_time": both_us / roofline_us,
            "down_share": down["estimated_us"] / both_us,
            # Experts get unequal shares, so a tile that just holds the mean is too short for half of them.
            "rows_over_tile": facts.m / tiles.block_m,
            "group_over_tiles_m": tiles.knobs["group_m"] / up["tiles_m"],
        }
        return up | of_down | own

    def estimated_times(self, layer: Layer, device: Device, configs: Sequence[Config]) -> np.ndarray:
        """From the formulas alone, over the layer's roofline."""
        table = self.config_numbers(layer.signature, device, configs)
        return np.asarray(self.quantities(self.problem_numbers(layer, device), list(table.T))["estimated_time"])

    def is_worth_scoring(self, problem: Numbers, config: Numbers) -> Number:
        return config[0] > 0

    def propose(self, problem: Any, device: Device, heuristic: Heuristic) -> Config:
        self.require_own(heuristic)
        return default_config(problem, device)

    def heuristic_candidates(self, problem: Any, device: Device, heuristic: Heuristic) -> Candidates:
        """The default alone, unless it breaks a limit."""
        alone = Candidates(self, problem.signature, device, [self.propose(problem, device, heuristic)])
        return alone if alone.configs else super().heuristic_candidates(problem, device, heuristic)


def _scale_block(signature: Signature) -> int:
    return int(signature.variant.rpartition(" ")[2]) if signature.variant.startswith("blocks") else 0


def _count_of_amd_knobs(device: Device) -> int:
    """RDNA has one shape of instruction, and Triton takes kpack only before gfx950."""
    if device.amd_instructions != "MFMA":
        return int(device.is_amd)
    return 2 if device.arch == "gfx950" else 3
