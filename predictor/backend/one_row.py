"""A linear layer on one row, as in an LLM's decode at batch 1. It only streams its weight, so it needs no tile."""

import torch

from ..config import Config
from .site import Site

# Each program sums one output, and each thread loads 16 bytes in a step. Inductor's own choice of blocks, with up to
# 16 warps, made ten decoders 4% slower on an H100.
REDUCTION = Config(block_m=1, block_n=1, block_k=1024, num_warps=4, knobs={"reduction": 1})
MIN_N, MIN_K = 128, 512  # with less, most SMs or most threads would idle


def suits_a_reduction(site: Site) -> bool:
    """A rule, and not the model's choice: much of the gain is from fusing with other layers of the same input."""
    _, m, n, k = (size.first for size in site.sizes)
    is_linear = site.op in ("mm", "addmm") and site.trans_b and not site.trans_a
    is_16_bit = site.dtype in (torch.bfloat16, torch.float16)
    return is_linear and is_16_bit and not site.is_dynamic and m == 1 and n >= MIN_N and k >= MIN_K
