"""Measurements in memory: for each problem on a device, the configs that were tried and their times."""

import logging
from array import array
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from ..columns import table_rows
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..family import Family, State, get_family
from ..limits import all_of
from ..problem import FOLDS, TEST_FOLD, AnyProblem, group_hash
from .labels import TIMINGS, WINNERS, Timings, Winners

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Metadata:
    """What a dataset says of itself."""

    kernel: str = "triton"
    compiler: str = ""
    winners_only: bool = False  # each problem's best config, and no times
    tuner_chose: bool = False  # a tuner chose the candidates for each problem
    group_by: str = "layer"  # or "cell" (M and N), "sorted" (the dimensions in any order), or a problem's column
    credit: str = ""
    is_column_major: bool = False  # as its table was written
    has_true_times: bool = True  # False: they come from a speed, and only their ratios within a problem are true


@dataclass(frozen=True)
class Notes:
    """What a dataset may say of a problem as a whole."""

    workload: str = ""
    vendor_time_us: float = nan  # cuBLAS, cuDNN and the like
    baseline_time_us: float = nan  # of the compiler's own pick
    peers_timed: bool = False  # whether published heuristics' picks were timed too


_PER_CONFIG = ("configs", "times_us", "in_space", "skipped")


@dataclass(frozen=True, eq=False)
class Sweep:
    """The configs that were tried for one problem on one device."""

    device: Device
    problem: Any  # of the dataset's family
    notes: Notes
    configs: np.ndarray  # rising indices into the dataset's configs
    times_us: np.ndarray  # NaN: failed, skipped, or a winner without a time
    in_space: np.ndarray  # False: timed only because another picker chose it
    skipped: np.ndarray  # not timed, because it was already known to be slow

    @cached_property
    def efficiency(self) -> np.ndarray:
        return np.fmin.reduce(self.times_us) / self.times_us

    @cached_property
    def slowest(self) -> float:
        return float(np.fmin.reduce(self.efficiency))

    def only(self, rows: np.ndarray) -> "Sweep":
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_CONFIG})

    def efficiency_of(self, config: int) -> float:
        """NaN where the config has no measurement."""
        place = self.configs.searchsorted(config)
        return float(self.efficiency[place]) if place < len(self.configs) and self.configs[place] == config else nan

    @cached_property
    def best(self) -> int:
        """The winner's index in the dataset's configs."""
        return int(self.configs[np.nan_to_num(self.times_us, nan=np.inf).argmin()])


