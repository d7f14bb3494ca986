"""Problems as rocMLIR problem strings and MIOpenDriver command lines."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice

from .. import dtypes
from ..data.table import HEADER_SEARCH_LINES, boolean, integer, is_parquet, text_lines
from ..device import Device
from ..errors import InputError
from ..files import PathLike, check_size
from ..problem import Conv2d, Gemm, Problem

_CONV_TYPES = {
    "conv": "f32",
    "convfp16": "f16",
    "convbfp16": "bf16",
    "convint8": "i8",
    "convfp8": "fp8",
    "convbf8": "bf8",
}
_CONV_FLAGS = {  # the long name, and MIOpen's default
    "F": ("forw", 0),
    "n": ("batchsize", 100),
    "c": ("in_channels", 3),
    "k": ("out_channels", 32),
    "H": ("in_h", 32),
    "W": ("in_w", 32),
    "y": ("fil_h", 3),
    "x": ("fil_w", 3),
    "p": ("pad_h", 0),
    "q": ("pad_w", 0),
    "u": ("conv_stride_h", 1),
    "v": ("conv_stride_w", 1),
    "l": ("dilation_h", 1),
    "j": ("dilation_w", 1),
    "g": ("group_count", 1),
    "_": ("spatial_dim", 2),
    "I": ("in_layout", "NCHW"),
    "m": ("mode", "conv"),
    "z": ("pad_mode", "default"),
}
_CONV = re.compile(r"(?:^|\s)(conv\w*)\s+(--?[a-zA-Z_].*)")
_GEMM = re.compile(r"\s*-[a-zA-Z]\w*\s")


class Unsupported(InputError):
    """A well-formed problem of a kind that we have no word for."""


def is_command_line(line: str) -> bool:
    return bool(_CONV.search(line) or _GEMM.match(line))


def has_command_lines(path: PathLike) -> bool:
    check_size(path)
    return not is_parquet(path) and any(is_command_line(line) for _, line in islice(_entries(path), 1))


def _entries(path: PathLike) -> Iterator[tuple[int, str]]:
    """Numbered lines, less the empty ones, comments, and a title: what comes before the first flag."""
    lines = enumerate(map(str.strip, text_lines(path)), 1)
    written = ((number, line) for number, line in lines if line and not line.startswith("#"))
    return dropwhile(lambda entry: entry[0] < HEADER_SEARCH_LINES and not _flags(entry[1]), written)


def read_command_lines(path: PathLike, device: Device | None) -> Iterator[tuple[Problem, str]]:
    for number, line in _entries(path):
        try:
            yield parse_problem(line, device), line
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None


def parse_problem(line: str, device: Device | None) -> Problem:
    if conv := _CONV.search(line):
        if (kind := conv[1].partition("_")[0]) not in _CONV_TYPES:
            raise Unsupported(f"{conv[1]} is not one of {', '.join(_CONV_TYPES)}")
        flags = _flags(conv[2])
        values = {name: flags.get(short, flags.get(name, default)) for short, (name, default) in _CONV_FLAGS.items()}
        return make_conv(element_type(_CONV_TYPES[kind], device), values)
    flags = _flags(line)
    if missing := [name for name in "tmnk" if name not in flags]:
        raise InputError(f"not a conv command line, and not a GEMM: it has no -{missing[0]}")
    return make_gemm(flags, device)


def _flags(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?:^|\s)--?([a-zA-Z_]\w*)(?:[\s=]+(?!--?[a-zA-Z_])(\S+))?", text))


def element_type(name: str, device: Device | None) -> str:
    """These tools write `fp8` for whichever kind the device has. Of two operand types, we keep the first."""
    try:
        dtype = dtypes.canonical(re.sub(r"^(fp8|bf8)_(fp8|bf8)$", r"\1", name.strip()))
    except InputError as error:
        raise (Unsupported(str(error)) if name.lower().startswith(("f4", "f6")) else error) from None
    return dtypes.on_device(dtype, device is not None and device.fp8_is_fnuz)


def make_gemm(flags: dict[str, str], device: Device | None) -> Gemm:
    if flags.get("scaledGemm", "false").lower() not in ("false", "0"):
        raise Unsupported("scaled GEMMs are not supported")
    m, n, k, batch = (integer(name, flags.get(name, 1)) for name in "mnkg")
    trans_a, trans_b = (boolean(name, flags.get(name, False)) for name in ("transA", "transB"))
    out_dtype = element_type(flags["out_datatype"], device) if "out_datatype" in flags else ""
    return Gemm(
        m,
        n,
        k,
        dtype=element_type(flags["t"], device),
        batch=batch,
        trans_a=trans_a,
        trans_b=trans_b,
        out_dtype=out_dtype,
    )


def make_conv(dtype: str, given: dict[str, object]) -> Conv2d:
    """From MIOpenDriver's long flag names."""
    values = dict(_CONV_FLAGS.values()) | given
    size = {name: integer(name, values[name]) for name, default in _CONV_FLAGS.values() if isinstance(default, int)}
    if size["forw"] and not size["forw"] & 1:
        raise Unsupported("only forward convs are supported")
    if size["spatial_dim"] != 2 or values["mode"] != "conv" or values["pad_mode"] != "default":
        raise Unsupported("only plain 2-D convs with explicit padding are supported")
    if size["conv_stride_h"] != size["conv_stride_w"] or size["dilation_h"] != size["dilation_w"]:
        raise Unsupported("stride and dilation must each be the same in height and width")
    layout = str(values["in_layout"]).lower().translate(str.maketrans("01", "hw", "g"))
    if layout not in ("nchw", "nhwc"):
        raise Unsupported(f"the layout {values['in_layout']} is neither NCHW nor NHWC")
    return Conv2d(
        batch=size["batchsize"],
        in_h=size["in_h"],
        in_w=size["in_w"],
        in_channels=size["in_channels"],
        out_channels=size["out_channels"],
        filter_h=size["fil_h"],
        filter_w=size["fil_w"],
        stride=size["conv_stride_h"],
        pad_h=size["pad_h"],
        pad_w=size["pad_w"],
        dilation=size["dilation_h"],
        groups=size["group_count"],
        layout=layout,
        dtype=dtype,
    )


