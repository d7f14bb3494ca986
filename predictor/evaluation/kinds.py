"""Kinds of problems, since a mean hides a kind that does badly."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..data.dataset import Sweep
from ..problem import Custom, usual_part

SIZE_CLASSES = ("small (to 1e8 MACs)", "medium (to 3e9)", "large (to 1e11)", "very large")
THIRDS = ("smallest third", "middle third", "largest third")  # of problems that are no GEMM or conv


def size_classes(sweeps: Sequence[Sweep]) -> list[str]:
    if problems := list(filter(None, (usual_part(sweep.problem) for sweep in sweeps))):
        return [SIZE_CLASSES[sum(problem.macs > edge for edge in (1e8, 3e9, 1e11))] for problem in problems]
    sizes = [float(prod(max(size, 1) for size in sweep.problem.sizes.values())) for sweep in sweeps]
    return [THIRDS[place] for place in np.searchsorted(np.quantile(sizes, [1 / 3, 2 / 3]), sizes)]


def in_order(labels: Sequence[str]) -> list[str]:
    """The distinct ones: sizes from the smallest, and others by name."""
    places = {label: place for place, label in enumerate(SIZE_CLASSES + THIRDS)}
    return sorted(set(labels), key=lambda label: (places.get(label, 0), label))


def kinds_of(sweeps: Sequence[Sweep]) -> dict[str, list[str]]:
    """For each way of telling them apart, a label for each sweep."""
    rows = list(map(_labels, sweeps))
    return {"size": size_classes(sweeps)} | {title: [row[title] for row in rows] for title in rows[0]}


def _labels(sweep: Sweep) -> dict[str, str]:
    labels = {}
    if problem := usual_part(sweep.problem):
        labels = {
            "dtype": problem.dtype,
            "layout": problem.layout,
            "direction": problem.direction,
            "alignment": f"{dims.upper()} unaligned" if (dims := problem.signature.unaligned) else "aligned",
            "batched": "batched" if problem.batch > 1 else "batch 1",
            "rows": "M up to 16" if problem.bmnk[1] <= 16 else "M over 16",
        }
    if isinstance(sweep.problem, Custom):
        labels["variant"] = sweep.problem.signature.variant
    return labels | {"workload": sweep.notes.workload or "unnamed"}
