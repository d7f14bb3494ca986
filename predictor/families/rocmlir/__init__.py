"""rocMLIR's GEMM and convs. Read from its source: nothing here was run against rocMLIR."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ... import dtypes
from ...config import Config
from ...device import Device
from ...errors import InputError
from ...family import Candidates
from ...files import read_toml
from ...limits import Check
from ...problem import FORWARD, Problem, Signature
from ..seeds.table import Heuristic
from ..tiled import TiledFamily, element_bytes
from .perf_config import KNOBS, is_mfma, parse_perf_config, swaps_m_and_n


@cache
def _default_lists() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("defaults.toml"))


class Rocmlir(TiledFamily):
    name = "rocmlir"
    runs_any_conv = True
    knobs = KNOBS

    def require(self, problem: Problem, device: Device) -> None:
        super().require(problem, device)
        if problem.direction != FORWARD and dtypes.BYTES[problem.dtype] == 1:
            raise InputError(f"rocMLIR does not run {problem.direction} convs in {problem.dtype}, only forward ones")

    def runs(self, dtype: str, device: Device) -> bool:
        return device.is_amd and (dtype == "f32" or super().runs(dtype, device))

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        knob, blocks = config.knobs.get, (config.block_m, config.block_n)
        if "thread_m" in config.knobs:  # without a matrix unit
            tile = knob("thread_m", 0), knob("thread_n", 0)
            passed = all(2 <= side <= 4 and block % side == 0 for block, side in zip(blocks, tile))
            yield Check("thread tile", passed, f"{tile[0]}x{tile[1]}", "2 to 4, dividing the block")
            return
        if missing := [name for name in KNOBS[:4] if name not in config.knobs]:
            yield Check("knobs", False, ", ".join(missing), "a config that sets them")
            return
        waves, mn, kpack = (knob("wave_m", 0), knob("wave_n", 0)), knob("mn_per_xdl", 16), knob("kpack", 1)
        depths = [k for m, _, k in device.mma.get(signature.dtype, ()) if m == mn]
        yield Check(
            "instruction", bool(depths), f"mn_per_xdl={mn}", f"one that {device.arch} has for {signature.dtype}"
        )
        fits = min(*waves, mn) > 0 and all(
            block % wave == 0 and block % min(waves) == 0 and wave % mn == 0 for block, wave in zip(blocks, waves)
        )
        fits = fits and config.num_warps * waves[0] * waves[1] == blocks[0] * blocks[1]
        yield Check(
            "wave tile", fits, f"wave_m={waves[0]}, wave_n={waves[1]}", f"multiples of {mn} that tile the block"
        )
        yield Check("unrolling", knob("force_unroll", 1) == 1, f"force_unroll={knob('force_unroll', 1)}", "1")
        if not depths:
            return
        packs, factor = config.block_k // max(kpack, 1), 4 if min(waves) <= 16 else 2
        need, whole = f"{packs} packs of {kpack}", packs * kpack == config.block_k
        if is_mfma(device):
            threads, spans = config.num_warps * device.subgroup_size, 64 // mn
            least = (spans, min(depths) // spans) if kpack > 1 else (min(depths), 1)
            passed = whole and config.block_k % factor == 0 and packs >= least[0] and kpack >= least[1]
            yield Check("K step", passed, need, f"at least {least[0]} packs of {least[1]}, and a multiple of {factor}")
            copies = config.block_k * min(blocks)
            yield Check("tile copy", copies >= threads, f"{threads} threads", f"the {copies} elements of a tile")
        else:
            per_lane = 16 if device.arch.startswith("gfx11") else min(depths) // 2
            passed = whole and packs % factor == 0 and config.block_k % per_lane == 0
            yield Check("K step", passed, need, f"a multiple of {factor} packs and of {per_lane} elements")

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        key = f"{'mfma' if is_mfma(device) else 'wmma'}_{8 * element_bytes(signature)}_bit"
        if key not in _default_lists():
            raise InputError(
                f"rocMLIR's default list for {signature.dtype} on {device} is not known here: pass a model"
            )
        entries, swapped = _default_lists()[key].split(), swaps_m_and_n(signature)
        return list(dict.fromkeys(parse_perf_config(f"v2:{entry},1,1,1", swapped, device) for entry in entries))

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: Candidates) -> np.ndarray:
        """The untuned default: least padding, and then the order of the list."""
        self.require_own(heuristic)
        (_, m, n, k), tiles = problem.bmnk, self.tiles(candidates)
        sides = (m, tiles.block_m), (n, tiles.block_n), (k, tiles.block_k)
        return np.prod([np.ceil(float(size) / block) * block for size, block in sides], axis=0)
