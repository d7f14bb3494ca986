"""One call of an autotuned kernel, which can be compiled or run with any of its configs."""

import copy
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property, partial
from typing import Any

import torch
import triton
from triton.runtime import Autotuner

from ..runtime import jit_function
from .arguments import holders_of_tensors, is_descriptor, storage_of, without_data

MOST_COMPILERS = 16  # at once. Triton's front end holds Python's lock, so more gain nothing


class Launch:
    def __init__(self, tuner: Autotuner, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.tuner, self.args, self.kwargs = tuner, args, kwargs
        self.arguments = dict(zip(tuner.arg_names, args), **kwargs)
        self.holders = list(holders_of_tensors(self.arguments.values()))
        self.jit, self.name = jit_function(tuner), tuner.base_fn.__name__

    @cached_property
    def place(self) -> torch.device:
        """Triton runs on the current GPU, and a kernel may also be given pinned memory."""
        places = [tensor.device for tensor in map(storage_of, self.holders) if tensor is not None]
        if any(place.type == "cuda" for place in places) or (not places and torch.cuda.is_available()):
            return torch.device("cuda", torch.cuda.current_device())
        return places[0] if places else torch.device("cpu")

    @property
    def may_synchronize(self) -> bool:
        is_captured = self.place.type == "cuda" and torch.cuda.is_current_stream_capturing()
        return not (is_captured or self.kwargs.get("warmup"))

    def survivors(self) -> list[triton.Config]:
        """Of the author's pruning."""
        tuner = copy.copy(self.tuner)  # Triton keeps a call's arguments on the object, where threads would meet
        tuner.nargs = dict(zip(tuner.arg_names, self.args))
        return list(tuner.prune_configs(self.kwargs))

    def prepared(self, config: triton.Config) -> tuple[list[Any], dict[str, Any]]:
        """The arguments to compile with. A config's hook sets the descriptors' tiles, so it is run on stand-ins."""
        args, kwargs = list(self.args), {**self.kwargs, **config.all_kwargs(), "warmup": True}
        if config.pre_hook is not None and any(map(is_descriptor, self.holders)):
            hooked = {name: without_data(value) for name, value in {**self.arguments, **config.all_kwargs()}.items()}
            config.pre_hook(hooked)
            args = [_with_tiles_of(hooked[name], value) for name, value in zip(self.tuner.arg_names, args)]
            kwargs |= {name: _with_tiles_of(hooked[name], kwargs[name]) for name in self.kwargs if name != "warmup"}
        return args, kwargs

    def compile(self, configs: Sequence[triton.Config]) -> dict[triton.Config, Exception]:
        """Side by side. It returns why any of them cannot run."""
        place = self.place

        def build(config: triton.Config) -> Any:
            args, kwargs = self.prepared(config)
            with torch.cuda.device(place.index if place.type == "cuda" else -1):  # each thread has its own
                return self.tuner.fn.run(*args, **kwargs)

        if len(configs) > 1 and place.type == "cuda":
            self.jit.device_caches[place.index]  # or each thread would make its own
        errors = {}
        with ThreadPoolExecutor(min(MOST_COMPILERS, os.cpu_count() or 1)) as pool:
            futures = {pool.submit(build, config): config for config in configs}
            for future in as_completed(futures):  # the first load builds a launcher, while the others still compile
                try:
                    _load(future.result())
                except Exception as error:
                    errors[futures[future]] = error
        return errors

    def trial_run(self, config: triton.Config) -> None:
        """With the hooks that Triton calls around a timed launch."""
        arguments = {**self.arguments, **config.all_kwargs()}
        if config.pre_hook is not None:
            config.pre_hook(arguments)
        self.tuner.pre_hook(arguments)
        try:
            self.tuner.fn.run(*self.args, **self.kwargs, **config.all_kwargs())
        except Exception as error:
            self.tuner.post_hook(arguments, exception=error)
            raise
        self.tuner.post_hook(arguments, exception=None)


def _load(kernel: Any) -> None:
    """Only now does Triton check the GPU's limits. Asked again, it gives a function that raises the same error."""
    if isinstance(launcher := getattr(kernel, "run", None), partial):
        launcher()


def _with_tiles_of(hooked: Any, value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_with_tiles_of, hooked, value))
    if is_descriptor(value):
        hooked.base = value.base
        return hooked
    return value