@dataclass(frozen=True, eq=False)
class Dataset:
    """What `load_dataset` returns: for each problem on a device, the configs that were tried and their times."""

    metadata: Metadata
    configs: list[Config]
    sweeps: list[Sweep]
    sources: tuple[str, ...] = ()
    merged_rows: int = 0

    def __repr__(self) -> str:
        return f"<Dataset: {self.summary()}>"

    @property
    def labels(self) -> Timings | Winners:
        return WINNERS if self.metadata.winners_only else TIMINGS

    def summary(self) -> str:
        """One line with the counts of problems, timings and failed configs."""
        times = np.concatenate([sweep.times_us for sweep in self.sweeps])
        text = f"{len(self.sweeps):,} problems of the {self.metadata.kernel} kernel on {', '.join(self.device_names)}"
        if self.labels is WINNERS:
            return f"{text}, winners only"
        skipped = sum(int(sweep.skipped.sum()) for sweep in self.sweeps)
        return (
            f"{text}: {np.isfinite(times).sum():,} timings, {np.isnan(times).sum() - skipped:,} failed configs, "
            + (f"{skipped:,} skipped as slow, " if skipped else "")
            + f"{self.merged_rows:,} repeated rows merged"
        )

    def to_frame(self) -> pd.DataFrame:
        """A pandas table that has a row for each problem and config, with the columns of a dataset file."""
        sweeps = self.sweeps
        if len({sweep.problem.op for sweep in sweeps}) > 1:
            raise InputError("one table cannot hold both GEMMs and convs")
        problems = pd.DataFrame(
            {"device": self.devices[sweep.device], "workload": "", **columns} | asdict(sweep.notes)
            for sweep, columns in zip(sweeps, table_rows([sweep.problem for sweep in sweeps]))
        ).dropna(axis=1, how="all")
        if not problems.peers_timed.any():
            del problems["peers_timed"]
        problems = problems.astype(dict.fromkeys(problems.select_dtypes(exclude=["number", "bool"]), "category"))
        configs = pd.DataFrame([config.as_dict() for config in self.configs], dtype=object).convert_dtypes()
        whole = [name for name in configs.select_dtypes("integer") if configs[name].abs().max() < 2**31]
        configs = configs.astype({name: "Int32" if configs[name].hasnans else "int32" for name in whole})

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(sweep, name) for sweep in sweeps])

        sweep_rows = np.repeat(np.arange(len(sweeps)), [len(sweep.configs) for sweep in sweeps])
        parts = (problems.iloc[sweep_rows], configs.iloc[joined("configs")])
        frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        if self.labels is TIMINGS:
            frame["time_us"] = joined("times_us").astype(np.float32)
        if not joined("in_space").all():
            frame["origin"] = pd.Categorical.from_codes(joined("in_space").astype(int), ["peer", "space"])
        if joined("skipped").any():
            frame["skipped"] = joined("skipped")
        return frame

    @property
    def device_names(self) -> list[str]:
        return sorted({sweep.device.name for sweep in self.sweeps})

    @cached_property
    def devices(self) -> dict[Device, str]:
        """Each device with its name in a table. Of two that differ but share a name, the second gets a number."""
        names: dict[Device, str] = {}
        for device in dict.fromkeys(sweep.device for sweep in self.sweeps):
            namesakes = sum(other.name == device.name for other in names)
            names[device] = f"{device.name} ({namesakes + 1})" if namesakes else device.name
        return names

    @cached_property
    def index(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.configs)}

    @cached_property
    def knobs(self) -> list[str]:
        return list(dict.fromkeys(knob for config in self.configs for knob in config.knobs))

    @cached_property
    def state(self) -> State:
        problems, family = [sweep.problem for sweep in self.sweeps], get_family(self.metadata.kernel)
        return family.state_of(problems, self.configs, self.metadata.is_column_major)

    @cached_property
    def family(self) -> Family:
        return get_family(self.metadata.kernel, self.state)

    @cached_property
    def splits_k(self) -> np.ndarray:
        return np.array([config.split_k > 1 for config in self.configs])

    @cached_property
    def credits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the family's partial credits: a number for each config that equal parts share, and its worth."""
        parts = [self.family.partial_credits(config) for config in self.configs]
        numbers: dict[Any, int] = {}
        codes = [[numbers.setdefault(part, len(numbers)) for part, _ in row] for row in parts]
        return np.array(codes).T.copy(), np.array([credit for _, credit in parts[0]])

    def group(self, problem: Any) -> int:
        """Problems of one group are too alike to be on both sides of a split."""
        if self.metadata.group_by == "layer":
            return group_hash(problem.layer)
        if self.metadata.group_by not in ("cell", "sorted"):
            return group_hash((problem.columns[self.metadata.group_by],))
        _, m, n, k = problem.bmnk
        return group_hash((m, n) if self.metadata.group_by == "cell" else tuple(sorted((m, n, k))))

    @cached_property
    def groups(self) -> np.ndarray:
        """Of each sweep."""
        return np.array([self.group(sweep.problem) for sweep in self.sweeps], np.uint32)

    def subset(self, sweeps: Iterable[Sweep]) -> "Dataset":
        return replace(self, sweeps=list(sweeps))

    def where(self, condition: str | None) -> "Dataset":
        """With only the configs for which the condition holds."""
        if (where := all_of([condition])) is None:
            return self
        sweeps, defaults, masks = [], self.family.config_defaults(), dict[tuple[Any, ...], np.ndarray]()
        for sweep in self.sweeps:
            values = self.family.problem_values(sweep.problem)
            if (key := tuple(values[name] for name in where.reads(values).values())) not in masks:
                masks[key] = np.array(list(map(where.test(values, defaults), self.configs)))
            sweeps.append(sweep.only(masks[key][sweep.configs]))
        if not (kept := self.subset(sweep for sweep in sweeps if len(sweep.configs)).usable()).sweeps:
            raise InputError(f"no config that ran passes where {where.text!r}")
        return kept

    def usable(self) -> "Dataset":
        """Without the problems on which every config failed."""
        return self.subset(sweep for sweep in self.sweeps if self.labels.ran(sweep).any())

    def comparable(self) -> "Dataset":
        """The usable problems, less those with no two different times, on which any pick would seem perfect."""
        usable = self.usable()
        if self.labels is WINNERS:
            return usable
        sweeps = [sweep for sweep in usable.sweeps if sweep.slowest < 1]
        if usable.sweeps and not sweeps:
            raise InputError(
                "no problem has two configs with different times, so no pick can be scored. "
                "If each row is a problem's best config, pass --winners"
            )
        if left_out := len(usable.sweeps) - len(sweeps):
            log.warning("%s problems are left out, since they have no two different times", f"{left_out:,}")
        return self.subset(sweeps)

    def winners(self) -> "Dataset":
        """Each problem's fastest configs, without their times. In data with no time at all, each row is a winner."""
        timed = [sweep.only(sweep.efficiency == 1) for sweep in self.sweeps if np.isfinite(sweep.times_us).any()]
        sweeps = [replace(sweep, times_us=np.full(len(sweep.configs), nan)) for sweep in timed or self.sweeps]
        return replace(self, metadata=replace(self.metadata, winners_only=True, tuner_chose=False), sweeps=sweeps)

    def split(self, fold: int = TEST_FOLD) -> tuple["Dataset", "Dataset"]:
        """The problems of the other four folds, and those of this one."""
        held = self.groups % FOLDS == fold
        return (
            self.subset(sweep for sweep, out in zip(self.sweeps, held) if not out),
            self.subset(sweep for sweep, out in zip(self.sweeps, held) if out),
        )


