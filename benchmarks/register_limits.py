"""The limits on registers and tensor memory against Triton, for every arch, with no GPU.

    python benchmarks/register_limits.py [COMPILES_FOR_EACH_ARCH]

Each config is the smallest square-ish tile that the rule on registers rejects, for some dtype and number of subgroups.
It exits 1 if one of those compiles without a spill, or if the rule on tensor memory disagrees with the compiler.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import pandas as pd
import triton

from predictor import Config, Device, Gemm, InputError, check, get_device
from predictor.device import known_devices
from predictor.dtypes import on_device
from predictor.families.resources import TENSOR_MEMORY_COLUMNS
from predictor.gpu.kernels.cross_compile import compiled_for, usage

ARCHS = sorted({device.arch for device in known_devices()})
TILES = [(2 ** (area // 2), 2 ** (area - area // 2)) for area in range(12, 20)]  # each twice the one before

Case = tuple[Gemm, Config, Device, str]  # the last is the kernel


def broken_limits(problem: Gemm, config: Config, device: Device, kernel: str) -> set[str]:
    return {limit.name for limit in check(problem, config, device, kernel=kernel) if not limit.passed}


def just_rejected(device: Device) -> list[Case]:
    cases = []
    for dtype, warps in product(("f16", "fp8_e4m3", "i8", "tf32"), (16, 8, 4, 2)):
        problem = Gemm(4096, 4096, 4096, dtype=on_device(dtype, device), trans_b=True)
        if device.instructions(problem.dtype):
            tiles = ((problem, Config(*tile, 32, warps, 1), device, "triton") for tile in TILES)
            first = next(case for case in tiles if broken_limits(*case) - {"shared memory"})
            cases += [first] if "registers" in broken_limits(*first) else []
    return [case for case in cases if "tensor memory" not in broken_limits(*case)]


def around_tensor_memory() -> list[Case]:
    pipelines = [("triton", {}), ("triton-tma", {"persistent": 1}), ("triton-tma", {}), ("inductor", {"tma": 1})]
    tiles = (256, 256), (128, 256), (64, 512), (512, 256)
    return [
        (
            Gemm(4096, 4096, 4096, dtype=dtype, trans_b=True),
            Config(*tile, 32, 8, 2, knobs=knobs),
            get_device("b200"),
            name,
        )
        for tile, dtype, (name, knobs) in product(tiles, ("f16", "fp8"), pipelines)
    ]


def spills(case: Case) -> bool:
    try:
        return usage(*case).spills > 0
    except InputError as error:  # ptxas gives up where one instruction needs more registers than the cap
        return "Insufficient registers" in str(error)


def agrees_on_tensor_memory(case: Case) -> bool:
    try:
        fits = compiled_for(*case, with_bias=False).metadata.tmem_size <= TENSOR_MEMORY_COLUMNS
    except InputError:  # as Triton 3.6 refuses some
        fits = False
    return fits == ("tensor memory" not in broken_limits(*case))


def main(count: int | None = None) -> int:
    rejected = [case for arch in ARCHS for case in just_rejected(get_device(arch))[:count]]
    around = around_tensor_memory()[: count and 2 * count]
    with ProcessPoolExecutor() as pool:
        spilled, agreed = list(pool.map(spills, rejected)), list(pool.map(agrees_on_tensor_memory, around))
    for (problem, config, device, kernel), is_right in zip(rejected + around, spilled + agreed):
        if not is_right:
            print(device.arch, kernel, problem, config, sep=" | ", file=sys.stderr)
    rows = pd.DataFrame({"arch": [case[2].arch for case in rejected], "rejected": 1, "spill": spilled})
    print(f"Triton {triton.__version__}\n{rows.groupby('arch').sum().to_string()}")
    print(f"tensor memory: the rule and the compiler agree on {sum(agreed)} of {len(agreed)}")
    return int(not all(spilled + agreed))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
