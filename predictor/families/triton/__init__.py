"""Our Triton GEMM and implicit-GEMM conv, and users' Triton kernels that are built like them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from ... import dtypes
from ...config import Config
from ...device import Device
from ...family import Number, Numbers
from ...frozen import FrozenDict
from ...limits import Check
from ...problem import Problem, Signature, ceil_div
from ..features import LOG_OFFSET
from ..resources import accumulators_per_lane, is_power_of_two
from ..seeds.schedule import Contraction, Instruction, deduce
from ..seeds.table import Heuristic, SeedTable, get_table, iree_table_name
from ..tiled import TiledFamily, element_bytes
from ..tiling import Estimate, Facts, Tiles, Tiling
from .estimate import estimate

SIDES = (16, 32, 64, 128, 256)
SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)
PROGRAMS_PER_UNIT_WORTH_SPLITTING = 8
TENSOR_MEMORY_BARRIER_BYTES = 64
REGISTER_TABLE = Path(__file__).with_name("registers_sm_90.json")

# The pipeline depths that are swept, by the bytes of one row in a K step: without split-K, then with it.
_SPLIT_DEPTHS = {128: (3, 4, 5), 256: (3, 4, 5), 512: (3,)}
_DEPTHS = {
    "gemm": (
        {32: (2, 4), 64: (1, 2, 3, 4, 5), 128: (2, 3, 4, 5, 6, 8), 256: (2, 3, 4, 5, 6), 512: (2, 3, 4)},
        _SPLIT_DEPTHS | {512: (3, 4)},
    ),
    "8-bit": (
        {32: (2, 4, 5), 64: (2, 3, 4, 5, 6), 128: (2, 3, 4, 5, 6, 8), 256: (2, 3, 4, 5), 512: (3,)},
        _SPLIT_DEPTHS,
    ),
    "conv2d": (
        {32: (2, 3, 4), 64: (2, 3, 4, 5), 128: (1, 2, 3, 4, 5, 6), 256: (2, 3, 4, 5), 512: (2, 3)},
        _SPLIT_DEPTHS,
    ),
    "unaligned": (
        {32: (2, 4), 64: (1, 2, 3, 4, 5), 128: (1, 2, 3, 4), 256: (2, 3, 4), 512: (2,)},
        {128: (2, 3), 256: (2, 3), 512: (2,)},
    ),
}


@cache
def _reported_registers() -> dict[str, dict[str, int]]:
    """What Triton 3.6 reports for our GEMM, by signature and binary. For convs the fit predicts no worse."""
    return json.loads(REGISTER_TABLE.read_bytes())


def _binary_name(config: Config) -> str:
    """Configs that differ only in how often they split K compile to one binary."""
    tile = f"{config.block_m} {config.block_n} {config.block_k}"
    return f"{tile} {config.num_warps} {config.num_stages} {int(config.split_k > 1)}"


def contiguous_dims(signature: Signature) -> tuple[str, str]:
    """Of A and of B."""
    return "m" if signature.layout.startswith("a.T") else "k", "n" if signature.layout.endswith("@ b") else "k"


def _aligned_operands(signature: Signature) -> list[bool]:
    """Whether the rows of A and of B start on 16 elements. Triton loads the others one element at a time."""
    return [dim not in signature.unaligned for dim in contiguous_dims(signature)]


def _spans_warps(config: Config, device: Device) -> bool:
    return config.block_m >= device.mma_rows > 16 and config.num_warps >= device.mma_rows // 16


def sums_in_tensor_memory(signature: Signature, rows: int, config: Config, device: Device) -> bool:
    """`rows` is the tile's side along the instruction's M. Triton 3.6 keeps the sums of i8 in registers."""
    is_wide = rows >= device.mma_rows and config.num_warps in (4, 8)
    return device.has_tensor_memory and is_wide and signature.dtype not in ("f32", "i8")


def _pipeline_shared_bytes(signature: Signature, config: Config, device: Device) -> int:
    """On NVIDIA."""
    width, stages, sides = element_bytes(signature), config.num_stages or 1, (config.block_m, config.block_n)
    if not device.has_async_copies:  # there is no pipeline, and narrow operands pass through as float32, in turn
        return (sum(sides) if width == 4 else max(sides)) * config.block_k * 4
    is_wide = _spans_warps(config, device) and device.has_wide_instruction_for(signature.dtype)
    has_tensor_memory = is_wide and device.has_tensor_memory
    total = TENSOR_MEMORY_BARRIER_BYTES * has_tensor_memory
    for side, dim, is_aligned in zip(sides, contiguous_dims(signature), _aligned_operands(signature)):
        # An asynchronous copy moves at least four bytes, and Hopper's wide instruction takes bytes only along K.
        is_transposed = width == 1 and dim != "k" and is_wide and not has_tensor_memory
        if width < 4 and (is_transposed or not is_aligned):
            buffers = min(stages, 2) if has_tensor_memory else 1
        else:
            buffers = stages if is_wide else max(stages - 1, 1)
        total += buffers * side * config.block_k * width
    return total


def _padded_lds(side: int, block_k: int, k_major: bool, width: int, stages: int, arch: str) -> int:
    """One operand on gfx950 or gfx1250, which pad against bank conflicts, and more where its rows are not along K."""
    size = stages * side * block_k * width
    if arch == "gfx950":
        return size + size // 1024 * (32 if k_major else 64)  # 16 would do with the 32-wide instruction
    return size + size // max(256, width * (block_k if k_major else side)) * (16 if k_major else 32)


def _pipeline_lds(signature: Signature, config: Config, arch: str) -> int:
    width, stages, sides = element_bytes(signature), config.num_stages or 1, (config.block_m, config.block_n)
    if stages == 1:
        return max(sides) * config.block_k * width
    if arch in ("gfx950", "gfx1250"):
        operands = zip(sides, contiguous_dims(signature))
        return sum(_padded_lds(side, config.block_k, dim == "k", width, stages, arch) for side, dim in operands)
    return (stages - 1) * sum(sides) * config.block_k * width


def _small_tile_lds(signature: Signature, config: Config, arch: str) -> int:
    """A tile under the matrix instruction may be multiplied in float32 vectors, and change its layout through LDS."""
    out_bytes = 2 if signature.dtype in ("f16", "fp8") else 4
    output = config.block_m * config.block_n * out_bytes if config.block_k * element_bytes(signature) < 32 else 0
    if arch.startswith("gfx9") and min(config.tile) < 16:
        return max(output, max(config.block_m, config.block_n) * config.block_k * 4 + 1024 * (arch == "gfx950"))
    return output


def shape_checks(signature: Signature, config: Config, device: Device, least_side: int = 1) -> Iterator[Check]:
    """What any kernel around `tl.dot` must keep to. It pads a small tile, but on NVIDIA not along K."""
    least_k = 1 if device.is_amd else 32 if element_bytes(signature) == 1 else 16
    yield Check(
        "tile shape",
        all(map(is_power_of_two, config.tile)) and min(config.tile[:2]) >= least_side and config.block_k >= least_k,
        "x".join(map(str, config.tile)),
        f"powers of two, at least {least_side}x{least_side}x{least_k}",
    )
    yield Check("subgroups", is_power_of_two(config.num_warps), str(config.num_warps), "a power of two")


class Triton(TiledFamily):
    heuristics = FrozenDict({**TiledFamily.heuristics, "IREE's default seeds": "iree-default"})

    def __init__(self, name: str = "triton") -> None:
        """Under another name it is a kernel that is built like ours, and whose registers we have no table of."""
        self.name = name

    def signature(self, problem: Problem) -> Signature:
        return problem.signature

    def runs(self, dtype: str, device: Device) -> bool:
        return dtype == "f32" or super().runs(dtype, device)  # tl.dot falls back on vector arithmetic

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        return shape_checks(signature, config, device)

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        """Fitted to real compiles; docs/limits.md says how well."""
        if device.is_amd:
            return max(need(signature, config, device.arch) for need in (_pipeline_lds, _small_tile_lds))
        output = config.block_m * config.block_n * 2 if device.arch == "sm_90" else 0  # it reuses the same space
        return max(_pipeline_shared_bytes(signature, config, device), output)

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        return int(sums_in_tensor_memory(signature, config.block_m, config, device))

    def is_safe_untimed(self, signature: Signature, config: Config, device: Device) -> bool:
        """If it gets a matrix instruction. On AMD the tile must hold one, and CDNA has one of 4 x 64 too."""
        if not device.is_amd or not (shapes := device.mma.get(signature.dtype)):
            return True
        short, long = sorted(config.tile[:2])
        is_thin = device.amd_instructions == "MFMA" and signature.dtype != "fp8" and short >= 4 and long >= 64
        return (short >= 16 and config.block_k >= min(k for _, _, k in shapes)) or (is_thin and config.block_k >= 64)

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        """What the compiler reported, or else a linear fit to that: accumulators, and addresses for each load."""
        if self.name == "triton" and device.arch == "sm_90":
            reported = _reported_registers().get("|".join(signature[:4]), {})
            if count := reported.get(_binary_name(config)):
                return count
        words = config.block_k * element_bytes(signature) / (4 * config.num_warps * device.subgroup_size)
        a_aligned, b_aligned = _aligned_operands(signature)
        a_cost = (1.2 if signature.op == "conv2d" else 0.62) if a_aligned else 6.0
        addresses = words * (config.block_m * a_cost + config.block_n * (0.62 if b_aligned else 6.0))
        per_accumulator, fixed = (1.15, 20) if _spans_warps(config, device) else (1.4, 30)
        if "n" in signature.unaligned:
            per_accumulator = 3.0 if _spans_warps(config, device) else 2.0
        return per_accumulator * accumulators_per_lane(config, device.subgroup_size) + addresses + fixed

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        return estimate(facts, tiles, tiling)

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        """Split-K is for problems that leave units idle, and each slice needs two steps to pipeline."""
        programs = np.ceil(facts.m / tiles.block_m) * np.ceil(facts.n / tiles.block_n) * facts.batch * tiles.split_k
        steps = facts.taps * np.ceil(facts.k / facts.taps / tiles.block_k)
        has_room = programs <= PROGRAMS_PER_UNIT_WORTH_SPLITTING * facts.units
        return (tiles.split_k == 1) | (has_room & (steps >= 2 * tiles.split_k))

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        width, aligned = element_bytes(signature), all(_aligned_operands(signature))
        whole, split = _DEPTHS["unaligned" if not aligned else "8-bit" if width == 1 else signature.op]
        configs = []
        for block_m, block_n, warps, row_bytes in product(SIDES, SIDES, (2, 4, 8), whole):
            # Left out: lanes with next to nothing to do, and lanes with more to hold or load than registers.
            threads = warps * device.subgroup_size
            if not 4 <= block_m * block_n / threads <= (64 if warps == 2 else 128):
                continue
            if (block_m + block_n) * row_bytes / threads > (512 if aligned else 256) or row_bytes < 16 * width:
                continue
            tile = (block_m, block_n, row_bytes // width, warps)
            configs += [Config(*tile, stages) for stages in whole[row_bytes]]
            if device.is_amd:  # whose LDS suits a short pipeline
                configs += [Config(*tile, 2, count) for count in SPLITS if row_bytes in split and block_m <= 128]
            elif block_m <= 128 and block_n >= 32 and warps == (8 if (block_m, block_n) == (128, 256) else 4):
                configs += [Config(*tile, *rest) for rest in product(split.get(row_bytes, ()), SPLITS)]
        return [config for config in configs if self.is_safe_untimed(signature, config, device)]

    def features_of_format_1(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        """They had an H100's clock and L2 on any device, and other names."""
        facts = Facts._make(problem)._replace(clocks_per_us=1750.0, l2_bytes_per_clock=1.8 * 3.35e6 / 132 / 1750)
        features = self.quantities(facts, config)
        features["sum_time"] = features["estimated_time"]
        features |= {f"knob:{name}": column for name, column in Tiles.from_table(config, self.knobs).knobs.items()}
        levels = {f"level:{name}": np.log(np.maximum(value, 0) + LOG_OFFSET) for name, value in features.items()}
        return features | levels | self.shape_features(facts)

    def seed_table(self, device: Device, heuristic: Heuristic) -> SeedTable:
        if heuristic != "seeds":
            return get_table(heuristic)
        fitted = get_table("triton-nvidia")
        if not device.is_amd:
            return fitted
        adaptations = {name: getattr(fitted, name) for name in ("round_to_power_of_two", "count_batch", "split_k_fill")}
        return replace(get_table(iree_table_name(device.arch)), **adaptations)

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        table = self.seed_table(device, heuristic)
        gemm, (batch, m, n, k) = problem.as_gemm, problem.bmnk
        bits = 8 * dtypes.BYTES[problem.dtype]
        trans_a = contiguous_dims(problem.signature)[0] == "m"
        # IREE leaves the narrowest problems to another pipeline; tl.dot pads them to one instruction.
        contraction = Contraction(problem.op, (max(m, 16),), (max(n, 16),), (k,), bits, trans_a, gemm.trans_b, batch)
        instruction = Instruction(16, 32 if bits == 8 else 16)
        schedule = deduce(
            contraction, table, [instruction], device, device.peak_tflops(problem.dtype), device.shared_bytes
        )
        if schedule is None:
            return Config(16, 16, instruction.k, 2)
        block_m, block_n, block_k = schedule.blocks
        if table.round_to_power_of_two:  # a K step never crosses from one filter tap to the next
            block_k = min(block_k, max(instruction.k, 1 << (gemm.channels - 1).bit_length()))
        workgroups = batch * ceil_div(m, block_m) * ceil_div(n, block_n)
        most = min(table.split_k_fill * device.units / workgroups, gemm.taps * ceil_div(gemm.channels, block_k) / 4)
        split_k = max((split for split in SPLITS if split <= most), default=1)
        return Config(block_m, block_n, block_k, schedule.subgroups, schedule.stages, split_k)
