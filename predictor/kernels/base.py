"""What every kernel owns: its config space, its limits, its time estimate and its heuristic."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from .. import dtypes
from ..config import FIELDS, Config
from ..device import Device
from ..errors import InputError
from ..limits import Check, accumulators_per_lane, register_cap, resource_checks
from ..problem import FORWARD, Conv2d, Problem, Signature
from ..seeds.table import Heuristic
from .tiling import Estimate, Facts, Tiles, Tiling, Value, generic_estimate


class Kernel:
    """Who runs a config. The limits depend on a problem only through its signature, so that they can be cached."""

    name: str
    ops: tuple[str, ...] = ("gemm", "conv2d")
    runs_any_conv = False  # backward ones too, and those whose stride or dilation differs by axis
    knobs: tuple[str, ...] | None = ()  # None: whichever the data has
    has_stages = True
    has_heuristic = True
    extrapolates = True  # whether its models answer for a device, or a mix of dtype and layout, that they never saw
    borrows = True  # whether they answer for another arch. Not where configs stand for one arch's binaries
    # In a table of winners, what a config earns for sharing with the winner: block_m and block_n; then block_k too;
    # then its subgroups and stages too; then everything.
    partial_credit = (0.35, 0.1, 0.45, 0.1)

    def knobs_with(self, others: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(self.knobs or ()), *others]))

    def signature(self, problem: Problem) -> Signature:
        return problem.signature._replace(unaligned="")  # only Triton compiles other code for unaligned sizes

    def require(self, problem: Problem, device: Device) -> None:
        """Refuse a problem for which no config can exist."""
        if problem.op not in self.ops:
            raise InputError(f"the {self.name} kernel does not run {problem.op}")
        if not self.runs_any_conv:
            require_plain(problem, f"the {self.name} kernel")
        if not self.runs(problem.dtype, device):
            others = [dtype for dtype in dtypes.BYTES if self.runs(dtype, device)]
            raise InputError(
                f"{device} has no matrix instruction for {problem.dtype}: use one of {', '.join(others)}"
                if others
                else f"the {self.name} kernel does not run on {device}"
            )

    def runs(self, dtype: str, device: Device) -> bool:
        return bool(device.instructions(dtype))

    def checks(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        """Every hard limit."""
        yield from self.rules(signature, config, device)
        needs = self.shared_bytes(signature, config, device), self.tensor_memory_tiles(signature, config, device)
        yield from resource_checks(config, device, *needs)

    def is_legal(self, signature: Signature, config: Config, device: Device) -> bool:
        return all(check.passed for check in self.checks(signature, config, device))

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        """The kernel's own limits: legal tile and instruction shapes."""
        return iter(())

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        return (config.block_m + config.block_n) * config.block_k * element_bytes(signature)

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        """How many tiles of accumulators lie in tensor memory. With none, they are in registers."""
        return 0

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        """An estimate for the features, never a limit."""
        return accumulators_per_lane(config, device.subgroup_size) + 64

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        return Tiling(facts, tiles)

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        """A formula for a rough time, which a model calibrates."""
        return generic_estimate(facts, tiles, tiling)

    def suits(self, facts: Facts, tiles: Tiles) -> Value:
        """A formula for which configs of its space are worth a look on this problem. It is no limit."""
        return tiles.split_k > 0

    def has_matrix_instruction(self, signature: Signature, config: Config, device: Device) -> bool:
        """False for a tile that the compiler would multiply in vectors, though the device has a matrix unit."""
        return True

    def hopeless(self, facts: Facts, tiles: Tiles, rows: np.ndarray) -> np.ndarray:
        """Which of those rows cannot come near the best of them, so that a sweep only samples them.

        A config takes at least its arithmetic, L2 and memory times. The rates are an H100's, scaled to the device.
        """
        tiling = self.tiling(facts, tiles._replace(split_k=1))
        padded_macs = tiling.programs * tiling.steps * tiles.block_m * tiles.block_n * tiles.block_k
        matrix_us = 1.24 * padded_macs / facts.macs_per_us
        l2_us = 100 * matrix_us * (1 / tiles.block_m + 1 / tiles.block_n)
        least_us = np.maximum(np.maximum(matrix_us, l2_us), facts.memory_us * 3.35 / 3)[rows]
        return (least_us > 40) & (least_us > 3 * least_us.min())

    def splits_k(self, tiles: Tiles) -> Value:
        return tiles.split_k > 1

    def space(self, signature: Signature, device: Device) -> Sequence[Config]:
        """The configs that the heuristic chooses among. With none, its proposal stands alone."""
        return ()

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        raise InputError(f"the {self.name} kernel has no heuristic")

    def require_own(self, heuristic: Heuristic) -> None:
        if heuristic != "seeds":
            raise InputError(f"the {self.name} kernel takes no seed table: its one heuristic is called seeds")

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: "Candidates") -> np.ndarray:
        """The heuristic's order, lowest first: by default, the distance from its proposal."""
        return distances(candidates.points, self.propose(problem, device, heuristic))


