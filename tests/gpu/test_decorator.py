"""Which config the decorator picks, and when it times."""

import logging
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from stand_ins import Logged, OutOfResources, Replayed, any_tile, as_triton, autotune, meta_tensor, mine, triton
from triton.tools.tensor_descriptor import TensorDescriptor

from predictor import Config, Gemm, InputError, check, get_device, load_dataset, load_model, rank
from predictor.evaluation.scoring import average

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
    kernel = fake.decorated(key=["N", "K"])
    assert [fake.call(kernel, sweep) for sweep in small.sweeps] == [leaders(sweep, 1)[0] for sweep in small.sweeps]
    assert len(fake.launched) == len(small.sweeps)
    assert caplog.text.count("borrows the triton kernel's, without split-K") == 1


def test_a_list_is_ranked_untimed_and_picks_follow_m(small, caplog):
    fake = Replayed(small)
    kernel = fake.decorated(configs=list(map(as_triton, LISTED)), key=["N", "K"])
    picks = [fake.call(kernel, sweep) for sweep in small.sweeps]
    assert picks == [rank(sweep.problem, "h200", candidates=LISTED)[0].config for sweep in small.sweeps]
    assert len(fake.launched) == len(small.sweeps)
    assert fake.call(kernel, largest(small), m=2).block_m < fake.call(kernel, largest(small), m=8192).block_m
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_borrowed_model_of_winners_does_not_stop_the_timing(small):
    fake, sweep = Replayed(small), largest(small)
    assert rank(sweep.problem, "mi355x")[0].source == "model"
    fake.call(fake.decorated(configs=list(map(as_triton, LISTED)), key=["N", "K"], device="mi355x"), sweep)
    assert len({config for config, _ in fake.launched}) >= 3


def test_a_persistent_kernel_gets_configs_that_fill_a_unit_alone(small):
    """Ours overlaps two programs of 3 stages on a unit. A program that is alone there needs a deeper pipeline."""
    shallow, deep = Config(128, 128, 64, 4, 3), Config(128, 128, 64, 4, 5)
    fake = Replayed(small)
    operands = [meta_tensor(4096, 4096), meta_tensor(4096, 4096).T, 4096, 4096, 4096]
    for grid in ((32 * 32,), (132,)):
        fake.decorated(configs=[as_triton(shallow), as_triton(deep)])[grid](*operands)
    assert [config for config, _ in fake.launched] == [shallow, deep]


def makes_descriptors(a, b, M, N, K, BM, BN, BK):
    triton.language.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])


@pytest.mark.parametrize("grid", [32 * 32, 132])
@pytest.mark.parametrize("fn", [mine, makes_descriptors])
def test_a_kernel_with_descriptors_borrows_the_tma_model(fn, grid, caplog):
    caplog.set_level(logging.INFO)
    listed = [Config(128, n, 64, warps, stages) for n, warps in ((128, 4), (256, 8)) for stages in (2, 3)]
    operands = [meta_tensor(4096, 2048), meta_tensor(3072, 2048)]
    if fn is mine:
        operands = [TensorDescriptor.from_tensor(tensor, [128, 64]) for tensor in operands]
    kernel = autotune(list(map(as_triton, listed)), [], device="h100")(Logged(fn))
    kernel[(grid,)](*operands, 4096, 3072, 2048)
    ours = [replace(config, knobs={"persistent": int(grid == 132)}) for config in listed]
    best = rank(Gemm(4096, 3072, 2048, trans_b=True), "h100", kernel="triton-tma", candidates=ours)[0].config
    assert kernel.best_config == as_triton(best)
    assert "borrows the triton-tma kernel's" in caplog.text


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


def share_of_the_lists_best(dataset, **options):
    shares = []
    for sweep in dataset.sweeps:
        fake = Replayed(dataset)
        pick = fake.call(fake.decorated(configs=list(map(as_triton, LISTED)), **options), sweep)
        shares.append(fake.efficiency(pick) / max(map(fake.efficiency, LISTED)))
    return average(dataset, np.array(shares))


def test_without_a_model_of_its_arch_a_key_calls_for_timing(small):
    """The H200's timings answer, for a device that differs from it only in that it borrows its model."""
    device = replace(get_device("h200"), arch="sm_89")
    untimed = share_of_the_lists_best(small, device=device)
    assert untimed == share_of_the_lists_best(small, device=device, key=["M"], top_k=1)
    assert share_of_the_lists_best(small, device=device, key=["M"]) > max(0.995, untimed)


