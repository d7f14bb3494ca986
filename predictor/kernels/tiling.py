"""What holds for any tiled kernel: how its programs cover the problem and fill the device, and a rough time.

The functions here, and every kernel's `estimate` and `suits`, are *formulas*: NumPy arithmetic on named fields, with
`np.where` in place of `if`. So one definition serves a table of training rows and the compiled scorer alike.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..device import Device
from ..problem import DIRECTIONS, Problem

Value = Any  # a number, an array with one for each candidate, or the scorer's stand-in for those

# Assumed for every GPU.
LAUNCH_US = 1.5
MEMORY_LATENCY_US = 0.6


class Facts(NamedTuple):
    """A problem on a device, as numbers. The sizes are those of its GEMM view."""

    batch: Value
    m: Value
    n: Value
    k: Value
    taps: Value
    stride: Value
    out_h: Value
    out_w: Value
    n_taps: Value
    direction: Value  # its place in DIRECTIONS
    trans_a: Value
    trans_b: Value
    a_elements: Value  # that are read
    in_bytes: Value  # of one element
    out_bytes: Value
    is_bf16: Value
    m_alignment: Value  # the largest power of two that divides it
    n_alignment: Value
    k_alignment: Value
    units: Value
    macs_per_us: Value
    bytes_per_us: Value
    clocks_per_us: Value
    l2_bytes: Value
    l2_bytes_per_clock: Value
    subgroup_size: Value
    registers_per_simd: Value
    max_waves_per_simd: Value
    shared_bytes_per_unit: Value
    mma_rows: Value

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
    def compute_us(self) -> Value:
        return self.batch * self.m * self.n * self.k / self.macs_per_us

    @property
    def operand_bytes(self) -> Value:
        return (self.a_elements + self.batch * self.n * self.k) * self.in_bytes

    @property
    def memory_us(self) -> Value:
        """For the bytes that must move."""
        return (self.operand_bytes + self.batch * self.m * self.n * self.out_bytes) / self.bytes_per_us

    @property
    def roofline_us(self) -> Value:
        return np.maximum(self.compute_us, self.memory_us) + LAUNCH_US


class Tiles(NamedTuple):
    """Configs, a column for each field, with what they need of the device."""

    block_m: Value
    block_n: Value
    block_k: Value
    num_warps: Value
    num_stages: Value
    split_k: Value
    shared_bytes: Value
    registers: Value
    knobs: Mapping[str, Value]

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

    def __init__(self, facts: Facts, tiles: Tiles, tiles_m: Value = None, persistent: Value = None) -> None:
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

    time_us: Value
    step_us: Value  # the arithmetic of one step along K
    parts_us: Mapping[str, Value]  # each becomes a feature, as a ratio to the roofline
    details: Mapping[str, Value]  # further features, none of them negative


def smooth_maximum(*times_us: Value) -> Value:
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
