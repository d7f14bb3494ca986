"""What the files of cases share. Importing it imports `no_gpu`."""

import re
from uuid import uuid4

import torch
import triton
from no_gpu import compiled
from torch._dynamo import lookup_backend
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from predictor import Config, get_device
from predictor.families.vendor import VENDOR
from predictor.gpu.inductor import hooks, say_once

CLASSIC, TMA = Config(32, 64, 32, 4, 3), Config(64, 64, 64, 4, 3, knobs={"tma": 1})
FP8, H100 = torch.float8_e4m3fn, get_device("h100")
OURS, PLAIN = lookup_backend("tile_predictor"), lookup_backend("inductor")


def always(config, sites=None):
    """A backend with our hooks, and no model."""

    def choose(site):
        (sites if sites is not None else []).append(site)
        return VENDOR if site.obstacle else config

    return lambda graph, inputs: hooks.Compiler(choose, uuid4().hex, say_once)(graph, inputs, {})


def sites_of(function, *tensors, **how):
    compiled(always(VENDOR, sites := []), function, *tensors, **how)
    return sites


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert (actual.float() - expected).norm() < 0.004 * expected.norm()


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def scaled(x, weight, x_scale, weight_scale):
    return torch._scaled_mm(x, weight.T, x_scale, weight_scale, out_dtype=torch.float16)


def last_template(made, config):
    types = eval(re.findall(r"'signature': (\{.*?\})", made.source)[-1])
    hints = {(place,): [["tt.divisibility", 16]] for place in range(len(types))}
    options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return triton.compile(ASTSource(made.kernels[-1].function, types, {}, hints), GPUTarget("cuda", 90, 32), options)
