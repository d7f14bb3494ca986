"""Timing a few configs of a user's kernel on its live arguments, with Triton's own hooks, disk cache and listener."""

import copy
import inspect
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from math import inf, isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import triton
from triton.runtime import Autotuner

from ..runtime import COMPILER, jit_function
from .choosing import Call, Chooser
from .options import Arguments
from .reading import Operand, describe
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ...data.recording import LiveRecorder

UNTIMED_MS = 1e30  # after every config that ran, and before those that were refused

Timings = dict[triton.Config, Any]  # as the timer gave them: milliseconds, or their quantiles with the median first


class Trial(NamedTuple):
    """One call, and the configs that may run it."""

    call: Call
    args: Sequence[Any]
    kwargs: dict[str, Any]
    arguments: Arguments
    order: list[triton.Config]
    second_opinion: list[triton.Config]  # the same in another order, or nothing
    to_time: int  # how many


def quick_bench(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """A tenth of Triton's time for each config."""
    return triton.testing.do_bench(launch, warmup=2, rep=10, quantiles=quantiles)


def with_quantiles(do_bench: Callable[..., Any]) -> Callable[..., Any]:
    """Triton's form of a timer that may take only the launch."""
    try:
        inspect.signature(do_bench).bind(None, quantiles=None)
    except TypeError:
        return lambda launch, quantiles: [do_bench(launch)] * len(quantiles)
    return do_bench


def median_ms(timing: float | Sequence[float]) -> float:
    """Infinite for a config that failed."""
    median = float(np.ravel(timing)[0])
    return inf if isnan(median) else median


class Timer:
    def __init__(self, stock: Autotuner, chooser: Chooser) -> None:
        self._stock, self._chooser, self._was_asked = stock, chooser, chooser.options.top_k is not None
        self._record_to = None if chooser.options.record is None else Path(chooser.options.record).absolute()
        self.remembered_ms: dict[tuple[Any, ...], dict[triton.Config, float]] = {}

    def by_time(self, trial: Trial, may_launch: bool) -> list[triton.Config]:
        """Those that were timed come first, fastest first. It times only if it remembers none of them."""
        call, arguments = trial.call, trial.arguments
        keyed = [describe(arguments[name]) for name in self._stock.keys if name in arguments]
        dtypes = [str(one.dtype) for one in map(describe, arguments.values()) if isinstance(one, Operand)]
        numbers = [*call.reading.problem.bmnk, *keyed]
        alike = numbers if self._was_asked else map(_nearby, numbers)
        times_ms = self.remembered_ms.setdefault((call.device, call.reading.problem.signature, *dtypes, *alike), {})

        if may_launch and len(trial.order) > 1 and all(times_ms.get(config, inf) == inf for config in trial.order):
            # Triton's key, and the sizes that it omits.
            unkeyed = [size for size in call.reading.problem.bmnk[1:] if size not in keyed]
            timings = self._stock.configs_timings = self._time(trial, (*keyed, *unkeyed, *dtypes))
            times_ms |= {config: median_ms(timing) for config, timing in timings.items()}
            if self._record_to is not None:
                self._record(call, timings)
        return sorted(trial.order, key=lambda config: times_ms.get(config, UNTIMED_MS))

    def _time(self, trial: Trial, key: tuple[Any, ...]) -> Timings:
        stock, spared = self._stock, trial.arguments if self._was_asked else trial.call.reading.inputs
        snapshot = Snapshot(value for name, value in trial.arguments.items() if name not in spared)
        tuner = copy.copy(stock)  # so that nothing here changes the kernel, or meets another thread
        tuner.nargs, tuner.cache = dict(zip(stock.arg_names, trial.args)), {}
        tuner.do_bench = stock._do_bench or quick_bench

        def before_each_launch(arguments: dict[str, Any]) -> None:
            snapshot.restore()
            stock.pre_hook(arguments)

        def benchmark() -> None:
            timings = tuner.configs_timings = {}
            try:
                for config in self._contenders(trial, timings):
                    timings[config] = tuner._bench(*trial.args, config=config, **trial.kwargs)
            finally:
                snapshot.restore()
            stock.pre_hook({**trial.arguments, **_fastest(timings).all_kwargs()}, reset_only=True)

        tuner.pre_hook, start, from_disk = before_each_launch, time.monotonic(), False
        if stock.cache_results:
            from_disk = tuner.check_disk_cache(key, trial.order[: trial.to_time], benchmark)
        else:
            benchmark()
        self._announce(key, tuner.configs_timings, None if from_disk else time.monotonic() - start)
        return tuner.configs_timings

    def _contenders(self, trial: Trial, timings: Timings) -> Iterator[triton.Config]:
        """Until enough have run. Each is in `timings` before the next is asked for.

        Once the leader has run, a second opinion names its rivals. Another output tile goes first there, since a
        ranking that is wrong about a tile is wrong about all its variants.
        """

        def output_tile(config: triton.Config) -> tuple[int, ...]:
            ours = self._chooser.to_config(config, trial.call)
            return ours.block_m, ours.block_n, ours.split_k

        while untimed := [config for config in trial.order if config not in timings]:
            ran = Counter(output_tile(config) for config in timings if median_ms(timings[config]) < inf)
            if ran.total() == trial.to_time:
                return
            rivals = [config for config in trial.second_opinion if ran and config not in timings]
            yield min(rivals, key=lambda config: ran[output_tile(config)], default=untimed[0])

    def _announce(self, key: tuple[Any, ...], timings: Timings, seconds: float | None) -> None:
        best, knobs = _fastest(timings), triton.knobs.autotuning
        if knobs.print and seconds is not None:
            print(f"Timed {len(timings)} configs of {self._chooser.name} for {key} in {seconds:.2f} s. Best: {best}")
        if listener := getattr(knobs, "listener", None):  # Triton 3.6 has none
            fn, hit = jit_function(self._stock), seconds is None
            listener(fn=fn, key=key, best_config=best, configs_timings=timings, duration=seconds, cache_hit=hit)

    def _record(self, call: Call, timings: Timings) -> None:
        configs = [self._chooser.to_config(config, call) for config in timings]
        times_us = [1000 * median_ms(timing) for timing in timings.values()]
        self._recorder.add(call.device, call.reading.problem, configs, times_us)

    @cached_property
    def _recorder(self) -> "LiveRecorder":
        from ...data.recording import LiveRecorder  # it needs pandas, which a launch does not

        return LiveRecorder(str(self._record_to), self._chooser.name, COMPILER, partial(self._chooser.say, "%s"))


def _fastest(timings: Timings) -> triton.Config:
    return min(timings, key=lambda config: median_ms(timings[config]))


def _nearby(value: Any) -> Any:
    """Sizes up to the same power of two share their timings."""
    return (value - 1).bit_length() if type(value) is int else value
