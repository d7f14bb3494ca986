"""Which configs are worth timing, given what the trees expect and what was timed on this kernel before.

The trees' error is taken to be a Gaussian process: alike for like configs, and mostly the same at any shape. A config
is timed if it may well beat the others. So the first shape of a kernel times several, and later ones fewer.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

Values = Mapping[str, float | str]  # of a config or of a launch, by name

# All in log time. Judge a change by `benchmarks/any_kernel_replay.py`.
ERROR = 0.3  # of the trees, on a kernel that they never saw
ERROR_COUNTS_AS = 6  # so many timings, beside those that tell how large it is on this kernel
NOISE = 0.01  # of a brief timing
NOISE_US = 0.15  # beside that, so a short kernel is noisier
SHARED_BY_SHAPES = 0.7  # the share of the error's variance that is the same at any shape
CONFIG_REACH = 5.0  # in doublings of knobs: how far apart two configs' errors are still alike
SHAPE_REACH = 7.0  # the same for the sizes of two launches
# The least that each is expected to gain. A compile takes a second, but further ones beside it take little longer.
WORTH_A_TIMING, WORTH_COMPILING = 0.002, 0.03
MOST_AT_ONCE = 8
MOST_REMEMBERED = 160  # timings that count for a launch, of the nearest shapes
MOST_CONTENDERS = 96
DRAWS = 500


class Trial(NamedTuple):
    """A config on one launch."""

    meta: Values
    binary: str  # the same for all launches that one compile serves
    expected: float  # its log speed by the trees, give or take a constant for the launch
    time_us: float | None = None
    failed: bool = False


class Outcome(NamedTuple):
    """Of the search on one launch."""

    sizes: Values
    ranked_by: str  # where `expected` came from
    pick: Values
    trials: list[Trial]  # those that were compiled


Measure = Callable[[list[int]], Sequence[float]]  # from places in the list to times. A config that cannot run has inf


class Search:
    def __init__(self, trials: list[Trial], sizes: Values, history: Sequence[Outcome], error: float = ERROR) -> None:
        self._trials, self._error = trials, error
        self.times_us: dict[int, float] = {}
        tried = {trial.binary: trial.failed for outcome in history for trial in outcome.trials}
        self._is_compiled = np.array([trial.binary in tried for trial in trials])
        self._has_failed = np.array([tried.get(trial.binary, False) for trial in trials])

        timed = [outcome for outcome in history if any(trial.time_us for trial in outcome.trials)]
        apart = np.linalg.norm(_distances([sizes], [outcome.sizes for outcome in timed]), axis=2)[0]
        near = [timed[place] for place in apart.argsort(kind="stable")[: MOST_REMEMBERED // 2]]
        known = [(number, one) for number, outcome in enumerate(near, 1) for one in outcome.trials if one.time_us]
        known = known[:MOST_REMEMBERED]
        self._known = [(one.time_us, one.expected) for _, one in known]

        # This launch's configs come first, and the earlier timings after them.
        metas = [one.meta for one in trials] + [one.meta for _, one in known]
        shapes = [sizes, *(outcome.sizes for outcome in near)]
        self._launches = np.array([0] * len(trials) + [number for number, _ in known])
        # With the largest of the distances in place of their norm, this would be no covariance.
        of_shapes = np.exp(-np.linalg.norm(_distances(shapes, shapes), axis=2) / SHAPE_REACH)
        self._likeness = np.exp(-_distances(metas, metas).sum(axis=2) / CONFIG_REACH) * (
            SHARED_BY_SHAPES + (1 - SHARED_BY_SHAPES) * of_shapes[np.ix_(self._launches, self._launches)]
        )

    def time_what_is_worth_it(self, measure: Measure) -> None:
        while places := self._worth_timing():
            self.time(places, measure)

    def time(self, places: list[int], measure: Measure) -> None:
        """All times drift together, so the fastest so far is timed again, and the earlier ones follow it."""
        leader = sorted(self._ran(), key=self.times_us.__getitem__)[:1]
        times_us = measure([*leader, *places])
        drift = times_us[0] / self.times_us[leader[0]] if leader and times_us[0] < inf else 1
        self.times_us = {place: drift * time_us for place, time_us in self.times_us.items()}
        for place, time_us in zip([*leader, *places], times_us):
            self.times_us[place], self._is_compiled[place], self._has_failed[place] = time_us, True, time_us == inf

    def order(self) -> list[int]:
        """Best first. What was timed leads, and what has failed comes last."""
        mean = self._belief()[0] - WORTH_COMPILING * ~self._is_compiled
        return sorted(range(len(mean)), key=lambda at: (self._has_failed[at], self.times_us.get(at, inf), -mean[at]))

    def _ran(self) -> list[int]:
        return [place for place, time_us in self.times_us.items() if time_us < inf]

    def _belief(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the configs' log speeds."""
        count, ran = len(self._trials), self._ran()
        expected, covariance = np.array([trial.expected for trial in self._trials]), self._error**2 * self._likeness
        seen = np.array([*ran, *range(count, len(self._launches))], int)
        timed = np.reshape([*((self.times_us[at], expected[at]) for at in ran), *self._known], (-1, 2))
        errors, noise = -np.log(timed[:, 0]) - timed[:, 1], NOISE**2 + (NOISE_US / timed[:, 0]) ** 2
        # Only differences within a launch tell anything, so each launch has a constant that may be anything.
        same_launch = self._launches[seen, None] == self._launches[seen]
        errors -= same_launch @ errors / same_launch.sum(axis=1)
        among_seen = covariance[np.ix_(seen, seen)] + same_launch + np.diag(noise)
        solved = np.linalg.solve(among_seen, np.c_[covariance[seen, :count], errors]).T
        weights, surprise = solved[:-1], solved[-1] @ errors
        # On a kernel that the trees misjudge, all that is untimed is less sure. On one that they judge well, surer.
        differences = len(seen) - len(set(self._launches[seen]))
        scale = (ERROR_COUNTS_AS + surprise) / (ERROR_COUNTS_AS + differences)
        return expected + weights @ errors, scale * (covariance[:count, :count] - weights @ covariance[seen, :count])

    def _worth_timing(self) -> list[int]:
        mean, covariance = self._belief()
        hopes = mean + np.sqrt(np.abs(covariance.diagonal())) + self._is_compiled
        places = np.array([at for at in np.argsort(-hopes, kind="stable") if not self._has_failed[at]], int)
        if len(places := places[:MOST_CONTENDERS]) < 2:
            return []
        spread = np.linalg.cholesky(covariance[np.ix_(places, places)] + 1e-8 * np.eye(len(places)))
        draws = mean[places, None] + spread @ np.random.default_rng(0).standard_normal((len(places), DRAWS))
        is_compiled, has_run = self._is_compiled[places], np.isin(places, self._ran())
        plan, speed = _plan(draws, has_run, may_time=np.full(len(places), True))
        if is_compiled.any():
            modest_plan, modest_speed = _plan(draws, has_run, may_time=is_compiled)
            plan = plan if speed > modest_speed + WORTH_COMPILING else modest_plan
        return places[plan].tolist() if len(plan) + has_run.sum() > 1 else []


