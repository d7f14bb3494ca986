"""Workloads of `generated_kernels.py`. A variant is a seed, which draws a kernel's constants, types, sizes and list."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from math import prod
from random import Random
from typing import Any

import generated_kernels as kernels
import torch
import triton
from triton import cdiv, next_power_of_2
from workloads import FP8, PLACE, cuts, integers, scales, values, workload

LISTED = 24
SMS = 132
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
TOKENS = (16, 128, 640, 2048, 8192)
WARPS = (1, 2, 4, 8, 16)


def powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(low.bit_length() - 1, high.bit_length()))


@cache
def tuned(
    kernel: Any,
    seed: int,
    most: int,
    warps: Sequence[int] = WARPS,
    stages: Sequence[int] = (1,),
    **sides: Sequence[int],
) -> Any:
    """With a random list. A lane gets at most `most` elements of the tile that the first two sides make."""
    every = [
        triton.Config(dict(zip(sides, tile)), *options)
        for tile in product(*sides.values())
        for options in product(warps, stages)
        if prod(tile[:2]) <= most * 32 * options[0]
    ]
    configs = Random(seed).sample(every, min(LISTED, len(every)))
    return triton.autotune(configs, [name for name in "MNKQT" if name in kernel.arg_names])(kernel)


def family(count: int, tokens: Sequence[int] = TOKENS) -> Callable[[Any], Any]:
    def register(launch: Callable[[int, int, Callable[..., Any]], None]) -> Any:
        def run(tokens: int, seed: int) -> None:
            launch(tokens, seed, Random(f"{launch.__name__} {seed}").choice)

        run.__name__ = launch.__name__
        return workload("generated", tokens, range(count))(run)

    return register


@family(16)
def pointwise(tokens: int, seed: int, draw: Any) -> None:
    size, inputs = tokens * draw((512, 4096, 11008)) + (seed % 3 == 2), draw((1, 2, 4))
    x, out = values(inputs, size, dtype=draw((BF16, F32))), values(size, dtype=draw((BF16, F32, FP8)))
    kernel = tuned(kernels.pointwise, seed, 64, BLOCK=powers(128, 16384), STEPS=draw(((1,), (1, 4))))
    kernel[lambda meta: (cdiv(size, meta["BLOCK"] * meta["STEPS"]),)](x, out, size, inputs, draw((0, 1, 6)))


TILED = ("copy", "gather", "window", "row scales", "column scales", "column scan", "row scan", "column sums", "scatter")


@family(54)
def tiled(m: int, seed: int, draw: Any) -> None:
    kind, n = TILED[seed % len(TILED)], draw((128, 1024, 4096, 7168, 3001))
    x, out = values(m, n, dtype=draw((BF16, F32))), values(m, n, dtype=F32 if kind == "scatter" else draw((BF16, FP8)))
    strides, indices = draw(((n, 1), (n, 1), (1, m))), integers(m, max(m, n), dtype=torch.int32)
    kernel = tuned(
        kernels.tiled, seed, 256, BM=powers(*draw(((1, 64), (16, 256)))), BN=powers(*draw(((16, 256), (64, 2048))))
    )
    kernel[lambda meta: (cdiv(m, meta["BM"]), cdiv(n, meta["BN"]))](
        x, out, indices, m, n, *strides, kind, draw((0, 0, 2))
    )


@family(24, (128, 1024, 4096, 16384))
def whole_rows(m: int, seed: int, draw: Any) -> None:
    n = (64, 128, 384, 1024, 2048, 4096, 5120, 8192)[seed % 8]
    m, x_dtype = m * max(1, 1024 // n), draw((BF16, F32))
    x, kernel = (
        values(m, n, dtype=x_dtype),
        tuned(kernels.whole_rows, seed, 512, (*WARPS, 32), BM=powers(1, max(2, 16384 // n))),
    )
    arguments = x, values(n), torch.empty_like(x), m, n, draw((1, 2)), draw((0, 1)), next_power_of_2(n)
    kernel[lambda meta: (cdiv(m, meta["BM"]),)](*arguments)


@family(10, (128, 1024, 4096, 16384))
def norm_backward(m: int, seed: int, draw: Any) -> None:
    n = (256, 1024, 2560, 4096, 8192, 128, 768, 2048, 5120, 7168)[seed]
    kernel = tuned(kernels.norm_backward, seed, 512, (*WARPS, 32), ROWS=(2, 8, 32, 128))
    tensors = *(values(m, n) for _ in range(3)), scales(m // 2, n)
    kernel[lambda meta: (cdiv(m, meta["ROWS"]),)](*tensors, m, n, next_power_of_2(n))


@family(36)
def long_rows(tokens: int, seed: int, draw: Any) -> None:
    kind, is_by_column = ("sum", "softmax", "scan")[seed % 3], seed % 9 >= 6
    m, n = (draw((1024, 8192)), tokens) if is_by_column else (tokens, draw((1024, 4096, 14336, 32000, 5001)))
    x, sides = (
        values(m, n, dtype=draw((BF16, BF16, F32))),
        ((8, 256), (8, 256)) if is_by_column else ((1, 16), (128, 8192)),
    )
    kernel = tuned(kernels.long_rows, seed, 256, (*WARPS, 32), BM=powers(*sides[0]), BN=powers(*sides[1]))
    arguments = (
        x,
        torch.empty_like(x),
        m,
        n,
        *((1, m) if is_by_column else (n, 1)),
        kind,
        kind != "scan" and draw((0, 1)),
    )
    kernel[lambda meta: (cdiv(m, meta["BM"]),)](*arguments)


@family(8, (4, 32, 128, 512))
def recurrence(heads: int, seed: int, draw: Any) -> None:
    size, keys = ((64, 64), (128, 128), (256, 16), (1024, 1), (32, 32), (128, 64), (256, 64), (4096, 1))[seed]
    kernel = tuned(kernels.recurrence, seed, 256, WARPS[:4], BK=(keys,), BV=powers(8, min(256, size)))
    kernel[lambda meta: (heads, size // meta["BV"])](*(values(heads, 128, size) for _ in "kvo"), 128, size)


def weights(n: int, k: int, dtype: torch.dtype, packed: int, is_k_major: bool) -> tuple[torch.Tensor, int, int]:
    """Two of them, and the strides along K and N."""
    is_whole = packed > 1 or dtype == torch.int8
    data = (
        integers(100, 2, n, k // packed, dtype=torch.int32 if packed > 4 else torch.int8)
        if is_whole
        else values(2, n, k, dtype=dtype)
    )
    return (data, 1, k // packed) if is_k_major else (data, n, 1)


@family(20, (1024, 4096, 14336))
def one_row(n: int, seed: int, draw: Any) -> None:
    k, packed = draw((2048, 4096, 8192)), (1, 2, 8, 16, 1)[seed % 5]
    w, *strides = weights(n, k, draw((BF16, torch.int8)), packed, seed % 2 == 0)
    kernel = tuned(
        kernels.one_row, seed, 256, WARPS[:4], (1, 2), BN=powers(4, 512), BK=powers(16, 512), SPLIT=(1, 4, 16)
    )
    tensors = values(k), w, scales(k // 256, n), scales(n)
    kernel[lambda meta: (n // meta["BN"], meta["SPLIT"])](*tensors, n, k, *strides, packed)


# The kind, the types of the input and of the weights, and how many weights share an element.
PRODUCTS = (
    *(("plain", dtype, dtype, 1) for dtype in (BF16, F16, FP8, F32, torch.int8)),
    *(("plain", F16, torch.int8, packed) for packed in (1, 2, 8, 16)),
    *((kind, BF16, BF16, 1) for kind in ("gated", "normed", "groups")),
    ("scaled", FP8, FP8, 1),
    ("exact", F32, F32, 1),
)


@family(5 * len(PRODUCTS), (16, 48, 128, 384, 1024, 4096))
def matrix_product(m: int, seed: int, draw: Any) -> None:
    kind, dtype, weight_dtype, packed = PRODUCTS[seed % len(PRODUCTS)]
    x_is_m_major, is_persistent, splits = draw((0, 0, 0, 1)), draw((0, 0, 0, 1)), draw(((1,), (1,), (1, 2, 8)))
    is_k_major, groups, work = dtype.itemsize == 1 or draw((True, False)), 8 if kind == "groups" else 1, draw((0, 0, 1))
    sides = {"BM": powers(16, 256), "BN": powers(32, 256), "BK": powers(32, draw((64, 128, 256))), "SPLIT": splits}
    kernel = tuned(kernels.product, seed, 64 if kind == "exact" else 192, (2, 4, 8), (1, 2, 3, 4, 5), **sides)
    for n, k in (draw(((4096, 4096), (1024, 7168), (2048, 2048))), draw(((8192, 1024), (512, 512), (3072, 256)))):
        x = integers(100, m, k) if dtype == torch.int8 else values(m, k, dtype=dtype)
        w, *strides = weights(n, k, weight_dtype, packed, is_k_major)

        def grid(meta: dict[str, int], n: int = n) -> tuple[int, ...]:
            tiles = cdiv(m, meta["BM"]) * cdiv(n, meta["BN"])
            return min(tiles, SMS) if is_persistent else tiles, meta["SPLIT"], groups

        tensors = x, w, scales(max(k, k // 256 * n)), values(m, n, dtype=F32 if len(splits) > 1 else BF16), cuts(m, 8)
        kernel[grid](*tensors, m, n, k, *((1, m) if x_is_m_major else (k, 1)), *strides, kind, packed, work)


@family(12, (16, 128, 384, 1024, 4096))
def described_product(m: int, seed: int, draw: Any) -> None:
    dtype, programs, work = draw((BF16, BF16, FP8)), (SMS, 2**30)[seed % 2], draw((0, 1))
    sides = {"BM": powers(32, 256), "BN": powers(32, 256), "BK": powers(32, 128)}
    kernel = tuned(kernels.described_product, seed, 192, (4, 8), (2, 3, 4, 5), **sides)
    for n, k in ((4096, 4096), (5632, 1024)):
        tensors = values(m, k, dtype=dtype), values(n, k, dtype=dtype), values(m, n)
        kernel[lambda meta, n=n: (min(programs, cdiv(m, meta["BM"]) * cdiv(n, meta["BN"])),)](*tensors, m, n, k, work)


@family(36, (256, 1024, 4096))
def attention(length: int, seed: int, draw: Any) -> None:
    kind, size = ("forward", "backward", "linear")[seed % 3], (64, 128, 32, 128, 256, 64)[seed // 3 % 6]
    is_decoding = seed in (9, 12, 15, 18)
    queries, is_causal = 16 if is_decoding else length, not is_decoding and draw((True, False))
    sides = {"BM": powers(16, 16 if is_decoding else 64 if size > 128 else 128), "BN": powers(16, 128)}
    kernel = tuned(kernels.attention, seed, 64, (2, 4, 8), (1, 2, 3, 4), **sides)
    for heads in (32, 256) if is_decoding else (4, 32):
        tensors = (values(heads, rows, size) for rows in (queries, length, length, queries))
        kernel[lambda meta, heads=heads: (cdiv(queries, meta["BM"]), heads)](
            *tensors, queries, length, kind, is_causal, size
        )


@family(16, (8, 32, 128))
def chunk_states(heads: int, seed: int, draw: Any) -> None:
    size, chunk, length = draw((64, 128, 256)), draw((16, 64, 64)), draw((512, 2048))
    kernel = tuned(
        kernels.chunk_states,
        seed,
        256,
        WARPS[:4],
        (1, 2, 3, 4),
        BK=powers(16, min(128, size)),
        BV=powers(16, min(128, size)),
    )
    tensors = values(heads, length, size), values(heads, length, size), values(heads, length // chunk, size, size)
    kernel[lambda meta: (heads, size // meta["BK"], size // meta["BV"])](*tensors, length, seed % 3, size, chunk)


@family(20, (4096, 32768, 262144))
def chunk_outputs(tokens: int, seed: int, draw: Any) -> None:
    size, chunk, dtype = draw((64, 128, 256)), draw((16, 32, 64, 64)), draw((BF16, BF16, F32))
    kernel = tuned(
        kernels.chunk_outputs,
        seed,
        512,
        WARPS[:4],
        (1, 2, 3, 4),
        BK=powers(32, min(128, size)),
        BV=powers(32, min(128, size)),
    )
    tensors = (values(tokens, size, dtype=dtype) for _ in "qkvo")
    kernel[lambda meta: (tokens // chunk, size // meta["BV"])](*tensors, draw((0, 0, 2)), size, chunk)


triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=PLACE))  # for descriptors
