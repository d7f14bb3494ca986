"""A linear layer on one row, as in an LLM's decode at batch 1. It only streams its weight, so it needs no tile."""

import torch

from ...config import Config
from .site import GemmSite

# Each program sums one output, and each thread loads 16 bytes in a step. Inductor's own choice of blocks, with up to
# 16 warps, made ten decoders 4% slower on an H100.
REDUCTION = Config(block_m=1, block_n=1, block_k=1024, num_warps=4, knobs={"reduction": 1})

# A program takes as long to start as to load a whole step, so a layer with many short rows is bound by starting
# programs. On an H100 those ran at 0.7 of ATen's speed, and the layers within these bounds at 1.2 or more on average.
MIN_K = 512
MAX_IDLE_LANES = 2**21  # over all programs: about 1 µs


def suits_a_reduction(site: GemmSite) -> bool:
    """A rule, and not the model's choice: much of the gain is from fusing with other layers of the same input."""
    _, m, n, k = (size.first for size in site.sizes)
    is_linear = site.op in ("mm", "addmm") and site.trans_b and not site.trans_a
    has_wide_loads = site.dtype in (torch.bfloat16, torch.float16) and k % 8 == 0
    has_long_rows = k >= MIN_K and n * (REDUCTION.block_k - k) <= MAX_IDLE_LANES
    return m == 1 and not site.is_dynamic and is_linear and has_wide_loads and has_long_rows
