"""The kernels `triton-tma`. The bundled timings belong to them: if their generated code changes, measure again.

Operands and the output come as descriptors. Loads outside a tensor give zeros and stores outside it are dropped, so no
tile needs a mask, and a conv's padding is free. Tiles are numbered through all batches and all slices of the reduction.
A slice takes `steps` steps along K, and writes its own plane of the output, which `sum_slices` then adds up.

Some of Hopper's features are left out on purpose. With Triton 3.6, warp specialization hangs the GPU, and clusters do
not compile. Programmatic dependent launch loses more after an elementwise kernel than it saves between two of ours.
"""

import triton
import triton.language as tl

from .classic import zero_sums


@triton.jit
def band_position(tile, tiles_m, tiles_n):
    """Walk each plane in bands of eight tile rows, so that neighbours share operands in L2."""
    plane, tile = tile // (tiles_m * tiles_n), tile % (tiles_m * tiles_n)
    band_start, place = tile // (8 * tiles_n) * 8, tile % (8 * tiles_n)
    band_rows = tl.minimum(tiles_m - band_start, 8)
    return plane, band_start + place % band_rows, place // band_rows


@triton.jit
def load_tile(matrices, batch, row, col, TRANSPOSED: tl.constexpr):
    if TRANSPOSED:
        block = matrices.load([batch, col, row])
        return block.reshape(block.shape[1], block.shape[2]).T
    else:
        block = matrices.load([batch, row, col])
        return block.reshape(block.shape[1], block.shape[2])


@triton.jit
def load_bias(bias, first, N, COUNT: tl.constexpr):
    at = first + tl.arange(0, COUNT)
    return tl.load(bias + at, mask=at < N)


