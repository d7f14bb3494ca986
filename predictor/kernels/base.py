"""What every kernel owns: its config space, its limits and its heuristic."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from .. import dtypes
from ..config import Config
from ..device import Device
from ..errors import InputError
from ..heuristics.seeds import Heuristic
from ..limits import Check, accumulators_per_lane, register_cap, resource_checks
from ..problem import Problem, Traits


class Kernel:
    """Who runs a config. The limits depend on a problem only through its traits, so that they can be cached."""

    name: str
    ops: tuple[str, ...] = ("gemm", "conv2d")
    knobs: tuple[str, ...] | None = ()  # None: whichever the data has
    has_stages = True
    has_heuristic = True
    splits_only_when_idle = False  # whether `features.drop_useless_splits` bounds its space

    def traits(self, problem: Problem) -> Traits:
        return problem.traits._replace(unaligned="")  # only Triton compiles other code for unaligned sizes

    def require(self, problem: Problem, device: Device) -> None:
        """Refuse a problem for which no config can exist."""
        if problem.op not in self.ops:
            raise InputError(f"the {self.name} kernel does not run {problem.op}")
        if not self.runs(problem.dtype, device):
            others = [dtype for dtype in dtypes.BYTES if self.runs(dtype, device)]
            raise InputError(
                f"{device} has no matrix instruction for {problem.dtype}: use one of {', '.join(others)}"
                if others
                else f"the {self.name} kernel does not run on {device}"
            )

    def runs(self, dtype: str, device: Device) -> bool:
        return bool(device.instructions(dtype))

    def checks(self, traits: Traits, config: Config, device: Device) -> Iterator[Check]:
        """Every hard limit."""
        yield from self.rules(traits, config, device)
        yield from resource_checks(config, device, self.shared_bytes(traits, config, device))

    def is_legal(self, traits: Traits, config: Config, device: Device) -> bool:
        return all(check.passed for check in self.checks(traits, config, device))

    def rules(self, traits: Traits, config: Config, device: Device) -> Iterator[Check]:
        """The kernel's own limits: legal tile and instruction shapes."""
        return iter(())

    def shared_bytes(self, traits: Traits, config: Config, device: Device) -> int:
        return (config.block_m + config.block_n) * config.block_k * element_bytes(traits)

    def registers(self, traits: Traits, config: Config, device: Device) -> float:
        """An estimate for the features, never a limit."""
        return accumulators_per_lane(config, device.subgroup_size) + 64

    def space(self, traits: Traits, device: Device) -> Sequence[Config]:
        """The configs that the heuristic chooses among. With none, its proposal stands alone."""
        return ()

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        raise InputError(f"the {self.name} kernel has no heuristic")

    def require_own(self, heuristic: Heuristic) -> None:
        if heuristic != "seeds":
            raise InputError(f"the {self.name} kernel takes no seed table: its one heuristic is called seeds")

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, pool: "Pool") -> np.ndarray:
        """The heuristic's order over a pool, lowest first: by default, the distance from its proposal."""
        return distances(pool.coordinates, self.propose(problem, device, heuristic))


class Pool:
    """Candidates for one kind of problem on one device, with the limits applied."""

    def __init__(
        self, kernel: Kernel, traits: Traits, device: Device, configs: Sequence[Config],
        knobs: Sequence[str] = (), members: Sequence[int] | np.ndarray | None = None,
    ) -> None:  # fmt: skip
        self.configs = configs
        self.members = np.arange(len(configs)) if members is None else np.array(members, np.int64)
        self.legal = np.zeros(len(configs), np.bool_)
        self.matrix = np.ones((len(configs), 8 + len(knobs)))  # as `features.of_configs` reads it
        for index in self.members:
            config = configs[index]
            self.legal[index] = kernel.is_legal(traits, config, device)
            self.matrix[index] = (
                *numbers(config),
                kernel.shared_bytes(traits, config, device),
                min(kernel.registers(traits, config, device), register_cap(device, config.num_warps)),
                *(config.knobs.get(knob, 0) for knob in knobs),
            )
        self.coordinates = coordinates(self.matrix[:, :6])


@lru_cache(maxsize=256)
def space_pool(kernel: Kernel, traits: Traits, device: Device) -> Pool:
    return Pool(kernel, traits, device, kernel.space(traits, device))


def element_bytes(traits: Traits) -> int:
    return dtypes.BYTES.get(traits.dtype, 1)


def numbers(config: Config) -> tuple[int, ...]:
    return config.block_m, config.block_n, config.block_k, config.num_warps, config.num_stages or 0, config.split_k


# A doubled tile side matters most and a doubled pipeline least. No two are equal, so that ties are rare.
_WEIGHTS = np.array([4.1, 4.0, 1.5, 1.2, 1.0, 2.0])


def coordinates(matrix: np.ndarray) -> np.ndarray:
    """Rows of `numbers` as points, one a column, whose distance says how different the configs are."""
    return np.ascontiguousarray((np.log2(np.maximum(matrix, 0.5)) * _WEIGHTS).T)


def distances(points: np.ndarray, target: Config) -> np.ndarray:
    return np.abs(points - coordinates(np.array([numbers(target)]))).sum(axis=0)
