import copy
import logging
from dataclasses import replace
from unittest.mock import Mock
from uuid import uuid4

import pytest
from gpu_support import assert_close, needs_gpu, random, torch

from predictor import Config, Gemm, load_dataset
from predictor.families.vendor import VENDOR
from predictor.gpu.collect.sweep import Job, measure

F = torch.nn.functional
CLASSIC, TMA = Config(32, 64, 64, 4, 3), Config(128, 128, 64, 4, 3, knobs={"tma": 1})


@pytest.fixture(autouse=True)
def anew(caplog):
    caplog.set_level(logging.INFO, "predictor")
    torch.compiler.reset()
    with torch.compiler.config.patch(cache_key_tag=uuid4().hex):
        yield


def always(config, function, warnings):
    from predictor.gpu.inductor.hooks import Compiler

    def choose(site):
        assert not site.obstacle
        return config if site.allows_tma else CLASSIC

    compiler = Compiler(choose, str(config), warnings.append)
    return torch.compile(function, backend=lambda graph, inputs: compiler(graph, inputs, {}))


def network():
    layers = torch.nn.Linear(512, 1032), torch.nn.GELU(), torch.nn.Linear(1032, 512), torch.nn.LayerNorm(512)
    return torch.nn.Sequential(*layers).cuda().half()