@pytest.mark.parametrize("configs", [None, list(map(as_triton, LISTED))])
def test_timing_that_was_not_asked_for_serves_nearby_sizes(small, configs):
    fake, sweep = Replayed(small), small.sweeps[0]
    fake.efficiency = lambda config: 1 / (config.num_stages + config.block_m / 1e3 + config.block_n / 1e6)
    kernel = fake.decorated(configs=configs, key=["M", "N", "K"], device="a100")
    picks = {fake.call(kernel, sweep, m) for m in range(130, 256, 16)}
    # Without a list each size has its own leaders, and takes the fastest of those that were timed.
    assert len(picks) == 1 or (configs is None and picks <= {config for config, _ in fake.launched[:6]})
    assert len(fake.launched) == 6 + 8
    fake.call(kernel, sweep, 1000)
    assert len(fake.launched) == 6 + 8 + 6 + 1
    kernel.cache.clear()
    fake.call(kernel, sweep, 1000)
    assert len(fake.launched) == 6 + 8 + 2 * (6 + 1)


@pytest.mark.parametrize("top_k", [1, 2])
def test_a_refused_config_gives_way_to_the_next(small, top_k):
    first, second, *others = leaders(small.sweeps[0], 2 + top_k)
    fake = Replayed(small, refuse=[first, second])
    assert fake.call(fake.decorated(top_k=top_k), small.sweeps[0]) == max(others, key=fake.efficiency)


def test_many_refusals_are_said_once_and_hide_no_other_note(small, caplog):
    fake = Replayed(small, refuse=leaders(small.sweeps[0], 12))
    fake.call(kernel := fake.decorated(), small.sweeps[0])
    assert caplog.text.count("the compiler refused") == 1
    kernel._chooser.say("a later note")
    assert "a later note" in caplog.text


def test_a_remembered_config_that_is_refused_later_gives_way_too(small):
    fake = Replayed(small, refuse=[])
    kernel = fake.decorated()
    fake.refuse.append(fake.call(kernel, small.sweeps[0]))
    assert fake.call(kernel, small.sweeps[0]) == leaders(small.sweeps[0], 2)[1]


def test_on_a_list_the_compiler_has_the_last_word(small):
    over_our_formula, poor = Config(128, 256, 128, 8, 3), Config(16, 16, 16, 2, 2)
    assert not all(one.passed for one in check(largest(small).problem, over_our_formula, "h200"))
    configs = [as_triton(poor, GROUP_SIZE_M=4, ACT="relu"), as_triton(over_our_formula, GROUP_SIZE_M=8, ACT="relu")]
    for refuse, expected in (([], over_our_formula), ([over_our_formula], poor)):
        fake = Replayed(small, refuse)
        assert fake.call(fake.decorated(configs=configs), largest(small)) == expected
    fake = Replayed(small, [poor, over_our_formula])
    with pytest.raises(triton.runtime.errors.OutOfResources):
        fake.call(fake.decorated(configs=configs), largest(small))


@pytest.mark.parametrize(("share_of_formula", "runs_oversized"), [(1, False), (0.8, True)])
def test_a_refusal_shows_which_other_configs_are_worth_a_compile(share_of_formula, runs_oversized):
    class Needy(Logged):
        def run(self, *args, BM, BN, BK, num_stages, **_):
            self.launches.append(needs := share_of_formula * 2 * (BM + BN) * BK * num_stages)
            if needs > 232_448:
                raise OutOfResources(needs, 232_448, "shared memory")

    fake, configs = Needy(mine), [Config(64, 256, 128, 4, 4), Config(128, 128, 128, 4, 4), Config(16, 16, 16, 2, 2)]
    kernel = autotune([as_triton(config) for config in configs], ["M"], device="h100")(fake)
    for m, n in ((64, 32768), (196, 4672), (647, 4672), (1559, 4672)):  # the first suits the flat tile
        kernel[(1000,)](meta_tensor(m, 4544), meta_tensor(n, 4544).T, m, n, 4544)
    assert sum(needs > 232_448 for needs in fake.launches) == 1
    assert (kernel.best_config.kwargs["BM"] == 128) == runs_oversized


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
    config = fake.call(fake.decorated(model=model), small.sweeps[3])
    assert fake.launched[-1][1] in (1, 8)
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


def test_processes_that_share_a_recording_lose_no_row(small, small_file, tmp_path):
    path, variables = tmp_path / "shared.parquet", os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests:{ROOT}/tests/gpu"}
    runs = [subprocess.Popen([sys.executable, "-c", RECORDER, small_file, path, part], env=variables) for part in "012"]
    assert [run.wait() for run in runs] == [0] * 3
    assert np.isfinite(pd.read_parquet(path).time_us).sum() == 2 * len(small.sweeps)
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
