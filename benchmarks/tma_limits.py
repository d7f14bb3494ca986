"""The `triton-tma` kernel's limit on shared memory against Triton, with no GPU.

    python benchmarks/tma_limits.py [COMPILES_FOR_EACH_ARCH [SEED]]

It exits 1 if a config passes but overflows. The configs are random ones that keep the kernel's rules, mostly near the
limit and on either side of it.
"""

import sys
from random import Random

from nvidia_limits import Case, report

from predictor import Config, Conv2d, Gemm, check, get_device
from predictor.families.tma import Tma
from predictor.problem import Problem

ARCHS = ("sm_90", "sm_100", "sm_103", "sm_120", "sm_121")
KERNEL = Tma()
SIDES = (16, 32, 64, 64, 128, 128, 256)


def random_case(arch: str, seed: int) -> Case:
    random, device = Random(seed), get_device(arch)
    dtype, is_conv = random.choice(["bf16", "bf16", "f16", "fp8", "i8", "tf32"]), random.random() < 0.3
    trans_a, trans_b = random.choice([(False, True), (False, True), (False, False), (True, False), (True, True)])
    problem: Problem = Gemm(4096, 4096, 4096, dtype=dtype, trans_a=trans_a, trans_b=trans_b)
    if is_conv:
        sizes = {"in_h": 32, "in_w": 32, "in_channels": 256, "out_channels": 256, "filter_h": 3, "filter_w": 3}
        problem = Conv2d(batch=8, **sizes, stride=random.choice((1, 2)), dtype=dtype)
    least_share = random.choice((0, 0.7, 0.7))
    while True:
        patch = [random.choice((1, 2, 4, 8, 16)) * is_conv for _ in "hw"]
        knobs = dict(zip(KERNEL.knobs, (random.randrange(2), random.randrange(2), *patch)))
        pipeline = random.choice((4, 4, 8)), random.randint(1, 8), random.choice((1, 1, 1, 4))
        config = Config(*random.choices(SIDES, k=3), *pipeline, knobs)
        failed = {limit.name for limit in check(problem, config, device, kernel=KERNEL.name) if not limit.passed}
        share = KERNEL.shared_bytes(KERNEL.signature(problem), config, device) / device.shared_bytes
        if failed <= {"shared memory"} and least_share < share < 1.2:
            return problem, config, device


def main(count: int = 200, seed: int = 0) -> int:
    return report(KERNEL, [random_case(arch, count * seed + index) for arch in ARCHS for index in range(count)])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
