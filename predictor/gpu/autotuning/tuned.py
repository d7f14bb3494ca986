"""A kernel under `autotune`: from a call to a launch."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import torch
import triton
from torch._guards import TracingContext
from triton.runtime import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from ...errors import InputError
from ..runtime import REFUSALS, jit_function
from .choosing import LAUNCH_OPTIONS, Call, Chooser, NotAGemm, triton_config
from .options import Arguments
from .reading import describe, sizes_of
from .timing import Timer, Trial

BEST_FEW = 6  # how many are timed where no model answers
SPARES = 32  # without a list: further configs, in case the compiler refuses the leaders
MAX_CACHED = 65_536
_PLAIN = frozenset({int, float, bool, str, type(None)})
_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})

Key = tuple[Any, ...]


class Tuned(Autotuner):
    """Stands for `stock`, Triton's own autotuner of the kernel, which holds the configs, hooks and pruning."""

    def __init__(self, stock: Autotuner, chooser: Chooser) -> None:
        self._stock, self._chooser, self._timer = stock, chooser, Timer(stock, chooser)
        self._accept, self.arg_names, self.__name__ = chooser.options.accept, stock.arg_names, chooser.name
        self.cache: dict[Key, triton.Config] = {}
        self._left_to_triton: set[Key] = set()
        # The numbers on which a pick depends. A pruning function or `shape` may read any of them.
        reads_any = bool(stock.early_config_prune or stock.perf_model) or not chooser.size_names
        watched = {*chooser.size_names, *stock.keys, *chooser.names.tile, chooser.names.split_k}
        self._watched = [(name, reads_any or name in watched) for name in self.arg_names]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    # PyTorch's compiler never calls `run`. It reads the next four attributes, and `tracing.py` says what it does then.
    perf_model = None

    @cached_property
    def early_config_prune(self) -> Callable[..., list[triton.Config]]:
        from .tracing import pruner  # which takes seconds to import

        return pruner(self._stock, self._chooser)

    @property
    def fn(self) -> Any:
        """While tracing, the pruner applies the heuristics: PyTorch 2.11 cannot combine the two."""
        return jit_function(self._stock) if TracingContext.try_get() else self._stock.fn

    @property
    def configs(self) -> list[triton.Config]:
        configs = self._stock.configs
        if TracingContext.try_get():
            _ = self.early_config_prune  # imports `tracing.py`, which must mend PyTorch before it meets the launch
            configs = list(configs)  # PyTorch 2.11 cannot meet one list twice in a graph
        if any(name in self.arg_names for name in LAUNCH_OPTIONS):  # nor add these to the configs of a pruned kernel
            configs = [triton_config(config.all_kwargs(), self.arg_names, config.pre_hook) for config in configs]
        return configs

    @configs.setter
    def configs(self, configs: list[triton.Config]) -> None:
        self._stock.configs = configs
        self.cache.clear()

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        return self._survivors(list(self.nargs.values()), kwargs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self.arg_names, args), **kwargs)
        key = self._key(arguments)
        config = self.cache.get(key)
        if config is not None and (self._accept is None or self._accept(config.all_kwargs(), arguments)):
            try:
                return self._launch(config, arguments, args, kwargs)
            except REFUSALS:  # an argument outside the key made another binary, which needs more
                pass
        return self._choose_and_run(key, arguments, args, kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles each config that may run. Without a list, those are the first pick, or the `top_k`."""
        arguments = dict(zip(self.arg_names, args), **kwargs)
        if self._stock.configs:
            configs = self._accepted(self._survivors(args, kwargs), arguments)
        else:
            proposals = self._chooser.proposals(self._read(arguments))
            configs = self._accepted(proposals, arguments, self._chooser.options.top_k or 1)
        return [self._stock.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in configs]

    def _key(self, arguments: Arguments) -> Key:
        """What a pick depends on. This is most of a repeated call's cost, so the usual types are spelled out."""
        key, tensor = [], None
        for name, is_watched in self._watched:
            value: Any = arguments.get(name)
            kind = type(value)
            if kind in _PLAIN:
                if is_watched:
                    key.append(value)
            elif kind in _TENSORS:
                tensor = value
                key.append((value.dtype, value.shape, value.stride()))
            elif kind is TensorDescriptor:
                tensor = value.base
                key.append((tensor.dtype, *value.shape, *value.strides))
            else:
                key.append(describe(value))
        return *key, tensor is None or tensor.get_device()

    def _launch(self, config: triton.Config, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.best_config, meta = config, config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook({**arguments, **meta})
        return self._stock.fn.run(*args, **kwargs, **meta)

    def _choose_and_run(self, key: Key, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        stock, chooser = self._stock, self._chooser
        if len(self.cache) + len(self._left_to_triton) >= MAX_CACHED:
            self.cache.clear()
        if not self.cache:  # clearing it is how users ask for tuning anew
            self._timer.remembered_ms.clear()
            self._left_to_triton.clear()
        if len(stock.configs) == 1 and self._accept is None:  # Triton launches a list of one as it is
            self.cache[key] = stock.configs[0]
            return self._launch(stock.configs[0], arguments, args, kwargs)
        if key in self._left_to_triton or (trial := self._trial(arguments, args, kwargs)) is None:
            self._left_to_triton.add(key)
            stock.cache = self.cache
            result, self.best_config = stock.run(*args, **kwargs), stock.best_config
            return result

        # Nothing can be timed inside a graph capture. The first pick runs, and the timing waits for a later call.
        capturing = trial.call.reading.place.type == "cuda" and torch.cuda.is_current_stream_capturing()
        deferred = trial.to_time > 1 and (capturing or kwargs.get("warmup", False))
        for config in self._timer.by_time(trial, may_launch=not deferred) if trial.to_time > 1 else trial.order:
            try:
                result = self._launch(config, arguments, args, kwargs)
            except REFUSALS as error:
                log_level = logging.INFO if stock.configs else logging.WARNING  # lists often hold such configs
                chooser.say("the compiler refused %s, so the next config runs: %s", config, error, level=log_level)
                if stock.configs and trial.to_time == 1 and chooser.learns_from(error, trial.call, config):
                    return self._choose_and_run(key, arguments, args, kwargs)
                refusal = error
                continue
            if not deferred:
                self.cache[key] = config
            return result
        raise refusal

    def _trial(self, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]) -> Trial | None:
        """None where Triton is to take over."""
        chooser = self._chooser
        try:
            call = self._read(arguments)
            count = self._count_to_time(call)
            if not self._stock.configs:
                order = self._accepted(chooser.proposals(call), arguments, count + SPARES)
                return Trial(call, args, kwargs, arguments, order, [], count)
            listed = self._accepted(self._survivors(args, kwargs), arguments)
            ranked = chooser.in_order(call, listed, arguments)
            second_opinion = chooser.second_opinion(call, ranked) if count > 1 else []
            return Trial(call, args, kwargs, arguments, ranked.configs, second_opinion, count)
        except NotAGemm as error:
            if not self._stock.configs or self._accept is not None:
                raise InputError(f"{chooser.name}: {error}") from None
            chooser.say("triton.autotune tunes it, since %s", error)
            return None

    def _read(self, arguments: Arguments) -> Call:
        described = {name: describe(arguments[name]) for name in self.arg_names if name in arguments}
        return self._chooser.read(sizes_of(arguments, self._chooser.size_names, self._chooser.options.shape), described)

    def _survivors(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[triton.Config]:
        tuner = copy.copy(self._stock)
        tuner.nargs = dict(zip(self.arg_names, args))
        if survivors := list(tuner.prune_configs(kwargs)):
            return survivors
        raise InputError(f"{self._chooser.name}: no config survives its pruning")

    def _accepted(
        self, configs: Iterable[triton.Config], arguments: Arguments, most: int | None = None
    ) -> list[triton.Config]:
        accepted = (one for one in configs if self._accept is None or self._accept(one.all_kwargs(), arguments))
        if first := list(islice(accepted, most)):
            return first
        raise InputError(
            f"{self._chooser.name}: no config suits this call: see its accept, and any tile that it passes"
        )

    def _count_to_time(self, call: Call) -> int:
        top_k = self._chooser.options.top_k
        if top_k is None:
            has_timer = call.reading.place.type == "cuda" or self._stock._do_bench is not None
            top_k = BEST_FEW if self._chooser.has_key and has_timer and not call.has_model else 1
        return top_k * len(self._chooser.settings) if top_k > 1 else 1
