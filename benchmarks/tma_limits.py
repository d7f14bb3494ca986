"""The `triton-tma` kernel's limits against real compiles for the H100, with no GPU. Exits 1 if a limit is wrong.

    python benchmarks/tma_limits.py [COMPILES]

The configs are random ones that keep the kernel's rules, mostly near its limit of shared memory and on either side.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from random import Random

from predictor import Config, Conv2d, Gemm, check, get_device
from predictor.gpu.cross_compile import usage
from predictor.kernels.tma import Tma
from predictor.problem import Problem

DEVICE, KERNEL = get_device("h100"), Tma()
SIDES = (16, 32, 64, 64, 128, 128, 256)


def random_case(seed: int) -> tuple[Problem, Config]:
    random = Random(seed)
    dtype, is_conv = random.choice(["bf16", "bf16", "f16", "fp8", "i8", "tf32"]), random.random() < 0.3
    trans_a, trans_b = random.choice([(False, True), (False, True), (False, False), (True, False), (True, True)])
    problem: Problem = Gemm(4096, 4096, 4096, dtype=dtype, trans_a=trans_a, trans_b=trans_b)
    if is_conv:
        sizes = {"in_h": 32, "in_w": 32, "in_channels": 256, "out_channels": 256, "filter_h": 3, "filter_w": 3}
        problem = Conv2d(batch=8, **sizes, stride=random.choice((1, 2)), dtype=dtype)
    least_bytes = DEVICE.shared_bytes * random.choice((0, 0.7, 0.7))
    while True:
        patch = [random.choice((1, 2, 4, 8, 16)) * is_conv for _ in "hw"]
        knobs = dict(zip(KERNEL.knobs, (random.randrange(2), random.randrange(2), *patch)))
        pipeline = random.choice((4, 4, 8)), random.randint(1, 8), random.choice((1, 1, 1, 4))
        config = Config(*random.choices(SIDES, k=3), *pipeline, knobs)
        failed = {limit.name for limit in check(problem, config, DEVICE, kernel=KERNEL.name) if not limit.passed}
        if failed <= {"shared memory"} and least_bytes < formula(problem, config) < 1.2 * DEVICE.shared_bytes:
            return problem, config


def formula(problem: Problem, config: Config) -> int:
    return KERNEL.shared_bytes(KERNEL.signature(problem), config, DEVICE)


def compiled_bytes(case: tuple[Problem, Config]) -> int:
    return usage(*case, DEVICE, KERNEL.name, with_bias=True).shared_bytes


def main(count: int) -> int:
    cases, tally = [random_case(seed) for seed in range(count)], Counter[str]()
    with ProcessPoolExecutor() as pool:
        for case, used in zip(cases, pool.map(compiled_bytes, cases)):
            passes, fits = formula(*case) <= DEVICE.shared_bytes, used <= DEVICE.shared_bytes
            tally.update(
                {
                    "pass but overflow": passes and not fits,
                    "fit but are rejected": fits and not passes,
                    "need what the formula says, within 1%": abs(used / formula(*case) - 1) < 0.01,
                }
            )
            print(*case, f"formula {formula(*case)}", f"compiled {used}", sep=" | ", file=sys.stderr)
    print(f"of {count} compiles:", "; ".join(f"{number} {what}" for what, number in tally.items()))
    return int(tally["pass but overflow"] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
