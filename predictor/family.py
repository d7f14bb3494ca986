"""What the core needs to know of a kernel. All that is particular to one lives in a family, in `families/`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from .config import Config
from .device import Device
from .errors import InputError
from .limits import Check, Where
from .problem import Signature

P = TypeVar("P")  # a family's problems
Number = Any  # a float, an array with one for each candidate, or the compiled scorer's stand-in for those
Numbers = Sequence[Number]
Fallback = Literal["heuristic", "nearest"] | None  # "nearest": the best config of the nearest measured problem
State = Mapping[str, Any]  # what a family learns from a dataset's columns. A model stores it as JSON


class Family(Generic[P]):
    """It says what the candidates, the limits and the features are, and who answers if no model does."""

    name: str
    ops: tuple[str, ...]
    needed_knobs: Sequence[str] = ()  # that a table of its configs must have, where `table_columns` does not say
    # Whom its models answer for: GPUs of the same vendor, those of the same arch, or only the devices, dtypes and
    # layouts that they were trained on.
    reach: Literal["vendor", "arch", "measured"] = "vendor"
    lends_signatures = True  # whether an adapted model answers for a dtype or layout that only its base saw
    # Each problem brings its own list of candidates. Its models then hold no configs, and need no shortlist.
    ranks_lists = False
    fallback: Fallback = None
    heuristics: Mapping[str, str] = {}  # that an evaluation scores, by their titles
    joins: tuple[str, ...] = ()  # the kernels whose datasets `join` makes into one of this family

    # Its names.

    def with_state(self, state: State) -> "Family[P]":
        raise NotImplementedError

    def state_of(self, problems: Sequence[P], configs: Sequence[Config], is_column_major: bool) -> State:
        raise NotImplementedError

    def table_columns(self) -> tuple[Sequence[str], Sequence[str] | None] | None:
        """For a table of its timings: the fields of `Config` that it needs, and its knobs, or None for any.

        None where a config is whatever columns the table has.
        """
        return None

    def problem_columns(self) -> Sequence[str]:
        """Those that its problems have beside a GEMM's or a conv's."""
        return ()

    def problem(self, given: Any) -> P:
        """A user's problem, checked. It may be a mapping."""
        raise NotImplementedError

    def config(self, values: Mapping[str, Any]) -> Config:
        raise NotImplementedError

    def problem_values(self, problem: P) -> Mapping[str, Any]:
        """By each name that a `where` may use for it."""
        raise NotImplementedError

    def config_defaults(self) -> Mapping[str, Any]:
        """All the names of its configs, each with the value that it has in a config that lacks it."""
        raise NotImplementedError

    # Candidates and limits. Both depend on a problem only through its signature, so that they can be cached.

    def signature(self, problem: P) -> Signature:
        raise NotImplementedError

    def as_run(self, problem: P, device: Device) -> P:
        """With the dtype that the device would put in the place of its own."""
        return problem

    def require(self, problem: P, device: Device) -> None:
        """Refuse a problem for which no config can exist."""

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        """What its heuristic chooses among, and a sweep times. A model has the configs that ran instead."""
        return ()

    def checks(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        """Every hard limit."""
        return iter(())

    def is_legal(self, signature: Signature, config: Config, device: Device) -> bool:
        return all(check.passed for check in self.checks(signature, config, device))

    def unapplied_checks(self, config: Config, device: Device) -> Iterator[Check]:
        """Others' rules, which an evaluation reports beside ours."""
        return iter(())

    def is_safe_untimed(self, signature: Signature, config: Config, device: Device) -> bool:
        """Whether a model with no timings of this arch may offer the config."""
        return True

    def splits_k(self, config: Config) -> bool:
        return config.split_k > 1

    def expected_in_a_sweep(self, problem: P, device: Device, candidates: "Candidates") -> np.ndarray:
        """The rows that a full sweep of the problem would have."""
        return np.arange(len(candidates.configs))

    # Features. The last three are formulas: NumPy arithmetic on the numbers, with `np.where` in place of `if`. So one
    # definition serves a table of training rows and the compiled scorer alike.

    def problem_numbers(self, problem: P, device: Device, share_of_peak: float = 1) -> tuple[float, ...]:
        raise NotImplementedError

    def config_numbers(self, signature: Signature, device: Device, configs: Sequence[Config]) -> np.ndarray:
        """A row for each config."""
        raise NotImplementedError

    def counts_of_numbers(self) -> tuple[int, int]:
        """Of a problem, and of a config."""
        raise NotImplementedError

    def shape_features(self, problem: Numbers) -> dict[str, Number]:
        """Of the problem alone. Model files name their features, so a released one keeps its name and its meaning."""
        raise NotImplementedError

    def features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        """Those too, and each config's on that problem. None of them looks at another config."""
        raise NotImplementedError

    def is_worth_scoring(self, problem: Numbers, config: Numbers) -> Number:
        """It is no limit."""
        return True

    def least_emphasis(self, config: Config) -> float:
        """Of its rows in training. A winner's is about 1, and a slow config's near 0."""
        return 0

    # The fallback.

    def heuristic_candidates(self, problem: P, device: Device, heuristic: Any) -> "Candidates":
        raise InputError(f"the {self.name} kernel has no heuristic")

    def costs(self, problem: P, device: Device, heuristic: Any, candidates: "Candidates") -> np.ndarray:
        """The heuristic's order, lowest first."""
        raise InputError(f"the {self.name} kernel has no heuristic")

    # Comparing configs, for data that has winners and no times, and for a baseline's picks that were not timed.

    agreement_on: tuple[str, str]  # the level of `agreement` that is scored, and the same in words

    def agreement(self, config: Config) -> dict[str, Hashable]:
        """By level, from coarse to exact: what a pick must share with the winner."""
        raise NotImplementedError

    def partial_credits(self, config: Config) -> list[tuple[Hashable, float]]:
        """What a config earns in training for each part that it shares with the winner. They add up to 1."""
        raise NotImplementedError

    def distances(self, configs: Sequence[Config], target: Config) -> np.ndarray:
        raise NotImplementedError

    # These two take and give the types of `data/` and `evaluation/`.

    def join(self, datasets: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def baselines(self, training: Any) -> dict[str, Any]:
        """Pickers of its own, by their titles."""
        return {}


class Candidates:
    """Those of the offered configs that pass the family's limits, for one signature on one device."""

    def __init__(self, family: Family, signature: Signature, device: Device, offered: Sequence[Config]) -> None:
        self.offered = offered
        self.places = np.flatnonzero([family.is_legal(signature, config, device) for config in offered])
        self.configs = [offered[place] for place in self.places.tolist()]
        self.rows = np.arange(len(self.configs))
        self.table = family.config_numbers(signature, device, self.configs)
        self.splits_k = np.array([family.splits_k(config) for config in self.configs], bool)
        self._passing: dict[tuple[Any, ...], np.ndarray] = {}

    def passing(self, where: Where, of_problem: Mapping[str, Any], defaults: Mapping[str, Any]) -> np.ndarray:
        """For each row. Most conditions read little or nothing of the problem, so the last few answers are kept."""
        key = where.text, *(of_problem[name] for name in where.reads(of_problem).values())
        if (passes := self._passing.get(key)) is None:
            if len(self._passing) > 256:
                self._passing.clear()
            passes = self._passing[key] = np.array(list(map(where.test(of_problem, defaults), self.configs)), bool)
        return passes


remembered_candidates = lru_cache(maxsize=256)(Candidates)

# `families/__init__.py` fills these two, so that the core imports no family.
BUILT_IN: dict[str, Family] = {}
_of_users: list[Callable[[str, State], Family]] = []


def register(built_in: Sequence[Family], of_users: Callable[[str, State], Family]) -> None:
    BUILT_IN.update((family.name, family) for family in built_in)
    _of_users[:] = [of_users]


def get_family(name: str, state: State | None = None) -> Family:
    """Any name that is not built in is that of a user's table."""
    if name not in BUILT_IN:
        return _of_users[0](name, state or {})
    return BUILT_IN[name].with_state(state) if state else BUILT_IN[name]
