"""A bench that answers from real timings. It is a module of its own so that other processes can import it."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from predictor.data.storage import load_dataset


@dataclass(frozen=True)
class Replay:
    """Makes benches. The first process to reach problem number `fatal` leaves a `tombstone` and is killed."""

    path: Path
    fatal: int | None = None
    tombstone: Path | None = None

    def __call__(self, device):
        return ReplayBench(self)


class ReplayBench:
    compiler = "replayed"

    def __init__(self, replay):
        self.replay, self.dataset, self.requests = replay, load_dataset(replay.path), []
        self.device = self.dataset.sweeps[0].device

    def prepare(self, job):
        pass

    def close(self):
        pass

    def timer(self, job):
        number, self.sweep = next((i, s) for i, s in enumerate(self.dataset.sweeps) if s.problem == job.problem)
        if self.replay.fatal and number == 1:
            time.sleep(0.5)  # so that the first result is fetched. The death may overtake the fetching of the others
        if number == self.replay.fatal and not self.replay.tombstone.exists():
            self.replay.tombstone.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        recorded = dict(zip(self.sweep.configs, self.sweep.times_us))
        times = [recorded.get(self.dataset.index.get(config), np.nan) for config in job.configs]
        self.times = np.array([*times, self.sweep.notes.vendor_time_us])
        return self

    def times_us(self, indices, launches, warm_up):
        self.requests.append(indices)
        return self.times[indices]
