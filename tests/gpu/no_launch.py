"""Real Triton kernels that keep their launches and do not run them, so that their IR is read with no GPU."""

import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources


class NotLaunched(triton.JITFunction):
    def __init__(self, kernel, refuses=lambda meta: False):
        super().__init__(kernel.fn)
        self.refuses, self.compiles, self.launches = refuses, [], []

    def run(self, *args, grid, warmup, **meta):
        if self.refuses(meta):
            raise OutOfResources(2, 1, "shared memory")
        (self.compiles if warmup else self.launches).append(meta)


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


@triton.jit
def gemm(p, q, r, rows, columns, depth, p_row, q_depth, q_column, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr):
    """No name tells what it is."""
    i, j = tl.program_id(0) * X + tl.arange(0, X), tl.program_id(1) * Y + tl.arange(0, Y)
    left = p + i[:, None] * p_row + tl.arange(0, Z)[None, :]
    right = q + tl.arange(0, Z)[:, None] * q_depth + j[None, :] * q_column
    total = tl.zeros((X, Y), tl.float32)
    for _ in range(0, depth, Z):
        total = tl.dot(tl.load(left, i[:, None] < rows, 0.0), tl.load(right), total)
        left, right = left + Z, right + Z * q_depth
    tl.store(r + i[:, None] * columns + j[None, :], total, i[:, None] < rows)


def gemm_call(m, n, k, trans_b=True):
    """Its grid, and its arguments."""
    b = empty(n, k).T if trans_b else empty(k, n)
    grid = lambda meta: (triton.cdiv(m, meta["X"]), triton.cdiv(n, meta["Y"]))  # noqa: E731
    return grid, (empty(m, k), b, empty(m, n), m, n, k, k, *b.stride())
