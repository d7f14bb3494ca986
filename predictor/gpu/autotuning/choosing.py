"""Putting a user's configs, or ours, in order for one call of their kernel."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import triton
from triton.runtime import Autotuner
from triton.runtime.errors import OutOfResources

from ...config import Config
from ...device import Device
from ...devices import get_device
from ...errors import InputError
from ...families import own_kernel_name
from ...families.ours import OURS
from ...families.tiled import TiledFamily
from ...families.tma import Tma, obstacle
from ...families.triton import Triton
from ...family import Candidates, remembered_candidates
from ...formats.triton.meta import Names, find_split_k, find_tile, from_meta, to_meta
from ...model.file import opened
from ...problem import Gemm, Signature, ceil_div
from ...ranking import choose_model, make_query, rank
from ..runtime import device_of
from .options import Arguments, Meta, Options
from .reading import Reading, find_sizes, read_gemm

ALL = 100_000  # as a number of picks
# Our formula for shared memory is for our kernel, and a user's may need less. So a config of theirs is ranked unless
# the formula says this many times the device's limit, until a refusal tells us better. Those past it are tried last.
SHARED_MEMORY_SLACK = 2
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
NEEDS_CONSTRAINTS = (
    "autotune cannot tell for which tiles a kernel is right. Pass its list as configs=, or its constraints as accept=. "
    "For a kernel that is right for any tile, that is accept=lambda meta, args: True"
)

Pairs = list[tuple[triton.Config, Config]]  # each of a user's configs, and the same in our terms

log = logging.getLogger(__name__)


class NotAGemm(InputError):
    """The kernel, or one call of it, cannot be read as a GEMM. With a list, Triton's autotuner takes over."""


class Call(NamedTuple):
    reading: Reading
    device: Device
    kernel: TiledFamily  # whose limits and estimate apply: one like our classic kernel, or the one it borrows from
    has_model: bool  # of this arch, and for this problem
    fixed: Meta  # the sides of the tile, or the split, that the call itself sets

    @property
    def signature(self) -> Signature:
        return self.kernel.signature(self.reading.problem)


class Ranked(NamedTuple):
    """A user's list, for one call."""

    pairs: Pairs  # best first
    candidates: Candidates
    device: Device  # as it looks to this kernel

    @property
    def configs(self) -> list[triton.Config]:
        return [config for config, _ in self.pairs]


