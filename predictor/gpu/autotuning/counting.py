"""What a launch of a kernel does, counted from its IR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...families.any_triton.work import Work
from .accesses import Access, access
from .integers import Integers
from .ir import DOTS, LOADS, VIEWS, Block, Function, Op, Type, Value
from .walking import Memory, Route, Walk

SAMPLED_PROGRAMS = 24  # where they differ in their work, as in causal attention
ADDRESS_BITS = 44  # a parameter's addresses have its number above these
WIDE_ROWS = 64  # a dot with fewer cannot use Hopper's wide instruction

_STORES = ("tt.store", "tt.descriptor_store", "tt.descriptor_scatter")
_ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")
_SPECIAL = ("math.", "arith.divf", "tt.extern_elementwise", "tt.precise_")
_CONVERSIONS = ("arith.extf", "arith.truncf", "arith.sitofp", "arith.uitofp", "arith.fpto", "tt.fp_to_fp")
_SHUFFLES = ("tt.trans", "tt.join", "tt.split", "tt.cat", "tt.gather", "tt.histogram")
_FREE = (*VIEWS, "arith.constant", "tt.make_range", "ub.poison")
_MASK_PLACES = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}  # among the operands
_SPREAD = np.array([1 / SAMPLED_PROGRAMS, 0.618034, 0.414214])  # steps that cover a grid evenly


class Parameter(NamedTuple):
    number: Integers | None  # an address for a tensor, and None for a float
    bytes: int  # of a tensor
    is_multiple_of_16: bool  # as far as the compiler is told

    @property
    def as_the_compiler_sees_it(self) -> Integers | None:
        """It must allow for any number of which it is not told that to be odd."""
        return self.number if self.number is None or self.bytes or self.is_multiple_of_16 else self.number | 1


class Tally:
    """All that the IR alone tells is worked out once, so that a new shape costs little."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._memory_ops = [op for op in function.ops if op.name in (*LOADS, *_STORES, *_ATOMICS)]
        addressing = (value for op in self._memory_ops for value in (op.operands[0], *_mask(op)))
        self._control, self._addressing = Route(function), Route(function, addressing)
        bounds = [op for op in function.ops if op.name == "arith.cmpi" and op.text.startswith((" slt", " ult", " sge"))]
        self._bounds = {
            op: [bound for bound in bounds if bound.results[0] in sources]
            for op in self._memory_ops
            for sources in [function.sources(_mask(op))]
        }
        self._blocks = {op: block for block in self._control.ops for op in block.ops}
        self._dots = [op for op in function.ops if op.name in DOTS]
        # What is loaded goes straight to shared memory for a dot. What is computed goes there through registers.
        self._feeds = {dot: [self._direct_load(value) for value in _dot_operands(dot)] for dot in self._dots}
        self._staged = function.sources(
            (value for dot in self._dots for value in _dot_operands(dot)), ends_at=lambda op: op.name in (*LOADS, *DOTS)
        )
        self._arithmetic: dict[Block, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for op in function.ops:
            for name, count in self._costs(op):
                self._arithmetic[self._blocks[op]][name] += count
        self._live_bytes = self._most_live_bytes()

    def work(self, given: Sequence[Parameter], grid: Sequence[int], memory: Memory) -> Work:
        parameters = [one.number for one in given]
        count = SAMPLED_PROGRAMS if self._control.differs_by_program else 1
        programs = ((np.arange(count)[:, None] * _SPREAD + 0.5 / SAMPLED_PROGRAMS) % 1 * grid).astype(int).tolist()
        walks = [Walk(self._control, parameters, grid, program, memory) for program in programs]
        visits = {block: sum(walk.visits.get(block, 0) for walk in walks) / count for block in self._control.ops}
        lengths = [sum(times * len(block.ops) for block, times in walk.visits.items()) for walk in walks]
        # Of the busiest programs the first, since the last may hang over the tensors' ends.
        as_compiled = [one.as_the_compiler_sees_it for one in given]
        values = Walk(self._addressing, as_compiled, grid, programs[np.argmax(lengths)], memory).values
        accesses = {op: _access(op, self._bounds[op], values) for op in self._memory_ops}
        times = {op: visits[self._blocks[op]] for op in (*self._memory_ops, *self._dots)}

        counts: dict[str, float] = defaultdict(float)
        for block, costs in self._arithmetic.items():
            for name, cost in costs.items():
                counts[name] += visits[block] * cost
        moved_by_parameter: dict[int, float] = defaultdict(float)
        for op, one in accesses.items():
            for name, cost in _memory_costs(op, one):
                counts[name] += times[op] * cost
            if (addresses := values.get(op.operands[0])) is not None:
                moved_by_parameter[int(np.ravel(addresses)[0]) >> ADDRESS_BITS] += times[op] * one.moved_bytes
        return Work(
            programs=prod(grid),
            imbalance=max(lengths) / np.mean(lengths),
            dram_bytes=sum(min(one.bytes, prod(grid) * moved_by_parameter[at]) for at, one in enumerate(given)),
            live_bytes=self._live_bytes,
            ops=len(self.function.ops),
            **counts,
            **self._of_the_main_accesses(accesses, times),
            **self._of_the_main_dot(accesses, times),
            **self._of_the_main_loop(visits),
        )

    def _costs(self, op: Op) -> Iterator[tuple[str, float]]:
        """Of one visit, by the fields of `Work`."""
        tensors = [one for one in op.types if one.shape]
        if op.name in DOTS:
            m, n, k, element_bytes = _dot_sizes(op)
            is_exact = element_bytes >= 4 and "tf32" not in op.text and "bf16x" not in op.text
            kind = "exact_flops" if is_exact else "wide_flops" if m >= WIDE_ROWS else "narrow_flops"
            yield from [(kind, tensors[-1].elements * k * element_bytes), ("dots", 1)]  # 2 flops at the 2-byte rate
            for (load, _), side in zip(self._feeds[op], (m, n)):
                yield "computed_operand_bytes", 0 if load else side * k * element_bytes
        elif op.name in ("tt.reduce", "tt.scan"):
            yield "reductions", 1
            yield "reduced_elements" if op.name == "tt.reduce" else "scanned_elements", tensors[0].elements
            yield "reduced_results", tensors[0].elements / tensors[0].shape[op.attribute("axis")]
        elif op in self._memory_ops or op.name in _FREE or op.name.startswith(("scf.", "cf.")):
            return
        elif not tensors:
            yield "scalar_ops", 1
        elif op.name.startswith(_SHUFFLES):
            yield "shuffled_elements", 0 if self._direct_load(op.results[0])[0] else tensors[-1].elements
        elif op.name.startswith(_SPECIAL):
            yield "special_ops", tensors[-1].elements
        elif op.name.startswith(_CONVERSIONS):
            yield "conversions", tensors[-1].elements
        elif op in self._addressing.meanings:
            yield "address_ops", tensors[-1].elements
        else:
            yield "float_ops" if tensors[-1].is_float else "integer_ops", tensors[-1].elements

    def _direct_load(self, value: Value) -> tuple[Op | None, bool]:
        """The load that gives the value with no arithmetic between, and whether it is transposed on the way."""
        is_transposed = False
        while (op := self.function.definitions.get(value)) and op.name in ("tt.trans", "tt.reshape"):
            value, is_transposed = op.operands[0], is_transposed != (op.name == "tt.trans")
        return op if op and op.name in LOADS else None, is_transposed

    def _of_the_main_accesses(self, accesses: dict[Op, Access], times: dict[Op, float]) -> dict[str, float]:
        def weight(op: Op) -> float:
            return times[op] * _tile(op).bytes

        found: dict[str, float] = {}
        if load := max((op for op in accesses if op.name in LOADS), key=weight, default=None):
            tile, main = _tile(load), accesses[load]
            found |= {"load_run_bytes": main.run_bytes, "load_elements": tile.elements, "load_bytes": tile.bytes}
            reductions = [op for op in self.function.ops if op.name in ("tt.reduce", "tt.scan")]
            if largest := max(reductions, key=lambda op: op.types[0].elements, default=None):
                found["reduces_across_runs"] = largest.attribute("axis") != main.axis
        if store := max((op for op in accesses if op.name not in LOADS), key=weight, default=None):
            found |= {"store_run_bytes": accesses[store].run_bytes, "store_elements": _tile(store).elements}
            if load and min(len(_tile(load).shape), len(_tile(store).shape)) > 1:
                found["stores_across_runs"] = accesses[store].axis != accesses[load].axis
        return found

    def _of_the_main_dot(self, accesses: dict[Op, Access], times: dict[Op, float]) -> dict[str, float]:
        if not (dot := max(self._dots, key=lambda op: times[op] * prod(_dot_sizes(op)), default=None)):
            return {}
        found: dict[str, float] = dict(zip(("dot_m", "dot_n", "dot_k", "dot_element_bytes"), _dot_sizes(dot)))
        for name, (load, is_transposed) in zip("ab", self._feeds[dot]):
            runs_along_last_axis = load and (accesses[load].axis == len(_tile(load).shape) - 1) != is_transposed
            found[f"{name}_is_computed"] = load is None
            found[f"{name}_is_k_major"] = load is not None and runs_along_last_axis == (name == "a")
        return found

    def _of_the_main_loop(self, visits: dict[Block, float]) -> dict[str, float]:
        def loads(body: Block) -> list[Op]:
            return [op for op in body.ops if op.name in LOADS]

        def weight(loop: Op) -> float:
            body = loop.blocks[-1]
            return visits[body] * (1 + sum(_tile(op).bytes for op in loads(body)))

        loops = [op for op in self.function.ops if op.name in ("scf.for", "scf.while") and weight(op)]
        if not (loop := max(loops, key=weight, default=None)):
            return {}
        # Unless a loop names its own stages, Triton pipelines only the loads that a dot needs.
        body, stages = loop.blocks[-1], loop.attribute("tt.num_stages")
        staged = [op for op in loads(body) if loop.name == "scf.for" and (stages or op.results[0] in self._staged)]
        return {
            "trips": visits[body] / max(visits[self._blocks[loop]], 1e-9),
            "loop_visits": visits[body],
            "loop_stages": stages,
            "loop_load_bytes": sum(_tile(op).bytes for op in loads(body)),
            "staged_bytes": sum(_tile(op).bytes for op in staged),
            "carried_bytes": sum(one.bytes for one in loop.types if one.shape and not one.is_pointer),
        }

    def _most_live_bytes(self) -> int:
        """In registers at once. What is loaded for a dot is in shared memory, and the compiler folds most addresses."""
        ops = self.function.ops
        places = {op: place for place, op in enumerate(ops)}
        loops = [
            (places[op], places[op] + sum(1 for _ in op.blocks[-1].all_ops())) for op in ops if op.name == "scf.for"
        ]
        elsewhere = {*(load for feeds in self._feeds.values() for load, _ in feeds), *self._addressing.meanings}
        spans: dict[Value, list[int]] = {}  # its first place, its last, and its bytes
        for place, op in enumerate(ops):
            for value in op.operands:
                if span := spans.get(value):  # what is made before a loop and used in it lives through it
                    span[1] = max([span[1], place, *(end for start, end in loops if span[0] < start < place <= end)])
            if op.name == "scf.for":
                end = next(end for start, end in loops if start == place)
                for carried, result, kind in zip(op.blocks[0].arguments[1:], op.results, op.types):
                    if not kind.is_pointer:
                        spans[carried], spans[result] = [place, place, kind.bytes], [end, end, kind.bytes]
            elif op.results and op.types and op.name not in (*_FREE, "tt.trans") and op not in elsewhere:
                spans[op.results[0]] = [place, place, op.types[-1].bytes]
        live = np.zeros(len(ops) + 1, int)
        for first, last, size in spans.values():
            live[first:last] += size
        return int(live.max())


def _mask(op: Op) -> list[Value]:
    place = _MASK_PLACES.get(op.name, len(op.operands))
    return op.operands[place : place + 1]


def _tile(op: Op) -> Type:
    return op.types[-1]


def _access(op: Op, bounds: list[Op], values: dict[Value, Any]) -> Access:
    if "descriptor" in op.name:
        return Access.dense(_tile(op))._replace(instructions=0)
    sides = [[values.get(value) for value in bound.operands] for bound in bounds]
    gaps = [np.asarray(left - right) for left, right in sides if left is not None and right is not None]
    return access(_tile(op), values.get(op.operands[0]), next(map(values.get, _mask(op)), None), gaps)


def _memory_costs(op: Op, one: Access) -> Iterator[tuple[str, float]]:
    tile = _tile(op)
    if op.name in _ATOMICS:
        yield "atomic_bytes", one.moved_bytes
    elif op.name in _STORES:
        yield from [("stored_bytes", one.moved_bytes), ("store_instructions", one.instructions), ("stores", 1)]
    elif not tile.shape:
        yield "scalar_loads", 1
    else:
        yield from [("loaded_bytes", one.moved_bytes), ("load_instructions", one.instructions), ("loads", 1)]
        yield "tile_bytes", tile.bytes
        yield "descriptor_bytes", tile.bytes * ("descriptor" in op.name)


def _dot_operands(dot: Op) -> list[Value]:
    """A scaled dot may have A's scales between A and B."""
    return [dot.operands[0], dot.operands[2 if " scale " in dot.text.partition(",")[0] else 1]]


def _dot_sizes(dot: Op) -> tuple[int, int, int, int]:
    """M, N, K, and the bytes of an operand's element."""
    a, *_, result = (one for one in dot.types if one.shape)
    return result.shape[-2], result.shape[-1], a.shape[-1], a.element_bytes
