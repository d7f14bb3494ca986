"""A kernel under `autotune` whose picks depend on more than Triton's key: on a GEMM's sizes, or on `accept`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import triton
from torch._guards import TracingContext
from triton.runtime import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from ...errors import InputError
from ..refusals import REFUSALS
from ..runtime import COMPILER, jit_function
from .arguments import Arguments, describe
from .as_gemm import LAUNCH_OPTIONS, AsGemm, Call, NotAGemm, triton_config
from .choosing import Choice, Ranking, choose
from .gemm_arguments import sizes_of
from .launch import Launch
from .switch import launch_with, settle, tritons_key
from .timing import median_us

if TYPE_CHECKING:
    from ...data.recording import LiveRecorder

PROPOSED = 32  # without a list: so many of the GEMM model's picks stand in for one
MAX_CACHED = 65_536
_PLAIN = frozenset({int, float, bool, str, type(None)})
_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})

Key = tuple[Any, ...]


class Tuned(Autotuner):
    """It stands for `inner`, which holds the configs, hooks and pruning, and shows PyTorch other ones."""

    def __init__(self, inner: Autotuner, gemm: AsGemm) -> None:
        self._inner, self._gemm, self._options = inner, gemm, gemm.options
        self._accept, self.arg_names, self.__name__ = gemm.options.accept, inner.arg_names, gemm.name
        self._record_to = None if gemm.options.record is None else Path(gemm.options.record).absolute()
        self._picks: dict[Key, triton.Config] = {}
        # The numbers that a pick is made for. A pruning function or `shape` may read any other too.
        sizes = {*gemm.size_names, *inner.keys, *gemm.names.tile, gemm.names.split_k}
        reads_any = bool(inner.early_config_prune or inner.perf_model) or callable(gemm.options.shape)
        self._sizes = [(name, name in sizes) for name in self.arg_names]
        self._watched = [(name, reads_any or name in sizes) for name in self.arg_names]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    @property
    def cache(self) -> dict[Key, triton.Config]:
        """By Triton's keys, the last pick of each. To empty it is to ask for picking anew."""
        return self._inner.cache

    @cache.setter
    def cache(self, cache: dict[Key, triton.Config]) -> None:
        self._inner.cache = cache

    # PyTorch's compiler never calls `run`. It reads the next four attributes, and `tracing.py` says what it does then.
    perf_model = None

    @cached_property
    def early_config_prune(self) -> Callable[..., list[triton.Config]]:
        from .tracing import pruner  # which takes seconds to import

        return pruner(self._inner, self._gemm)

    @property
    def fn(self) -> Any:
        """While tracing, the pruner applies the heuristics: PyTorch 2.11 cannot combine the two."""
        return jit_function(self._inner) if TracingContext.try_get() else self._inner.fn

    @property
    def configs(self) -> list[triton.Config]:
        configs = self._inner.configs
        if TracingContext.try_get():
            _ = self.early_config_prune  # imports `tracing.py`, which must mend PyTorch before it meets the launch
            configs = list(configs)  # PyTorch 2.11 cannot meet one list twice in a graph
        if any(name in self.arg_names for name in LAUNCH_OPTIONS):  # nor add these to the configs of a pruned kernel
            configs = [triton_config(config.all_kwargs(), self.arg_names, config.pre_hook) for config in configs]
        return configs

    @configs.setter
    def configs(self, configs: list[triton.Config]) -> None:
        self._inner.configs = configs
        self.cache.clear()

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        return Launch(self._inner, list(self.nargs.values()), kwargs).survivors()

    def run(self, *args: Any, **kwargs: Any) -> Any:
        inner, arguments = self._inner, dict(zip(self.arg_names, args), **kwargs)
        if len(inner.configs) == 1 and self._accept is None:  # Triton launches a list of one as it is
            return launch_with(inner, inner.configs[0], arguments, args, kwargs)
        if not inner.cache or len(self._picks) >= MAX_CACHED:
            self._picks.clear()
        config = self._picks.get(key := _key(arguments, self._watched))
        if config is not None and (self._accept is None or self._accept(config.all_kwargs(), arguments)):
            try:
                return launch_with(inner, config, arguments, args, kwargs)
            except REFUSALS:  # an argument outside the key made another binary, which needs more
                self._picks.clear()
        choice = self._choose(Launch(inner, args, kwargs))
        if choice.is_final:
            self._picks[key] = choice.config
        return launch_with(inner, choice.config, arguments, args, kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles each config that may run. Without a list, those are the first pick, or the `top_k`."""
        configs, _ = self._candidates(launch := Launch(self._inner, args, kwargs), self._as_gemm(launch))
        configs = configs if self._inner.configs else configs[: self._options.top_k or 1]
        return [self._inner.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in configs]

    def _choose(self, launch: Launch) -> Choice:
        options, arguments, call = self._options, launch.arguments, self._as_gemm(launch)
        configs, ranking = self._candidates(launch, call)
        top_k = options.top_k or (1 if call and call.has_its_own_model else None)
        to_time = top_k * len(self._gemm.settings) if top_k and top_k > 1 else top_k
        *sizes, gpu = _key(arguments, self._sizes)
        key = *sizes, *(sizes_of(arguments, (), options.shape) if callable(options.shape) else ())

        if config := self._picks.get(same_question := (key, gpu, *configs)):
            choice = Choice(config, is_final=True)
        else:
            choice = choose(launch, key, configs, to_time, ranking, options.device, options.record is None)
        if choice.is_final:
            self._picks[same_question] = choice.config
            if top_k == 1:  # then no hook of the autotuner's runs
                self.cache[tritons_key(self._inner, arguments)] = choice.config
            settle(self._inner, tritons_key(self._inner, arguments), choice.config, arguments)
        if call and choice.timings and options.record is not None:
            timed = [self._gemm.to_config(config, call) for config in choice.timings]
            self._recorder.add(call.device, call.reading.problem, timed, list(map(median_us, choice.timings.values())))
        return choice

    def _as_gemm(self, launch: Launch) -> Call | None:
        """None where the IR tells all that is needed."""
        if self._inner.configs and self._options.model is None and self._options.record is None:
            return None
        arguments = launch.arguments
        described = {name: describe(arguments[name]) for name in self.arg_names if name in arguments}
        try:
            return self._gemm.read(sizes_of(arguments, self._gemm.size_names, self._options.shape), described)
        except NotAGemm as error:
            if not self._inner.configs:
                raise InputError(f"{self._gemm.name}: {error}") from None
            self._gemm.say("its model and its recording are not used, since %s", error)
            return None

    def _candidates(self, launch: Launch, call: Call | None) -> tuple[list[triton.Config], Ranking | None]:
        """With their ranking, if a GEMM model makes it."""
        if self._inner.configs:
            configs = self._accepted(launch.survivors(), launch.arguments)
            if call is None or self._options.model is None:
                return configs, None
            speeds = self._gemm.log_speeds(call, configs)
        else:
            assert call is not None
            speeds = {}

            def proposals() -> Iterable[triton.Config]:
                for config, speed in self._gemm.proposals(call):
                    speeds[config] = speed
                    yield config

            most = (PROPOSED + (self._options.top_k or 0)) * len(self._gemm.settings)
            configs = self._accepted(proposals(), launch.arguments, most)
        return configs, Ranking([speeds[config] for config in configs], call.kernel.name, call.has_model)

    def _accepted(
        self, configs: Iterable[triton.Config], arguments: Arguments, most: int | None = None
    ) -> list[triton.Config]:
        accepted = (one for one in configs if self._accept is None or self._accept(one.all_kwargs(), arguments))
        if first := list(islice(accepted, most)):
            return first
        raise InputError(
            f"{self._gemm.name}: no config suits this call: see its pruning, its accept, and any tile that it passes"
        )

    @cached_property
    def _recorder(self) -> "LiveRecorder":
        from ...data.recording import LiveRecorder  # it needs pandas, which a launch does not

        return LiveRecorder(str(self._record_to), self._gemm.name, COMPILER, partial(self._gemm.say, "%s"))


def _key(arguments: Arguments, watched: Sequence[tuple[str, bool]]) -> Key:
    """The tensors' layouts, the watched numbers and the GPU. It is most of a call's cost, so usual types come first."""
    key, tensor = [], None
    for name, is_watched in watched:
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
