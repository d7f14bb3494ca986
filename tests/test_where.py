"""`where` on our own kernels. tests/families/test_table.py has it on a user's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from predictor import Config, Gemm, InputError, check, predict, rank, train
from predictor.model.file import load_model

DECODE = Gemm(16, 1024, 16384, trans_b=True)


@given(
    st.tuples(*[st.integers(1, 20_000)] * 3),
    st.sampled_from([32, 64, 128]),
    st.sampled_from([{}, {"heuristic": "seeds"}, {"max_configs": 8}]),
)
def test_it_holds_whoever_answers(sizes, most, how):
    picks = rank(Gemm(*sizes), "h100", where=f"split_k == 1 and block_k <= {most}", **how)
    assert picks
    assert all(pick.config.split_k == 1 and pick.config.block_k <= most for pick in picks)


def test_it_only_removes():
    every = [pick.config for pick in rank(DECODE, "h100", top=2000)]
    assert every[0].split_k > 1
    assert predict(DECODE, "h100", where="split_k == 1").config == next(one for one in every if one.split_k == 1)


def test_it_may_read_the_problem():
    assert predict(Gemm(64, 4800, 4096), "h100", where="n % block_n == 0 and block_n >= 64").config.block_n == 64
    limits = check(Gemm(64, 4800, 4096), Config(64, 128, 64), "h100", where="n % block_n == 0")
    assert [str(one) for one in limits if not one.passed] == [
        "where: needs block_n=128, n=4800; the limit is n % block_n == 0"
    ]


def test_a_models_own_holds_for_its_fallback_too(small, tmp_path):
    train(small.subset(small.sweeps[:20]), quick=True, where="num_warps == 2").save(tmp_path / "a.model")
    picks = [predict(Gemm(4096, 4096, 4096, trans_b=b), "h200", model=tmp_path / "a.model") for b in (True, False)]
    assert [(pick.source, pick.config.num_warps) for pick in picks] == [("model", 2), ("heuristic", 2)]
    assert load_model(tmp_path / "a.model").header.where == "num_warps == 2"


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("blok_k < 64", "blok_k"),
        ("split_k = 1", "is no expression"),
        ("block_k + 1", "not true or false"),
        ("block_k > 9999", "no candidate passes"),
        ("__import__('os').getpid() > 0", "only arithmetic"),
        ("block_k.__class__ == 1", "only arithmetic"),
        ("9 ** 9 ** 9 ** 9 > block_k", "fails on"),
        ("1 + " * 1000 + "1", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_one_is_named(where, message):
    with pytest.raises(InputError, match=message):
        predict(DECODE, "h100", where=where)


def test_an_export_takes_it(cli, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k\n4096,4096,4096\n")
    line, files = "export rocmlir --device mi300x --shapes {} --out {}", (tmp_path / "shapes.csv", tmp_path / "db.tsv")
    cli(f"{line} --where block_m==32", *files)
    assert "v4:32," in files[1].read_text()
    assert "no candidate passes" in cli(f"{line} --where block_m==5", *files, status=2)
