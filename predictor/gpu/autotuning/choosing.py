"""From a launch and its author's configs to one of them: look it up, or else read, rank, time a few and remember."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf, isfinite, log
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import triton
from triton.compiler.errors import CompilationError

from ...devices import DeviceLike, get_device
from ...errors import InputError
from ...families.any_triton import AnyTriton, config_of
from ...ranking import rank
from ..refusals import is_the_configs_fault
from ..runtime import device_of
from .arguments import describe, storage_of
from .launch import Launch
from .reading import Reader, Reading
from .search import ERROR, Outcome, Search, Trial, Values
from .store import Store, digest, folder_for
from .summary import SUMMARY
from .timing import Snapshot, has_timer, median_us, timings_ms

BLIND_ERROR = 0.5  # in place of the trees' error, where nothing ranks the list
HOPELESS = -3.0  # the log speed to expect of a config that the front end or a limit refuses

logger = logging.getLogger(__name__)
_stores: WeakKeyDictionary[Any, dict[str, Store]] = WeakKeyDictionary()  # of each autotuner, by GPU


class Ranking(NamedTuple):
    expected: Sequence[float]  # each config's log speed, give or take a constant
    by: str  # errors that were learned of one model say nothing of another
    is_of_this_arch: bool


class Choice(NamedTuple):
    config: triton.Config
    is_final: bool  # False where the timing has to wait for a later call
    timings: Mapping[triton.Config, Any] = {}  # as the timer gave them


def choose(
    launch: Launch,
    key: tuple[Any, ...],
    configs: Sequence[triton.Config],
    top_k: int | None = None,
    ranking: Ranking | None = None,
    device: DeviceLike | None = None,
    is_remembered: bool = True,
) -> Choice:
    """`top_k` are timed, or with None as many as are worth it. `ranking` stands in for that of the IR."""
    if not configs:
        raise InputError(f"{launch.name}: no config survives its pruning")
    if clash := launch.kwargs.keys() & {name for config in configs for name in config.all_kwargs()}:
        raise ValueError(f"{launch.name}: its configs set {', '.join(sorted(clash))}, so the call must not")
    if len(configs) == 1:
        return Choice(configs[0], is_final=True)
    start, chooser = time.monotonic(), _Chooser(launch, list(dict.fromkeys(configs)), device)
    store = _store_of(launch) if is_remembered and top_k != 1 else Store(None)
    name = digest(list(map(plain, key)), chooser.metas, top_k)
    config, is_final = chooser.if_it_runs(store.get(name)), True
    if is_stored := config is not None:
        SUMMARY.count_a_stored_pick(launch.tuner, len(configs))
    else:
        config, outcome, is_final = chooser.search(ranking, store.history(), top_k)
        if is_final:
            config = chooser.if_it_runs(store.add(name, outcome)) or config
        SUMMARY.count_a_search(launch.tuner, chooser.binaries, outcome, chooser.compile_s, time.monotonic() - start)
        SUMMARY.warn_once("picks are not being stored: %s", store.write_error)
    _announce(launch, key, config, chooser.timings, None if is_stored else time.monotonic() - start)
    return Choice(config, is_final, chooser.timings)


class _Chooser:
    """Configs go by their places in the list."""

    def __init__(self, launch: Launch, configs: list[triton.Config], device: DeviceLike | None) -> None:
        self._launch, self._configs, self._device = launch, configs, None if device is None else get_device(device)
        self.metas = [{name: plain(value) for name, value in one.all_kwargs().items()} for one in configs]
        self.binaries = list(map(digest, self.metas))
        self.timings: dict[triton.Config, Any] = {}
        self.compile_s: list[float] = []  # of each batch
        self._errors: dict[int, Exception | None] = {}  # of those that were compiled
        self._readings: dict[int, Reading] = {}
        if device is None:
            with suppress(InputError):  # a GPU that we do not know
                self._device = device_of(launch.place)

    def if_it_runs(self, outcome: Outcome | None) -> triton.Config | None:
        if outcome is None or outcome.pick not in self.metas:
            return None
        place = self.metas.index(outcome.pick)  # type: ignore[arg-type]
        return self._configs[place] if self._that_compile([place]) else None

    def search(
        self, ranking: Ranking | None, history: list[Outcome], top_k: int | None
    ) -> tuple[triton.Config, Outcome, bool]:
        launch, sizes = self._launch, sizes_of_launch(self._launch)
        ranking = ranking or self._ranking_by_the_ir()
        trials = list(map(Trial, self.metas, self.binaries, ranking.expected))
        history = [outcome for outcome in history if outcome.ranked_by == ranking.by and top_k is None]
        search = Search(trials, sizes, history, ERROR if ranking.is_of_this_arch else BLIND_ERROR)

        should_time = top_k != 1 and has_timer(launch)
        is_final = not should_time or launch.may_synchronize
        if should_time and is_final:
            try:
                self._time(search, top_k, everything=not ranking.is_of_this_arch and not history)
            except torch.OutOfMemoryError as error:
                SUMMARY.warn_once("with no room to copy what a kernel writes, it was not timed: %s", error)
                return self._first_that_runs(search.order()), Outcome(sizes, "", {}, []), True

        config = self._first_that_runs(search.order())
        tried = [
            trials[place]._replace(time_us=time_us if time_us < inf else None, failed=error is not None)
            for place, error in self._errors.items()
            for time_us in [search.times_us.get(place, inf)]
            if error is None or is_the_configs_fault(error)
        ]
        return config, Outcome(sizes, ranking.by, self.metas[self._configs.index(config)], tried), is_final

    def _ranking_by_the_ir(self) -> Ranking:
        """The list's own order, where the kernel cannot be read or the GPU has no model."""
        places = range(len(self._configs))
        try:
            self._read(places)
            listed = {at: config_of(one.work, self.metas[at], str(at)) for at, one in self._readings.items()}
            picks = rank({}, self._device or "", top=len(listed), kernel=AnyTriton.name, candidates=listed.values())
        except Exception as error:
            logger.debug("%s is not ranked: %r", self._launch.name, error)
            return Ranking([-1e-6 * place for place in places], "", False)
        speeds = {pick.config: log(pick.efficiency or 1e-9) for pick in picks}
        expected = [speeds[listed[place]] if place in listed else HOPELESS for place in places]
        return Ranking(expected, picks[0].model or "", not picks[0].extrapolated)

    def _read(self, places: Sequence[int]) -> None:
        if unread := [place for place in places if place not in self._readings]:
            if self._device is None:
                raise InputError("the GPU is not known")
            reader = Reader(self._launch, self._device)
            for place in unread:
                with suppress(CompilationError):  # as from a static assertion that this config fails
                    self._readings[place] = reading = reader.read(self._configs[place])
                    self.binaries[place] = reading.binary

    def _time(self, search: Search, top_k: int | None, everything: bool) -> None:
        if top_k is None and everything:
            search.time(search.order(), self._measure)
        elif top_k is None:
            search.time_what_is_worth_it(self._measure)
        else:
            waiting, able = search.order(), list[int]()
            while waiting and (count := top_k - len(able)):
                able, waiting = able + self._that_compile(waiting[:count]), waiting[count:]
            search.time(able, self._measure)

    def _measure(self, places: list[int]) -> list[float]:
        if able := self._that_compile(places):
            configs = [self._configs[place] for place in able]
            self.timings |= zip(configs, timings_ms(self._launch, configs, Snapshot(self._changed_by(able))))
        return [median_us(self.timings.get(self._configs[place], inf)) for place in places]

    def _changed_by(self, places: list[int]) -> list[Any]:
        """All arguments, unless the IR tells which. What a hook of the author's does, it does not tell."""
        launch, tuner = self._launch, self._launch.tuner
        has_hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
        with suppress(Exception):
            if not (has_hooks or any(self._configs[place].pre_hook for place in places)):
                self._read(places)
                zeroed = [launch.arguments.get(name) for name in tuner.reset_to_zero]
                return [*zeroed, *(value for place in places for value in self._readings[place].written)]
        return launch.holders

    def _that_compile(self, places: list[int]) -> list[int]:
        if new := [place for place in places if place not in self._errors]:
            start, errors = time.monotonic(), self._launch.compile([self._configs[place] for place in new])
            self._errors |= {place: errors.get(self._configs[place]) for place in new}
            self.compile_s.append(time.monotonic() - start)
        return [place for place in places if self._errors[place] is None]

    def _first_that_runs(self, order: list[int]) -> triton.Config:
        for place in order:
            if self._that_compile([place]):
                return self._configs[place]
        raise next(filter(None, self._errors.values()))


