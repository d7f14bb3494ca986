"""One line in the log, at the end, of what was tuned and what that saved."""

import atexit
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .search import Outcome

TRITONS_TIMING_S = 0.125  # for each config: its timer warms up for 25 ms, and measures for 100

log = logging.getLogger(__name__)


class Summary:
    def __init__(self) -> None:
        self._warnings: set[str] = set()
        self._reset()

    def _reset(self) -> None:
        self._kernels: set[int] = set()
        self._listed: set[tuple[int, str]] = set()  # the binaries that Triton would have compiled
        self._compiled: set[tuple[int, str]] = set()
        self._batches_s: list[float] = []
        self._keys = self._stored = self._listed_timings = self._timings = 0
        self._spent_s = 0.0

    def count_a_stored_pick(self, tuner: Any, listed: int) -> None:
        self._kernels.add(id(tuner))
        self._keys, self._stored, self._listed_timings = self._keys + 1, self._stored + 1, self._listed_timings + listed

    def count_a_search(
        self, tuner: Any, binaries: Sequence[str], outcome: "Outcome", batches_s: Sequence[float], spent_s: float
    ) -> None:
        self._kernels.add(id(tuner))
        self._listed.update((id(tuner), binary) for binary in binaries)
        compiled = {(id(tuner), trial.binary) for trial in outcome.trials}
        self._batches_s += [] if compiled <= self._compiled else batches_s
        self._compiled |= compiled
        self._keys, self._listed_timings = self._keys + 1, self._listed_timings + len(binaries)
        self._timings += sum(trial.time_us is not None for trial in outcome.trials)
        self._spent_s += spent_s

    def warn_once(self, message: str, cause: Exception | None) -> None:
        if cause is not None and message not in self._warnings:
            self._warnings.add(message)
            log.warning("tile-predictor: " + message, cause)

    def say(self) -> None:
        """Triton compiles one config after another. Each is taken to last half as long as one of our batches."""
        if self._keys:
            compile_s = sum(self._batches_s) / max(1, len(self._batches_s)) / 2
            tritons_s = len(self._listed) * compile_s + self._listed_timings * TRITONS_TIMING_S
            log.info(
                "tile-predictor: about %.0f s saved. Kernels: %d, keys: %d (%d stored), configs compiled: %d of %d, "
                "timed: %d of %d",
                *(tritons_s - self._spent_s, len(self._kernels), self._keys, self._stored),
                *(len(self._compiled), len(self._listed), self._timings, self._listed_timings),
            )
        self._reset()


SUMMARY = Summary()
atexit.register(SUMMARY.say)
