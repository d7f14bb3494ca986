"""Features for a kernel of which we know only the table: its sizes, its knobs, and how they divide each other."""

from collections.abc import Mapping
from functools import reduce
from itertools import combinations, permutations

import numpy as np

from ...family import Number
from ..features import signed_log

MOST = 6  # sizes or knobs that are combined with each other, since pairs grow with the square

Named = Mapping[str, Number]


def logs_of(numbers: Named) -> dict[str, Number]:
    return {f"log:{name}": signed_log(value) for name, value in numbers.items()}


def of_sizes(sizes: Named) -> dict[str, Number]:
    """Each is at least 1."""
    pairs = combinations(list(sizes)[:MOST], 2)
    products = {f"{one}*{other}": sizes[one] * sizes[other] for one, other in pairs}
    return logs_of(products | {"all sizes": reduce(np.multiply, sizes.values(), 1.0)})


def of_knobs(sizes: Named, knobs: Named) -> dict[str, Number]:
    """Any knob may be the step along any size."""
    features = {f"{one}*{other}": knobs[one] * knobs[other] for one, other in combinations(list(knobs)[:MOST], 2)}
    for size in list(sizes)[:MOST]:
        for knob in list(knobs)[:MOST]:
            steps = np.ceil(sizes[size] / knobs[knob])
            features[f"{size}/{knob}"] = steps
            features[f"{size}/{knob} padding"] = steps * knobs[knob] / sizes[size]
    return {f"log:{name}": np.log(value) for name, value in features.items()}


def possible_tiles(batch: Number, m: Number, n: Number, sides: Named) -> dict[str, Number]:
    """The programs that there would be, if each pair of knobs were the output's tile."""
    pairs = permutations(sides, 2)
    return {f"{a}x{b}": batch * np.ceil(m / sides[a]) * np.ceil(n / sides[b]) for a, b in pairs}


def of_waves(programs: Named, factors: Named, units: Number) -> dict[str, Number]:
    """How those programs would fill the device, alone or times a factor such as the slices of K."""
    features = {}
    for tile, count in programs.items():
        for name, factor in {"1": 1, **dict(list(factors.items())[:MOST])}.items():
            waves = count * factor / units
            features[f"log:{tile}*{name} waves"] = np.log(waves)
            features[f"log:{tile}*{name} fill"] = np.log(waves / np.ceil(waves))
    return features
