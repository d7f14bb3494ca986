"""Measurements in memory: for each problem on a device, the configs that were tried and their times."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan

import numpy as np
import pandas as pd

from .config import Config
from .device import Device
from .errors import InputError
from .kernels.base import numbers
from .problem import FOLDS, TEST_FOLD, Problem, group_hash, problem_row


@dataclass(frozen=True)
class Stamp:
    """What a dataset says of itself."""

    kernel: str = "triton"
    compiler: str = ""
    winners_only: bool = False  # one config for each problem, and no times
    tuner_chose: bool = False  # a tuner chose the candidates for each problem
    group_by: str = "layer"  # "layer", "cell" (M and N) or "sorted" (the dimensions in any order)
    credit: str = ""


@dataclass(frozen=True)
class Case:
    """A problem on a device, with its labels."""

    device: Device
    problem: Problem
    workload: str = field(default="", compare=False)
    vendor_time_us: float = field(default=nan, compare=False)  # cuBLAS, cuDNN and the like
    baseline_time_us: float = field(default=nan, compare=False)  # of the compiler's own pick
    peers_timed: bool = field(default=False, compare=False)  # whether published heuristics' picks were timed too


@dataclass(frozen=True, eq=False)
class Sweep:
    case: Case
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
        return Sweep(self.case, self.configs[rows], self.times_us[rows], self.in_space[rows], self.skipped[rows])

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
    stamp: Stamp
    configs: list[Config]
    sweeps: list[Sweep]
    sources: tuple[str, ...] = ()
    merged_rows: int = 0

    def __repr__(self) -> str:
        return f"<Dataset: {self.summary()}>"

    def summary(self) -> str:
        times = np.concatenate([sweep.times_us for sweep in self.sweeps])
        text = f"{len(self.sweeps):,} problems of the {self.stamp.kernel} kernel on {', '.join(self.device_names)}"
        if self.stamp.winners_only:
            return f"{text}, winners only"
        skipped = sum(int(sweep.skipped.sum()) for sweep in self.sweeps)
        return (
            f"{text}: {np.isfinite(times).sum():,} timings, {np.isnan(times).sum() - skipped:,} failed configs, "
            + (f"{skipped:,} skipped as slow, " if skipped else "")
            + f"{self.merged_rows:,} repeated rows merged"
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each problem and config, with the columns of a dataset file."""
        sweeps = self.sweeps
        if len({sweep.case.problem.op for sweep in sweeps}) > 1:
            raise InputError("one table cannot hold both GEMMs and convs")
        with_peers = any(sweep.case.peers_timed for sweep in sweeps)
        cases = pd.DataFrame(
            {"device": case.device.name, "workload": case.workload, **problem_row(case.problem)}
            | {"vendor_time_us": case.vendor_time_us, "baseline_time_us": case.baseline_time_us}
            | ({"peers_timed": case.peers_timed} if with_peers else {})
            for case in (sweep.case for sweep in sweeps)
        ).dropna(axis=1, how="all")
        cases = cases.astype(dict.fromkeys(cases.select_dtypes(exclude=["number", "bool"]), "category"))
        configs = pd.DataFrame(config.as_dict() for config in self.configs)
        configs = configs.astype({name: "Int32" if configs[name].hasnans else "int32" for name in configs})

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(sweep, name) for sweep in sweeps])

        case_rows = np.repeat(np.arange(len(sweeps)), [len(sweep.configs) for sweep in sweeps])
        parts = (cases.iloc[case_rows], configs.iloc[joined("configs")])
        frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        if not self.stamp.winners_only:
            frame["time_us"] = joined("times_us").astype(np.float32)
        if not joined("in_space").all():
            frame["origin"] = pd.Categorical.from_codes(joined("in_space").astype(int), ["peer", "space"])
        if joined("skipped").any():
            frame["skipped"] = joined("skipped")
        return frame

    @property
    def device_names(self) -> list[str]:
        return sorted({sweep.case.device.name for sweep in self.sweeps})

    @cached_property
    def index(self) -> dict[Config, int]:
        return {config: index for index, config in enumerate(self.configs)}

    @cached_property
    def knobs(self) -> list[str]:
        return list(dict.fromkeys(knob for config in self.configs for knob in config.knobs))

    @cached_property
    def matrix(self) -> np.ndarray:
        """The six fields of every config."""
        return np.array([numbers(config) for config in self.configs])

    def group(self, problem: Problem) -> int:
        """Problems of one group are too alike to be on both sides of a split."""
        _, m, n, k = problem.bmnk
        return group_hash(
            {"layer": problem.layer, "cell": (m, n), "sorted": tuple(sorted((m, n, k)))}[self.stamp.group_by]
        )

    def subset(self, sweeps: Iterable[Sweep]) -> "Dataset":
        return replace(self, sweeps=list(sweeps))

    def usable(self) -> "Dataset":
        """Without the problems on which every config failed."""
        return self.subset(s for s in self.sweeps if self.stamp.winners_only or np.isfinite(s.times_us).any())

    def split(self, fold: int = TEST_FOLD) -> tuple["Dataset", "Dataset"]:
        """Four fifths of the groups, and the fifth that is held out."""
        held = [self.group(sweep.case.problem) % FOLDS == fold for sweep in self.sweeps]
        return (
            self.subset(sweep for sweep, out in zip(self.sweeps, held) if not out),
            self.subset(sweep for sweep, out in zip(self.sweeps, held) if out),
        )


