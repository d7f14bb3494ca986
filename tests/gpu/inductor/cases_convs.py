"""Convs as our templates: what they compute, what they fuse, and when they step aside."""

import logging
import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import triton
from backend_support import H100, OURS, always, assert_close, channels_last, last_template, random, sites_of
from no_gpu import compiled, empty

from predictor import Config, Conv2d
from predictor.families.tiling import LAUNCH_US
from predictor.families.vendor import VENDOR
from predictor.gpu.inductor.epilogues import ConvEpilogue

CLASSIC, NARROW = Config(32, 64, 32, 4, 3), Config(64, 32, 32, 4, 3)
TMA = Config(64, 64, 32, 4, 3, knobs={"tma": 1, "persistent": 1, "patch_h": 4, "patch_w": 4})
CONFIGS = {"classic": CLASSIC, "narrow": NARROW, "tma": TMA}
SPLIT = {"classic": replace(CLASSIC, split_k=4), "tma": replace(TMA, split_k=4)}


def image(*shape):
    return channels_last(random(*shape))


def as_nhwc(tensor):
    """Without cuDNN, a traced conv's result claims to be NCHW, and the graph would have to return that."""
    return tensor.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)


def checked(config, function, *tensors, **how):
    made = compiled(always(config), lambda *tensors: as_nhwc(function(*tensors)), *tensors, **how)
    if triton.knobs.runtime.interpret:
        sizes = [tensors[place].shape[axis] for place, axis in how.get("dynamic", ())]
        assert_close(made.call(*tensors, *sizes)[0], as_nhwc(function(*(one.float() for one in tensors))))
    return made


def block(x, first, second, mean, variance, scale, bias):
    inner = F.batch_norm(F.conv2d(x, first, padding=1), mean, variance, scale, bias).relu()
    return (F.conv2d(inner, second, bias) + x).relu()


BLOCK = image(2, 72, 6, 10), image(72, 72, 3, 3), image(72, 72, 1, 1) / 8, random(72), random(72) ** 2 + 500
BLOCK += random(72) + 1, random(72) / 2


@pytest.mark.parametrize("name", CONFIGS)
def test_a_template_takes_the_bias_the_norm_the_residual_and_the_activation(name):
    made = checked(CONFIGS[name], block, *BLOCK)
    assert made.launches == ["template", "template"]
    assert len(re.findall(r"tl.load\(.*\[1, BLOCK_N\].*is_channel", made.source)) == 5


@pytest.mark.parametrize("name", SPLIT)
def test_with_split_k_the_sum_of_the_slices_takes_them(name):
    assert checked(SPLIT[name], block, *BLOCK).launches == ["template", "other"] * 2


@pytest.mark.parametrize("name", ["classic", "tma"])
@pytest.mark.parametrize(
    ("x", "weight", "window"),
    [
        ((3, 16, 8, 6), (24, 16, 3, 3), {"stride": 2, "padding": 1}),
        ((1, 16, 9, 7), (24, 16, 1, 1), {"stride": 2}),
        ((1, 16, 9, 7), (8, 16, 3, 2), {"dilation": 2, "padding": (2, 0)}),
        ((1, 40, 1, 1), (8, 40, 1, 1), {}),
        ((2, 16, 5, 1), (8, 16, 3, 3), {"padding": [1]}),
    ],
    ids=["strided", "a shortcut", "dilated", "one pixel", "one column"],
)
def test_windows(name, x, weight, window):
    made = checked(CONFIGS[name], lambda x, w: F.conv2d(x, w, **window).relu(), image(*x), image(*weight))
    assert made.launches == ["template"]


@pytest.mark.parametrize(("channels", "copies"), [(1, 2), (3, 2), (4, 0), (10, 2), (12, 0)])
def test_channels_are_padded_unless_they_fill_wide_loads(channels, copies):
    tensors = image(2, channels, 12, 9), image(5, channels, 5, 5), random(5)
    made = checked(NARROW, lambda x, w, b: F.conv2d(x, w, b, 2, 2), *tensors)
    assert made.launches == ["other"] * copies + ["template"]


