"""Triton's IR of a kernel, parsed from its text. Triton's Python bindings do not show constants or attributes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

Value = int  # the number of an SSA value. The function's parameters come first

_LINE = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)"?(.*)')
_NAME = re.compile(r"%[\w.$#-]+")
_TYPE = re.compile(r"(?<=[<( ])((?:\d+x)*)(!tt\.ptr<)?(bf|f|i)(\d+)")
_QUOTED = re.compile(r' "(?:[^"\\]|\\.)*"(?!\()')  # a string, but not the quoted name of an op
_ATTRIBUTES = re.compile(r"\{[^{}]*\}")

LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
DOTS = ("tt.dot", "tt.dot_scaled")
# These give their operand another shape or type, and cost no instruction.
VIEWS = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.bitcast", "arith.bitcast")
_MAKE_POINTERS = ("tt.int_to_ptr", "tt.reinterpret_tensor_descriptor")
_HARMLESS = ("arith.", "math.", "scf.", "cf.", "tt.addptr", "tt.trans", "tt.make_tensor_descriptor", *VIEWS, *LOADS)


class Type(NamedTuple):
    shape: tuple[int, ...]  # empty for a scalar
    element_bytes: int  # for pointers, of what they point to
    is_float: bool
    is_pointer: bool

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * self.element_bytes


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)

    def all_ops(self) -> Iterator["Op"]:
        """In the order of the text, with those of loops and branches."""
        for op in self.ops:
            yield op
            for block in op.blocks if op.name.startswith(("scf.", "tt.func")) else ():
                yield from block.all_ops()


@dataclass(eq=False)
class Op:
    name: str
    text: str  # all that follows the name, but for its blocks
    results: list[Value] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    jumps: list[tuple[str, list[Value]]] = field(default_factory=list)  # of a branch: each label with its arguments

    @cached_property
    def types(self) -> list[Type]:
        """All that the text names. The result's is the last, except that a load names its pointers'."""
        return [
            Type(tuple(map(int, sizes.split("x")[:-1])), max(1, int(bits) // 8), kind != "i", bool(pointer))
            for sizes, pointer, kind, bits in _TYPE.findall(_ATTRIBUTES.sub("", self.text))
        ]

    def attribute(self, name: str, default: int = 0) -> int:
        found = re.search(rf"\b{re.escape(name)} = (-?\d+)", self.text)
        return int(found[1]) if found else default


class Function:
    """A kernel, with all that it calls inlined."""

    def __init__(self, text: str) -> None:
        function = _parse(text)
        self.blocks, self.parameters = function.blocks, function.blocks[0].arguments
        self.ops = [op for block in self.blocks for op in block.all_ops()]
        self.definitions = {result: op for op in self.ops for result in op.results}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for op in self.ops:
            for targets, sources in self._moves(op):
                for target, source in zip(targets, sources):
                    self._sources[target].append(source)

    def _moves(self, op: Op) -> Iterator[tuple[list[Value], list[Value]]]:
        """Pairs of lists, where each value of the first comes from the one in its place in the second."""
        given = [block.ops[-1].operands if block.ops else [] for block in op.blocks]
        if op.name == "scf.for":
            (counter, *carried), bounds = op.blocks[0].arguments, op.operands[:3]
            yield from [([counter] * 3, bounds), (carried, op.operands[3:]), (carried, given[0]), (op.results, carried)]
        elif op.name == "scf.while":
            before, after = (block.arguments for block in op.blocks)
            yield from [(before, op.operands), (before, given[1]), (after, given[0][1:]), (op.results, after)]
        elif op.name == "scf.if":
            yield from ((op.results, values) for values in given)
        else:
            yield from (([result] * len(op.operands), op.operands) for result in op.results)
            yield from ((self.block(label).arguments, values) for label, values in op.jumps)

    def block(self, label: str) -> Block:
        return next(block for block in self.blocks if block.label == label)

    def sources(self, values: Iterable[Value], ends_at: Callable[[Op], bool] = lambda _: False) -> set[Value]:
        """Those values, and all that they are computed from."""
        found, waiting = set[Value](), list(values)
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                if value not in self.definitions or not ends_at(self.definitions[value]):
                    waiting += self._sources[value]
        return found

    @cached_property
    def written_parameters(self) -> list[Value]:
        """Those that it may write through, on any path. Where it makes a pointer of a number, that is all of them."""
        used = (value for op in self.ops if not op.name.startswith(_HARMLESS) for value in op.operands)
        sources = self.sources(used, ends_at=lambda op: op.name in LOADS)
        is_unknown = any(op.name in _MAKE_POINTERS or "pure = false" in op.text for op in self.ops)
        return [parameter for parameter in self.parameters if is_unknown or parameter in sources]


def _parse(text: str) -> Op:
    """The public function. The printer puts each op on a line, and ends that with a brace if blocks follow."""
    numbers: dict[str, Value] = {}  # names are reused, so each definition takes its name over
    fresh = iter(range(2**31))

    def define(names: Iterable[str]) -> list[Value]:
        new = {name: next(fresh) for name in names}
        numbers.update(new)
        return list(new.values())

    def used(text: str) -> list[Value]:
        return [numbers[name] for name in _NAME.findall(text)]

    root = Op("", "", blocks=[Block()])
    open_ops: list[tuple[Op, list[str]]] = [(root, [])]  # each with the names of its results
    for line in text[text.index("tt.func public") :].splitlines():
        line, owner = _QUOTED.sub("", line).partition("//")[0].strip(), open_ops[-1][0]
        if line.startswith("^"):
            if owner.blocks[-1].ops:
                owner.blocks.append(Block())
            owner.blocks[-1].label = re.split(r"[(:]", line)[0]
            owner.blocks[-1].arguments = define(_NAME.findall(line))
        elif line.startswith("}") and line.endswith("{"):
            owner.blocks.append(Block())
        elif line.startswith("}"):
            owner.text += " " + line[1:]
            owner.results = define(open_ops.pop()[1])
            if len(open_ops) == 1:
                return owner
        elif parts := _LINE.match(line):
            results, op = _result_names(parts[1] or ""), Op(parts[2], parts[3].removesuffix("{"))
            owner.blocks[-1].ops.append(op)
            # A loop names its blocks' arguments before an equals sign, and a function its parameters before a colon.
            arguments = re.findall(r"(%[\w.$-]+)(?: =|:)", op.text) if line.endswith("{") else []
            op.operands = [numbers[name] for name in _NAME.findall(op.text) if name not in arguments]
            op.jumps = [(label, used(values)) for label, values in re.findall(r"(\^\w+)(\([^:]*)?", op.text)]
            if line.endswith("{"):
                op.blocks = [Block(arguments=define(arguments))]
                open_ops.append((op, results))
            else:
                op.results = define(results)
    raise ValueError("the function has no end")


def _result_names(text: str) -> list[str]:
    """`%a:2` stands for `%a#0` and `%a#1`."""
    groups = (group.strip().partition(":") for group in text.split(",") if group)
    return [f"{name}#{place}" if count else name for name, _, count in groups for place in range(int(count or 1))]
