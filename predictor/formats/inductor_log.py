"""The AUTOTUNE blocks that `torch.compile` prints under max-autotune: each problem, and its fastest choices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import inf, nan
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from .. import dtypes
from ..columns import AXIS_COLUMNS, with_axes_joined
from ..config import Config
from ..data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..families.inductor import Inductor
from ..family import Candidates
from ..files import PathLike, read_each
from ..problem import PER_AXIS, Conv2d, Gemm, Problem
from .logs import Log, Shape, Unsupported
from .triton.meta import Names, from_meta

_TITLE = re.compile(r"AUTOTUNE ([\w.]+)\((.*)")
_CHOICE = re.compile(r"(\w+) (\d+\.\d+|inf) ms (?:\S+%|<.*?>)(.*)")
_TEMPLATE = re.compile(r"triton_(b?mm|mm_persistent_tma|scaled_mm(?:_device_tma(?:_epilogue_scaling)?)?)_\d+")
_TF32 = re.compile(r"ALLOW_TF32=True|PRECISION=\W*tf32")
_FIRST_OPERAND = {"mm": 0, "bmm": 0, "int_mm": 0, "scaled_mm": 0, "addmm": 1, "baddbmm": 1}  # after a bias
_ATEN = {*_FIRST_OPERAND, "bias_addmm"}
_NAMES = Names(("BLOCK_M", "BLOCK_N", "BLOCK_K"), None)
# Inductor searches these on some GPUs. The other settings of a choice follow from the problem.
_USUAL = {"GROUP_M": "8", "matrix_instr_nonkdim": "0", "waves_per_eu": "0", "kpack": "1"}

TIE = 1.1  # times within this ratio
FLOOR_US = (10, 60)  # what a launch can take on a slow CPU. Timed well, the least GEMM reads 4 to 6
FLOOR_OVER_ESTIMATE = 2.2  # no bundled timing of Inductor's templates reaches this, even with 3 us for its timer
TINY_MACS = 2**21  # so few take under FLOOR_US in any dtype and layout


class Choice(NamedTuple):
    name: str
    time_us: float
    settings: str


class Block(NamedTuple):
    line: int
    problem: Problem
    choices: list[Choice]


def read_autotune_log(log: Log) -> Iterator[Shape]:
    return (Shape(block.line, block.problem) for block in _blocks(log, with_convs=True))


def import_inductor_log(
    paths: Sequence[PathLike], device: Device, defaults: Mapping[str, Any] | None = None
) -> Dataset:
    """`defaults` are the dtype and the layout, for a log that does not state them."""
    builder = DatasetBuilder()

    def read(path: Path) -> list[Block]:
        source = Source(path, defaults)
        if not (blocks := list(_blocks(Log(source, device), with_convs=False))):
            raise InputError("; skipped ".join([f"{path} has no AUTOTUNE block of a GEMM", *source.why_skipped()]))
        kept = _off_the_launch_floor(source, blocks, device)
        if others := sum(not (_config(choice) or _is_aten(choice)) for block in kept for choice in block.choices):
            source.note(f"skipped {others:,} choices that are neither ATen nor one of the two templates")
        source.note_unused_defaults()
        source.log_notes()
        return kept

    for blocks in read_each(paths, ["*.log", "*.txt", "*.log.gz"], read):
        for block in blocks:
            aten_us = [one.time_us for one in block.choices if _is_aten(one) and one.time_us < inf]
            for choice in block.choices:
                if config := _config(choice):
                    notes = Notes(vendor_time_us=min(aten_us, default=nan))
                    builder.add(device, block.problem, config, choice.time_us, notes)
    return builder.build(Metadata(Inductor.name, tuner_chose=True), paths)


def _off_the_launch_floor(source: Source, blocks: list[Block], device: Device) -> list[Block]:
    """On a slow or busy CPU, Inductor's timer times the launch. No choice is then faster than that floor.

    A small GEMM shows the floor: its best choices tie, at far more than it can take. Any that tie near it are on it.
    """
    tied_us = {block.line: time_us for block in blocks if (time_us := _tie_us(block)) is not None}
    floors_us = [
        time_us
        for block in blocks
        if FLOOR_US[0] <= (time_us := tied_us.get(block.line, 0)) <= FLOOR_US[1]
        and time_us > FLOOR_OVER_ESTIMATE * _estimated_us(block, device)
    ]
    if not floors_us:
        return blocks
    low_us, high_us = min(floors_us) / TIE, max(floors_us) * TIE
    kept = [block for block in blocks if not low_us <= tied_us.get(block.line, 0) <= high_us]
    what = (
        f"{len(blocks) - len(kept)} of its {len(blocks)} problems sit on the launch floor of about "
        f"{median(floors_us):.0f} us, where Inductor's timer timed the CPU"
    )
    if not kept:
        raise InputError(f"{source.path}: {what}. Compile on a less busy CPU, or use the backend's record option")
    source.note(f"{what}: they are left out")
    return kept


def _tie_us(block: Block) -> float | None:
    """The best time, if the next two are about the same."""
    best_us = sorted(choice.time_us for choice in block.choices)[:3]
    return best_us[0] if len(best_us) > 1 and best_us[-1] <= TIE * best_us[0] < inf else None


def _estimated_us(block: Block, device: Device) -> float:
    """Of its fastest template. For IEEE float32 and unaligned rows the estimate is far too low to use."""
    family = Inductor()
    if (signature := family.signature(block.problem)).dtype == "f32" or signature.unaligned:
        return inf if block.problem.macs > TINY_MACS else 0
    candidates = Candidates(family, signature, device, [one for one in map(_config, block.choices) if one is not None])
    return family.estimated_us(block.problem, device, candidates).min(initial=inf)


def _blocks(log: Log, with_convs: bool) -> Iterator[Block]:
    titled: list[tuple[int, re.Match[str], list[str]]] = []
    for number, line in log.lines_if_it_has("AUTOTUNE "):
        if title := _TITLE.search(line):
            titled.append((number, title, []))
        elif titled:
            titled[-1][2].append(line)
    for number, title, lines in titled:
        with log.entry(number):
            found = filter(None, map(_CHOICE.search, lines))
            choices = [Choice(choice[1], 1000 * float(choice[2]), choice[3]) for choice in found]
            op, is_conv = title[1], with_convs and title[1] == "convolution"
            if (first := 0 if is_conv else _FIRST_OPERAND.get(op.lstrip("_"))) is None:
                raise Unsupported(f"{op} is not supported")
            try:
                operands = _operands(log, title[2], "\n".join(lines), first, choices)
                problem = _conv(log.source, operands, choices) if is_conv else _gemm(log.source, operands)
            except InputError:
                raise
            except (ValueError, IndexError):
                raise InputError(f"cannot read the sizes and strides of {op}({title[2]}") from None
            yield Block(number, problem, choices)


class Operands(NamedTuple):
    sizes: list[list[int]]
    strides: list[str]  # empty in the logs of an old PyTorch
    dtype: str


def _operands(log: Log, title: str, body: str, first: int, choices: Sequence[Choice]) -> Operands:
    """`body` runs up to the next title, so it also has what PyTorch says of the next op."""
    strides, types = (re.search(rf"\b{label}: (.*)", body) for label in ("strides", "dtypes"))
    if (dtype := types[1].split(",")[first].strip() if types else log.source.default("dtype")) is None:
        raise InputError("no dtypes follow AUTOTUNE: for an old PyTorch's log, pass --dtype and the layout's flags")
    if not dtypes.is_dtype(dtype):
        raise Unsupported(f"the type {dtype} is not supported")
    if dtypes.canonical(dtype) == "f32" and any(_TF32.search(choice.settings) for choice in choices):
        dtype = "tf32"
    if not strides:
        log.source.note("where no strides follow AUTOTUNE, the layout is that of the flags, or else the default")
    sizes = [list(map(int, size.split("x"))) for size in title.partition(")")[0].split(",")[first : first + 2]]
    of_both = re.findall(r"\[(.*?)\]", strides[1])[first : first + 2] if strides else []
    return Operands(sizes, of_both, dtypes.meant_on(dtype, log.device))


def _gemm(source: Source, operands: Operands) -> Gemm:
    (*batch, m, k), (*_, n) = operands.sizes
    trans_a, trans_b = (
        map(_is_transposed, operands.strides)
        if operands.strides
        else (source.default(name, False) for name in ("trans_a", "trans_b"))
    )
    how = {"trans_a": trans_a, "trans_b": trans_b, "out_dtype": source.default("out_dtype", "")}
    return Gemm(m, n, k, dtype=operands.dtype, batch=batch[0] if batch else 1, **how)


def _conv(source: Source, operands: Operands, choices: Sequence[Choice]) -> Conv2d:
    """Only the settings of a Triton choice state the stride and the padding."""
    if any(len(sizes) != 4 for sizes in operands.sizes):
        raise Unsupported("only 2-D convs are supported")
    (batch, channels, height, width), (filters, of_a_group, filter_h, filter_w) = operands.sizes
    stated = {name: int(value) for one in choices for name, value in re.findall(r"(\w+)=(\d+)\b", one.settings)}
    if "STRIDE_H" in stated:
        how: dict[str, Any] = {
            name: tuple(stated.get(f"{name.upper()}_{axis}", 1) for axis in "HW") for name in PER_AXIS
        }
        how |= {"pad_h": stated.get("PADDING_H"), "pad_w": stated.get("PADDING_W")}
    elif source.defaults.keys() & {"stride", "stride_h"}:
        names = (*PER_AXIS, *AXIS_COLUMNS, "pad_h", "pad_w")
        how = with_axes_joined({name: source.default(name) for name in names if name in source.defaults})
    else:
        raise Unsupported("no Triton choice states the conv's stride and padding: pass --stride, --pad-h and --pad-w")
    if operands.strides:
        *_, of_channels, _, of_columns = _strides(operands.strides[0])
        layout = "nhwc" if of_channels == "1" or of_columns != "1" else "nchw"
    else:
        layout = source.default("layout", "nhwc")
    sizes: dict[str, Any] = {
        "in_h": height,
        "in_w": width,
        "in_channels": channels,
        "filter_h": filter_h,
        "filter_w": filter_w,
    }
    groups = channels // max(of_a_group, 1)
    return Conv2d(batch=batch, out_channels=filters, groups=groups, layout=layout, dtype=operands.dtype, **sizes, **how)


def _strides(text: str) -> list[str]:
    """Under dynamic shapes a stride may be a formula such as Max(1, s0)."""
    return [stride.strip() for stride in re.sub(r"\(.*?\)", "", text).split(",")]


def _is_transposed(strides: str) -> bool:
    """A stride may be 0 where the size is 1."""
    *_, of_rows, of_columns = _strides(strides)
    return of_rows in ("0", "1") and of_columns not in ("0", "1")


def _is_aten(choice: Choice) -> bool:
    return choice.name.lstrip("_") in _ATEN


def _config(choice: Choice) -> Config | None:
    settings, template = dict(re.findall(r"(\w+)=(\d+)\b", choice.settings)), _TEMPLATE.fullmatch(choice.name)
    if not template or not settings.keys() >= {*_NAMES.tile, "num_warps", "num_stages"}:
        return None
    is_tma = "tma" in template[1] or "TMA_SIZE" in settings
    if "WARP_SPECIALIZE" in choice.settings or ("NUM_SMS" in settings and not is_tma):
        return None  # Blackwell's template, or ROCm's persistent one
    kept = [*_NAMES.tile, "num_warps", "num_stages", *(k for k in _USUAL if settings.get(k, _USUAL[k]) != _USUAL[k])]
    return from_meta({key: int(settings[key]) for key in kept} | ({"tma": 1} if is_tma else {}), _NAMES)
