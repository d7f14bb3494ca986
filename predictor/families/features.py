"""The features of a tiled kernel: the one definition that training and prediction share."""

import numpy as np

from ..family import Number
from .tiling import Estimate, Facts, Tiles, Tiling

LOG_OFFSET = 0.02  # keeps the log of 0 near the other values


def shape_features(facts: Facts) -> dict[str, Number]:
    """Of the problem on the device, whatever the config."""
    outputs = facts.batch * facts.m * facts.n
    return {
        "log_m": np.log2(facts.m),
        "log_n": np.log2(facts.n),
        "log_k": np.log2(facts.k),
        "log_batch": np.log2(facts.batch),
        "log_outputs": np.log2(outputs),
        "log_macs": np.log2(outputs * facts.k),
        "log_m_over_n": np.log2(facts.m / facts.n),
        "log_k_over_outputs": np.log2(facts.k / outputs),
        "log_rows": np.log2(facts.batch * np.maximum(facts.m, facts.n)),
        "log_compute_over_memory": np.log2(facts.compute_us / facts.memory_us),
        "log_roofline_us": np.log2(facts.roofline_us),
        "log_operands_over_l2": np.log2(facts.operand_bytes / facts.l2_bytes),
        "log_channels": np.log2(facts.k / facts.taps),
        "element_bytes": facts.in_bytes,
        "a_is_m_major": facts.trans_a,
        "b_is_k_major": facts.trans_b,
        "m_alignment": np.log2(np.minimum(facts.m_alignment, 256)),
        "n_alignment": np.log2(np.minimum(facts.n_alignment, 256)),
        "k_alignment": np.log2(np.minimum(facts.k_alignment, 256)),
        "taps": facts.taps,
        "stride": facts.stride,
        "bandwidth_tb_s": facts.bytes_per_us / 1e6,
    }


def config_features(facts: Facts, tiles: Tiles, tiling: Tiling, estimate: Estimate) -> dict[str, Number]:
    """Of each config on that problem. Trees cannot multiply or divide, so the products that matter are spelled out."""
    unit_steps, step_bytes = tiling.rounds * tiling.steps, tiles.block_k * facts.in_bytes
    whole_steps = facts.taps * np.ceil(facts.k / facts.taps / tiles.block_k)
    padding_m = tiling.tiles_m * tiles.block_m / facts.m
    padding_n = tiling.tiles_n * tiles.block_n / facts.n
    padding_k = tiling.steps * tiles.split_k * tiles.block_k / facts.k
    times_us = {"estimated": estimate.time_us, **estimate.parts_us}
    return {
        **{name: column for name, column in tiles._asdict().items() if name != "knobs"},
        "accumulators_per_lane": tiles.block_m * tiles.block_n / tiling.threads,
        "loads_per_lane": tiling.stage_bytes / tiling.threads,
        "tile_intensity": tiles.block_m * tiles.block_n / (tiles.block_m + tiles.block_n),
        "tile_aspect": tiles.block_m / tiles.block_n,
        "stage_bytes": tiling.stage_bytes,
        "occupancy": tiling.occupancy,
        "tiles_m": tiling.tiles_m,
        "tiles_n": tiling.tiles_n,
        "programs_per_unit": tiling.programs / facts.units,
        "unit_fill": tiling.programs / (tiling.rounds * facts.units),
        "waves": tiling.waves,
        "last_wave_fill": tiling.waves / np.ceil(tiling.waves),
        "resident_warps": tiling.resident * tiles.num_warps,
        "padding_m": padding_m,
        "padding_n": padding_n,
        "padding_k": padding_k,
        "padding": padding_m * padding_n * padding_k,
        "k_steps": tiling.steps,
        "k_steps_per_stage": tiling.steps / np.maximum(tiles.num_stages, 1),
        "bytes_in_flight": tiling.running * tiling.live_bytes * tiling.in_flight / facts.bytes_per_us,
        "overlap_iterations": tiling.overlap,
        "overlap_us": tiling.overlap * estimate.step_us * tiling.resident,
        **{f"{name}_time": time_us / facts.roofline_us for name, time_us in times_us.items()},
        **{f"{name}_share": time_us / estimate.time_us for name, time_us in estimate.parts_us.items()},
        **estimate.details,
        "estimated_us": estimate.time_us,
        "step_bytes": step_bytes,
        "tile_area": tiles.block_m * tiles.block_n,
        "rows_per_warp": tiles.block_m / tiles.num_warps,
        "columns_per_warp": tiles.block_n / tiles.num_warps,
        "live_rows": np.minimum(tiles.block_m, facts.m),
        "live_share": tiling.live_bytes / tiling.stage_bytes,
        "k_line_fill": np.minimum(facts.k_alignment * facts.in_bytes, 128) / np.minimum(step_bytes, 128),
        "n_tile_alignment": np.minimum(facts.n_alignment, tiles.block_n) / tiles.block_n,
        "rounds": tiling.rounds,
        "whole_waves": np.ceil(tiling.waves),
        "last_wave_programs": tiling.rounds - tiling.occupancy * (np.ceil(tiling.waves) - 1),
        "resident": tiling.resident,
        "running_per_unit": tiling.running / facts.units,
        "resident_shared_share": tiles.shared_bytes * tiling.resident / facts.shared_bytes_per_unit,
        "resident_registers": tiles.num_warps * tiling.resident * tiles.registers,
        "unit_steps": unit_steps,
        "unit_bytes": unit_steps * tiling.live_bytes,
        "unit_loads_in_flight": tiling.resident * tiling.in_flight,
        "unit_bytes_in_flight": tiling.resident * tiling.in_flight * tiling.live_bytes,
        "steady_steps": tiling.steps - np.minimum(tiling.steps, tiles.num_stages) + 1,
        "busy_slices": np.ceil(whole_steps / tiling.steps) / tiles.split_k,
        "operand_rereads": tiling.programs * tiling.live_bytes * tiling.steps / facts.operand_bytes,
        "unit_bytes_per_clock": unit_steps * tiling.stage_bytes / facts.clocks_per_us / estimate.time_us,
        "unit_steps_per_us": unit_steps / estimate.time_us,
        "rounds_per_us": tiling.rounds / estimate.time_us,
    }


def logs(features: dict[str, Number]) -> dict[str, Number]:
    """A weighted sum of logs is a product of powers, which is what times are like. To the trees a log is as good."""
    return {f"log_{name}": np.log(value + LOG_OFFSET) for name, value in features.items()}


def signed_log(value: Number) -> Number:
    """A knob may be negative."""
    return np.log(1 + np.maximum(value, 0)) - np.log(1 - np.minimum(value, 0))
