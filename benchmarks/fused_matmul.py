"""A matmul kernel written unlike ours: stride arguments, a tunable band of rows, and a fused bias and activation."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["M"])
def fused_linear(
    x,
    w,
    bias,
    y,
    M,
    N,
    K,
    x_row,
    x_depth,
    w_depth,
    w_column,
    y_row,
    y_column,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    across = tl.cdiv(N, BLOCK_N)
    down, right = tl.swizzle2d(
        tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(M, BLOCK_M), across, GROUP_SIZE_M
    )
    rows, columns = down * BLOCK_M + tl.arange(0, BLOCK_M), right * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        lhs = tl.load(x + rows[:, None] * x_row + depth * x_depth, (rows[:, None] < M) & (depth < K), 0.0)
        rhs = tl.load(w + depth[:, None] * w_depth + columns * w_column, (depth[:, None] < K) & (columns < N), 0.0)
        total += tl.dot(lhs, rhs)
    total = tl.maximum(total + tl.load(bias + columns, columns < N), 0.0)
    tl.store(y + rows[:, None] * y_row + columns * y_column, total, (rows[:, None] < M) & (columns < N))


def call(kernel, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor, **meta) -> torch.Tensor:
    (m, k), n = x.shape, w.shape[1]
    y = x.new_empty(m, n)

    def grid(meta: dict[str, int]) -> tuple[int]:
        return (-(-m // meta["BLOCK_M"]) * -(-n // meta["BLOCK_N"]),)

    kernel[grid](x, w, bias, y, m, n, k, *x.stride(), *w.stride(), *y.stride(), **meta)
    return y
