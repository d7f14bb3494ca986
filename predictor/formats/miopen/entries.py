"""One entry of a perf-db: the key that names a conv, and the values that name a kernel."""

from collections.abc import Mapping
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

from ...config import Config
from ...families.miopen import FILL
from ...problem import BACKWARD_WEIGHTS, DIRECTIONS, FORWARD, Axis, Conv2d
from ..command_lines import axis_of, conv_of, conv_values, element_type
from ..logs import Unsupported

SOLVERS = {
    direction: f"ConvAsmImplicitGemmGTCDynamic{name}XdlopsNHWC"
    for direction, name in zip(DIRECTIONS, ("Fwd", "Bwd", "Wrw"))
}
KEY_FIELDS = (
    *("spatial_dim", "in_channels", "in_h", "in_w", "in_d", "fil_h", "fil_w", "fil_d", "out_channels", "batchsize"),
    *("pad_h", "pad_w", "pad_d", "conv_stride_h", "conv_stride_w", "conv_stride_d", "dilation_h", "dilation_w"),
    *("dilation_d", "bias", "group_count", "layout", "data_type", "direction"),
)
_NO_DEPTH = {"spatial_dim": 2, "in_d": 1, "fil_d": 1, "pad_d": 0, "conv_stride_d": 0, "dilation_d": 0, "bias": 0}
_LETTERS = dict(zip(DIRECTIONS, "FBW"))
_TYPES = {"f32": "FP32", "f16": "FP16", "bf16": "BF16"}


def conv_of_key(key: Mapping[str, Any], direction: str) -> Conv2d:
    """A backward key has the gradient, which is the forward conv's output, as its input."""
    values = {**key, "in_layout": key["layout"]}
    for letter in "hw":
        axis = axis_of(key, letter)
        if direction != FORWARD:
            values[f"in_{letter}"] = _input_size(axis)
        elif axis.out_size < 1:
            raise Unsupported("the filter is larger than the padded input")
    if direction != FORWARD:
        values |= {"in_channels": key["out_channels"], "out_channels": key["in_channels"]}
    return conv_of(element_type(key["data_type"], None), values, direction)


def _input_size(output: Axis) -> int:
    """Under a stride, several sizes give one output. Networks mostly have the one that the stride divides."""
    least, divisible = output.least_source, output.size * output.stride
    return divisible if least <= divisible < least + output.stride else max(least, 1)


def key_of(conv: Conv2d) -> str:
    key = _NO_DEPTH | conv_values(conv)
    key |= {"layout": conv.layout.upper(), "data_type": _TYPES[conv.dtype], "direction": _LETTERS[conv.direction]}
    if conv.direction != FORWARD:
        key |= {"in_channels": conv.out_channels, "out_channels": conv.in_channels}
        key |= {"in_h": conv.out_h, "in_w": conv.out_w}
    return "x".join(str(key[name]) for name in KEY_FIELDS)


def is_unit(conv: Conv2d) -> bool:
    """Whether it is a GEMM as it stands."""
    return all(axis.taps == 1 and axis.pad == 0 and (axis.stride == 1 or axis.size == 1) for axis in conv.axes)


class Solution(NamedTuple):
    """One of the kernels that MIOpen was built with, and a split for it."""

    text: str
    config: Config
    unit_only: bool
    pads_channels: bool
    vector_store: int
    m_load: int  # elements that a lane loads at once, along M and along N
    n_load: int

    def accepts(self, conv: Conv2d) -> bool:
        """What the solver's `IsValid` asks of the channels. MIOpen passes over an entry that fails it."""
        gemm, config = conv.as_gemm, self.config
        if self.unit_only and not is_unit(conv):
            return False
        if conv.direction == BACKWARD_WEIGHTS:
            return conv.dtype == "f32" or gemm.m % self.m_load == gemm.n // gemm.n_taps % self.n_load == 0
        if not self.pads_channels and gemm.channels % (config.block_k * config.split_k):
            return False
        if conv.dtype == "f32" or (self.pads_channels and config.split_k == 1):
            return True
        return gemm.n % (2 if config.split_k > 1 else gcd(config.block_n, self.vector_store or 8)) == 0


@lru_cache(maxsize=8192)
def parse_solution(text: str) -> Solution:
    """The 37 values of `PerformanceConfigAsmImplicitGemmGTC`."""
    direction, _, _, _, nxe, *cells, _ = text.split(",")
    m, n, k, wave_m, wave_n, _, step_m, step_n, repeat_m, repeat_n, *rest = map(int, cells)
    _, store, split, merge_e, _, *lengths = rest
    if len(lengths) != 16:
        raise ValueError("it does not have 37 values")
    waves = m * n // (wave_m * step_m * repeat_m * wave_n * step_n * repeat_n)
    if direction == "wrw":
        config = Config(m, n, k, waves, None, knobs={FILL: split})
    else:
        config = Config(m, n, k, waves, None, 1 << min(split, 31))
    return Solution(text, config, nxe == "0", merge_e > 0, store, max(lengths[3], 1), max(lengths[11], 1))
