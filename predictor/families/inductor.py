"""What `torch.compile` can run a GEMM with: Inductor's classic template, its persistent TMA template, or ATen."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import Candidates, Number
from ..limits import Check
from ..problem import Problem, Signature
from .seeds.table import Heuristic
from .tiled import element_bytes
from .tiling import Estimate, Facts, Tiles, Tiling
from .tma import BARRIER_BYTES, ROW_BYTES, obstacle
from .triton import Triton, shape_checks
from .triton.estimate import estimate
from .vendor import VENDOR, WithVendor, vendor_us

_CLASSIC = Triton("inductor")  # the template is built like our own classic kernel

# What is swept. A tile is block_m, block_n and warps; depths go by the bytes of one row in a K step.
_TMA_TILES = [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 4), (128, 128, 8), (128, 256, 8), (256, 128, 8)]
_TILES = [
    *[(16, 16, 2), (16, 32, 2), (16, 32, 4), (16, 64, 4), (16, 128, 4), (32, 16, 2), (32, 32, 4), (32, 64, 4)],
    *[(64, 16, 4), (64, 32, 4), (128, 32, 4), (64, 256, 4), *_TMA_TILES],
]
_DEPTHS = {32: (4,), 64: (3, 5), 128: (2, 3, 4, 5, 6, 8), 256: (4, 6), 512: (4,)}
_TMA_DEPTHS = {128: (3, 4, 6), 256: (3, 4, 6), 512: (4,)}
_DEEP_STEPS = ((512, 6), (1024, 4))  # row bytes and stages for the smallest tiles, since no template can split K


def vector_lengths(problem: Problem) -> tuple[int, int, int]:
    """For M, N and K: the elements in 16 bytes of a row along it, or 1 if no tensor has such rows.

    Inductor writes sizes into the source, so Triton moves 16 bytes at once wherever a size is a multiple of this.
    """
    gemm = problem.as_gemm
    of_operand, of_output = (ROW_BYTES // dtypes.BYTES[dtype] for dtype in (problem.dtype, problem.out_dtype))
    return (
        of_operand if gemm.trans_a else 1,
        of_output if gemm.trans_b else max(of_operand, of_output),
        of_operand if gemm.trans_b or not gemm.trans_a else 1,
    )


class Inductor(WithVendor):
    name = "inductor"
    ops = ("gemm",)
    # A knob that a config lacks is 0.
    knobs: tuple[str, ...] = (
        "tma",  # 1: the persistent TMA template
        "vendor",  # 1: ATen, which calls cuBLAS
    )
    tma_template = "persistent TMA"

    def runner(self, config: Config) -> str:
        return "ATen" if config == VENDOR else self.tma_template if config.knobs.get("tma") else "classic"

    def signature(self, problem: Problem) -> Signature:
        gemm = problem.as_gemm
        unaligned = [dim for dim, length in zip("mnk", vector_lengths(problem)) if getattr(gemm, dim) % length]
        # The TMA templates have no batch, and need 32 elements in a row of fp8.
        has_tma = gemm.batch == 1 and not obstacle(problem) and gemm.k >= 32
        return problem.signature._replace(unaligned="".join(unaligned), descriptors="matrices" if has_tma else "")

    def runs(self, dtype: str, device: Device) -> bool:
        return dtypes.family(dtype) in ("f16", "fp8", "tf32", "f32") and _CLASSIC.runs(dtype, device)

    def require(self, problem: Problem, device: Device) -> None:
        if dtypes.family(problem.dtype) == "fp8" and (problem.layout != "a @ b.T" or problem.bmnk[0] > 1):
            raise InputError(f"the {self.name} kernel runs fp8 as scaled_mm does: as a @ b.T, with no batch")
        if problem.dtype in ("i8", "i32"):
            raise InputError(f"the {self.name} kernel does not run {problem.dtype}")
        super().require(problem, device)

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        yield from shape_checks(signature, config, device, least_side=16)
        yield Check("split-K", config.split_k == 1, f"{config.split_k} slices", "1")
        if config.knobs.get("tma"):
            can_describe = device.has_tma and bool(signature.descriptors)
            yield Check("descriptors", can_describe, "a problem and a device for them", "no batch, and aligned rows")
            yield Check("TMA subgroups", config.num_warps >= 4, str(config.num_warps), "4 or more")

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        if config.knobs.get("vendor"):
            return device.shared_bytes
        if not config.knobs.get("tma"):
            return _CLASSIC.shared_bytes(signature, config, device)
        stage = (config.block_m + config.block_n) * config.block_k * element_bytes(signature) + BARRIER_BYTES
        pipeline, stored = (config.num_stages or 1) * stage, config.block_m * config.block_n * 2
        # The template for fp8 has one loop over all tiles, so its pipeline stays full while it stores one.
        return pipeline + min(stored, 2**15) if signature.dtype == "fp8" else max(pipeline, stored)

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        is_overlapped = bool(config.knobs.get("tma")) and signature.dtype == "fp8"  # as in `shared_bytes`
        return _CLASSIC.tensor_memory_tiles(signature, config, device) * (1 + is_overlapped)

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        return device.max_registers if config.knobs.get("vendor") else _CLASSIC.registers(signature, config, device)

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        return Tiling(facts, tiles, persistent=tiles.knobs["tma"])

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        ours = estimate(facts, tiles, tiling, by_tma=tiles.knobs["tma"] > 0)
        masks_k = (facts.k_alignment < tiles.block_k) & (tiles.knobs["tma"] + tiles.knobs["vendor"] == 0)
        return ours._replace(
            time_us=np.where(tiles.knobs["vendor"] > 0, vendor_us(facts), ours.time_us),
            details={"masks_k": np.where(masks_k, 1, 0)},
        )

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        """No tile that is mostly padding. Below 64 rows, padding may buy the wide matrix instruction."""
        fits = (tiles.block_m < np.maximum(2 * facts.m, 65)) & (tiles.block_n < np.maximum(2 * facts.n, 65))
        return (fits & (tiles.block_k < np.maximum(2 * facts.k, 33))) | (tiles.knobs["vendor"] > 0)

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        width, configs = element_bytes(signature), [VENDOR]
        for tiles, depths, knobs in ((_TILES, _DEPTHS, {}), (_TMA_TILES, _TMA_DEPTHS, {"tma": 1})):
            for block_m, block_n, warps in tiles:
                if width == 1 and block_m * block_n > 64 * warps * device.subgroup_size:
                    continue  # each step of fp8 is summed apart, which takes a second accumulator
                steps = [pair for row_bytes in depths for pair in product([row_bytes], depths[row_bytes])]
                for row_bytes, stages in [*steps, *(_DEEP_STEPS if block_m + block_n <= 64 else ())]:
                    configs.append(Config(block_m, block_n, row_bytes // width, warps, stages, knobs=knobs))
        return configs

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: Candidates) -> np.ndarray:
        """ATen first, as in a plain `torch.compile`, and then the templates by their rough time."""
        self.require_own(heuristic)
        return np.where(self.tiles(candidates).knobs["vendor"] > 0, 0, self.estimated_us(problem, device, candidates))
