"""The `*_candidate_analysis.csv` logs of IREE's tuner."""

from collections.abc import Sequence
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from ...config import Config
from ...data.cells import boolean, integer
from ...data.dataset import Dataset, DatasetBuilder, Metadata, Notes
from ...data.source import Source
from ...data.table import read_table
from ...device import Device
from ...errors import InputError
from ...files import PathLike, read_each
from ...problem import Gemm

_KNOBS = "m n k tile_m tile_n tile_k subgroup_m_cnt subgroup_n_cnt intrinsic_mn intrinsic_k subgroup_m"
_COLUMNS = [f"knob_{name}" for name in _KNOBS.split()]
_STATUS = ["to_compile", "compile_status", "to_benchmark"]


def import_iree_tuner(paths: Sequence[PathLike], device: Device, **operands: Any) -> Dataset:
    """`operands` are the `Gemm` fields that the logs lack. The logs' M and N are the padded sizes."""
    if "dtype" not in operands:
        raise InputError("the tuner's logs do not record the dtype: pass --dtype, and --trans-b where B is [N, K]")
    builder = DatasetBuilder()
    for rows in read_each(paths, ["*.csv"], lambda path: _read(path, operands)):
        for row in rows:
            builder.add(device, *row)
    return builder.build(Metadata("iree", tuner_chose=True), paths)


def _read(path: Path, operands: dict[str, Any]) -> list[tuple[Gemm, Config, float, Notes]]:
    table = read_table(Source(path), [*_COLUMNS, "benchmark_time_us"])
    if "knob_m" not in table.frame and any(column.startswith("solution_") for column in table.frame):
        raise InputError(
            f"{path} has solution_* columns, from a branch of the tuner that is not merged. They hold neither M, N "
            "and K nor the instruction's shape: tune with the main branch, which writes knob_* columns"
        )
    table.require([*_COLUMNS, "benchmark_time_us"])

    def candidate(cells: dict[str, Any]) -> tuple[Gemm, Config, bool] | None:
        integer("gen_id", cells.get("gen_id", 0))  # a row of totals would pass for a candidate but for its label
        m, n, k, tile_m, tile_n, tile_k, across_m, across_n, mn, depth, per_subgroup = (
            integer(column, cells.get(column, "")) for column in _COLUMNS
        )
        if not per_subgroup:
            raise InputError("the candidate is for the VectorDistribute pipeline; only TileAndFuse is supported")
        chosen, compiled, timed = (boolean(column, cells.get(column, True)) for column in _STATUS)
        if not chosen or (compiled and not timed):
            return None  # never tried, which is not the same as failed
        knobs = {"mma_mn": mn, "mma_k": depth, "subgroups_m": across_m, "subgroups_n": across_n}
        config = Config(tile_m, tile_n, tile_k * depth, across_m * across_n, 2, knobs=knobs)
        return Gemm(m, n, k, **operands), config, compiled

    codes, candidates = table.distinct(["gen_id", *_COLUMNS, *_STATUS], candidate)
    baselines = (
        table.decimals("baseline_benchmark_time_us") if "baseline_benchmark_time_us" in table.frame else np.empty(0)
    )
    baseline_us = next((float(time_us) for time_us in baselines if 0 < time_us < float("inf")), nan)
    table.source.log_notes()
    return [
        (tried[0], tried[1], time_us if tried[2] else nan, Notes(baseline_time_us=baseline_us))
        for code, time_us in zip(codes, table.decimals("benchmark_time_us"))
        if (tried := candidates[code])
    ]
