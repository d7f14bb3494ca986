"""Adding timings to a dataset as they come, from any number of processes."""

import atexit
import logging
import shutil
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

log = logging.getLogger(__name__)


class Recorder:
    """Each entry is on disk when `add` returns, in the dataset or in its journal. A kill loses nothing."""

    def __init__(self, path: PathLike, metadata: Metadata) -> None:
        self.path, self.metadata = Path(path).absolute(), metadata
        self._next_fold = 0.0  # at once, which refuses a file of other data before anything is written

    def add(self, entry: Entry) -> None:
        with self._lock():
            if time.monotonic() < self._next_fold and self.path.exists():
                write_entry(self.path, entry)
                return
        self.fold(entry)

    def fold(self, *new: Entry) -> Dataset | None:
        """Move the journal into the dataset, and return that."""
        with self._lock():
            start, waiting = time.monotonic(), read_entries(self.path)
            dataset = load_dataset(self.path) if self.path.exists() else None  # with its journal
            if any(one.metadata != self.metadata for one in ([dataset] if dataset else new)):
                raise InputError(
                    f"{self.path} holds other data (another kernel, compiler or kind of sweep): name a new file"
                )
            self._set_aside([path for path in entry_paths(self.path) if path not in waiting])
            if waiting or new:
                builder = DatasetBuilder()
                if dataset:
                    builder.add_dataset(dataset)
                for entry in new:
                    entry.add_to(builder)
                save_dataset(dataset := builder.build(self.metadata), self.path)
            for path in waiting:
                path.unlink()
            with suppress(OSError):
                journal_of(self.path).rmdir()
            self._next_fold = time.monotonic() + FOLD_PAUSE * (time.monotonic() - start)
            return dataset

    def _set_aside(self, strays: list[Path]) -> None:
        """Entries of a dataset that is gone. It may only have been moved, so they are not deleted."""
        if strays:
            folder = journal_of(self.path).with_suffix(".old-journal")
            folder.mkdir(exist_ok=True)
            for path in strays:
                shutil.move(path, folder)
            log.warning("%s: timings of an earlier file of this name were moved to %s", self.path, folder)

    def _lock(self) -> FileLock:
        file = self.path.resolve()  # another process may name it by a link
        return FileLock(file.with_name(f".{file.name}.lock"))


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
