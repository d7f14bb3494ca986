"""Real kernels under the decorator give right results: in the interpreter, or on a GPU."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
from conftest import ROOT
from gpu_support import PLACE, assert_close, needs_gpu, random, torch

# isort: split
import triton
import triton.language as tl
from stand_ins import any_tile
from user_kernels import STYLES

from predictor import InputError
from predictor.gpu import autotune, enable

TILE = ("BM", "BN", "BK")


@triton.jit
def load(matrix, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None] * width + columns[None, :], mask=inside, other=0.0)


@triton.jit
def store(matrix, rows, columns, height, width, values):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None] * width + columns[None, :], values, mask=inside)


@triton.jit
def block_scaled(x, w, out, scales, M, N, K, group, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each column of w has a scale for every `group` values of K. A step reads one scale, so BK must divide `group`."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        scale = tl.load(scales + start // group * N + columns, mask=columns < N, other=0.0)
        total += tl.dot(load(x, rows, depth, M, K), load(w, depth, columns, K, N)) * scale[None, :]
    store(out, rows, columns, M, N, total)


@triton.jit
def by_expert(x, w, out, owners, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The caller has padded each expert's rows to whole blocks, and lists the blocks' owners. BM must be that block's
    height, which no argument holds."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    weights = w + tl.load(owners + tl.program_id(0)) * K * N
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        total += tl.dot(load(x, rows, depth, M, K), load(weights, depth, columns, K, N))
    store(out, rows, columns, M, N, total)


@triton.jit
def normalised(x, w, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each row of the product is divided by its length. One program must see the whole row, so BN is at least N."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        total += tl.dot(load(x, rows, depth, M, K), load(w, depth, columns, K, N))
    store(out, rows, columns, M, N, total / tl.sqrt(tl.sum(total * total, 1) + 1e-12)[:, None])


@triton.jit
def add_product(count, out, x, w, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each launch changes two tensors, and the kernel declares neither."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = load(out, rows, columns, M, N)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        total = tl.dot(load(x, rows, depth, M, K), load(w, depth, columns, K, N), total)
    store(out, rows, columns, M, N, total)
    if tl.program_id(0) + tl.program_id(1) == 0:
        tl.atomic_add(count, 1)


def grid(m, n):
    return lambda meta: (triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"]))


def run_block_scaled(kernel, group=32, m=32, n=64, k=512):
    x, w, scales = random(m, k), random(k, n), random(k // group, n, dtype=torch.float32)
    kernel[grid(m, n)](x, w, out := torch.zeros(m, n, device=PLACE), scales, m, n, k, group)
    assert_close(out, x.double() @ (w.double() * scales.repeat_interleave(group, 0)))


def run_by_expert(kernel, height=128, n=64, k=64):
    m, owners = 4 * height, torch.tensor([0, 2, 2, 1] + [0] * 60, device=PLACE)  # too small a BM reads the spares
    x, w = random(m, k), random(3, k, n)
    kernel[grid(m, n)](x, w, out := torch.zeros(m, n, device=PLACE), owners, m, n, k)
    assert_close(out, (x.double().view(4, height, k) @ w.double()[owners[:4]]).view(m, n))


def run_normalised(kernel, m=48, n=128, k=128):
    x, w = random(m, k), random(k, n)
    kernel[grid(m, n)](x, w, out := torch.zeros(m, n, device=PLACE), m, n, k)
    assert_close(out, torch.nn.functional.normalize(x.double() @ w.double()))


def listed(tiles):
    return [triton.Config(dict(zip(TILE, tile))) for tile in tiles]


def divides_group(meta, args):
    return args["group"] % meta["BK"] == 0


def pruning(accept):
    def prune(configs, args, **kwargs):
        return [config for config in configs if accept(config.kwargs, args | kwargs)]

    return {"early_config_prune": prune}


ANY_TILES = [(32, 32, 128), (16, 32, 64), (128, 128, 32), (128, 128, 16), (32, 64, 32)]
CONSTRAINED = [
    (block_scaled, run_block_scaled, divides_group),
    (by_expert, run_by_expert, lambda meta, args: meta["BM"] == 128),
    (normalised, run_normalised, lambda meta, args: meta["BN"] >= args["N"]),
]


@pytest.mark.parametrize(("fn", "run", "accept"), CONSTRAINED)
def test_a_list_or_accept_keeps_a_constrained_kernel_right(fn, run, accept):
    run(autotune(listed(ANY_TILES), ["M"], pruning(accept))(fn))
    run(autotune(listed(ANY_TILES), accept=accept)(fn))
    run(autotune(accept=accept)(fn))
    with pytest.raises(AssertionError):
        run(autotune(accept=any_tile)(fn))


def test_with_neither_a_list_nor_accept_nothing_runs():
    with pytest.raises(InputError, match=r"configs=.*accept="):
        autotune(key=["M"], top_k=3)
    kernel = autotune(listed(ANY_TILES))(add_product)
    kernel.configs = []
    with pytest.raises(InputError, match=r"configs=.*accept="):
        run_add_product(kernel)


def twice(launch, quantiles):
    launch()
    launch()
    return [1.0] * len(quantiles)


TIMER = {"do_bench": twice} if PLACE == "cpu" else {}


@pytest.mark.parametrize("timing", [{}, {"device": "a100"}, {"top_k": 2}])
@pytest.mark.parametrize("way", ["accept", "pruning"])
def test_a_constraint_holds_when_an_argument_outside_the_key_changes(way, timing, monkeypatch):
    monkeypatch.setattr("predictor.gpu.autotuning.tuned.PROPOSED", 3)  # the interpreter is slow
    by_list = {"configs": listed(ANY_TILES), "prune_configs_by": pruning(divides_group)}
    options = {"accept": divides_group} if way == "accept" else by_list
    kernel = autotune(key=["N", "K"], **options, **timing, **TIMER)(block_scaled)
    x, w, scales = random(32, 256), random(256, 64), random(16, 64, dtype=torch.float32)
    for group in (256, 16, 256):  # with the very same tensors
        kernel[grid(32, 64)](x, w, out := torch.zeros(32, 64, device=PLACE), scales, 32, 64, 256, group)
        assert_close(out, x.double() @ (w.double() * scales[: 256 // group].repeat_interleave(group, 0)))


def test_nothing_runs_if_nothing_is_accepted():
    with pytest.raises(InputError, match="no config suits this call"):
        run_block_scaled(autotune(accept=divides_group)(block_scaled), group=8)


def run_add_product(kernel, m=40, n=64, k=96):
    """The launches that it counted, and the output's error if that started at 5."""
    x, w, out, count = random(m, k), random(k, n), torch.full((m, n), 5.0, device=PLACE), torch.zeros(1, device=PLACE)
    kernel[grid(m, n)](count, out, x, w, m, n, k)
    return count.item(), round((out - x.float() @ w.float()).mean().item(), 2)


