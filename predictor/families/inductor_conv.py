"""What `torch.compile` can run a conv with: our two templates, which take on its epilogue, or cuDNN."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import Number
from ..limits import Check
from ..problem import Problem, Signature, ceil_div
from .inductor import Inductor
from .resources import accumulators_per_lane
from .tiling import Facts, Tiles, Tiling
from .tma import BARRIER_BYTES, WARP_GROUP_ROWS, Tma, all_programs_fit, described_as, descriptors_check, patch_check
from .triton import shape_checks
from .vendor import VENDOR

VECTOR = 8  # elements in one load of 16 bytes
_TMA = Tma()

# What is swept. A tile is pixels, filters and warps. Depths are the stages, by block_k.
_TMA_TILES = [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 4), (256, 64, 4), (128, 256, 8), (256, 128, 8)]
_TILES = [
    *[(64, 16, 4), (128, 16, 4), (32, 32, 4), (64, 32, 4), (128, 32, 4), (256, 32, 4)],
    *[(16, 64, 4), (32, 64, 4), (32, 128, 4), (64, 128, 8), (128, 128, 8), (64, 256, 8), *_TMA_TILES],
]
_DEPTHS = {16: (3,), 32: (2, 4), 64: (2, 3, 4, 6), 128: (3, 5), 256: (3,)}
_UNALIGNED_DEPTHS = {16: (3,), 32: (2, 4), 64: (3, 4)}
_TMA_DEPTHS = {32: (5,), 64: (3, 4, 6), 128: (3, 4)}
_SPLIT_DEPTHS = {64: (4,), 128: (4,)}
_SPLITS = (2, 3, 4, 6, 8, 12, 16)
_PATCHES = {  # rows and columns, by block_m. The rest of the tile is further images
    64: [(4, 16), (8, 8), (4, 4), (1, 1)],
    128: [(8, 16), (8, 8), (4, 4), (2, 2)],
    256: [(16, 16), (8, 8), (4, 4), (2, 2)],
}


def padded_channels(channels: int) -> int:
    """An input's channels are copied with zeros after them, unless they fill loads of 8 bytes.

    Triton loads any others one by one, with no pipeline and with a register for each address.
    """
    return channels if channels % 4 == 0 else 4 if channels < 4 else ceil_div(channels, VECTOR) * VECTOR


class InductorConv(Inductor):
    name = "inductor-conv"
    ops = ("conv2d",)
    knobs = (*Inductor.knobs, "persistent", "patch_h", "patch_w")  # the last three are as in the TMA kernel
    tma_template = "TMA"

    def signature(self, problem: Problem) -> Signature:
        gemm = problem.as_gemm
        unaligned = "n" * bool(gemm.n % VECTOR) + "k" * bool(gemm.channels % VECTOR)
        return problem.signature._replace(unaligned=unaligned, descriptors=described_as(problem))

    def runs(self, dtype: str, device: Device) -> bool:
        return dtypes.family(dtype) == "f16" and super().runs(dtype, device)

    def require(self, problem: Problem, device: Device) -> None:
        super().require(problem, device)
        if problem.signature.layout != "nhwc":
            raise InputError(f"the {self.name} kernel takes NHWC convs with one group")

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        yield from shape_checks(signature, config, device, least_side=16)
        is_tma, persistent = bool(config.knobs.get("tma")), config.knobs.get("persistent", 0)
        if is_tma:
            yield descriptors_check(signature, device)
        yield Check("persistent", persistent == 0 or (persistent > 0 and is_tma), str(persistent), "only with TMA")
        yield patch_check(config, is_tma and signature.descriptors == "patches", "none")

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        if config.knobs.get("vendor"):
            return device.shared_bytes
        stages = config.num_stages or 1
        pipeline = stages * ((config.block_m + config.block_n) * config.block_k * 2 + BARRIER_BYTES)
        stored = min(config.block_m * config.block_n * 4, 2**15)  # the tile changes its layout a part at a time
        return pipeline + stored if config.knobs.get("persistent") else max(pipeline, stored)

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        has_wide_instruction = device.has_tensor_memory and max(config.tile[:2]) >= WARP_GROUP_ROWS
        return has_wide_instruction * (1 + bool(config.knobs.get("persistent")))

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        if config.knobs.get("vendor") or not config.knobs.get("tma"):
            return super().registers(signature, config, device)
        return accumulators_per_lane(config, device.subgroup_size) + 64

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        """Loads by pointers run through a filter's whole row, so only its end is padded to a step."""
        runs = np.where(tiles.knobs["tma"] > 0, facts.taps, np.sqrt(facts.taps))
        return _TMA.tiling(facts._replace(taps=runs), tiles)

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        fits = (tiles.block_n < np.maximum(2 * facts.n, 33)) & (tiles.block_m < np.maximum(2 * facts.m, 65))
        is_filled = tiles.block_k < np.maximum(2 * facts.k / np.sqrt(facts.taps), 33)
        return (fits & is_filled & _TMA.suits(facts, tiles)) | (tiles.knobs["vendor"] > 0)

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        configs, depths = [VENDOR], _UNALIGNED_DEPTHS if "k" in signature.unaligned else _DEPTHS
        for tile in _TILES:
            configs += _pipelines(tile, depths, {})
        for tile in _TMA_TILES if signature.descriptors else ():
            patches = _PATCHES[tile[0]] if signature.descriptors == "patches" else [(0, 0)]
            for (patch_h, patch_w), persistent in product(patches, (0, 1, 2)):
                knobs = {"tma": 1, "persistent": persistent, "patch_h": patch_h, "patch_w": patch_w}
                configs += _pipelines(tile, _TMA_DEPTHS, knobs)
        return [config for config in configs if all_programs_fit(self, signature, config, device)]


def _pipelines(tile: tuple[int, int, int], depths: dict[int, tuple[int, ...]], knobs: dict[str, int]) -> list[Config]:
    block_m, block_n, warps = tile
    steps = [(block_k, stages, 1) for block_k in depths for stages in depths[block_k]]
    if block_m <= 128 and block_n <= 128 and warps == 4 and not knobs.get("persistent"):
        deep = [block_k for block_k in _SPLIT_DEPTHS if block_k in depths]
        steps += [(block_k, *rest) for block_k in deep for rest in product(_SPLIT_DEPTHS[block_k], _SPLITS)]
    return [Config(block_m, block_n, block_k, warps, stages, split_k, knobs) for block_k, stages, split_k in steps]
