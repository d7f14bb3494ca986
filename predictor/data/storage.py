"""Dataset files: Parquet with our metadata, or any table with the same columns."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import AXIS_COLUMNS
from ..config import FIELDS, Config
from ..device import Device, DeviceLike, get_device, known_devices
from ..errors import InputError, require_type
from ..files import PathLike, require_path
from ..kernels.auto import OURS, Auto
from ..problem import Problem
from .dataset import Dataset, DatasetBuilder, Metadata
from .headers import problem_kind
from .joining import join
from .journal import journal_of, read_entries
from .parquet import write_parquet
from .rows import OPTIONAL, Repeats, add_rows, make_config, understand_measurements
from .source import Source
from .spellings import KNOWN_NAMES
from .table import PROBLEM_COLUMNS, Table, column_name, make_problem, read_table

FORMAT_VERSION = 3
_METADATA_KEY = b"tile_predictor"
_COLUMNS = (*PROBLEM_COLUMNS, *FIELDS, "time_us", *OPTIONAL)
_ONLY_IF_NEEDED = ("direction", *AXIS_COLUMNS)  # so a knob may have such a name where no problem needs the column


def load_dataset(
    *paths: PathLike,
    device: DeviceLike | None = None,
    kernel: str | None = None,
    knobs: Sequence[str] | None = None,
    winners: bool = False,
) -> Dataset:
    """Parquet or CSV files and their journals, as one dataset. The keywords say what the files do not.

    The kernel "auto" joins files of the kernels "triton" and "triton-tma". `knobs` names the columns that belong to a
    config, beside its tile, warps and stages. With `winners`, only each problem's best config counts, and no time.
    """
    require_type("kernel", kernel, str | None, "a name")
    require_type("knobs", knobs, list | tuple | None, "a list of names")
    for knob in knobs or ():
        require_type("each of knobs", knob, str, "a name")
    for path in paths:
        require_path("each of paths", path)
    by_kernel = defaultdict(list)
    for path in paths if kernel == Auto.name else ():
        by_kernel[_stored_kernel(path)].append(path)
    if by_kernel.keys() - {Auto.name}:
        dataset = join({name: _load(its_paths, device, None, knobs, False) for name, its_paths in by_kernel.items()})
    else:
        dataset = _load(paths, device, kernel, knobs, bool(winners))
    return dataset.winners() if winners else dataset


def _load(
    paths: Sequence[PathLike], device: DeviceLike | None, kernel: str | None, knobs: Sequence[str] | None, winners: bool
) -> Dataset:
    given, builder, repeats = None if device is None else get_device(device), DatasetBuilder(), Repeats()
    of_files: list[Metadata] = []
    for path in paths:
        waiting = read_entries(path)
        table = read_table(Source(path), KNOWN_NAMES)
        metadata, stored_knobs, devices = _stored_metadata(table, Metadata(kernel or "triton", winners_only=winners))
        if kernel not in (None, metadata.kernel):
            raise InputError(f"{path} is for the {metadata.kernel} kernel, not {kernel}")
        if of_files and replace(metadata, compiler="", credit="") != replace(of_files[0], compiler="", credit=""):
            hint = ": the kernel auto joins them" if {metadata.kernel, of_files[0].kernel} == OURS.keys() else ""
            raise InputError(f"{path} and {paths[0]} are for different kernels or kinds of data{hint}")
        of_files.append(metadata)
        its_knobs, unknown = (
            understand_measurements(table, metadata, knobs) if stored_knobs is None else (stored_knobs, [])
        )
        rows = add_rows(builder, table, metadata, its_knobs, _device_finder(table, given, devices))
        for column in unknown:
            repeats.check(table, rows, column)
        for entry in waiting.values():
            if entry.metadata != metadata:
                raise InputError(f"{journal_of(path)} holds timings of another dataset than {path}: move it away")
            entry.add_to(builder)
        table.source.log_notes()
    if not of_files:
        raise InputError("no dataset was given")
    compiler, credit = (
        "; ".join(sorted({getattr(s, name) for s in of_files} - {""})) for name in ("compiler", "credit")
    )
    return builder.build(replace(of_files[0], compiler=compiler, credit=credit), paths)


def _stored_kernel(path: PathLike) -> str:
    """Of a Parquet file, without reading its rows. Any other file says nothing of itself."""
    with suppress(pa.ArrowException, OSError, ValueError, KeyError):  # `load_dataset` says what is wrong with it
        if Path(path).is_file():  # a look into a pipe would empty it
            return json.loads((pq.read_schema(path).metadata or {})[_METADATA_KEY])["kernel"]
    return "triton"


def _stored_metadata(table: Table, default: Metadata) -> tuple[Metadata, list[str] | None, dict[str, Device]]:
    """What a file of ours says of itself, with its knobs, and the devices that it describes."""
    try:
        stored = json.loads(table.metadata.get(_METADATA_KEY, b"{}"))
        if (version := stored.pop("format_version", FORMAT_VERSION)) <= FORMAT_VERSION:
            knobs, devices = stored.pop("knobs", None), stored.pop("devices", {})
            return replace(default, **stored), knobs, {name: Device(**facts) for name, facts in devices.items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{table.source.path} is damaged: its metadata cannot be read") from None
    raise InputError(
        f"{table.source.path} has dataset format {version}, newer than this release reads ({FORMAT_VERSION}): "
        "upgrade tile-predictor"
    )


def _device_finder(table: Table, given: Device | None, described: dict[str, Device]) -> Callable[[Any], Device]:
    has_several = "device" in table.frame and len(table.values("device")) > 1

    def device_of(name: Any) -> Device:
        if name is None:
            if given is None:
                raise InputError("no device is named: add a device column, or pass --device")
            return given
        try:
            named = described[name] if name in described else get_device(str(name))
        except InputError:
            if given is None or has_several:  # one --device cannot stand for several GPUs
                raise
            return given
        if given is not None and given.name != named.name:
            raise InputError(f"the row is for {named.name}, but --device is {given.name}")
        # A name alone does not replace the facts that the file has.
        return named if given is None or (name in described and given in known_devices()) else given

    return device_of


def save_dataset(dataset: Dataset, path: PathLike, made_by: str = "") -> None:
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
    write_parquet(table.replace_schema_metadata({_METADATA_KEY: json.dumps(metadata)}), path, made_by)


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
            table = read_table(Source(path), _COLUMNS)
            table.require(["peer", "rank"])
            table.frame = table.frame.sort_values("rank", kind="stable")
            problem_codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, problem_kind(table)))
            config_codes, configs = table.distinct(FIELDS, partial(make_config, ()))
            for peer, problem, config in zip(table.frame.peer, problem_codes, config_codes):
                picks.setdefault(peer, {}).setdefault(problems[problem], []).append(configs[config])
    return picks
