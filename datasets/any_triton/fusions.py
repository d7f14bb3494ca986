"""The pointwise and reduction kernels that Inductor writes, each with a list of our own."""

from functools import cache
from itertools import product
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import triton
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from workloads import forward_and_backward, integers, leaf, workload

# Each is a function of a matrix `x`, another one `y`, and a row `w`.
FUSIONS = {
    "gelu": lambda x, y, w: F.gelu(x + w) * y,
    "rms_norm": lambda x, y, w: F.rms_norm(x + y, w.shape, w),
    "layer_norm": lambda x, y, w: F.layer_norm(x, w.shape, w, w) + y,
    "softmax": lambda x, y, w: (x * w + y).softmax(-1),
    "column_softmax": lambda x, y, w: (x + y).softmax(0),
    "cross_entropy": lambda x, y, w: F.cross_entropy(x.float(), integers(len(w), len(x), dtype=torch.int64)),
    "transpose": lambda x, y, w: (x * w).T.contiguous() + y.view(len(w), -1),
    "rotary": lambda x, y, w: x * w.cos() + torch.cat([-x[:, len(w) // 2 :], x[:, : len(w) // 2]], 1) * y.sin(),
    "group_norm": lambda x, y, w: F.silu(F.group_norm(x.view(-1, 64, len(w)), 8)),
    "batch_norm": lambda x, y, w: F.batch_norm(x, None, None, w, w, training=True).relu(),
    "pooling": lambda x, y, w: F.max_pool2d(x.view(-1, 64, len(w)), 3, 2, 1),
    "head_norm": lambda x, y, w: F.normalize(x.view(len(x), -1, 64) + y.view(len(x), -1, 64), dim=-1),
    "row_scale": lambda x, y, w: x / x.abs().amax(1, keepdim=True),
    "embedding": lambda x, y, w: F.embedding(integers(len(x), len(x), dtype=torch.int64), x) + y,
}
SIDES = {
    ("XBLOCK",): [(128, 256, 512, 1024, 2048, 4096)],
    ("XBLOCK", "YBLOCK"): [(16, 32, 64, 256), (16, 32, 64, 256)],
    ("XBLOCK", "YBLOCK", "R0_BLOCK"): [(1, 8, 32), (1, 8, 32), (8, 64)],
    ("XBLOCK", "R0_BLOCK"): [(1, 2, 8, 32, 64), (8, 64, 512, 2048, 4096)],
}
WHOLE_ROWS = [(1, 2, 8, 32)]  # where a reduction has no loop


@cache
def with_a_list(kernel: triton.JITFunction) -> Any:
    names = tuple(name for name in ("XBLOCK", "YBLOCK", "R0_BLOCK") if name in kernel.arg_names)
    is_whole = names == ("XBLOCK",) and "r0_numel" in kernel.arg_names
    tiles = [
        tile
        for tile in product(*WHOLE_ROWS if is_whole else SIDES[names])
        if tile[0] * tile[-1] <= 2**14 or len(tile) == 1
    ]
    configs = [triton.Config(dict(zip(names, tile)), warps, 1) for tile in tiles for warps in (1, 2, 4, 8, 16)]
    return triton.autotune(configs, [name for name in kernel.arg_names if name.endswith("numel")])(kernel)


def as_an_autotuned_kernel(tuner: CachingAutotuner, *args: Any, **_: Any) -> None:
    def grid(meta: dict[str, int]) -> tuple[int, ...]:
        return tuple(
            triton.cdiv(meta[f"{axis}numel"], meta[side]) for axis in "xy" if (side := f"{axis.upper()}BLOCK") in meta
        )

    with_a_list(tuner.fn)[grid](*args)


@workload("inductor", (256, 4096), [(name, width) for width in (4096, 768) for name in FUSIONS])
def fusion(tokens: int, variant: tuple[str, int]) -> Any:
    name, width = variant
    torch.compiler.reset()
    with torch._inductor.config.patch(compile_threads=1), patch.object(CachingAutotuner, "run", as_an_autotuned_kernel):
        compiled = torch.compile(FUSIONS[name], dynamic=False)
        return forward_and_backward(compiled, leaf(tokens, width), leaf(tokens, width), leaf(width))