class Chooser:
    def __init__(self, stock: Autotuner, options: Options, has_key: bool) -> None:
        self._stock, self.options, self.has_key, self._said = stock, options, has_key, set[str]()
        self.name, arg_names = own_kernel_name(stock.base_fn.__name__), stock.arg_names
        if [config.kwargs for config in stock.configs] == [{}]:
            raise NotAGemm("its list gives nothing to choose from")
        size_names = () if callable(options.shape) else options.shape or find_sizes(arg_names)
        tile = options.tile or find_tile({name for config in stock.configs for name in config.kwargs}, arg_names)
        for name in (*(size_names or ()), *(tile or ()), *options.knobs):
            if name not in arg_names:
                raise InputError(f"{self.name} has no argument {name}")
        if tile is None:
            raise NotAGemm("it has no tile named like BLOCK_M, BLOCK_N and BLOCK_K. If it is a GEMM, name it in tile=")
        if size_names is None:
            raise NotAGemm(
                "it has no sizes named like M, N and K. If it is a GEMM, pass shape=, as names or a function"
            )
        self.size_names = tuple(size_names)

        self._model = opened(options.model)
        owner = "triton" if self._model is None else self._model.header.kernel
        self._borrows = owner in OURS
        self._kernel = OURS[owner] if self._borrows else Triton(owner)
        self._makes_descriptors = "make_tensor_descriptor(" in inspect.getsource(stock.base_fn)
        if self._kernel.name not in (*OURS, self.name):
            raise InputError(f"the model is for the {self._kernel.name} kernel, not {self.name}")
        knobs = {
            *options.knobs,
            *(knob for config in (self._model.configs if self._model else ()) for knob in config.knobs),
        }
        self.names = Names(tuple(tile), find_split_k([name for name in arg_names if name not in knobs]))
        self.settings = [dict(zip(options.knobs, values)) for values in product(*options.knobs.values())]
        self._picks = lru_cache(maxsize=256)(self._rank)
        self._slacks: dict[Signature, float] = defaultdict(lambda: SHARED_MEMORY_SLACK)

    def say(self, note: str, *details: object, level: int = logging.WARNING) -> None:
        """Each note once, with the `details` of its first time in the place of `%s`."""
        if note not in self._said:
            self._said.add(note)
            log.log(level, "%s: " + note, self.name, *details)

    def read(self, sizes: Sequence[Any], described: Arguments) -> Call:
        options = self.options
        # Only what was written for Triton may turn out to be no GEMM. Any other form says that it is one.
        as_for_triton = self.has_key and self._stock.configs
        insist = not as_for_triton or any((options.shape, options.tile, options.accept, options.model, options.record))
        named_device = None if options.device is None else get_device(options.device)
        try:
            reading = read_gemm(sizes, described, options.trans_a, options.trans_b, insist)
            problem, device = reading.problem, named_device or device_of(reading.place)
            kernel = OURS[Tma.name] if self._is_like_our_tma_kernel(reading, device) else self._kernel
            kernel.require(problem, device)
            found, _ = choose_model(make_query(problem, device, kernel.name, self._model))
        except InputError as error:
            raise NotAGemm(str(error)) from None
        fixed = {name: described[name] for name in (*self.names.tile, self.names.split_k) if name and name in described}
        # Another arch's timings, or other kernels' winners, are no ground to leave a kernel untimed.
        header = found and found.model.header
        has_model = bool(header and header.arch == device.arch and not (self._borrows and header.winners_only))
        return Call(reading, device, kernel, has_model, fixed)

    def _is_like_our_tma_kernel(self, reading: Reading, device: Device) -> bool:
        """And that kernel has a model to lend. If not, the classic kernel's is still better than a heuristic."""
        problem = reading.problem
        if self._model is not None or not (reading.has_descriptors or self._makes_descriptors) or obstacle(problem):
            return False
        return (
            device.has_tma
            and OURS[Tma.name].runs(problem.dtype, device)
            and choose_model(make_query(problem, device, Tma.name, None))[0] is not None
        )

    def to_config(self, config: triton.Config, call: Call) -> Config:
        try:
            return from_meta({**call.fixed, **config.all_kwargs()}, self.names)
        except InputError as error:
            raise NotAGemm(str(error)) from None

    def within_limits(self, call: Call, config: triton.Config) -> bool:
        return call.kernel.is_legal(call.signature, self.to_config(config, call), call.device)

    def in_order(self, call: Call, configs: Sequence[triton.Config], arguments: Arguments) -> Ranked:
        """All of them, best first. Those that fail our limits come last, since the compiler may yet take them."""
        problem, pairs = call.reading.problem, [(config, self.to_config(config, call)) for config in configs]
        device = replace(call.device, shared_bytes=int(self._slacks[call.signature] * call.device.shared_bytes))
        if self._borrows and _is_persistent(call, pairs, arguments):
            if call.kernel.name == Tma.name:
                pairs = [(config, _as_persistent(call, ours)) for config, ours in pairs]
            else:  # the classic kernel has no such knob
                device = replace(device, max_waves_per_simd=1)  # so that no second program hides the first one's waits
        candidates = remembered_candidates(call.kernel, call.signature, device, tuple(ours for _, ours in pairs))
        picks = self._picks(problem, device, call.kernel, tuple(candidates.configs)) if candidates.configs else []
        return Ranked(_by_cost(pairs, {config: place for place, config in enumerate(picks)}), candidates, device)

    def learns_from(self, refusal: Exception, call: Call, config: triton.Config) -> bool:
        """Whether a refusal shows that the kernel needs more shared memory than we allowed for. It spares compiles."""
        if not isinstance(refusal, OutOfResources) or refusal.name != "shared memory":
            return False
        signature = call.signature
        ours = call.kernel.shared_bytes(signature, self.to_config(config, call), call.device)
        slack = self._slacks[signature]
        self._slacks[signature] = min(slack, max(1, ours / refusal.required))
        return self._slacks[signature] < slack

    def second_opinion(self, call: Call, ranked: Ranked) -> list[triton.Config]:
        """By the bare time estimate. It knows none of our kernel's quirks, so it errs elsewhere than a borrowed model.

        A kernel with a model of its own needs none, and gets an empty list.
        """
        if call.has_model and not self._borrows:
            return []
        times_us = call.kernel.estimated_us(call.reading.problem, ranked.device, ranked.candidates)
        return [config for config, _ in _by_cost(ranked.pairs, dict(zip(ranked.candidates.configs, times_us)))]

    def proposals(self, call: Call) -> Iterator[triton.Config]:
        """For a kernel without a list: every config within the limits, best first, with each setting of its knobs."""
        if self.options.accept is None:  # its list was emptied after it was decorated
            raise InputError(f"{self.name}: {NEEDS_CONSTRAINTS}")
        for pick in self._picks(call.reading.problem, call.device, call.kernel, None):
            if any(call.fixed.get(name, side) != side for name, side in zip(self.names.tile, pick.tile)):
                continue
            if self._borrows and any(pick.knobs.values()):  # a pipeline of ours, which the user's kernel lacks
                continue
            if call.has_model and not self._borrows:
                variants = [pick, *(replace(pick, knobs={**pick.knobs, **one}) for one in self.settings)]
            else:  # the pick knows nothing of the knobs: take the user's, or those that the kernel's model likes most
                usual = self._model.configs[0].knobs if self._model and not self._borrows else {}
                variants = [replace(pick, knobs={**usual, **one}) for one in self.settings]
            for variant in dict.fromkeys(variants):
                meta = to_meta(variant, self.names)
                yield triton_config({name: value for name, value in meta.items() if name not in call.fixed})

    def _rank(
        self, problem: Gemm, device: Device, kernel: TiledFamily, listed: tuple[Config, ...] | None
    ) -> list[Config]:
        # Without a list, only its own model knows that a kernel may split K: it may need its output zeroed first.
        splits = not self._borrows and self.names.split_k is not None
        ranked = partial(rank, problem, device, top=ALL, kernel=kernel.name, model=self._model)
        try:
            picks = ranked(candidates=listed, split_k=splits, max_configs=self.options.max_configs)
        except InputError as error:
            if not listed:
                raise
            self.say("its list stays in its order: %s", error)  # as where its own model knows none of the configs
            return []
        if picks[0].source == "heuristic":
            self.say("the fallback ranks its configs: %s", picks[0].reason)
            return [pick.config for pick in picks if listed or pick.config.split_k == 1]
        if self._borrows:
            without = "" if listed else ", without split-K"
            note = f"it has no model of its own, so it borrows the {kernel.name} kernel's%s"
            self.say(note, without, level=logging.INFO)
        return [pick.config for pick in picks]


