"""Dataset files: Parquet with our metadata, or any table with the same columns."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import AXIS_COLUMNS
from ..config import FIELDS, Config
from ..device import Device, known_devices
from ..devices import DeviceLike, get_device
from ..errors import InputError, require_type, unknown
from ..family import BUILT_IN, get_family
from ..files import PathLike, require_path
from ..problem import AnyProblem
from ..spellings import KNOWN_NAMES
from .dataset import Dataset, DatasetBuilder, Metadata
from .dialects import in_plain_columns
from .headers import problem_kind
from .journal import journal_of, read_entries
from .parquet import write_parquet
from .roles import OPTIONAL, Named, Roles, understand_timings
from .rows import Repeats, add_rows, configs_in, has_true_times
from .source import Source
from .table import PROBLEM_COLUMNS, Table, column_name, make_problem, read_table

FORMAT_VERSION = 4
_METADATA_KEY = b"tile_predictor"
_COLUMNS = (*PROBLEM_COLUMNS, *FIELDS, "time_us", *OPTIONAL)
_ONLY_IF_NEEDED = ("direction", *AXIS_COLUMNS)  # so a knob may have such a name where no problem needs the column


def load_dataset(
    *paths: PathLike,
    device: DeviceLike | None = None,
    kernel: str | None = None,
    knobs: Sequence[str] | None = None,
    winners: bool = False,
    problem: Sequence[str] | None = None,
    tile: Sequence[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Dataset:
    """The tables of timings at `paths`, as one dataset. The keywords say what the files do not.

    - `device`: the GPU, for a table with no such column.
    - `kernel`: who ran the configs. A name that is not built in is your own, and its config is whatever columns the
      table has. "auto" joins files of the kernels "triton" and "triton-tma".
    - `problem`, `knobs`, `tile`: the columns of each role, where they are guessed wrong.
    - `winners`: only each problem's best config counts, and no time.
    - `defaults`: values of a problem's columns, such as `{"dtype": "f16"}`, for a table that does not state them.
    """
    require_type("kernel", kernel, str | None, "a name")
    named = Named(problem, knobs, tile)
    for argument, names in named._asdict().items():
        require_type(argument, names, list | tuple | None, "a list of names")
        for name in names or ():
            require_type(f"each of {argument}", name, str, "a name")
    if tile is not None and len(tile) not in (2, 3):
        raise InputError("tile names the columns of its sides along M and N, and along K if it has one")
    require_type("defaults", defaults, Mapping | None, "a mapping from columns to values")
    if strange := [name for name in defaults or () if name not in PROBLEM_COLUMNS]:
        raise unknown("column", strange[0], PROBLEM_COLUMNS)
    for path in paths:
        require_path("each of paths", path)
    family, by_kernel = get_family(kernel or "triton"), defaultdict(list)
    for path in paths if family.joins else ():
        by_kernel[_stored_kernel(path)].append(path)
    if by_kernel.keys() - {kernel}:
        dataset = family.join(
            {name: _load(its, device, None, named, False, defaults) for name, its in by_kernel.items()}
        )
    else:
        dataset = _load(paths, device, kernel, named, bool(winners), defaults)
    return dataset.winners() if winners else dataset


def _load(
    paths: Sequence[PathLike],
    device: DeviceLike | None,
    kernel: str | None,
    named: Named,
    winners: bool,
    defaults: Mapping[str, Any] | None,
) -> Dataset:
    given, builder, repeats = None if device is None else get_device(device), DatasetBuilder(), Repeats()
    of_files: list[Metadata] = []
    for path in paths:
        waiting = read_entries(path)
        own = [name for names in named for name in names or ()]
        table = read_table(Source(path, defaults), [*KNOWN_NAMES, *own])
        metadata, stored_knobs, devices = _stored_metadata(table, Metadata(kernel or "triton", winners_only=winners))
        if kernel not in (None, metadata.kernel):
            raise InputError(f"{path} is for the {metadata.kernel} kernel, not {kernel}")
        family = get_family(metadata.kernel)
        if stored_knobs is None:
            roles = understand_timings(in_plain_columns(table, own), family, named)
            metadata = replace(
                metadata, is_column_major=table.is_column_major, has_true_times=has_true_times(table, roles)
            )
        elif family.problem_columns():
            roles = Roles(None, family.problem_columns(), stored_knobs, names={} if family.ranks_lists else None)
        else:
            roles = Roles(problem_kind(table), (), stored_knobs)
        if of_files and _kind_of(metadata) != _kind_of(of_files[0]):
            kernels = {metadata.kernel, of_files[0].kernel}
            hint = "".join(
                f": the kernel {one.name} joins them" for one in BUILT_IN.values() if set(one.joins) == kernels
            )
            raise InputError(f"{path} and {paths[0]} are for different kernels or kinds of data{hint}")
        of_files.append(metadata)
        rows = add_rows(builder, table, roles, family, _device_finder(table, given, devices))
        if not metadata.winners_only:
            table.require(
                ["time_us"], "A time's name needs its unit. For a table of best configs alone, pass --winners"
            )
        if roles.names is not None:  # a guess could come out otherwise in the next file
            named = named._replace(knobs=roles.knobs)
        for column in roles.unknown:
            repeats.check(table, rows, column)
        for entry in waiting.values():
            if entry.metadata != metadata:
                raise InputError(f"{journal_of(path)} holds timings of another dataset than {path}: move it away")
            entry.add_to(builder)
        table.source.note_unused_defaults()
        table.source.log_notes()
    if not of_files:
        raise InputError("no dataset was given")
    compiler, credit = (
        "; ".join(sorted({getattr(s, name) for s in of_files} - {""})) for name in ("compiler", "credit")
    )
    return builder.build(replace(of_files[0], compiler=compiler, credit=credit), paths)


def _kind_of(metadata: Metadata) -> Metadata:
    """What files must share to be one dataset."""
    return replace(metadata, compiler="", credit="", is_column_major=False)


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
    wanted = get_family(kernel or "triton").joins or [kernel or "triton"]
    if found := [path for path in paths if _stored_kernel(path) in wanted and not path.stem.endswith("-repeat")]:
        return found
    raise InputError(f"no timings of the {kernel} kernel are bundled: name a dataset")


def load_repeats(dataset: Dataset) -> Dataset | None:
    """Second sweeps of some problems, kept beside a dataset as NAME-repeat.parquet."""
    paths = [Path(source).with_name(f"{Path(source).stem}-repeat.parquet") for source in dataset.sources]
    found = [path for path in paths if path.is_file()]
    if len(set(map(_stored_kernel, found))) < len(dataset.family.joins):
        return None  # one kernel's second sweep is no ceiling for the choice among all
    return load_dataset(*found, kernel=dataset.metadata.kernel).usable() if found else None


def load_peer_picks(dataset: Dataset, op: str) -> dict[str, dict[AnyProblem, list[Config]]]:
    """What published heuristics pick, best first, kept beside a dataset as peer-picks-OP.parquet."""
    picks: dict[str, dict[AnyProblem, list[Config]]] = {}
    for path in sorted({Path(source).with_name(f"peer-picks-{op}.parquet") for source in dataset.sources}):
        if path.is_file():
            table = read_table(Source(path), _COLUMNS)
            table.require(["peer", "rank"])
            table.frame = table.frame.sort_values("rank", kind="stable")
            problem_codes, problems = table.distinct(PROBLEM_COLUMNS, partial(make_problem, problem_kind(table)))
            config_codes, configs = configs_in(table, Roles(None, (), ()), get_family("triton"))
            for peer, problem, config in zip(table.frame.peer, problem_codes, config_codes):
                picks.setdefault(peer, {}).setdefault(problems[problem], []).append(configs[config])
    return picks
