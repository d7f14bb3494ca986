"""The AUTOTUNE blocks that `torch.compile` prints under max-autotune: each GEMM, and its fastest choices."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf, nan
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .. import dtypes
from ..config import Config
from ..data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..families.inductor import Inductor
from ..family import Candidates
from ..files import PathLike, read_each
from ..problem import Gemm
from .logs import Shape, Unsupported, entry, skipped_note, written_lines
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
    problem: Gemm
    choices: list[Choice]


def read_autotune_log(source: Source, device: Device | None, skipped: Counter[str]) -> Iterator[Shape]:
    return (Shape(block.line, block.problem) for block in _blocks(source, skipped))


def import_inductor_log(paths: Sequence[PathLike], device: Device) -> Dataset:
    builder, skipped = DatasetBuilder(), Counter[str]()

    def read(path: Path) -> list[Block]:
        if not (blocks := list(_blocks(source := Source(path), skipped))):
            raise InputError(f"{path} has no AUTOTUNE block of a GEMM{''.join(f'; {why}' for why in skipped)}")
        kept = _off_the_launch_floor(source, blocks, device)
        source.log_notes()
        return kept

    for blocks in read_each(paths, ["*.log", "*.txt", "*.log.gz"], read):
        for block in blocks:
            aten_us = [one.time_us for one in block.choices if _is_aten(one) and one.time_us < inf]
            for choice in block.choices:
                if config := _config(choice):
                    notes = Notes(vendor_time_us=min(aten_us, default=nan))
                    builder.add(device, block.problem, config, choice.time_us, notes)
                elif not _is_aten(choice):
                    skipped["the choice is neither ATen nor one of the two templates"] += 1
    skipped_note(skipped)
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


def _blocks(source: Source, skipped: Counter[str]) -> Iterator[Block]:
    titled: list[tuple[int, re.Match[str], list[str]]] = []
    for number, line in written_lines(source) if "AUTOTUNE " in source.text else ():
        if title := _TITLE.search(line):
            titled.append((number, title, []))
        elif titled:
            titled[-1][2].append(line)
    for number, title, lines in titled:
        with entry(source, number, skipped):
            found = filter(None, map(_CHOICE.search, lines))
            choices = [Choice(choice[1], 1000 * float(choice[2]), choice[3]) for choice in found]
            yield Block(number, _problem(title[1], title[2], "\n".join(lines), choices), choices)


def _problem(op: str, sizes: str, body: str, choices: Sequence[Choice]) -> Gemm:
    """`body` runs up to the next title, so it also has what PyTorch says of the next op."""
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
    if dtypes.canonical(dtype) == "f32" and any(_TF32.search(choice.settings) for choice in choices):
        dtype = "tf32"
    return Gemm(m, n, k, dtype=dtype, batch=batch[0] if batch else 1, trans_a=trans_a, trans_b=trans_b)


def _is_transposed(strides: str) -> bool:
    """A stride may be 0 where the size is 1, and under dynamic shapes it may be a formula such as Max(1, s0)."""
    *_, of_rows, of_columns = (stride.strip() for stride in re.sub(r"\(.*?\)", "", strides).split(","))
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
