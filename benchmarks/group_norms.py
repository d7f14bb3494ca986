"""On a GPU: random group norms that the backend reads by strips, beside Inductor's own code for them.

    python benchmarks/group_norms.py [LAYERS]

Each has a bias or more before it and a SiLU after it, as between two convs. All are channels-last, in bf16.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.stats import gmean

from predictor.gpu.collect.bench import time_in_graph
from predictor.gpu.inductor.group_norms import strip_pixels

BACKENDS = "inductor", "tile_predictor"
MAX_ELEMENTS, ROUNDS = 2**27, 5
INPUTS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "one conv": lambda x, other: x,
    "a residual's sum": lambda x, other: x + other,
    "a skip connection": lambda x, other: torch.cat([x.chunk(2, 1)[0], other.chunk(2, 1)[0]], 1),
}


class Layer(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    groups: int
    reads: str


def random_layers() -> Iterator[Layer]:
    random = Random(1)
    while True:
        batch, height = round(2 ** random.uniform(0, 5)), 4 * round(2 ** random.uniform(1, 7))
        width, channels = height * random.choice([2, 2, 3]) // 2, 32 * round(2 ** random.uniform(1, 5.5))
        groups, pixels = random.choice([8, 16, 32, 32, 32]), height * width
        if batch * channels * pixels <= MAX_ELEMENTS and strip_pixels(batch, groups, channels // groups, pixels):
            yield Layer(batch, height, width, channels, groups, random.choice(list(INPUTS)))


@torch.no_grad()
def race(layer: Layer) -> dict[str, float]:
    def norm(x: torch.Tensor, other: torch.Tensor, bias: torch.Tensor, *affine: torch.Tensor) -> torch.Tensor:
        normed = F.group_norm(INPUTS[layer.reads](x + bias[:, None, None], other), layer.groups, *affine)
        return F.silu(normed).contiguous(memory_format=torch.channels_last)

    torch.compiler.reset()
    new = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    tensors = [new(layer[:4]).permute(0, 3, 1, 2) for _ in range(2)] + [new(layer.channels) for _ in range(3)]
    steps = [partial(torch.compile(norm, backend=backend, dynamic=False), *tensors) for backend in BACKENDS]
    expected = norm(*(one.float() for one in tensors))
    default_error, our_error = (float((step() - expected).norm()) for step in steps)
    default_us, our_us = np.median(time_in_graph(steps * ROUNDS, 4, True).reshape(ROUNDS, -1), axis=0)
    return {"default_us": default_us, "speed": default_us / our_us, "error": our_error / default_error}


def main(count: str = "40") -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    table = pd.DataFrame([layer._asdict() | race(layer) for layer in islice(random_layers(), int(count))])
    print(table.sort_values("default_us").round(3).to_string(index=False))
    print("Our speed and error, over the default's:")
    print(table[["speed", "error"]].agg([gmean, "min", "max"]).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
