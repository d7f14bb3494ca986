"""Our two conv templates for Inductor: their parameters and grids, and the same as Triton kernels for the collector.

A template writes its output as a matrix of pixels by filters. With split-K it writes one such matrix of float32 for
each slice. Timings belong to these templates: if their generated code changes, measure again.

Both add a `zero` that the compiler cannot see to each index that it knows to be small. LLVM would otherwise pack pairs
of them into 16 bits, and ptxas 12.8 and 12.9 can drop the constant from such a sum, which gives wrong results
(https://github.com/triton-lang/triton/issues/11581).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import gcd
from pathlib import Path
from typing import Any

import jinja2

from ...config import Config
from ...families.inductor_conv import VECTOR, padded_channels
from ...families.tma import WARP_GROUP_ROWS, is_a_gemm
from ...problem import Conv2d, ceil_div
from .templates import loaded

Parameters = Mapping[str, Any]

# The collector passes these as arguments, so that one binary serves many problems. The rest are constants there too.
_CHANNEL_COUNTS = ("C", "RUN", "PIXEL_STRIDE", "ROW_STRIDE", "IMAGE_STRIDE")
_SIZES = ("N", "H", "W", "P", "Q", "R", "S", "RUNS", "PAD_H", "PAD_W", "STEPS", "SPLIT_K", *_CHANNEL_COUNTS)
_ARGUMENTS = (*_SIZES, "PROGRAMS")


def text_of(is_tma: bool) -> str:
    return Path(__file__).with_name(f"conv_{'tma' if is_tma else 'classic'}.py.jinja").read_text(encoding="utf-8")


def as_launched(conv: Conv2d) -> Conv2d:
    """In a GEMM each pixel passes for an image, which spares a template its arithmetic on rows and columns."""
    conv = replace(conv, in_channels=padded_channels(conv.in_channels))
    return replace(conv, batch=conv.bmnk[1], in_h=1, in_w=1, dilation=1) if is_a_gemm(conv) else conv


def parameters(conv: Conv2d, config: Config, units: int, strides: Sequence[int] = ()) -> Parameters:
    """`strides` are the input's, from one image, row and pixel to the next. Without them it is dense."""
    channels, is_tma, (rows, columns) = conv.in_channels, bool(config.knobs.get("tma")), conv.axes
    image, row, pixel = strides or (conv.in_h * conv.in_w * channels, conv.in_w * channels, channels)
    runs = 1 if columns.dilation == 1 and pixel == channels and not is_tma else conv.filter_w
    run = conv.filter_w // runs * channels
    return {
        **{"H": conv.in_h, "W": conv.in_w, "C": channels, "P": conv.out_h, "Q": conv.out_w, "N": conv.out_channels},
        **{"R": conv.filter_h, "S": conv.filter_w, "PAD_H": conv.pad_h, "PAD_W": conv.pad_w},
        **{"STRIDE": rows.stride, "DILATION": rows.dilation, "RUNS": runs, "RUN": run},
        **{"IMAGE_STRIDE": image, "ROW_STRIDE": row, "PIXEL_STRIDE": pixel},
        **dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), config.tile)),
        **{name.upper(): config.knobs.get(name, 0) or 1 for name in ("patch_h", "patch_w")},
        "SPLIT_K": config.split_k,
        "STEPS": ceil_div(conv.filter_h * runs * ceil_div(run, config.block_k), config.split_k),  # of one slice
        "PROGRAMS": config.knobs.get("persistent", 0) * units,
        "IS_TMA": is_tma,
        "IS_PERSISTENT": bool(config.knobs.get("persistent")),
        "IS_SPLIT": config.split_k > 1,
        "IS_STRIDED": rows.stride > 1,
        "MASKS_EDGES": conv.pad_h + conv.pad_w > 0 and not is_tma,
        # With the filters as its rows, a thread holds few channels of a tile, and so folds few of a batch norm's.
        "TRANSPOSED": config.block_n >= WARP_GROUP_ROWS,
    }


def grid(batch: Any, meta: Parameters, *, cdiv: Callable[..., Any] = ceil_div) -> tuple[Any, Any, int]:
    """Inductor passes a `cdiv` that also takes a symbolic batch."""
    tiles_n = cdiv(meta["N"], meta["BLOCK_N"])
    if not meta["IS_TMA"]:
        return cdiv(batch * meta["P"] * meta["Q"], meta["BLOCK_M"]) * tiles_n, meta["SPLIT_K"], 1
    patches = cdiv(meta["P"], meta["PATCH_H"]) * cdiv(meta["Q"], meta["PATCH_W"])
    tiles = cdiv(batch, meta["BLOCK_M"] // (meta["PATCH_H"] * meta["PATCH_W"])) * patches * tiles_n * meta["SPLIT_K"]
    return min(tiles, meta["PROGRAMS"] or tiles), 1, 1


def for_the_collector(meta: Parameters) -> tuple[tuple[tuple[str, Any], ...], tuple[int, ...]]:
    """What the source depends on, and the arguments that follow the batch."""
    constants = {name: value for name, value in meta.items() if name not in _ARGUMENTS}
    if meta["H"] == meta["W"] == meta["R"] == meta["S"] == 1 and meta["PAD_H"] == meta["PAD_W"] == 0:
        constants |= dict.fromkeys(("H", "W", "P", "Q", "R", "S", "RUNS"), 1) | {"PAD_H": 0, "PAD_W": 0}
    if not meta["IS_TMA"]:
        del constants["STRIDE"], constants["IS_STRIDED"]
    del constants["DILATION"]
    constants["C_MULTIPLE"] = gcd(meta["C"], VECTOR)
    constants["N_MULTIPLE"] = 1 if meta["N"] % VECTOR else VECTOR
    return tuple(constants.items()), tuple(meta[name] for name in (*_SIZES, "STRIDE", "DILATION"))


@cache
def kernel_of(constants: tuple[tuple[str, Any], ...]) -> Any:
    """The inner functions stand in for those that Inductor gives a template."""
    known, names = dict(constants), ["batch", *_SIZES, "STRIDE", "DILATION"]
    arguments = [f"unused_{name}" if name in known else name for name in names]
    head = [
        f"@triton.jit(do_not_specialize={arguments})\ndef template(X, FILTERS, out, bias, {', '.join(arguments)}):",
        *(f"{name}: tl.constexpr = {value}" for name, value in (known | {"INDEX_DTYPE": "tl.int32"}).items()),
        *(f"{name} = {name} // C_MULTIPLE * C_MULTIPLE" for name in _CHANNEL_COUNTS),
        "N = N // N_MULTIPLE * N_MULTIPLE",
    ]
    source = jinja2.Template(text_of(known["IS_TMA"]), undefined=jinja2.StrictUndefined).render(
        known,
        def_kernel=lambda *_: "import triton\nimport triton.language as tl\n\n" + "\n    ".join(head),
        size=lambda *_: "batch",
        store_output=lambda indices, value, mask, **_: f"tl.store(out + (idx_m * N + idx_n), {value}, {mask})",
    )
    return loaded(source)
