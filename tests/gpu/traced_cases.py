"""The decorator under `torch.compile`. `test_tracing.py` runs this in a process of its own, without the interpreter.

Without a GPU the tensors have no data, and the tests look at which configs reach the graph. With one, Inductor compiles
and runs the graph too, and the results are checked.
"""

import pytest
import torch
import torch.utils._triton
import triton
import triton.language as tl
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd import autograd_cache
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.library import triton_op, wrap_triton
from triton.tools.tensor_descriptor import TensorDescriptor

from predictor import Config, Gemm, rank
from predictor.gpu import autotune

HAS_GPU = torch.cuda.is_available()
PLACE = "cuda" if HAS_GPU else "meta"
TILES = [(16, 64, 64), (32, 64, 32), (64, 64, 64), (128, 128, 64), (128, 128, 32)]
N, K = 2048, 512


@triton.jit
def even(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EVEN_K: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        lhs = tl.load(a + rows[:, None] * K + depth, (rows[:, None] < M) & ((depth < K) | EVEN_K), 0.0)
        total = tl.dot(lhs, tl.load(b + columns * K + depth[:, None], (depth[:, None] < K) & (columns < N), 0.0), total)
    tl.atomic_add(out + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))


@triton.jit
def product(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    even(a, b, out, M, N, K, BM, BN, BK, False)


@triton.jit
def writes_its_tile(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tl.store(out, BM)


@triton.jit
def staged(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, num_stages: tl.constexpr):
    product(a, b, out, M, N, K, BM, BN, BK)


@triton.jit
def described(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column, total = tl.program_id(0) * BM, tl.program_id(1) * BN, tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    out.store([row, column], total)


def listed(tiles=TILES, stages=3):
    return [triton.Config(dict(zip(("BM", "BN", "BK"), tile)), 4, stages) for tile in tiles]


def decorated(fn=product, **options):
    return autotune(**{"configs": listed(), "key": ["N", "K"], "device": "h100"} | options)(fn)


def linear(kernel, x, weight):
    (m, k), n = x.shape, weight.shape[0]
    out = x.new_zeros(m, n, dtype=torch.float32)
    kernel[lambda meta: (triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"]))](x, weight.T, out, m, n, k)
    return out


def operands(m, k=K):
    return [torch.randn(rows, k, device=PLACE, dtype=torch.float16) for rows in (m, N)]


def launches(graph):
    indices = [node.kwargs["kernel_idx"] for node in graph.graph.nodes if "kernel_idx" in node.kwargs]
    return [kernel_side_table.get_kernel(index).configs for index in indices]


def tile_of(config):
    return config.kwargs["BM"], config.kwargs["BN"], config.kwargs["BK"]


def best(m, tiles=TILES):
    candidates = [Config(*tile, 4, 3) for tile in tiles]
    return rank(Gemm(m, N, K, dtype="f16", trans_b=True), "h100", candidates=candidates)[0].config.tile


class Compiled:
    """`graphs` has, for each graph and each launch in it, the configs that are left."""

    def __init__(self, function, dynamic=None):
        self.graphs, self._function = [], torch.compile(function, backend=self, fullgraph=True, dynamic=dynamic)

    def __call__(self, graph, inputs):
        self.graphs.append(launches(graph))
        if HAS_GPU:
            return torch._dynamo.lookup_backend("inductor")(graph, inputs)
        return lambda *_: [torch.empty(0)] * len(graph.graph.output_node().args[0])

    def run(self, m, k=K):
        x, weight = operands(m, k)
        out = self._function(x, weight)
        if HAS_GPU:
            torch.testing.assert_close(out, x.float() @ weight.float().T, atol=0.05, rtol=0.01)
        return self.graphs[-1][0]


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    for name in ("has_triton", "has_triton_tensor_descriptor_host_tma"):
        monkeypatch.setattr(torch.utils._triton, name, lambda: True)
    torch._dynamo.reset()


def test_the_graph_holds_the_pick_alone_and_is_reused():
    kernel = decorated(reset_to_zero=["out"])
    compiled = Compiled(lambda x, w: (linear(kernel, x, w) + linear(kernel, x, w)) / 2, dynamic=False)
    for m in (8, 8, 4096, 8):
        compiled.run(m)
    picks = [[list(map(tile_of, configs)) for configs in graph] for graph in compiled.graphs]
    assert picks == [[[best(8)]] * 2, [[best(4096)]] * 2]
    assert best(8) != best(4096)


@pytest.mark.parametrize("options", [{}, {"configs": None, "accept": lambda meta, args: meta["BK"] <= 64}])
@pytest.mark.parametrize("dynamic", [None, True])
def test_dynamic_sizes_make_few_graphs_whose_picks_follow_m(dynamic, options):
    kernel = decorated(**options)
    compiled = Compiled(lambda x, w: linear(kernel, x, w), dynamic)
    for m in (7, 1, *range(2, 5000, 29)):
        compiled.run(m)
    assert len(compiled.graphs) <= 6
    assert tile_of(compiled.graphs[0][0][0])[0] < tile_of(compiled.graphs[-1][0][0])[0]


@pytest.mark.parametrize("way", ["prune", "accept", "accept alone"])
def test_a_constraint_holds_when_a_dynamic_size_changes(way):
    def divides(configs, args, **_):
        return [config for config in configs if args["K"] % config.kwargs["BK"] == 0]

    accept = {"accept": lambda meta, args: args["K"] % meta["BK"] == 0}
    ways = {"prune": {"prune_configs_by": {"early_config_prune": divides}}, "accept": accept}
    kernel = decorated(**ways.get(way, accept | {"configs": None}))
    compiled = Compiled(lambda x, w: linear(kernel, x, w), dynamic=True)
    assert tile_of(compiled.run(20, k=4096)[0])[2] >= 64
    assert tile_of(compiled.run(20, k=4096 + 32)[0])[2] <= 32


def test_a_perf_model_prunes_before_the_pick():
    kernel = decorated(prune_configs_by={"perf_model": lambda BM, **_: -BM, "top_k": 2})
    assert list(map(tile_of, Compiled(lambda x, w: linear(kernel, x, w)).run(8))) == [best(8, TILES[-2:])]


@pytest.mark.parametrize("k", [512, 528])
def test_heuristics_below_and_above(k):
    below = decorated(triton.heuristics({"EVEN_K": lambda args: args["K"] % args["BK"] == 0})(even))
    assert Compiled(lambda x, w: linear(below, x, w)).run(8, k)[0].kwargs["EVEN_K"] is (k == 512)
    above = triton.heuristics({"EVEN_K": lambda args: args["K"] % 64 == 0})(decorated(even))
    assert len(Compiled(lambda x, w: linear(above, x, w), dynamic=False).run(8, k)) == 1


@pytest.mark.parametrize("options", [{}, {"configs": None, "accept": lambda meta, args: True}])
def test_a_kernel_that_takes_num_stages_gets_it(options):
    kernel = decorated(staged, **options)
    compiled = Compiled(lambda x, w: linear(kernel, x, w))
    (config,), _ = compiled.run(8), compiled.run(8)
    assert (config.kwargs["num_stages"], len(compiled.graphs)) == (config.num_stages, 1)


def test_a_config_that_overflows_is_not_left_alone_in_the_graph():
    kernel = decorated(configs=listed([(128, 128, 128), (16, 16, 16)], stages=4))
    assert list(map(tile_of, Compiled(lambda x, w: linear(kernel, x, w)).run(4096))) == [(16, 16, 16)]


def test_a_kernel_that_accumulates_is_never_timed_by_pytorch():
    kernel = decorated(top_k=3, reset_to_zero=["out"])
    assert len(Compiled(lambda x, w: linear(kernel, x, w)).run(8)) == 1


def test_descriptors_that_are_made_in_the_graph():
    kernel = decorated(described, configs=listed([(64, 64, 64)], 2) + listed([(64, 64, 64)], 4))

    def function(x, weight):
        out = x.new_empty(len(x), N, dtype=torch.float32)
        descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (x, weight, out)]
        kernel[len(x) // 64, N // 64](*descriptors, len(x), N, K)
        return out

    assert [config.num_stages for config in Compiled(function).run(128)] == [2, 4]


def test_wrap_triton_alone_and_in_an_op():
    kernel = decorated(triton.heuristics({"EVEN_K": lambda args: args["K"] % args["BK"] == 0})(even))

    @triton_op("tile_predictor_tests::linear", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return linear(wrap_triton(kernel), x, weight)

    def wrapped(x, weight):
        return linear(wrap_triton(kernel), x, weight)

    assert list(map(tile_of, Compiled(wrapped).run(8))) == [best(8)]
    assert list(map(tile_of, *launches(make_fx(wrapped, tracing_mode="fake")(*operands(8))))) == [best(8)]
    graphs = []

    def look(graph, _):
        graphs.append(launches(graph))
        raise InterruptedError

    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="InterruptedError"):
        torch.compile(lambda *both: op(*both), backend=aot_autograd(fw_compiler=look), dynamic=True)(*operands(4000))
    assert list(map(tile_of, *graphs[0])) == [best(4096)]
    if HAS_GPU:
        x, weight = operands(100)
        for function in (op, wrapped, torch.compile(op, fullgraph=True, dynamic=True)):
            torch.testing.assert_close(function(x, weight), x.float() @ weight.float().T, atol=0.05, rtol=0.01)


def test_a_graph_that_picks_inside_an_op_is_kept_out_of_the_autograd_cache():
    kernel, verdicts = decorated(), []

    @triton_op("tile_predictor_tests::uncached", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return linear(wrap_triton(kernel), x, weight)

    def look(graph, _):
        try:
            autograd_cache.check_cacheable(graph)
            verdicts.append("cached")
        except autograd_cache.BypassAOTAutogradCache as error:
            verdicts.append(str(error))
        return lambda *_: (None,)

    for function in (lambda *both: op(*both), lambda x, weight: x @ weight.T):
        torch.compile(function, backend=look)(*operands(64))
    assert verdicts == ["its key would not hold the config that tile-predictor picked", "cached"]


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("where", ["forward", "backward"])
def test_an_op_never_replays_a_config_that_its_list_has_lost(where):
    kernel = decorated(writes_its_tile)

    @triton_op(f"tile_predictor_tests::tile_in_{where}", mutates_args=())
    def tile(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return linear(wrap_triton(kernel), x, weight)

    @torch.library.custom_op(f"tile_predictor_tests::copy_in_{where}", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(torch.empty_like)
    copy.register_autograd(lambda _, grad: grad + tile(grad, grad.new_ones(N, K))[0, 0].half() - grad)

    def block_m():
        torch.compiler.reset()
        x, weight = operands(64)
        if where == "forward":
            return torch.compile(lambda *both: tile(*both))(x, weight)[0, 0].item()
        torch.compile(lambda x: copy(x))(x.requires_grad_()).sum().backward()
        return x.grad[0, 0].item()

    for tiles in (TILES[:1], TILES[3:], TILES[:1]):
        kernel.configs = listed(tiles)
        assert block_m() == tiles[0][0]


def test_a_size_that_depends_on_data():
    kernel = decorated()

    def function(x, weight):
        return linear(kernel, x[torch.nonzero(x[:, 0] > 0)[:, 0]], weight)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = Compiled(function)
        compiled._function(*operands(8192))
    assert list(map(tile_of, *compiled.graphs[0])) == [best(4096)]
