"""Our limits against real Triton compiles for AMD, with no GPU. Exits 1 if a limit is wrong.

    python benchmarks/amd_limits.py [COMPILES_PER_ARCH]

For each arch, a third are our own picks, half are random legal configs (mostly near the LDS limit), and the rest are
rejected for registers.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from random import Random

from tabulate import tabulate

from predictor import Config, Device, Gemm, check, get_device, predict
from predictor.families.mixes import mix
from predictor.families.resources import accumulators_per_lane
from predictor.family import get_family
from predictor.gpu.kernels.cross_compile import usage
from predictor.problem import Problem

ARCHS = ("gfx908", "gfx942", "gfx950", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1201", "gfx1250")
KERNEL = get_family("triton")
SIDES = (1, 4, 8, 16, 32, 64, 128, 256, 512)
CONFIGS = [Config(*values) for values in product(SIDES, SIDES, SIDES[2:-1], (1, 2, 4, 8, 16), (1, 2, 3, 4, 6))]


def random_problem(random: Random, device: Device) -> Problem:
    (problem,) = mix(random.choice(["gemm"] * 4 + ["conv2d", "conv2d", "gemm-unaligned"]), 1, random.getrandbits(32))
    if isinstance(problem, Gemm):
        fp8 = "fp8_e4m3fnuz" if device.fp8_is_fnuz else "fp8_e4m3"
        fp8 = fp8 if "fp8" in device.mma else "i8"
        dtype = random.choice(["bf16", "bf16", "f16", "f16", fp8, "f32" if "f32" in device.mma else "f16"])
        return replace(problem, dtype=dtype, out_dtype="", trans_a=random.random() < 0.2, trans_b=random.random() < 0.6)
    return problem


def cases(device: Device, count: int) -> list[tuple[str, Problem, Config, Device]]:
    random, chosen = Random(device.arch), []
    for index in range(count):
        problem = random_problem(random, device)
        kind = ("picked", "legal", "rejected", "legal", "picked", "legal")[index % 6]
        least_bytes = device.shared_bytes * random.choice((0.05, 0.45, 0.7)) if kind == "legal" else 0
        config = predict(problem, device).config
        while kind != "picked":
            config = random.choice(CONFIGS)
            failed = [one.name for one in check(problem, config, device) if not one.passed]
            threads, need = (
                config.num_warps * device.subgroup_size,
                KERNEL.shared_bytes(problem.signature, config, device),
            )
            # Larger tiles for each lane only take minutes to compile.
            modest = (config.block_m + config.block_n) * config.block_k / threads <= 192
            modest &= accumulators_per_lane(config, device.subgroup_size) <= (256 if kind == "legal" else 512)
            if failed == ["registers"] * (kind == "rejected") and need >= least_bytes and modest:
                break
        chosen.append((kind, problem, config, device))
    return chosen


def main(count: int) -> int:
    todo = [case for arch in ARCHS for case in cases(get_device(arch), count)]
    tallies, wrong = {arch: Counter() for arch in ARCHS}, 0
    with ProcessPoolExecutor() as pool:
        for (kind, problem, config, device), used in zip(todo, pool.map(usage, *list(zip(*todo))[1:])):
            need, tally = KERNEL.shared_bytes(problem.signature, config, device), tallies[device.arch]
            tally.update({kind: 1, f"{kind} spill": used.spills > 0, "low": used.shared_bytes > need})
            tally["flat misses"] += kind == "rejected" and accumulators_per_lane(config, device.subgroup_size) <= 256
            overflows = kind != "rejected" and used.shared_bytes > device.shared_bytes
            tally["overflow"] += overflows
            wrong += overflows or (kind == "rejected" and not used.spills)
            print(device.arch, kind, problem, config, f"formula {need}", used, sep=" | ", file=sys.stderr)
    rows = [
        [arch, t["picked"] + t["legal"] + t["rejected"], t["overflow"], t["low"]]
        + [f"{t[f'{kind} spill']} of {t[kind]}" for kind in ("rejected", "legal", "picked")]
        + [t["flat misses"]]
        for arch, t in tallies.items()
    ]
    headers = ["arch", "compiles", "pass but overflow", "formula too low", "rejected: spill", "legal: spill"]
    print(tabulate(rows, [*headers, "picked: spill", "rejected, yet within a flat 256"]))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 54))
