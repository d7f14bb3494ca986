"""An ordinary autotuned Triton kernel, at three shapes. It needs a GPU, and knows nothing of Tile Predictor."""

import time
from itertools import product

import torch
import triton
import triton.language as tl
from triton import autotune

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=4)
    for m, n, k, warps in product((32, 64, 128), (32, 64, 128, 256), (32, 64, 128), (4, 8))
]


@autotune(configs=CONFIGS, key=["M", "N", "K"])
@triton.jit
def matmul(x, w, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """x @ w.T, where the tile divides N and K."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        depths = start + tl.arange(0, BLOCK_K)
        x_tile = tl.load(x + rows * K + depths[None, :], mask=rows < M, other=0)
        total = tl.dot(x_tile, tl.load(w + columns * K + depths[:, None]), total)
    tl.store(out + rows * N + columns, total, mask=rows < M)


def linear(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    matmul[lambda meta: (triton.cdiv(m, meta["BLOCK_M"]), n // meta["BLOCK_N"])](x, w, out, m, n, k)
    return out


if __name__ == "__main__":
    weight = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    for tokens in (32, 512, 4096):
        inputs, start_s = weight[:tokens].clone(), time.perf_counter()
        result = linear(inputs, weight)
        waited_s, pick = time.perf_counter() - start_s, matmul.best_config
        torch.testing.assert_close(result, inputs @ weight.T, atol=1, rtol=0.02)
        tile = "x".join(map(str, pick.kwargs.values()))
        print(f"{tokens} tokens: {tile}, {pick.num_warps} warps, after {waited_s:.1f} s")
