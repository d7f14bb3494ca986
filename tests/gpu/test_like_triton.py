"""Triton's own autotuner is the oracle: with all of the list timed, ours must do just what it does."""

import inspect

import pytest
from stand_ins import TILE, Logged, any_tile, meta_tensor, mine, triton
from triton.runtime import Autotuner

from predictor.gpu import autotune, enable

OPERANDS = [meta_tensor(64, 256), meta_tensor(256, 128), 64, 128, 256]
SIDES = (16, 32, 64, 128)


def listed(**options):
    return [triton.Config(dict.fromkeys(TILE, side), **options) for side in SIDES]


def test_it_takes_tritons_arguments_in_tritons_order():
    theirs = list(inspect.signature(triton.autotune).parameters)
    assert list(inspect.signature(autotune).parameters)[: len(theirs)] == theirs


def history(decorator, **options):
    """What happens for each config, in order."""
    events, fake = {side: [] for side in SIDES}, Logged(mine)

    def note(name):
        return lambda args, **kwargs: events[args["BM"]].append((name, args["M"], args["K"], kwargs))

    def do_bench(launch, quantiles):
        launch()
        return [abs(fake.launches[-1]["BM"] - 32) + quantile for quantile in quantiles]

    pruning = {
        "early_config_prune": lambda configs, args, K, **_: [one for one in configs if one.kwargs["BK"] * 4 <= K],
        "perf_model": lambda BM, **_: -BM,
        "top_k": 2,
    }
    hooks = note("before"), note("after")
    by_position = (
        listed(pre_hook=note("config")),
        ["M"],
        pruning,
        None,
        None,
        *hooks,
        None,
        None,
        False,
        do_bench,
        False,
    )
    kernel = decorator(*by_position, **options)(fake)
    results = [kernel[(1,)](*OPERANDS[:-1], K=256) for _ in range(2)]
    timings = {config.kwargs["BM"]: timing for config, timing in kernel.configs_timings.items()}
    return (
        events,
        results,
        timings,
        kernel.best_config.kwargs,
        list(kernel.cache),
        kernel.keys,
        kernel.base_fn,
        kernel.fn is fake,
    )


def test_pruning_hooks_and_timer():
    ours, theirs = history(autotune, top_k=4, device="h100"), history(triton.autotune)
    with enable():
        assert ours == history(triton.autotune) == theirs
    assert [len(events) for events in ours[0].values()] == [0, 6, 3, 0]


def test_untimed_only_the_configs_hook_runs():
    calls, fake = [], Logged(mine)
    kernel = autotune(listed(pre_hook=calls.append), ["M"], pre_hook=pytest.fail, top_k=1, device="h100")(fake)
    assert [kernel[(1,)](*OPERANDS) for _ in range(2)] == [1, 2]
    assert [call["BM"] for call in calls] == [kernel.best_config.kwargs["BM"]] * 2


def test_warmup_compiles_the_survivors():
    pruning = {"early_config_prune": lambda configs, args, **_: configs[1:]}
    fakes = Logged(mine), Logged(mine)
    for decorator, fake in zip((triton.autotune, autotune), fakes):
        assert decorator(listed(), ["M"], pruning)(fake).warmup(*OPERANDS, grid=(1,)) == [1, 2, 3]
    assert fakes[0].compiles == fakes[1].compiles


def test_other_code_can_pin_a_config():
    configs = listed()
    kernel = autotune(configs, ["M"], device="h100")(Logged(mine))
    assert isinstance(kernel, Autotuner)
    assert kernel.configs is configs
    kernel[(1,)](*OPERANDS)
    assert list(kernel.cache.values()) == [kernel.best_config]
    kernel.configs = [pinned := triton.Config(dict.fromkeys(TILE, 7))]
    kernel[(1,)](*OPERANDS)
    assert kernel.best_config is pinned


def test_it_may_be_assigned_to_tritons_name(monkeypatch):
    monkeypatch.setattr(triton, "autotune", autotune)
    assert triton.autotune(listed(), ["M"])(Logged(mine))[(1,)](*OPERANDS) == 1


def test_heuristics_above_and_below():
    fake = Logged(mine)
    below = triton.heuristics({"GROUP_SIZE_M": lambda args: args["BM"] + args["K"]})(fake)
    above = triton.heuristics({"K": lambda args: args["a"].shape[1]})(autotune(listed(), ["K"], device="h100")(below))
    above[(1,)](*OPERANDS[:-1])
    assert fake.launches[0]["GROUP_SIZE_M"] == fake.launches[0]["BM"] + 256


def test_an_empty_list_means_one_default_config():
    fakes = Logged(mine), Logged(mine)
    for decorator, fake in zip((triton.autotune, autotune), fakes):
        decorator([], ["M"])(fake)[(1,)](*OPERANDS, BM=16, BN=16, BK=16)
    assert fakes[0].launches == fakes[1].launches


def test_unusual_names_are_given_by_keyword():
    def fn(a, b, rows, columns, depth, X, Y, Z): ...

    shape, tile, fake = ("rows", "columns", "depth"), ("X", "Y", "Z"), Logged(fn)
    timed = {"top_k": 2, "do_bench": lambda launch: launch() or 1.0, "key": ["rows"]}
    autotune(shape=shape, tile=tile, accept=any_tile, **timed, device="h100")(fake)[(1,)](*OPERANDS)
    assert len(fake.launches) == 3
    with pytest.raises(ValueError, match=r"each of configs must be a triton\.Config, not str"):
        autotune(shape, tile)
