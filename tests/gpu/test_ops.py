import logging
from dataclasses import replace
from functools import partial

import pytest
from gpu_support import PLACE, assert_close, needs_gpu, random, torch
from hypothesis import given, settings
from hypothesis import strategies as st

from predictor import Config, InputError, load_model
from predictor.gpu import conv2d, matmul
from predictor.gpu.kernels.launch import rounded_to_tf32
from predictor.model.finding import shipped_models

F = torch.nn.functional
KERNELS = ["auto", "triton", "triton-tma", "vendor"]
SPLIT = Config(16, 32, 16, 4, 3, split_k=3)
OPERANDS = {
    "plain": lambda: (random(33, 70), random(70, 50)),
    "linear": lambda: (random(1, 96), random(48, 96).T),
    "a vector": lambda: (random(96), random(48, 96).T),
    "both transposed": lambda: (random(70, 33).T, random(50, 70).T),
    "batched": lambda: (random(3, 40, 17).mT, random(3, 40, 24)),
    "batch of rows": lambda: (random(2, 3, 5, 40), random(40, 24)),
    "transposed batch of rows": lambda: (random(3, 40, 17).mT, random(40, 24)),
    "one a for all": lambda: (random(5, 40), random(3, 40, 24)),
    "batches that broadcast": lambda: (random(2, 1, 5, 40), random(3, 40, 24)),
    "odd strides": lambda: (random(20, 90)[1:, ::2], random(50, 40)[5:, 3:]),
    "broadcast": lambda: (random(1, 32).expand(8, 32), random(32, 1)),
    "one element": lambda: (random(1, 1), random(1, 1)),
    "no depth": lambda: (random(4, 0), random(0, 5)),
    "no rows": lambda: (random(0, 8), random(8, 8)),
}


def tma(*numbers, **knobs):
    return {"kernel": "triton-tma", "config": Config(*numbers, knobs=knobs)}


