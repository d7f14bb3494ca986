"""What all built-in families share: a GEMM or a conv, cut into tiles, with limits, a time estimate and a heuristic."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from .. import dtypes
from ..columns import usual_problem
from ..config import FIELDS, Config
from ..device import Device
from ..errors import InputError, require_type
from ..family import Candidates, Fallback, Family, Number, Numbers, State
from ..limits import Check
from ..problem import FORWARD, MAX_SIZE, Conv2d, Problem, Signature, whole_number
from .features import config_features, logs, shape_features, signed_log
from .resources import accumulators_per_lane, register_cap, resource_checks
from .seeds.table import Heuristic
from .tiling import Estimate, Facts, Tiles, Tiling, generic_estimate

# rocMLIR PR 1577 proposed this rule. It is reported beside ours, and never applied.
FLAT_RULE = "a flat 256 accumulators (not applied)"
# For each of FIELDS. A doubled tile side matters most and a doubled pipeline least. No two are equal, so ties are rare.
_DISTANCE_WEIGHTS = np.array([4.1, 4.0, 1.5, 1.2, 1.0, 2.0])


class TiledFamily(Family[Problem]):
    ops: tuple[str, ...] = ("gemm", "conv2d")
    runs_any_conv = False  # backward ones too, and those whose stride or dilation differs by axis
    knobs: tuple[str, ...] = ()  # a config that lacks one has 0. A model's copy of the family adds those of its data
    takes_any_knob = False  # in a table of its timings
    has_stages = True
    fallback: Fallback = "heuristic"
    heuristics: Mapping[str, str] = {"seed heuristic": "seeds"}
    agreement_on = "tile_depth_warps_stages", "tile, block_k, warps and stages"
    credits = (0.35, 0.1, 0.45, 0.1)  # for each level of `agreement`

    def with_state(self, state: State) -> Self:
        if not set(state["knobs"]) - set(self.knobs):
            return self
        family = copy.copy(self)
        family.knobs = tuple(dict.fromkeys([*self.knobs, *state["knobs"]]))
        return family

    def state_of(self, problems: Sequence[Problem], configs: Sequence[Config], is_column_major: bool) -> State:
        return {"knobs": list(dict.fromkeys(knob for config in configs for knob in config.knobs))}

    def table_columns(self) -> tuple[Sequence[str], Sequence[str] | None]:
        return FIELDS[: 5 if self.has_stages else 4], None if self.takes_any_knob else self.knobs

    def problem(self, given: Any) -> Problem:
        if isinstance(given, Problem):
            return given
        require_type("problem", given, Mapping, "a Gemm or a Conv2d")
        return usual_problem(given)

    def config(self, values: Mapping[str, Any]) -> Config:
        config = values if isinstance(values, Config) and values.names is None else Config.from_dict(values)
        for name, value in config.knobs.items():
            whole_number(name, int(value) if isinstance(value, bool) else value, least=-MAX_SIZE)
        return config

    def problem_values(self, problem: Problem) -> Mapping[str, Any]:
        return problem.as_dict()

    def config_defaults(self) -> Mapping[str, Any]:
        return dict.fromkeys(FIELDS) | {"split_k": 1} | dict.fromkeys(self.knobs, 0)

    def signature(self, problem: Problem) -> Signature:
        return problem.signature._replace(unaligned="")  # only Triton compiles other code for unaligned sizes

    def as_run(self, problem: Problem, device: Device) -> Problem:
        """tf32 is only a permission to round: without an instruction for it, libraries multiply in f32."""
        return replace(problem, dtype="f32") if problem.dtype == "tf32" and not device.instructions("tf32") else problem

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

    def unapplied_checks(self, config: Config, device: Device) -> Iterator[Check]:
        accumulators = accumulators_per_lane(self.as_tile(config), device.subgroup_size)
        yield Check(FLAT_RULE, accumulators <= 256, f"{accumulators:g}", "256")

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

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        """A formula for which configs of its space are worth a look on this problem. It is no limit."""
        return tiles.split_k > 0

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

    def expected_in_a_sweep(self, problem: Problem, device: Device, candidates: Candidates) -> np.ndarray:
        facts, tiles = Facts.of(problem, device), self.tiles(candidates)
        rows = np.flatnonzero(self.suits(facts, tiles))
        return rows[~self.hopeless(facts, tiles, rows)] if len(rows) else rows

    def as_tile(self, config: Config) -> Config:
        """What stands for a config in its numbers."""
        return config

    def tiles(self, candidates: Candidates) -> Tiles:
        return Tiles.from_table(candidates.table.T, self.knobs)

    def problem_numbers(self, problem: Problem, device: Device, share_of_peak: float = 1) -> Facts:
        return Facts.of(problem, device, share_of_peak)

    def config_numbers(self, signature: Signature, device: Device, configs: Sequence[Config]) -> np.ndarray:
        """In the order of `Tiles`."""
        rows = [
            (
                *config.numbers,
                self.shared_bytes(signature, config, device),
                min(self.registers(signature, config, device), register_cap(device, config.num_warps)),
                *(config.knobs.get(knob, 0) for knob in self.knobs),
            )
            for config in map(self.as_tile, configs)
        ]
        return np.array(rows, float).reshape(len(rows), Tiles.columns(self.knobs))

    def counts_of_numbers(self) -> tuple[int, int]:
        return len(Facts._fields), Tiles.columns(self.knobs)

    def shape_features(self, problem: Numbers) -> dict[str, Number]:
        return shape_features(Facts._make(problem))

    def quantities(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        """The features of a config, before their logs are taken."""
        facts, tiles = Facts._make(problem), Tiles.from_table(config, self.knobs)
        tiling = self.tiling(facts, tiles)
        return config_features(facts, tiles, tiling, self.estimate(facts, tiles, tiling))

    def features(self, problem: Numbers, config: Numbers) -> dict[str, Number]:
        knobs = Tiles.from_table(config, self.knobs).knobs
        of_knobs = {f"log_knob:{name}": signed_log(value) for name, value in knobs.items()}
        return self.shape_features(problem) | logs(self.quantities(problem, config)) | of_knobs

    def is_worth_scoring(self, problem: Numbers, config: Numbers) -> Number:
        return self.suits(Facts._make(problem), Tiles.from_table(config, self.knobs))

    def estimated_us(self, problem: Problem, device: Device, candidates: Candidates) -> np.ndarray:
        facts, tiles = Facts.of(problem, device), self.tiles(candidates)
        return self.estimate(facts, tiles, self.tiling(facts, tiles)).time_us

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        raise InputError(f"the {self.name} kernel has no heuristic")

    def require_own(self, heuristic: Heuristic) -> None:
        if heuristic != "seeds":
            raise InputError(f"the {self.name} kernel takes no seed table: its one heuristic is called seeds")

    def heuristic_candidates(self, problem: Problem, device: Device, heuristic: Heuristic) -> Candidates:
        """With no space, its proposal stands alone."""
        signature = self.signature(problem)
        space = space_candidates(self, signature, device)
        return (
            space if space.offered else Candidates(self, signature, device, [self.propose(problem, device, heuristic)])
        )

    def costs(self, problem: Problem, device: Device, heuristic: Heuristic, candidates: Candidates) -> np.ndarray:
        """By default, the distance from its proposal."""
        return self._distances(candidates.table[:, : len(FIELDS)], self.propose(problem, device, heuristic))

    def distances(self, configs: Sequence[Config], target: Config) -> np.ndarray:
        return self._distances(np.array([self.as_tile(config).numbers for config in configs]), target)

    def _distances(self, numbers: np.ndarray, target: Config) -> np.ndarray:
        ours, theirs = (np.log2(np.maximum(one, 0.5)) for one in (numbers, np.array(self.as_tile(target).numbers)))
        return np.abs(ours * _DISTANCE_WEIGHTS - theirs * _DISTANCE_WEIGHTS).sum(axis=1)

    def agreement(self, config: Config) -> dict[str, Hashable]:
        counts = {"macro_tile": 2, "tile_and_depth": 3, "tile_depth_warps_stages": 5}
        return {**{level: config.numbers[:count] for level, count in counts.items()}, "exact": config}

    def partial_credits(self, config: Config) -> list[tuple[Hashable, float]]:
        return list(zip(self.agreement(config).values(), self.credits))


def require_plain(problem: Problem, who: str) -> None:
    others = "the kernels iree, rocmlir and miopen do"
    if problem.direction != FORWARD:
        raise InputError(f"{who} does not run {problem.direction} convs: {others}")
    if isinstance(problem, Conv2d) and not problem.is_isotropic:
        raise InputError(f"{who} does not take a stride or dilation that differs by axis: {others}")


@lru_cache(maxsize=256)
def space_candidates(family: Family, signature: Signature, device: Device) -> Candidates:
    return Candidates(family, signature, device, family.space(signature, device))


def element_bytes(signature: Signature) -> int:
    return dtypes.BYTES.get(signature.dtype, 1)