@pytest.mark.parametrize("sizes", [(40, 64, 96), (64, 64, 64)])
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"key": ["M"], "device": "a100"}, 5),
        ({"top_k": 3}, 5),
        ({"top_k": 3, "restore_value": ["out"], "reset_to_zero": ["count"]}, 5),
        ({"top_k": 3, "reset_to_zero": ["out", "count"]}, 0),
    ],
)
def test_timing_leaves_no_trace(options, kept, sizes):
    kernel = autotune(listed(ANY_TILES), **options, **TIMER)(add_product)
    assert run_add_product(kernel, *sizes) == (1, kept)
    assert len(kernel.configs_timings) >= 3


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_k": 3}])
@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_the_styles_that_people_write(style, options):
    dtype = torch.float16 if style.dtype == torch.bfloat16 else style.dtype  # the interpreter has no bf16
    x, weight = random(20, 192, dtype=dtype), random(144, 192, dtype=dtype)
    kernel = style.under(autotune, **options, **TIMER)
    assert_close(style.launch(kernel, x, weight), style.reference(x, weight))


@needs_gpu
def test_nothing_is_timed_during_a_capture():
    run_add_product(autotune(accept=any_tile)(add_product))
    kernel, graph = autotune(accept=any_tile, top_k=3)(add_product), torch.cuda.CUDAGraph()
    x, w, out, count = random(40, 96), random(96, 64), torch.zeros(40, 64, device=PLACE), torch.zeros(1, device=PLACE)
    with torch.cuda.graph(graph):
        kernel[grid(40, 64)](count, out, x, w, 40, 64, 96)
    graph.replay()
    assert_close(out, x.double() @ w.double())
    assert not kernel.cache


