"""Where sweeps run: on the GPU at hand, or on a Dask cluster with one worker for each GPU."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache
from typing import Any, Protocol

from ...device import Device
from ...errors import InputError, missing_extra
from .sweep import Bench, Job, Result, measure

MakeBench = Callable[[Device | None], Bench]
WORKERLESS_S = 20  # long enough for a worker to be restarted
RESUMING = "What was measured is kept, and the same command resumes"


def gpu_bench(device: Device | None) -> Bench:
    try:
        from .bench import GpuBench
    except ModuleNotFoundError as error:
        raise missing_extra("collecting", error.name, "gpu") from None
    return GpuBench(device)


class Runner(Protocol):
    device: Device
    compiler: str

    def results(self, jobs: Sequence[Job], deadline: float) -> Iterator[Result]:
        """Results as they finish, until `time.monotonic()` passes the deadline."""

    def close(self) -> None: ...


class Local:
    def __init__(self, device: Device | None = None, make_bench: MakeBench = gpu_bench) -> None:
        self.bench = make_bench(device)
        self.device, self.compiler = self.bench.device, self.bench.compiler

    def results(self, jobs: Sequence[Job], deadline: float) -> Iterator[Result]:
        for job in jobs:  # later problems' kernels compile while the first are timed
            self.bench.prepare(job)
        for job in jobs:
            if time.monotonic() >= deadline:
                return
            yield measure(self.bench, job)

    def close(self) -> None:
        self.bench.close()


class Cluster:
    """Dask gives the problem of a worker that dies to another."""

    def __init__(self, address: str, device: Device | None = None, make_bench: MakeBench = gpu_bench) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise missing_extra("--scheduler", "Dask", "cluster") from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler at {address}: {error}") from None
        self._setup = (make_bench, device)
        try:
            kinds = set(self._client.run(_identify, *self._setup).values())
            if len(kinds) != 1:
                found = "; ".join(sorted(f"{device} with {compiler}" for device, compiler in kinds))
                raise InputError(f"the cluster needs workers of one GPU and compiler, and has {found or 'no worker'}")
        except BaseException:
            self.close()
            raise
        self.device, self.compiler = kinds.pop()

    def results(self, jobs: Sequence[Job], deadline: float) -> Iterator[Result]:
        from distributed import KilledWorker, as_completed

        identity = (self.device, self.compiler)
        parcels = [_Parcel(self._setup, identity, job) for job in jobs]
        # Results are fetched in the background, since fetching one whose worker has just died waits for another worker.
        arrivals = as_completed(
            [self._client.submit(_measure, one, pure=False) for one in parcels], self._client.loop, with_results=True
        )
        staffed = time.monotonic()  # when the cluster last had a worker
        while not arrivals.is_empty() and time.monotonic() < deadline:
            if arrivals.has_ready():
                try:
                    _, result = next(arrivals)
                except KilledWorker as error:
                    result = error
                if isinstance(result, KilledWorker | CancelledError):
                    raise InputError(f"the cluster lost a problem ({type(result).__name__}). {RESUMING}")
                yield result
                continue
            if self._has_workers():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > WORKERLESS_S:
                raise InputError(f"all of the cluster's workers have died. {RESUMING}")
            time.sleep(0.1)

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads())
        except OSError:  # nor a scheduler
            return False

    def close(self) -> None:
        self._client.close()


class _Parcel:
    """Keeps Dask from searching a thousand configs for tasks."""

    def __init__(self, setup: tuple[MakeBench, Device | None], identity: tuple[Device, str], job: Job) -> None:
        self.setup, self.identity, self.job = setup, identity, job


_one_at_a_time = threading.Lock()  # a worker with several threads still has one GPU


@cache
def _worker_bench(make_bench: Any, device: Device | None) -> Bench:
    return make_bench(device)


def _identify(make_bench: MakeBench, device: Device | None) -> tuple[Device, str]:
    bench = _worker_bench(make_bench, device)  # type: ignore[arg-type]
    return bench.device, bench.compiler


def _measure(parcel: _Parcel) -> Result:
    with _one_at_a_time:
        if _identify(*parcel.setup) != parcel.identity:
            raise InputError("a worker with another GPU or compiler joined the cluster")
        return measure(_worker_bench(*parcel.setup), parcel.job)  # type: ignore[arg-type]
