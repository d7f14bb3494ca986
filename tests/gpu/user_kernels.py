"""Four GEMM kernels in the styles that people write, each with a typical list of configs. None is built like ours.

Each launcher takes x[M, K] and a weight[N, K], and gives a variant of `x @ weight.T`.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from predictor.problem import ceil_div

Tensor = torch.Tensor
SCALE_GROUP = 128
# block_m, block_n, block_k, stages, warps: the Triton tutorial's list for CUDA.
TUTORIAL = [
    (128, 256, 64, 3, 8),
    (64, 256, 32, 4, 4),
    (128, 128, 32, 4, 4),
    (128, 64, 32, 4, 4),
    (64, 128, 32, 4, 4),
    (128, 32, 32, 4, 4),
    (64, 32, 32, 5, 2),
    (32, 64, 32, 5, 2),
    (128, 256, 128, 3, 8),
    (256, 128, 128, 3, 8),
    (256, 64, 128, 4, 4),
    (64, 256, 128, 4, 4),
    (128, 128, 128, 4, 4),
    (128, 64, 64, 4, 4),
    (64, 128, 64, 4, 4),
    (128, 32, 64, 4, 4),
]


class Style(NamedTuple):
    kernel: Any
    configs: list[triton.Config]
    launch: Callable[[Any, Tensor, Tensor], Tensor]  # of the kernel under a tuner
    reference: Callable[[Tensor, Tensor], Tensor]
    dtype: torch.dtype = torch.bfloat16
    reset_to_zero: list[str] | None = None

    def under(self, autotune: Callable[..., Any], **options: Any) -> Any:
        return autotune(self.configs, key=["M", "N", "K"], reset_to_zero=self.reset_to_zero, **options)(self.kernel)


@cache
def constants(place: torch.device, dtype: torch.dtype) -> Tensor:
    """Between 0.5 and 1.5, for biases and scales."""
    return (torch.rand(2**22, generator=torch.Generator().manual_seed(0)) + 0.5).to(place, dtype)


@triton.jit
def strided(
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
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    """Stride arguments, and a fused bias and ReLU."""
    across = tl.cdiv(N, BLOCK_SIZE_N)
    down, right = tl.swizzle2d(
        tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(M, BLOCK_SIZE_M), across, GROUP_SIZE_M
    )
    rows = down * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)
    columns = right * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        depth = start + tl.arange(0, BLOCK_SIZE_K)
        lhs = tl.load(x + rows[:, None] * x_row + depth * x_depth, (rows[:, None] < M) & (depth < K), 0.0)
        rhs = tl.load(w + depth[:, None] * w_depth + columns * w_column, (depth[:, None] < K) & (columns < N), 0.0)
        total += tl.dot(lhs, rhs)
    total = tl.maximum(total + tl.load(bias + columns, columns < N), 0.0)
    tl.store(y + rows[:, None] * y_row + columns * y_column, total, (rows[:, None] < M) & (columns < N))


def launch_strided(kernel: Any, x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n, w = x.shape, len(weight), weight.T
    y, bias = x.new_empty(m, n), constants(x.device, x.dtype)[:n]
    launch = kernel[lambda meta: (ceil_div(m, meta["BLOCK_SIZE_M"]) * ceil_div(n, meta["BLOCK_SIZE_N"]),)]
    launch(x, w, bias, y, m, n, k, *x.stride(), *w.stride(), *y.stride())
    return y


def strided_reference(x: Tensor, weight: Tensor) -> Tensor:
    return (x.float() @ weight.float().T + constants(x.device, x.dtype)[: len(weight)]).relu()


@triton.jit
def persistent(c_desc, a_desc, b_desc, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """One program for each SM walks many tiles, through descriptors."""
    down, across = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    stored = tl.program_id(0) - tl.num_programs(0)  # a counter of its own lets the store overlap the next loads
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        row, column = tl.swizzle2d(tile // across, tile % across, down, across, 8)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            lhs, rhs = a_desc.load([row * BLOCK_M, step * BLOCK_K]), b_desc.load([column * BLOCK_N, step * BLOCK_K])
            total = tl.dot(lhs, rhs.T, total)
        stored += tl.num_programs(0)
        row, column = tl.swizzle2d(stored // across, stored % across, down, across, 8)
        c_desc.store([row * BLOCK_M, column * BLOCK_N], total.to(c_desc.dtype))


def set_block_shapes(args: dict[str, Any]) -> None:
    for name, sides in (("a_desc", "MK"), ("b_desc", "NK"), ("c_desc", "MN")):
        args[name].block_shape = [args[f"BLOCK_{side}"] for side in sides]


@cache
def units(place: torch.device) -> int:
    return torch.cuda.get_device_properties(place).multi_processor_count if place.type == "cuda" else 2


def launch_persistent(kernel: Any, x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n = x.shape, len(weight)
    y = x.new_empty(m, n)
    launch = kernel[lambda meta: (min(units(x.device), ceil_div(m, meta["BLOCK_M"]) * ceil_div(n, meta["BLOCK_N"])),)]
    launch(*(TensorDescriptor.from_tensor(tensor, [1, 1]) for tensor in (y, x, weight)), m, n, k)
    return y


@triton.jit
def block_scaled(
    x, x_scales, w, w_scales, y, M, N, K, GROUP: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """A scale for every GROUP values of a row of x, and for every GROUP x GROUP block of w. BK must divide GROUP."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    groups = tl.cdiv(K, GROUP)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        lhs = tl.load(x + rows[:, None] % M * K + depth, depth[None, :] < K, 0.0)
        rhs = tl.load(w + columns % N * K + depth[:, None], depth[:, None] < K, 0.0)
        row_scales = tl.load(x_scales + rows % M * groups + start // GROUP)
        column_scales = tl.load(w_scales + columns % N // GROUP * groups + start // GROUP)
        total += tl.dot(lhs, rhs) * row_scales[:, None] * column_scales
    tl.store(y + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))


def scales(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    groups, numbers = ceil_div(x.shape[1], SCALE_GROUP), constants(x.device, torch.float32)
    return tuple(numbers[: rows * groups].view(rows, groups) for rows in (len(x), ceil_div(len(weight), SCALE_GROUP)))


def launch_block_scaled(kernel: Any, x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n = x.shape, len(weight)
    y, (x_scales, w_scales) = x.new_empty(m, n, dtype=torch.float16), scales(x, weight)
    launch = kernel[lambda meta: (ceil_div(m, meta["BM"]), ceil_div(n, meta["BN"]))]
    launch(x, x_scales, weight, w_scales, y, m, n, k, SCALE_GROUP)
    return y


def block_scaled_reference(x: Tensor, weight: Tensor) -> Tensor:
    x_scales, w_scales = (one.repeat_interleave(SCALE_GROUP, 1)[:, : x.shape[1]] for one in scales(x, weight))
    return (x.float() * x_scales) @ (weight.float() * w_scales.repeat_interleave(SCALE_GROUP, 0)[: len(weight)]).T


@triton.jit
def atomic_split_k(
    a, b, c, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, SPLIT_K: tl.constexpr
):
    """Each slice of K adds its part to an output that starts at zero."""
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(tl.program_id(2) * TILE_K, K, TILE_K * SPLIT_K):
        depth = start + tl.arange(0, TILE_K)
        lhs = tl.load(a + rows[:, None] * K + depth, (rows[:, None] < M) & (depth < K), 0.0)
        rhs = tl.load(b + columns * K + depth[:, None], (depth[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(lhs, rhs, total)
    where, inside = c + rows[:, None] * N + columns, (rows[:, None] < M) & (columns < N)
    if SPLIT_K == 1:
        tl.store(where, total, inside)
    else:
        tl.atomic_add(where, total, inside, sem="relaxed")


def launch_atomic_split_k(kernel: Any, x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n = x.shape, len(weight)
    y = x.new_zeros(m, n, dtype=torch.float32)
    kernel[lambda meta: (ceil_div(m, meta["TILE_M"]), ceil_div(n, meta["TILE_N"]), meta["SPLIT_K"])](
        x, weight.T, y, m, n, k
    )
    return y


def plain_reference(x: Tensor, weight: Tensor) -> Tensor:
    return x.float() @ weight.float().T


STYLES = {
    "strided": Style(
        strided,
        [
            triton.Config({"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "GROUP_SIZE_M": 8}, warps, stages)
            for m, n, k, stages, warps in TUTORIAL
        ],
        launch_strided,
        strided_reference,
    ),
    "persistent": Style(
        persistent,
        [  # as in Triton's tutorial on persistent kernels
            triton.Config({"BLOCK_M": 128, "BLOCK_N": n, "BLOCK_K": k}, warps, stages, pre_hook=set_block_shapes)
            for n, k, stages, warps in product((128, 256), (64, 128), (2, 3, 4), (4, 8))
        ],
        launch_persistent,
        plain_reference,
    ),
    "block-scaled": Style(
        block_scaled,
        [
            triton.Config({"BM": m, "BN": n, "BK": SCALE_GROUP}, 8 if m * n > 8192 else 4, stages)
            for m, n, stages in product((16, 64, 128), (32, 64, 128), (3, 5))
        ],
        launch_block_scaled,
        block_scaled_reference,
        torch.float8_e4m3fn,
    ),
    "split-K": Style(
        atomic_split_k,
        [
            triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k, "SPLIT_K": split}, 4, 4)
            for m, n, k in ((16, 64, 128), (32, 128, 64), (64, 64, 64), (64, 128, 64), (128, 128, 64))
            for split in (1, 2, 4, 8)
        ],
        launch_atomic_split_k,
        plain_reference,
        reset_to_zero=["c"],
    ),
}
