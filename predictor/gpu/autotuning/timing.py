"""Timing a few configs briefly on a call's own arguments, and leaving those as they were."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import inf
from typing import Any

import numpy as np
import torch
import triton

from .arguments import holders_of_tensors, span_of
from .launch import Launch

QUANTILES = (0.5, 0.2, 0.8)  # as Triton asks of a timer
BUDGET_MS = 1.0  # of each config's own running time
LEAST_ROUNDS, MOST_ROUNDS = 3, 9
HEAD_START_CLOCKS = 300_000  # the GPU idles so long before each launch, or the host's part of that would be timed


class Snapshot:
    def __init__(self, values: Iterable[Any]) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # as Triton's timer does. Another stream may still be writing
        spans = {(span.data_ptr(), len(span)): span for span in map(span_of, holders_of_tensors(values))}
        self._saved = [(span, span.clone()) for span in spans.values()]

    def restore(self) -> None:
        for span, saved in self._saved:
            span.copy_(saved)


def has_timer(launch: Launch) -> bool:
    return launch.place.type == "cuda" or launch.tuner._do_bench is not None


def timings_ms(launch: Launch, configs: Sequence[triton.Config], snapshot: Snapshot) -> list[Any]:
    """For each config its `QUANTILES`, or whatever the author's own timer gives."""
    runs = [partial(launch.trial_run, config) for config in configs]
    try:
        if (do_bench := launch.tuner._do_bench) is None:
            return in_turns(runs, snapshot.restore)
        timings = []
        for run in runs:  # that timer may capture the launch in a graph, so it gets nothing of ours
            with tritons_timer_made_brief() if launch.place.type == "cuda" else nullcontext():
                timings.append(do_bench(run, quantiles=QUANTILES))
            snapshot.restore()
        return timings
    finally:
        snapshot.restore()


def in_turns(runs: Sequence[Callable[[], None]], restore: Callable[[], None] = lambda: None) -> list[list[float]]:
    """With a cold L2, as in Triton's timer. In turns, a clock that rises or falls favours no config."""
    driver = triton.runtime.driver.active
    filler = driver.get_empty_cache_for_benchmark()

    def rounds(count: int) -> np.ndarray:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count * len(runs))]
        for run, (start, end) in zip(list(runs) * count, events):
            restore()
            torch.cuda._sleep(HEAD_START_CLOCKS)
            driver.clear_cache(filler)
            start.record()
            run()
            end.record()
        events[-1][1].synchronize()
        return np.reshape([start.elapsed_time(end) for start, end in events], (count, -1))

    count = int(np.clip(BUDGET_MS / max(rounds(1).min(), 1e-3), LEAST_ROUNDS, MOST_ROUNDS))
    return np.quantile(rounds(count), QUANTILES, axis=0).T.tolist()


@contextmanager
def tritons_timer_made_brief() -> Iterator[list[Callable[[], None]]]:
    """For an author's timer that only wraps the driver's, as flash-linear-attention's does. It lists what was timed."""
    driver, timed = triton.runtime.driver.active, []
    tritons = driver.get_benchmarker()

    def brief(run: Callable[[], None], *settings: Any, **named: Any) -> Any:
        timed.append(run)
        if settings or named != {"quantiles": QUANTILES}:
            return tritons(run, *settings, **named)
        return in_turns([run])[0]

    def get_benchmarker() -> Callable[..., Any]:
        return brief

    is_first = vars(driver).setdefault("get_benchmarker", get_benchmarker) is get_benchmarker  # of several threads
    try:
        yield timed
    finally:
        if is_first:
            del driver.get_benchmarker


def median_us(timing_ms: float | Sequence[float]) -> float:
    """Infinite for a config that failed."""
    median = 1000 * float(np.ravel(timing_ms)[0])
    return max(median, 1e-3) if median >= 0 else inf


def with_quantiles(do_bench: Callable[..., Any]) -> Callable[..., Any]:
    """Triton's form of a timer that may take only the launch."""
    try:
        inspect.signature(do_bench).bind(None, quantiles=None)
    except TypeError:
        return lambda launch, quantiles: [do_bench(launch)] * len(quantiles)
    return do_bench