def _store_of(launch: Launch) -> Store:
    gpu = torch.cuda.get_device_name(launch.place) if launch.place.type == "cuda" else launch.place.type
    stores = _stores.setdefault(launch.tuner, {})
    if gpu not in stores:
        source = getattr(launch.jit, "cache_key", None)  # of the kernel and all that it calls. The interpreter has none
        folder = folder_for(gpu, f"triton-{triton.__version__}", f"{launch.name}-{digest(source)}")
        stores[gpu] = Store(folder if source else None)
    return stores[gpu]


def plain(value: Any) -> float | str:
    """The same in every process."""
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, tuple):
        return str(tuple(map(plain, value)))
    if storage_of(value) is not None:
        operand = describe(value)
        return f"{operand.dtype} {tuple(operand.shape)} {operand.strides}"
    return str(value)


def sizes_of_launch(launch: Launch) -> Values:
    """What tells how like another launch this one is."""
    sizes = {name: plain(launch.arguments[name]) for name in launch.tuner.keys if name in launch.arguments}
    for name, value in launch.arguments.items():
        if (tensor := storage_of(value)) is not None:
            sizes |= {name: tensor.nbytes, f"{name}.dtype": str(tensor.dtype)}
    return sizes


def _announce(
    launch: Launch, key: tuple[Any, ...], best: triton.Config, timings: dict[triton.Config, Any], seconds: float | None
) -> None:
    """As Triton does. `seconds` is None for a stored pick."""
    knobs = triton.knobs.autotuning
    launch.tuner.configs_timings, launch.tuner.bench_time = timings, seconds or 0.0
    if knobs.print and seconds is not None:
        print(f"Timed {len(timings)} configs of {launch.name} for {key} in {seconds:.2f} s. Best: {best}")
    if listener := getattr(knobs, "listener", None):  # Triton 3.6 has none
        hit = seconds is None
        listener(fn=launch.jit, key=key, best_config=best, configs_timings=timings, duration=seconds, cache_hit=hit)
