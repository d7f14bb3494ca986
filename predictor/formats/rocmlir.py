"""rocMLIR's tuning files: `.debug` tables of timings, and databases of winners. Checked against its source only."""

import csv
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile, product
from math import nan
from pathlib import Path

from ..config import Config
from ..data.dataset import Dataset, DatasetBuilder, Metadata
from ..data.source import HEADER_SEARCH_LINES, Source
from ..device import Device
from ..errors import InputError
from ..families.rocmlir.perf_config import format_perf_config, parse_perf_config, swaps_m_and_n
from ..files import PathLike, read_each
from ..problem import Problem
from .command_lines import (
    conv_of,
    element_type,
    is_command_line,
    make_gemm,
    parse_problems,
    problem_string,
)
from .logs import Unsupported, skipped_note

_GEMM_COLUMNS = {
    "datatype": "t",
    "outdatatype": "out_datatype",
    "transa": "transA",
    "transb": "transB",
    "g": "g",
    "m": "m",
    "k": "k",
    "n": "n",
}
_CONV_COLUMNS = {
    "inputlayout": "in_layout",
    "n": "batchsize",
    "c": "in_channels",
    "h": "in_h",
    "w": "in_w",
    "k": "out_channels",
    "y": "fil_h",
    "x": "fil_w",
    "dilationh": "dilation_h",
    "dilationw": "dilation_w",
    "strideh": "conv_stride_h",
    "stridew": "conv_stride_w",
    "paddingh": "pad_h",
    "paddingw": "pad_w",
}
_TABLE = re.compile(r"[\t;,]\W*(perfconfig\b|v\d+:)|\s-[a-z]\w* ", re.IGNORECASE)  # a header or an entry: no title

Row = tuple[Problem, Config, float | None]  # no time: a database's winner
log = logging.getLogger(__name__)
_config = lru_cache(maxsize=65536)(parse_perf_config)


