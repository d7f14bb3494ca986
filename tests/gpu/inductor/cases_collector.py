"""The collector's copies of Inductor's templates and of ours, against the real ones."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import triton
from backend_support import CLASSIC, H100, TMA, always, assert_close, channels_last, last_template, random, scaled
from no_gpu import compiled, empty

from predictor import Config, Conv2d, Gemm
from predictor.family import get_family
from predictor.gpu.kernels.cross_compile import compiled_for
from predictor.gpu.kernels.launch import launch_of
from predictor.gpu.runtime import TORCH_DTYPES

interpreted = pytest.mark.skipif(not triton.knobs.runtime.interpret, reason="runs kernels")
not_interpreted = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="compiles kernels")


SWEPT = [
    (Gemm(70, 48, 88, dtype="f16", trans_b=True), CLASSIC),
    (Gemm(1, 51, 64, dtype="f16", trans_b=True), CLASSIC),
    (Gemm(72, 48, 67, dtype="f16", trans_a=True, batch=3), CLASSIC),
    (Gemm(200, 136, 88, dtype="f16"), CLASSIC),
    (Gemm(200, 136, 88, dtype="f16"), TMA),
    (Gemm(72, 48, 96, dtype="fp8_e4m3", out_dtype="f16", trans_b=True), CLASSIC),
    (Gemm(72, 48, 96, dtype="fp8_e4m3", out_dtype="f16", trans_b=True), TMA),
]


def operands(problem):
    (batch, m, n, k), dtype = problem.bmnk, TORCH_DTYPES[problem.dtype]
    lead = (batch,) if batch > 1 else ()
    a = random(*lead, k, m, dtype=dtype).mT if problem.trans_a else random(*lead, m, k, dtype=dtype)
    return a, random(*lead, n, k, dtype=dtype).mT if problem.trans_b else random(*lead, k, n, dtype=dtype)


@interpreted
@pytest.mark.parametrize(("problem", "config"), SWEPT, ids=str)
def test_the_collectors_templates_are_right(problem, config):
    a, b = operands(problem)
    expected = a.float() @ b.float()
    launch_of("inductor", problem, config, replace(H100, units=3))(a, b, out := torch.zeros_like(expected).half())
    assert_close(out, expected)


def copy_widths(kernel):
    return set(re.findall(r"cp\.async\.c[ag]\.shared\.global.*?(0x\w+),", kernel.asm["ptx"]))


@not_interpreted
@pytest.mark.parametrize(("problem", "config"), SWEPT, ids=str)
def test_the_collectors_templates_compile_as_inductors_do(problem, config):
    problem = replace(problem, m=problem.m if problem.m == 1 else problem.m + 256, k=problem.k + 1024)
    scales = [torch.tensor(1.0), torch.tensor(1.0)] if problem.dtype.startswith("fp8") else []
    function = (lambda a, b, *scales: scaled(a, b.T, *scales)) if scales else torch.matmul
    made = compiled(always(config), function, *operands(problem), *scales)
    theirs = last_template(made, config)
    ours = compiled_for(problem, config, H100, "inductor", with_bias=False)
    assert ours.metadata.shared == theirs.metadata.shared
    assert copy_widths(ours) == copy_widths(theirs)


def conv(channels, taps, stride):
    sizes = {"in_h": 8, "in_w": 10, "in_channels": channels, "out_channels": 72, "filter_h": taps, "filter_w": taps}
    return Conv2d(batch=3, stride=stride, pad_h=taps // 2, pad_w=taps // 2, dtype="f16", **sizes)


PATCHES = {"tma": 1, "persistent": 1, "patch_h": 4, "patch_w": 4}
SWEPT_CONVS = [
    (conv(24, 3, 1), Config(32, 64, 32, 4, 3)),
    (conv(3, 7, 2), Config(64, 32, 32, 4, 4)),
    (conv(200, 1, 1), Config(64, 64, 32, 4, 3, knobs={"tma": 1})),
    (conv(72, 3, 2), Config(128, 128, 64, 4, 3, knobs=PATCHES)),
]


@interpreted
@pytest.mark.parametrize("split_k", [1, 3])
@pytest.mark.parametrize(("problem", "config"), SWEPT_CONVS, ids=str)
def test_the_collectors_conv_templates_are_right(problem, config, split_k):
    x, weight = (
        random(3, 8, 10, problem.in_channels),
        random(72, problem.filter_h, problem.filter_w, problem.in_channels),
    )
    expected = F.conv2d(*(one.float().permute(0, 3, 1, 2) for one in (x, weight)), None, problem.stride, problem.pad_h)
    launch = launch_of("inductor-conv", problem, replace(config, split_k=split_k), replace(H100, units=3))
    launch(x, weight, out := torch.zeros(3, problem.out_h, problem.out_w, 72).half())
    assert_close(out, expected.permute(0, 2, 3, 1))


@not_interpreted
@pytest.mark.parametrize(("problem", "config"), SWEPT_CONVS, ids=str)
def test_the_collectors_conv_templates_compile_as_the_backends_do_and_within_the_limit(problem, config):
    def layer(x, weight, residual):
        return (
            (F.conv2d(x, weight, None, problem.stride, problem.pad_h).permute(0, 2, 3, 1) + residual)
            .flatten(0, 2)
            .relu()
        )

    shapes = (3, problem.in_channels, 8, 10), (72, problem.in_channels, problem.filter_h, problem.filter_w)
    tensors = *(channels_last(empty(*shape)) for shape in shapes), empty(3, problem.out_h, problem.out_w, 72)
    made, family = compiled(always(config), layer, *tensors), get_family("inductor-conv")
    ours, theirs = compiled_for(problem, config, H100, family.name, with_bias=False), last_template(made, config)
    assert made.launches[-1] == "template"
    assert copy_widths(ours) == copy_widths(theirs)
    limit = family.shared_bytes(family.signature(problem), config, H100)
    assert 0.6 * limit < ours.metadata.shared <= theirs.metadata.shared <= limit
