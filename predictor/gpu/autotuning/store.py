"""What was picked and timed, on disk: a folder for each GPU, Triton version and kernel, and a file for each key.

A file appears whole and never changes. So processes need no lock, and a store is merged by copying it over another.
"""

import json
import os
import re
import tempfile
from contextlib import suppress
from hashlib import sha256
from math import isfinite
from pathlib import Path
from typing import Any

from .search import Outcome, Trial

FOLDER_VARIABLE = "TILE_PREDICTOR_STORE"
FORMAT_VERSION = 1


def digest(*values: Any) -> str:
    return sha256(repr(values).encode()).hexdigest()[:20]


def folder_for(*names: str) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get(FOLDER_VARIABLE) or Path(caches, "tile-predictor")
    return Path(root, *(re.sub(r"[^\w.+-]+", "-", name)[-120:] for name in names)).absolute()


class Store:
    """Of one kernel. It never raises: what cannot be read is not known, and what cannot be written stays in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._outcomes = folder, dict[str, Outcome | None]()
        self.write_error: OSError | None = None

    def get(self, name: str) -> Outcome | None:
        if self._outcomes.get(name) is None and self._folder is not None:
            with suppress(OSError):
                self._outcomes[name] = _parsed((self._folder / f"{name}.json").read_bytes())
        return self._outcomes.get(name)

    def history(self) -> list[Outcome]:
        with suppress(OSError):
            for file in os.listdir(self._folder) if self._folder else ():
                if file.endswith(".json") and (name := file.removesuffix(".json")) not in self._outcomes:
                    self.get(name)
        return [outcome for _, outcome in sorted(self._outcomes.items()) if outcome is not None]

    def add(self, name: str, outcome: Outcome) -> Outcome:
        """The first to add a name wins, and the others are given that outcome. So ranks agree."""
        if self._folder is not None:
            try:
                self._write(self._folder / f"{name}.json", outcome)
            except OSError as error:
                self.write_error = error
        self._outcomes[name] = winner = self.get(name) or outcome
        return winner

    def _write(self, path: Path, outcome: Outcome) -> None:
        trials = [trial._asdict() for trial in outcome.trials]
        text = json.dumps({"format_version": FORMAT_VERSION, **outcome._asdict(), "trials": trials})
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (whole := Path(scratch, "new")).write_text(text)
            try:
                os.link(whole, path)  # unlike a rename, it fails if the name is taken
            except OSError:
                if not path.exists() or _is_damaged(path.read_bytes()):  # not every file system has links
                    whole.replace(path)


def _parsed(data: bytes) -> Outcome | None:
    with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        fields = json.loads(data)
        if fields.pop("format_version") == FORMAT_VERSION:
            outcome = Outcome(**fields | {"trials": [Trial(**trial) for trial in fields["trials"]]})
            if _is_sound(outcome):
                return outcome
    return None


def _is_sound(outcome: Outcome) -> bool:
    values = [*outcome.sizes.values(), *outcome.pick.values(), outcome.ranked_by]
    for trial in outcome.trials:
        values += [*trial.meta.values(), trial.binary + "", trial.expected + 0.0]
        if trial.time_us is not None and not (isfinite(trial.time_us) and trial.time_us > 0):
            return False
    return all(isinstance(value, str) or isfinite(value) for value in values)


def _is_damaged(data: bytes) -> bool:
    """A later release's file is not."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        if json.loads(data)["format_version"] > FORMAT_VERSION:
            return False
    return _parsed(data) is None