def problem_string(p: Problem) -> str:
    """As rocMLIR keys its tuning databases."""

    def name(dtype: str) -> str:
        return {"fp8_e4m3": "fp8", "fp8_e5m2": "bf8"}.get(dtype.removesuffix("fnuz"), dtype)

    both = f"{name(p.dtype)}_{name(p.dtype)}" if p.dtype.startswith("fp8") else p.dtype
    if isinstance(p, Gemm):
        flags = f"-transA {str(p.trans_a).lower()} -transB {str(p.trans_b).lower()}"
        return f"-t {both} -out_datatype {name(p.out_dtype)} {flags} -g {p.batch} -m {p.m} -n {p.n} -k {p.k}"
    kind = {dtype: kind for kind, dtype in _CONV_TYPES.items()}.get(both, f"conv{both}")
    layouts = "-f GNC01 -I NGC01 -O NGC01" if p.layout == "nchw" else "-f GN01C -I N01GC -O N01GC"
    return (
        f"{kind} -F 1 {layouts} -n {p.batch} -c {p.in_channels} -H {p.in_h} -W {p.in_w} -k {p.out_channels} "
        f"-y {p.filter_h} -x {p.filter_w} -p {p.pad_h} -q {p.pad_w} -u {p.stride} -v {p.stride} "
        f"-l {p.dilation} -j {p.dilation} -m conv -g {p.groups} -t 1"
    )


def skipped_note(reasons: Counter[str]) -> None:
    for reason, count in reasons.most_common():
        logging.getLogger(__name__).warning("skipped %d entries: %s", count, reason)
