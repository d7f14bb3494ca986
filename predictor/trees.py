"""LightGBM's trees, evaluated on 32 candidates at once with vector instructions.

Features are first cut into at most 128 bins, so that one candidate is one byte of a vector. A tree is kept in the
order in which LightGBM grew it: split i sends the rows of one leaf that lie above a threshold to the new leaf i + 1.
Replaying those splits needs no branch and no gather.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32
BINS = 128
INTERLEAVED = 4  # trees replayed together, so that one need not wait for the result of its previous split


class Trees(NamedTuple):
    edges: np.ndarray  # float32 [feature, BINS]: a value's bin is the number of edges below it; padded with inf
    splits: np.ndarray  # uint8 [tree / INTERLEAVED, split, INTERLEAVED, (feature, threshold bin, leaf)]
    values: np.ndarray  # float32 [tree, leaf]


@njit(cache=True)
def _bin(edges: np.ndarray, feature: int, value: float) -> int:
    place = np.uint64(0)
    for step in (64, 32, 16, 8, 4, 2, 1):
        place += np.uint64(step) * np.uint64(edges[feature, place + np.uint64(step - 1)] < value)
    return place  # type: ignore[return-value]


@intrinsic
def _find_leaves(context: Any, bins: Any, splits: Any, leaves: Any) -> Any:
    """leaves[tree, lane] for the INTERLEAVED trees of `splits`. LLVM will not keep such a loop in registers unaided."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bins, splits, leaves = (
            context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args, arguments)
        )
        byte, word = ir.IntType(8), ir.IntType(64)
        vector = ir.VectorType(byte, LANES)

        def row(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index], source_etype=vector)

        def broadcast(value: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), value, word(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        current = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(INTERLEAVED)]
        with cgutils.for_range(builder, builder.extract_value(splits.shape, 0)) as loop:
            new_leaf = broadcast(builder.trunc(builder.add(loop.index, word(1)), byte))
            start = builder.mul(loop.index, word(3 * INTERLEAVED))
            for tree, slot in enumerate(current):
                feature, threshold, leaf = (
                    builder.load(builder.gep(splits.data, [builder.add(start, word(3 * tree + part))]))
                    for part in range(3)
                )
                column = builder.load(row(bins, builder.zext(feature, word)), align=1, typ=vector)
                above = builder.icmp_signed(">", column, broadcast(threshold))
                inside = builder.icmp_signed("==", builder.load(slot), broadcast(leaf))
                builder.store(builder.select(builder.and_(above, inside), new_leaf, builder.load(slot)), slot)
        for tree, slot in enumerate(current):
            builder.store(builder.load(slot), row(leaves, word(tree)), align=1)

    return types.void(bins, splits, leaves), generate


@njit(cache=True, nogil=True)
def _score(
    edges: np.ndarray, splits: np.ndarray, values: np.ndarray, columns: np.ndarray,
    shape: np.ndarray, features: np.ndarray, scratch: np.ndarray, scores: np.ndarray,
) -> None:  # fmt: skip
    bins, leaves = scratch[INTERLEAVED:], scratch[:INTERLEAVED]
    for start in range(0, features.shape[1], LANES):
        count = min(LANES, features.shape[1] - start)
        for feature in range(len(columns)):
            column = columns[feature]
            if column >= len(shape):
                for lane in range(count):
                    bins[feature, lane] = _bin(edges, feature, features[column - len(shape), start + lane])
            elif start == 0:
                place = _bin(edges, feature, shape[column])
                for lane in range(LANES):
                    bins[feature, lane] = place
        totals = scores[start : start + count]
        for group in range(len(splits)):
            _find_leaves(bins, splits[group], leaves)
            a, b, c, d = values[4 * group], values[4 * group + 1], values[4 * group + 2], values[4 * group + 3]
            for lane in range(count):
                totals[lane] += (a[leaves[0, lane]] + b[leaves[1, lane]]) + (c[leaves[2, lane]] + d[leaves[3, lane]])


def score(trees: Trees, columns: np.ndarray, shape: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The trees' sum for each column of `features`.

    The trees' feature f is number `columns[f]` of the shape's features followed by the rows of `features`.
    """
    scores = np.zeros(features.shape[1], np.float32)
    _score(*trees, columns, shape, features, np.zeros((INTERLEAVED + len(columns), LANES), np.uint8), scores)
    return scores
