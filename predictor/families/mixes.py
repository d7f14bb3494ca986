"""Built-in mixes: log-uniform random bf16 problems. The same seed gives the same list, and a longer one extends it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from random import Random

from ..problem import Conv2d, Gemm, Problem

MAX_ELEMENTS = 2**29  # of one tensor


def random_size(random: Random, low: int, high: int, aligned: bool | None = True) -> int:
    """A multiple of 16, no multiple of 16, or with None whatever comes."""
    size = round(math.exp(random.uniform(math.log(low), math.log(high))))
    if aligned:
        step = random.choice([step for step in (16, 64, 128, 256) if step <= max(16, size // 2)])
        return max(step, round(size / step) * step)
    size = round(size / 8) * 8 if size > 16 and random.random() < 0.5 else size
    return size + random.choice((1, 4, 8)) if aligned is False and size % 16 == 0 else size


def _gemms(random: Random, macs: tuple[float, float] = (2e6, 4e11), aligned: bool = True) -> Iterator[Problem]:
    while True:
        m = random_size(random, 1, 65536, random.choice((True, None, None)))
        n, k = random_size(random, 16, 65536, aligned), random_size(random, 16, 65536, aligned)
        batch = random_size(random, 2, 256, None) if random.random() < 0.15 else 1
        if macs[0] <= batch * m * n * k <= macs[1] and batch * max(m * n, m * k, n * k) <= MAX_ELEMENTS:
            yield Gemm(m, n, k, batch=batch, trans_b=True)


def _convs(random: Random, aligned: bool = True) -> Iterator[Problem]:
    while True:
        in_aligned, out_aligned = (
            (True, True) if aligned else random.choice([(False, True)] * 2 + [(True, False), (False, False)])
        )
        is_stem = not in_aligned and random.random() < 0.3
        side, taps = (
            random_size(random, *((96, 640) if is_stem else (7, 256)), None),
            random.choice((1, 1, 3, 3, 3, 5, 7)),
        )
        conv = Conv2d(
            batch=2 ** random.randrange(9),
            in_h=side,
            in_w=random.choice((side, side, random_size(random, 7, 256, None))),
            in_channels=3 if is_stem else random_size(random, 8, 2048, in_aligned),
            out_channels=random_size(random, 8, 256 if is_stem else 2048, out_aligned),
            filter_h=taps,
            filter_w=taps,
            stride=random.choice((1, 1, 2)),
            pad_h=taps // 2,
            pad_w=taps // 2,
        )
        _, m, n, k = conv.bmnk
        if 2e6 <= m * n * k <= (1e11 if aligned else 2e10) and m * max(n, conv.in_channels * 4) <= MAX_ELEMENTS:
            yield conv


MIXES: dict[str, Callable[[Random], Iterator[Problem]]] = {
    "gemm": _gemms,
    "gemm-large": partial(_gemms, macs=(1e11, 1.5e12)),
    "gemm-unaligned": partial(_gemms, macs=(2e6, 3e10), aligned=False),
    "conv2d": _convs,
    "conv2d-unaligned": partial(_convs, aligned=False),
}


def mix(name: str, count: int, seed: int = 0) -> list[Problem]:
    return list(islice(MIXES[name](Random(seed)), count))
