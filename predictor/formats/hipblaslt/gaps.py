"""Where to tune next: the sizes of a workload that hipBLASLt's grid serves worst."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...device import Device
from ...families.hipblaslt.grid import blas_size
from ...families.hipblaslt.table import Table, UnknownPick, stock_pick
from ...model.file import ModelLike
from ...problem import Gemm
from ...ranking import rank

_ALIKE = 5  # of `Config.numbers`: the tile, warps and stages


def grid_gaps(
    tables: Sequence[Table], problems: Sequence[Gemm], device: Device, model: ModelLike | None, scales: str | None
) -> list[dict[str, Any]]:
    """Sizes outside the grid, the farthest first; then those where the model ranks the lookup's config lowest."""
    gaps, unknown = [], []
    for problem, count in Counter(problems).items():
        try:
            size, (table, entry, solution) = blas_size(problem), stock_pick(tables, problem, scales)
        except UnknownPick as error:
            unknown.append(error)
            continue
        if entry == size:
            continue
        order = [pick.config for pick in rank(problem, device, top=10_000, kernel="hipblaslt", model=model)]
        classes = list(dict.fromkeys(config.numbers[:_ALIKE] for config in order))
        place = ([*classes, solution.config.numbers[:_ALIKE]]).index(solution.config.numbers[:_ALIKE])
        deepest = max(other[3] for other, _ in table.entries if other[:3] == entry[:3])
        beyond = max(size[0] / entry[0], size[1] / entry[1], size[3] / deepest, 1)
        if beyond > 1 or place > 0:
            why = (
                f"{beyond:.2g} times outside the grid"
                if beyond > 1
                else f"the lookup's config is the model's number {place + 1}"
            )
            row = {
                "problem": str(problem),
                **dict(zip(("M", "N", "batch", "K"), size)),
                "occurrences": count,
                "why": why,
            }
            gaps.append(((beyond, place, count), row | {"lookup": str(solution.config), "model": str(order[0])}))
    if unknown:
        logging.getLogger(__name__).warning("%d sizes are left out, such as this: %s", len(unknown), unknown[0])
    return [row for _, row in sorted(gaps, key=lambda gap: gap[0], reverse=True)]
