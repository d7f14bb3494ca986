"""Inductor's GEMM templates as Triton kernels, for the collector.

Inductor writes a problem's sizes into the source, so it compiles anew for each problem and config. At that rate a
sweep would take days. Here the installed PyTorch's templates are filled in with the sizes as arguments, and with what
Triton would know of their alignment. On 44 layers of an H100, Inductor's own compile then took 0.98 of our time, at
the median.
"""

import importlib.util
import re
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import jinja2
import torch
from triton.runtime.cache import get_cache_manager

from ... import dtypes
from ...config import Config
from ...families.inductor import vector_lengths
from ...problem import Problem

FOLDER = Path(torch.__file__).parent / "_inductor" / "kernel" / "templates"

_HEAD = """\
import triton
import triton.language as tl


@triton.jit(do_not_specialize_on_alignment=["batch", "m", "n", "k"])
def template(
    A, B, out, scale, bias, batch, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    A_inverse_scale, B_inverse_scale = scale, scale
"""


class Variant(NamedTuple):
    """All that the source depends on. The tile is a parameter."""

    template: str
    dtype: str
    trans_a: bool
    trans_b: bool
    multiples: tuple[int, ...]  # that M, N and K are known to be of. The arguments m, n and k count in these
    even_k: bool
    units: int

    @staticmethod
    def of(problem: Problem, config: Config, units: int = 0) -> "Variant":
        gemm, is_tma = problem.as_gemm, bool(config.knobs.get("tma"))
        template = "triton_bmm" if gemm.batch > 1 else "triton_mm"
        if is_tma:
            template = "triton_epilogue_scaled_mm" if _is_scaled(problem.dtype) else "triton_persistent_tma_mm"
        multiples = tuple(1 if size % length else length for size, length in zip(gemm[1:4], vector_lengths(problem)))
        even_k = not is_tma and gemm.k % config.block_k == 0
        return Variant(template, problem.dtype, gemm.trans_a, gemm.trans_b, multiples, even_k, units)

    def counts(self, problem: Problem) -> tuple[int, ...]:
        """The arguments batch, m, n and k."""
        return tuple(size // multiple for size, multiple in zip(problem.bmnk, (1, *self.multiples)))


def _is_scaled(dtype: str) -> bool:
    return dtypes.family(dtype) == "fp8"


def source(variant: Variant) -> str:
    """The inner functions stand in for those that Inductor gives a template."""
    m, n, k = (f"({name} * {multiple})" for name, multiple in zip("mnk", variant.multiples))
    shapes = {"A": ["batch", m, k], "B": ["batch", k, n]}
    strides = {
        "A": [f"{m} * {k}", *(("1", m) if variant.trans_a else (k, "1"))],
        "B": [f"{k} * {n}", *(("1", k) if variant.trans_b else (n, "1"))],
    }
    if variant.template != "triton_bmm":
        shapes, strides = ({name: values[1:] for name, values in table.items()} for table in (shapes, strides))
    constants = {
        "EVEN_K": variant.even_k,
        "USE_FAST_ACCUM": False,
        "ACC_TYPE": "tl.float32",
        "INDEX_DTYPE": "tl.int32",
        "GROUP_M": 8,
        "ALLOW_TF32": variant.dtype == "tf32",
        "A_ROW_MAJOR": not variant.trans_a,
        "B_ROW_MAJOR": not variant.trans_b,
        "NUM_SMS": variant.units,
        "TMA_EXPERIMENTAL_API": False,
        "SCALE_RECIPE_A": 0,  # one scale for the tensor
        "SCALE_RECIPE_B": 0,
    }

    def def_kernel(*_: str) -> str:
        return _HEAD + "".join(f"    {name}: tl.constexpr = {value}\n" for name, value in constants.items())

    def load_input(name: str, value: str, indices: Sequence[str], mask: str | None, **_: object) -> str:
        offsets = " + ".join(f"{index} * {stride}" for index, stride in zip(indices, strides[name]))
        return f"{value} = tl.load({name} + ({offsets}){f', mask={mask}, other=0.0' if mask else ''})"

    def store_output(indices: Sequence[str], value: str, mask: str = "", indent_width: int = 4, **_: object) -> str:
        lines = []
        if not mask:  # the indices are those of the tile's corner
            lines.append(f"idx_m = ({indices[0]} + tl.arange(0, BLOCK_M))[:, None]")
            lines.append(f"idx_n = ({indices[1]} + tl.arange(0, BLOCK_N))[None, :]")
            mask = "(idx_m < M) & (idx_n < N)"
        if _is_scaled(variant.dtype) and variant.template == "triton_mm":
            value += " * (tl.load(A_inverse_scale) * tl.load(B_inverse_scale))"
        offsets = "idx_n + N * idx_m" + (" + M * N * idx_q" if len(indices) == 3 else "")
        lines.append(f"tl.store(out + ({offsets}), {value}, {mask})")
        return textwrap.indent("\n".join(lines), " " * indent_width).lstrip()

    text = (FOLDER / f"{variant.template}.py.jinja").read_text(encoding="utf-8")
    # Inductor's constants settle these branches, which only add hints. Left open, they halve the width of some loads.
    text = re.sub(r"if \(+stride_[ab][mk] == 1 .*:", "if False:", text)
    return jinja2.Template(text, undefined=jinja2.StrictUndefined).render(
        constants,
        def_kernel=def_kernel,
        size=lambda name, index: shapes[name][index],
        stride=lambda name, index: strides[name][index],
        load_input=load_input,
        store_output=store_output,
    )


@cache
def kernel_of(variant: Variant) -> Any:
    return loaded(source(variant))


def loaded(text: str) -> Any:
    """The kernel `template` of that source. Triton reads it from a file, so that goes into Triton's cache."""
    path = get_cache_manager(f"{crc32(text.encode()):08x}").put(text, "template.py", binary=False)
    spec: Any = importlib.util.spec_from_file_location("template", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.template
