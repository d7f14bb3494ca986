"""The AUTOTUNE blocks that `torch.compile` prints under max-autotune: each GEMM, and its fastest choices."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import nan
from pathlib import Path
from typing import NamedTuple

from .. import dtypes
from ..config import Config
from ..data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..files import PathLike, read_each
from ..kernels.inductor import Inductor
from ..problem import Gemm
from .logs import Shape, Unsupported, entry, skipped_note, written_lines
from .triton.meta import Names, from_meta

_TITLE = re.compile(r"AUTOTUNE ([\w.]+)\((.*)")
_CHOICE = re.compile(r"(\w+) (\d+\.\d+|inf) ms (?:\S+%|<.*?>)(.*)")
_FIRST_OPERAND = {"mm": 0, "bmm": 0, "int_mm": 0, "scaled_mm": 0, "addmm": 1, "baddbmm": 1}  # after a bias
_ATEN = {*_FIRST_OPERAND, "bias_addmm"}
_NAMES = Names(("BLOCK_M", "BLOCK_N", "BLOCK_K"), None)
# Inductor searches these on some GPUs. The other settings of a choice follow from the problem.
_USUAL = {"GROUP_M": "8", "matrix_instr_nonkdim": "0", "waves_per_eu": "0", "kpack": "1"}


class Block(NamedTuple):
    line: int
    problem: Gemm
    lines: list[str]  # below its title


def read_autotune_log(source: Source, device: Device | None, skipped: Counter[str]) -> Iterator[Shape]:
    return (Shape(block.line, block.problem) for block in _blocks(source, skipped))


def import_inductor_log(paths: Sequence[PathLike], device: Device) -> Dataset:
    builder, skipped = DatasetBuilder(), Counter[str]()

    def read(path: Path) -> list[Block]:
        if not (blocks := list(_blocks(source := Source(path), skipped))):
            raise InputError(f"{path} has no AUTOTUNE block of a GEMM{''.join(f'; {why}' for why in skipped)}")
        source.log_notes()
        return blocks

    for blocks in read_each(paths, ["*.log", "*.txt", "*.log.gz"], read):
        for block in blocks:
            choices = [choice.groups() for choice in map(_CHOICE.search, block.lines) if choice]
            aten_us = [1000 * float(ms) for name, ms, _ in choices if name.lstrip("_") in _ATEN and ms != "inf"]
            for name, time_ms, description in choices:
                if config := _config(name, description):
                    notes = Notes(vendor_time_us=min(aten_us, default=nan))
                    builder.add(device, block.problem, config, 1000 * float(time_ms), notes)
                elif name.lstrip("_") not in _ATEN:
                    skipped["the choice is neither ATen nor one of the two templates"] += 1
    skipped_note(skipped)
    return builder.build(Metadata(Inductor.name, tuner_chose=True), paths)


def _blocks(source: Source, skipped: Counter[str]) -> Iterator[Block]:
    titled: list[tuple[int, re.Match[str], list[str]]] = []
    for number, line in written_lines(source) if "AUTOTUNE " in source.text else ():
        if title := _TITLE.search(line):
            titled.append((number, title, []))
        elif titled:
            titled[-1][2].append(line)
    for number, title, lines in titled:
        with entry(source, number, skipped):
            yield Block(number, _problem(title[1], title[2], "\n".join(lines)), lines)


def _problem(op: str, sizes: str, body: str) -> Gemm:
    if (first := _FIRST_OPERAND.get(op.lstrip("_"))) is None:
        raise Unsupported(f"{op} is not supported")
    strides, types = (re.search(rf"\b{label}: (.*)", body) for label in ("strides", "dtypes"))
    if not (strides and types):
        raise InputError("no strides and dtypes follow AUTOTUNE: the log is cut off, or its PyTorch is too old")
    operands = slice(first, first + 2)
    try:
        a, b = (list(map(int, size.split("x"))) for size in sizes.partition(")")[0].split(",")[operands])
        trans_a, trans_b = map(_is_transposed, re.findall(r"\[(.*?)\]", strides[1])[operands])
        dtype, (*batch, m, k), n = types[1].split(",")[first].strip(), a, b[-1]
    except (ValueError, IndexError):
        raise InputError(f"cannot read the sizes and strides of {op}({sizes}") from None
    if not dtypes.is_dtype(dtype):
        raise Unsupported(f"the type {dtype} is not supported")
    if dtypes.canonical(dtype) == "f32" and re.search(r"ALLOW_TF32=True|PRECISION=\W*tf32", body):
        dtype = "tf32"
    return Gemm(m, n, k, dtype=dtype, batch=batch[0] if batch else 1, trans_a=trans_a, trans_b=trans_b)


def _is_transposed(strides: str) -> bool:
    """A stride may be 0 where the size is 1, and under dynamic shapes it may be a formula such as Max(1, s0)."""
    *_, of_rows, of_columns = (stride.strip() for stride in re.sub(r"\(.*?\)", "", strides).split(","))
    return of_rows in ("0", "1") and of_columns not in ("0", "1")


def _config(name: str, description: str) -> Config | None:
    settings = dict(re.findall(r"(\w+)=(\d+)\b", description))
    if not name.startswith("triton_") or not settings.keys() >= {*_NAMES.tile, "num_warps", "num_stages"}:
        return None
    kept = [*_NAMES.tile, "num_warps", "num_stages", *(k for k in _USUAL if settings.get(k, _USUAL[k]) != _USUAL[k])]
    is_tma = "tma" in name or "NUM_SMS" in settings
    return from_meta({key: int(settings[key]) for key in kept} | ({"tma": 1} if is_tma else {}), _NAMES)
