"""Which config the decorator picks, and when it times."""

import logging
import os
import subprocess
import sys
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from stand_ins import Logged, Replayed, any_tile, as_triton, autotune, meta_tensor, triton

from predictor import Config, InputError, check, load_dataset, load_model, rank

SMALL, LARGE = Config(16, 64, 64, 4, 3), Config(128, 256, 64, 8, 3)
TILES = ((16, 32), (16, 64), (32, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128))
LISTED = [LARGE, *(Config(m, n, 64, 4, stages) for m, n in TILES for stages in (3, 4))]


def leaders(sweep, top):
    return [pick.config for pick in rank(sweep.problem, "h200", top=top, split_k=False)]


def largest(dataset):
    return max(dataset.sweeps, key=lambda sweep: (min(sweep.problem.bmnk[1:]), sweep.times_us.min()))


def test_it_borrows_without_split_k_and_says_each_thing_once(small, caplog):
    caplog.set_level(logging.INFO)
    fake = Replayed(small)
    kernel = fake.decorated(key=["N", "K"], top_k=1)
    assert [fake.call(kernel, sweep) for sweep in small.sweeps] == [leaders(sweep, 1)[0] for sweep in small.sweeps]
    assert len(fake.launched) == len(small.sweeps)
    assert caplog.text.count("borrows the triton kernel's, without split-K") == 1


def test_a_gemm_model_ranks_a_list_and_picks_follow_m(small, small_model, caplog):
    fake = Replayed(small)
    kernel = fake.decorated(configs=list(map(as_triton, LISTED)), key=["N", "K"], model=small_model, top_k=1)
    picks = [fake.call(kernel, sweep) for sweep in small.sweeps]
    assert picks == [
        rank(sweep.problem, "h200", model=small_model, candidates=LISTED)[0].config for sweep in small.sweeps
    ]
    assert len(fake.launched) == len(small.sweeps)
    assert fake.call(kernel, largest(small), m=2).block_m < fake.call(kernel, largest(small), m=8192).block_m
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def makes_descriptors(a, b, M, N, K, BM, BN, BK):
    triton.language.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])


def test_without_a_list_no_pipeline_of_ours_is_lent(caplog):
    caplog.set_level(logging.INFO)
    fake = Logged(makes_descriptors)
    kernel = autotune(accept=any_tile, device="h100")(fake)
    for k, lender in ((4096, "triton-tma"), (4099, "triton")):  # descriptors cannot run the second
        kernel[(1,)](meta_tensor(8192, k), meta_tensor(2048, k), 8192, 2048, k)
        assert f"borrows the {lender} kernel's" in caplog.messages[-1]
        assert fake.launches[-1].keys() == {"BM", "BN", "BK", "num_warps", "num_stages", "num_ctas"}


def test_a_budget_bounds_the_compiles(small):
    fake = Replayed(small)
    kernel = fake.decorated(max_configs=3, top_k=2)
    for sweep in small.sweeps:
        fake.call(kernel, sweep)
    assert len(set(fake.launched)) == 3


def test_top_k_keeps_the_fastest_and_remembers_it(small):
    for sweep in small.sweeps[:10]:
        fake = Replayed(small)
        kernel = fake.decorated(top_k=4)
        assert fake.call(kernel, sweep) == fake.call(kernel, sweep) == max(leaders(sweep, 4), key=fake.efficiency)
        assert len(fake.launched) == 4 + 2


@pytest.mark.parametrize("device", ["h200", "a100", "mi355x"])
def test_a_borrowed_pick_is_timed_against_its_rivals_unless_that_is_forbidden(small, device):
    fake, sweep = Replayed(small), largest(small)
    fake.efficiency = lambda config: 1 / (config.num_stages + config.block_m / 1e3 + config.block_n / 1e6)
    untimed = fake.call(fake.decorated(device=device, top_k=1), sweep)
    assert len(fake.launched) == 1
    pick = fake.call(kernel := fake.decorated(device=device), sweep)
    assert fake.efficiency(pick) == max(fake.efficiency(config) for config, _ in fake.launched)
    assert untimed in map(itemgetter(0), fake.launched[1:])
    assert len(kernel.configs_timings) > 2


def test_a_kernel_that_cannot_be_read_has_its_whole_list_timed_and_then_ever_less(small):
    fake, counts, shares = Replayed(small), [], []
    kernel = fake.decorated(configs=list(map(as_triton, LISTED)), key=["M", "N", "K"])
    for sweep in small.sweeps[:60]:
        shares.append(fake.efficiency(fake.call(kernel, sweep)) / max(map(fake.efficiency, LISTED)))
        counts.append(len(kernel.configs_timings))
    assert (counts[0], shares[0]) == (len(LISTED), 1)
    assert np.mean(counts[30:]) < len(LISTED) / 2
    assert np.nanmean(shares) > 0.98