@needs_gpu
def test_a_wrapper_of_tritons_timer_runs_and_is_brief():
    counts = []

    def wrapper(launch, quantiles):
        counts.append(0)
        counted = lambda: counts.append(counts.pop() + 1) or launch()  # noqa: E731
        return triton.runtime.driver.active.get_benchmarker()(counted, quantiles=quantiles)

    assert run_add_product(autotune(listed(ANY_TILES), ["M"], do_bench=wrapper, top_k=2)(add_product)) == (1, 5)
    assert len(counts) == 2 and all(4 <= count <= 10 for count in counts)
    assert triton.runtime.driver.active.get_benchmarker() is triton.testing.do_bench


@needs_gpu
def test_the_store_spares_a_second_process_the_timing():
    timers = None, lambda launch: pytest.fail("timed again")
    kernels = [autotune(listed(ANY_TILES), ["M"], do_bench=timer, device="a100")(add_product) for timer in timers]
    assert [run_add_product(kernel) for kernel in kernels] == [(1, 5)] * 2
    assert kernels[0].best_config == kernels[1].best_config


@triton.jit
def scale(x, out, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(x + places, places < size), places < size)


def blocks():
    return [triton.Config({"BLOCK": block}, warps) for block in (32, 128, 1024) for warps in (1, 4)]


@pytest.mark.parametrize("top_k", [None, 1, 3])
def test_a_kernel_that_runs_in_place_runs_once(top_k):
    """Under Triton's own autotuner, each timed launch would double it again."""
    kernel, x = triton.autotune(blocks(), ["size"], **TIMER)(scale), torch.ones(8, 300, device=PLACE)
    with enable(top_k):
        kernel[lambda meta: (triton.cdiv(300, meta["BLOCK"]),)](x[1], x[1], 300)
    assert x.sum(1).tolist() == [300, 600, *[300] * 6]


@needs_gpu
def test_the_timer_finds_the_config_that_triton_finds():
    x, configs, picks = torch.ones(2**26, device=PLACE), blocks()[::2], []
    for switch in (nullcontext, lambda: enable(3)):
        kernel = triton.autotune(configs, ["size"])(scale)
        with switch():
            kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, torch.empty_like(x), len(x))
        picks.append([kernel.configs_timings[config][0] for config in configs])
    assert picks[1] == pytest.approx(picks[0], rel=0.15)


@needs_gpu
def test_with_no_room_for_a_copy_nothing_is_timed():
    free_bytes, _ = torch.cuda.mem_get_info()
    x, kernel = torch.ones(int(0.6 * free_bytes) // 4, device=PLACE), triton.autotune(blocks(), [])(scale)
    with enable(3):
        kernel[lambda meta: (triton.cdiv(300, meta["BLOCK"]),)](x, x, 300)
    assert (x[299:301].tolist(), kernel.configs_timings) == ([2, 1], {})
    del x
    torch.cuda.empty_cache()


@needs_gpu
def test_the_manuals_example_times_nothing_on_its_second_run(tmp_path):
    command = [sys.executable, "-m", "predictor", "run", "--", sys.executable, ROOT / "examples" / "matmul.py"]
    variables = os.environ | {"TILE_PREDICTOR_STORE": str(tmp_path)}
    first, second = (subprocess.run(command, env=variables, capture_output=True, text=True, check=True) for _ in "12")
    assert "keys: 3 (0 stored)" in first.stderr and "keys: 3 (3 stored)" in second.stderr
    assert "timed: 0 of 216" in second.stderr
