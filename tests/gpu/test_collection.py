import multiprocessing
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from conftest import DATA, ROOT
from replay import Replay

from predictor import InputError, rank
from predictor.data.storage import load_dataset
from predictor.families.mixes import MIXES, mix
from predictor.gpu.collect.collect import collect
from predictor.gpu.collect.runners import Cluster, Local
from predictor.gpu.collect.sweep import measure, plan


def problems(dataset, count):
    return [sweep.problem for sweep in dataset.sweeps[:count]]


def assert_replayed(path, source, count):
    collected = load_dataset(path)
    originals = {(sweep.device, sweep.problem): sweep for sweep in source.sweeps[:count]}
    assert {(sweep.device, sweep.problem) for sweep in collected.sweeps} == set(originals)
    assert collected.merged_rows == 0
    for sweep in collected.sweeps:
        original = originals[sweep.device, sweep.problem]
        expected = dict(zip((source.configs[index] for index in original.configs), original.times_us))
        assert {collected.configs[index] for index in sweep.configs} == set(plan(sweep.problem, sweep.device).configs)
        assert sweep.notes.vendor_time_us == original.notes.vendor_time_us
        np.testing.assert_array_equal(
            sweep.times_us, [expected.get(collected.configs[i], np.nan) for i in sweep.configs]
        )
    assert [file.name for file in path.parent.glob(f"{path.name}*")] == [path.name]


@pytest.mark.parametrize("name", ["h100-gemm-repeat", "h100-conv2d-repeat"])
def test_the_plan_covers_the_space_that_was_measured(name):
    dataset, overlaps = load_dataset(DATA / f"{name}.parquet"), []
    for sweep in dataset.sweeps[::10]:
        planned = set(plan(sweep.problem, sweep.device).configs)
        measured = {dataset.configs[index] for index in sweep.configs[sweep.in_space]}
        overlaps.append(len(planned & measured) / len(measured))
        assert dataset.configs[sweep.best] in planned or dataset.configs[sweep.best] not in measured
    assert np.mean(overlaps) > 0.9  # the rest: another sample of the hopeless, and the register probes


def test_leaders_are_timed_again(small, small_file):
    bench, sweep = Replay(small_file)(None), small.sweeps[0]
    result = measure(bench, plan(sweep.problem, bench.device))
    everything, contenders, *finals = bench.requests
    assert len(everything) == len(result.configs) > len(contenders)
    assert 3 * 64 >= len(finals[0]) > len(finals[1]) == 3 * (12 + 1)
    assert set(finals[1]) == {*np.argsort(result.times_us)[:12], len(result.configs)}  # the last is the vendor


def _collect_until_killed(wanted, out, replay):
    collect(wanted, out, Local(make_bench=replay))


def test_a_killed_run_resumes_with_nothing_lost_or_doubled(small, small_file, tmp_path):
    out, replay = tmp_path / "out.parquet", Replay(small_file, 4, tmp_path / "killed")
    child = multiprocessing.get_context("spawn").Process(
        target=_collect_until_killed, args=(problems(small, 8), out, replay)
    )
    child.start()
    child.join()
    assert child.exitcode == -9
    runner = Local(make_bench=replay)
    collect(problems(small, 8) * 2, out, runner)
    assert len(runner.bench.requests) == 4 * 4
    assert_replayed(out, small, 8)


def test_a_spent_budget_starts_nothing_and_other_files_are_safe(small, small_file, tmp_path):
    runner = Local(make_bench=Replay(small_file))
    collect(problems(small, 3), tmp_path / "out.parquet", runner, budget_s=1e-9)
    assert not runner.bench.requests
    with pytest.raises(InputError, match="holds other data"):
        collect(problems(small, 3), small_file, runner)


def test_a_shortlist_with_some_exploration(small):
    sweep = small.sweeps[0]
    configs = plan(sweep.problem, sweep.device, shortlist=16).configs
    assert configs[:16] == [pick.config for pick in rank(sweep.problem, sweep.device, top=16)]
    assert len(set(configs)) == 24


@pytest.mark.slow
def test_a_cluster_outlives_a_killed_worker(small, small_file, tmp_path):
    import dask
    import distributed

    replay = Replay(small_file, 5, tmp_path / "killed")
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # how long it may try to reach the dead one
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        closing(Cluster(cluster.scheduler_address, make_bench=replay)) as runner,
    ):
        collect(problems(small, 12), tmp_path / "out.parquet", runner)
    assert replay.tombstone.exists()
    assert_replayed(tmp_path / "out.parquet", small, 12)


@pytest.mark.slow
def test_a_cluster_whose_workers_all_die_ends_and_keeps_what_it_has(small, small_file, tmp_path, monkeypatch):
    import distributed

    monkeypatch.setattr("predictor.gpu.collect.runners.WORKERLESS_S", 1)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        flags = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        with subprocess.Popen([*command, *flags], env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}) as worker:
            try:
                cluster.wait_for_workers(1, timeout=60)
                runner = Cluster(cluster.scheduler_address, make_bench=Replay(small_file, 5, tmp_path / "killed"))
                with closing(runner), pytest.raises(InputError, match=r"workers have died.*same command resumes"):
                    collect(problems(small, 8), tmp_path / "out.parquet", runner)
            finally:
                worker.kill()
    assert 0 < len(load_dataset(tmp_path / "out.parquet").sweeps) < 8


@pytest.mark.parametrize("name", MIXES)
def test_mixes_are_repeatable_and_of_their_kind(name):
    assert mix(name, 50) == mix(name, 80)[:50] != mix(name, 50, seed=1)
    assert {bool(problem.signature.unaligned) for problem in mix(name, 50)} == {name.endswith("unaligned")}
