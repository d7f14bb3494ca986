"""What is read from real kernels' IR. `test_tracing.py` runs this without the interpreter, with each Triton."""

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from no_launch import empty, gemm, gemm_call
from triton.compiler import ASTSource
from triton.tools.tensor_descriptor import TensorDescriptor

from predictor import get_device
from predictor.gpu.autotuning.launch import Launch
from predictor.gpu.autotuning.reading import Reader
from predictor.gpu.runtime import target_of


def read(kernel, grid, args, device="h100", pre_hook=None, **meta):
    config = triton.Config(meta, pre_hook=pre_hook)
    launch = Launch(triton.autotune([config], [])(kernel), args, {"grid": grid, "warmup": False})
    return Reader(launch, get_device(device)).read(config)


def written(reading, args):
    return [
        place
        for place, one in enumerate(args)
        if any(one is other for other in reading.written if torch.is_tensor(other))
    ]


@settings(max_examples=25)
@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 40),
    st.booleans(),
    st.sampled_from(["h100", "a100", "mi300x"]),
)
def test_a_gemm_is_counted_exactly(m_tiles, n_tiles, trips, trans_b, device):
    m, n, k = 64 * m_tiles, 128 * n_tiles, 32 * trips
    grid, args = gemm_call(m, n, k, trans_b)
    reading = read(gemm, grid, args, device, X=64, Y=128, Z=32)
    work = reading.work
    assert (work.programs, work.trips, work.dot_m, work.dot_n, work.dot_k) == (m_tiles * n_tiles, trips, 64, 128, 32)
    assert work.programs * work.wide_flops == 2 * m * n * k
    assert (work.loaded_bytes, work.stored_bytes) == (2 * (64 + 128) * k, 2 * 64 * 128)
    assert work.dram_bytes == 2 * (m * k + k * n + m * n)
    assert (work.staged_bytes, work.carried_bytes) == (2 * (64 + 128) * 32, 4 * 64 * 128)
    assert (work.a_is_k_major, work.b_is_k_major, work.b_is_computed) == (True, trans_b, False)
    assert written(reading, args) == [2]


def test_masked_rows_move_nothing_and_an_odd_stride_is_loaded_element_by_element():
    few_rows, odd = (read(gemm, *gemm_call(m, 64, k), X=64, Y=64, Z=32).work for m, k in ((16, 320), (64, 319)))
    assert (few_rows.loaded_bytes, few_rows.tile_bytes) == (2 * (16 + 64) * 320, 2 * (64 + 64) * 320)
    assert odd.load_instructions == 8 * few_rows.load_instructions


def copy(x, out, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.load(x + places, places < size), places < size)


@pytest.mark.parametrize(("step", "loaded_bytes"), [(1, 2 * 1024), (16, 32 * 1024)])
def test_an_annotated_argument_stays_a_parameter_even_if_it_is_1(step, loaded_bytes):
    @triton.jit
    def gather(x, out, step: tl.int64, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), tl.load(x + step * tl.arange(0, BLOCK)))

    work = read(gather, (1,), (empty(16 * 1024), empty(1024), step), BLOCK=1024).work
    assert (work.load_elements, work.loaded_bytes) == (1024, loaded_bytes)


@pytest.mark.parametrize(("size", "hidden"), [(4096, []), (4104, []), (4096, ["size"])])
def test_loads_are_as_wide_as_the_compiler_makes_them(size, hidden):
    kernel, hint = triton.jit(copy, do_not_specialize=hidden), [["tt.divisibility", 16]]
    work = read(kernel, (4,), (empty(size), empty(size), size), BLOCK=1024).work
    hints = {(place,): hint for place in range(2 + (size % 16 == 0 and not hidden))}
    source = ASTSource(
        kernel, {"x": "*bf16", "out": "*bf16", "size": "i32", "BLOCK": "constexpr"}, {"BLOCK": 1024}, hints
    )
    ptx = triton.compile(source, target_of(get_device("h100"))).asm["ptx"]
    assert work.load_instructions == 4 * 32 * ptx.count("ld.global")


