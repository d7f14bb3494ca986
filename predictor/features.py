"""Hardware-aware features: the one definition that training and prediction share.

The times below are rough. They tell the trees where the regimes are, and the trees learn what each costs.
Model files name the features that they use, so a released feature keeps its name and its meaning.
"""

from math import log2

import numpy as np
from numba import njit

from . import dtypes
from .device import Device
from .problem import Gemm, Problem

SHAPE_FEATURES = (
    "log_m", "log_n", "log_k", "log_batch", "log_outputs", "log_macs", "log_m_over_n", "log_k_over_outputs",
    "log_rows", "log_compute_over_memory", "log_roofline_us", "log_operands_over_l2", "log_channels",
    "element_bytes", "a_is_m_major", "b_is_k_major", "m_alignment", "n_alignment", "k_alignment",
    "taps", "stride", "bandwidth_tb_s",
)  # fmt: skip
CONFIG_FEATURES = (
    "block_m", "block_n", "block_k", "num_warps", "num_stages", "split_k", "shared_bytes", "registers",
    "accumulators_per_lane", "loads_per_lane", "tile_intensity", "tile_aspect", "stage_bytes", "occupancy",
    "tiles_m", "tiles_n", "programs_per_unit", "unit_fill", "waves", "last_wave_fill", "resident_warps",
    "padding_m", "padding_n", "padding_k", "padding", "k_steps", "k_steps_per_stage", "bytes_in_flight",
    "overlap_iterations", "overlap_us", "matrix_time", "l2_time", "shared_time", "dram_time", "latency_time",
    "issue_time", "store_time", "split_time", "bound_time", "total_time", "sum_time",
    "tap_footprint",
)  # fmt: skip
SHAPE_COUNT, CONFIG_COUNT = len(SHAPE_FEATURES), len(CONFIG_FEATURES)
CONFIG_COLUMNS = 8  # the leading config features, which a config matrix holds; its further columns are knobs

LAUNCH_US = 1.5
MEMORY_LATENCY_US = 0.6
CYCLES_PER_US = 1750.0
PROGRAMS_PER_UNIT_WORTH_SPLITTING = 8


def of_shape(facts: np.ndarray) -> np.ndarray:
    """SHAPE_FEATURES, from what `describe` gave."""
    out = np.empty(SHAPE_COUNT, np.float32)
    _fill_shape(facts, out)
    return out


def of_configs(facts: np.ndarray, configs: np.ndarray, rows: np.ndarray, spare: int = 0) -> np.ndarray:
    """CONFIG_FEATURES and then the knobs and `spare` empty rows, with a column for each of `configs[rows]`."""
    out = np.empty((CONFIG_COUNT + configs.shape[1] - CONFIG_COLUMNS + spare, len(rows)), np.float32)
    _fill_configs(facts, configs, rows, out)
    return out


def describe(problem: Problem, device: Device) -> np.ndarray:
    """A problem on a device, as the numbers that the compiled functions below read."""
    batch, m, n, k = problem.bmnk
    if isinstance(problem, Gemm):
        taps, stride, a_elements, trans_a, trans_b = 1, 1, batch * m * k, problem.trans_a, problem.trans_b
    else:
        taps, stride = problem.filter_h * problem.filter_w, problem.stride
        a_elements = min(problem.batch * problem.in_h * problem.in_w * problem.in_channels, batch * m * k)
        trans_a, trans_b = problem.layout == "nchw", True
    channels = k // taps
    return np.array(
        (
            batch, m, n, k, taps, a_elements, dtypes.BYTES[problem.dtype], dtypes.BYTES[problem.out_dtype],
            device.units, device.peak_tflops(problem.dtype) * 5e5, device.bandwidth_tb_s * 1e6, device.l2_mib * 2**20,
            device.subgroup_size, device.registers_per_simd, device.max_waves_per_simd, device.shared_bytes_per_unit,
            device.arch == "sm_90", trans_a, trans_b, stride, m & -m, n & -n, channels & -channels,
        ),
        dtype=np.float64,
    )  # fmt: skip


