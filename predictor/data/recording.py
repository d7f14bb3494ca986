"""Adding timings to a dataset as they come, from any number of processes."""

import atexit
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import nan
from pathlib import Path

from filelock import FileLock

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..files import PathLike
from ..problem import Problem
from .dataset import Dataset, DatasetBuilder, Metadata
from .journal import Entry, entry_paths, journal_of, read_entries, write_entry
from .storage import load_dataset, save_dataset

# Folding rewrites the whole file, so the next fold waits this many times as long as the last one took.
FOLD_PAUSE = 20


class Recorder:
    """Each entry is on disk when `add` returns, in the dataset or in its journal. A kill loses nothing."""

    def __init__(self, path: PathLike, metadata: Metadata) -> None:
        self.path, self.metadata = Path(path).absolute(), metadata
        self._next_fold = 0.0  # at once, which refuses a file of other data before anything is written

    def add(self, entry: Entry) -> None:
        if time.monotonic() >= self._next_fold:
            self.fold(entry)
        else:
            with self._lock():
                write_entry(self.path, entry)

    def fold(self, *new: Entry) -> Dataset | None:
        """Move the journal into the dataset, and return that. A timing that arrives twice is merged with itself."""
        with self._lock():
            start, waiting = time.monotonic(), entry_paths(self.path)
            dataset = load_dataset(self.path) if self.path.exists() else None
            entries = [*new] if dataset else [*read_entries(self.path), *new]  # a loaded dataset has its journal
            if any(one.metadata != self.metadata for one in ([dataset] if dataset else entries)):
                raise InputError(
                    f"{self.path} holds other data (another kernel, compiler or kind of sweep): name a new file"
                )
            if waiting or new:
                builder = DatasetBuilder()
                if dataset:
                    builder.add_dataset(dataset)
                for entry in entries:
                    entry.add_to(builder)
                save_dataset(dataset := builder.build(self.metadata), self.path)
            for path in waiting:
                path.unlink()
            with suppress(OSError):
                journal_of(self.path).rmdir()
            self._next_fold = time.monotonic() + FOLD_PAUSE * (time.monotonic() - start)
            return dataset

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))


class LiveRecorder:
    """For timings that a user's own run makes. It never raises, since a full disk must not end that run."""

    def __init__(self, path: PathLike, kernel: str, compiler: str, warn: Callable[[str], None]) -> None:
        self._recorder, self._warn = Recorder(path, Metadata(kernel, compiler, tuner_chose=True)), warn
        atexit.register(self._never_raising()(self._recorder.fold))

    def add(
        self, device: Device, problem: Problem, configs: list[Config], times_us: list[float], vendor_us: float = nan
    ) -> None:
        with self._never_raising():
            self._recorder.add(Entry(self._recorder.metadata, device, problem, configs, times_us, vendor_us))

    @contextmanager
    def _never_raising(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"timings are not being recorded: {error}")
