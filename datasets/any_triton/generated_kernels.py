"""Families of kernels, each with constants that make it many. They are only timed, so some compute nothing of use."""

import triton
import triton.language as tl


@triton.jit
def worked(x, WORK: tl.constexpr):
    for _ in tl.static_range(WORK):
        x = x * tl.sigmoid(x) + 0.1
    return x


@triton.jit
def tile(rows, columns, row_stride, column_stride):
    return rows[:, None] * row_stride + columns[None, :] * column_stride


@triton.jit
def pointwise(x, out, size, INPUTS: tl.constexpr, WORK: tl.constexpr, BLOCK: tl.constexpr, STEPS: tl.constexpr):
    for step in range(STEPS):
        places = (tl.program_id(0) * STEPS + step) * BLOCK + tl.arange(0, BLOCK)
        total = tl.zeros((BLOCK,), tl.float32)
        for number in tl.static_range(INPUTS):
            total += tl.load(x + number * size + places, places < size).to(tl.float32)
        tl.store(out + places, worked(total, WORK).to(out.dtype.element_ty), places < size)


@triton.jit
def tiled(x, out, sums, M, N, out_m, out_n, KIND: tl.constexpr, WORK: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    sources = tl.load(sums + rows, rows < M, 0) if KIND == "gather" else rows
    block = worked(tl.load(x + tile(sources, columns, N, 1), inside, 0.0).to(tl.float32), WORK)
    if KIND == "window":
        for shift in tl.static_range(1, 4):
            block += tl.load(x + tile(rows - shift, columns, N, 1), inside & (rows[:, None] >= shift), 0.0) * shift
    if KIND == "row scales":
        block /= tl.max(tl.abs(block), 1)[:, None] + 1
    if KIND == "column scales":
        block /= tl.max(tl.abs(block), 0)[None, :] + 1
    if KIND == "column scan":
        block = tl.cumsum(block, 0)
    if KIND == "row scan":
        block = tl.cumsum(block, 1)
    if KIND == "column sums":
        tl.atomic_add(sums + columns, tl.sum(block, 0).to(tl.int32), columns < N)
    elif KIND == "scatter":
        tl.atomic_add(out + tile(tl.load(sums + rows, rows < M, 0), columns, out_m, out_n), block, inside, "relaxed")
    else:
        tl.store(out + tile(rows, columns, out_m, out_n), block.to(out.dtype.element_ty), inside)


@triton.jit
def whole_rows(x, w, out, M, N, PASSES: tl.constexpr, WORK: tl.constexpr, BN: tl.constexpr, BM: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    block = tl.load(x + tile(rows, columns, N, 1), inside, 0.0).to(tl.float32)
    for _ in tl.static_range(PASSES):
        block = worked(block, WORK) * tl.rsqrt(tl.sum(block * block, 1) / N + 1e-6)[:, None]
    tl.store(out + tile(rows, columns, N, 1), block * tl.load(w + columns, columns < N), inside)


@triton.jit
def norm_backward(x, grad, out, sums, M, N, BN: tl.constexpr, ROWS: tl.constexpr):
    columns, total = tl.arange(0, BN), tl.zeros((BN,), tl.float32)
    for row in range(tl.program_id(0) * ROWS, tl.minimum(M, (tl.program_id(0) + 1) * ROWS)):
        one = tl.load(x + row * N + columns, columns < N, 0.0).to(tl.float32)
        other = tl.load(grad + row * N + columns, columns < N, 0.0).to(tl.float32)
        total += one * other
        tl.store(out + row * N + columns, other - one * tl.sum(one * other) / N, columns < N)
    tl.store(sums + tl.program_id(0) * N + columns, total, columns < N)


@triton.jit
def long_rows(x, out, M, N, x_m, x_n, KIND: tl.constexpr, WRITES: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows, steps = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)
    sums, most, total = tl.zeros((BM, BN), tl.float32), tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, N, BN):
        inside = (rows[:, None] < M) & (start + steps[None, :] < N)
        block = tl.load(x + tile(rows, start + steps, x_m, x_n), inside, 0.0).to(tl.float32)
        if KIND == "softmax":
            now = tl.maximum(most, tl.max(block, 1))
            total, most = total * tl.exp(most - now) + tl.sum(tl.exp(block - now[:, None]), 1), now
        elif KIND == "scan":
            tl.store(out + tile(rows, start + steps, x_m, x_n), total[:, None] + tl.cumsum(block, 1), inside)
            total += tl.sum(block, 1)
        else:
            sums += block * block
    total += tl.sum(sums, 1)
    if WRITES:
        for start in range(0, N, BN):
            places = tile(rows, start + steps, x_m, x_n)
            inside = (rows[:, None] < M) & (start + steps[None, :] < N)
            tl.store(out + places, tl.load(x + places, inside) / total[:, None], inside)
    else:
        tl.store(out + rows, total, rows < M)


@triton.jit
def recurrence(k, v, out, T, D: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    keys, channels, state = tl.arange(0, BK), tl.program_id(1) * BV + tl.arange(0, BV), tl.zeros((BK, BV), tl.float32)
    for step in range(tl.program_id(0) * T, (tl.program_id(0) + 1) * T):
        key = tl.load(k + step * D + keys).to(tl.float32)
        state = state * 0.9 + key[:, None] * tl.load(v + step * D + channels).to(tl.float32)[None, :]
        tl.store(out + step * D + channels, tl.sum(state * key[:, None], 0))


@triton.jit
def weights(w, w_scales, depth, columns, N, w_k, w_n, PACKED: tl.constexpr, dtype: tl.constexpr):
    if PACKED > 1:
        bits: tl.constexpr = w.dtype.element_ty.primitive_bitwidth // PACKED
        packed = tl.load(w + tile(depth // PACKED, columns, w_k, w_n))
        block = (packed >> (depth % PACKED * bits)[:, None]) & ((1 << bits) - 1)
        return (block.to(dtype) - 8) * tl.load(w_scales + tl.min(depth) // 256 * N + columns).to(dtype)[None, :]
    else:
        return tl.load(w + tile(depth, columns, w_k, w_n)).to(dtype)


@triton.jit
def one_row(
    x, w, w_scales, out, N, K, w_k, w_n, PACKED: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr
):
    columns, sums = tl.program_id(0) * BN + tl.arange(0, BN), tl.zeros((BK, BN), tl.float32)
    for start in range(tl.program_id(1) * BK, K, SPLIT * BK):
        depth = start + tl.arange(0, BK)
        sums += tl.load(x + depth)[:, None] * weights(w, w_scales, depth, columns, N, w_k, w_n, PACKED, tl.float32)
    tl.atomic_add(out + columns, tl.sum(sums, 0), sem="relaxed")


@triton.jit
def product(
    x, w, w_scales, out, starts, M, N, K, x_m, x_k, w_k, w_n, KIND: tl.constexpr, PACKED: tl.constexpr,
    WORK: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """With fewer programs than tiles it is persistent."""
    first, end = 0, M
    if KIND == "groups":
        first, end = tl.load(starts + tl.program_id(2)), tl.load(starts + tl.program_id(2) + 1)
    across, down = tl.cdiv(N, BN), tl.cdiv(end - first, BM)
    for number in range(tl.program_id(0), across * down, tl.num_programs(0)):
        band = number // (8 * across)
        height = tl.minimum(8, down - 8 * band)
        rows = first + (8 * band + number % height) * BM + tl.arange(0, BM)
        columns = number % (8 * across) // height * BN + tl.arange(0, BN)
        total = tl.zeros((BM, BN), tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32)
        gate = tl.zeros((BM, BN), tl.float32)
        for start in range(tl.program_id(1) * BK, K, SPLIT * BK):
            depth = start + tl.arange(0, BK)
            left = tl.load(x + tile(rows, depth, x_m, x_k), rows[:, None] < end, 0.0)
            right = weights(w, w_scales, depth, columns, N, w_k, w_n, PACKED, left.dtype)
            if KIND == "normed":
                left = (left * tl.load(w_scales + depth)[None, :]).to(left.dtype)
            if KIND == "gated":
                gate = tl.dot(left, tl.load(w + N * K + tile(depth, columns, w_k, w_n)), gate)
            if KIND == "scaled":
                total += tl.dot(left, right) * tl.load(w_scales + start // 256 * N + columns)[None, :]
            else:
                total = tl.dot(left, right, total, "ieee" if KIND == "exact" else None, out_dtype=total.dtype)
        result = worked(total * tl.sigmoid(gate) if KIND == "gated" else total.to(tl.float32), WORK)
        if SPLIT > 1:
            tl.atomic_add(out + tile(rows, columns, N, 1), result, rows[:, None] < end, "relaxed")
        else:
            tl.store(out + tile(rows, columns, N, 1), result, rows[:, None] < end)


@triton.jit
def described_product(x, w, out, M, N, K, WORK: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(x, [M, K], [K, 1], [BM, BK])
    right = tl.make_tensor_descriptor(w, [N, K], [K, 1], [BN, BK])
    result = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BM, BN])
    for number in range(tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BN), tl.num_programs(0)):
        row, column, total = number % tl.cdiv(M, BM) * BM, number // tl.cdiv(M, BM) * BN, tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            total = tl.dot(left.load([row, start]), right.load([column, start]).T, total)
        result.store([row, column], worked(total, WORK).to(out.dtype.element_ty))


@triton.jit
def attention(
    q, k, v, out, Q, T, KIND: tl.constexpr, CAUSAL: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """Backward, the roles are those of keys that meet each query."""
    rows, channels = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    own = tl.program_id(1) * Q * D + tile(rows, channels, D, 1)
    query = tl.load(q + own, rows[:, None] < Q, 0.0)
    most, mass = tl.zeros((BM,), tl.float32), tl.full((BM,), 1, tl.float32)
    total, second = tl.zeros((BM, D), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, tl.minimum(T, (tl.program_id(0) + 1) * BM) if CAUSAL else T, BN):
        others = tl.program_id(1) * T * D + tile(start + tl.arange(0, BN), channels, D, 1)
        key, value = tl.load(k + others), tl.load(v + others)
        logits = tl.dot(query, key.T)
        if CAUSAL:
            logits = tl.where(rows[:, None] >= start + tl.arange(0, BN)[None, :], logits, -1e4)
        if KIND == "forward":
            now = tl.maximum(most, tl.max(logits, 1))
            logits, fade = tl.exp2(logits - now[:, None]), tl.exp2(most - now)
            most, mass, total = now, mass * fade + tl.sum(logits, 1), total * fade[:, None]
        if KIND == "backward":
            logits = tl.exp2(logits)
            second = tl.dot((logits * tl.dot(query, value.T)).to(key.dtype), key, second)
        total = tl.dot(logits.to(value.dtype), value, total)
    tl.store(out + own, total / mass[:, None] + second, rows[:, None] < Q)


@triton.jit
def chunk_states(
    k, v, states, T, WORK: tl.constexpr, D: tl.constexpr, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr
):
    keys, channels = tl.program_id(1) * BK + tl.arange(0, BK), tl.program_id(2) * BV + tl.arange(0, BV)
    state = tl.zeros((BK, BV), tl.float32)
    for start in range(tl.program_id(0) * T, (tl.program_id(0) + 1) * T, BT):
        tl.store(states + start // BT * D * D + tile(keys, channels, D, 1), state)
        key, value = (
            tl.load(k + tile(keys, start + tl.arange(0, BT), 1, D)),
            tl.load(v + tile(start + tl.arange(0, BT), channels, D, 1)),
        )
        if WORK:
            value = worked(value - tl.dot(key.T, state.to(key.dtype)), WORK - 1).to(key.dtype)
        state = tl.dot(key, value, state)


@triton.jit
def chunk_outputs(
    q, k, v, out, DOTS: tl.constexpr, D: tl.constexpr, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr
):
    steps, channels = tl.program_id(0) * BT + tl.arange(0, BT), tl.program_id(1) * BV + tl.arange(0, BV)
    pairs, total = tl.zeros((BT, BT), tl.float32), tl.zeros((BT, BV), tl.float32)
    for start in range(0, D, BK):
        keys = start + tl.arange(0, BK)
        query = tl.load(q + tile(steps, keys, D, 1))
        pairs = tl.dot(query, tl.load(k + tile(keys, steps, 1, D)), pairs)
        total = tl.dot(query, tl.load(v + tile(keys, channels, D, 1)), total)
    pairs = tl.where(steps[:, None] >= steps[None, :], pairs, 0)
    for _ in tl.static_range(DOTS):
        pairs += tl.dot(pairs, pairs)
    value = tl.load(v + tile(steps, channels, D, 1))
    tl.store(out + tile(steps, channels, D, 1), tl.dot(pairs.to(value.dtype), value, total))
