"""The classic kernel's limit on shared memory against Triton, for every NVIDIA arch, with no GPU.

    python benchmarks/nvidia_limits.py [COMPILES_FOR_EACH_ARCH [SEED]]

It exits 1 if a config passes but overflows. The configs are random ones that keep the other limits, over all dtypes,
layouts and alignments and both ops. Two in three have a pipeline of half to twice the arch's limit.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random
from typing import Any
from unittest.mock import patch

import pandas as pd
import triton
from triton._C.libtriton import nvidia

from predictor import Config, Conv2d, Device, Gemm, check, get_device
from predictor.dtypes import BYTES
from predictor.families.tiled import TiledFamily
from predictor.family import get_family
from predictor.gpu.kernels.cross_compile import compiled_for
from predictor.problem import Problem

ARCHS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121")
KERNEL = get_family("triton")
SIDES = (16, 32, 64, 64, 128, 128, 256)

Case = tuple[Problem, Config, Device]


def random_case(arch: str, seed: int) -> Case:
    random, device = Random(f"{arch} {seed}"), get_device(arch)
    dtypes = ("f16", "f16", "bf16", "fp8_e4m3", "i8", "f32", "tf32")
    dtype = random.choice([one for one in dtypes if KERNEL.runs(one, device)])
    m, n, k = (random.choice((1024,) * 5 + (1001,)) for _ in "mnk")
    trans_a, trans_b = random.choice([(False, True), (False, True), (False, False), (True, False), (True, True)])
    problem: Problem = Gemm(m, n, k, dtype=dtype, trans_a=trans_a, trans_b=trans_b)
    if random.random() < 0.2:
        problem = Conv2d(in_h=32, in_w=32, in_channels=k, out_channels=n, filter_h=3, filter_w=3, dtype=dtype)
    least, most = (0, 1) if random.random() < 1 / 3 else (0.5, 2)
    while True:
        pipeline = random.choice((2, 4, 4, 8, 8)), random.randint(1, 8), random.choice((1, 1, 1, 4))
        config = Config(*random.choices(SIDES, k=3), *pipeline)
        failed = {limit.name for limit in check(problem, config, device) if not limit.passed}
        buffers = config.num_stages if arch != "sm_75" else 1
        size = buffers * (config.block_m + config.block_n) * config.block_k * BYTES[dtype]
        if failed <= {"shared memory"} and least < size / device.shared_bytes < most:
            return problem, config, device


class Allocated(Exception):
    """Ends a compile once it has laid out shared memory, which spares nine tenths of its time."""


def _stop_early(_backend: Any, stages: dict[str, Any], *_: Any) -> None:
    lower = stages["llir"]

    def allocate(module: Any, metadata: Any) -> None:
        def stop(passes: Any, *_: Any) -> None:
            passes.run(module, "allocate")
            raise Allocated(module.get_int_attr("ttg.shared"))

        with patch.object(nvidia.passes.ttgpuir, "add_to_llvmir", stop):
            lower(module, metadata)

    stages["llir"] = allocate


def compiled_bytes(kernel: str, case: Case) -> int:
    backend = triton.backends.backends["nvidia"].compiler
    add_stages = backend.add_stages
    with patch.object(backend, "add_stages", lambda *given: (add_stages(*given), _stop_early(*given))):
        try:
            return compiled_for(*case, kernel, with_bias=True).metadata.shared  # from Triton's cache
        except Allocated as stopped:
            return stopped.args[0]


def report(kernel: TiledFamily, cases: list[Case]) -> int:
    """Prints a table by arch, and returns the exit status."""
    with ProcessPoolExecutor() as pool:
        used = list(pool.map(partial(compiled_bytes, kernel.name), cases, chunksize=4))
    rows = []
    for (problem, config, device), needed in zip(cases, used):
        formula = kernel.shared_bytes(kernel.signature(problem), config, device)
        passes, fits = formula <= device.shared_bytes, needed <= device.shared_bytes
        if passes != fits:
            print(device.arch, problem, config, f"formula {formula}", f"compiled {needed}", sep=" | ", file=sys.stderr)
        counts = {"fit": fits, "pass but overflow": passes and not fits, "fit but are rejected": fits and not passes}
        rows.append({"arch": device.arch, "compiles": 1, **counts})
    table = pd.DataFrame(rows).groupby("arch", sort=False).sum()
    print(f"Triton {triton.__version__}\n{table.to_string()}")
    return int(table["pass but overflow"].any())


def main(count: int = 200, seed: int = 0) -> int:
    return report(KERNEL, [random_case(arch, count * seed + index) for arch in ARCHS for index in range(count)])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