def assert_same_gradients(ours, reference, inputs, tolerance=0.004):
    """Of the output too. The reference runs in float64."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    out, expected = ours(*inputs), reference(*exact)
    grad = random(*out.shape, dtype=out.dtype)
    assert_close(out, expected, tolerance)
    for actual, wanted in zip(
        torch.autograd.grad(out, inputs, grad), torch.autograd.grad(expected, exact, grad.double())
    ):
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("kernel", ["auto", "triton"])
@pytest.mark.parametrize("name", OPERANDS)
def test_matmul_and_its_gradients(name, kernel):
    a, b = OPERANDS[name]()
    assert_close(matmul(a, b, kernel=kernel), a.double() @ b.double())
    inputs = a, b, random(b.shape[-1])
    assert_same_gradients(lambda *x: matmul(*x, kernel=kernel), lambda a, b, bias: a @ b + bias, inputs)


@pytest.mark.parametrize("name", ["plain", "batched"])
def test_a_config_is_the_classic_kernels(name, caplog):
    caplog.set_level(logging.INFO)
    (a, b), bias = OPERANDS[name](), random(OPERANDS[name]()[1].shape[-1])
    assert_close(matmul(a, b, bias, config=SPLIT), a.double() @ b.double() + bias)
    assert f"triton runs {SPLIT}: it was asked for" in caplog.text


@settings(max_examples=25)
@given(
    sizes=st.tuples(*[st.integers(1, 20).map(lambda eighths: 8 * eighths)] * 3),
    batch=st.sampled_from([(), (3,)]),
    transposed=st.tuples(st.booleans(), st.booleans()),
    how=st.sampled_from(
        [tma(64, 64, 32, 4, 3), tma(16, 64, 32, 4, 3, 4), tma(64, 128, 64, 4, 3, persistent=1, halves=1)]
    ),
)
def test_the_tma_gemm(sizes, batch, transposed, how):
    m, n, k = sizes
    a = random(*batch, k, m).mT if transposed[0] else random(*batch, m - 3, k)
    b = random(*batch, n, k).mT if transposed[1] else random(*batch, k, n)
    assert_close(matmul(a, b, random(n), **how), a.double() @ b.double() + random(n))


@settings(max_examples=25)
@given(
    sides=st.tuples(st.integers(5, 9), st.integers(5, 9)),
    taps=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 1)),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    how=st.sampled_from(
        [
            tma(64, 64, 32, 4, 3, 3, patch_h=4, patch_w=4),
            tma(128, 64, 64, 4, 3, persistent=1, halves=1, patch_h=8, patch_w=16),
            tma(64, 64, 64, 4, 3, persistent=2, halves=1, patch_h=4, patch_w=8),
        ]
    ),
)
def test_the_tma_conv(sides, taps, padding, stride, dilation, how):
    x, weight, bias = random(3, 40, *(stride * side for side in sides)), random(24, 40, *taps), random(24)
    if (*taps, *padding, stride) == (1, 1, 0, 0, 1):
        how = tma(64, 64, 32, 4, 3)  # a GEMM, which has no patch
    expected = F.conv2d(x.double(), weight.double(), bias.double(), stride, padding, dilation)
    assert_close(conv2d(x, weight, bias, stride=stride, padding=padding, dilation=dilation, **how), expected)


def test_persistent_programs_walk_more_tiles_than_there_are_units():
    a, b = random(64 * 135, 16), random(16, 64)
    assert_close(matmul(a, b, **tma(64, 64, 16, 4, 3, persistent=1)), a.double() @ b.double())
    x, weight = random(1, 16, 96, 96), random(8, 16, 1, 2)
    out = conv2d(x, weight, **tma(64, 64, 16, 4, 3, persistent=1, patch_h=8, patch_w=8))
    assert_close(out, F.conv2d(x.double(), weight.double()))


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_shape_at_two_alignments(kernel):
    flat, b = random(64 * 64 + 1), random(64, 64)
    for a in (flat[:-1].view(64, 64), flat[1:].view(64, 64)) * 2:
        assert_close(matmul(a, b, flat[3:67], kernel=kernel), a.double() @ b.double() + flat[3:67])


@pytest.mark.parametrize("kernel", KERNELS)
def test_out_may_be_dense_or_strided_or_an_operand(kernel):
    a, b = random(96, 96), random(96, 96).T
    expected = a.double() @ b.double()
    for out in (torch.empty_like(a), torch.empty_like(a).T, a.new_empty(96, 97)[:, 1:], a):
        version = out._version
        assert matmul(a, b, out=out, kernel=kernel) is out
        assert out._version > version
        assert_close(out, expected)
    x, weight, out = random(2, 8, 6, 6), random(16, 8, 3, 3), random(2, 16, 4, 4)
    assert_close(conv2d(x, weight, out=out, kernel=kernel), F.conv2d(x.double(), weight.double()))


@pytest.mark.parametrize("kernel", ["auto", "triton"])
def test_a_budget_of_one_config(kernel):
    a, b = OPERANDS["linear"]()
    assert_close(matmul(a, b, max_configs=1, kernel=kernel), a.double() @ b.double())


@pytest.mark.parametrize("kernel", ["auto", "triton", "vendor"])
def test_float32_keeps_its_precision_whatever_pytorch_allows(kernel, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    inputs = [random(*shape, dtype=torch.float32) for shape in ((128, 64), (64, 96), (96,))]
    assert_same_gradients(lambda *x: matmul(*x, kernel=kernel), lambda a, b, bias: a @ b + bias, inputs, 1e-6)
    inputs = [random(*shape, dtype=torch.float32) for shape in ((2, 64, 8, 8), (64, 64, 3, 3))]
    assert_same_gradients(lambda *x: conv2d(*x, kernel=kernel), F.conv2d, inputs, 1e-5)
    assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("kernel", ["auto", "triton", "triton-tma"])
def test_tf32_is_asked_for(kernel):
    a, b = random(128, 256, dtype=torch.float32), random(96, 256, dtype=torch.float32).T
    out, expected = matmul(a, b, tf32=True, kernel=kernel), a.double() @ b.double()
    assert_close(out, expected, 2e-3)
    assert PLACE == "cpu" or (out - expected).norm() > 1e-5 * expected.norm()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("setting", ["highest", "high"])
def test_tf32_rounds_and_does_not_truncate(kernel, setting, request):
    """On positive operands, truncating is off by 7e-4."""
    torch.set_float32_matmul_precision(setting)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    a, b = random(16, 1024, dtype=torch.float32).abs(), random(64, 1024, dtype=torch.float32).abs().T
    assert_close(matmul(a, b, tf32=True, kernel=kernel), a.double() @ b.double(), 6e-5)
    x, weight = (random(*shape, dtype=torch.float32).abs() for shape in ((1, 64, 4, 4), (16, 64, 3, 3)))
    assert_close(conv2d(x, weight, tf32=True, kernel=kernel), F.conv2d(x.double(), weight.double()), 6e-5)


def test_rounding_to_tf32_keeps_what_is_not_finite():
    values = torch.tensor([1 + 2**-11, 1 + 2**-12, -1 - 2**-11, torch.inf, 0], device=PLACE)
    values.view(torch.int32)[-1] = 0x7FFFFFFF  # the NaN that a GPU makes
    expected = torch.tensor([1 + 2**-10, 1, -1 - 2**-10, torch.inf, torch.nan], device=PLACE)
    torch.testing.assert_close(rounded_to_tf32(values), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("setting", ["highest", "high", "medium"])
def test_no_call_changes_a_setting_of_the_process(setting, tf32, request, monkeypatch):
    torch.set_float32_matmul_precision(setting)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    monkeypatch.setattr(torch._C, "_set_fp32_precision_setter", lambda *_: pytest.fail("a setting was changed"))
    tolerance, how = 2e-3 if tf32 else 1e-5, {"tf32": tf32, "kernel": "vendor"}
    inputs = [random(*shape, dtype=torch.float32) for shape in ((128, 64), (64, 96))]
    assert_same_gradients(lambda *x: matmul(*x, **how), torch.matmul, inputs, tolerance)
    inputs = [random(*shape, dtype=torch.float32) for shape in ((2, 64, 8, 8), (64, 64, 3, 3))]
    assert_same_gradients(lambda *x: conv2d(*x, **how), F.conv2d, inputs, tolerance)


@pytest.mark.parametrize("options", [{"padding": 1}, {"stride": 2, "groups": 2}, {"dilation": (2, 1)}], ids=str)
def test_conv2d_has_higher_derivatives(options):
    shapes = (2, 4, 6, 5), (2, 4 // options.get("groups", 1), 3, 2), (2,)
    inputs = [random(*shape, dtype=torch.float32) for shape in shapes]

    def penalty(conv):
        def function(*inputs):
            gradients = torch.autograd.grad(conv(*inputs, **options).square().sum(), inputs, create_graph=True)
            return torch.stack([gradient.square().sum() for gradient in gradients])

        return function

    assert_same_gradients(penalty(conv2d), penalty(F.conv2d), inputs, 1e-5)


@pytest.mark.parametrize("rows", [5, 48])
@pytest.mark.parametrize(
    "how", [*({"kernel": name} for name in KERNELS), {"config": Config(16, 32, 32, 4, 3, 2)}], ids=str
)
def test_i8_is_exact(rows, how):
    def whole(*shape):
        return (40 * random(*shape)).clamp(-128, 127).to(torch.int8)

    a, b, bias = whole(rows, 2048), whole(32, 2048).T, whole(32).int() + 2**25
    assert torch.equal(matmul(a, b, bias, **how).double(), a.double() @ b.double() + bias)
    x, weight = whole(2, 32, 5, 5), whole(32, 32, 3, 3)
    assert torch.equal(
        conv2d(x, weight, bias, **how).double(), F.conv2d(x.double(), weight.double(), bias.double()).round()
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_gives_bf16(kernel, dtype):
    a, bias = random(40, 64, dtype=dtype), random(48, dtype=torch.bfloat16)
    for b in (random(48, 64, dtype=dtype).T, random(64, 48, dtype=dtype)):
        out = matmul(a, b, bias, kernel=kernel)
        assert out.dtype == torch.bfloat16
        assert_close(out, a.double() @ b.double() + bias, 0.01)


@needs_gpu
@pytest.mark.parametrize("kernel", KERNELS)
def test_fp8_is_summed_in_float32(kernel):
    """In the short accumulator of Hopper's matrix unit, these sums come out a quarter too small."""
    a, b = (random(rows, 16384).abs().to(torch.float8_e4m3fn) for rows in (2048, 2064))
    assert_close(matmul(a, b.T, kernel=kernel), a.double() @ b.double().T, 0.004)
    x, weight = (random(*shape).abs().to(torch.float8_e4m3fn) for shape in ((8, 1024, 16, 16), (128, 1024, 3, 3)))
    assert_close(conv2d(x, weight, kernel=kernel), F.conv2d(x.double(), weight.double()), 0.004)


