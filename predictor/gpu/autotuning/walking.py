"""Following one program of a launch through the IR: how often each block runs, and which addresses it touches.

Only whole numbers are computed, and only those that are asked for. A loop's body is followed once, at its middle trip.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .integers import Integers, meaning
from .ir import Block, Function, Op, Value

UNKNOWN_TRIPS = 4  # of a loop whose bounds come from floats
MOST_TRIPS = 2**20  # of a while loop

Memory = Callable[[Integers, int], Integers | None]  # from addresses and an element's bytes to what is stored there


class Route:
    """Those ops of a function that decide its control flow, or that some `watched` values need."""

    def __init__(self, function: Function, watched: Iterable[Value] = ()) -> None:
        self.function = function
        controls = [op for op in function.ops if op.name.startswith(("scf.", "cf.", "tt.return"))]
        deciding = {"scf.for": 3, "scf.if": 1, "scf.condition": 1, "cf.cond_br": 1}  # how many of the first operands
        needed = function.sources(
            [*watched, *(one for op in controls for one in op.operands[: deciding.get(op.name, 0)])]
        )
        self.meanings = {op: meaning(op) for op in function.ops if needed.intersection(op.results)}
        self.differs_by_program = any(op.name == "tt.get_program_id" for op in self.meanings)
        kept = {*controls, *self.meanings}
        blocks = [*function.blocks, *(block for op in controls for block in op.blocks)]
        self.ops = {block: [op for op in block.ops if op in kept] for block in blocks}


class Walk:
    def __init__(
        self, route: Route, parameters: Sequence[Any], grid: Sequence[int], program: Sequence[int], memory: Memory
    ) -> None:
        self._route, self._grid, self._program, self._memory = route, grid, program, memory
        self.values: dict[Value, Integers | None] = dict(zip(route.function.parameters, parameters, strict=True))
        self.visits: dict[Block, float] = Counter()  # type: ignore[assignment]
        block: Block | None = route.function.blocks[0]
        with np.errstate(all="ignore"):
            while block is not None and block not in self.visits:
                self._follow(block, 1)
                block = self._next_block(block.ops[-1])

    def _next_block(self, last: Op) -> Block | None:
        """Only an early return makes a function of several blocks. In doubt, it is not taken."""
        jumps = [(self._route.function.block(label), values) for label, values in last.jumps]
        if not jumps:
            return None
        condition = self.values.get(last.operands[0]) if len(jumps) == 2 else None
        block, values = max(jumps, key=lambda jump: len(jump[0].ops)) if condition is None else jumps[not condition]
        self._assign(block.arguments, self._read(values))
        return block

    def _read(self, names: Iterable[Value]) -> list[Any]:
        return [self.values.get(name) for name in names]

    def _assign(self, names: Iterable[Value], values: Iterable[Any]) -> None:
        self.values.update(zip(names, values))

    def _follow(self, block: Block, times: float) -> list[Any]:
        """It returns what the block yields."""
        self.visits[block] += times
        for op in self._route.ops[block]:
            operands = self._read(op.operands)
            if op.name == "scf.for":
                self._assign(op.results, self._for(op.blocks[0], operands, times))
            elif op.name == "scf.while":
                self._assign(op.results, self._while(op.blocks[0], op.blocks[1], operands, times))
            elif op.name == "scf.if":
                self._assign(op.results, self._if(op.blocks, operands[0], times))
            elif op.results:
                self.values[op.results[0]] = self._result(op, operands)
        return self._read(block.ops[-1].operands) if block.ops else []

    def _result(self, op: Op, operands: list[Any]) -> Integers | None:
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            return np.int64((self._program if op.name == "tt.get_program_id" else self._grid)["xyz".index(op.text[1])])
        if any(operand is None for operand in operands):
            return None
        if op.name == "tt.load":
            addresses, mask, other = operands + [True, 0][len(operands) - 1 :]
            stored = None if op.types[0].is_float else self._memory(addresses, op.types[0].element_bytes)
            return None if stored is None else np.where(mask, stored, other)
        compute = self._route.meanings[op]
        return compute(*operands) if compute else None

    def _if(self, branches: list[Block], condition: Integers | None, times: float) -> list[Any]:
        if condition is None:
            return [self._follow(block, times / 2) for block in branches][-1]
        taken = branches[:1] if condition else branches[1:]
        return self._follow(taken[0], times) if taken else []

    def _for(self, body: Block, operands: list[Any], times: float) -> list[Any]:
        start, end, step, *carried = operands
        is_known = start is not None and end is not None and bool(step)
        trips = int(-((start - end) // step)) if is_known else UNKNOWN_TRIPS
        if trips <= 0:
            return carried
        self._assign(body.arguments, [start + (trips - 1) // 2 * step if is_known else start, *carried])
        return _after(trips, carried, self._follow(body, times * trips))

    def _while(self, before: Block, after: Block, carried: list[Any], times: float) -> list[Any]:
        def check(values: list[Any]) -> list[Any]:
            self._assign(before.arguments, values)
            return self._follow(before, 0)

        holds, *passed = check(carried)
        if holds is not None and not holds:
            return passed
        self._assign(after.arguments, passed)
        once = self._follow(after, 0)
        low, high = 0, MOST_TRIPS  # it holds after `low` trips, and no longer after `high`
        while high - low > 1:
            middle = min(2 * low + 1, (low + high) // 2)
            low, high = (middle, high) if check(_after(middle, carried, once))[0] else (low, middle)
        trips = UNKNOWN_TRIPS if holds is None or high == MOST_TRIPS else high
        self._assign(after.arguments, check(carried)[1:])
        self._follow(after, times * trips)
        return check(_after(trips, carried, once))[1:]


def _after(trips: int, first: list[Any], second: list[Any]) -> list[Any]:
    """A loop's carried values, if each trip changes them as the first did."""
    pairs = zip(first, second)
    return [None if a is None or b is None else a + (np.int64(b) - np.int64(a)) * trips for a, b in pairs]