@njit(cache=True, error_model="numpy")
def roofline(facts: np.ndarray) -> tuple[float, float]:
    """Microseconds for the arithmetic, and for the bytes that must move, at the device's peaks."""
    batch, m, n, k, a_elements, in_bytes, out_bytes = (
        facts[0],
        facts[1],
        facts[2],
        facts[3],
        facts[5],
        facts[6],
        facts[7],
    )
    moved = (a_elements + batch * n * k) * in_bytes + batch * m * n * out_bytes
    return batch * m * n * k / facts[9], moved / facts[10]


@njit(cache=True, error_model="numpy")
def _fill_shape(facts: np.ndarray, out: np.ndarray) -> None:
    batch, m, n, k, taps, a_elements, in_bytes = facts[0], facts[1], facts[2], facts[3], facts[4], facts[5], facts[6]
    compute_us, memory_us = roofline(facts)
    outputs = batch * m * n
    values = (
        log2(m), log2(n), log2(k), log2(batch), log2(outputs), log2(outputs * k), log2(m / n), log2(k / outputs),
        log2(batch * max(m, n)), log2(compute_us / memory_us), log2(max(compute_us, memory_us) + LAUNCH_US),
        log2((a_elements + batch * n * k) * in_bytes / facts[11]), log2(k / taps),
        in_bytes, facts[17], facts[18], log2(min(facts[20], 256.0)), log2(min(facts[21], 256.0)),
        log2(min(facts[22], 256.0)), taps, facts[19], facts[10] / 1e6,
    )  # fmt: skip
    for index in range(SHAPE_COUNT):
        out[index] = values[index]


@njit(cache=True, error_model="numpy")
def drop_useless_splits(facts: np.ndarray, configs: np.ndarray, usable: np.ndarray) -> None:
    """Split-K is for problems that leave units idle, and each slice needs two steps to pipeline."""
    batch, m, n, k, taps, units = facts[0], facts[1], facts[2], facts[3], facts[4], facts[8]
    for row in range(len(configs)):
        split = configs[row, 5]
        if split > 1 and usable[row]:
            programs = np.ceil(m / configs[row, 0]) * np.ceil(n / configs[row, 1]) * batch * split
            steps = taps * np.ceil(k / taps / configs[row, 2])
            usable[row] = programs <= PROGRAMS_PER_UNIT_WORTH_SPLITTING * units and steps >= 2 * split


