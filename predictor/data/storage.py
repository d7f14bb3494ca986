"""Dataset files: Parquet with our metadata, or any table with the same columns."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import AXIS_COLUMNS
from ..config import FIELDS, Config
from ..device import Device, DeviceLike, get_device, known_devices
from ..errors import InputError, require_type
from ..files import PathLike, replacing, require_path
from ..kernels import get_kernel
from ..kernels.auto import OURS, Auto
from ..problem import Problem
from .dataset import Dataset, DatasetBuilder, Metadata, Notes
from .joining import join
from .journal import journal_of, read_entries
from .table import PROBLEM_COLUMNS, Table, boolean, column_name, integer, make_problem, read_table

FORMAT_VERSION = 3
_METADATA_KEY = b"tile_predictor"
_OPTIONAL = ("device", "workload", "vendor_time_us", "baseline_time_us", "origin", "skipped", "launches", "peers_timed")
_COLUMNS = (*PROBLEM_COLUMNS, *FIELDS, "time_us", *_OPTIONAL)
_ONLY_IF_NEEDED = ("direction", *AXIS_COLUMNS)  # so a knob may have such a name where no problem needs the column

log = logging.getLogger(__name__)


def load_dataset(*paths: PathLike, device: DeviceLike | None = None, kernel: str | None = None) -> Dataset:
    """Parquet or CSV files and their journals, as one dataset. `device` and `kernel` name what the files do not.

    The kernel "auto" joins files of the kernels "triton" and "triton-tma".
    """
    require_type("kernel", kernel, str | None, "a name")
    for path in paths:
        require_path("each of paths", path)
    if kernel == Auto.name:
        by_kernel = defaultdict(list)
        for path in paths:
            by_kernel[_stored_kernel(path)].append(path)
        if by_kernel.keys() - {Auto.name}:
            return join({name: load_dataset(*its_paths, device=device) for name, its_paths in by_kernel.items()})
    given, builder = None if device is None else get_device(device), DatasetBuilder()
    of_files: list[Metadata] = []
    for path in paths:
        waiting = read_entries(path)
        table = read_table(path, _COLUMNS)
        stored = _stored_metadata(table)
        knobs, devices = stored.pop("knobs", None), stored.pop("devices", {})
        metadata = replace(Metadata(kernel or "triton"), **stored)
        if kernel not in (None, metadata.kernel):
            raise InputError(f"{path} is for the {metadata.kernel} kernel, not {kernel}")
        if of_files and replace(metadata, compiler="", credit="") != replace(of_files[0], compiler="", credit=""):
            hint = ": the kernel auto joins them" if {metadata.kernel, of_files[0].kernel} == OURS.keys() else ""
            raise InputError(f"{path} and {paths[0]} are for different kernels or kinds of data{hint}")
        of_files.append(metadata)
        _add_rows(builder, table, metadata, knobs, partial(_device, given, devices))
        for entry in waiting:
            if entry.metadata != metadata:
                raise InputError(f"{journal_of(path)} holds timings of another dataset than {path}: move it away")
            entry.add_to(builder)
    if not of_files:
        raise InputError("no dataset was given")
    compiler, credit = (
        "; ".join(sorted({getattr(s, name) for s in of_files} - {""})) for name in ("compiler", "credit")
    )
    return builder.build(replace(of_files[0], compiler=compiler, credit=credit), paths)


def _stored_kernel(path: PathLike) -> str:
    """Of a Parquet file, without reading its rows. Any other file says nothing of itself."""
    with suppress(OSError, ValueError, KeyError):  # `load_dataset` says what is wrong with it
        return json.loads((pq.read_schema(path).metadata or {})[_METADATA_KEY])["kernel"]
    return "triton"


def _stored_metadata(table: Table) -> dict[str, Any]:
    stored = json.loads(table.metadata.get(_METADATA_KEY, b"{}"))
    if (version := stored.pop("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(
            f"{table.path} has dataset format {version}, newer than this release reads ({FORMAT_VERSION}): "
            "upgrade tile-predictor"
        )
    return stored


def _device(given: Device | None, described: dict[str, Any], name: Any) -> Device:
    if name is None:
        if given is None:
            raise InputError("no device is named: add a device column, or pass --device")
        return given
    try:
        named = Device(**described[name]) if name in described else get_device(str(name))
    except InputError:
        if given is None:
            raise
        return given
    if given is not None and given.name != named.name:
        raise InputError(f"the row is for {named.name}, but --device is {given.name}")
    # A name alone does not replace the facts that the file has.
    return named if given is None or (name in described and given in known_devices()) else given


def _knob_columns(table: Table, kernel_knobs: Sequence[str] | None) -> list[str]:
    """Which columns are knobs in a file without our metadata."""
    others = [column for column in table.frame if column not in _COLUMNS and not column.startswith(("__", "unnamed"))]
    if kernel_knobs is None:  # a user's kernel: every column of whole numbers
        numbers = table.frame[others].astype(object).apply(pd.to_numeric, errors="coerce")
        kernel_knobs = [table.spellings[column] for column in others if (numbers[column] % 1 == 0).all()]
        log.info("%s: knobs: %s", table.path, ", ".join(kernel_knobs) or "none")
    if ignored := [column for column in others if column not in map(column_name, kernel_knobs)]:
        log.warning("%s: ignoring column %s", table.path, ", ".join(ignored))
    return list(kernel_knobs)


def make_config(knobs: Sequence[str], cells: dict[str, Any]) -> Config:
    names = {column_name(name): name for name in (*FIELDS, *knobs)}
    values = {name: integer(name, cells[column]) for column, name in names.items() if column in cells}
    if missing := [name for name in FIELDS[:4] if name not in values]:
        raise InputError(f"{missing[0]} is empty")
    return Config.from_dict(values)


def _add_rows(
    builder: DatasetBuilder, table: Table, metadata: Metadata, knobs: list[str] | None, device_of: Any
) -> None:
    kernel, kind, frame = get_kernel(metadata.kernel), table.problem_kind(), table.frame
    needed = FIELDS[: 5 if kernel.has_stages else 4]
    table.require([*needed, *([] if metadata.winners_only else ["time_us"])])
    if knobs is None:
        table.refuse_misspelled_columns()
        knobs = _knob_columns(table, kernel.knobs)
    if (empty := frame[needed[-1]].isna()).any():
        raise table.error(empty.idxmax(), f"{needed[-1]} is empty")

    def numbers(column: str) -> np.ndarray:
        return table.decimals(column) if column in frame else np.full(len(frame), nan)

    def flags(column: str) -> np.ndarray:
        if column not in frame:
            return np.zeros(len(frame), bool)
        codes, values = table.distinct([column], lambda cells: boolean(column, cells.get(column, False)))
        return np.array(values)[codes]

    problem_columns = [column for column in PROBLEM_COLUMNS if column not in map(column_name, knobs)]
    sweep_codes, sweeps = table.distinct(
        ["device", *problem_columns], lambda cells: (device_of(cells.get("device")), make_problem(kind, cells))
    )
    firsts = np.unique(sweep_codes, return_index=True)[1]
    workloads = frame.workload.iloc[firsts].astype(object).fillna("") if "workload" in frame else [""] * len(firsts)
    times = (numbers(column)[firsts] for column in ("vendor_time_us", "baseline_time_us"))
    notes = map(Notes, map(str, workloads), *times, flags("peers_timed")[firsts].tolist())
    sweep_ids = np.array([builder.sweep_id(*sweep, its_notes) for sweep, its_notes in zip(sweeps, notes)])
    config_codes, configs = table.distinct([*FIELDS, *map(column_name, knobs)], partial(make_config, knobs))
    config_ids = np.array([builder.config_id(config) for config in configs])
    in_space = (frame.origin != "peer").to_numpy() if "origin" in frame else True
    builder.extend(sweep_ids[sweep_codes], config_ids[config_codes], numbers("time_us"), in_space, flags("skipped"))


def save_dataset(dataset: Dataset, path: PathLike) -> None:
    frame, reserved = dataset.to_frame(), set(_COLUMNS) - set(_ONLY_IF_NEEDED)
    names = [column_name(column) for column in frame.columns]
    taken = reserved | {name for name in _ONLY_IF_NEEDED if names.count(name) > 1}
    if clash := [knob for knob in dataset.knobs if column_name(knob) in taken]:
        raise InputError(f"the knob {clash[0]} has the name of one of a dataset's own columns: rename it")
    # A device of the user's may have the name of a built-in one.
    built_in = {device: device.name for device in known_devices()}
    metadata = {
        "format_version": FORMAT_VERSION,
        **asdict(dataset.metadata),
        "knobs": dataset.knobs,
        "devices": {name: asdict(device) for device, name in dataset.devices.items() if built_in.get(device) != name},
    }
    # With one thread, since a recording is also saved at exit, when none can start.
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    with replacing(path) as scratch:
        pq.write_table(
            table.replace_schema_metadata({_METADATA_KEY: json.dumps(metadata)}), scratch, compression="zstd"
        )


def bundled_datasets(kernel: str | None = None) -> list[Path]:
    """The project's own measurements, which a checkout has and a wheel does not. By default, the classic kernel's."""
    paths = sorted((Path(__file__).parents[2] / "datasets").glob("*/h*.parquet"))
    if not paths:
        raise InputError("the bundled datasets are only in a clone of the repository: name a dataset")
    wanted = OURS if kernel == Auto.name else [kernel or "triton"]
    if found := [path for path in paths if _stored_kernel(path) in wanted and not path.stem.endswith("-repeat")]:
        return found
    raise InputError(f"no timings of the {kernel} kernel are bundled: name a dataset")


def load_repeats(dataset: Dataset) -> Dataset | None:
    """Second sweeps of some problems, kept beside a dataset as NAME-repeat.parquet."""
    paths = [Path(source).with_name(f"{Path(source).stem}-repeat.parquet") for source in dataset.sources]
    found = [path for path in paths if path.is_file()]
    if dataset.metadata.kernel == Auto.name and len(set(map(_stored_kernel, found))) < len(OURS):
        return None  # one kernel's second sweep is no ceiling for the choice among all
    return load_dataset(*found, kernel=dataset.metadata.kernel).usable() if found else None


def load_peer_picks(dataset: Dataset, op: str) -> dict[str, dict[Problem, list[Config]]]:
    """What published heuristics pick, best first, kept beside a dataset as peer-picks-OP.parquet."""
    picks: dict[str, dict[Problem, list[Config]]] = {}
    for path in sorted({Path(source).with_name(f"peer-picks-{op}.parquet") for source in dataset.sources}):
        if path.is_file():
            table = read_table(path, _COLUMNS)
            table.require(["peer", "rank"])
            table.frame = table.frame.sort_values("rank", kind="stable")
            problem_codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, table.problem_kind()))
            config_codes, configs = table.distinct(FIELDS, partial(make_config, ()))
            for peer, problem, config in zip(table.frame.peer, problem_codes, config_codes):
                picks.setdefault(peer, {}).setdefault(problems[problem], []).append(configs[config])
    return picks