def import_rocmlir(paths: Sequence[PathLike], device: Device, op: str | None = None) -> Dataset:
    skipped = Counter[str]()
    files = read_each(paths, ["*.debug", "*.tsv"], lambda path: _read(path, device, skipped))
    rows = [row for rows in files for row in rows if op in (None, row[0].op)]
    if len({problem.op for problem, _, _ in rows}) > 1:
        raise InputError("the files have both GEMMs and convs: choose one with --op")
    timed = [row for row in rows if row[2] is not None]
    if timed and len(timed) < len(rows):
        log.warning("ignoring %d database winners, since there are timings", len(rows) - len(timed))
    builder = DatasetBuilder()
    # Each tuning run appends to a database, so a problem's last entry is the one that counts.
    for problem, config, time_us in timed or {row[0]: row for row in rows}.values():
        builder.add(device, problem, config, time_us or nan)
    skipped_note(skipped)
    return builder.build(Metadata("rocmlir", winners_only=not timed, tuner_chose=bool(timed)), paths)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Numbered cells. Not `read_table`: a database may have no header, and a `.debug` file several that differ."""
    lines = enumerate(Source(path).lines, 1)
    for number, line in dropwhile(lambda at: at[0] < HEADER_SEARCH_LINES and not _TABLE.search(at[1]), lines):
        separator = next((one for one in "\t;" if one in line), ",")  # commas last, since a perfConfig has them
        cells = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator))]
        if any(cells) and not cells[0].startswith("#"):
            yield number, cells


def _read(path: Path, device: Device, skipped: Counter[str]) -> list[Row]:
    rows, header = [], None
    for number, cells in _lines(path):
        names = [cell.lower() for cell in cells]
        if "testvector" in names:
            continue
        try:
            if {"perfconfig", "tflops"} <= set(names):
                header = names
            else:
                rows.append(_debug_row(header, cells, device) if header else _database_row(cells, device))
        except Unsupported as error:
            skipped[str(error)] += 1
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return rows


def _require_arch(target: str, device: Device) -> None:
    if not (arch := re.search(r"gfx[0-9a-z]+", target)):
        raise InputError(f"{target!r} names no gfx arch")
    if arch[0] != device.arch:
        raise Unsupported(f"the entry is for {arch[0]}, not {device.arch}")


def _debug_row(header: list[str], cells: list[str], device: Device) -> Row:
    if not len(header) - 1 <= len(cells) <= len(header):  # an editor may trim the tab before an empty TFlops
        raise InputError(f"{len(cells)} fields under a header of {len(header)}")
    row = dict(zip(header, [*cells, ""]))
    columns = _CONV_COLUMNS if "direction" in row else _GEMM_COLUMNS
    if missing := [name for name in ("datatype", *columns) if name not in row and name != "outdatatype"]:
        raise InputError(f"the header has no column {missing[0]}")
    _require_arch(row.get("chip", device.arch), device)
    values = {name: row[column] for column, name in columns.items() if column in row}
    problem: Problem
    if "direction" in row:
        problem = conv_of(element_type(row["datatype"], device), values, row["direction"])
    else:
        flags = {flag: row.get(flag.lower()) or "false" for flag in ("scaledGemm", "transO")}
        problem = make_gemm(values | flags, device)
    if re.fullmatch(r"[1-9],\d{3}", row["tflops"]):  # 12,345 is too many TFlops to be thousands
        raise InputError(f"TFlops is {row['tflops']!r}, which is ambiguous: write it like 1234.5")
    try:
        tflops = float(row["tflops"].replace(",", ".") or nan)
    except ValueError:
        raise InputError(f"TFlops is {row['tflops']!r}, not a number") from None
    time_us = 2 * problem.macs / tflops / 1e6 if tflops > 0 else nan
    return problem, _config(row["perfconfig"], swaps_m_and_n(problem), device), time_us


def _database_row(cells: list[str], device: Device) -> Row:
    """Layouts differ in what lies before and after, but the perfConfig always follows the problem."""
    at = next((index for index, cell in enumerate(cells[:-1]) if index and is_command_line(cell)), None)
    if at is None:
        raise InputError("expected an arch, a problem string and a perfConfig, or a .debug header")
    _require_arch(cells[0], device)
    if cells[at + 1].startswith(("attn:", "gemm:")) or cells[at + 1] in ("", "None"):
        raise Unsupported("the entry has no perfConfig, or one for attention or the Triton variant")
    problem, *others = parse_problems(cells[at], device)
    if others:
        raise InputError("rocMLIR tunes one direction at a time: -F must be 1, 2 or 4")
    return problem, _config(cells[at + 1], swaps_m_and_n(problem), device), None


def arch_names(asked_for: str, device: Device) -> list[str]:
    """The lookup is by HIP's `gcnArchName`. Unless the user gave that, each that the device can have is listed."""
    if re.fullmatch(r"gfx[0-9a-f]+(:\w+[+-])+", asked_for):
        return [asked_for]
    features = product("+-", "-+") if device.arch.startswith("gfx9") else ()  # RDNA has neither feature
    return [*(f"{device.arch}:sramecc{ecc}:xnack{xnack}" for ecc, xnack in features), device.arch]


def _test_vectors(problem: Problem, lines: Sequence[str]) -> list[str]:
    """The texts that rocMLIR may look the problem up by: the user's own, the compiler's, and perfRunner's for fp8."""
    texts = []
    for line in lines:
        if line and "MIOpenDriver" not in line and len(parse_problems(line, None)) == 1:
            texts.append(" ".join(line.split()))
    texts.append(problem_string(problem))
    return [*texts, *(re.sub(r"(fp8|bf8)_\1", r"\1", text) for text in texts)]


def tuning_database(
    picks: Mapping[Problem, Config],
    lines: Iterable[tuple[Problem, str]],
    archs: Sequence[str],
    device: Device,
    chiplets: int | None,
    version: int,
) -> str:
    """`lines` are the problems as the user wrote them. The lookup is exact, so each gets a row for every spelling."""
    written = defaultdict(list)
    for problem, line in lines:
        written[problem].append(line)
    # HIP may count an RDNA GPU's WGPs, as we do, or the two CUs in each.
    counts = [device.units] if device.arch.startswith("gfx9") else [device.units, 2 * device.units]
    chiplet_cell = [] if chiplets is None else [chiplets]
    header = "# arch", "numCUs", *["numChiplets"] * len(chiplet_cell), "testVector", "perfConfig"
    rows: list[tuple[object, ...]] = [header]
    for problem, config in picks.items():
        perf_config = format_perf_config(config, swaps_m_and_n(problem), device, version)
        for text, arch, count in product(_test_vectors(problem, written[problem]), archs, counts):
            rows.append((arch, count, *chiplet_cell, text, perf_config))
    return "".join("\t".join(map(str, row)) + "\n" for row in dict.fromkeys(rows))
