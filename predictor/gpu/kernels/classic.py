"""The classic kernels, `triton`. The bundled timings belong to them: if their generated code changes, measure again.

Operands are contiguous and row-major. With SPLIT, program axis 1 takes one slice of the reduction and writes 32-bit
partial sums, which `sum_slices` then adds up. A bias of None compiles to nothing. PRECISION is "ieee" or "tf32", and
matters only to float32 operands. RUN is how many fp8 products Hopper's matrix unit may sum in its short accumulator
before they go into float32; None lets it sum them all. Only constants are annotated, because Triton compiles
annotations.
"""

import triton
import triton.language as tl


@triton.jit
def zero_sums(ROWS: tl.constexpr, COLS: tl.constexpr, OPERAND: tl.constexpr):
    return tl.zeros((ROWS, COLS), tl.int32 if OPERAND.is_int() else tl.float32)


@triton.jit
def tile_position(M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """Walk the output in bands of eight tile rows, so that neighbours share operands in L2."""
    band_size = 8 * tl.cdiv(N, BLOCK_N)
    band_start = tl.program_id(0) // band_size * 8
    band_rows = tl.minimum(tl.cdiv(M, BLOCK_M) - band_start, 8)
    place = tl.program_id(0) % band_size
    return band_start + place % band_rows, place // band_rows


@triton.jit
def reduction_slice(steps, SPLIT: tl.constexpr):
    if SPLIT:
        share = tl.cdiv(steps, tl.num_programs(1))
        first = tl.program_id(1) * share
        return first, tl.minimum(first + share, steps)
    else:
        return 0, steps


@triton.jit
def store_tile(out, bias, acc, rows, cols, M, N):
    if bias is not None:
        acc += tl.load(bias + cols, mask=cols < N).to(acc.dtype)[None, :]
    plane = tl.program_id(1) * tl.num_programs(2) + tl.program_id(2)
    where = out + (plane * M + rows[:, None]) * N + cols[None, :]
    tl.store(where, acc.to(out.dtype.element_ty), mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit(do_not_specialize=["M"])
def gemm(
    a,
    b,
    out,
    bias,
    M,
    N,
    K,
    lda,
    TRANS_A: tl.constexpr,
    TRANS_B: tl.constexpr,
    PRECISION: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RUN: tl.constexpr,
):
    """out[batch, M, N] = a @ b. TRANS_A: a is stored [K, M]. TRANS_B: b is stored [N, K]."""
    tile_m, tile_n = tile_position(M, N, BLOCK_M, BLOCK_N)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    first, last = reduction_slice(tl.cdiv(K, BLOCK_K), SPLIT)
    lanes = tl.arange(0, BLOCK_K)
    depth = first * BLOCK_K + lanes
    if TRANS_A:  # lda equals M here, and carries the alignment that M does not
        a += tl.program_id(2) * K * lda + (rows % lda)[:, None] + depth[None, :] * lda
        a_step = BLOCK_K * lda
    else:
        a += tl.program_id(2) * M * lda + (rows % M)[:, None] * lda + depth[None, :]
        a_step = BLOCK_K
    if TRANS_B:
        b += tl.program_id(2) * N * K + depth[:, None] + (cols % N)[None, :] * K
        b_step = BLOCK_K
    else:
        b += tl.program_id(2) * N * K + depth[:, None] * N + (cols % N)[None, :]
        b_step = BLOCK_K * N
    acc = zero_sums(BLOCK_M, BLOCK_N, a.dtype.element_ty)
    for step in range(first, last):
        live = lanes < K - step * BLOCK_K
        lhs = tl.load(a, mask=live[None, :], other=0.0)
        rhs = tl.load(b, mask=live[:, None], other=0.0)
        acc = tl.dot(lhs, rhs, acc, input_precision=PRECISION, max_num_imprecise_acc=RUN, out_dtype=acc.dtype)
        a += a_step
        b += b_step
    store_tile(out, bias, acc, rows, cols, M, N)


@triton.jit(do_not_specialize=["M", "H", "W", "P", "Q", "R", "S", "stride", "pad_h", "pad_w", "dilation"])
def conv2d(
    x,
    w,
    out,
    bias,
    M,
    N,
    C,
    H,
    W,
    P,
    Q,
    R,
    S,
    stride,
    pad_h,
    pad_w,
    dilation,
    PRECISION: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RUN: tl.constexpr,
):
    """Forward implicit GEMM: x[batch, H, W, C], w[N, R, S, C], out[batch, P, Q, N]; M = batch*P*Q."""
    tile_m, tile_n = tile_position(M, N, BLOCK_M, BLOCK_N)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    pixel = rows % M
    top = pixel // Q % P * stride - pad_h
    left = pixel % Q * stride - pad_w
    lanes = tl.arange(0, BLOCK_K)
    x += (((pixel // (P * Q) * H + top) * W + left) * C)[:, None] + lanes[None, :]
    w += ((cols % N) * R * S * C)[None, :] + lanes[:, None]
    per_tap = tl.cdiv(C, BLOCK_K)
    first, last = reduction_slice(R * S * per_tap, SPLIT)
    acc = zero_sums(BLOCK_M, BLOCK_N, x.dtype.element_ty)
    for step in range(first, last):
        tap = step // per_tap
        channel = step % per_tap * BLOCK_K
        down = tap // S * dilation
        across = tap % S * dilation
        inside = (top + down >= 0) & (top + down < H) & (left + across >= 0) & (left + across < W)
        live = lanes < C - channel
        lhs = tl.load(x + ((down * W + across) * C + channel), mask=inside[:, None] & live[None, :], other=0.0)
        rhs = tl.load(w + (tap * C + channel), mask=live[:, None], other=0.0)
        acc = tl.dot(lhs, rhs, acc, input_precision=PRECISION, max_num_imprecise_acc=RUN, out_dtype=acc.dtype)
    store_tile(out, bias, acc, rows, cols, M, N)


@triton.jit(do_not_specialize=["N"])
def sum_slices(partial, out, bias, size, N, SLICES: tl.constexpr):
    """Launched on cdiv(size, 512) programs of four warps."""
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    total = tl.zeros((512,), partial.dtype.element_ty)
    for index in tl.static_range(SLICES):
        total += tl.load(partial + index * size + at, mask=at < size, other=0.0)
    if bias is not None:
        total += tl.load(bias + at % N).to(total.dtype)
    tl.store(out + at, total.to(out.dtype.element_ty), mask=at < size)


@triton.jit
def round_to_tf32(values, rounded, size):
    """To the nearest. `tl.dot` would just drop the last 13 bits, which makes every product a little too small."""
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(values + at, mask=at < size)
    bits = (value.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    tl.store(rounded + at, tl.where(value == value, bits.to(tl.float32, bitcast=True), value), mask=at < size)