class Records:
    """Gathers rows into a dataset. Repeated rows are merged to the median of their times."""

    def __init__(self) -> None:
        self._cases: dict[Case, int] = {}
        self._configs: dict[Config, int] = {}
        self._case_ids, self._config_ids, self._times_us = array("q"), array("q"), array("d")
        self._in_space, self._skipped = array("b"), array("b")

    def case_id(self, case: Case) -> int:
        return self._cases.setdefault(case, len(self._cases))

    def config_id(self, config: Config) -> int:
        return self._configs.setdefault(config, len(self._configs))

    def add(self, case: Case, config: Config, time_us: float = nan) -> None:
        self.extend(np.array([self.case_id(case)]), np.array([self.config_id(config)]), np.array([time_us]))

    def add_dataset(self, dataset: Dataset) -> None:
        config_ids = np.array([self.config_id(config) for config in dataset.configs])
        for sweep in dataset.sweeps:
            case_id = np.array(self.case_id(sweep.case))
            self.extend(case_id, config_ids[sweep.configs], sweep.times_us, sweep.in_space, sweep.skipped)

    def extend(
        self, case_ids: np.ndarray, config_ids: np.ndarray, times_us: np.ndarray,
        in_space: np.ndarray | bool = True, skipped: np.ndarray | bool = False,
    ) -> None:  # fmt: skip
        stores: list[array] = [self._case_ids, self._config_ids, self._times_us, self._in_space, self._skipped]
        for store, values in zip(stores, np.broadcast_arrays(case_ids, config_ids, times_us, in_space, skipped)):
            store.frombytes(values.astype(store.typecode).tobytes())

    def dataset(self, stamp: Stamp, sources: Iterable[object] = ()) -> Dataset:
        names = tuple(map(str, sources))
        if not self._case_ids:
            raise InputError(f"{', '.join(names) or 'the input'}: no rows to read")
        times = np.array(self._times_us)
        rows = pd.DataFrame({
            "time_us": np.where(np.isfinite(times) & (times > 0), times, nan),
            "in_space": np.array(self._in_space, bool), "skipped": np.array(self._skipped, bool),
        })  # fmt: skip
        keys = np.array(self._case_ids) * len(self._configs) + np.array(self._config_ids)
        merged = rows.groupby(keys).agg({"time_us": "median", "in_space": "max", "skipped": "max"})
        merged["skipped"] &= merged.time_us.isna()
        case_ids, config_ids = np.divmod(merged.index.to_numpy(), len(self._configs))
        present, starts = np.unique(case_ids, return_index=True)
        columns = [np.split(column, starts[1:]) for column in (config_ids, *(merged[c].to_numpy() for c in merged))]
        cases = list(self._cases)
        sweeps = [Sweep(cases[case], *parts) for case, *parts in zip(present, *columns)]
        return Dataset(stamp, list(self._configs), sweeps, names, len(rows) - len(merged))
