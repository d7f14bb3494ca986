"""Any Triton kernel, known by what its IR does. Its candidates are its author's list, and its limits the compiler's."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...config import Config
from ...device import Device, named_device
from ...errors import InputError
from ...family import Family, Number, Numbers, State
from ...frozen import FrozenDict
from ...problem import Custom, Signature
from .features import list_features
from .work import NUMBERS, OPTIONS, Work


def config_of(work: Work, meta: Mapping[str, Any], label: str) -> Config:
    """`label` tells it from the others of its list that do the same work. No feature reads it."""
    given = meta.get("num_warps", 4), meta.get("num_stages", 3), meta.get("num_ctas", 1), meta.get("maxnreg") or 0
    options = dict(zip(OPTIONS, given))
    return Config.of({"meta": label, **options, **{name: round(float(n), 2) for name, n in work._asdict().items()}})


class AnyTriton(Family[Custom]):
    name = "any-triton"
    ops = ("custom",)
    ranks_lists = True
    agreement_on = "exact", "every knob"

    def state_of(self, problems: Sequence[Custom], configs: Sequence[Config], is_column_major: bool) -> State:
        return {}

    def problem_columns(self) -> Sequence[str]:
        """They only name a launch."""
        return "library", "function", "launch"

    def problem(self, given: Any) -> Custom:
        return given if isinstance(given, Custom) else Custom(None, FrozenDict(given))

    def config(self, values: Mapping[str, Any]) -> Config:
        if missing := [name for name in NUMBERS if name not in values]:
            raise InputError(f"a config of the {self.name} kernel needs {missing[0]}, as it is read from the IR")
        return values if isinstance(values, Config) else Config.of(values)

    def problem_values(self, problem: Custom) -> Mapping[str, Any]:
        return problem.columns

    def config_defaults(self) -> Mapping[str, Any]:
        return dict.fromkeys(NUMBERS)

    def signature(self, problem: Custom) -> Signature:
        return Signature(problem.op, "", "", "")

    def problem_numbers(self, problem: Custom, device: Device, share_of_peak: float = 1) -> tuple[float, ...]:
        return ()

    def config_numbers(self, signature: Signature, device: Device, configs: Sequence[Config]) -> np.ndarray:
        """These are the features already, since some set a config against the rest of its list."""
        table = np.array([[config.knobs[name] for name in NUMBERS] for config in configs], float)
        if not len(table):
            return np.empty((0, len(self._feature_names)))
        return np.column_stack(list(list_features(table, device).values()))

    @cached_property
    def _feature_names(self) -> list[str]:
        return list(list_features(np.ones((1, len(NUMBERS))), named_device("h100")))

    def counts_of_numbers(self) -> tuple[int, int]:
        return 0, len(self._feature_names)

    def shape_features(self, problem: Numbers) -> dict[str, Number]:
        return {}

    def features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        return dict(zip(self._feature_names, config))

    def least_emphasis(self, config: Config) -> float:
        """Timing is spent by how far behind a config is thought to be, so that must be about right too."""
        return 0.03

    def agreement(self, config: Config) -> dict[str, Hashable]:
        return {"exact": config["meta"]}
