"""Our hard limits against real Triton compiles, with no GPU. Exits 1 if a limit is wrong.

    python benchmarks/limits.py CHECK [COMPILES_FOR_EACH_ARCH [ARCH ...]]

classic, tma   Shared memory on NVIDIA, for that kernel. The configs are random ones that keep the other limits, mostly
               near this one and on either side of it, over all dtypes and layouts and both ops.
amd            LDS and registers. A third are our own picks, half are random legal configs, mostly near the LDS limit,
               and the rest are rejected for registers.
registers      On every arch, the smallest squarish tiles that the rule on registers rejects, which must spill. And
               configs around the limit on tensor memory.
"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from random import Random
from typing import Any, NamedTuple

import pandas as pd
import triton
from support.shared_memory import compiled_bytes
from tabulate import tabulate

from predictor import Config, Conv2d, Device, Gemm, InputError, check, get_device, predict
from predictor.device import known_devices
from predictor.dtypes import BYTES, on_device
from predictor.families.mixes import mix
from predictor.families.resources import TENSOR_MEMORY_COLUMNS, accumulators_per_lane
from predictor.family import get_family
from predictor.gpu.kernels.cross_compile import compiled_for, usage
from predictor.problem import Problem

EVERY_ARCH = sorted({device.arch for device in known_devices()})
NVIDIA = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121")
AMD = ("gfx908", "gfx942", "gfx950", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1201", "gfx1250")
SIDES = (16, 32, 64, 64, 128, 128, 256)
TRANSPOSES = [(False, True), (False, True), (False, False), (True, False), (True, True)]
AMD_SIDES = (1, 4, 8, 16, 32, 64, 128, 256, 512)
AMD_CONFIGS = list(product(AMD_SIDES, AMD_SIDES, AMD_SIDES[2:-1], (1, 2, 4, 8, 16), (1, 2, 3, 4, 6)))
DOUBLING_TILES = [(2 ** (area // 2), 2 ** (area - area // 2)) for area in range(12, 20)]


class Case(NamedTuple):
    problem: Problem
    config: Config
    device: Device
    kernel: str = "triton"

    def broken_limits(self) -> set[str]:
        checks = check(self.problem, self.config, self.device, kernel=self.kernel)
        return {limit.name for limit in checks if not limit.passed}

    def formula_bytes(self) -> int:
        family = get_family(self.kernel)
        return family.shared_bytes(family.signature(self.problem), self.config, self.device)

    def note(self, *facts: object) -> None:
        print(self.device.arch, self.kernel, self.problem, self.config, *facts, sep=" | ", file=sys.stderr)


def on_all_cores(function: Callable[..., Any], cases: list[Case]) -> list[Any]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(function, *zip(*cases))) if cases else []


# Shared memory on NVIDIA.


def classic_case(arch: str, seed: int) -> Case:
    random, device = Random(f"{arch} {seed}"), get_device(arch)
    dtypes = ("f16", "f16", "bf16", "fp8_e4m3", "i8", "f32", "tf32")
    dtype = random.choice([one for one in dtypes if get_family("triton").runs(one, device)])
    m, n, k = (random.choice((1024,) * 5 + (1001,)) for _ in "mnk")
    trans_a, trans_b = random.choice(TRANSPOSES)
    problem: Problem = Gemm(m, n, k, dtype=dtype, trans_a=trans_a, trans_b=trans_b)
    if random.random() < 0.2:
        problem = Conv2d(in_h=32, in_w=32, in_channels=k, out_channels=n, filter_h=3, filter_w=3, dtype=dtype)
    least, most = (0, 1) if random.random() < 1 / 3 else (0.5, 2)
    while True:
        pipeline = random.choice((2, 4, 4, 8, 8)), random.randint(1, 8), random.choice((1, 1, 1, 4))
        config = Config(*random.choices(SIDES, k=3), *pipeline)
        case, buffers = Case(problem, config, device), config.num_stages if arch != "sm_75" else 1
        size = buffers * (config.block_m + config.block_n) * config.block_k * BYTES[dtype]
        if case.broken_limits() <= {"shared memory"} and least < size / device.shared_bytes < most:
            return case


def tma_case(arch: str, seed: int) -> Case:
    random, device = Random(seed), get_device(arch)
    dtype, is_conv = random.choice(["bf16", "bf16", "f16", "fp8", "i8", "tf32"]), random.random() < 0.3
    trans_a, trans_b = random.choice(TRANSPOSES)
    problem: Problem = Gemm(4096, 4096, 4096, dtype=dtype, trans_a=trans_a, trans_b=trans_b)
    if is_conv:
        sizes = {"in_h": 32, "in_w": 32, "in_channels": 256, "out_channels": 256, "filter_h": 3, "filter_w": 3}
        problem = Conv2d(batch=8, **sizes, stride=random.choice((1, 2)), dtype=dtype)
    least = random.choice((0, 0.7, 0.7))
    while True:
        patch = [random.choice((1, 2, 4, 8, 16)) * is_conv for _ in "hw"]
        knobs = dict(zip(get_family("triton-tma").knobs, (random.randrange(2), random.randrange(2), *patch)))
        pipeline = random.choice((4, 4, 8)), random.randint(1, 8), random.choice((1, 1, 1, 4))
        case = Case(problem, Config(*random.choices(SIDES, k=3), *pipeline, knobs), device, "triton-tma")
        if case.broken_limits() <= {"shared memory"} and least < case.formula_bytes() / device.shared_bytes < 1.2:
            return case


def shared_memory(random_case: Callable[[str, int], Case], count: int, archs: Sequence[str]) -> bool:
    cases, rows = [random_case(arch, seed) for arch in archs for seed in range(count)], []
    for case, needed in zip(cases, on_all_cores(compiled_bytes, cases)):
        passes, fits = (size <= case.device.shared_bytes for size in (case.formula_bytes(), needed))
        if passes != fits:
            case.note(f"formula {case.formula_bytes()}", f"compiled {needed}")
        counts = {"fit": fits, "pass but overflow": passes and not fits, "fit but are rejected": fits and not passes}
        rows.append({"arch": case.device.arch, "compiles": 1, **counts})
    table = pd.DataFrame(rows).groupby("arch", sort=False).sum()
    print(table.to_string())
    return not table["pass but overflow"].any()


# LDS and registers on AMD.


def amd_problem(random: Random, device: Device) -> Problem:
    (problem,) = mix(random.choice(["gemm"] * 4 + ["conv2d", "conv2d", "gemm-unaligned"]), 1, random.getrandbits(32))
    if isinstance(problem, Gemm):
        fp8 = "fp8_e4m3fnuz" if device.fp8_is_fnuz else "fp8_e4m3"
        fp8 = fp8 if "fp8" in device.mma else "i8"
        dtype = random.choice(["bf16", "bf16", "f16", "f16", fp8, "f32" if "f32" in device.mma else "f16"])
        return replace(problem, dtype=dtype, out_dtype="", trans_a=random.random() < 0.2, trans_b=random.random() < 0.6)
    return problem


def amd_case(random: Random, device: Device, kind: str) -> Case:
    problem = amd_problem(random, device)
    least_bytes = device.shared_bytes * random.choice((0.05, 0.45, 0.7)) if kind == "legal" else 0
    if kind == "picked":
        return Case(problem, predict(problem, device).config, device)
    while True:
        config = Config(*random.choice(AMD_CONFIGS))
        case, threads = Case(problem, config, device), config.num_warps * device.subgroup_size
        # Larger tiles for each lane only take minutes to compile.
        is_modest = (config.block_m + config.block_n) * config.block_k / threads <= 192
        is_modest &= accumulators_per_lane(config, device.subgroup_size) <= (256 if kind == "legal" else 512)
        wanted = {"registers"} if kind == "rejected" else set()
        if case.broken_limits() == wanted and case.formula_bytes() >= least_bytes and is_modest:
            return case


def amd(count: int, archs: Sequence[str]) -> bool:
    kinds = [("picked", "legal", "rejected", "legal", "picked", "legal")[index % 6] for index in range(count)]
    randoms = {arch: Random(arch) for arch in archs}
    cases = [amd_case(randoms[arch], get_device(arch), kind) for arch in archs for kind in kinds]
    tallies, wrong = {arch: Counter() for arch in archs}, 0
    for kind, case, used in zip(kinds * len(archs), cases, on_all_cores(usage, cases)):
        tally, is_rejected = tallies[case.device.arch], kind == "rejected"
        overflows = not is_rejected and used.shared_bytes > case.device.shared_bytes
        tally.update({kind: 1, f"{kind} spill": used.spills > 0, "low": used.shared_bytes > case.formula_bytes()})
        tally["flat misses"] += is_rejected and accumulators_per_lane(case.config, case.device.subgroup_size) <= 256
        tally["overflow"] += overflows
        wrong += overflows or (is_rejected and not used.spills)
        case.note(kind, f"formula {case.formula_bytes()}", used)
    rows = [
        [arch, count, tally["overflow"], tally["low"]]
        + [f"{tally[f'{kind} spill']} of {tally[kind]}" for kind in ("rejected", "legal", "picked")]
        + [tally["flat misses"]]
        for arch, tally in tallies.items()
    ]
    headers = ["arch", "compiles", "pass but overflow", "formula too low", "rejected: spill", "legal: spill"]
    print(tabulate(rows, [*headers, "picked: spill", "rejected, yet within a flat 256"]))
    return not wrong


# Registers and tensor memory.


def just_rejected(device: Device) -> list[Case]:
    cases = []
    for dtype, warps in product(("f16", "fp8_e4m3", "i8", "tf32"), (16, 8, 4, 2)):
        problem = Gemm(4096, 4096, 4096, dtype=on_device(dtype, device), trans_b=True)
        if device.instructions(problem.dtype):
            growing = (Case(problem, Config(*tile, 32, warps, 1), device) for tile in DOUBLING_TILES)
            cases.append(next(case for case in growing if case.broken_limits() - {"shared memory"}))
    return [case for case in cases if case.broken_limits() & {"registers", "tensor memory"} == {"registers"}]


def around_tensor_memory() -> list[Case]:
    pipelines = [("triton", {}), ("triton-tma", {"persistent": 1}), ("triton-tma", {}), ("inductor", {"tma": 1})]
    tiles, device = ((256, 256), (128, 256), (64, 512), (512, 256)), get_device("b200")
    return [
        Case(Gemm(4096, 4096, 4096, dtype=dtype, trans_b=True), Config(*tile, 32, 8, 2, knobs=knobs), device, kernel)
        for tile, dtype, (kernel, knobs) in product(tiles, ("f16", "fp8"), pipelines)
    ]


def spills(*case: Any) -> bool:
    try:
        return usage(*case).spills > 0
    except InputError as error:  # ptxas gives up where one instruction needs more registers than the cap
        return "Insufficient registers" in str(error)


def agrees_on_tensor_memory(*case: Any) -> bool:
    try:
        fits = compiled_for(*case, with_bias=False).metadata.tmem_size <= TENSOR_MEMORY_COLUMNS
    except InputError:  # as Triton 3.6 refuses some
        fits = False
    return fits == ("tensor memory" not in Case(*case).broken_limits())


def registers(count: int, archs: Sequence[str]) -> bool:
    rejected = [case for arch in archs for case in just_rejected(get_device(arch))[:count]]
    around = around_tensor_memory()[: 2 * count]
    spilled, agreed = on_all_cores(spills, rejected), on_all_cores(agrees_on_tensor_memory, around)
    for case, is_right in zip(rejected + around, spilled + agreed):
        if not is_right:
            case.note("the rule is wrong")
    rows = pd.DataFrame({"arch": [case.device.arch for case in rejected], "rejected": 1, "spill": spilled})
    print(rows.groupby("arch").sum().to_string())
    print(f"tensor memory: the rule and the compiler agree on {sum(agreed)} of {len(agreed)}")
    return all(spilled + agreed)


CHECKS = {  # each with its compiles for an arch, and its archs
    "classic": (partial(shared_memory, classic_case), 200, NVIDIA),
    "tma": (partial(shared_memory, tma_case), 200, [arch for arch in NVIDIA if get_device(arch).has_tma]),
    "amd": (amd, 54, AMD),
    "registers": (registers, 16, EVERY_ARCH),
}


def main(name: str, count: str = "", *archs: str) -> int:
    holds, usual_count, usual_archs = CHECKS[name]
    print("Triton", triton.__version__)
    return 0 if holds(int(count or usual_count), archs or usual_archs) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
