"""A decorator to put where `triton.autotune` stood."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from math import inf, prod
from typing import Any

import torch
import triton
from triton.runtime import KernelInterface

from ..config import Config
from ..device import Device, DeviceLike, get_device
from ..errors import InputError
from ..files import PathLike
from ..formats.triton.meta import from_meta, to_meta
from ..kernels import own_kernel_name
from ..model.file import ModelLike, opened
from ..problem import Gemm, whole_number
from ..ranking import rank
from .runtime import COMPILER, REFUSALS, device_of

SPARES = 8  # further configs, in case the compiler refuses the leaders

log = logging.getLogger(__name__)


def _time_ms(launch: Callable[[], None]) -> float:
    # A tenth of autotune's time for each config: the model has already left out the slow ones.
    return triton.testing.do_bench(launch, warmup=2, rep=10, return_mode="median")


@dataclass(frozen=True)
class autotune:
    """Picks a GEMM kernel's tile, `num_warps` and `num_stages` by prediction.

        @predictor.gpu.autotune(shape=("M", "N", "K"), tile=("BLOCK_M", "BLOCK_N", "BLOCK_K"))
        @triton.jit
        def my_matmul(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr): ...

    The kernel's first two tensors are taken as A and B, and give the dtype, batch and layout.
    """

    shape: Sequence[str] = ("M", "N", "K")  # the arguments that hold the sizes
    tile: Sequence[str] = ("BLOCK_M", "BLOCK_N", "BLOCK_K")  # the meta-parameters that hold the tile
    _: KW_ONLY
    configs: Sequence[triton.Config] | None = None  # choose among these only
    knobs: Mapping[str, Sequence[int]] = field(default_factory=dict)  # further meta-parameters; the first value leads
    top_k: int = 1  # time this many and keep the fastest; 1 times nothing
    model: ModelLike | None = None  # the kernel's own; without one it borrows the shipped `triton` model
    max_configs: int | None = None  # bounds the configs, and so the compiles, for each dtype, layout and alignment
    record: PathLike | None = None  # add every timing to this dataset
    key: Sequence[str] = ()  # further arguments whose change calls for a new pick
    reset_to_zero: Sequence[str] | None = None
    restore_value: Sequence[str] | None = None
    trans_a: bool | None = None  # where the tensors' shapes and strides do not tell
    trans_b: bool | None = None
    device: DeviceLike | None = None
    do_bench: Callable[[Callable[[], None]], float] = _time_ms

    def __call__(self, fn: Any) -> "Tuned":
        return Tuned(fn, self)


class Tuned(KernelInterface):
    """A kernel under `autotune`. `cache` holds its picks, and `best_config` is the latest, as in Triton."""

    def __init__(self, fn: Any, options: autotune) -> None:
        self.fn, self.options, self.arg_names = fn, options, fn.arg_names
        while not hasattr(fn, "__name__"):  # under triton.heuristics
            fn = fn.fn
        self.__name__ = own_kernel_name(fn.__name__)
        if len(options.shape) != 3 or len(options.tile) != 3:
            raise InputError("shape and tile each name three arguments, for M, N and K")
        hooks = (*(options.reset_to_zero or ()), *(options.restore_value or ()))
        for name in (*options.shape, *options.tile, *options.knobs, *options.key, *hooks):
            if name not in self.arg_names:
                raise InputError(f"{self.__name__} has no argument {name}")
        if whole_number("top_k", options.top_k) == 1 and options.record is not None:
            raise InputError("record needs top_k above 1: with top_k=1 nothing is timed")
        if options.configs is not None and options.knobs:
            raise InputError("give configs or knobs, not both: configs hold their own knobs")
        self._model = opened(options.model)
        self._borrows = self._model is None or self._model.header.kernel == "triton"
        if self._model is not None and not self._borrows and self._model.header.kernel != self.__name__:
            raise InputError(f"the model is for the {self._model.header.kernel} kernel, not {self.__name__}")
        self._given = {from_meta(one.all_kwargs(), options.tile): one for one in options.configs or ()}
        self._key_names = (*options.shape, *options.key)
        self._operands: tuple[str, ...] = ()
        self._said: set[str] = set()
        self.cache: dict[tuple[Any, ...], tuple[triton.Config, dict[str, Any]]] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args), **kwargs)
        if not self._operands:
            self._operands = self._find_operands(named)
        a, b, out = map(named.__getitem__, self._operands)
        key = (*map(named.get, self._key_names), a.get_device(), a.dtype, b.dtype, out.dtype, a.stride(), b.stride())
        if b.dim() > 2:
            key += (b.shape,)
        if (known := self.cache.get(key)) is None:
            return self._first_run(key, self._problem(named, a, b), a.device, args, kwargs)
        self.best_config = known[0]
        return self._launch(*known, args, kwargs)

    def _find_operands(self, named: dict[str, Any]) -> tuple[str, ...]:
        names = [name for name in self.arg_names if isinstance(named.get(name), torch.Tensor)]
        if len(names) < 2:
            raise InputError(f"{self.__name__} must be given its operands as torch tensors")
        return names[0], names[1], names[1:3][-1]  # the third, usually the output, may be absent

    def _launch(self, config: triton.Config, meta: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(self.arg_names, args), **kwargs, **meta))
        return self.fn.run(*args, **kwargs, **meta)

    def _problem(self, named: dict[str, Any], a: torch.Tensor, b: torch.Tensor) -> Gemm:
        m, n, k = (named[name] or 1 for name in self.options.shape)  # an empty problem runs with any config
        trans_a, trans_b = self.options.trans_a, self.options.trans_b
        return Gemm(
            m,
            n,
            k,
            dtype=str(a.dtype),
            batch=max(1, prod(b.shape[:-2])),
            trans_a=_stored_transposed(a, m, k) if trans_a is None else trans_a,
            trans_b=_stored_transposed(b, k, n) if trans_b is None else trans_b,
        )

    def _first_run(
        self, key: tuple[Any, ...], problem: Gemm, place: torch.device, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        device = device_of(place) if self.options.device is None else get_device(self.options.device)
        order = self._ranked(problem, device)
        # Nothing can be timed inside a graph capture. The first pick runs, and the timing waits for a later call.
        deferred = self.options.top_k > 1 and place.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if self.options.top_k > 1 and not deferred:
            order = self._by_time(order, problem, device, args, kwargs)
        for config in order:
            chosen = self._to_triton(config)
            try:
                result = self._launch(chosen, chosen.all_kwargs(), args, kwargs)
            except REFUSALS as error:
                if config is order[-1]:
                    raise
                log.warning("%s: the compiler refused %s, so the next config runs: %s", self.__name__, config, error)
                continue
            self.best_config = chosen
            if not deferred:
                self.cache[key] = chosen, chosen.all_kwargs()
            return result

    def _ranked(self, problem: Gemm, device: Device) -> list[Config]:
        options = self.options
        picks = rank(
            problem,
            device,
            top=options.top_k + max(SPARES, len(self._given)),
            model=self._model,
            candidates=None if options.configs is None else self._given,
            split_k=not self._borrows,
            max_configs=options.max_configs,
        )
        if picks[0].source == "heuristic":
            self._say(f"the seed heuristic picks: {picks[0].reason}")
        elif self._borrows:
            self._say("it has no model of its own, so it borrows the triton kernel's, without split-K")
        if options.configs is not None or (picks[0].source == "model" and not self._borrows):
            return [pick.config for pick in picks]
        # These configs know nothing of the kernel's knobs: take the user's, or those that its model likes most.
        usual = {} if self._model is None else self._model.configs[0].knobs
        return [replace(pick.config, split_k=1, knobs={**usual, **self._knob_settings()[0]}) for pick in picks]

    def _knob_settings(self) -> list[dict[str, int]]:
        return [dict(zip(self.options.knobs, values)) for values in product(*self.options.knobs.values())]

    def _say(self, note: str) -> None:
        if note not in self._said and len(self._said) < 10:
            self._said.add(note)
            log.warning("%s: %s", self.__name__, note)

    def _to_triton(self, config: Config) -> triton.Config:
        if config in self._given:
            return self._given[config]
        meta = to_meta(config, self.options.tile, self.arg_names)
        launch = {name: meta.pop(name) for name in ("num_warps", "num_stages", "num_ctas", "maxnreg") if name in meta}
        return triton.Config(meta, **launch)

    def _by_time(
        self, order: list[Config], problem: Gemm, device: Device, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[Config]:
        """Time the leaders, each with every setting of the knobs. They come first, fastest first."""
        options, named = self.options, dict(zip(self.arg_names, args), **kwargs)
        zeroed = [named[name] for name in options.reset_to_zero or ()]
        saved = [(named[name], named[name].clone()) for name in options.restore_value or ()]

        def reset() -> None:
            for tensor, copy in saved:
                tensor.copy_(copy)
            for tensor in zeroed:
                tensor.zero_()

        def time_us(config: Config) -> float:
            chosen = self._to_triton(config)
            meta = chosen.all_kwargs()

            def launch() -> None:
                reset()
                self._launch(chosen, meta, args, kwargs | {"warmup": False})

            try:
                return 1000 * options.do_bench(launch)
            except REFUSALS:
                return inf

        leaders = dict.fromkeys(
            replace(config, knobs={**config.knobs, **setting})
            for config in order[: options.top_k]
            for setting in self._knob_settings()
        )
        try:
            times_us = {config: time_us(config) for config in leaders}
        finally:
            reset()
        if options.record is not None:
            from ..data.dataset import Metadata, Notes
            from ..data.storage import append_timings

            metadata = Metadata(self.__name__, COMPILER, tuner_chose=True)
            append_timings(
                options.record, metadata, [(device, problem, config, us, Notes()) for config, us in times_us.items()]
            )
        ran = sorted((config for config in times_us if times_us[config] < inf), key=times_us.__getitem__)
        return ran + order[options.top_k :] or order


def _stored_transposed(tensor: torch.Tensor, rows: int, columns: int) -> bool:
    """Whether a rows x columns operand has its rows as the contiguous dimension."""
    if tensor.dim() < 2:
        return False
    given_transposed = rows != columns and tuple(tensor.shape[-2:]) == (columns, rows)
    return given_transposed != (tensor.stride(-1) != 1 and tensor.stride(-2) == 1 and min(rows, columns) > 1)
