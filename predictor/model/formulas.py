"""Formulas as a list of steps, which the compiled scorer can run.

Features are NumPy code. On the few dozen candidates of one problem, NumPy would spend nearly all its time in entering
each function. So the code is called once with stand-ins for its arrays, which note every operation on them.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..family import Number, Numbers

# What a formula may use. `loops.pyx` has a loop for each, by this name. A truth value is 0 or 1.
OPERATIONS = (
    "add subtract multiply divide square sqrt log log2 ceil floor minimum maximum "
    "equal less less_equal greater greater_equal bitwise_and bitwise_or where"
)


class Program(NamedTuple):
    """Values lie in numbered slots: first a problem's numbers, then a config's, then constants and results."""

    slots: int  # in all
    constants: dict[float, int]  # the slot of each
    steps: dict[tuple[str, tuple[int, ...]], int]  # in order: an operation and its operands' slots, to its result's
    outputs: list[int]


class Formulas(NamedTuple):
    """A function from the numbers of a problem and of a config to some values."""

    function: Callable[[Numbers, Numbers], Sequence[Number]]
    problem_numbers: int  # how many
    config_numbers: int

    def __call__(self, problem: Numbers, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float32 [value, row], for those rows of a `Candidates.table`."""
        return stacked(self.function(problem, list(table[rows].T)), len(rows))

    def program(self) -> Program:
        recorder = _Recorder()
        inputs = [_StandIn(recorder, recorder.new_slot()) for _ in range(self.problem_numbers + self.config_numbers)]
        values = self.function(inputs[: self.problem_numbers], inputs[self.problem_numbers :])
        outputs = [recorder.slot_of(value) for value in values]
        return Program(recorder.slots, recorder.constants, recorder.steps_behind(outputs), outputs)


def stacked(values: Collection[Number], count: int) -> np.ndarray:
    """float32 [value, candidate]. A value may be one number for all of them."""
    out = np.empty((len(values), count), np.float32)
    for row, value in zip(out, values):
        row[:] = value
    return out


class _Recorder:
    def __init__(self) -> None:
        self.slots = 0
        self.constants: dict[float, int] = {}
        self.steps: dict[tuple[str, tuple[int, ...]], int] = {}

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def slot_of(self, value: Number) -> int:
        if isinstance(value, _StandIn):
            return value.slot
        if float(value) not in self.constants:
            self.constants[float(value)] = self.new_slot()
        return self.constants[float(value)]

    def record(self, operation: str, operands: Sequence[Number]) -> "_StandIn":
        if operation not in OPERATIONS.split():
            raise TypeError(f"a formula cannot use {operation}, only: {OPERATIONS}")
        step = operation, tuple(map(self.slot_of, operands))
        if step not in self.steps:  # what a formula repeats is computed once
            self.steps[step] = self.new_slot()
        return _StandIn(self, self.steps[step])

    def steps_behind(self, outputs: list[int]) -> dict[tuple[str, tuple[int, ...]], int]:
        """A model may use only some of the features."""
        needed = set(outputs)
        for (_, operands), result in reversed(self.steps.items()):
            if result in needed:
                needed.update(operands)
        return {step: result for step, result in self.steps.items() if result in needed}


class _StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """NumPy hands it every operator and function that is applied to it."""

    def __init__(self, recorder: _Recorder, slot: int) -> None:
        self.recorder, self.slot = recorder, slot

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Number, **_: Any) -> "_StandIn":
        return self.recorder.record(function.__name__, operands)

    def __array_function__(self, function: Callable, types: Any, operands: Sequence[Number], _: Any) -> "_StandIn":
        return self.recorder.record(function.__name__, operands)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use np.where, np.minimum or np.maximum")
