"""Prints the problems of `h?00-inductor-conv`, for `predictor collect --kernel inductor-conv --shapes`.

The H200 swept the last 1,100, and the H100 the others.
It needs the `benchmark` extra, since it leaves out every layer of the networks that the backend is scored on.
"""

import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd
import torch

from predictor import Conv2d, load_dataset
from predictor.columns import table_rows
from predictor.families.mixes import random_size

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from support.networks import CASES

USUAL_MACS, LARGE_MACS = (1e6, 1e11), (1e11, 2e12)
MAX_ELEMENTS = 2**30
WIDTHS = (16, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 512, 640, 768, 1024, 1280, 1536, 2048)


def conv(batch: int, side: int, channels: int, filters: int, taps: int, **rest: int) -> Conv2d:
    sizes = {"in_h": side, "in_w": side, "in_channels": channels, "out_channels": filters, "filter_h": taps}
    return Conv2d(batch=batch, **{**sizes, "filter_w": taps, "pad_h": taps // 2, "pad_w": taps // 2, **rest})


def some_batch(random: Random) -> int:
    return random.choice((1, 1, 1, 2, 4, 8, 8, 16, 32, 64, 64, 128, random.randrange(3, 100)))


def some_side(random: Random, channels: int) -> int:
    """Wide layers have few pixels."""
    wanted = min(max(random.lognormvariate(8.6, 0.9) / channels, 4), 400)
    step = 2 ** max(0, int(wanted).bit_length() - random.choice((3, 3, 4)))
    return round(wanted / step) * step


def usual(random: Random) -> Conv2d:
    channels, taps = random.choice(WIDTHS), random.choice((1,) * 9 + (3,) * 10 + (2, 5, 7))
    filters = random.choice(
        (channels, channels, 2 * channels, 4 * channels, channels // 2, channels // 4, *random.sample(WIDTHS, 2))
    )
    unusual = [
        {"dilation": 2, "pad_h": taps - 1, "pad_w": taps - 1},
        {"filter_h": 1, "pad_h": 0},
        {"pad_h": 0, "pad_w": 0},
    ]
    rest = random.choice([*[{}] * 22, *[{"stride": 2}] * 6, *unusual])
    return conv(
        some_batch(random), max(taps, some_side(random, channels)), channels, -(-filters // 8) * 8, taps, **rest
    )


def strided_on_an_odd_side(random: Random) -> Conv2d:
    """Descriptors cannot load it."""
    channels, filters = random.sample(WIDTHS, 2)
    return conv(some_batch(random), some_side(random, channels) | 1, channels, filters, 3, stride=2)


def mobile(random: Random) -> Conv2d:
    """Into or out of an inverted bottleneck, or of a gate on the means of its channels."""
    narrow = 8 * random_size(random, 2, 40, None)
    wide, side = narrow * random.choice((1, 2, 3, 4, 6)), some_side(random, 6 * narrow)
    if random.random() < 0.25:
        narrow, side = random.choice((narrow, narrow // 4)), 1
    taps = 3 if side > 1 and random.random() < 0.15 else 1
    return conv(some_batch(random), side, *random.sample((narrow, wide), 2), taps)


def stem(random: Random) -> Conv2d:
    channels, filters = random.choice((1, 3, 3, 3, 3, 3, 4, 4, 6, 9, 12)), random.choice((24, 40, *WIDTHS[:16]))
    if random.random() < 0.2:  # it cuts the image into patches
        taps, filters = random.choice((2, 4, 8, 14, 16, 32)), random.choice(WIDTHS[4:])
        side = taps * random.randrange(7, 40)
        return conv(some_batch(random), side, channels, filters, taps, stride=taps, pad_h=0, pad_w=0)
    taps, stride = random.choice(((3, 1), (3, 1), (3, 2), (3, 2), (5, 2), (7, 2), (7, 2), (7, 4), (1, 1)))
    return conv(some_batch(random), random_size(random, 16, 800), channels, filters, taps, stride=stride)


def unaligned(random: Random) -> Conv2d:
    """As a head that gives colours, boxes or classes is, and as some networks' widths are."""
    channels, filters = (random.choice(WIDTHS[:16]) for _ in range(2))
    odd_in, odd_out = random.choice(((False, True),) * 3 + ((True, False),) * 2 + ((True, True),))
    channels = random_size(random, 5, 600, None) | random.choice((1, 2, 4)) if odd_in else channels
    filters = random_size(random, 1, 1200, None) | random.choice((1, 2, 4)) if odd_out else filters
    return conv(some_batch(random), some_side(random, max(channels, filters)), channels, filters, random.choice((1, 3)))


def scored_layers() -> set[tuple[Any, ...]]:
    layers = set()

    def note(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if isinstance(module, torch.nn.Conv2d):
            layers.add((*inputs[0].shape[2:], module.in_channels, module.out_channels, *module.kernel_size))

    with torch.nn.modules.module.register_module_forward_pre_hook(note), torch.no_grad():
        for case in (make() for name, make in CASES.items() if name.endswith("-1")):
            case.forward(case.model.eval())
    return layers


def problems(random: Random, scored: set[tuple[Any, ...]]) -> list[Conv2d]:
    def drawn(draw: Callable[[Random], Conv2d], macs: tuple[float, float] = USUAL_MACS) -> Iterator[Conv2d]:
        while True:
            one = draw(random)
            is_small = max(one.as_gemm.a_elements, one.as_gemm.out_elements) <= MAX_ELEMENTS
            is_enough = one.macs >= macs[0] or (one.in_h == 1 and macs == USUAL_MACS)
            if is_enough and one.macs <= macs[1] and is_small and one.layer[:6] not in scored:
                yield one

    classic = load_dataset(Path(__file__).parent / "sm_90" / "h100-conv2d.parquet")
    public = [sweep.problem for sweep in classic.sweeps if sweep.notes.workload != "random"]
    chosen = [
        *islice(drawn(usual), 1150),
        *islice(drawn(lambda random: random.choice(public)), 200),
        *islice(drawn(strided_on_an_odd_side), 70),
        *islice(drawn(mobile), 400),
        *islice(drawn(stem), 350),
        *islice(drawn(unaligned), 350),
        *islice(drawn(usual, LARGE_MACS), 70),
    ]
    random.shuffle(chosen)  # so that a sweep that stops early has some of each
    return list(dict.fromkeys(chosen))


if __name__ == "__main__":
    pd.DataFrame(table_rows(problems(Random(0), scored_layers()))).to_csv(sys.stdout, index=False)
