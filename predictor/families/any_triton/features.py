"""From what a launch does to how it fills a GPU, and how long each part of that takes. The constants are rough."""

import numpy as np

from ...device import NARROW_INSTRUCTION_RATE, Device
from .work import OPTIONS, Work

LAUNCH_US = 4  # as the timer sees it
LOAD_US = 0.6  # the latency of a load that misses L2
SIMDS = 4  # in an SM. Each issues one instruction of a warp in each clock
L1_BYTES_PER_CLOCK = 64
_SMALL = 1e-3  # keeps the log of 0 near the other values
_AGAINST_THE_LIST = (
    "estimated_us", "matrix_us", "issue_us", "cache_us", "latency_us", "programs", "warps", "stages", "registers",
    "shared_share", "active_warps", "bytes_in_flight", "load_elements_per_lane", "load_run_bytes", "trips", "dot_area",
    "all_loaded_bytes", "all_flops",
)  # fmt: skip


def list_features(table: np.ndarray, device: Device) -> dict[str, np.ndarray]:
    """`table` has a row of `NUMBERS` for each config of one list."""
    work = Work(*table.T[len(OPTIONS) :])
    values = _occupancy(work, device, *table.T[: len(OPTIONS)])
    values |= _times_us(work, device, values)
    values |= _proportions(work, values)
    logs = {name: np.log(np.maximum(value, 0) + _SMALL) for name, value in values.items()}
    relative = {f"{name}_over_least": logs[name] - logs[name].min() for name in _AGAINST_THE_LIST}
    relative |= {f"{name}_over_most": logs[name] - logs[name].max() for name in ("warps", "stages", "load_run_bytes")}
    return {f"log_{name}": value for name, value in (logs | relative).items()}