@triton.jit
def sum_segments(x, starts, out, STYLE: tl.constexpr, BLOCK: tl.constexpr):
    start, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    if start == end:
        return
    total = tl.zeros((BLOCK,), tl.float32)
    if STYLE == "for":
        for place in range(start, end, BLOCK):
            total += tl.load(x + place + tl.arange(0, BLOCK))
    else:
        while start < end:
            total += tl.load(x + start + tl.arange(0, BLOCK))
            start += BLOCK
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("style", ["for", "while"])
def test_loop_bounds_are_loaded_from_memory_and_early_returns_are_followed(style):
    starts = torch.tensor([0, 1280, 1280, 1920, 1920], dtype=torch.int32)
    work = read(sum_segments, (4,), (empty(1920), starts, empty(4), style), BLOCK=64).work
    assert (work.loop_visits, work.stores, work.reduced_elements) == ((20 + 10) / 4, 0.5, 32)
    assert (work.trips, work.dots, work.staged_bytes) == (15, 0, 0)
    assert 2 < work.imbalance < 20 / 7.5


@triton.jit
def unpacking(x, w, out, BLOCK: tl.constexpr):
    steps = tl.arange(0, BLOCK)
    square = steps[:, None] * BLOCK + steps[None, :]
    nibbles = (tl.load(w + steps[:, None] // 2 * BLOCK + steps[None, :]) >> (steps[:, None] % 2 * 4)) & 15
    tl.store(out + square, tl.dot(tl.load(x + square), nibbles.to(tl.bfloat16)))


def test_unpacked_weights_cost_arithmetic_and_half_the_bytes():
    work = read(unpacking, (1,), (empty(64, 64), empty(32, 64, dtype=torch.uint8), empty(64, 64)), BLOCK=64).work
    assert (work.a_is_computed, work.b_is_computed, work.computed_operand_bytes) == (False, True, 2 * 64 * 64)
    assert work.loaded_bytes == 2 * 64 * 64 + 32 * 64
    assert work.integer_ops >= 2 * 64 * 64


@triton.jit(noinline=True)
def called(pointer):
    tl.store(pointer, 1)


@triton.jit
def writes(flag, a, b, c, HOW: tl.constexpr):
    value = tl.load(a)
    if HOW == "on a path not taken":
        if flag > 100:
            tl.store(b, value)
    elif HOW == "through either":
        tl.store(b if flag > 100 else c, value)
    elif HOW == "through swapped pointers":
        for _ in range(flag):
            tl.store(b, value)
            b, c = c, b
    elif HOW == "at a loaded offset":
        tl.atomic_add(c + tl.load(b), value)
    elif HOW == "in a call":
        called(b)
    elif HOW == "through a descriptor":
        tl.make_tensor_descriptor(c, [16, 16], [16, 1], [16, 16]).store([0, 0], tl.full((16, 16), value, tl.int32))
    elif HOW == "in assembly":
        tl.inline_asm_elementwise("st.global.b32 [$1], 0; // {%b} : }", "=r,l", [b], tl.int32, False, 1)
    else:
        tl.store(value.to(tl.int64).to(tl.pointer_type(tl.int32)), 0)


@pytest.mark.parametrize(
    ("how", "places"),
    {
        "on a path not taken": [2],
        "through either": [2, 3],
        "through swapped pointers": [2, 3],
        "at a loaded offset": [3],
        "in a call": [2],
        "through a descriptor": [3],
        "in assembly": [1, 2, 3],
        "through a loaded pointer": [1, 2, 3],
    }.items(),
)
def test_every_argument_that_may_be_written_is_found(how, places):
    args = 7, *(empty(16, 16, dtype=torch.int32) for _ in "abc")
    assert written(read(writes, (1,), args, HOW=how), args) == places


@triton.jit
def copy_tile(source, unused, pair, one, BLOCK: tl.constexpr, TWICE: tl.constexpr):
    pair[1].store([0, 0], source.load([0, pair[0] * one * TWICE]))


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_descriptors_tuples_and_heuristics_and_a_hook_that_changes_nothing(device):
    def hook(args):
        args["source"].block_shape = args["pair"][1].block_shape = [args["BLOCK"]] * 2
        args["source"].base.zero_()

    source, out = (TensorDescriptor.from_tensor(torch.ones(64, 64), [16, 16]) for _ in range(2))
    kernel = triton.heuristics({"TWICE": lambda args: 2 * args["BLOCK"]})(copy_tile)
    reading = read(kernel, (1,), (source, None, (5, out), 1), device, hook, BLOCK=32)
    assert reading.work.descriptor_bytes == reading.work.stored_bytes == 4 * 32 * 32
    assert [one.base is out.base for one in reading.written if hasattr(one, "base")] == [True]
    assert (source.block_shape, source.base.min()) == ([16, 16], 1)
