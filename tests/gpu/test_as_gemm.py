"""How a kernel and its calls are read as a GEMM."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import Logged, any_tile, meta_tensor, torch, triton
from triton.tools.tensor_descriptor import TensorDescriptor

from predictor import Config, Gemm, InputError, rank
from predictor.formats.triton.meta import find_split_k, find_tile
from predictor.gpu import autotune
from predictor.gpu.autotuning.arguments import describe
from predictor.gpu.autotuning.gemm_arguments import find_sizes, read_gemm
from predictor.model.finding import shipped_models


@pytest.mark.parametrize("pattern", ["BLOCK_{}", "BLOCK_SIZE_{}", "block_{}", "TILE_{}", "B{}", "{}_BLOCK"])
def test_the_tile_is_found_among_lookalikes(pattern):
    tile = tuple(pattern.format(side.lower() if pattern.islower() else side) for side in "MNK")
    others = ["b", "M", "N", "K", "stride_bk", "GROUP_SIZE_M", "GROUP_M", "SPLIT_K", "EVEN_K"]
    assert find_tile([*others, *reversed(tile)]) == tile
    assert (find_tile(others), find_split_k(others), find_sizes(others)) == (None, "SPLIT_K", ("M", "N", "K"))


@given(
    st.lists(st.integers(2, 300), min_size=3, max_size=3, unique=True),
    st.booleans(),
    st.booleans(),
    st.permutations(["p", "q", "r", "s"]),
)
def test_a_and_b_are_found_in_any_position_and_layout(sizes, trans_a, trans_b, order):
    m, n, k = sizes
    tensors = {
        "p": meta_tensor(k, m).T if trans_a else meta_tensor(m, k),
        "q": meta_tensor(n, k).T if trans_b else meta_tensor(k, n),
        "r": meta_tensor(m, n, dtype=torch.float32),
        "s": meta_tensor(n),
    }
    reading = read_gemm(sizes, {name: describe(tensors[name]) for name in order}, None, None, insist=False)
    assert reading.problem == Gemm(m, n, k, trans_a=trans_a, trans_b=trans_b)


def test_where_all_sizes_are_equal_names_tell():
    square = describe(meta_tensor(64, 64, dtype=torch.float16))
    arguments = {"out": describe(meta_tensor(64, 64, dtype=torch.float32)), "x_ptr": square, "w_ptr": square}
    reading = read_gemm([64] * 3, arguments | {"stride_wk": 1}, None, None, insist=False)
    assert reading.problem == Gemm(64, 64, 64, dtype="f16", trans_b=True)


def test_descriptors_and_a_shape_function():
    def fn(out, lhs, rhs, TILE_M, TILE_N, TILE_K, SPLIT_K): ...

    listed = [Config(m, 64, 64, 4, 4, split) for m in (16, 128) for split in (1, 8)]
    configs = [triton.Config(dict(zip(Logged(fn).arg_names[3:], (*one.tile, one.split_k))), 4, 4) for one in listed]
    shape = lambda args: (*args["out"].shape, args["lhs"].shape[1])  # noqa: E731
    (model,) = shipped_models("sm_90", "triton-tma", "gemm")
    kernel, picks = autotune(configs, [], shape=shape, model=model, device="h100")(Logged(fn)), set()
    as_tma = {"kernel": "triton-tma", "candidates": listed}
    for m, dtype in ((8, torch.float16), (4096, torch.float16), (4096, torch.float8_e4m3fn)):
        tensors = meta_tensor(m, 512), meta_tensor(m, 8192, dtype=dtype), meta_tensor(512, 8192, dtype=dtype)
        kernel[(10_000,)](*(TensorDescriptor.from_tensor(tensor, [16, 16]) for tensor in tensors))
        best = rank(Gemm(m, 512, 8192, dtype=str(dtype), trans_b=True), "h100", **as_tma)[0].config
        assert kernel.best_config is configs[listed.index(best)]
        picks.add(best)
    assert {pick.split_k for pick in picks} == {1, 8}


def test_what_a_call_sets_itself_is_left_to_it():
    def fn(a, b, M, N, K, BM, BN, BK, num_splits): ...

    fake = Logged(fn)
    autotune(accept=any_tile, device="h100")(fake)[(1,)](
        meta_tensor(8, 4096), meta_tensor(4096, 512), 8, 512, 4096, BK=32, num_splits=3
    )
    assert (fake.launches[0]["BK"], fake.launches[0]["num_splits"]) == (32, 3)


def softmax(x, out, n, BLOCK): ...


def test_what_is_no_gemm_runs_without_its_model_and_says_why(model_file, caplog):
    kernel = autotune([triton.Config({"BLOCK": side}) for side in (16, 32, 64)], [], model=model_file)(Logged(softmax))
    assert [kernel[(1,)](meta_tensor(8), meta_tensor(8), 8) for _ in range(2)] == [1, 2]
    assert (len(caplog.records), "tile=" in caplog.text) == (1, True)


def test_accept_holds_for_any_kernel():
    configs, fake = [triton.Config({"BLOCK": side}) for side in (16, 32, 64)], Logged(softmax)
    kernel = autotune(configs, [], accept=lambda meta, args: meta["BLOCK"] >= args["n"])(fake)
    for n in (8, 40):
        kernel[(1,)](meta_tensor(64), meta_tensor(64), n)
    assert [launch["BLOCK"] for launch in fake.launches] == [16, 64]


def test_without_a_list_there_is_nothing_to_fall_back_on():
    with pytest.raises(InputError, match="softmax: it has no tile"):
        autotune(accept=any_tile)(Logged(softmax))
