"""The collector's copies of Inductor's templates, against the real ones."""

import re
from dataclasses import replace

import pytest
import torch
import triton
from backend_support import CLASSIC, H100, TMA, always, assert_close, random, scaled
from no_gpu import compiled
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from predictor import Gemm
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
    types = eval(re.search(r"'signature': (\{.*?\})", made.source)[1])
    hints = {(place,): [["tt.divisibility", 16]] for place in range(len(types))}
    options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    theirs = triton.compile(ASTSource(made.kernels[0].function, types, {}, hints), GPUTarget("cuda", 90, 32), options)
    ours = compiled_for(problem, config, H100, "inductor", with_bias=False)
    assert ours.metadata.shared == theirs.metadata.shared
    assert copy_widths(ours) == copy_widths(theirs)
