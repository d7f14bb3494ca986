import pytest
from gpu_support import PLACE, assert_close, needs_gpu, random, torch

from predictor import Config, InputError
from predictor.gpu import conv2d, matmul

SPLIT = Config(16, 32, 16, 4, 3, split_k=3)
OPERANDS = {
    "plain": lambda: (random(33, 70), random(70, 50)),
    "linear": lambda: (random(1, 96), random(48, 96).T),
    "both transposed": lambda: (random(70, 33).T, random(50, 70).T),
    "batched": lambda: (random(3, 40, 17).mT, random(3, 40, 24)),
    "batch of rows": lambda: (random(2, 3, 5, 40), random(40, 24)),
    "transposed batch of rows": lambda: (random(3, 40, 17).mT, random(40, 24)),
    "odd strides": lambda: (random(20, 90)[1:, ::2], random(50, 40)[5:, 3:]),
    "broadcast": lambda: (random(1, 32).expand(8, 32), random(32, 1)),
    "one element": lambda: (random(1, 1), random(1, 1)),
    "no depth": lambda: (random(4, 0), random(0, 5)),
}


@pytest.mark.parametrize(
    ("name", "config"), [(name, None) for name in OPERANDS] + [("plain", SPLIT), ("batched", SPLIT)]
)
def test_matmul(name, config):
    a, b = OPERANDS[name]()
    assert_close(matmul(a, b, config=config), a.double() @ b.double())


def test_one_shape_at_two_alignments():
    flat, b = random(64 * 64 + 1), random(64, 64)
    for a in (flat[:-1].view(64, 64), flat[1:].view(64, 64)) * 2:
        assert_close(matmul(a, b), a.double() @ b.double())


def test_a_budget_of_one_config():
    a, b = OPERANDS["linear"]()
    assert_close(matmul(a, b, max_configs=1), a.double() @ b.double())


def test_float32_keeps_its_precision():
    a, b = random(40, 64, dtype=torch.float32), random(64, 48, dtype=torch.float32)
    assert_close(matmul(a, b), a.double() @ b.double(), 1e-6)


@pytest.mark.parametrize(
    ("x", "weight", "options", "config"),
    [
        ((2, 3, 20, 17), (16, 3, 7, 7), {"stride": 2, "padding": 3}, None),
        ((1, 32, 9, 9), (20, 32, 3, 1), {"padding": (2, 0), "dilation": 2}, SPLIT),
        ((3, 16, 1, 1), (1, 16, 1, 1), {}, None),
    ],
)
def test_conv2d(x, weight, options, config):
    x, weight = random(*x), random(*weight)
    expected = torch.nn.functional.conv2d(x.double(), weight.double(), **options)
    assert_close(conv2d(x, weight, **options, config=config), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matmul(random(4, 5), random(6, 7)), "cannot multiply"),
        (lambda: matmul(random(4, 5), random(2, 5, 7)), "cannot multiply"),
        (lambda: matmul(random(4, 4), random(4, 4).float()), "share a dtype"),
        (lambda: matmul(random(4, 4).double(), random(4, 4).double()), "not torch.float64"),
        (lambda: matmul(random(1, 16).expand(2**16, 16), random(16, 1).expand(16, 2**16)), "past 32 bits"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 4, 1, 1), groups=2), "grouped"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 8, 1, 1), stride=(1, 2)), "same in height and width"),
        (lambda: conv2d(random(1, 8, 4, 4), random(8, 8, 1, 1), padding="same"), "number or a pair"),
    ],
)
def test_what_the_kernels_cannot_take(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_missing_gradient_is_announced():
    with pytest.warns(UserWarning, match="forward only"):
        matmul(random(33, 70).requires_grad_(), random(70, 50))


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_split_k_under_graph_capture(dtype):
    x, weight = random(16, 8192, dtype=dtype), random(256, 8192, dtype=dtype)
    matmul(x[:8], weight.T)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = matmul(x, weight.T)
    x.copy_(torch.randn(x.shape, device=PLACE))
    graph.replay()
    assert_close(out, x.double() @ weight.double().T, 0.01)


@needs_gpu
def test_collect_on_the_gpu(cli, tmp_path):
    from predictor.data.storage import load_dataset

    (tmp_path / "shapes.csv").write_text("m,n,k,trans_b\n16,1024,4096,true\n")
    cli("collect --shapes {} --shortlist 8 --out {}", tmp_path / "shapes.csv", tmp_path / "out.parquet")
    (sweep,) = load_dataset(tmp_path / "out.parquet").sweeps
    assert (sweep.times_us > 0).sum() == 12
    assert sweep.notes.vendor_time_us > 0