@pytest.mark.parametrize("options", [{"padding": (1, 2)}, {"stride": (2, 3), "groups": 2, "dilation": (1, 2)}], ids=str)
def test_a_convs_gradients_where_pytorch_would_round_them(options, request):
    for backend in (torch.backends.mkldnn.conv, torch.backends.cudnn.conv):
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    inputs = [random(*shape, dtype=torch.float32) for shape in ((2, 8, 9, 8), (6, 8 // options.get("groups", 1), 3, 2))]
    assert_same_gradients(lambda *x: conv2d(*x, **options), lambda *x: F.conv2d(*x, **options), inputs, 1e-6)


CONVS = [
    ((2, 3, 20, 17), (16, 3, 7, 7), {"stride": 2, "padding": 3}, {"kernel": "triton"}),
    ((1, 32, 9, 9), (20, 32, 3, 1), {"padding": (2, 0), "dilation": 2}, {"config": SPLIT}),
    ((3, 16, 1, 1), (1, 16, 1, 1), {}, {"kernel": "triton"}),
    ((2, 16, 7, 9), (24, 16, 1, 1), {"stride": 2}, {"kernel": "triton-tma"}),
    ((2, 16, 7, 9), (24, 16, 1, 1), {}, {"kernel": "triton-tma"}),
    ((2, 64, 8, 8), (64, 64, 3, 3), {"padding": 1}, {}),
    ((1, 8, 4, 4), (8, 4, 1, 1), {"groups": 2}, {}),
    ((1, 8, 6, 6), (8, 8, 3, 3), {"stride": (1, 2), "dilation": (2, 1)}, {}),
]


@pytest.mark.parametrize(("x", "weight", "options", "how"), CONVS)
def test_conv2d_and_its_gradients(x, weight, options, how):
    inputs = random(*x), random(*weight), random(weight[0])
    assert conv2d(*inputs, **options, **how).is_contiguous(memory_format=torch.channels_last)
    assert_same_gradients(lambda *x: conv2d(*x, **options, **how), lambda *x: F.conv2d(*x, **options), inputs)


def test_a_linear_layer_learns_under_autocast():
    layer, x = torch.nn.Linear(32, 24, device=PLACE), random(2, 5, 32, dtype=torch.float32)
    gradients = []
    for forward in (layer, lambda x: matmul(x, layer.weight.T, layer.bias)):
        with torch.autocast(PLACE, torch.float16):
            out = forward(x)
        assert out.dtype == torch.float16
        gradients.append(torch.autograd.grad(out.square().sum(), list(layer.parameters())))
    for theirs, ours in zip(*gradients):
        assert ours.dtype == torch.float32 and ours.is_contiguous()
        assert_close(ours, theirs)


def test_what_our_kernels_cannot_run_goes_to_the_vendor_with_the_reason(caplog):
    caplog.set_level(logging.INFO)
    for a, b, reason in [
        (random(6, 4).double(), random(4, 9).double(), "not torch.float64"),
        (random(2**16, 1, 1), random(2**16, 1, 1), "the batch is over 65,535"),
        (random(7, 32)[:, ::2], random(16, 8), "would first have to copy"),
    ]:
        assert_close(matmul(a, b), a.double() @ b.double())
        assert "the vendor library runs" in caplog.messages[-1] and reason in caplog.messages[-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matmul(random(4, 5), random(6, 7)), "cannot multiply"),
        (lambda: matmul(random(4, 5), random(5)), "cannot multiply"),
        (lambda: matmul(random(3, 4, 5), random(2, 5, 7)), "cannot multiply"),
        (lambda: matmul(random(4, 4), random(4, 4).float()), "share a dtype"),
        (lambda: matmul(random(4, 4), random(4, 4), random(5)), r"bias must be \(4,\)"),
        (lambda: matmul(random(4, 4), random(4, 4), out=random(4, 4).float()), "out must be"),
        (lambda: matmul(random(4, 4).requires_grad_(), random(4, 4), out=random(2, 4, 4)), "out must be"),
        (lambda: matmul(random(4, 4), random(4, 4), kernel="tma"), "unknown kernel"),
        (lambda: matmul(random(4, 4), random(4, 4), kernel="vendor", config=SPLIT), "takes no config"),
        (lambda: matmul(random(4, 4), random(4, 4), kernel="triton-tma"), "multiples of 16 bytes"),
        (lambda: matmul(random(4, 4).double(), random(4, 4).double(), kernel="triton"), "not torch.float64"),
        (lambda: matmul(random(1, 16).expand(2**16, 16), random(16, 1).expand(16, 2**16), config=SPLIT), "32 bits"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 4, 1, 1), groups=2, kernel="triton"), "one group"),
        (lambda: conv2d(random(1, 8, 5, 5), random(8, 8, 3, 3), stride=2, kernel="triton-tma"), "must divide"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 4, 1, 1)), "cannot convolve"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 8, 5, 5)), "larger than"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 8, 1, 1), stride=0), "1 or more"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 8, 1, 1), padding="same"), "number or a pair"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_operators_keep_pytorchs_rules():
    a, b, bias, x, weight = (
        random(*shape).requires_grad_() for shape in ((2, 5, 16), (16, 8), (8,), (1, 8, 4, 4), (8, 8, 3, 3))
    )
    operators = torch.ops.tile_predictor
    for operator, arguments in [
        (operators.matmul, (a, b, bias, False, None, 0)),
        (operators.conv2d, (x, weight, bias, [1, 1], [1, 1], [1, 1], 1, False, None, 0)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def network(x, filters, weight, bias, **how):
    pixels = conv2d(x, filters, padding=1).relu().permute(0, 2, 3, 1)
    return matmul(pixels, weight.T, bias, **how)


def reference(x, filters, weight, bias):
    return F.linear(F.conv2d(x, filters, padding=1).relu().permute(0, 2, 3, 1), weight, bias)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["default", "config", "model"])
def test_compiled_whole_with_dynamic_shapes(how, small_model):
    options = {"default": {}, "config": {"config": SPLIT}, "model": {"model": small_model, "max_configs": 4}}[how]
    backend = "inductor" if PLACE == "cuda" else "aot_eager"
    compiled = torch.compile(lambda *x: network(*x, **options), fullgraph=True, dynamic=True, backend=backend)
    for batch in (2, 3):
        inputs = random(batch, 16, 4, 4), random(32, 16, 3, 3), random(24, 32), random(24)
        assert_same_gradients(compiled, reference, inputs, 0.01)


def test_a_compiled_call_follows_its_model_and_config(model_file, caplog, tmp_path):
    caplog.set_level(logging.INFO, "predictor")
    compiled = torch.compile(lambda a, b, how: matmul(a, b, **how), fullgraph=True, backend="eager")
    a, b = random(48, 64), random(80, 64).T
    small, shipped = load_model(model_file), shipped_models("sm_90", "triton", "gemm")[0]
    on_no_gpu = replace(small, header=replace(small.header, devices=["another"]))  # so that the log names it anywhere
    on_no_gpu.save(model_file := tmp_path / "a.model")
    for how, logged in [
        ({"config": Config(16, 16, 16)}, "16x16x16"),
        ({"config": Config(32, 16, 16)}, "32x16x16"),
        ({"model": model_file}, "trained on another"),
        ({"model": shipped}, "that kernel's model"),
        ({"model": on_no_gpu, "max_configs": 3}, "trained on another"),
    ]:
        caplog.clear()
        compiled(a, b, how)
        assert logged in caplog.text


@needs_gpu
def test_compiled_into_cuda_graphs():
    compiled = torch.compile(network, fullgraph=True, mode="reduce-overhead")
    for scale in (1, 2, 3, 4):
        inputs = scale * random(8, 64, 16, 16), random(128, 64, 3, 3) / 16, random(256, 128), random(256)
        assert_same_gradients(compiled, reference, inputs, 0.03)


@needs_gpu
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_under_graph_capture(dtype, kernel):
    x, weight = random(16, 8192, dtype=dtype), random(256, 8192, dtype=dtype)
    matmul(x[:8], weight.T, kernel=kernel)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = matmul(x, weight.T, kernel=kernel)
    x.copy_(torch.randn(x.shape, device=PLACE))
    graph.replay()
    assert_close(out, x.double() @ weight.double().T, 0.02)


@needs_gpu
def test_a_huge_tensor_is_no_error():
    a, b = random(2**16, 16), random(16, 2**15)
    assert_close(matmul(a, b)[-64:], a[-64:].double() @ b.double())


@needs_gpu
@pytest.mark.parametrize("kernel", ["triton", "triton-tma"])
def test_collect_on_the_gpu(cli, tmp_path, kernel):
    from predictor.data.storage import load_dataset

    shapes, out = tmp_path / "shapes.csv", tmp_path / "out.parquet"
    shapes.write_text("m,n,k,trans_b\n16,1024,4096,true\n")
    cli("collect --shapes {} --kernel {} --shortlist 8 --out {}", shapes, kernel, out)
    (sweep,) = load_dataset(out, kernel=kernel).sweeps
    assert (sweep.times_us > 0).sum() == 12
    assert sweep.notes.vendor_time_us > 0
