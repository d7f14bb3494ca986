"""GEMMs as BLAS's tools log them: hipblaslt-bench, rocblas-bench, and PyTorch's TunableOp.

BLAS is column-major, so its A is our b, and its M our n.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from .. import dtypes
from ..data.delimited import squeezed
from ..data.source import Source
from ..data.table import integer
from ..device import Device
from ..errors import InputError
from ..problem import Gemm
from .command_lines import read_flags
from .logs import Shape, Unsupported, entry, written_lines

_BENCH = re.compile(r"(hipblaslt|rocblas)-bench(?:\.exe)?(\s+-[^#]*)")
_RESULTS = re.compile(r"(hipblaslt|rocblas)-gflops", re.IGNORECASE)
_GEMM_FUNCTION = re.compile(r"matmul|gemm(_batched|_strided_batched)?(_ex)?(_64)?")
_DEFAULT_TYPES = {"hipblaslt": "f16_r", "rocblas": "f32_r"}
_LETTER_TYPES = {"h": "f16_r", "s": "f32_r"}
_LONG_NAMES = {"f": "function", "r": "precision", "batch": "batchcount", "transposea": "transa", "transposeb": "transb"}
_LONG_NAMES |= {f"size{size}": size for size in "mnk"}
_TUNABLE_OP = re.compile(r"[a-z]TunableOp_", re.IGNORECASE)
_TUNABLE_ROW = re.compile(
    r"TunableOp_(?P<types>.+?)_[ntc]{2}\W+(?P<transa>[ntc])(?P<transb>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)"
    r"(_B_(?P<batchcount>\d+))?",
    re.IGNORECASE,
)


def read_bench_lines(source: Source, device: Device | None, skipped: Counter[str]) -> Iterator[Shape]:
    for number, line in written_lines(source) if "-bench" in source.text else ():
        if command := _BENCH.search(line):
            with entry(source, number, skipped):
                flags = _by_long_name(read_flags(command[2]))
                if len(re.findall(r"\s-m\s", command[2])) > 1 or "groupedgemm" in flags:
                    raise Unsupported("grouped GEMMs are not supported")
                if "yaml" in flags:
                    raise Unsupported("the command takes its sizes from a YAML file")
                defaults = dict.fromkeys("mnk", "128") | {"precision": _DEFAULT_TYPES[command[1]]}
                yield Shape(number, _gemm(defaults | flags, device))


def read_bench_results(source: Source, device: Device | None, skipped: Counter[str]) -> Iterator[Shape]:
    """Rows of values under a header, which is repeated between banners, and whose columns vary by version."""
    names: list[str] = []
    for number, line in written_lines(source) if _RESULTS.search(source.text) else ():
        cells = [cell.strip(' "') for cell in re.split(";" if ";" in line else "[,\t]", line.rstrip(",;"))]
        if header := _RESULTS.search(line):
            tool, names = header[1].lower(), [cells[0].rpartition(":")[2], *cells[1:]]  # as in "[0]:transA"
        elif names and len(cells) > 2 and any(map(str.isdecimal, cells)):
            with entry(source, number, skipped):
                values = _by_long_name(dict(zip(names, cells)))
                if not {"transa", "transb", "m", "n", "k"} <= values.keys():
                    raise Unsupported("the result is of no GEMM")
                if len(cells) < len(names):
                    raise InputError(f"{len(cells)} cells under a header of {len(names)}")
                if values.get("groupedgemm", "0") != "0":
                    raise Unsupported("grouped GEMMs are not supported")
                if "atype" not in values:
                    source.note(f"it records no types, so {tool}-bench's default is taken: {_DEFAULT_TYPES[tool]}")
                yield Shape(number, _gemm({"precision": _DEFAULT_TYPES[tool]} | values, device))


def read_tunable_ops(source: Source, device: Device | None, skipped: Counter[str]) -> Iterator[Shape]:
    """Tuned or untuned. They name each kind of fp8 exactly, so the device does not matter."""
    for number, line in written_lines(source) if _TUNABLE_OP.search(source.text) else ():
        if _TUNABLE_OP.search(line):
            with entry(source, number, skipped):
                if not (row := _TUNABLE_ROW.search(line)):
                    raise InputError("expected an op and its sizes, as in GemmTunableOp_Half_TN,tn_1536_48_4096")
                # One type for all, or those of A, B and the output.
                types = re.findall(r"(?i)float8_[^_]+|[^_]+", row["types"])
                values = {name: value for name, value in row.groupdict().items() if value} | {"precision": types[0]}
                yield Shape(number, _gemm(values | dict(zip(("atype", "btype", "dtype"), types)), None))


def _by_long_name(values: Mapping[str, str]) -> dict[str, str]:
    return {_LONG_NAMES.get(squeezed(name), squeezed(name)): value for name, value in values.items()}


def _gemm(values: Mapping[str, str], device: Device | None) -> Gemm:
    """From BLAS's arguments. `dtype` is the type of its D, the output."""
    if not _GEMM_FUNCTION.fullmatch(function := values.get("function", "gemm").lower().removeprefix("rocblas_")):
        raise Unsupported(f"{function} is no GEMM")
    a, b, out = (_type(values.get(name, values["precision"]), device) for name in ("atype", "btype", "dtype"))
    if a != b and not dtypes.family(a) == dtypes.family(b) == "fp8":
        raise Unsupported(f"operands of two types, {a} and {b}, are not supported")
    m, n, k, batch = (integer(name, values.get(name, 1)) for name in ("m", "n", "k", "batchcount"))
    if 0 in (m, n, k, batch):
        raise Unsupported("the GEMM is empty")
    is_tf32 = b == "f32" and ("xf32" in values.get("computetype", "").lower() or values.get("mathmode") == "1")
    trans_a, trans_b = (_is_transposed(values.get(name, "N")) for name in ("transb", "transa"))
    out_dtype = "f32" if out == "tf32" else out
    return Gemm(
        n, m, k, dtype="tf32" if is_tf32 else b, batch=batch, trans_a=trans_a, trans_b=trans_b, out_dtype=out_dtype
    )


def _type(name: str, device: Device | None) -> str:
    if not dtypes.is_dtype(name := _LETTER_TYPES.get(name.lower(), name)):
        raise Unsupported(f"the type {name} is not supported")
    return dtypes.on_device(dtypes.canonical(name), device)


def _is_transposed(letter: str) -> bool:
    if letter.upper() not in ("N", "T", "C"):
        raise InputError(f"a transpose is N, T or C, not {letter!r}")
    return letter.upper() != "N"
