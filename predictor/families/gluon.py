"""Triton's Gluon GEMM for gfx1250: one warp for each SIMD, and a ring of LDS buffers that the TDM engine fills.

Each load is issued right after the wait for the tile before it, so `num_stages` buffers hide it behind
`num_stages - 1` whole iterations. No timings exist: the heuristic is a model of that overlap and nothing more.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import Candidates
from ..limits import Check
from ..problem import Problem, Signature
from .resources import is_power_of_two
from .seeds.table import Heuristic
from .tiled import TiledFamily
from .tiling import MEMORY_LATENCY_US, Facts

BLOCK_K = 128  # four slices of the 16x16x32 instruction
L2_OVER_MEMORY = 2.0  # assumed ratio of their bandwidths


class Gluon(TiledFamily):
    name = "gluon"
    ops = ("gemm",)
    knobs = ("l2_prefetch_distance",)

    def runs(self, dtype: str, device: Device) -> bool:
        return dtypes.family(dtype) == "f16"

    def require(self, problem: Problem, device: Device) -> None:
        if device.arch != "gfx1250":
            raise InputError(f"the gluon kernel runs on gfx1250 only, not on {device}")
        if problem.layout.startswith("a.T"):
            raise InputError("the gluon kernel does not take a transposed A")
        super().require(problem, device)

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        sides = config.block_m, config.block_n
        yield Check(
            "tile shape",
            all(is_power_of_two(side) and side >= 32 for side in sides) and config.block_k == BLOCK_K,
            f"{config.block_m}x{config.block_n}x{config.block_k}",
            f"powers of two from 32, and block_k {BLOCK_K}",
        )
        yield Check("subgroups", config.num_warps == 4, str(config.num_warps), "4, one for each SIMD")
        yield Check("buffers", (config.num_stages or 0) >= 2, str(config.num_stages), "at least 2")
        yield Check("split-K", config.split_k == 1, str(config.split_k), "1")
        distance = config.knobs.get("l2_prefetch_distance", 0)
        yield Check("L2 prefetch", 0 <= distance <= 5, f"{distance} iterations", "0 to 5")

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        """Rows are padded against bank conflicts, except the last of each operand."""
        a = config.block_m * (config.block_k + 8)
        if signature.layout.endswith("b.T"):
            return 2 * (config.num_stages or 0) * (a + config.block_n * (config.block_k + 8)) - 32
        return 2 * (config.num_stages or 0) * (a + config.block_k * (config.block_n + 16)) - 48

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        sides = (32, 64, 128, 256)
        return [Config(m, n, BLOCK_K, 4, buffers) for buffers, m, n in product((2, 3, 4), sides, sides)]

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: Candidates) -> np.ndarray:
        """Estimated microseconds. Ties go to fewer buffers, which come first in the space."""
        self.require_own(heuristic)
        (batch, m, n, k), tiles = problem.bmnk, self.tiles(candidates)
        block_m, block_n, block_k, buffers = tiles.block_m, tiles.block_n, tiles.block_k, tiles.num_stages
        steps = np.ceil(k / block_k)
        rounds = np.ceil(batch * np.ceil(m / block_m) * np.ceil(n / block_n) / device.units)
        compute_us = block_m * block_n * block_k / (device.peak_tflops(problem.dtype) * 5e5 / device.units)
        load_us = (block_m + block_n) * block_k * 2 / (L2_OVER_MEMORY * device.bandwidth_tb_s * 1e6 / device.units)
        # An iteration stalls if the `buffers - 1` iterations since a load was issued have not covered it.
        iteration_us = np.max([compute_us, load_us, (MEMORY_LATENCY_US + load_us) / np.maximum(buffers - 1, 1)], axis=0)
        total_us = rounds * (MEMORY_LATENCY_US + load_us + steps * iteration_us) + Facts.of(problem, device).memory_us
        return np.where((buffers > 2) & (buffers > steps), 2 * total_us.max(), total_us)  # the ring would never fill
