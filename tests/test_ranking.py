import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from random import Random

import numpy as np
import pytest
from conftest import DATA
from hypothesis import given, settings
from hypothesis import strategies as st
from test_golden import MODELS, QUERIES

from predictor import (
    Config,
    Conv2d,
    Gemm,
    InputError,
    check,
    evaluate,
    get_device,
    load_dataset,
    load_model,
    predict,
    rank,
    train,
)
from predictor.device import known_devices
from predictor.dtypes import BYTES
from predictor.family import BUILT_IN

sizes = st.sampled_from([1, 2, 3, 16, 17, 127, 1000, 4096, 7919, 10**6, 2**31 - 1]) | st.integers(1, 10**6)
dtypes = st.sampled_from(["bf16", "bf16", "f16", *BYTES])
gemms = st.builds(
    Gemm,
    sizes,
    sizes,
    sizes,
    dtype=dtypes,
    batch=st.sampled_from([1, 1, 7]),
    trans_a=st.booleans(),
    trans_b=st.booleans(),
)
convs = st.builds(
    Conv2d,
    batch=st.integers(1, 256),
    in_h=st.integers(13, 600),
    in_w=st.integers(13, 600),
    in_channels=st.sampled_from([1, 3, 16, 100, 2048]),
    out_channels=st.sampled_from([1, 64, 255]),
    filter_h=st.integers(1, 7),
    filter_w=st.integers(1, 7),
    stride=st.integers(1, 4),
    pad_h=st.integers(0, 3),
    dilation=st.integers(1, 2),
    layout=st.sampled_from(["nhwc", "nchw"]),
    dtype=dtypes,
)


@settings(max_examples=400)
@given(gemms | convs, st.sampled_from(known_devices()))
def test_every_problem_on_every_device_gets_a_legal_config(problem, device):
    if not BUILT_IN["triton"].runs(problem.dtype.replace("tf32", "f32"), device):
        with pytest.raises(InputError, match=f"no matrix instruction for {problem.dtype}"):
            predict(problem, device)
        return
    pick = predict(problem, device)
    assert all(one.passed for one in check(problem, pick.config, device))
    assert pick.source == "model" or (pick.source == "heuristic" and pick.reason)
    assert rank(problem, device, top=100)[0] == pick


@pytest.mark.parametrize(
    ("problem", "device", "reason"),
    [
        (Gemm(64, 4096, 4096, dtype="f32"), "h100", "never saw dtype f32"),
        (Gemm(64, 4096, 4096), "mi210", "never saw"),
        (Gemm(10**8, 4096, 4096), "h100", "M = 100000000 is over 4 times outside"),
        (Gemm(1, 1, 1), "h100", "outside"),
        (Conv2d(in_h=8, in_w=8, in_channels=64, out_channels=64, filter_h=1, filter_w=1), "mi210", "no triton conv2d"),
    ],
)
def test_the_heuristic_says_why_it_answered(problem, device, reason):
    pick = predict(problem, device)
    assert pick.source == "heuristic"
    assert reason in pick.reason


def test_an_unseen_mix_of_seen_traits_is_marked():
    assert not predict(Gemm(64, 4096, 4096, dtype="fp8", trans_b=True), "h100").extrapolated
    pick = predict(Gemm(64, 4099, 4096, dtype="fp8", trans_b=True), "h100")
    assert (pick.source, pick.extrapolated) == ("model", True)


def test_f16_shares_the_bf16_model():
    assert predict(Gemm(96, 1024, 8192, dtype="f16"), "h200") == predict(Gemm(96, 1024, 8192), "h200")


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_candidates_are_ranked_within_the_limits(device):
    tiny, good, too_large = Config(16, 16, 16, 2), Config(128, 128, 64, 8, 3), Config(256, 256, 256, 8, 4)
    problem = Gemm(4096, 4096, 4096, trans_b=True)
    assert [pick.config for pick in rank(problem, device, candidates=[tiny, too_large, good, good])] == [good, tiny]
    with pytest.raises(InputError, match="fails on shared memory"):
        rank(problem, device, candidates=[too_large])


def test_a_long_ranking_has_no_repeats_and_starts_as_a_short_one(small):
    for sweep in small.sweeps[:30]:
        picks = rank(sweep.problem, "h100", top=500)
        assert len({pick.config for pick in picks}) == 500
        assert all(rank(sweep.problem, "h100", top=top) == picks[:top] for top in (1, 5, 6, 40))


def test_slow_configs_keep_their_order():
    """Split-K makes these problems over 4 times faster, so every config without it is far behind the winner."""
    data, found = load_dataset(DATA / "h100-gemm-more.parquet", DATA / "h200-gemm.parquet"), []
    for sweep in data.sweeps:
        unsplit = sweep.only(~data.splits_k[sweep.configs])
        if np.nanmin(unsplit.times_us) > 4 * np.nanmin(sweep.times_us):
            (pick,) = rank(sweep.problem, sweep.device, top=1, split_k=False)
            found.append(unsplit.efficiency_of(data.index[pick.config]))
    assert len(found) > 5
    assert np.nanmean(found) > 0.88


