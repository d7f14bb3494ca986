"""A user's table of any kernel. Its candidates are the configs that ran, and no limit or seed of ours applies."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...columns import usual_problem
from ...config import FIELDS, Config
from ...device import Device
from ...errors import InputError, require_type, unknown
from ...family import Family, Number, Numbers, State
from ...frozen import FrozenDict, Value, plain_value
from ...problem import OPS, AnyProblem, Custom, Problem, Signature, usual_part
from ...spellings import COLUMN_MAJOR, OF_PROBLEMS
from ..tiled import TiledFamily
from ..tiling import Facts
from . import features
from .column import Column

_ANY_TILED_KERNEL = TiledFamily()
_OURS = dict(zip(FIELDS, FIELDS))
LEAST_TILE_SIDE = 16  # a knob that never reaches this counts something else, such as warps or slices of K
_EXACT_CREDIT = 0.4  # of a winner's. The rest is shared out among its knobs


class UsersTable(Family[AnyProblem]):
    """Its state has the distinct values of each knob and further column, and `names` as in `Config.of`."""

    fallback = "nearest"
    agreement_on = "exact", "every knob"

    def __init__(self, name: str, state: State) -> None:
        self.name, self._state = name, state
        self.op: str = state.get("op", "")
        self.ops = (self.op,)
        self.knobs = {name: Column(name, values) for name, values in state.get("knobs", {}).items()}
        self.columns = {name: Column(name, values) for name, values in state.get("columns", {}).items()}
        self.names: Mapping[str, str] | None = state.get("names")  # None: ours, as in what the decorator records
        varying = {name: values for name, values in state.get("knobs", {}).items() if len(values) > 1}
        self.needed_knobs = [name for name in varying if None not in varying[name]]  # the others may be left out
        self.has_tile = self.op in OPS and (self.names is None or {"block_m", "block_n"} <= self.names.keys())

    def with_state(self, state: State) -> "UsersTable":
        return UsersTable(self.name, state)

    def state_of(self, problems: Sequence[AnyProblem], configs: Sequence[Config], is_column_major: bool) -> State:
        return {
            "op": problems[0].op,
            "knobs": _distinct_values(configs),
            "columns": _distinct_values([problem.columns for problem in problems if isinstance(problem, Custom)]),
            "names": configs[0].names,
            "is_column_major": is_column_major,
        }

    def problem_columns(self) -> Sequence[str]:
        return list(self.columns)

    def problem(self, given: Any) -> AnyProblem:
        require_type("problem", given, Mapping | Problem | Custom, "a Gemm, a Conv2d or a mapping")
        if isinstance(given, Problem) and not self.columns:
            return given
        values = dict(given) if isinstance(given, Mapping) else given.as_dict()
        if missing := [name for name in self.columns if name not in values]:
            raise InputError(f"a problem of the {self.name} kernel needs {', '.join(missing)}")
        columns = FrozenDict((name, self._value(name, values.pop(name))) for name in self.columns)
        if self.op not in OPS and values:
            raise unknown("column of a problem", min(values, key=str), self.columns)
        base = usual_problem({str(name).lower(): value for name, value in values.items()}) if self.op in OPS else None
        return Custom(base, columns) if columns or base is None else base

    def _value(self, name: str, given: object) -> Value:
        value = plain_value(name, given)
        if _is_size(value) != _is_size(example := self._state["columns"][name][0]):
            raise InputError(f"{name} is {value!r}, where the model's data has values like {example!r}")
        return value

    def config(self, values: Mapping[str, Any]) -> Config:
        if isinstance(values, Config) and not values.keys() <= self.knobs.keys():
            return values  # by its fields it equals the table's config, whatever their names
        if self.knobs and (strangers := values.keys() - self.knobs.keys()):
            raise unknown("knob", min(strangers, key=str), self.knobs)
        values = {name: value for name, value in self.config_defaults().items() if value is not None} | dict(values)
        return Config.from_dict(values) if self.names is None else Config.of(values, self.names)

    def problem_values(self, problem: AnyProblem) -> Mapping[str, Any]:
        """Under all their spellings, and as the table has them: a column-major one has our N as its M."""
        base = usual_part(problem)
        ours = base.as_dict() if base else {}
        if self._state["is_column_major"]:
            ours = {COLUMN_MAJOR.get(name, name): value for name, value in ours.items()}
        spellings = OF_PROBLEMS[type(base)] if base else {}
        theirs = {word: value for name, value in ours.items() for word in spellings.get(name, "").split()}
        return theirs | ours | (problem.columns if isinstance(problem, Custom) else {})

    def config_defaults(self) -> Mapping[str, Any]:
        return {name: values[0] if len(values) == 1 else None for name, values in self._state.get("knobs", {}).items()}

    def signature(self, problem: AnyProblem) -> Signature:
        return problem.signature

    def require(self, problem: AnyProblem, device: Device) -> None:
        if problem.op != self.op:
            raise InputError(f"the model of the {self.name} kernel is for {self.op}, not {problem.op}")

    def problem_numbers(self, problem: AnyProblem, device: Device, share_of_peak: float = 1) -> tuple[float, ...]:
        """Those of its further columns, and then its `Facts` if it is a GEMM or a conv."""
        own = problem.columns if isinstance(problem, Custom) else {}
        numbers = [number for name, column in self.columns.items() for number in column.numbers(own[name])]
        base = usual_part(problem)
        return *numbers, *(Facts.of(base, device, share_of_peak) if base else [device.units])

    def config_numbers(self, signature: Signature, device: Device, configs: Sequence[Config]) -> np.ndarray:
        """Those of its knobs, and then its `Tiles` if the tile is known."""
        table = self._knob_numbers(configs)
        if not self.has_tile:
            return table
        usual = ((one.block_m, one.block_n, one.block_k or 32, one.num_warps or 4, one.num_stages) for one in configs)
        tiles = [Config(*fields, config.split_k) for fields, config in zip(usual, configs)]
        return np.hstack([table, _ANY_TILED_KERNEL.config_numbers(signature, device, tiles)])

    def _knob_numbers(self, configs: Sequence[Config]) -> np.ndarray:
        fields = {theirs: ours for ours, theirs in (self.names or {}).items()}
        rows = []
        for config in configs:
            values = (config.get(name, config.get(fields.get(name, ""))) for name in self.knobs)
            rows.append([one for column, value in zip(self.knobs.values(), values) for one in column.numbers(value)])
        return np.array(rows, float).reshape(len(rows), len(_labels(self.knobs)))

    def counts_of_numbers(self) -> tuple[int, int]:
        of_facts, of_tiles = _ANY_TILED_KERNEL.counts_of_numbers()
        of_problem = len(_labels(self.columns)) + (of_facts if self.op in OPS else 1)
        return of_problem, len(_labels(self.knobs)) + of_tiles * self.has_tile

    def shape_features(self, problem: Numbers) -> dict[str, Number]:
        own = dict(zip(_labels(self.columns), problem))
        usual = _ANY_TILED_KERNEL.shape_features(problem[len(own) :]) if self.op in OPS else {"units": problem[-1]}
        return usual | (features.logs_of(own) | features.of_sizes(self._sizes(problem)) if own else {})

    def features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        knobs, sizes = dict(zip(_labels(self.knobs), config)), self._sizes(problem)
        largest = {label: most for column in self.knobs.values() for label, most in column.counts.items()}
        others = [label for label in largest if not (self.has_tile and label in (self.names or _OURS).values())]
        counts = {label: np.maximum(knobs[label], 1) for label in sorted(others, key=lambda label: -largest[label])}
        found = self.shape_features(problem) | features.logs_of(knobs) | features.of_knobs(sizes, counts)
        if self.op not in OPS:
            return found
        facts, tiles = Facts._make(problem[len(_labels(self.columns)) :]), config[len(knobs) :]
        if self.has_tile:
            found |= _ANY_TILED_KERNEL.features(facts, tiles)
            programs = {"programs": self.quantities(problem, config)["programs_per_unit"] * facts.units}
        else:
            sides = {label: counts.pop(label) for label in list(counts)[:3] if largest[label] >= LEAST_TILE_SIDE}
            programs = features.possible_tiles(facts.batch, facts.m, facts.n, sides)
        further_sizes = dict(list(sizes.items())[3:])
        return found | features.of_waves(programs, further_sizes | counts, facts.units)

    def least_emphasis(self, config: Config) -> float:
        """No feature knows where this kernel spills or stalls, so its slow rows must teach more than ours."""
        return 0.03

    def quantities(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        """As `TiledFamily` has them, if the tile is known."""
        usual = problem[len(_labels(self.columns)) :], config[len(_labels(self.knobs)) :]
        return _ANY_TILED_KERNEL.quantities(*usual) if self.has_tile else {}

    def _sizes(self, problem: Numbers) -> dict[str, Number]:
        own = dict(zip(_labels(self.columns), problem))
        usual = dict(zip("MNK", problem[len(own) + 1 :])) if self.op in OPS else {}
        return usual | {label: np.maximum(own[label], 1) for column in self.columns.values() for label in column.counts}

    def agreement(self, config: Config) -> dict[str, Hashable]:
        levels = {"macro_tile": config.tile[:2], "tile_and_depth": config.tile} if self.has_tile else {}
        return {**levels, "exact": config}

    def partial_credits(self, config: Config) -> list[tuple[Hashable, float]]:
        varying = [name for name, column in self.knobs.items() if column.labels]
        shared = [(config.get(name), (1 - _EXACT_CREDIT) / len(varying)) for name in varying]
        return [*shared, (config, _EXACT_CREDIT)]

    def distances(self, configs: Sequence[Config], target: Config) -> np.ndarray:
        points = np.arcsinh(self._knob_numbers([target, *configs]))  # like a log, and it takes any number
        return np.abs(points[1:] - points[0]).sum(axis=1)


def _is_size(value: Value) -> bool:
    return not isinstance(value, str | bool)


def _labels(columns: Mapping[str, Column]) -> list[str]:
    return [label for column in columns.values() for label in column.labels]


def _distinct_values(rows: Iterable[Mapping[str, Value]]) -> dict[str, list[Value | None]]:
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: list(dict.fromkeys(row.get(name) for row in rows)) for name in names}
