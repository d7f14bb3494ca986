"""Problems as rocMLIR problem strings and MIOpenDriver command lines."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, dropwhile
from typing import Any

from .. import dtypes
from ..data.cells import boolean, integer
from ..data.source import HEADER_SEARCH_LINES
from ..device import Device
from ..errors import InputError
from ..problem import BACKWARD_DATA, BACKWARD_WEIGHTS, DIRECTIONS, FORWARD, Axis, Conv2d, Gemm, Problem, direction_named
from .logs import Log, Shape, Unsupported

_CONV_TYPES = {
    "conv": "f32",
    "convfp16": "f16",
    "convbfp16": "bf16",
    "convint8": "i8",
    "convfp8": "fp8",
    "convbf8": "bf8",
}
_CONV_FLAGS = {  # the long name, and MIOpen's default. Its default sizes are nobody's problem
    "F": ("forw", 0),
    "n": ("batchsize", None),
    "c": ("in_channels", None),
    "k": ("out_channels", None),
    "H": ("in_h", None),
    "W": ("in_w", None),
    "y": ("fil_h", None),
    "x": ("fil_w", None),
    "p": ("pad_h", 0),
    "q": ("pad_w", 0),
    "u": ("conv_stride_h", 1),
    "v": ("conv_stride_w", 1),
    "l": ("dilation_h", 1),
    "j": ("dilation_w", 1),
    "g": ("group_count", 1),
    "Y": ("trans_output_pad_h", 0),
    "X": ("trans_output_pad_w", 0),
    "_": ("spatial_dim", 2),
    "I": ("in_layout", "NCHW"),
    "m": ("mode", "conv"),
    "z": ("pad_mode", "default"),
}
_LONG_NAMES = {"batch": "batchsize", "filter_h": "fil_h", "filter_w": "fil_w", "groups": "group_count"} | {
    name: name for name in ("in_h", "in_w", "in_channels", "out_channels", "pad_h", "pad_w")
}
# Our columns for each tool's flag, the one that counts first.
_OURS_OF_CONVS = {name: [column] for column, name in _LONG_NAMES.items()} | {"in_layout": ["layout"]}
_OURS_OF_CONVS |= {f"conv_stride_{axis}": [f"stride_{axis}", "stride"] for axis in "hw"}
_OURS_OF_CONVS |= {f"dilation_{axis}": [f"dilation_{axis}", "dilation"] for axis in "hw"}
_OURS_OF_GEMMS = {"t": "dtype", "out_datatype": "out_dtype", "g": "batch", "transA": "trans_a", "transB": "trans_b"}
_OURS_OF_GEMMS |= {size: size for size in "mnk"}
_DIRECTION_BITS = dict(zip(DIRECTIONS, (1, 2, 4)))
_TRANSPOSED_DIRECTIONS = dict(zip(DIRECTIONS, (BACKWARD_DATA, FORWARD, BACKWARD_WEIGHTS)))
_DRIVER = re.compile(r"MIOpenDriver(?:\.exe)?\"?\s+(\w+)\s+-")
_CONV = re.compile(r"(?:^|\s)(conv\w*)\s+(--?[a-zA-Z_].*)")
_GEMM = re.compile(r"\s*-[a-zA-Z]\w*\s")


def is_command_line(line: str) -> bool:
    return bool(_CONV.search(line) or _GEMM.match(line))


def read_list(log: Log) -> Iterator[Shape]:
    """Of a file with nothing but command lines below its title, which is what comes before the first flag."""
    top = log.source.text[:100_000].split("\n")[:HEADER_SEARCH_LINES]
    lines = log.lines if any(map(is_command_line, top)) or all(line.startswith("#") for line in top) else []
    lines = list(dropwhile(lambda at: at[0] < HEADER_SEARCH_LINES and not read_flags(at[1]), lines))
    for number, line in lines if lines and is_command_line(lines[0][1]) else ():
        yield from _shapes(log, number, line)


def read_miopen_log(log: Log) -> Iterator[Shape]:
    """The program's own output is passed over."""
    for number, line in log.lines_if_it_has("MIOpenDriver"):
        if is_command_line(line):
            yield from _shapes(log, number, line)
        elif driver := _DRIVER.search(line):
            with log.entry(number):
                raise Unsupported(f"{driver[1]} is no conv")


def _shapes(log: Log, number: int, line: str) -> Iterator[Shape]:
    with log.entry(number):
        yield from (Shape(number, problem, line) for problem in parse_problems(line, log.device, log.source.default))


def parse_problems(line: str, device: Device | None, default: Callable[[str], Any] = lambda _: None) -> list[Problem]:
    """A GEMM, or a conv in each direction of the mask `-F`, where 0 stands for all.

    `default` gives the value of one of our columns, for a flag that is left out.
    """
    if not (conv := _CONV.search(line)):
        flags = read_flags(line)
        for flag, column in _OURS_OF_GEMMS.items():
            if flag not in flags and default(column) is not None:
                flags[flag] = str(default(column))
        if missing := [name for name in "tmnk" if name not in flags]:
            raise InputError(f"not a conv command line, and not a GEMM: it has no -{missing[0]}")
        return [make_gemm(flags, device)]
    if (kind := conv[1].partition("_")[0]) not in _CONV_TYPES:
        raise Unsupported(f"{conv[1]} is not one of {', '.join(_CONV_TYPES)}")
    flags, dtype = read_flags(conv[2]), element_type(_CONV_TYPES[kind], device)
    values: dict[str, Any] = {}
    for short, (name, usual) in _CONV_FLAGS.items():
        given = chain([flags.get(short), flags.get(name)], map(default, _OURS_OF_CONVS.get(name, ())), [usual])
        if (value := next((one for one in given if one is not None), None)) is None:
            raise Unsupported(f"it states no -{short}")
        values[name] = value
    if not {"F", "forw"} & flags.keys() and default("direction"):
        return [conv_of(dtype, values, direction_named(default("direction")))]
    if (mask := integer("-F", values["forw"])) not in range(8):
        raise InputError(f"-F is {mask}: it is 0, or a sum of 1 (forward), 2 (backward data) and 4 (backward weights)")
    return [conv_of(dtype, values, direction) for direction, bit in _DIRECTION_BITS.items() if (mask or 7) & bit]


