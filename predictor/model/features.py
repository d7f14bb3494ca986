"""The features: the one definition that training and prediction share.

Model files name the features that they use, so a released feature keeps its name and its meaning.
"""

import numpy as np

from ..kernels.base import Kernel
from ..kernels.tiling import Facts, Tiles, Value

LOG_ESTIMATE = "log_estimated_time"
LOG_OFFSET = 0.02  # keeps the log of 0 near the other values


def shape_features(facts: Facts) -> dict[str, Value]:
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


def config_features(kernel: Kernel, facts: Facts, tiles: Tiles) -> dict[str, Value]:
    """Of each config on that problem. None of them looks at another config."""
    tiling = kernel.tiling(facts, tiles)
    estimate = kernel.estimate(facts, tiles, tiling)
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
        **estimate.details,
    }


def logs(features: dict[str, Value]) -> dict[str, Value]:
    return {f"log_{name}": np.log(value + LOG_OFFSET) for name, value in features.items()}


def model_features(kernel: Kernel, facts: Facts, tiles: Tiles) -> dict[str, Value]:
    """All that a model reads. The network needs values of one scale, and to the trees a log is as good."""
    knobs = {f"log_knob:{name}": _signed_log(column) for name, column in tiles.knobs.items()}
    return shape_features(facts) | logs(config_features(kernel, facts, tiles)) | knobs


def _signed_log(value: Value) -> Value:
    """A knob may be negative."""
    return np.log(1 + np.maximum(value, 0)) - np.log(1 - np.minimum(value, 0))
