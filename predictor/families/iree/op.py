"""A problem as a linalg op: as a front end writes it, and as IREE's heuristic meets it after the compiler's rewrites.

Every direction of a conv is a forward conv of some image with some filter, which is how IREE's front end for training,
BOO, writes it. The loops `batch`, `h` and `w` run over the image's side of the output, outermost first, and `n` over
the filter's side. `g` is the group, or a GEMM's batch. `k`, `r` and `s` are reduced.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from ...problem import BACKWARD_DATA, BACKWARD_WEIGHTS, Gemm, Problem

IMAGE_LOOPS = ("batch", "h", "w")
REDUCTIONS = ("k", "r", "s")
Operand = list[tuple[str, ...]]  # for each dimension, the loops in its index. A sliding window has two

# The image, the filter and the output.
_FORWARD = {
    "nhwc": ("batch h+r w+s g k", "g n r s k", "batch h w g n"),
    "nchw": ("batch g k h+r w+s", "g n k r s", "batch g n h w"),
}
_BACKWARD_WEIGHTS = {
    "nhwc": ("k batch+r h+s g w", "k r s g n", "g n batch h w"),
    "nchw": ("k g batch h+r w+s", "k g n r s", "g n batch h w"),
}


class Op(NamedTuple):
    loops: dict[str, int]  # their sizes, in IREE's order
    operands: tuple[Operand, ...]  # the image, the filter and the output
    steps: dict[str, int]  # what a loop is multiplied by in the image's index, if not 1

    @property
    def is_contraction(self) -> bool:
        """Without a window, IREE treats a conv as a GEMM."""
        return all(len(index) == 1 for index in self.operands[0])

    def order(self, operand: int) -> list[str]:
        return [loop for index in self.operands[operand] for loop in index]

    def side(self, names: Sequence[str]) -> dict[str, int]:
        return {loop: size for loop, size in self.loops.items() if loop in names}

    def shape(self, operand: int) -> list[int]:
        def step(loop: str) -> int:
            return self.steps.get(loop, 1) if operand == 0 else 1

        return [1 + sum(step(loop) * (self.loops[loop] - 1) for loop in index) for index in self.operands[operand]]

    @property
    def depths(self) -> tuple[int, ...]:
        """The dimensions of K. An implicit GEMM merges those that follow each other in the image and in the filter."""
        if self.is_contraction:
            return tuple(self.side(REDUCTIONS).values()) or (1,)
        in_image, in_filter = [loop for loop in self.order(0) if loop in REDUCTIONS], list(pairwise(self.order(1)))
        depths = [self.loops[in_image[0]]]
        for pair in pairwise(in_image):
            depths.append(self.loops[pair[1]] * (depths.pop() if pair in in_filter else 1))
        return tuple(depths)


def written(problem: Problem) -> Op:
    """The image already has its padding. For backward data it is the gradient, with zeros between its strides."""
    steps: dict[str, int] = {}
    if isinstance(problem, Gemm):
        sizes = {"g": problem.batch, "w": problem.m, "n": problem.n, "k": problem.k}
        layouts = ("g k w" if problem.trans_a else "g w k", "g n k" if problem.trans_b else "g k n", "g w n")
    else:
        (h, w), groups = problem.axes, problem.groups
        channels, filters = problem.in_channels // groups, problem.out_channels // groups
        layouts = _FORWARD[problem.layout]
        sizes = {"g": groups, "batch": problem.batch, "h": h.out_size, "w": w.out_size, "n": filters, "k": channels}
        sizes |= {"r": h.taps, "s": w.taps}
        steps = {"h": h.stride, "w": w.stride, "r": h.dilation, "s": w.dilation}
        if problem.direction == BACKWARD_DATA:
            sizes |= {"h": h.size, "w": w.size, "n": channels, "k": filters}
            steps |= {"h": 1, "w": 1}
            # As it flips a filter, BOO puts the reduced channels last. A single tap needs no flip.
            layouts = layouts[0], "g n r s k" if h.taps * w.taps > 1 else "g k n r s", layouts[2]
        elif problem.direction == BACKWARD_WEIGHTS:  # the gradient is the filter, so stride and dilation swap
            layouts = _BACKWARD_WEIGHTS[problem.layout]
            row, column, channel = ("batch", "h", "w") if problem.layout == "nhwc" else ("h", "w", "batch")
            sizes |= {row: h.taps, column: w.taps, channel: channels}
            sizes |= {"k": problem.batch, "r": h.out_size, "s": w.out_size}
            steps = {row: h.dilation, column: w.dilation, "r": h.stride, "s": w.stride}
    operands = tuple([tuple(index.split("+")) for index in layout.split()] for layout in layouts)
    order = [*layouts[2].split(), *(loop for loop in layouts[1].split() if loop in REDUCTIONS)]
    op = Op({loop: sizes[loop] for loop in order}, operands, {loop: step for loop, step in steps.items() if step > 1})
    return op if sizes["g"] > 1 else _without(op, ["g"])


@lru_cache(maxsize=256)
def dispatched(problem: Problem) -> Op:
    """IREE drops loops of one step, and merges the neighbouring loops of a GEMM that has no strides."""
    op = written(problem)
    op = _without(op, [loop for loop, size in op.loops.items() if size == 1])
    if op.is_contraction and not op.steps:
        for outer, inner in [*pairwise(op.side(IMAGE_LOOPS)), *pairwise(op.side(REDUCTIONS))]:
            if all(outer not in order or (outer, inner) in pairwise(order) for order in map(op.order, range(3))):
                op = _without(op._replace(loops=op.loops | {inner: prod(op.side((outer, inner)).values())}), [outer])
    # The innermost loop that is left counts matrix instructions, so it takes the name that says so.
    innermost = next(reversed(op.side(IMAGE_LOOPS)), "w")
    return _renamed(op, {innermost: "w"})


def _without(op: Op, dropped: Sequence[str]) -> Op:
    return _renamed(op, dict.fromkeys(dropped, ""))


def _renamed(op: Op, names: dict[str, str]) -> Op:
    """A loop whose new name is empty goes, and with it any dimension that it alone indexes."""

    def keyed(values: dict[str, int]) -> dict[str, int]:
        return {name: value for loop, value in values.items() if (name := names.get(loop, loop))}

    def indexed(operand: Operand) -> Operand:
        indices = (tuple(name for loop in index if (name := names.get(loop, loop))) for index in operand)
        return [index for index in indices if index]

    return Op(keyed(op.loops), tuple(map(indexed, op.operands)), keyed(op.steps))
