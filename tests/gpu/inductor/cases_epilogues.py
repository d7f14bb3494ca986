"""What is fused into a template, and what that counts for."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import CLASSIC, OURS, always, sites_of
from no_gpu import compiled, empty
from torch._inductor.utils import fresh_cache

from predictor import Config
from predictor.families.vendor import VENDOR
from predictor.gpu.inductor.epilogues import Epilogue


@pytest.mark.parametrize(
    ("function", "saved"),
    [
        (lambda x, w, b: F.linear(x, w, b), [False]),
        (lambda x, w, b: F.linear(F.gelu(F.linear(x, w, b)), w), [True, False]),
        (lambda x, w, b: F.linear(F.silu(F.linear(x, w)) * F.linear(x, w.T), w), [False, True, False]),
        (lambda x, w, b: F.linear(F.layer_norm(x + F.linear(x, w), [64]), w), [False, False]),
        (lambda x, w, b: (x @ w).softmax(-1), [False]),
        (lambda x, w, b: (x @ w).unsqueeze(-1) + b, [False]),
    ],
    ids=["a bias alone", "gelu", "gate and up", "residual and norm", "softmax", "a broadcast"],
)
def test_an_epilogue_counts_only_where_fusing_it_saves_a_kernel(function, saved):
    tensors = empty(2, 16, 64), empty(64, 64), empty(64)
    assert [Epilogue.of(site.node).saves_a_kernel for site in sites_of(function, *tensors)] == saved
    fused, apart = (len(compiled(always(config), function, *tensors).launches) for config in (CLASSIC, VENDOR))
    assert apart - fused == sum(saved)


def test_a_large_tile_leaves_its_epilogue_to_another_kernel():
    def layer(x, w, b):
        return F.gelu(F.linear(x, w, b))

    tensors = empty(2, 256, 64), empty(256, 64), empty(256)
    assert compiled(always(Config(64, 128, 64, 4, 3)), layer, *tensors).launches == ["template"]
    assert compiled(always(Config(128, 128, 64, 4, 3)), layer, *tensors).launches == ["template", "other"]


@pytest.mark.parametrize(("rows", "first"), [(64, "template"), (8192, "mm")])
@fresh_cache()
def test_the_shipped_model_fuses_a_gelu_only_on_few_rows(rows, first):
    def layers(x, up, down):
        return F.linear(F.gelu(F.linear(x, up)), down)

    assert compiled(OURS, layers, empty(rows, 768), empty(3072, 768), empty(768, 3072)).launches[0] == first


@pytest.mark.parametrize(
    ("then", "loads"),
    [
        (lambda out, saved, bias: F.gelu(out.view(2, 16, 64) + bias) * out.view(2, 16, 64), False),
        (lambda out, saved, bias: torch.ops.aten.gelu_backward(out, saved), True),
    ],
    ids=["a bias and its own result", "a gradient"],
)
def test_an_epilogue_loads_a_tile_only_of_another_large_tensor(then, loads):
    [site] = sites_of(lambda x, w, *rest: then(x @ w, *rest), empty(32, 64), empty(64, 64), empty(32, 64), empty(64))
    assert Epilogue.of(site.node) == Epilogue(saves_a_kernel=True, loads_a_tile=loads)


@fresh_cache()
def test_the_shipped_model_leaves_the_gradient_of_berts_gelu_to_aten():
    """On an H100, fusing it into the best template lost 7 µs in each layer."""

    def gradient(grad, down, saved):
        return torch.ops.aten.gelu_backward(grad @ down, saved)

    assert compiled(OURS, gradient, empty(1024, 768), empty(768, 3072), empty(1024, 3072)).launches == ["mm", "other"]