def _is_persistent(call: Call, pairs: Pairs, arguments: Arguments) -> bool:
    """Whether the kernel launches at most a program for each unit, even where it has more tiles."""
    config, ours = min(pairs, key=lambda pair: pair[1].block_m * pair[1].block_n)
    if (grid := arguments.get("grid")) is None or not _has_more_tiles_than_units(call, ours):
        return False
    with suppress(Exception):  # the grid may read what only a hook or a heuristic sets
        return prod(grid({**arguments, **config.all_kwargs()}) if callable(grid) else grid) <= call.device.units
    return False


def _as_persistent(call: Call, config: Config) -> Config:
    """With a unit for each tile, there is nothing to persist for."""
    return replace(config, knobs={**config.knobs, "persistent": int(_has_more_tiles_than_units(call, config))})


def _has_more_tiles_than_units(call: Call, config: Config) -> bool:
    _, m, n, _ = call.reading.problem.bmnk
    return ceil_div(m, config.block_m) * ceil_div(n, config.block_n) > call.device.units


def _by_cost(pairs: Pairs, costs: dict[Config, Any]) -> Pairs:
    return sorted(pairs, key=lambda pair: costs.get(pair[1], inf))


def triton_config(meta: Meta, arg_names: Sequence[str] = (), pre_hook: Any = None) -> triton.Config:
    """With `arg_names`, for PyTorch: it gives `num_stages` and its like to a kernel only from `kwargs`."""
    kwargs = {name: value for name, value in meta.items() if name not in LAUNCH_OPTIONS or name in arg_names}
    return triton.Config(kwargs, pre_hook=pre_hook, **{name: meta[name] for name in LAUNCH_OPTIONS if name in meta})
