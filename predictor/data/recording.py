"""Adding timings to a dataset as they come, from any number of processes."""

import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from ..files import PathLike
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