class DatasetBuilder:
    """Gathers rows into a dataset. Repeated rows are merged to the median of their times."""

    def __init__(self) -> None:
        self._sweeps: dict[tuple[Device, AnyProblem], tuple[int, Notes]] = {}
        self._configs: dict[Config, int] = {}
        self._sweep_ids, self._config_ids, self._times_us = array("q"), array("q"), array("d")
        self._in_space, self._skipped = array("b"), array("b")

    def sweep_id(self, device: Device, problem: AnyProblem, notes: Notes | None = None) -> int:
        """A problem keeps the notes that it first came with."""
        return self._sweeps.setdefault((device, problem), (len(self._sweeps), notes or Notes()))[0]

    def config_id(self, config: Config) -> int:
        return self._configs.setdefault(config, len(self._configs))

    def add(
        self, device: Device, problem: AnyProblem, config: Config, time_us: float = nan, notes: Notes | None = None
    ) -> None:
        self.extend(self.sweep_id(device, problem, notes), np.array([self.config_id(config)]), np.array([time_us]))

    def add_dataset(self, dataset: Dataset) -> None:
        config_ids = np.array([self.config_id(config) for config in dataset.configs])
        for sweep in dataset.sweeps:
            sweep_id = self.sweep_id(sweep.device, sweep.problem, sweep.notes)
            self.extend(sweep_id, config_ids[sweep.configs], sweep.times_us, sweep.in_space, sweep.skipped)

    def extend(
        self,
        sweep_ids: np.ndarray | int,
        config_ids: np.ndarray,
        times_us: np.ndarray,
        in_space: np.ndarray | bool = True,
        skipped: np.ndarray | bool = False,
    ) -> None:
        stores: list[array] = [self._sweep_ids, self._config_ids, self._times_us, self._in_space, self._skipped]
        for store, values in zip(stores, np.broadcast_arrays(sweep_ids, config_ids, times_us, in_space, skipped)):
            store.frombytes(values.astype(store.typecode).tobytes())

    def build(self, metadata: Metadata, sources: Iterable[object] = ()) -> Dataset:
        names = tuple(map(str, sources))
        if not self._sweep_ids:
            raise InputError(f"{', '.join(names) or 'the input'}: no rows to read")
        times = np.array(self._times_us)
        rows = pd.DataFrame({"time_us": np.where(np.isfinite(times) & (times > 0), times, nan)})
        rows["in_space"], rows["skipped"] = np.array(self._in_space, bool), np.array(self._skipped, bool)
        keys = np.array(self._sweep_ids) * len(self._configs) + np.array(self._config_ids)
        merged = rows.groupby(keys).agg({"time_us": "median", "in_space": "max", "skipped": "max"})
        merged["skipped"] &= merged.time_us.isna()
        sweep_ids, config_ids = np.divmod(merged.index.to_numpy(), len(self._configs))
        present, starts = np.unique(sweep_ids, return_index=True)
        columns = [np.split(column, starts[1:]) for column in (config_ids, *(merged[c].to_numpy() for c in merged))]
        heads = [(device, problem, notes) for (device, problem), (_, notes) in self._sweeps.items()]
        sweeps = [Sweep(*heads[sweep_id], *parts) for sweep_id, *parts in zip(present, *columns)]
        return Dataset(metadata, list(self._configs), sweeps, names, len(rows) - len(merged))
