"""What holds for any tiled kernel: how its programs cover the problem and fill the device, and a rough time.

The functions here, and every kernel's `estimate` and `suits`, are *formulas*, as `family.py` describes them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..device import Device
from ..family import Number
from ..problem import DIRECTIONS, Problem

# Assumed for every GPU.
LAUNCH_US = 1.5
MEMORY_LATENCY_US = 0.6


class Facts(NamedTuple):
    """A problem on a device, as numbers. The sizes are those of its GEMM view."""

    batch: Number
    m: Number
    n: Number
    k: Number
    taps: Number
    stride: Number
    out_h: Number
    out_w: Number
    n_taps: Number
    direction: Number  # its place in DIRECTIONS
    trans_a: Number
    trans_b: Number
    a_elements: Number  # that are read
    in_bytes: Number  # of one element
    out_bytes: Number
    is_bf16: Number
    m_alignment: Number  # the largest power of two that divides it
    n_alignment: Number
    k_alignment: Number
    units: Number
    macs_per_us: Number
    bytes_per_us: Number
    clocks_per_us: Number
    l2_bytes: Number
    l2_bytes_per_clock: Number
    subgroup_size: Number
    registers_per_simd: Number
    max_waves_per_simd: Number
    shared_bytes_per_unit: Number
    mma_rows: Number

    @staticmethod
    def of(problem: Problem, device: Device, share_of_peak: float = 1) -> "Facts":
        gemm = problem.as_gemm
        channels = gemm.channels
        return Facts(
            batch=float(gemm.batch),  # products of sizes can pass 64 bits
            m=float(gemm.m),
            n=float(gemm.n),
            k=float(gemm.k),
            taps=gemm.taps,
            stride=gemm.stride,
            out_h=gemm.out_h,
            out_w=gemm.out_w,
            n_taps=gemm.n_taps,
            direction=DIRECTIONS.index(problem.direction),
            trans_a=gemm.trans_a,
            trans_b=gemm.trans_b,
            a_elements=float(min(gemm.a_elements, gemm.batch * gemm.m * gemm.k)),  # a stride can skip pixels
            in_bytes=dtypes.BYTES[problem.dtype],
            out_bytes=dtypes.BYTES[problem.out_dtype],
            is_bf16=problem.dtype == "bf16",
            m_alignment=gemm.m & -gemm.m,
            n_alignment=gemm.n & -gemm.n,
            k_alignment=channels & -channels,
            units=device.units,
            macs_per_us=share_of_peak * device.peak_tflops(problem.dtype) * 5e5,
            bytes_per_us=device.bandwidth_tb_s * 1e6,
            clocks_per_us=device.clock_ghz * 1e3,
            l2_bytes=device.l2_mib * 2**20,
            l2_bytes_per_clock=device.l2_bytes_per_clock,
            subgroup_size=device.subgroup_size,
            registers_per_simd=device.registers_per_simd,
            max_waves_per_simd=device.max_waves_per_simd,
            shared_bytes_per_unit=device.shared_bytes_per_unit,
            mma_rows=device.mma_rows,
        )

    @property
    def compute_us(self) -> Number:
        return self.batch * self.m * self.n * self.k / self.macs_per_us

    @property
    def operand_bytes(self) -> Number:
        return (self.a_elements + self.batch * self.n * self.k) * self.in_bytes

    @property
    def memory_us(self) -> Number:
        """For the bytes that must move."""
        return (self.operand_bytes + self.batch * self.m * self.n * self.out_bytes) / self.bytes_per_us

    @property
    def roofline_us(self) -> Number:
        return np.maximum(self.compute_us, self.memory_us) + LAUNCH_US


class Tiles(NamedTuple):
    """Configs, a column for each field, with what they need of the device."""

    block_m: Number
    block_n: Number
    block_k: Number
    num_warps: Number
    num_stages: Number
    split_k: Number
    shared_bytes: Number
    registers: Number
    knobs: Mapping[str, Number]

    @staticmethod
    def columns(knobs: tuple[str, ...]) -> int:
        return len(Tiles._fields) - 1 + len(knobs)

    @staticmethod
    def from_table(table: Any, knobs: tuple[str, ...]) -> "Tiles":
        """From a row for each field, and then one for each knob."""
        fields = Tiles.columns(())
        return Tiles._make([*table[:fields], dict(zip(knobs, table[fields:], strict=True))])


class Tiling:
    """How the programs of each config cover a problem, and fill the device."""

    def __init__(self, facts: Facts, tiles: Tiles, tiles_m: Number = None, persistent: Number = None) -> None:
        """`tiles_m` is for tiles that are no runs of rows. `persistent` is the programs for each unit, or 0."""
        self.threads = tiles.num_warps * facts.subgroup_size
        self.stage_bytes = (tiles.block_m + tiles.block_n) * tiles.block_k * facts.in_bytes
        live_rows = np.minimum(tiles.block_m, facts.m) + np.minimum(tiles.block_n, facts.n)
        self.live_bytes = live_rows * tiles.block_k * facts.in_bytes  # of a stage, without padding

        # Registers are handed out in eights, and the driver keeps 1 KiB of shared memory for each program.
        by_registers = np.floor(facts.registers_per_simd / (8 * np.ceil(tiles.registers / 8)))
        by_warps = np.floor(4 * np.minimum(facts.max_waves_per_simd, by_registers) / tiles.num_warps)
        by_shared = np.floor(facts.shared_bytes_per_unit / (tiles.shared_bytes + 1024))
        self.occupancy = np.maximum(1, np.minimum(by_warps, by_shared))  # programs that fit on one unit
        if persistent is not None:
            self.occupancy = np.where(persistent > 0, np.minimum(self.occupancy, persistent), self.occupancy)

        self.tiles_m = np.ceil(facts.m / tiles.block_m) if tiles_m is None else tiles_m
        self.tiles_n = np.ceil(facts.n / tiles.block_n)
        self.programs = self.tiles_m * self.tiles_n * facts.batch * tiles.split_k
        self.rounds = np.ceil(self.programs / facts.units)  # programs on the busiest unit
        self.resident = np.minimum(self.occupancy, self.rounds)  # of those, how many run at once
        self.running = np.minimum(self.programs, facts.units * self.occupancy)  # at once on the whole device
        self.waves = self.programs / (facts.units * self.occupancy)

        self.steps = np.ceil(facts.taps * np.ceil(facts.k / facts.taps / tiles.block_k) / tiles.split_k)
        self.overlap = np.maximum(tiles.num_stages - 1, 0)  # steps that hide each load
        self.in_flight = np.minimum(np.maximum(self.overlap, 0.5), self.steps)

        # What any such kernel must wait for: its loads' latency, and a second launch that adds up the slices of K.
        self.latency_us = np.ceil(self.waves) * (self.steps / self.in_flight + 1) * MEMORY_LATENCY_US
        partial_bytes = facts.batch * facts.m * facts.n * tiles.split_k * 8  # float32, written and read
        self.split_us = np.where(tiles.split_k > 1, LAUNCH_US + partial_bytes / facts.bytes_per_us, 0)


class Estimate(NamedTuple):
    """A rough time. It tells a model where the regimes are, and the model learns what each really costs."""

    time_us: Number
    step_us: Number  # the arithmetic of one step along K
    parts_us: Mapping[str, Number]  # each becomes a feature, as a ratio to the roofline
    details: Mapping[str, Number]  # further features, none of them negative


def smooth_maximum(*times_us: Number) -> Number:
    """Work that overlaps takes as long as its longest part, and somewhat longer where several are close."""
    return np.sqrt(sum(map(np.square, times_us)))


def generic_estimate(facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
    step_us = tiles.block_m * tiles.block_n * tiles.block_k / (facts.macs_per_us / facts.units)
    load_us = tiling.live_bytes / (facts.l2_bytes_per_clock * facts.clocks_per_us)
    overlapped_us = {
        "matrix": tiling.rounds * tiling.steps * step_us,
        "l2": tiling.rounds * tiling.steps * load_us,
        "dram": facts.memory_us,
        "latency": tiling.latency_us,
    }
    time_us = smooth_maximum(*overlapped_us.values()) + tiling.split_us + LAUNCH_US
    return Estimate(time_us, step_us, overlapped_us | {"split": tiling.split_us}, {"direction": facts.direction})