@njit(cache=True, error_model="numpy")
def _fill_configs(facts: np.ndarray, configs: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    batch, m, n, k, taps = facts[0], facts[1], facts[2], facts[3], facts[4]
    in_bytes, out_bytes, units, macs_per_us, bytes_per_us = facts[6], facts[7], facts[8], facts[9], facts[10]
    l2_bytes, lanes, simd_registers, simd_waves, unit_shared = facts[11], facts[12], facts[13], facts[14], facts[15]
    compute_us, memory_us = roofline(facts)
    roofline_us = max(compute_us, memory_us) + LAUNCH_US
    for i in range(len(rows)):
        config = configs[rows[i]]
        block_m, block_n, block_k, warps, stages = config[0], config[1], config[2], config[3], config[4]
        split, shared, registers = config[5], config[6], config[7]
        threads = warps * lanes
        stage_bytes = (block_m + block_n) * block_k * in_bytes
        simd_slots = min(simd_waves, np.floor(simd_registers / (8 * np.ceil(registers / 8))))
        occupancy = max(1.0, min(np.floor(4 * simd_slots / warps), np.floor(unit_shared / (shared + 1024))))

        tiles_m, tiles_n = np.ceil(m / block_m), np.ceil(n / block_n)
        programs = tiles_m * tiles_n * batch * split
        rounds = np.ceil(programs / units)  # programs on the busiest unit
        resident = min(occupancy, rounds)
        waves = programs / (units * occupancy)
        steps = np.ceil(taps * np.ceil(k / taps / block_k) / split)
        padding_m, padding_n, padding_k = tiles_m * block_m / m, tiles_n * block_n / n, steps * split * block_k / k

        # Hopper reaches its peak only with the instructions that span four warps and 64 rows.
        spans_warps = facts[16] > 0 and block_m >= 64 and warps >= 4
        rate = (
            macs_per_us / units * min(warps * resident / 4, 1.0) * (0.6 if facts[16] > 0 and not spans_warps else 1.0)
        )
        step_us = block_m * block_n * block_k / rate
        matrix_us = rounds * steps * step_us
        live_bytes = (min(block_m, m) + min(block_n, n)) * block_k * in_bytes
        l2_us = (
            max(rounds * live_bytes / 64 / CYCLES_PER_US, programs * live_bytes / (1.8 * 3.35e6 * units / 132)) * steps
        )
        if spans_warps:
            read_bytes = (block_m + block_n * block_m / 64) * block_k * in_bytes
        else:
            read_bytes = 2 * (block_m * block_n * warps) ** 0.5 * block_k * in_bytes
        shared_us = rounds * steps * (stage_bytes + read_bytes) / 128 / CYCLES_PER_US
        # Tiles are walked in bands of eight rows: B is read again for each band unless it stays in L2.
        b_bytes = n * k * in_bytes
        rereads = (np.ceil(tiles_m / 8) - 1) * min(1.0, (b_bytes / (l2_bytes / 2)) ** 2)
        # A conv reads its input again for each tap, from L2 only if all running programs' pixels fit there.
        running_rows = min(programs, units * occupancy) / tiles_n / split * block_m
        tap_footprint = running_rows * k / taps * in_bytes / l2_bytes if taps > 1 else 0.0
        tap_rereads = (taps - 1) * min(1.0, tap_footprint**2) / 2
        dram_us = memory_us + batch * (b_bytes * rereads + m * k / taps * in_bytes * tap_rereads) / bytes_per_us
        overlap = max(stages - 1, 0.0)
        in_flight = min(max(overlap, 0.5), steps)
        latency_us = np.ceil(waves) * (steps / in_flight + 1) * MEMORY_LATENCY_US
        issue_us = (
            np.ceil(waves) * steps * (60 + 8 * stage_bytes / 16 / threads + step_us * CYCLES_PER_US) / CYCLES_PER_US
        )
        store_us = rounds * block_m * block_n * (4 if split > 1 else out_bytes) / 32 / CYCLES_PER_US
        split_us = LAUNCH_US + batch * m * n * split * 8 / bytes_per_us if split > 1 else 0.0
        bound_us = max(matrix_us, l2_us, shared_us, dram_us, latency_us, issue_us)
        blend_us = (matrix_us**2 + l2_us**2 + shared_us**2 + dram_us**2 + latency_us**2 + issue_us**2) ** 0.5
        fixed_us = store_us / resident**0.5 + split_us + LAUNCH_US

        values = (
            block_m, block_n, block_k, warps, stages, split, shared, registers,
            block_m * block_n / threads, stage_bytes / threads, block_m * block_n / (block_m + block_n),
            block_m / block_n, stage_bytes, occupancy,
            tiles_m, tiles_n, programs / units, programs / (rounds * units), waves, waves / np.ceil(waves),
            resident * warps, padding_m, padding_n, padding_k, padding_m * padding_n * padding_k,
            steps, steps / max(stages, 1.0), min(programs, units * occupancy) * live_bytes * in_flight / bytes_per_us,
            overlap, overlap * step_us * resident, matrix_us / roofline_us, l2_us / roofline_us,
            shared_us / roofline_us, dram_us / roofline_us, latency_us / roofline_us, issue_us / roofline_us,
            store_us / roofline_us, split_us / roofline_us, bound_us / roofline_us,
            (bound_us + fixed_us) / roofline_us, (blend_us + fixed_us) / roofline_us, tap_footprint,
        )  # fmt: skip
        for index in range(CONFIG_COUNT):
            out[index, i] = values[index]
        for knob in range(len(config) - CONFIG_COLUMNS):
            out[CONFIG_COUNT + knob, i] = config[CONFIG_COLUMNS + knob]