def test_efficiency_is_a_real_estimate_at_every_rank(small):
    training, test = small.split()
    model, errors = train(training, quick=True), {0: [], 32: [], 200: []}
    for sweep in test.sweeps:
        picks = rank(sweep.problem, "h200", model=model, top=600)
        assert len({pick.efficiency for pick in picks}) > 590
        measured = np.array([test.labels.score(test, sweep, pick.config) for pick in picks])
        ratios = np.log([pick.efficiency for pick in picks] / measured * measured[0])
        for start, found in errors.items():
            found.extend(ratios[start : 2 * start + 32])
    assert all(np.nanmedian(np.abs(found)) < 0.08 for found in errors.values())


@pytest.mark.parametrize("name", QUERIES)
@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_configs_score_does_not_depend_on_the_others(name, seed):
    (device, problems), model, random = QUERIES[name], MODELS / f"{name}.model", Random(seed)
    problem = random.choice(problems)
    everything = rank(problem, device, model=model, top=10_000)
    chosen = [pick for place, pick in enumerate(everything) if random.random() < 3 / (place + 8)] or everything[:1]
    if everything[0].source == "model":
        again = rank(problem, device, model=model, top=10_000, candidates=[pick.config for pick in chosen])
        assert [pick.config for pick in again] == [pick.config for pick in chosen]
        if chosen[0].efficiency:
            expected = [pick.efficiency / chosen[0].efficiency for pick in chosen]
            assert [pick.efficiency for pick in again] == pytest.approx(expected)


def test_leaving_out_split_k_only_filters_the_ranking():
    problem = Gemm(16, 1024, 8192, trans_b=True)
    everything = [pick.config for pick in rank(problem, "h100", top=10_000)]
    unsplit = [config for config in everything if config.split_k == 1]
    assert [pick.config for pick in rank(problem, "h100", top=10_000, split_k=False)] == unsplit != everything


GEMM = Gemm(64, 4096, 4096)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: rank(GEMM, "h100", candidates=5), "candidates"),
        (lambda: rank(GEMM, "h100", candidates=[(64, 64, 64)]), "candidates"),
        (lambda: rank(GEMM, "h100", top="3"), "top"),
        (lambda: rank(GEMM, "h100", split_k="no"), "split_k"),
        (lambda: predict(GEMM, "h100", model=3), "model"),
        (lambda: predict(GEMM, "h100", heuristic=3), "heuristic"),
        (lambda: predict(GEMM, "h100", kernel=["triton"]), "kernel"),
        (lambda: predict(GEMM, "h100", max_configs=[8]), "max_configs"),
        (lambda: predict(GEMM, "h100", max_configs=1) and predict(GEMM, "h100", max_configs=True), "max_configs"),
        (lambda: predict(GEMM, 0), "device"),
        (lambda: predict(GEMM, None), "device"),
        (lambda: predict([64, 64, 64], "h100"), "problem"),
        (lambda: check(GEMM, (64, 64, 64), "h100"), "config"),
        (lambda: check("gemm", Config(64, 64, 64), "h100"), "problem"),
        (lambda: Config(64, 64, 64, knobs=[("GROUP_M", 8)]), "knobs"),
        (lambda: Config(64, 64, 64, knobs={8: 8}), "knobs"),
        (lambda: load_model(3), "path"),
        (lambda: load_model(MODELS / "sm_90/triton-conv2d.model").save(3), "path"),
        (lambda: load_dataset(["a.csv"]), "paths"),
        (lambda: load_dataset("a.csv", kernel=3), "kernel"),
        (lambda: train("a.csv"), "dataset"),
        (lambda: evaluate("a.csv", "out"), "dataset"),
    ],
)
def test_a_wrong_type_is_named(call, argument):
    with pytest.raises(InputError, match=rf"\b{argument} must be"):
        call()


def test_one_caller_cannot_change_anothers_prediction():
    config, device = predict(GEMM, "mi300x", kernel="iree").config, get_device("mi300x")
    for shared in (config.knobs, device.tflops, device.mma):
        for change in (lambda d: d.update(x=1), lambda d: d.__setitem__("x", 1), lambda d: d.clear()):
            with pytest.raises(TypeError, match="cannot change"):
                change(shared)
    assert pickle.loads(pickle.dumps(config)) == copy.deepcopy(config) == config
    assert json.loads(json.dumps(asdict(config)))["knobs"] == config.knobs | {}


def test_threads_get_the_same_answers():
    problems = [Gemm(m, 2048 + 16 * m, 1024, trans_b=m % 2 == 0) for m in range(1, 600)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda p: rank(p, "h200"), problems)) == [rank(p, "h200") for p in problems]


def test_another_process_agrees_and_loads_no_heavy_library():
    script = (
        "import sys, predictor as p; print(p.predict(p.Gemm(77, 3072, 768), 'h100').config);"
        "print(sorted({'pandas', 'torch', 'triton', 'lightgbm', 'Cython', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert out.splitlines() == [str(predict(Gemm(77, 3072, 768), "h100").config), "[]"]