def read_flags(text: str) -> dict[str, str]:
    flags = re.findall(r"(?:^|\s)--?([a-zA-Z_]\w*)(?:[\s=]+(?!--?[a-zA-Z_])(\S+))?", text)
    return {name: value.strip("\"'`") for name, value in flags}


def element_type(name: str, device: Device | None) -> str:
    """These tools write `fp8` for whichever kind the device has. Of two operand types, we keep the first."""
    try:
        dtype = dtypes.canonical(re.sub(r"^(fp8|bf8)_(fp8|bf8)$", r"\1", name.strip()))
    except InputError as error:
        raise (Unsupported(str(error)) if name.lower().startswith(("f4", "f6")) else error) from None
    return dtypes.on_device(dtype, device)


def make_gemm(flags: dict[str, str], device: Device | None) -> Gemm:
    if flags.get("scaledGemm", "false").lower() not in ("false", "0"):
        raise Unsupported("scaled GEMMs are not supported")
    if boolean("transO", flags.get("transO", False)):
        raise Unsupported("-transO true is not supported: write the product of the swapped, transposed operands")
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


def conv_of(dtype: str, given: Mapping[str, object], direction: str) -> Conv2d:
    """From MIOpenDriver's long flag names."""
    values = {**dict(_CONV_FLAGS.values()), **given}
    size = {name: integer(name, values[name]) for name, default in _CONV_FLAGS.values() if not isinstance(default, str)}
    if size["spatial_dim"] != 2 or values["pad_mode"] != "default":
        raise Unsupported("only 2-D convs with explicit padding are supported")
    if values["mode"] == "trans":
        size, direction = _untransposed(size), _TRANSPOSED_DIRECTIONS[direction]
    elif values["mode"] != "conv":
        raise InputError(f"the mode is {values['mode']}, not conv or trans")
    layout = str(values["in_layout"]).lower().translate(str.maketrans("01", "hw", "g"))
    if layout not in ("nchw", "nhwc"):
        raise Unsupported(f"the layout {values['in_layout']} is neither NCHW nor NHWC")
    sizes: dict[str, Any] = {field: size[name] for field, name in _LONG_NAMES.items()}
    return Conv2d(
        **sizes,
        stride=(size["conv_stride_h"], size["conv_stride_w"]),
        dilation=(size["dilation_h"], size["dilation_w"]),
        layout=layout,
        dtype=dtype,
        direction=direction,
    )


def axis_of(values: Mapping[str, Any], letter: str) -> Axis:
    return Axis(*(int(values[f"{name}_{letter}"]) for name in ("in", "fil", "conv_stride", "pad", "dilation")))


def _untransposed(size: dict[str, int]) -> dict[str, int]:
    """A transposed conv is the backward data of the conv that leads from its output to its input."""
    swapped = size | {"in_channels": size["out_channels"], "out_channels": size["in_channels"]}
    for letter in "hw":
        swapped[f"in_{letter}"] = axis_of(size, letter).least_source + size[f"trans_output_pad_{letter}"]
    return swapped


def conv_values(conv: Conv2d) -> dict[str, int | str]:
    """Its sizes under MIOpenDriver's long flag names."""
    values = {name: getattr(conv, field) for field, name in _LONG_NAMES.items()}
    for letter, axis in zip("hw", conv.axes):
        values |= {f"conv_stride_{letter}": axis.stride, f"dilation_{letter}": axis.dilation}
    return values


def problem_string(p: Problem) -> str:
    """As rocMLIR's compiler spells its key."""

    def name(dtype: str) -> str:
        return {"fp8_e4m3": "fp8", "fp8_e5m2": "bf8"}.get(dtype.removesuffix("fnuz"), dtype)

    both = f"{name(p.dtype)}_{name(p.dtype)}" if p.dtype.startswith("fp8") else p.dtype
    if isinstance(p, Gemm):
        flags = f"-transA {str(p.trans_a).lower()} -transB {str(p.trans_b).lower()}"
        return f"-t {both} -out_datatype {name(p.out_dtype)} {flags} -g {p.batch} -m {p.m} -n {p.n} -k {p.k}"
    kind = {dtype: kind for kind, dtype in _CONV_TYPES.items()}.get(both, f"conv{both}")
    layouts = "-f GNC01 -I NGC01 -O NGC01" if p.layout == "nchw" else "-f GN01C -I N01GC -O N01GC"
    values = conv_values(p)
    sizes = " ".join(f"-{short} {values[_CONV_FLAGS[short][0]]}" for short in "ncHWkyxpquvlj")
    return f"{kind} -F {_DIRECTION_BITS[p.direction]} {layouts} {sizes} -m conv -g {p.groups} -t 1"
