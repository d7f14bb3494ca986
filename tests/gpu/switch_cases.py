"""Kernels that `enable` takes over, ranked by their IR. The timer replays real timings of a kernel like theirs."""

import json
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch
import triton
from conftest import ROOT
from no_launch import NotLaunched, gemm, gemm_call
from scipy.stats import gmean
from triton.runtime import Autotuner

from predictor import Config, get_device
from predictor.gpu import autotune, enable
from predictor.gpu.autotuning import choosing, timing
from predictor.gpu.autotuning.ranks import may_wait_for_other_ranks
from predictor.gpu.autotuning.store import Store
from predictor.gpu.autotuning.summary import SUMMARY

TILES = ((16, 32), (16, 64), (32, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128))
LISTED = [Config(m, n, 64, 4, stages) for m, n in TILES for stages in (2, 3, 4)]


@pytest.fixture(autouse=True)
def on_an_h200(monkeypatch):
    monkeypatch.setattr(choosing, "device_of", lambda _: get_device("h200"))


class Library:
    """A kernel as someone else declared it, in one process."""

    def __init__(self, dataset, declare=triton.autotune, refuses=lambda meta: False, **options):
        self.dataset, self.jit, self.timed = dataset, NotLaunched(gemm, refuses), []
        configs = [triton.Config(dict(zip("XYZ", one.tile)), one.num_warps, one.num_stages) for one in LISTED]
        self.kernel = declare(configs, ["rows", "columns", "depth"], do_bench=self.do_bench, **options)(self.jit)

    def last(self):
        meta = self.jit.launches[-1]
        return Config(meta["X"], meta["Y"], meta["Z"], meta["num_warps"], meta["num_stages"])

    def efficiency(self, config):
        return np.nan_to_num(self.sweep.efficiency_of(self.dataset.index.get(config, -1)), nan=self.sweep.slowest)

    def do_bench(self, launch, quantiles):
        launch()
        self.timed.append(self.last())
        return [1 / self.efficiency(self.last())] * 3

    def share_of_best(self, sweep):
        self.sweep, (grid, args) = sweep, gemm_call(*sweep.problem.bmnk[1:])
        self.kernel[grid](*args)
        return self.efficiency(self.last()) / max(map(self.efficiency, LISTED))


def test_few_timings_come_near_tritons_picks_and_grow_fewer(small):
    before, counts = Library(small), []  # declared before the switch
    listed = [small.index[config] for config in LISTED]
    sweeps = [sweep for sweep in small.sweeps if np.isin(listed, sweep.configs).all()][:40]
    with enable():
        shares = [(before.share_of_best(sweep), counts.append(len(before.timed)))[0] for sweep in sweeps]
    assert len(shares) == 40 and gmean(shares) > 0.98
    assert counts[-1] - counts[19] < counts[19] < 20 * len(LISTED) / 4


def test_top_k_1_times_and_stores_nothing(small, store):
    with enable(top_k=1):
        library = Library(small)
        shares = list(map(library.share_of_best, small.sweeps[:40]))
    first_listed = [(setattr(library, "sweep", one), library.efficiency(LISTED[0]))[1] for one in small.sweeps[:40]]
    assert gmean(shares) > max(0.85, gmean(first_listed))
    assert (library.timed, store.exists()) == ([], False)


def test_the_decorator_takes_the_same_path(small, monkeypatch, tmp_path):
    decorated = Library(small, autotune)
    shares = list(map(decorated.share_of_best, small.sweeps[:5]))
    monkeypatch.setenv("TILE_PREDICTOR_STORE", str(tmp_path))
    with enable():
        assert list(map((switched := Library(small)).share_of_best, small.sweeps[:5])) == shares
    assert (switched.timed, switched.kernel.cache) == (decorated.timed, decorated.kernel.cache)


def test_libraries_find_what_triton_would_leave_and_the_switch_ends_with_its_block(small):
    class Subclass(Autotuner):
        def run(self, *args, **kwargs):
            self.calls = 1 + getattr(self, "calls", 0)
            return super().run(*args, **kwargs)

    def declare(configs, key, **options):
        return lambda fn: Subclass(fn, fn.arg_names, configs, key, None, None, **options)

    ours, theirs = Library(small, declare), Library(small, declare)
    with enable():
        ours.share_of_best(small.sweeps[0])
        ((key, pick),) = ours.kernel.cache.items()
        assert pick is ours.kernel.best_config
        ours.kernel.cache[key] = pinned = ours.kernel.configs[0]
        ours.share_of_best(small.sweeps[0])
    theirs.share_of_best(small.sweeps[0])
    assert (ours.kernel.best_config, ours.kernel.calls, list(theirs.kernel.cache)) == (pinned, 2, [key])
    assert len(ours.timed) < len(theirs.timed) == len(LISTED)


@pytest.mark.parametrize("top_k", [None, 1, 4])
def test_only_what_survives_the_pruning_and_the_compiler_runs(small, top_k):
    pruning = {"early_config_prune": lambda configs, args, **_: (one for one in configs if one.kwargs["X"] <= 32)}
    library = Library(small, refuses=lambda meta: meta["Y"] == 64, prune_configs_by=pruning)
    with enable(top_k):
        list(map(library.share_of_best, small.sweeps[:6]))
    assert {(meta["X"], meta["Y"]) for meta in library.jit.launches + library.jit.compiles} == {(16, 32)}