def require_plain(problem: Problem, who: str) -> None:
    others = "the kernels iree, rocmlir and miopen do"
    if problem.direction != FORWARD:
        raise InputError(f"{who} does not run {problem.direction} convs: {others}")
    if isinstance(problem, Conv2d) and not problem.is_isotropic:
        raise InputError(f"{who} does not take a stride or dilation that differs by axis: {others}")


def tiles_table(
    kernel: Kernel, signature: Signature, device: Device, configs: Sequence[Config], knobs: tuple[str, ...]
) -> np.ndarray:
    """A row for each config, which `Tiles.from_table` names."""
    rows = [
        (
            *config.numbers,
            kernel.shared_bytes(signature, config, device),
            min(kernel.registers(signature, config, device), register_cap(device, config.num_warps)),
            *(config.knobs.get(knob, 0) for knob in knobs),
        )
        for config in configs
    ]
    return np.array(rows, float).reshape(len(rows), Tiles.columns(knobs))


class Candidates:
    """Those of the offered configs that pass the hard limits, for one signature on one device."""

    def __init__(
        self, kernel: Kernel, signature: Signature, device: Device, offered: Sequence[Config], knobs: Sequence[str] = ()
    ) -> None:
        """`knobs` are those that `tiles` is to have, beside the kernel's own."""
        self.offered = offered
        self.places = np.flatnonzero([kernel.is_legal(signature, config, device) for config in offered])
        self.configs = [offered[place] for place in self.places.tolist()]
        self.table = tiles_table(kernel, signature, device, self.configs, kernel.knobs_with(knobs))
        self.tiles = Tiles.from_table(self.table.T, kernel.knobs_with(knobs))

    @cached_property
    def points(self) -> np.ndarray:
        return as_points(self.table[:, : len(FIELDS)])


remembered_candidates = lru_cache(maxsize=256)(Candidates)


@lru_cache(maxsize=256)
def space_candidates(kernel: Kernel, signature: Signature, device: Device) -> Candidates:
    return Candidates(kernel, signature, device, kernel.space(signature, device))


def element_bytes(signature: Signature) -> int:
    return dtypes.BYTES.get(signature.dtype, 1)


# For each of FIELDS. A doubled tile side matters most and a doubled pipeline least. No two are equal, so ties are rare.
_WEIGHTS = np.array([4.1, 4.0, 1.5, 1.2, 1.0, 2.0])


def as_points(numbers: np.ndarray) -> np.ndarray:
    """Rows of `Config.numbers` as points, one a column, whose distance says how different the configs are."""
    return np.ascontiguousarray((np.log2(np.maximum(numbers, 0.5)) * _WEIGHTS).T)


def distances(points: np.ndarray, target: Config) -> np.ndarray:
    return np.abs(points - as_points(np.array([target.numbers]))).sum(axis=0)
