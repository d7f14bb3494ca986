"""Linear layers of one row, as reductions."""

import logging

import pytest
import torch
import torch.nn.functional as F
import triton
from backend_support import OURS, always, assert_close, random, sites_of
from no_gpu import compiled, empty
from torch._inductor.utils import fresh_cache

from predictor.gpu.inductor.one_row import REDUCTION, suits_a_reduction

ROW, WEIGHT = random(1, 520), random(130, 520)
ONE_ROW = {
    "linear": (F.linear, ROW, WEIGHT),
    "a bias, in three dimensions": (lambda x, w, b: F.linear(x, w, b).relu(), random(1, 1, 520), WEIGHT, random(130)),
    "addmm": (lambda c, x, w: c.addmm(x, w.T, beta=2, alpha=3), random(1, 1) * 20, ROW, WEIGHT),
    "one output": (F.linear, ROW, random(1, 520), random(1)),
    "the last token": (lambda x, w: F.linear(x.narrow(0, 4, 1), w), random(5, 520), WEIGHT),
    "gate and up": (lambda x, g, u: F.relu(F.linear(x, g)) * F.linear(x, u), ROW / 4, WEIGHT, WEIGHT.flip(0)),
    "products that overflow f16": (F.linear, ROW * 0 + 300, WEIGHT / 8 + torch.tensor([300, -300] * 260).half()),
}


@pytest.mark.parametrize("name", ONE_ROW)
@fresh_cache()
def test_layers_of_one_row_become_one_reduction_with_our_blocks(name, caplog):
    function, *tensors = ONE_ROW[name]
    caplog.set_level(logging.INFO, "predictor")
    made = compiled(OURS, function, *tensors)
    assert made.launches == ["other"]
    assert "config={'XBLOCK': 1, 'R0_BLOCK': 1024, 'num_warps': 4}" in made.source
    assert ": a reduction: " in caplog.text
    if triton.knobs.runtime.interpret:
        assert_close(made.call(*tensors)[0], function(*(one.float() for one in tensors)))


def test_other_reductions_keep_inductors_blocks():
    made = compiled(always(REDUCTION), lambda x, w: F.linear(x, w).softmax(-1), empty(1, 512), empty(4096, 512))
    assert (len(made.launches), made.source.count("@triton_heuristics.fixed_config")) == (2, 1)


@pytest.mark.parametrize(
    ("function", "x", "weight", "dynamic"),
    [
        (F.linear, empty(2, 512), empty(256, 512), ()),
        (F.linear, empty(1, 512), empty(256, 512), [(1, 0)]),
        (F.linear, empty(1, 16), empty(256, 16), ()),
        (F.linear, empty(1, 512), empty(32000, 512), ()),
        (F.linear, empty(1, 5461), empty(2048, 5461), ()),
        (torch.mm, empty(1, 512), empty(512, 256), ()),
    ],
    ids=["two rows", "a dynamic size", "a short row", "many short rows", "odd rows", "a weight by columns"],
)
def test_what_is_no_reduction(function, x, weight, dynamic):
    assert not suits_a_reduction(sites_of(function, x, weight, dynamic=dynamic)[0])