def picks_of_a_run(dataset):
    with enable():
        library = Library(dataset)
        return list(map(library.share_of_best, dataset.sweeps[:4])), len(library.timed)


def test_a_second_run_times_nothing_also_from_a_copy_of_the_store(small, store, tmp_path, monkeypatch):
    shares, timed = picks_of_a_run(small)
    monkeypatch.setenv("TILE_PREDICTOR_STORE", str(shutil.copytree(store, tmp_path / "copy")))
    assert timed > 0
    assert picks_of_a_run(small) == (shares, 0)


def test_ranks_agree_though_their_timings_differ(small):
    ranks, all_timing = [Library(small) for _ in range(3)], Barrier(3)

    def run(rank):
        waits = iter([all_timing.wait])
        ranks[rank].efficiency = lambda one: (next(waits, int)(), 1 + (one.num_stages == 2 + rank))[1]
        ranks[rank].share_of_best(small.sweeps[0])

    with enable(top_k=len(LISTED)), ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert len({min(one.kernel.configs_timings, key=one.kernel.configs_timings.get) for one in ranks}) == 3
    assert len({one.last() for one in ranks}) == 1


class Driver:
    """Its timer is the one that takes long."""

    def get_benchmarker(self):
        return lambda launch, quantiles: pytest.fail("Triton's own timer ran")


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", Driver())
    monkeypatch.setattr(timing, "in_turns", lambda runs: [[1.0] * 3])
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()
    assert not vars(triton.runtime.driver.active)


def wrapper(launch, quantiles):
    return triton.runtime.driver.active.get_benchmarker()(launch, quantiles=quantiles)


def after_a_barrier(launch, quantiles):
    torch.distributed.barrier()
    return wrapper(launch, quantiles)


def slowest_of_all_ranks(launch, quantiles):
    torch.distributed.all_reduce(times := torch.tensor(wrapper(launch, quantiles)), torch.distributed.ReduceOp.MAX)
    return times.tolist()


def ten_launches(launch, quantiles):
    return [float(len([launch() for _ in range(10)]))] * 3


@pytest.mark.parametrize("timer", [None, wrapper, after_a_barrier, slowest_of_all_ranks, ten_launches])
def test_only_a_timer_that_may_keep_ranks_in_step_is_left_to_triton(one_rank, timer):
    kernel = triton.autotune([triton.Config({})], [], do_bench=timer)(gemm)
    assert may_wait_for_other_ranks(kernel) == (timer not in (None, wrapper))


def test_ranks_that_may_wait_for_each_other_all_time_the_whole_list(small, monkeypatch):
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    assert picks_of_a_run(small) == picks_of_a_run(small) == ([1] * 4, 4 * len(LISTED))


def changed(text, **fields):
    return json.dumps(json.loads(text) | fields)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "\0" * len(text),
        lambda text: "[]",
        lambda text: text.replace('"time_us": ', '"time_us": -'),
        lambda text: text.replace('"expected": ', '"expected": NaN, "failed": '),
        lambda text: changed(text, sizes=[1]),
        lambda text: changed(text, trials=[{"meta": {"X": None}, "binary": "", "expected": 0}]),
    ],
)
def test_a_damaged_store_is_timed_again_and_mended(small, store, damage):
    first = picks_of_a_run(small)
    for path in store.rglob("*.json"):
        path.write_text(damage(path.read_text()))
    assert picks_of_a_run(small) == first
    assert picks_of_a_run(small)[1] == 0


def test_a_store_cannot_bring_in_a_config_and_a_later_format_is_left_alone(small, store):
    picks_of_a_run(small)
    first, *others = sorted(store.rglob("*.json"))
    first.write_text(later := changed(first.read_text(), format_version=2))
    for path in others:
        path.write_text(changed(path.read_text(), pick={"X": 7, "Y": 7, "Z": 7, "num_warps": 4, "num_stages": 3}))
    assert min(picks_of_a_run(small)[0]) > 0.9
    assert first.read_text() == later


def test_a_stored_sample_of_format_1_opens():
    (outcome,) = Store(ROOT / "tests" / "stored" / "store-1").history()
    assert outcome.pick == min((one for one in outcome.trials if one.time_us), key=lambda one: one.time_us).meta


def test_a_store_that_cannot_be_written_stops_nothing_and_the_log_has_one_summary(small, store, caplog):
    SUMMARY.say()
    caplog.set_level(logging.INFO)
    store.write_text("no folder")
    _, timed = picks_of_a_run(small)
    warning, summary = caplog.messages
    assert "picks are not being stored" in warning
    assert "s saved. Kernels: 1, keys: 4 " in summary and summary.endswith(f" of {4 * len(LISTED)}")
    assert timed > 0


@pytest.mark.parametrize("device", ["mi300x", "a100"])
def test_a_gpu_with_no_model_of_its_own_first_times_the_whole_list(small, device):
    library = Library(small, autotune, device=device)
    assert (library.share_of_best(small.sweeps[0]), set(library.timed)) == (1, set(LISTED))
