"""The hooks, the choice, the options and the fallbacks."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import no_gpu
import pytest
import torch
import torch.nn.functional as F
import triton
from backend_support import CLASSIC, FP8, OURS, PLAIN, TMA, always, assert_close, random, scaled, sites_of
from conftest import DATA
from no_gpu import compiled, empty
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch._subclasses import FakeTensorMode
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from predictor import Gemm, InputError, load_dataset, rank, train
from predictor.families.vendor import VENDOR
from predictor.gpu.inductor import gemms, hooks, say_once
from predictor.gpu.runtime import device_of


@pytest.fixture(autouse=True)
def listening(caplog):
    caplog.set_level(logging.INFO, "predictor")
    say_once.cache_clear()


@pytest.fixture(scope="module")
def linear_layers():
    dataset = load_dataset(DATA / "h100-inductor-gemm.parquet")
    return dataset.subset(s for s in dataset.sweeps if s.problem.signature[1:4] == ("f16", "a @ b.T", ""))


@pytest.fixture(scope="module")
def model(linear_layers):
    return train(linear_layers, quick=True)


def scaled_reference(x, weight, x_scale, weight_scale):
    return x @ weight.T * x_scale * weight_scale


X8, W8 = random(70, 96, dtype=FP8), random(48, 96, dtype=FP8)
OPS = {
    "linear": (lambda x, w, b: F.linear(x, w, b).relu(), random(70, 88), random(48, 88), random(48)),
    "a slice of a.T": (lambda a, b: a.narrow(1, 8, 64).T @ b, random(96, 80), random(96, 48)),
    "addmm": (lambda c, a, b: c.addmm(a, b, beta=2, alpha=3), random(70, 1), random(70, 64), random(64, 48)),
    "three dimensions": (
        lambda x, w, v: F.linear(x, w).relu() * v,
        random(2, 35, 64),
        random(48, 64),
        random(2, 35, 48),
    ),
    "one row": (F.linear, random(1, 64), random(48, 64), random(48)),
    "tensor scales": (scaled, X8, W8, torch.tensor(2.0), torch.tensor(0.25)),
    "row scales": (scaled, X8, W8, random(70, 1, dtype=torch.float32), random(1, 48, dtype=torch.float32)),
    "bmm": (torch.bmm, random(3, 40, 72), random(3, 72, 48)),
    "baddbmm": (torch.baddbmm, random(3, 1, 48), random(3, 40, 72), random(3, 72, 48)),
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("config", [CLASSIC, TMA], ids=["classic", "tma"])
def test_each_op_becomes_one_template_with_our_tile(name, config):
    function, *tensors = OPS[name]
    if config == TMA and "bmm" in name:
        assert not sites_of(function, *tensors)[0].allows_tma
        return
    made = compiled(always(config, sites := []), function, *tensors)
    assert sites[0].allows_tma == ("bmm" not in name)
    assert made.launches == ["template"]
    assert ("make_tensor_descriptor" in made.source) == (config == TMA)
    assert re.findall(r"BLOCK_[MNK] : tl.constexpr = (\d+)", made.source) == list(map(str, config.tile))
    assert re.findall(r"num_stages=(\d),\s+num_warps=(\d)", made.source) == [("3", "4")]
    if triton.knobs.runtime.interpret:
        expected = (scaled_reference if function is scaled else function)(*(one.float() for one in tensors))
        assert_close(made.call(*tensors)[0], expected)


def without_hashes(source):
    return re.sub(r"#.*", "", source)


def test_what_is_left_to_aten_is_compiled_as_without_us():
    def block(x, w, b, image, filters):
        return F.linear(F.gelu(F.linear(x, w, b)), w.T) + 1, F.linear(x, w, b), F.conv2d(image, filters)

    def total(*tensors):
        return sum(one.sum() for one in block(*tensors))

    tensors = empty(200, 256), empty(512, 256), empty(512), empty(2, 64, 8, 8), empty(64, 64, 1, 1)
    ours, plain = compiled(always(VENDOR), total, *tensors), compiled(PLAIN, total, *tensors)
    assert without_hashes(ours.source) == without_hashes(plain.source)
    assert "convolution" in ours.launches


def test_other_compiles_are_untouched():
    tensors, before = (empty(64, 128), empty(128, 192)), torch._inductor.config.get_config_copy()
    assert compiled(always(CLASSIC), torch.mm, *tensors).launches == ["template"]
    assert compiled(PLAIN, torch.mm, *tensors).launches == ["mm"]
    assert torch._inductor.config.get_config_copy() == before
    assert torch.compiler.config.cache_key_tag == ""


def test_a_tma_template_gets_scratch_memory_in_any_thread():
    scratch, tensors = [], (random(64, 128), random(128, 192))

    def launch(*_, stream):
        with FakeTensorMode():
            scratch.append(_allocation._allocator.get()(256, 128, stream))

    made = compiled(always(TMA), torch.mm, *tensors, load=lambda *_: SimpleNamespace(run=launch))
    with ThreadPoolExecutor() as pool:
        pool.submit(made.call, *tensors).result()
    assert [(one.nbytes, one.device.type) for one in scratch] == [(256, "cuda")]


def test_a_dynamic_size_gets_no_guard_and_no_tma():
    x, weight = random(40, 64), random(48, 64)
    made = compiled(always(CLASSIC, sites := []), F.linear, x, weight, dynamic=[(0, 0)])
    assert (made.launches, sites[0].allows_tma) == (["template"], False)
    assert [problem.m for problem in sites[0].problems()] == [40, 2, 4096]
    plain = compiled(PLAIN, F.linear, x, weight, dynamic=[(0, 0)])
    # Inductor holds any Triton kernel's offsets to 32 bits.
    assert len([guard for guard in made.guards if "2147483647" not in str(guard.expr)]) == len(plain.guards)


def test_a_dynamic_k_is_masked_and_taken_to_be_odd():
    a, b = empty(64, 48), empty(64, 80)
    made = compiled(always(CLASSIC, sites := []), lambda a, b: a.T @ b, a, b, dynamic=[(0, 0), (1, 0)])
    assert "EVEN_K : tl.constexpr = False" in made.source
    assert [problem.k for problem in sites[0].problems()] == [65, 3, 4097]


@pytest.mark.parametrize(
    ("function", "tensors", "why"),
    [
        (lambda c, a, b: c.baddbmm(a, b, beta=0), [empty(2, 64, 64)] * 3, "NaN"),
        (lambda a, b: a.narrow(1, 1, 64) @ b, [empty(64, 80), empty(64, 64)], "not aligned"),
        (torch.mm, [empty(64, 64, dtype=torch.float64)] * 2, "no template"),
        (torch.bmm, [empty(70000, 16, 16)] * 2, "65,535"),
    ],
)
def test_what_no_template_may_run(function, tensors, why):
    assert why in sites_of(function, *(tensor.clone() for tensor in tensors))[0].obstacle


def test_a_refused_config_falls_back_to_aten(caplog, monkeypatch):
    def refuse(text):
        if "K = 128" in text:
            raise OutOfResources(300_000, 232_448, "shared memory")

    def load(name, source):
        refuse(source)
        return no_gpu.Kernel(name, source)

    caller = torch._inductor.select_algorithm.TritonTemplateCaller
    chain, tensors = lambda x, w, v: x @ w @ v, (empty(32, 64), empty(64, 128), empty(128, 48))
    monkeypatch.setattr(caller, "precompile", lambda choice: refuse(f"K = {choice.input_nodes[0].get_size()[1]}"))
    assert compiled(always(CLASSIC), chain, *tensors, load=load).launches == ["template", "mm"]
    assert "ATen runs mm 32x48x128 bfloat16 a @ b, since a template failed" in caplog.text

    monkeypatch.setattr(caller, "precompile", lambda _: None)  # so only its epilogue can have been too much
    assert compiled(always(CLASSIC), chain, *tensors, load=load).launches == ["mm", "mm"]


def test_a_scheduling_hook_that_no_longer_fits_gives_plain_inductor(caplog, monkeypatch):
    monkeypatch.setattr(hooks._Attempt, "_triton_kernel_kwargs", lambda self: None)
    assert compiled(always(VENDOR), lambda x, w: (x @ w).sin(), empty(32, 64), empty(64, 64)).launches == [
        "mm",
        "other",
    ]
    assert "our hooks failed" in caplog.text


def test_a_hook_that_no_longer_fits_gives_plain_inductor_and_one_line(caplog, monkeypatch):
    monkeypatch.setattr(gemms, "DictKernelTemplateParams", None)
    assert compiled(always(CLASSIC), lambda x, w: x @ w @ w, empty(32, 64), empty(64, 64)).launches == ["mm", "mm"]
    assert len(caplog.records) == 1
    assert "our hooks failed on PyTorch" in caplog.text


def test_a_cpu_gets_plain_inductor_and_one_line(caplog):
    x = random(8, 8, dtype=torch.float32)
    for function in (lambda a: a @ a, lambda a: a.T @ a):
        assert_close(torch.compile(function, backend="tile_predictor")(x), function(x))
    assert caplog.messages == ["tile_predictor: compiling with plain Inductor: a graph has no input on a GPU"]


def test_an_arch_without_a_model_gets_plain_inductor_and_one_line(caplog, monkeypatch):
    for name, value in {"name": "NVIDIA A100-SXM4-80GB", "major": 8, "multi_processor_count": 108}.items():
        monkeypatch.setattr(no_gpu.GPU, name, value)
    device_of.cache_clear()
    try:
        assert compiled(OURS, F.linear, empty(16, 1024), empty(1024, 1024)).launches == ["mm"]
    finally:
        device_of.cache_clear()
    assert len(caplog.messages) == 1
    assert "plain Inductor: there is no inductor model of sm_80" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topk": 3}, "did you mean 'top_k'"),
        ({"top_k": 0}, "top_k must be from 1"),
        ({"record": "times.parquet"}, "needs top_k above 1"),
        ({"model": DATA.parents[1] / "models/sm_90/triton-gemm.model"}, "timings of the kernel inductor"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        compiled(OURS, torch.mm, empty(8, 8), empty(8, 8), options=options)


def test_the_model_chooses_and_the_log_says_why(model, caplog):
    def layers(small, large, weight, other):
        return (F.linear(small, weight).relu() @ weight).sum() + F.linear(large, other).sum()

    tensors = empty(8, 1024), empty(8192, 4096), empty(1024, 1024), empty(4096, 4096)
    made = compiled(OURS, layers, *tensors, options={"model": model, "fx_graph_cache": False})
    assert [one for one in made.launches if one != "other"].count("template") == 1
    small, unseen, large = caplog.messages
    leaders = rank(Gemm(8, 1024, 1024, trans_b=True), "h100", model=model)
    pick = next(one.config for one in leaders if one.config != VENDOR)
    assert small.endswith(" of ATen's time, with a kernel saved by fusing")
    assert small.startswith(f"mm 8x1024x1024 bfloat16 a @ b.T: the classic template, {pick}: ")
    assert re.fullmatch(
        r"mm 8192x4096x4096 .*: ATen: the best template is predicted to take 1\.\d\d of ATen's time", large
    )
    assert unseen == "mm 8x1024x1024 bfloat16 a @ b: ATen: the model never saw layout a @ b"


def test_a_small_tile_is_not_chosen_for_a_size_that_may_grow(model, caplog):
    tensors = empty(8, 1024), empty(1024, 1024)
    with fresh_cache():
        assert compiled(OURS, F.linear, *tensors, dynamic=[(0, 0)], options={"model": model}).launches == ["mm"]
    assert "over dynamic sizes from 2x1024x1024 bf16 a @ b.T to 4096x1024x1024" in caplog.text


def test_the_caches_stay_on_and_never_replay_another_models_pick(model):
    def hits(**options):
        before = counters["inductor"]["fxgraph_cache_hit"]
        compiled(OURS, F.linear, empty(8, 1024), empty(1024, 1024), options=options)
        return counters["inductor"]["fxgraph_cache_hit"] - before

    other = replace(model, trees=model.trees._replace(values=model.trees.values / 2))
    with fresh_cache():
        assert [hits(model=model), hits(model=replace(model)), hits(model=other)] == [0, 1, 0]
        assert compiled(PLAIN, F.linear, empty(8, 1024), empty(1024, 1024)).launches == ["mm"]


def test_top_k_keeps_the_fastest_and_records_all(model, linear_layers, tmp_path, monkeypatch, caplog):
    """The timer replays real timings."""
    sweep = next(one for one in linear_layers.sweeps if one.problem.bmnk[:2] == (1, 16))
    times_us = {linear_layers.configs[index]: time for index, time in zip(sweep.configs, sweep.times_us)}
    asked = []

    def replay(_, configs):
        asked.append(configs)
        return [times_us[config] for config in configs]

    monkeypatch.setattr(gemms.GemmLowering, "_time_us", replay)
    (_, m, n, k), path = sweep.problem.bmnk, tmp_path / "times.parquet"
    options, tensors = {"model": model, "top_k": 4, "record": path}, (empty(m, k), empty(n, k), empty(n, k))
    compiled(OURS, lambda x, w, v: (F.linear(x, w) * F.linear(x, v)).sum(), *tensors, options=options)
    (configs,) = asked
    best = min(configs, key=times_us.__getitem__)
    assert all(("ATen: " if best == VENDOR else f"{best}: ") in message for message in caplog.messages)
    recorded = load_dataset(path)
    assert (recorded.metadata.kernel, len(configs), set(recorded.configs)) == ("inductor", 4, set(configs))


def test_top_k_times_with_our_timer(model, linear_layers, tmp_path, monkeypatch):
    """On a slow CPU, Inductor's own timer gave 15 µs for kernels of 7 µs."""
    sweep = next(one for one in linear_layers.sweeps if one.problem.bmnk[:2] == (1, 16))
    times_us = sorted(sweep.times_us)[:3]
    replayed_ms = (time_us / 1000 for time_us in times_us)
    monkeypatch.setattr("predictor.gpu.inductor.gemms.in_turns", lambda launches: [[next(replayed_ms)]])
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        "torch._inductor.select_algorithm.rand_strided",
        lambda size, stride, dtype, **_: torch.empty_strided(size, stride, dtype=dtype),
    )
    (_, m, n, k), path = sweep.problem.bmnk, tmp_path / "times.parquet"
    compiled(OURS, F.linear, empty(m, k), empty(n, k), options={"model": model, "top_k": 3, "record": path})
    (recorded,) = load_dataset(path).sweeps
    assert sorted(recorded.times_us) == pytest.approx(times_us)
