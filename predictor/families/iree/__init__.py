"""IREE's TileAndFuse pipeline on AMD GPUs, for GEMMs and implicit-GEMM convs.

A config's M and N are those of the problem's own GEMM view, even where IREE has them the other way round.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from ... import dtypes
from ...config import Config
from ...device import Device
from ...errors import InputError
from ...limits import Check
from ...problem import BACKWARD_WEIGHTS, Problem, Signature
from ..seeds.schedule import Contraction, Instruction, Schedule, deduce, shrink
from ..seeds.table import Heuristic, SeedTable, get_table, iree_table_name
from ..tiled import TiledFamily
from .op import IMAGE_LOOPS, REDUCTIONS, Op, dispatched

GEMM_KNOBS = ("mma_mn", "mma_k", "subgroups_m", "subgroups_n")
CONV_KNOBS = ("tile_batch", "tile_h", "tile_w", "subgroups_batch", "subgroups_h")
# `subgroups_m` and `subgroups_n` are along the innermost loop of their side.
_NO_CHIP_DATA = ("mi455x", "mi350p", "rx9070gre")
_ARCHS_OF_ONE_CHIP = ("gfx1103", "gfx1150", "gfx1151")


def instructions(family: str, device: Device, is_bf16: bool = False) -> list[Instruction]:
    """In IREE's order, which breaks ties."""
    if is_bf16 and device.arch == "gfx90a":
        return [Instruction(16, 8), Instruction(32, 4)]
    return [Instruction(mn, k) for mn, _, k in device.mma.get(family, ()) if family != "f32" or mn == 16]


def _filter_leads(op: Op) -> bool:
    """Whether IREE's M is the filter's side, as it is for a conv whose output has that side before the window's."""
    parallel = [loop for loop in op.loops if loop == "n" or any(loop in index[:-1] for index in op.operands[0])]
    return not op.is_contraction and parallel[0] == "n"


def _contraction(problem: Problem) -> Contraction:
    op = dispatched(problem)
    image, filters = (tuple(op.side(loops).values()) or (1,) for loops in (IMAGE_LOOPS, ("n",)))
    image_order, filter_order = (op.order(operand) or ["k"] for operand in (0, 1))
    if _filter_leads(op):
        last_reduction = [loop for loop in image_order if loop in REDUCTIONS][-1]
        m, n, trans_a, trans_b = filters, image, filter_order[-1] != last_reduction, image_order[-1] != "w"
    else:
        m, n, trans_b = image, filters, filter_order[-1] != "n"
        trans_a = op.is_contraction and image_order[-1] not in REDUCTIONS
    seeds, bits = "gemm" if op.is_contraction else "conv2d", 8 * dtypes.BYTES[problem.dtype]
    return Contraction(seeds, m, n, op.depths, bits, trans_a, trans_b, op.loops.get("g", 1))


def side_names(direction: str) -> tuple[str, str]:
    """Which of our M and N is the image's side, and which the filter's."""
    return ("n", "m") if direction == BACKWARD_WEIGHTS else ("m", "n")


def tiles_of(config: Config, direction: str) -> dict[str, tuple[int, int]]:
    """For each parallel loop, the workgroup's tile and how many subgroups share it."""
    knob, (image, filters) = config.knobs.get, side_names(direction)
    return {
        "g": (knob("tile_g", 1), 1),
        "batch": (knob("tile_batch", 1), knob("subgroups_batch", 1)),
        "h": (knob("tile_h", 1), knob("subgroups_h", 1)),
        "w": (knob("tile_w", getattr(config, f"block_{image}")), knob(f"subgroups_{image}", 1)),
        "n": (getattr(config, f"block_{filters}"), knob(f"subgroups_{filters}", 1)),
    }


def to_config(problem: Problem, schedule: Schedule) -> Config:
    op, (mn, k) = dispatched(problem), schedule.instruction
    image, filters = (schedule.n, schedule.m) if _filter_leads(op) else (schedule.m, schedule.n)
    loops = op.side(IMAGE_LOOPS) or ["w"]
    tiles, subgroups = (dict(zip(loops, values)) for values in (image.workgroup(mn), image.subgroups))
    ours = dict(zip(side_names(problem.direction), (image, filters)))
    knobs = dict(zip(GEMM_KNOBS, (mn, k, ours["m"].subgroups[-1], ours["n"].subgroups[-1])))
    if problem.op == "conv2d":
        knobs |= {f"tile_{loop}": tiles.get(loop, 1) for loop in IMAGE_LOOPS}
        knobs |= {f"subgroups_{loop}": subgroups.get(loop, 1) for loop in ("batch", "h")}
    if schedule.batch_tile > 1:
        knobs["tile_g"] = schedule.batch_tile
    block_m, block_n = (prod(ours[side].workgroup(mn)) for side in "mn")
    return Config(block_m, block_n, schedule.blocks[2], schedule.subgroups, schedule.stages, knobs=knobs)


class Iree(TiledFamily):
    name = "iree"
    runs_any_conv = True
    knobs = (*GEMM_KNOBS, *CONV_KNOBS)

    def runs(self, dtype: str, device: Device) -> bool:
        """IREE does not use gfx908's instruction for bf16."""
        return device.is_amd and super().runs(dtype, device) and (dtype, device.arch) != ("bf16", "gfx908")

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
        (groups, _), *others = tiles_of(config, signature.direction).values()
        tiles, counts = zip(*others)
        if groups != 1:
            yield Check("group tile", groups > 0, str(groups), "at least 1")
        steps = counts[0], counts[1], counts[2] * mn, counts[3] * mn, k
        yield Check(
            "tile shape",
            prod(tiles) == config.block_m * config.block_n
            and all(step > 0 and tile > 0 and tile % step == 0 for tile, step in zip((*tiles, config.block_k), steps)),
            "x".join(map(str, (*tiles, config.block_k)[2 * (signature.op == "gemm") :])),
            "a multiple of " + "x".join(map(str, steps[2 * (signature.op == "gemm") :])),
        )
        yield Check("subgroups", prod(counts) == config.num_warps, str(config.num_warps), f"the knobs' {prod(counts)}")
        yield Check("split-K", config.split_k == 1, str(config.split_k), "1")

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        return config.knobs.get("tile_g", 1) * super().shared_bytes(signature, config, device)

    def seed_table(self, device: Device, heuristic: Heuristic) -> SeedTable:
        return get_table(iree_table_name(device.arch) if heuristic == "seeds" else heuristic)

    def schedule(self, problem: Problem, device: Device, table: SeedTable, least: int = 1) -> Schedule | None:
        """What IREE itself deduces. With `least`, narrower sides count as that wide."""
        contraction = _contraction(problem)
        m, n = ((*side[:-1], max(side[-1], least)) for side in (contraction.m, contraction.n))
        has_chip = (not device.bare_arch or device.arch in _ARCHS_OF_ONE_CHIP) and device.name not in _NO_CHIP_DATA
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
