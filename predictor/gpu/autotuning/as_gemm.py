"""A decorated kernel as a GEMM, for what its IR cannot do: propose configs, use its own model, and rank in a trace."""

import inspect
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import triton
from triton.runtime import Autotuner

from ...config import Config
from ...device import Device
from ...devices import get_device
from ...errors import InputError
from ...families import own_kernel_name
from ...families.ours import OURS
from ...families.tiled import TiledFamily
from ...families.tma import Tma, obstacle
from ...families.triton import Triton
from ...family import remembered_candidates
from ...formats.triton.meta import Names, find_split_k, find_tile, from_meta, to_meta
from ...model.file import opened
from ...problem import Gemm, Signature
from ...ranking import choose_model, make_query, rank
from ..runtime import device_of
from .arguments import Arguments
from .gemm_arguments import GemmReading, find_sizes, read_gemm
from .options import Meta, Options

ALL = 100_000  # as a number of picks
# Our formula for shared memory is for our kernel, and a user's may need less. So a config of theirs is ranked unless
# the formula says this many times the device's limit. Those past it are tried last.
SHARED_MEMORY_SLACK = 2
STEP = 0.01  # in log speed, from each config to the next, where a ranking has only an order
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
NEEDS_CONSTRAINTS = (
    "autotune cannot tell for which tiles a kernel is right. Pass its list as configs=, or its constraints as accept=. "
    "For a kernel that is right for any tile, that is accept=lambda meta, args: True"
)

log = logging.getLogger(__name__)


class NotAGemm(InputError):
    """The kernel, or one call of it, cannot be read as a GEMM. With a list, it need not be."""


class Call(NamedTuple):
    reading: GemmReading
    device: Device
    kernel: TiledFamily  # whose limits and estimate apply: one like our classic kernel, or the one it borrows from
    has_model: bool  # of this arch, and for this problem
    has_its_own_model: bool
    fixed: Meta  # the sides of the tile, or the split, that the call itself sets

    @property
    def signature(self) -> Signature:
        return self.kernel.signature(self.reading.problem)