@pytest.mark.parametrize(("name", "taps"), [("classic", 3), ("tma", 1)])
@pytest.mark.parametrize(
    ("view", "copies"),
    [
        (lambda x: x.narrow(1, 16, 16), 0),
        (lambda x: x.narrow(1, 3, 16), 1),
        (lambda x: x.narrow(1, 0, 16).narrow(3, 2, 6), 1),
        (lambda x: x.narrow(0, 0, 1).narrow(1, 0, 16).expand(3, -1, -1, -1), 1),
    ],
    ids=["half of the channels", "from an odd channel", "a crop", "one image for all"],
)
def test_a_view_is_copied_unless_it_is_some_aligned_channels(name, taps, view, copies):
    tensors = image(2, 32, 6, 8), image(16, 16, taps, taps)
    made = checked(CONFIGS[name], lambda x, w: F.conv2d(view(x), w, padding=taps // 2), *tensors)
    assert made.launches == ["other"] * copies + ["template"]


def test_nchw_operands_are_copied_and_an_nchw_result_is_not_written_by_the_template():
    def layer(x, weight):
        return F.conv2d(x, weight, padding=1).relu()

    made = compiled(always(CLASSIC), layer, *(tensors := (random(2, 16, 6, 8), random(24, 16, 3, 3))))
    assert made.launches == ["other", "other", "template", "other"]
    if triton.knobs.runtime.interpret:
        assert_close(result := made.call(*tensors)[0], layer(*(one.float() for one in tensors)))
        assert result.is_contiguous()


def test_a_dynamic_batch_gets_the_classic_template_and_is_weighed_over_its_range():
    tensors, how = (image(5, 16, 6, 8), image(24, 16, 3, 3)), {"dynamic": [(0, 0)]}
    [site] = sites_of(F.conv2d, *tensors, **how)
    assert ([problem.batch for problem in site.problems()], site.allows_tma) == ([5, 2, 64], False)
    assert "template" in compiled(always(CLASSIC), F.conv2d, *tensors, **how).launches


@pytest.mark.parametrize(
    ("function", "tensors", "dynamic", "why"),
    [
        (F.conv2d, (empty(2, 64, 9, 11), empty(64, 64, 3, 3)), [(0, 2)], "dynamic"),
        (F.conv2d, (empty(1024, 64, 256, 256), empty(64, 64, 1, 1)), [], "2**31"),
        (lambda x, w: F.conv2d(x, w, groups=64), (empty(2, 64, 9, 11), empty(64, 1, 3, 3)), [], "one group"),
        (F.conv2d, (empty(2, 64, 9, 11).float(), empty(64, 64, 3, 3).float()), [], "f32"),
        (lambda x, w: F.conv2d(x, w, stride=(2, 1)), (empty(2, 64, 9, 11), empty(64, 64, 3, 3)), [], "stride"),
    ],
)
def test_what_is_left_to_cudnn(function, tensors, dynamic, why, caplog):
    caplog.set_level(logging.INFO, "predictor")
    assert (
        "convolution" in compiled(OURS, function, *tensors, dynamic=dynamic, options={"fx_graph_cache": False}).launches
    )
    [message] = caplog.messages
    assert ": ATen: " in message and why in message


@pytest.mark.parametrize(
    ("x", "weight", "runner"),
    [((4, 64, 24, 24), (96, 64, 3, 3), "template"), ((16, 256, 96, 96), (256, 256, 3, 3), "convolution")],
    ids=["a small layer", "a long one, on which cuDNN is at its best"],
)
def test_the_shipped_model_chooses(x, weight, runner):
    tensors = channels_last(empty(*x)), channels_last(empty(*weight))
    assert compiled(OURS, lambda x, w: F.conv2d(x, w, padding=1).amax(1), *tensors).launches[0] == runner


def test_a_layout_change_and_an_epilogue_count_against_who_needs_them():
    conv = Conv2d(batch=32, in_h=56, in_w=56, in_channels=64, out_channels=256, filter_h=1, filter_w=1)
    tiles = [CLASSIC, SPLIT["classic"]]
    pixels, plain = 32 * 56 * 56, ConvEpilogue(False, 0, 0, 0, changes_layout=False)

    def pass_us(elements):
        return LAUNCH_US + 2 * elements / (H100.bandwidth_tb_s * 1e6)

    assert (extras := plain.extras(conv, H100, tiles)).aten_us == 0 and not extras.template_us.any()
    copies_us = plain._replace(changes_layout=True).extras(conv, H100, tiles).template_us
    assert copies_us == pytest.approx(pass_us(2 * pixels * 64) + pass_us(2 * pixels * 256))
    residual = ConvEpilogue(True, 2, 0, 1, changes_layout=False).extras(conv, H100, tiles)
    assert residual.aten_us == pytest.approx(pass_us(3 * pixels * 256))
    assert residual.aten_us > residual.template_us[0] > residual.template_us[1] == 0


@pytest.mark.parametrize(
    ("function", "x", "weight"),
    [
        (F.conv1d, (2, 8, 9), (8, 8, 3)),
        (F.conv_transpose2d, (2, 8, 9, 9), (8, 8, 3, 3)),
        (F.conv3d, (2, 8, 4, 4, 4), (8, 8, 1, 1, 1)),
    ],
)
def test_other_kinds_of_conv_are_no_sites(function, x, weight):
    assert not sites_of(function, empty(*x), empty(*weight))


@pytest.mark.parametrize(
    ("between", "saved"),
    [
        (lambda y: y, 1),
        (F.silu, 1),
        (lambda y: F.max_pool2d(y.relu(), 3, 2, 1), 1),
        (lambda y: F.interpolate(y.relu(), scale_factor=2), 0),
    ],
    ids=["a bias alone", "an activation", "pooling", "upsampling"],
)
def test_a_convs_epilogue_counts_only_where_fusing_it_saves_a_kernel(between, saved):
    def layers(x, weight, bias):
        return F.conv2d(between(F.conv2d(x, weight, bias)), weight).amax(1)

    tensors = channels_last(empty(2, 64, 16, 16)), empty(64, 64, 1, 1), empty(64)
    assert [site.epilogue().saves_a_kernel for site in sites_of(layers, *tensors)] == [saved, False]
    fused, apart = (len(compiled(always(config), layers, *tensors).launches) for config in (CLASSIC, VENDOR))
    assert apart - fused == saved


@pytest.mark.skipif(triton.knobs.runtime.interpret, reason="compiles kernels")
@pytest.mark.parametrize(
    ("config", "x", "weight"),
    [
        (Config(64, 64, 32, 4, 3), (5, 3, 72, 88), (40, 3, 7, 7)),
        (replace(TMA, knobs={"tma": 1, "patch_h": 8, "patch_w": 8}), (2, 40, 114, 114), (64, 40, 7, 7)),
    ],
    ids=["classic", "tma"],
)
def test_no_indices_are_packed_into_the_16_bit_sums_that_ptxas_gets_wrong(config, x, weight):
    tensors = channels_last(empty(*x)), channels_last(empty(*weight))
    made = compiled(always(config), lambda x, w: as_nhwc(F.conv2d(x, w, None, 2, 3)), *tensors)
    assert "s16x2" not in last_template(made, config).asm["ptx"]