def assert_trains_alike(model, compiled, x):
    reference = copy.deepcopy(model).float()
    out, expected = compiled(x), reference(x.float())
    grad = random(*out.shape[:-1], 2, out.shape[-1] // 2).view_as(out)
    assert_close(out, expected)
    pairs = zip(
        torch.autograd.grad(out, list(model.parameters()), grad),
        torch.autograd.grad(expected, list(reference.parameters()), grad.float()),
    )
    for ours, theirs in pairs:
        assert_close(ours, theirs)


@needs_gpu
@pytest.mark.parametrize("config", [CLASSIC, TMA], ids=str)
def test_templates_give_the_right_outputs_and_gradients(config):
    model, warnings = network(), []
    assert_trains_alike(model, always(config, model, warnings), random(4, 50, 512))
    assert not warnings


@needs_gpu
@pytest.mark.parametrize("config", [CLASSIC, TMA], ids=str)
def test_scaled_and_batched_templates_are_right(config):
    def products(x, weight, x_scale, weight_scale, scale, bias, a, b):
        by_row = torch._scaled_mm(x, weight.T, x_scale, weight_scale, out_dtype=torch.bfloat16)
        whole = torch._scaled_mm(x, weight.T, scale, scale, bias, None, torch.bfloat16, True)
        return by_row, whole, torch.baddbmm(bias[:48].half(), a, b, alpha=0.5), torch.bmm(a.mT, a)

    fp8 = (random(rows, 256, dtype=torch.float8_e4m3fn) for rows in (200, 144))
    scales = (random(*shape, dtype=torch.float32).abs() for shape in ((200, 1), (1, 144), ()))
    tensors, warnings = (*fp8, *scales, random(144, dtype=torch.bfloat16), random(3, 40, 72), random(3, 72, 48)), []
    for ours, eager in zip(always(config, products, warnings)(*tensors), products(*tensors)):
        assert_close(ours, eager.double(), 0.008)
    assert not warnings


def conv_network():
    nn = torch.nn
    stem, inner = nn.Conv2d(3, 40, 7, 2, 3), [nn.Conv2d(40, 136, 3, 2, 1), nn.SiLU(), nn.Conv2d(136, 72, 1), nn.SiLU()]
    norm, head = nn.BatchNorm2d(40), [nn.Conv2d(72, 72, 3, 1, 2, 2), nn.Conv2d(72, 6, 3)]
    nn.init.uniform_(norm.running_var, 0.5, 2), nn.init.normal_(norm.running_mean)
    return nn.Sequential(stem, norm, nn.SiLU(), *inner, *head).cuda().half().eval()


@needs_gpu
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize("split_k", [1, 3])
@pytest.mark.parametrize("knobs", [{}, {"tma": 1}, {"tma": 1, "persistent": 1}], ids=str)
def test_conv_templates_give_the_right_outputs_and_gradients(knobs, split_k, layout):
    from predictor.families.tma import described_as
    from predictor.gpu.inductor.hooks import Compiler

    def choose(site):
        loads = described_as(site.problems()[0])
        patch = {"patch_h": 4, "patch_w": 4} if knobs and loads == "patches" else {}
        return Config(64, 64, 32, 4, 3, split_k, knobs | patch if loads else {})

    model, warnings = conv_network().to(memory_format=layout), []
    compiler, x = Compiler(choose, "", warnings.append), random(5, 3, 72, 88).contiguous(memory_format=layout)
    compiled = torch.compile(model, backend=lambda graph, inputs: compiler(graph, inputs, {}))
    with torch.no_grad():
        assert_close(compiled(x), copy.deepcopy(model).float()(x.float()))
    assert_trains_alike(model, compiled, x)
    assert not warnings


@needs_gpu
def test_the_one_line_on_convs_with_a_dynamic_batch_too(caplog):
    model = conv_network().to(memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="tile_predictor")
    for batch in (5, 3, 17):  # the second call makes it dynamic
        assert_trains_alike(model, compiled, random(batch, 3, 72, 88).contiguous(memory_format=torch.channels_last))
    templates = [message for message in caplog.messages if message.startswith("conv") and "template, " in message]
    assert {"over dynamic sizes" in message for message in templates} == {False, True}
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@needs_gpu
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_group_norms_by_strips_give_the_right_outputs_and_gradients(layout, monkeypatch, caplog):
    from predictor.gpu.inductor import group_norms

    monkeypatch.setattr(group_norms, "_by_strips", by_strips := Mock(wraps=group_norms._by_strips))
    layers = torch.nn.Conv2d(64, 96, 3), torch.nn.GroupNorm(8, 96), torch.nn.SiLU(), torch.nn.Conv2d(96, 64, 3)
    model = torch.nn.Sequential(*layers).cuda().half().to(memory_format=layout)
    x = random(5, 64, 72, 88).contiguous(memory_format=layout) + torch.linspace(0, 3, 72).cuda().half()[:, None]
    compiled = torch.compile(model, backend="tile_predictor")
    with torch.no_grad():
        assert_close(compiled(x), copy.deepcopy(model).float()(x.float()))
    assert by_strips.call_count == 1
    assert_trains_alike(model, compiled, x)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@needs_gpu
def test_a_config_that_overflows_shared_memory_falls_back_to_aten():
    model, warnings = network(), []
    too_large = Config(128, 128, 128, 8, 8, knobs={"tma": 1})
    assert_trains_alike(model, always(too_large, model, warnings), random(256, 512))
    assert "since a template failed" in warnings[0]


@needs_gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_the_one_line(mode, caplog):
    model, counters = network(), torch._dynamo.utils.counters["inductor"]
    compiled, timed_before = (
        torch.compile(model, backend="tile_predictor", mode=mode),
        counters["select_algorithm_autotune"],
    )
    for _ in range(3):  # the third is a replay of a CUDA graph
        assert_trains_alike(model, compiled, random(2, 16, 512))
    assert any("template, " in message for message in caplog.messages)
    assert any("a.T @ b" in message for message in caplog.messages)  # from the backward graph
    assert torch._dynamo.utils.counters["inductor"]["select_algorithm_autotune"] == timed_before


@needs_gpu
@pytest.mark.parametrize("width", [1032, 20_000], ids=["whole", "split"])
def test_layers_of_one_row_are_right_as_reductions(width, caplog):
    layers = torch.nn.Linear(1024, width), torch.nn.GELU(), torch.nn.Linear(width, 128), torch.nn.LayerNorm(128)
    model = torch.nn.Sequential(*layers).cuda().half()
    assert_trains_alike(model, torch.compile(model, backend="tile_predictor"), random(1, 1024))
    assert sum(": a reduction: " in message for message in caplog.messages) == 2
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@needs_gpu
def test_one_graph_serves_dynamic_sizes(caplog):
    model = network()
    compiled = torch.compile(model, backend="tile_predictor")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (8, 3, 61):
            torch._dynamo.mark_dynamic(x := random(rows, 512), 0, min=2, max=64)
            assert_trains_alike(model, compiled, x)
    assert any("template, " in message and "over dynamic sizes" in message for message in caplog.messages)


@needs_gpu
def test_top_k_times_and_records(tmp_path):
    model, path = network(), tmp_path / "times.parquet"
    compiled = torch.compile(model, backend="tile_predictor", options={"top_k": 3, "record": path})
    assert_trains_alike(model, compiled, random(32, 512))
    recorded = load_dataset(path)
    assert len(recorded.sweeps) == 5
    assert all(len(sweep.configs) == 3 and 1 < sweep.times_us.min() < 100 for sweep in recorded.sweeps)


@needs_gpu
def test_the_collector_times_templates_and_aten():
    from predictor.gpu.collect.bench import GpuBench

    bench, linear = GpuBench(), Gemm(200, 528, 1040, trans_b=True)
    try:
        for problem in (linear, replace(linear, dtype="fp8_e4m3"), replace(linear, batch=3)):
            configs = [CLASSIC] if problem.batch > 1 else [CLASSIC, TMA]
            result = measure(bench, Job("inductor", problem, configs))
            assert result.configs == [*configs, VENDOR]
            assert all(1 < time_us < 100 for time_us in result.times_us)
    finally:
        bench.close()


@needs_gpu
@pytest.mark.parametrize(("m", "n", "k"), [(16, 1024, 1024), (128, 770, 770), (64, 3072, 768)])
def test_with_tf32_the_error_is_the_default_modes(m, n, k, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    x, weight = (random(rows, k, dtype=torch.float32).abs() for rows in (m, n))
    exact = x.double() @ weight.double().T
    ours, default = (
        torch.compile(lambda x, weight: (x @ weight.T).relu(), backend=backend)(x, weight)
        for backend in ("tile_predictor", "inductor")
    )
    assert (ours - exact).norm() <= 1.01 * (default - exact).norm()