class AsGemm:
    def __init__(self, tuner: Autotuner, options: Options, has_key: bool) -> None:
        self._tuner, self.options, self._has_key, self._said = tuner, options, has_key, set[str]()
        self.name, arg_names = own_kernel_name(tuner.base_fn.__name__), tuner.arg_names
        size_names = () if callable(options.shape) else options.shape or find_sizes(arg_names)
        tile = options.tile or find_tile({name for config in tuner.configs for name in config.kwargs}, arg_names)
        for name in (*(size_names or ()), *(tile or ()), *options.knobs):
            if name not in arg_names:
                raise InputError(f"{self.name} has no argument {name}")
        self.why_not: str | None = None  # it is no GEMM by its names
        if tile is None:
            self.why_not = "it has no tile named like BLOCK_M, BLOCK_N and BLOCK_K. If it is a GEMM, name it in tile="
        elif size_names is None:
            self.why_not = "it has no sizes named like M, N and K. If it is a GEMM, pass shape=, as names or a function"
        self.size_names = tuple(size_names or ())

        self._model = opened(options.model)
        owner = "triton" if self._model is None else self._model.header.kernel
        self._borrows = owner in OURS
        self._kernel = OURS[owner] if self._borrows else Triton(owner)
        self._makes_descriptors = "make_tensor_descriptor(" in inspect.getsource(tuner.base_fn)
        if self._kernel.name not in (*OURS, self.name):
            raise InputError(f"the model is for the {self._kernel.name} kernel, not {self.name}")
        knobs = {
            *options.knobs,
            *(knob for config in (self._model.configs if self._model else ()) for knob in config.knobs),
        }
        self.names = Names(tuple(tile or ()), find_split_k([name for name in arg_names if name not in knobs]))
        self.settings = [dict(zip(options.knobs, values)) for values in product(*options.knobs.values())]
        self._picks = lru_cache(maxsize=256)(self._rank)

    def say(self, note: str, *details: object, level: int = logging.WARNING) -> None:
        """Each note once, with the `details` of its first time in the place of `%s`."""
        if note not in self._said:
            self._said.add(note)
            log.log(level, "%s: " + note, self.name, *details)

    def read(self, sizes: Sequence[Any], described: Arguments) -> Call:
        if self.why_not:
            raise NotAGemm(self.why_not)
        options = self.options
        # Only what was written for Triton may turn out to be no GEMM. Any other form says that it is one.
        as_for_triton = self._has_key and self._tuner.configs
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
        return Call(reading, device, kernel, has_model, has_model and not self._borrows, fixed)

    def _is_like_our_tma_kernel(self, reading: GemmReading, device: Device) -> bool:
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

    def log_speeds(self, call: Call, configs: Sequence[triton.Config]) -> dict[triton.Config, float]:
        """Those that fail our limits get a low one, since the compiler may yet take them."""
        ours = [self.to_config(config, call) for config in configs]
        device = replace(call.device, shared_bytes=SHARED_MEMORY_SLACK * call.device.shared_bytes)
        legal = remembered_candidates(call.kernel, call.signature, device, tuple(ours)).configs
        speeds = self._picks(call.reading.problem, device, call.kernel, tuple(legal)) if legal else {}
        unranked = min(speeds.values(), default=0) - STEP
        return {config: speeds.get(one, unranked) for config, one in zip(configs, ours)}

    def proposals(self, call: Call) -> Iterator[tuple[triton.Config, float]]:
        """For a kernel without a list: each config within the limits and its log speed, best first."""
        if self.options.accept is None:  # its list was emptied after it was decorated
            raise InputError(f"{self.name}: {NEEDS_CONSTRAINTS}")
        for pick, speed in self._picks(call.reading.problem, call.device, call.kernel, None).items():
            if any(call.fixed.get(name, side) != side for name, side in zip(self.names.tile, pick.tile)):
                continue
            if self._borrows and any(pick.knobs.values()):  # a pipeline of ours, which the user's kernel lacks
                continue
            if call.has_its_own_model:
                variants = [pick, *(replace(pick, knobs={**pick.knobs, **one}) for one in self.settings)]
            else:  # the pick knows nothing of the knobs: take the user's, or those that the kernel's model likes most
                usual = self._model.configs[0].knobs if self._model and not self._borrows else {}
                variants = [replace(pick, knobs={**usual, **one}) for one in self.settings]
            for variant in dict.fromkeys(variants):
                meta = to_meta(variant, self.names)
                yield triton_config({name: value for name, value in meta.items() if name not in call.fixed}), speed

    def _rank(
        self, problem: Gemm, device: Device, kernel: TiledFamily, listed: tuple[Config, ...] | None
    ) -> dict[Config, float]:
        # Without a list, only its own model knows that a kernel may split K: it may need its output zeroed first.
        splits = not self._borrows and self.names.split_k is not None
        ranked = partial(rank, problem, device, top=ALL, kernel=kernel.name, model=self._model)
        try:
            picks = ranked(candidates=listed, split_k=splits, max_configs=self.options.max_configs)
        except InputError as error:
            if not listed:
                raise
            self.say("its list stays in its order: %s", error)  # as where its own model knows none of the configs
            return {}
        if picks[0].source == "heuristic":
            self.say("the fallback ranks its configs: %s", picks[0].reason)
            picks = [pick for pick in picks if listed or pick.config.split_k == 1]
        elif self._borrows:
            without = "" if listed else ", without split-K"
            note = f"it has no model of its own, so it borrows the {kernel.name} kernel's%s"
            self.say(note, without, level=logging.INFO)
        return {
            pick.config: -STEP * place if pick.efficiency is None else math.log(max(pick.efficiency, 1e-9))
            for place, pick in enumerate(picks)
        }


def triton_config(meta: Meta, arg_names: Sequence[str] = (), pre_hook: Any = None) -> triton.Config:
    """With `arg_names`, for PyTorch: it gives `num_stages` and its like to a kernel only from `kwargs`."""
    kwargs = {name: value for name, value in meta.items() if name not in LAUNCH_OPTIONS or name in arg_names}
    return triton.Config(kwargs, pre_hook=pre_hook, **{name: meta[name] for name in LAUNCH_OPTIONS if name in meta})
