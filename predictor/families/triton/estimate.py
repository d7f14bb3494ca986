"""A rough time for our Triton kernels. Models name its parts as features, so each keeps its meaning."""

from functools import reduce

import numpy as np

from ...device import NARROW_INSTRUCTION_RATE
from ...family import Number
from ..tiling import LAUNCH_US, Estimate, Facts, Tiles, Tiling, smooth_maximum

BAND_ROWS = 8  # the kernel walks the output in bands of so many tile rows
# For one unit: what it can take from L2 when it reads alone, read from shared memory, and store.
LOAD_BYTES_PER_CLOCK = 64
SHARED_BYTES_PER_CLOCK = 128
STORE_BYTES_PER_CLOCK = 32
LOOP_CLOCKS = 60  # a step's barriers and address arithmetic
CLOCKS_PER_LOAD = 8  # to issue one load of 16 bytes


def estimate(facts: Facts, tiles: Tiles, tiling: Tiling, by_tma: Number = False) -> Estimate:
    """`by_tma` is for the kernel with descriptors: no lane issues a load, and a short tile is computed transposed."""
    block_m, block_n, block_k, warps = tiles.block_m, tiles.block_n, tiles.block_k, tiles.num_warps
    unit_steps = tiling.rounds * tiling.steps

    has_wide_instruction = facts.mma_rows > 16
    spans_warps = has_wide_instruction & ((block_m >= facts.mma_rows) | by_tma) & (warps >= facts.mma_rows / 16)
    busy_simds = np.minimum(warps * tiling.resident / 4, 1)
    share_of_peak = np.where(spans_warps, 1, np.where(has_wide_instruction, NARROW_INSTRUCTION_RATE, 1))
    step_us = block_m * block_n * block_k / (facts.macs_per_us / facts.units * busy_simds * share_of_peak)

    one_unit_clocks = tiling.rounds * tiling.live_bytes / LOAD_BYTES_PER_CLOCK
    all_units_clocks = tiling.programs * tiling.live_bytes / (facts.l2_bytes_per_clock * facts.units)

    # The wide instruction reads B again for each of its rows of A. Otherwise each warp reads its own, square part.
    rows_read = np.where(
        spans_warps, block_m + block_n * block_m / facts.mma_rows, 2 * np.sqrt(block_m * block_n * warps)
    )
    shared_clocks = (tiling.stage_bytes + rows_read * block_k * facts.in_bytes) / SHARED_BYTES_PER_CLOCK

    # B is read again for each band, unless it stays in L2.
    b_bytes = facts.n * facts.k * facts.in_bytes
    b_rereads = (np.ceil(tiling.tiles_m / BAND_ROWS) - 1) * np.minimum(1, np.square(b_bytes / (facts.l2_bytes / 2)))
    # A conv reads its input again for each tap, from L2 only if all running programs' pixels fit there.
    pixel_bytes = facts.k / facts.taps * facts.in_bytes
    running_pixels = tiling.running / tiling.tiles_n / tiles.split_k * block_m
    tap_footprint = np.where(facts.taps > 1, running_pixels * pixel_bytes / facts.l2_bytes, 0)
    tap_rereads = (facts.taps - 1) * np.minimum(1, np.square(tap_footprint)) / 2
    reread_bytes = facts.batch * (b_bytes * b_rereads + facts.m * pixel_bytes * tap_rereads)

    issue_clocks = LOOP_CLOCKS + np.where(by_tma, 0, CLOCKS_PER_LOAD * tiling.stage_bytes / 16 / tiling.threads)
    overlapped_us = {
        "matrix": unit_steps * step_us,
        "l2": np.maximum(one_unit_clocks, all_units_clocks) * tiling.steps / facts.clocks_per_us,
        "shared": unit_steps * shared_clocks / facts.clocks_per_us,
        "dram": facts.memory_us + reread_bytes / facts.bytes_per_us,
        "latency": tiling.latency_us,
        "issue": np.ceil(tiling.waves) * tiling.steps * (issue_clocks / facts.clocks_per_us + step_us),
    }
    tile_bytes = block_m * block_n * np.where(tiles.split_k > 1, 4, facts.out_bytes)
    store_us = tiling.rounds * tile_bytes / STORE_BYTES_PER_CLOCK / facts.clocks_per_us
    serial_us = store_us / np.sqrt(tiling.resident) + tiling.split_us + LAUNCH_US
    bound_us = reduce(np.maximum, overlapped_us.values())
    others_us = {"store": store_us, "split": tiling.split_us, "bound": bound_us, "total": bound_us + serial_us}
    time_us = smooth_maximum(*overlapped_us.values()) + serial_us
    return Estimate(time_us, step_us, overlapped_us | others_us, {"tap_footprint": tap_footprint})
