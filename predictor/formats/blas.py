"""GEMMs as BLAS's tools log them: hipblaslt-bench, rocblas-bench, the libraries' profiles, and PyTorch's TunableOp.

BLAS is column-major, so its A is our b, and its M our n.
"""

import re
from collections.abc import Iterator, Mapping

from .. import dtypes
from ..data.cells import integer
from ..data.source import Source
from ..device import Device
from ..errors import InputError
from ..problem import Gemm
from ..spellings import squeezed
from .command_lines import read_flags
from .logs import Log, Shape, Unsupported

_BENCH = re.compile(r"(hipblaslt|rocblas)-bench(?:\.exe)?\"?(\s+-[^#;&|]*)")
_PROFILE = re.compile(r"{.*\b(?:rocblas_)?function\W*:")
_RESULTS = re.compile(r"(hipblaslt|rocblas)-gflops", re.IGNORECASE)
_GEMM_FUNCTION = re.compile(r"matmul|(?P<type>[hs]?)gemm(_batched|_strided_batched)?(_ex)?(_64)?")
_DEFAULT_TYPES = {"hipblaslt": "f16_r", "rocblas": "f32_r"}
_LETTER_TYPES = {"h": "f16_r", "s": "f32_r"}
_LONG_NAMES = {"f": "function", "r": "precision", "batch": "batchcount", "transposea": "transa", "transposeb": "transb"}
_LONG_NAMES |= {f"size{size}": size for size in "mnk"}
_TYPE_NAMES = ("precision", "atype", "btype", "dtype", "computetype", "mathmode")
_OURS = {"m": "n", "n": "m", "k": "k", "batchcount": "batch", "transa": "trans_b", "transb": "trans_a"}
_TUNABLE_OP = re.compile(r"[a-z]TunableOp_", re.IGNORECASE)
_TUNABLE_ROW = re.compile(
    r"TunableOp_(?P<types>.+?)_[ntc]{2}\W+(?P<transa>[ntc])(?P<transb>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)"
    r"(_B_(?P<batchcount>\d+))?",
    re.IGNORECASE,
)


def read_bench(log: Log) -> Iterator[Shape]:
    """Commands, and results: rows under a header, which is repeated between banners and varies by version."""
    names: list[str] = []
    command: dict[str, str] = {}  # the last, which has the types that its results may lack
    commanded = None
    for number, line in log.lines_if_it_has("-bench", "-Gflops", "-gflops", "-GFLOPS"):
        for found in _BENCH.finditer(line):
            command, commanded = _by_long_name(read_flags(found[2])), None
            with log.entry(number):
                if len(re.findall(r"\s-m\s", found[2])) > 1 or "groupedgemm" in command:
                    raise Unsupported("grouped GEMMs are not supported")
                if "yaml" in command:
                    raise Unsupported("the command takes its sizes from a YAML file")
                if "precision" not in command and ("atype" in command or log.source.default("dtype") is None):
                    command["precision"] = _DEFAULT_TYPES[found[1]]
                    if "atype" not in command:
                        log.source.note(f"{found[1]}-bench runs {command['precision']} where a command states no type")
                yield Shape(number, commanded := _gemm(command, log.source, log.device))
        if _RESULTS.search(line):
            first, *others = _cells(line)
            names = [first.rpartition(":")[2], *others]  # as in "[0]:transA"
        elif names and number not in log.entries and _is_a_result(cells := _cells(line)):
            with log.entry(number):
                values = _by_long_name(dict(zip(names, cells)))
                if not {"transa", "transb", "m", "n", "k"} <= values.keys():
                    raise Unsupported("the result is of no GEMM")
                if len(cells) < len(names):
                    raise InputError(f"{len(cells)} cells under a header of {len(names)}")
                if values.get("groupedgemm", "0") != "0":
                    raise Unsupported("grouped GEMMs are not supported")
                if all(command.get(size, values[size]) == values[size] for size in "mnk"):
                    values = {name: command[name] for name in _TYPE_NAMES if name in command} | values
                if (result := _gemm(values, log.source, log.device)) != commanded:
                    yield Shape(number, result)


def _cells(line: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split(";" if ";" in line else "[,\t]", line.rstrip(",;"))]


def _is_a_result(cells: list[str]) -> bool:
    return len(cells) > 2 and any(map(str.isdecimal, cells)) and not any(":" in cell for cell in cells)


def read_profile(log: Log) -> Iterator[Shape]:
    """Lines of ROCBLAS_LAYER=4 and HIPBLASLT_LOG_MASK=64. They are meant as YAML, but some builds double a colon."""
    for number, line in log.lines_if_it_has("function:", 'function":'):
        if _PROFILE.search(line) and not _TUNABLE_OP.search(line):
            values = _by_long_name(dict(re.findall(r"(\w+)[\"']?\s*:\s*[\"']?([\w.-]+)", line)))
            function = values.setdefault("function", values.get("rocblasfunction", ""))
            if "rocblasfunction" in values or function.startswith(("matmul", "gemm", "rocblas")):
                with log.entry(number):
                    if "}" not in line:
                        raise Unsupported("the entry does not end on its line")
                    yield Shape(number, _gemm(values, log.source, log.device))


def read_tunable_ops(log: Log) -> Iterator[Shape]:
    """Tuned or untuned. They name each kind of fp8 exactly, so the device does not matter."""
    for number, line in log.lines_if_it_has("TunableOp_", "tunableop_", "TUNABLEOP_"):
        if _TUNABLE_OP.search(line):
            with log.entry(number):
                if not (row := _TUNABLE_ROW.search(line)):
                    raise InputError("expected an op and its sizes, as in GemmTunableOp_Half_TN,tn_1536_48_4096")
                # One type for all, or those of A, B and the output.
                types = re.findall(r"(?i)float8_[^_]+|[^_]+", row["types"])
                values = {name: value for name, value in row.groupdict().items() if value} | {"precision": types[0]}
                values = {"batchcount": "1"} | values | dict(zip(("atype", "btype", "dtype"), types))
                yield Shape(number, _gemm(values, log.source, None))


def _by_long_name(values: Mapping[str, str]) -> dict[str, str]:
    return {_LONG_NAMES.get(squeezed(name), squeezed(name)): value for name, value in values.items()}


def _gemm(stated: Mapping[str, str], source: Source, device: Device | None) -> Gemm:
    """From BLAS's arguments. `dtype` is the type of its D, the output."""
    name = stated.get("function", "gemm").lower().removeprefix("rocblas_")
    if not (function := _GEMM_FUNCTION.fullmatch(name)):
        raise Unsupported(f"{name} is no GEMM of a type that we support")
    values = dict(stated)
    for theirs, ours in _OURS.items():
        if theirs not in values and (default := source.default(ours)) is not None:
            values[theirs] = "NT"[default] if isinstance(default, bool) else default
    if missing := [size for size in "mnk" if size not in values]:
        raise Unsupported(f"it states no {missing[0]}")
    if precision := values.get("precision") or function["type"]:
        values = dict.fromkeys(("atype", "btype", "dtype"), precision) | values
    elif "atype" not in values:
        if (dtype := source.default("dtype")) is None:
            raise InputError("it records no type for A and B: pass --dtype")
        values["atype"] = dtype
    a, b = (_type(values.get(name, values["atype"]), device) for name in ("atype", "btype"))
    out = _type(values.get("dtype") or source.default("out_dtype") or dtypes.default_output(b), device)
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
