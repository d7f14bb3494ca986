"""What a tiled kernel's config needs of the hardware, against what the device has."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..config import Config
from ..device import Device
from ..limits import Check

TENSOR_MEMORY_ROWS, TENSOR_MEMORY_COLUMNS = 128, 512  # of 32-bit cells, on each SM that has it


class Usage(NamedTuple):
    """What a real compiler says that a config needs."""

    registers: int  # per lane
    spills: int  # registers per lane; on NVIDIA, four-byte words of stack
    shared_bytes: int

    @staticmethod
    def from_amdgcn(assembly: str) -> "Usage":
        """The worst over the kernels of a listing."""
        fields = ("vgpr_count", "vgpr_spill_count", "group_segment_fixed_size")
        return Usage(*(max(map(int, re.findall(rf"\.{field}:\s+(\d+)", assembly))) for field in fields))


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def register_cap(device: Device, num_warps: int) -> int:
    """Registers that one lane can have, given that the whole workgroup must fit on four SIMDs."""
    return min(device.max_registers, device.registers_per_simd // -(-num_warps // 4))


def accumulators_per_lane(config: Config, subgroup_size: int) -> float:
    return config.block_m * config.block_n / (config.num_warps * subgroup_size)


def resource_checks(config: Config, device: Device, shared_bytes: int, tensor_memory_tiles: int) -> Iterator[Check]:
    """The limits of the hardware. `tensor_memory_tiles` is 0 where the accumulators are in registers."""
    yield Check(
        "shared memory", shared_bytes <= device.shared_bytes, f"{shared_bytes:,} bytes", f"{device.shared_bytes:,}"
    )
    threads = config.num_warps * device.subgroup_size
    yield Check("threads", threads <= device.max_threads, f"{threads} threads", f"{device.max_threads}")
    # Accumulators that fill the cap leave nothing for operands and must spill. Anything tighter loses winners.
    accumulators, cap = accumulators_per_lane(config, device.subgroup_size), register_cap(device, config.num_warps)
    limit = f"under {cap}, the register cap of {device.arch} at {config.num_warps} subgroups"
    if tensor_memory_tiles:
        columns = tensor_memory_tiles * config.block_m * config.block_n // TENSOR_MEMORY_ROWS
        yield Check("tensor memory", columns <= TENSOR_MEMORY_COLUMNS, f"{columns} columns", f"{TENSOR_MEMORY_COLUMNS}")
        # They pass through the registers only to be stored, and up to about twice the cap that needs no spill.
        cap, limit = 2 * cap, f"under {2 * cap}, twice the register cap, since they lie in tensor memory"
    yield Check("registers", accumulators < cap, f"{accumulators:g} accumulators per lane", limit)