def _plan(draws: np.ndarray, has_run: np.ndarray, may_time: np.ndarray) -> tuple[list[int], float]:
    """The rows to time, chosen one by one for what each adds, and the speed to expect of the best of all."""
    plan = [] if has_run.any() else [int(np.where(may_time, draws.mean(axis=1), -inf).argmax())]
    best = draws[[*np.flatnonzero(has_run), *plan]].max(axis=0)
    while len(plan) < MOST_AT_ONCE:
        gains = np.maximum(draws - best, 0).mean(axis=1) * may_time
        if gains.max() <= WORTH_A_TIMING:
            break
        plan.append(int(gains.argmax()))
        best = np.maximum(best, draws[plan[-1]])
    return plan, float(best.mean())


def _distances(ones: Sequence[Values], others: Sequence[Values]) -> np.ndarray:
    """[one, other, name]: in doublings for numbers. Words that differ are two doublings apart."""
    rows = [*ones, *others]
    names = [name for name in {name: 0 for row in rows for name in row} if len({row.get(name) for row in rows}) > 1]
    apart = np.empty((len(ones), len(others), len(names)))
    for place, name in enumerate(names):
        values = [row.get(name, "") for row in rows]
        if any(isinstance(value, str) for value in values):
            codes = np.unique(list(map(str, values)), return_inverse=True)[1]
            apart[..., place] = 2 * (codes[: len(ones), None] != codes[len(ones) :])
        else:
            logs = np.log2(np.maximum(np.abs(np.array(values, float)), 0.5))
            apart[..., place] = np.abs(logs[: len(ones), None] - logs[len(ones) :])
    return apart
