"""IREE's TileAndFuse pipeline on AMD GPUs, for GEMMs and implicit-GEMM convs.

M is always output pixels and N filters, even for NCHW, where IREE has them the other way round.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..limits import Check
from ..problem import Gemm, Problem, Signature
from ..seeds.schedule import Contraction, Instruction, Schedule, deduce, shrink
from ..seeds.table import Heuristic, SeedTable, get_table, iree_table_name
from .base import Kernel

GEMM_KNOBS = ("mma_mn", "mma_k", "subgroups_m", "subgroups_n")
CONV_KNOBS = ("tile_batch", "tile_h", "tile_w", "subgroups_batch", "subgroups_h")  # subgroups_m is along the width
_NO_CHIP_DATA = ("mi455x",)


def instructions(family: str, device: Device, is_bf16: bool = False) -> list[Instruction]:
    """In IREE's order, which breaks ties."""
    if is_bf16 and device.arch == "gfx90a":
        return [Instruction(16, 8), Instruction(32, 4)]
    return [Instruction(mn, k) for mn, _, k in device.mma.get(family, ()) if family != "f32" or mn == 16]


def is_contraction(problem: Problem) -> bool:
    """IREE rewrites a 1x1 conv as a GEMM."""
    return problem.as_gemm.taps == 1


def pixel_loops(problem: Problem) -> dict[str, int]:
    """The loops on our M side, outermost first, after IREE has merged what it can and dropped loops of one step."""
    if isinstance(problem, Gemm):
        return {"w": problem.m}
    batch, height, width = problem.batch, problem.out_h, problem.out_w
    if is_contraction(problem) and problem.stride == 1:
        height, width = 1, height * width
        if problem.layout == "nhwc":
            batch, width = 1, batch * width
    return {name: size for name, size in (("batch", batch), ("h", height), ("w", width)) if size > 1 or name == "w"}


def _filters_lead(problem: Problem) -> bool:
    return problem.layout == "nchw" and not is_contraction(problem)


def _contraction(problem: Problem) -> Contraction:
    gemm, (batch, _, n, k) = problem.as_gemm, problem.bmnk
    pixels = tuple(pixel_loops(problem).values())
    m_side, n_side = ((n,), pixels) if _filters_lead(problem) else (pixels, (n,))
    layout = gemm.trans_a and is_contraction(problem), gemm.trans_b
    op = "gemm" if is_contraction(problem) else "conv2d"
    return Contraction(op, m_side, n_side, k, 8 * dtypes.BYTES[problem.dtype], *layout, batch)


def to_config(problem: Problem, schedule: Schedule) -> Config:
    pixels, filters = (schedule.n, schedule.m) if _filters_lead(problem) else (schedule.m, schedule.n)
    mn, k = schedule.instruction
    tiles, subgroups = (dict(zip(pixel_loops(problem), values)) for values in (pixels.workgroup(mn), pixels.subgroups))
    knobs = dict(zip(GEMM_KNOBS, (mn, k, subgroups["w"], filters.subgroups[0])))
    if problem.op == "conv2d":
        knobs |= {f"tile_{loop}": tiles.get(loop, 1) for loop in ("batch", "h", "w")}
        knobs |= {f"subgroups_{loop}": subgroups.get(loop, 1) for loop in ("batch", "h")}
    sides = prod(tiles.values()), filters.workgroup(mn)[0], schedule.k_tiles * k
    return Config(*sides, schedule.subgroups, schedule.stages, knobs=knobs)


class Iree(Kernel):
    name = "iree"
    knobs = (*GEMM_KNOBS, *CONV_KNOBS)

    def runs(self, dtype: str, device: Device) -> bool:
        return device.is_amd and super().runs(dtype, device)

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        knob = config.knobs.get
        if missing := [name for name in GEMM_KNOBS if name not in config.knobs]:
            yield Check("knobs", False, ", ".join(missing), "a config that sets them")
            return
        known = {
            one
            for is_bf16 in (False, signature.dtype == "f16")
            for one in instructions(signature.dtype, device, is_bf16)
        }
        mn, k = knob("mma_mn", 0), knob("mma_k", 0)
        yield Check(
            "instruction",
            (mn, k) in known,
            f"mma_mn={mn}, mma_k={k}",
            "one of " + ", ".join(f"{mn}x{mn}x{k}" for mn, k in sorted(known)),
        )
        tiles = knob("tile_batch", 1), knob("tile_h", 1), knob("tile_w", config.block_m), config.block_n
        counts = [knob(f"subgroups_{loop}", 1) for loop in ("batch", "h", "m", "n")]
        steps = counts[0], counts[1], counts[2] * mn, counts[3] * mn, k
        yield Check(
            "tile shape",
            prod(tiles[:3]) == config.block_m
            and all(step > 0 and tile > 0 and tile % step == 0 for tile, step in zip((*tiles, config.block_k), steps)),
            "x".join(map(str, (*tiles, config.block_k)[2 * (signature.op == "gemm") :])),
            "a multiple of " + "x".join(map(str, steps[2 * (signature.op == "gemm") :])),
        )
        yield Check("subgroups", prod(counts) == config.num_warps, str(config.num_warps), f"the knobs' {prod(counts)}")
        yield Check("split-K", config.split_k == 1, str(config.split_k), "1")

    def seed_table(self, device: Device, heuristic: Heuristic) -> SeedTable:
        return get_table(iree_table_name(device.arch) if heuristic == "seeds" else heuristic)

    def schedule(self, problem: Problem, device: Device, table: SeedTable, least: int = 1) -> Schedule | None:
        """What IREE itself deduces. With `least`, narrower sides count as that wide."""
        contraction = _contraction(problem)
        m, n = ((*side[:-1], max(side[-1], least)) for side in (contraction.m, contraction.n))
        has_chip = not device.bare_arch and device.name not in _NO_CHIP_DATA
        # gfx950 loads 16-bit operands straight into LDS, with two buffers.
        direct = device.arch == "gfx950" and contraction.op == "gemm" and contraction.bits == 16
        buffers = 2 if direct and (contraction.trans_b or not contraction.trans_a) else 1
        return deduce(
            replace(contraction, m=m, n=n),
            table,
            instructions(dtypes.family(problem.dtype), device, problem.dtype == "bf16"),
            device,
            device.peak_tflops(problem.dtype) if has_chip else None,
            device.shared_bytes // buffers,
        )

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        table = self.seed_table(device, heuristic)
        schedule = self.schedule(problem, device, table) or self.schedule(problem, device, table, least=16)
        if schedule is None:
            raise InputError(f"IREE's heuristic finds no schedule for {problem} on {device}")
        while not self.is_legal(self.signature(problem), to_config(problem, schedule), device) and shrink(schedule):
            pass  # IREE has no register rule
        return to_config(problem, schedule)