@triton.jit
def halve_columns(acc):
    return acc.reshape(acc.shape[0], 2, acc.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit(do_not_specialize=["tiles", "steps", "batches", "M", "N"])
def gemm(
    a,
    b,
    out,
    bias,
    tiles,
    steps,
    batches,
    M,
    N,
    TRANS_A: tl.constexpr,
    TRANS_B: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PERSISTENT: tl.constexpr,
    HALVES: tl.constexpr,
    RUN: tl.constexpr,
):
    """out[slice * batch, M, N] = a @ b. TRANS_A: a is stored [K, M]. TRANS_B: b is stored [N, K]."""
    tl.assume(steps > 0)
    SHORT: tl.constexpr = BLOCK_M < 64  # the fast instruction needs 64 rows, which b can then supply
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    stored = tl.program_id(0)  # a counter of its own lets the store overlap the next tile's loads
    turns = tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0)) if PERSISTENT else 1
    for turn in tl.range(turns, flatten=PERSISTENT):
        plane, tile_m, tile_n = band_position(tl.program_id(0) + turn * tl.num_programs(0), tiles_m, tiles_n)
        batch, first = plane % batches, plane // batches * steps
        acc = zero_sums(BLOCK_N if SHORT else BLOCK_M, BLOCK_M if SHORT else BLOCK_N, a.dtype)
        for step in range(steps):
            lhs = load_tile(a, batch, tile_m * BLOCK_M, (first + step) * BLOCK_K, TRANS_A)
            rhs = load_tile(b, batch, (first + step) * BLOCK_K, tile_n * BLOCK_N, TRANS_B)
            acc = tl.dot(
                rhs.T if SHORT else lhs, lhs.T if SHORT else rhs, acc, max_num_imprecise_acc=RUN, out_dtype=acc.dtype
            )

        plane, tile_m, tile_n = band_position(stored, tiles_m, tiles_n)
        row, col, sums = tile_m * BLOCK_M, tile_n * BLOCK_N, acc.T if SHORT else acc
        if bias is not None:
            sums += load_bias(bias, col, N, BLOCK_N).to(sums.dtype)[None, :]
        if HALVES:
            left, right = halve_columns(sums)
            out.store([plane, row, col], left.to(out.dtype).reshape(out.block_shape))
            out.store([plane, row, col + BLOCK_N // 2], right.to(out.dtype).reshape(out.block_shape))
        else:
            out.store([plane, row, col], sums.to(out.dtype).reshape(out.block_shape))
        stored += tl.num_programs(0)


@triton.jit
def patch_position(tile, counts):
    """`counts` are of the tiles along the images, rows, columns and filters. Filters run fastest, and share pixels."""
    images, down, across, filters = counts
    patch = tile // filters
    plane, image = patch // (across * down * images), patch // (across * down) % images
    return plane, image, patch // across % down, patch % across, tile % filters


@triton.jit
def load_pixels(x, image, top, left, down, across, channel, W, STRIDE: tl.constexpr):
    """The input of a patch at `top` and `left` in the output, `down` and `across` input pixels further on."""
    if STRIDE == 1:
        return x.load([image, top + down, left + across, channel])
    else:  # x is then [batch, H / STRIDE, W / STRIDE, pixels from there on, C]
        within_h, within_w = (down % STRIDE + STRIDE) % STRIDE, (across % STRIDE + STRIDE) % STRIDE
        top, left = top + (down - within_h) // STRIDE, left + (across - within_w) // STRIDE
        return x.load([image, top, left, within_h * W + within_w, channel])


@triton.jit(do_not_specialize=["tiles", "steps", "batch", "N", "W", "P", "Q", "R", "S", "pad_h", "pad_w", "dilation"])
def conv2d(
    x,
    w,
    out,
    bias,
    tiles,
    steps,
    batch,
    N,
    W,
    P,
    Q,
    R,
    S,
    pad_h,
    pad_w,
    dilation,
    STRIDE: tl.constexpr,
    IMAGES: tl.constexpr,
    PATCH_H: tl.constexpr,
    PATCH_W: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PERSISTENT: tl.constexpr,
    HALVES: tl.constexpr,
    RUN: tl.constexpr,
):
    """Forward: x[batch, H, W, C], w[R * S, N, C], out[slice, batch, P, Q, N].

    A tile is computed transposed: as the left operand, the reshaped pixels would pass through registers.
    """
    tl.assume(steps > 0)
    PIXELS: tl.constexpr = IMAGES * PATCH_H * PATCH_W
    counts = tl.cdiv(batch, IMAGES), tl.cdiv(P, PATCH_H), tl.cdiv(Q, PATCH_W), tl.cdiv(N, BLOCK_N)
    stored = tl.program_id(0)
    turns = tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0)) if PERSISTENT else 1
    for turn in tl.range(turns, flatten=PERSISTENT):
        plane, image, top, left, tile_n = patch_position(tl.program_id(0) + turn * tl.num_programs(0), counts)
        # All taps of some channels come in a row, since they read nearly the same pixels.
        channel, r, s = plane * steps // (R * S) * BLOCK_K, plane * steps // S % R, plane * steps % S
        acc = zero_sums(BLOCK_N, PIXELS, x.dtype)
        for _ in range(steps):
            down, across = r * dilation - pad_h, s * dilation - pad_w
            pixels = load_pixels(x, image * IMAGES, top * PATCH_H, left * PATCH_W, down, across, channel, W, STRIDE)
            filters = load_tile(w, r * S + s, tile_n * BLOCK_N, channel, False)
            acc = tl.dot(
                filters, pixels.reshape(PIXELS, BLOCK_K).T, acc, max_num_imprecise_acc=RUN, out_dtype=acc.dtype
            )
            s = tl.where(s + 1 == S, 0, s + 1)  # counters, since a division in this loop is slow
            r = tl.where(s == 0, tl.where(r + 1 == R, 0, r + 1), r)
            channel += tl.where((s == 0) & (r == 0), BLOCK_K, 0)

        plane, image, top, left, tile_n = patch_position(stored, counts)
        image, top, left, col = image * IMAGES, top * PATCH_H, left * PATCH_W, tile_n * BLOCK_N
        if bias is not None:
            acc += load_bias(bias, col, N, BLOCK_N).to(acc.dtype)[:, None]
        if HALVES:  # of the images, or of a single image's rows
            first, second = halve_columns(acc)
            out.store([plane, image, top, left, col], first.to(out.dtype).T.reshape(out.block_shape))
            image, top = image + IMAGES // 2, top + (PATCH_H // 2 if IMAGES == 1 else 0)
            out.store([plane, image, top, left, col], second.to(out.dtype).T.reshape(out.block_shape))
        else:
            out.store([plane, image, top, left, col], acc.to(out.dtype).T.reshape(out.block_shape))
        stored += tl.num_programs(0)
