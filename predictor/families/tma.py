"""Our Triton GEMM and conv that move their tiles with descriptors, through the tensor memory accelerator (TMA)."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import Candidates, Number
from ..limits import Check
from ..problem import FORWARD, Gemm, Problem, Signature
from .resources import accumulators_per_lane, is_power_of_two
from .seeds.table import Heuristic
from .tiled import TiledFamily, element_bytes
from .tiling import Estimate, Facts, Tiles, Tiling
from .triton import TENSOR_MEMORY_BARRIER_BYTES, contiguous_dims, shape_checks, sums_in_tensor_memory
from .triton.estimate import estimate

ROW_BYTES = 16  # every row of a described tensor starts on a multiple of this
WARP_GROUP_ROWS = 64  # of the matrix instruction that four warps run together
BARRIER_BYTES = 24  # for each stage, at most
HALVING_BYTES_PER_WARP = 2048
PROGRAMS_PER_UNIT_WORTH_SPLITTING = 3

# What is swept. A tile is block_m, block_n and warps; depths go by the bytes of one row in a K step.
_SMALL_TILES = [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 4)]
_LARGE_TILES = [(256, 64, 4), (128, 256, 8), (256, 128, 8)]
_NARROW_TILES = [
    (*sides, 4) for short, long in product((16, 32), (64, 128)) for sides in ((short, long), (long, short))
]
_TILES = {
    "matrices": [*_NARROW_TILES, *_SMALL_TILES, *_LARGE_TILES, (64, 256, 4)],
    "patches": [*_SMALL_TILES, *_LARGE_TILES, (128, 32, 4), (64, 256, 8)],
}
_DEPTHS = {
    "matrices": {64: (4,), 128: (2, 3, 4, 5, 6, 8), 256: (2, 3, 4, 6), 512: (3, 4)},
    "patches": {32: (6,), 64: (5,), 128: (3, 4, 5, 6), 256: (3, 4)},
}
_SPLIT_DEPTHS = {128: (3, 6), 256: (4,), 512: (4,)}
_SPLITS = (2, 3, 4, 5, 6, 8, 16, 32)
_PATCHES = {  # rows and columns, by block_m. The rest of the tile is further images
    64: [(4, 16), (8, 8), (4, 4), (2, 2), (1, 1)],
    128: [(4, 32), (8, 16), (8, 8), (4, 4), (2, 2), (1, 1)],
    256: [(8, 32), (16, 16), (8, 8), (4, 4), (2, 2)],
}


def obstacle(problem: Problem) -> str | None:
    """Why descriptors cannot run the problem, if so."""
    gemm, width = problem.as_gemm, dtypes.BYTES[problem.dtype]
    if dtypes.family(problem.dtype) not in ("f16", "fp8", "i8", "tf32"):
        return f"it has no {problem.dtype} arithmetic"
    if dtypes.BYTES[problem.out_dtype] != _out_bytes(problem.signature):
        return f"it does not write {problem.out_dtype} from {problem.dtype}"
    if not isinstance(problem, Gemm):
        if problem.signature.layout != "nhwc" or problem.direction != FORWARD or not problem.is_isotropic:
            return "it takes forward NHWC convs with one group, and one stride and dilation for both axes"
        # A strided descriptor sees the input in whole steps. Only a single tap never reads the part step at the end.
        is_one_tap = (problem.filter_h, problem.filter_w, problem.pad_h, problem.pad_w) == (1, 1, 0, 0)
        if any(axis.size % axis.stride for axis in problem.axes) and not is_one_tap:
            return "the stride must divide the input's height and width"
    rows = (gemm.m if gemm.trans_a else gemm.channels, gemm.channels if gemm.trans_b else gemm.n)
    if any(row * width % ROW_BYTES for row in rows) or gemm.n * dtypes.BYTES[problem.out_dtype] % ROW_BYTES:
        return f"each tensor's rows must be multiples of {ROW_BYTES} bytes"
    return None


def is_a_gemm(problem: Problem) -> bool:
    """As a conv is that reads each pixel once, in order."""
    gemm = problem.as_gemm
    return gemm.taps == gemm.stride == 1 and gemm.a_elements == gemm.batch * gemm.m * gemm.k


def described_as(problem: Problem) -> str:
    """For `Signature.descriptors`."""
    if obstacle(problem):
        return ""
    return "matrices" if is_a_gemm(problem) else "patches"


def descriptors_check(signature: Signature, device: Device) -> Check:
    can_describe = device.has_tma and bool(signature.descriptors)
    return Check("descriptors", can_describe, "a problem and a device for them", "see the triton-tma kernel")


def patch_check(config: Config, loads_patches: bool, otherwise: str) -> Check:
    patch_h, patch_w = (config.knobs.get(name, 0) for name in ("patch_h", "patch_w"))
    if not loads_patches:
        return Check("patch", patch_h == patch_w == 0, f"{patch_h}x{patch_w}", otherwise)
    fits = is_power_of_two(patch_h) and is_power_of_two(patch_w) and patch_h * patch_w <= config.block_m
    return Check("patch", fits, f"{patch_h}x{patch_w}", "powers of two, with at most block_m pixels")


def all_programs_fit(family: TiledFamily, signature: Signature, config: Config, device: Device) -> bool:
    """On one unit at once. A persistent program that had to wait for another would only add a tail."""
    programs = config.knobs.get("persistent", 0)
    shared_bytes = programs * (family.shared_bytes(signature, config, device) + 1024)
    return programs < 2 or (programs * config.num_warps <= 8 and shared_bytes <= device.shared_bytes_per_unit)


def is_transposed(signature: Signature, config: Config) -> bool:
    """Whether the tile is computed as B.T @ A.T, which makes block_n the rows of the matrix instruction."""
    return signature.descriptors == "patches" or config.block_m < WARP_GROUP_ROWS


def _out_bytes(signature: Signature) -> int:
    return dtypes.BYTES[dtypes.default_output("bf16" if signature.dtype == "fp8" else signature.dtype)]


def _instruction_rows(signature: Signature, config: Config) -> int:
    return config.block_n if is_transposed(signature, config) else config.block_m


def _halving_bytes(signature: Signature, config: Config, tile_bytes: int) -> int:
    """To cut a tile that lies in tensor memory in two, at most."""
    most = HALVING_BYTES_PER_WARP * config.num_warps
    return most if is_transposed(signature, config) else min(most, tile_bytes // 4)


def _pipeline_bytes(signature: Signature, config: Config, device: Device) -> int:
    stages, width = config.num_stages or 1, element_bytes(signature)
    a, b = (side * config.block_k * width for side in (config.block_m, config.block_n))
    if device.arch == "sm_90":
        return stages * (a + b)
    if not device.has_wide_instruction_for(signature.dtype) or _instruction_rows(signature, config) < WARP_GROUP_ROWS:
        return (stages - 1) * (a + b) or max(a, b)  # one stage is then in registers
    total = stages * (a + b) + TENSOR_MEMORY_BARRIER_BYTES
    # The instruction cannot read these across K, so they are transposed into two more buffers.
    for size, side, dim in zip((a, b), config.tile, contiguous_dims(signature)):
        total += 2 * size * (stages > 1 and dim != "k" and (width == 4 or side * width < 32))
    return total


def _tiles_m(facts: Facts, tiles: Tiles) -> Number:
    patch_h, patch_w = (np.maximum(tiles.knobs[name], 1) for name in ("patch_h", "patch_w"))
    images = facts.m / (facts.out_h * facts.out_w)
    patches = np.ceil(images * patch_h * patch_w / tiles.block_m) * np.ceil(facts.out_h / patch_h)
    return np.where(
        tiles.knobs["patch_h"] > 0, patches * np.ceil(facts.out_w / patch_w), np.ceil(facts.m / tiles.block_m)
    )


class Tma(TiledFamily):
    name = "triton-tma"
    # A knob that a config lacks is 0.
    knobs = (
        "persistent",  # so many programs for each unit walk all the tiles. 0: a program for each tile
        "halves",  # 1: a tile is stored in two halves, which leaves shared memory for one more stage
        "patch_h",  # a conv's tile is these rows and columns of the output, in as many images as make block_m pixels
        "patch_w",
    )

    def signature(self, problem: Problem) -> Signature:
        return problem.signature._replace(unaligned="", descriptors=described_as(problem))

    def require(self, problem: Problem, device: Device) -> None:
        if reason := obstacle(problem) if device.has_tma else f"{device} has no tensor memory accelerator":
            raise InputError(f"the {self.name} kernel cannot run this problem: {reason}")
        super().require(problem, device)

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        persistent, halves = (config.knobs.get(name, 0) for name in ("persistent", "halves"))
        yield from shape_checks(signature, config, device, least_side=16)
        yield Check("persistent", persistent >= 0, f"{persistent} programs for each SM", "0 or more")
        # Otherwise the halves lie in different warps, and pass through shared memory.
        rows = _instruction_rows(signature, config)
        can_halve = rows >= 16 * config.num_warps and min(config.tile[:2]) >= WARP_GROUP_ROWS
        yield Check(
            "halves", halves in (0, int(can_halve)), str(halves), "0, or 1 with sides from 64 and 16 rows for each warp"
        )
        yield patch_check(config, signature.descriptors == "patches", "none, in a GEMM")

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        """Fitted to real compiles; docs/limits.md says how well."""
        stages, pipeline = config.num_stages or 1, _pipeline_bytes(signature, config, device)
        stored = config.block_m * config.block_n * (4 if config.split_k > 1 else _out_bytes(signature))
        if config.knobs.get("halves"):
            stored = stored // 2 + _halving_bytes(signature, config, stored) * device.has_tensor_memory
        # A persistent program loads its next tile while it stores one. Any other stores through the pipeline's space.
        if config.knobs.get("persistent") and stages > 1:
            return pipeline + stages * BARRIER_BYTES + stored + 4 * config.block_n  # the last is for a bias
        return max(pipeline + stages * BARRIER_BYTES, stored)

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        """A persistent program sums its next tile while it stores one."""
        is_overlapped = bool(config.knobs.get("persistent")) and (config.num_stages or 1) > 1
        rows = _instruction_rows(signature, config)
        return sums_in_tensor_memory(signature, rows, config, device) * (1 + is_overlapped)

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        return accumulators_per_lane(config, device.subgroup_size) + (40 if config.knobs.get("persistent") else 26)

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        return Tiling(facts, tiles, _tiles_m(facts, tiles), tiles.knobs["persistent"])

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        return estimate(facts, tiles, tiling, by_tma=True)

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        """Split-K is for idle units, persistence for more tiles than programs, and a patch must be mostly there."""
        tiling, knobs = self.tiling(facts, tiles), tiles.knobs
        has_room = (tiling.programs <= PROGRAMS_PER_UNIT_WORTH_SPLITTING * facts.units) & (tiling.steps >= 2)
        has_work = tiling.programs > knobs["persistent"] * facts.units
        has_images = tiles.block_m < 2 * facts.m / (facts.out_h * facts.out_w) * knobs["patch_h"] * knobs["patch_w"]
        return ((tiles.split_k == 1) | has_room) & has_work & ((knobs["patch_h"] == 0) | has_images)

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        loads, width, configs = signature.descriptors, element_bytes(signature), []
        for (block_m, block_n, warps), (row_bytes, depths) in product(_TILES[loads], _DEPTHS[loads].items()):
            if row_bytes < 16 * width:
                continue
            area, tile = block_m * block_n, (block_m, block_n, row_bytes // width, warps)
            pipelines = [(stages, 1, 0, 0) for stages in depths]  # stages, split_k, persistent, halves
            if area >= 64 * 128 and row_bytes <= 256:
                for stages, halves in product(set(depths) & {3, 4, 5, 6}, (0, 1) if area >= 128 * 128 else (0,)):
                    pipelines += [(stages, 1, programs, halves) for programs in (1, 2)]
            if area <= 128 * 128 and block_m <= 128 and block_n >= 64 and warps == 4:
                pipelines += product(_SPLIT_DEPTHS.get(row_bytes, ()), _SPLITS, (0,), (0,))
            for (stages, split_k, *knobs), patch in product(
                pipelines, _PATCHES[block_m] if loads == "patches" else [(0, 0)]
            ):
                configs.append(Config(*tile, stages, split_k, dict(zip(self.knobs, (*knobs, *patch)))))
        return [config for config in configs if all_programs_fit(self, signature, config, device)]

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: Candidates) -> np.ndarray:
        """The rough time. No seed table knows of pipelines or patches."""
        self.require_own(heuristic)
        return self.estimated_us(problem, device, candidates)
