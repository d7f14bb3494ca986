"""The statistics of group norms: what strips compute, and where Inductor keeps its own way."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from backend_support import CLASSIC, always, channels_last, random
from no_gpu import compiled, empty
from triton.language.extra import libdevice

from predictor.gpu.inductor import group_norms

IMAGE, NCHW = channels_last(empty(8, 64, 96, 96)), empty(8, 64, 96, 96)


def norm(x):
    return F.group_norm(x, 8)


@pytest.mark.parametrize(
    ("function", "tensors", "dynamic"),
    [
        (norm, [IMAGE], ()),
        (norm, [IMAGE], [(0, 0)]),
        (lambda x, time: norm(torch.cat([x + time.view(8, 64, 1, 1), x], 1)), [IMAGE, empty(8, 64)], ()),
        (lambda tokens: norm(tokens.mT), [empty(8, 96 * 96, 64)], ()),
        (lambda x, w: norm(F.conv2d(x, w, padding=1)), [NCHW, empty(64, 64, 3, 3)], ()),
    ],
    ids=["an image", "a dynamic batch", "a skip connection", "tokens", "a conv that Inductor converts"],
)
def test_one_kernel_reads_the_strips_with_channels_side_by_side(function, tensors, dynamic, caplog):
    made = compiled(always(CLASSIC), function, *tensors, dynamic=dynamic)
    [reader] = (kernel.bare for kernel in made.kernels if "r0_numel = 256\n" in kernel.bare)
    assert "x0 = (xindex % 64)" in reader or "x0 = (xindex % 128)" in reader  # neighbours differ in their channels
    assert all("<= 2147483647" in str(guard.expr) for guard in made.guards)  # Inductor's own, for 32-bit indices
    assert "hooks failed" not in caplog.text


@pytest.mark.parametrize(
    ("function", "tensors", "dynamic"),
    [
        (norm, [NCHW], ()),
        (lambda x, y: norm(x + y), [IMAGE, NCHW], ()),
        (lambda x, w: norm(F.conv3d(x, w, padding=1)), [empty(2, 64, 4, 48, 48), empty(64, 64, 3, 3, 3)], ()),
        (norm, [IMAGE], [(0, 2)]),
        (norm, [channels_last(empty(1, 64, 96, 96))], ()),
        (norm, [channels_last(empty(64, 64, 32, 32))], ()),
        (norm, [channels_last(empty(2, 64, 97, 97))], ()),
        (lambda x: torch.var_mean(x.float(), [2, 3], correction=0, keepdim=True)[0], [IMAGE], ()),
    ],
    ids=["NCHW", "partly", "a video", "dynamic pixels", "a small tensor", "small groups", "no even strips", "no norm"],
)
def test_what_is_left_to_inductor(function, tensors, dynamic, monkeypatch, caplog):
    monkeypatch.setattr(group_norms, "_by_strips", lambda *_: pytest.fail("it was cut into strips"))
    compiled(always(CLASSIC), function, *tensors, dynamic=dynamic)
    assert "hooks failed" not in caplog.text


def test_strips_give_the_mean_and_the_variance_of_each_group(monkeypatch):
    monkeypatch.setattr(group_norms, "strip_pixels", lambda *_: 12)  # the interpreter is slow at reductions
    monkeypatch.setattr(libdevice, "rsqrt", lambda x: tl.rsqrt(x))  # and has no libdevice
    slopes = torch.arange(6.0).view(6, 1, 1) + torch.arange(4.0).view(4, 1)  # so that channels and strips differ
    x = channels_last(random(2, 6, 4, 9, dtype=torch.float32) + slopes + 1000)

    def statistics(x):
        _, mean, inverse_deviation = torch.native_group_norm(x, None, None, 2, 6, 36, 3, 1e-9)
        return torch.stack([mean - 1000, inverse_deviation])

    made = compiled(always(CLASSIC), statistics, x)
    assert "r0_numel = 12\n" in made.source
    if triton.knobs.runtime.interpret:
        torch.testing.assert_close(made.call(x)[0].double(), statistics(x.double()), rtol=1e-3, atol=0)
