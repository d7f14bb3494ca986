"""A real C compiler runs the header."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.embedding import header_picks
from predictor import Gemm, check, get_device
from predictor.families.mixes import MIXES, mix
from predictor.formats.c.distilling import _roundest
from predictor.formats.c.header import c_header
from predictor.model.finding import shipped_models

pytestmark = pytest.mark.skipif(not shutil.which("cc") or not shutil.which("c++"), reason="needs C and C++ compilers")


@pytest.fixture(scope="module")
def header():
    return c_header([shipped_models("sm_90", "triton", op)[0] for op in ("gemm", "conv2d")], get_device("h200"), 0.07)


def test_picks_are_fast_on_recorded_timings(header, small):
    picks, _ = header_picks(header, [sweep.problem for sweep in small.sweeps])
    efficiency = [sweep.efficiency_of(small.index[pick]) for sweep, pick in zip(small.sweeps, picks)]
    assert np.exp(np.log(efficiency).mean()) > 0.93


def test_every_answer_passes_the_limits_in_cpp_too(header):
    sizes = (1, 17, 4096, 2**31 - 1)
    extremes = [Gemm(m, n, k, trans_a=m == 17 and n != 1, trans_b=n == 1) for m in sizes for n in sizes for k in sizes]
    extremes += [Gemm(512, 4096, 4096, dtype=dtype, trans_b=True) for dtype in ("fp8", "i8", "tf32")]
    problems = extremes + [problem for name in MIXES for problem in mix(name, 100)]
    sanitized = ("c++", "-x", "c++", "-fsanitize=undefined,address", "-fno-sanitize-recover=all")
    *picks, unseen = header_picks(header, [*problems, Gemm(64, 64, 64, dtype="f32")], sanitized)[0]
    assert unseen is None
    for problem, pick in zip(problems, picks, strict=True):
        assert all(one.passed for one in check(problem, pick, "h200"))
        assert pick.split_k == 1 or problem.bmnk[3] > pick.split_k


@given(st.integers(1, 10**12), st.integers(1, 10**6))
def test_thresholds_separate_their_neighbours(low, gap):
    assert low <= _roundest(low, low + gap) < low + gap


def test_no_model_no_header(cli, tmp_path):
    assert "no shipped model" in cli("export c --device mi210 --out {}", tmp_path / "a.h", status=2)


def test_a_borrowed_model_gives_a_header_within_the_devices_own_limits(caplog):
    models = [shipped_models("sm_90", "triton", op)[0] for op in ("gemm", "conv2d")]
    problems = [Gemm(m, 4096, 4096, trans_b=True) for m in (1, 64, 512, 8192)]
    picks, _ = header_picks(c_header(models, get_device("l4"), 0.01), problems)
    assert all(one.passed for problem, pick in zip(problems, picks) for one in check(problem, pick, "l4"))
    assert "borrowed from sm_90" in caplog.text