def _occupancy(
    work: Work, device: Device, warps: np.ndarray, stages: np.ndarray, ctas: np.ndarray, maxnreg: np.ndarray
) -> dict[str, np.ndarray]:
    lanes = warps * device.subgroup_size
    is_wide = (work.dot_m >= device.mma_rows) & (warps >= SIMDS) & (device.mma_rows > 16)
    # Stages change nothing where no load is pipelined.
    stages = np.where(work.staged_bytes > 0, np.where(work.loop_stages > 0, work.loop_stages, np.maximum(stages, 1)), 1)
    operand_bytes = (work.dot_m + work.dot_n) * work.dot_k * work.dot_element_bytes
    shared_bytes = np.maximum(work.staged_bytes * np.maximum(1, stages - ~is_wide), operand_bytes)
    shared_bytes += work.b_is_computed * work.dot_n * work.dot_k * work.dot_element_bytes

    wanted = 24 + (work.live_bytes + ~is_wide * operand_bytes / 2) / 4 / lanes
    most = np.minimum(device.max_registers, device.registers_per_simd / np.ceil(warps / SIMDS))
    registers = np.minimum(wanted, np.where(maxnreg > 0, np.minimum(maxnreg, most), most))
    by_shared = device.shared_bytes_per_unit // (shared_bytes + 1024)
    by_registers = SIMDS * np.minimum(device.registers_per_simd // registers, device.max_waves_per_simd) // warps
    resident = np.clip(np.minimum(by_shared, by_registers), 1, 32)
    rounds = np.ceil(work.programs * ctas / device.units)
    active = np.minimum(resident, rounds)
    waves = work.programs * ctas / device.units / resident
    return {
        "warps": warps,
        "lanes": lanes,
        "stages": stages,
        "ctas": ctas,
        "is_wide": is_wide,
        "shared_share": shared_bytes / device.shared_bytes,
        "registers": wanted,
        "register_pressure": wanted / registers,
        "resident": resident,
        "rounds": rounds,
        "active_warps": active * warps,
        "programs": work.programs / device.units,
        "unit_fill": work.programs * ctas / device.units / rounds,
        "waves": waves,
        "last_wave_fill": waves / np.ceil(waves),
        "bytes_in_flight": active * np.maximum(work.loop_load_bytes, work.load_bytes) * np.maximum(1, stages - 1),
    }


def _times_us(work: Work, device: Device, of: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    clocks_per_us, warps, rounds = 1e3 * device.clock_ghz, of["warps"], of["rounds"] / of["ctas"]
    busy_share = np.minimum(1, of["active_warps"] / SIMDS)
    wide_rate = np.where(of["is_wide"] | (device.mma_rows <= 16), 1, NARROW_INSTRUCTION_RATE)
    flops = work.wide_flops / wide_rate + work.narrow_flops / NARROW_INSTRUCTION_RATE + 8 * work.exact_flops
    of_lanes = (
        work.float_ops + work.integer_ops + work.address_ops / 8 + 2 * work.conversions + 4 * work.special_ops
        + work.reduced_elements + 4 * work.scanned_elements + 2 * work.shuffled_elements
        + work.computed_operand_bytes / 4 + 4 * (work.load_instructions + work.store_instructions)
    )  # fmt: skip
    spills = np.maximum(0, of["register_pressure"] - 1)
    instructions = of_lanes * (1 + spills) / device.subgroup_size + warps * (
        20 + work.scalar_ops + 20 * work.reductions
    )
    moved_bytes = work.loaded_bytes + work.stored_bytes + 4 * work.atomic_bytes
    waits = 1 + work.loop_visits * (work.loop_load_bytes > 0) / np.maximum(1, of["stages"] - 1)
    waits += (work.scalar_loads + work.reductions / 4 + work.dots / 4 + work.loads / 8) / 4
    program_us = LOAD_US * waits + 4 * instructions / warps / clocks_per_us
    parts = {
        "matrix_us": rounds * flops / (1e6 * device.peak_tflops("f16") / device.units) / busy_share,
        "issue_us": rounds * instructions / SIMDS / busy_share / clocks_per_us,
        "cache_us": np.maximum(rounds / L1_BYTES_PER_CLOCK, work.programs / device.units / device.l2_bytes_per_clock)
        * moved_bytes
        / clocks_per_us,
        "dram_us": work.dram_bytes / (1e6 * device.bandwidth_tb_s),
        "latency_us": np.maximum(np.ceil(of["waves"]), work.imbalance) * program_us,
    }
    estimated_us = LAUNCH_US + np.sqrt(sum(part**2 for part in parts.values()))
    shares = {f"{name}_share": part / estimated_us for name, part in parts.items()}
    return parts | shares | {"estimated_us": estimated_us, "program_us": program_us}


def _proportions(work: Work, of: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    flops = work.wide_flops + work.narrow_flops + work.exact_flops
    as_they_are = (
        "imbalance", "load_run_bytes", "store_run_bytes", "stores_across_runs", "reduces_across_runs", "dot_m", "dot_n",
        "dot_element_bytes", "a_is_computed", "b_is_computed", "a_is_k_major", "b_is_k_major", "trips",
    )  # fmt: skip
    for_each_lane = (
        "load_elements", "load_bytes", "store_elements", "live_bytes", "carried_bytes", "staged_bytes", "tile_bytes",
    )  # fmt: skip
    return {
        **{name: getattr(work, name) for name in as_they_are},
        **{f"{name}_per_lane": getattr(work, name) / of["lanes"] for name in for_each_lane},
        "dot_k_bytes": work.dot_k * work.dot_element_bytes,
        "dot_area": work.dot_m * work.dot_n,
        "sums_per_lane": work.dot_m * work.dot_n / of["lanes"],
        "dot_rows_per_warp": work.dot_m / of["warps"],
        "trips_per_stage": work.trips / of["stages"],
        "dots_per_trip": work.dots / np.maximum(1, work.loop_visits),
        "flops_per_byte": flops / (1 + work.loaded_bytes),
        "exact_share": work.exact_flops / (1 + flops),
        "integer_ops_per_byte": work.integer_ops / (1 + work.tile_bytes),
        "float_ops_per_byte": (work.float_ops + 4 * work.special_ops) / (1 + work.tile_bytes),
        "useful_share": work.loaded_bytes / (1 + work.tile_bytes),
        "descriptor_share": work.descriptor_bytes / (1 + work.tile_bytes),
        "atomic_share": work.atomic_bytes / (1 + work.loaded_bytes + work.atomic_bytes),
        "bytes_per_load_instruction": (work.tile_bytes - work.descriptor_bytes) / (1 + work.load_instructions),
        "bytes_per_store_instruction": work.stored_bytes / (1 + work.store_instructions),
        "reduced_per_lane": work.reduced_elements / (_SMALL + work.reductions) / of["lanes"],
        "reduced_results_per_warp": work.reduced_results / (_SMALL + work.reductions) / of["warps"],
        "scanned_share": work.scanned_elements / (1 + work.scanned_elements + work.float_ops),
        "rereads": work.programs * work.loaded_bytes / (1 + work.dram_bytes),
        "all_loaded_bytes": of["programs"] * work.loaded_bytes / of["estimated_us"].min(),
        "all_flops": of["programs"] * flops / of["estimated_us"].min(),
    }