@pytest.mark.parametrize("top_k", [1, 2])
def test_a_refused_config_gives_way_to_the_next(small, top_k):
    first, second, *others = leaders(small.sweeps[0], 2 + top_k)
    fake = Replayed(small, refuse=[first, second])
    assert fake.call(fake.decorated(top_k=top_k), small.sweeps[0]) == max(others, key=fake.efficiency)


def test_a_remembered_config_that_is_refused_later_gives_way_too(small):
    fake = Replayed(small, refuse=[])
    kernel = fake.decorated(top_k=1)
    fake.refuse.append(fake.call(kernel, small.sweeps[0]))
    assert fake.call(kernel, small.sweeps[0]) == leaders(small.sweeps[0], 2)[1]


@pytest.mark.parametrize("top_k", [None, 1])
def test_on_a_list_the_compiler_has_the_last_word(small, small_model, top_k):
    over_our_formula, poor = Config(128, 256, 128, 8, 3), Config(16, 16, 16, 2, 2)
    assert not all(one.passed for one in check(largest(small).problem, over_our_formula, "h200"))
    configs = [as_triton(poor, GROUP_SIZE_M=4, ACT="relu"), as_triton(over_our_formula, GROUP_SIZE_M=8, ACT="relu")]
    for refuse, expected in (([], over_our_formula), ([over_our_formula], poor)):
        fake = Replayed(small, refuse)
        fake.efficiency = {poor: 0.1, over_our_formula: 1}.get
        assert fake.call(fake.decorated(configs=configs, model=small_model, top_k=top_k), largest(small)) == expected
    fake = Replayed(small, [poor, over_our_formula])
    with pytest.raises(triton.runtime.errors.OutOfResources):
        fake.call(fake.decorated(configs=configs, top_k=top_k), largest(small))


def test_a_recording_trains_a_model_of_its_own(small, cli, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    fake, data, model = Replayed(small), tmp_path / "mine.parquet", tmp_path / "mine.model"
    kernel = fake.decorated(top_k=6, knobs={"GROUP_SIZE_M": (8, 1)}, record=data)
    for sweep in small.sweeps[:30]:
        fake.call(kernel, sweep)
    assert [len(sweep.configs) for sweep in load_dataset(data).sweeps] == [12] * 30
    cli("train {} --quick --out {}", data, model)
    assert (load_model(model).header.kernel, list(load_model(model).configs[0].knobs)) == ("mine", ["GROUP_SIZE_M"])
    caplog.clear()
    fake.launched.clear()
    config = fake.call(fake.decorated(model=model), small.sweeps[3])
    assert fake.launched in ([(config, 1)], [(config, 8)])
    assert all(one.passed for one in check(small.sweeps[3].problem, config, "h200"))
    assert "borrows" not in caplog.text


RECORDER = """
import sys
from stand_ins import Replayed
from predictor import load_dataset

dataset = load_dataset(sys.argv[1])
fake = Replayed(dataset)
kernel = fake.decorated(top_k=2, record=sys.argv[2])
for sweep in dataset.sweeps[int(sys.argv[3]) :: 3]:
    fake.call(kernel, sweep)
"""


@pytest.mark.slow
def test_processes_that_share_a_recording_lose_no_row(small, small_file, tmp_path):
    path, variables = tmp_path / "shared.parquet", os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests:{ROOT}/tests/gpu"}
    runs = [subprocess.Popen([sys.executable, "-c", RECORDER, small_file, path, part], env=variables) for part in "012"]
    assert [run.wait() for run in runs] == [0] * 3
    assert len(pd.read_parquet(path)) == 2 * len(small.sweeps)
    assert not path.with_name("shared.parquet.journal").exists()


@pytest.mark.parametrize("content", [b"no dataset", "of another kernel", "no folder"])
def test_a_recording_that_fails_stops_no_launch_and_harms_no_file(small, small_file, tmp_path, caplog, content):
    path = tmp_path / "taken.parquet"
    path.write_bytes(before := content if isinstance(content, bytes) else small_file.read_bytes())
    fake = Replayed(small)
    kernel = fake.decorated(top_k=2, record=path / "x.parquet" if content == "no folder" else path)
    assert all(fake.call(kernel, sweep) in leaders(sweep, 2) for sweep in small.sweeps[:3])
    assert caplog.text.count("timings are not being recorded") == 1
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": ("BLOCK_M", "BN", "BK")}, "mine has no argument BLOCK_M"),
        ({"shape": ("M", "N")}, "each name three"),
        ({"record": "x.parquet"}, "record needs top_k"),
        ({"accept": 3}, "accept must be a function"),
        ({"knobs": {"GROUP_SIZE_M": []}}, "no value"),
        ({"configs": [as_triton(SMALL)], "knobs": {"GROUP_SIZE_M": [8]}}, "not both"),
        ({"prune_configs_by": {"early_config_prune": print}}, "needs configs"),
    ],
)
def test_bad_options_fail_at_decoration(options, message):
    with pytest.raises(InputError, match=message):
        Replayed(None).decorated(**options)
