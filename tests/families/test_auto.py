"""The TMA kernel's answers, and the choice between it, the classic kernel and the vendor library."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from conftest import DATA
from hypothesis import given
from hypothesis import strategies as st

from predictor import Conv2d, Gemm, InputError, check, load_dataset, predict, rank
from predictor.data.storage import load_repeats
from predictor.families.joining import join
from predictor.families.ours import joined, runner
from predictor.families.tma import obstacle
from predictor.families.vendor import VENDOR

FILES = [DATA / "h100-conv2d.parquet", DATA / "h100-tma-conv2d.parquet"]
SIZES = st.integers(1, 2048).map(lambda eighths: 8 * eighths)


@pytest.fixture(scope="module")
def parts():
    return {dataset.metadata.kernel: dataset for dataset in map(load_dataset, FILES)}


@pytest.fixture(scope="module")
def convs():
    return load_dataset(*FILES, kernel="auto")


def test_a_join_keeps_every_time_and_adds_the_vendors(parts, convs):
    by_problem = {name: {sweep.problem: sweep for sweep in part.sweeps} for name, part in parts.items()}
    assert {sweep.problem for sweep in convs.sweeps} == {
        problem for problem in by_problem["triton"] if obstacle(problem) or problem in by_problem["triton-tma"]
    }
    for sweep in convs.sweeps[::40]:
        expected = {}
        for name, part in parts.items():
            if own := by_problem[name].get(sweep.problem):
                expected |= {joined(name, part.configs[index]): us for index, us in zip(own.configs, own.times_us)}
                expected[VENDOR] = own.notes.vendor_time_us
        assert {convs.configs[index]: us for index, us in zip(sweep.configs, sweep.times_us)} == expected


def test_a_gpu_without_tma_sweeps_is_left_out(parts):
    with pytest.raises(InputError, match="a sweep of each kernel"):
        join("auto", parts | {"triton": load_dataset(DATA / "h200-conv2d.parquet")})


def test_two_kernels_files_are_joined_only_on_request(convs):
    with pytest.raises(InputError, match="the kernel auto joins them"):
        load_dataset(*FILES)
    assert load_repeats(convs) is None


def test_the_shipped_choice_beats_each_of_its_parts(convs):
    """On problems that it trained on. Held-out figures take a refit."""
    who = np.array(list(map(runner, convs.configs)))
    chosen, best_of = [], {name: [] for name in ("triton", "vendor")}
    for sweep in convs.sweeps:
        chosen.append(sweep.efficiency_of(convs.index[predict(sweep.problem, "h100", kernel="auto").config]))
        for name, scores in best_of.items():
            scores.append(sweep.efficiency[who[sweep.configs] == name].max())
    assert np.nanmean(np.log(chosen)) > 0.05 + max(np.log(scores).mean() for scores in best_of.values())


@pytest.mark.parametrize(
    ("problem", "device", "reason"),
    [
        (Gemm(16, 4096, 4096, trans_b=True), "a100", "no measurements of a100"),
        (Gemm(16, 4096, 4096, trans_b=True), "mi300x", "no auto gemm model for gfx942"),
        (Gemm(16, 4096, 4096, trans_b=True), "h100-pcie", "no measurements of"),
        (Gemm(16, 4096, 4096, dtype="f32"), "h100", "never saw dtype f32"),
        (Gemm(16, 4099, 4096), "h100", "never saw this mix"),
    ],
)
def test_where_nothing_was_measured_the_vendor_runs(problem, device, reason):
    pick = predict(problem, device, kernel="auto")
    assert (pick.config, pick.source) == (VENDOR, "heuristic")
    assert reason in pick.reason


def test_the_default_kernel_is_still_the_classic_one():
    assert not any(pick.config.knobs for pick in rank(Gemm(4096, 4096, 4096, trans_b=True), "h100", top=50))


@given(SIZES, SIZES, SIZES, st.booleans(), st.booleans(), st.sampled_from([None, "seeds"]))
def test_every_tma_pick_passes_its_limits(m, n, k, trans_a, trans_b, heuristic):
    problem = Gemm(m, n, k, trans_a=trans_a, trans_b=trans_b)
    for pick in rank(problem, "h100", kernel="triton-tma", heuristic=heuristic, top=3):
        assert all(limit.passed for limit in check(problem, pick.config, "h100", kernel="triton-tma"))


def test_a_1x1_conv_runs_as_a_gemm_unless_it_has_a_stride():
    conv = Conv2d(batch=8, in_h=56, in_w=56, in_channels=256, out_channels=64, filter_h=1, filter_w=1)
    for kernel in ("triton-tma", "auto"):
        plain, strided = (rank(one, "h100", kernel=kernel, top=2000) for one in (conv, replace(conv, stride=2)))
        assert not any(pick.config.knobs.get("patch_h") for pick in plain)
        assert any(pick.config.knobs.get("patch_h") for pick in strided)


def test_the_command_says_who_runs_and_gives_the_vendor_no_tile(cli):
    out = cli("predict --device h100 --kernel auto --m 4096 --n 4096 --k 4096 --top 2000 --explain --format csv")
    rows = {row["runs"]: row for row in csv.DictReader(io.StringIO(out))}
    assert {name: bool(row["block_m"] or row["waves"]) for name, row in rows.items()} == {
        "triton": True,
        "triton-tma": True,
        "vendor": False,
    }
