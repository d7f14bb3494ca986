"""A kernel under `autotune`, as `torch.compile` and `wrap_triton` see it.

PyTorch never calls such a kernel's `run`. It traces its pruning function and launches what is left, so the pick is made
there. What the user wrote is traced too, which makes PyTorch guard whatever that reads. Our ranking cannot be traced:
it runs in functions whose results PyTorch takes as constants, and which are given plain values only.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch._dynamo.variables.functions import DynamoTritonHOPifier
from torch._higher_order_ops.triton_kernel_wrap import TritonHOPifier
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar, has_static_value
from triton.runtime import Autotuner
from triton.runtime.autotuner import Heuristics

from ...errors import InputError
from ..refusals import REFUSALS
from ..runtime import jit_function
from .arguments import Arguments, Operand
from .as_gemm import AsGemm, NotAGemm, triton_config
from .autograd_cache import keep_out_of_autograd_cache
from .gemm_arguments import sizes_of
from .hints import hinted
from .options import Meta

# A dynamic M gets a graph for each range: its upper bound, and the M that is predicted for. With a first graph for a
# static M and one for M = 1, these stay under the eight graphs that PyTorch allows a function.
M_RANGES = ((32, 32), (256, 128), (1024, 512))
LARGE_M = 4096

Items = tuple[tuple[str, Any], ...]  # a mapping, as a constant


def pruner(tuner: Autotuner, gemm: AsGemm) -> Callable[..., list[triton.Config]]:
    """A closure, since PyTorch cannot trace a method of the kernel."""
    options, size_names, arg_names = gemm.options, gemm.size_names, tuple(tuner.arg_names)
    accept, shape = options.accept, options.shape
    early_prune, perf_model, perf_top_k = tuner.early_config_prune, tuner.perf_model, tuner.configs_top_k
    heuristics = _heuristics_below(tuner)
    # PyTorch times several survivors on live data, and forgets `reset_to_zero` and `restore_value` of a pruned kernel.
    may_time = not (tuner.reset_to_zero or tuner.restore_value)
    # PyTorch guards a config by where it found it, so one that we make needs a lasting home.
    made, names = SimpleNamespace(), dict[Items, str]()

    @lru_cache(maxsize=8)
    def ranked(sizes: Any, m: Any, described: Items, listed: tuple[Items, ...]) -> tuple[list[triton.Config], int]:
        """With how many of them to leave to PyTorch."""
        configs = [triton_config(dict(items)) for items in listed]
        try:
            call = gemm.read(sizes, dict(described))
            call = call._replace(reading=call.reading._replace(problem=replace(call.reading.problem, m=m or 1)))
            if not listed:
                return [config for config, _ in gemm.proposals(call)], options.top_k or 1
            speeds = gemm.log_speeds(call, configs)  # not by the IR, since PyTorch shows a pruner no grid
            order = sorted(configs, key=lambda config: -speeds[config])
            if call.reading.place.type != "cuda":  # no compiler to ask
                order.sort(key=lambda config: not gemm.within_limits(call, config))
            return order, options.top_k or 1
        except NotAGemm as error:
            if not listed:
                raise InputError(f"{gemm.name}: {error}") from None
            gemm.say("PyTorch tunes it, since %s", error)
            return configs, len(configs)

    @torch.compiler.assume_constant_result
    def has_list() -> bool:
        return bool(tuner.configs)

    @torch.compiler.assume_constant_result
    def counts(call: Any) -> tuple[int, int]:
        order, wanted = ranked(*call)
        return len(order), wanted if may_time else 1

    @torch.compiler.assume_constant_result
    def meta_at(call: Any, place: int) -> Items:
        return tuple(ranked(*call)[0][place].all_kwargs().items())

    @torch.compiler.assume_constant_result
    def name_if_it_compiles(described: Items, meta: Items) -> str:
        """Of the config in `made`, or nothing."""
        if not _compiles(jit_function(tuner), dict(described), dict(meta)):
            return ""
        name = names.setdefault(meta, f"config_{len(names)}")
        vars(made).setdefault(name, triton_config(dict(meta), arg_names))
        return name

    def prune(configs: list[triton.Config], named_args: Arguments, **kwargs: Any) -> list[triton.Config]:
        if not torch.compiler.is_dynamo_compiling():
            keep_out_of_autograd_cache()
        arguments = {**named_args, **kwargs}
        listed: tuple[Items, ...] = ()
        if has_list():
            if len(configs) > 1:  # Triton launches a list of one as it is
                prune_as_triton = TritonHOPifier.do_prune_configs
                configs = prune_as_triton(None, early_prune, perf_model, perf_top_k, configs, named_args, kwargs)
            if not configs:
                raise InputError("no config survives the kernel's pruning")
            listed = tuple(_exact(config.all_kwargs()) for config in configs)
        sizes = sizes_of(arguments, size_names, shape)
        described = tuple((name, hinted(arguments[name])) for name in arg_names if name in arguments)
        call = (hinted(sizes), _m_to_predict_for(sizes[0]) if sizes else 1, described, listed)

        available, wanted = counts(call)
        chosen: list[triton.Config] = []
        for place in range(available):
            meta = dict(meta_at(call, place))
            if accept is None or accept(meta, arguments):
                for name, heuristic in heuristics:
                    meta[name] = heuristic({**arguments, **meta})
                if made_name := name_if_it_compiles(described, _exact(meta)):
                    chosen.append(getattr(made, made_name))
            if len(chosen) == wanted:
                break
        if not chosen:
            raise InputError("no config suits this call: the kernel's accept or the compiler turns down each")
        return chosen

    return prune


def _heuristics_below(tuner: Autotuner) -> tuple[tuple[str, Callable[[Arguments], Any]], ...]:
    found, layer = [], tuner.fn
    while isinstance(layer, Heuristics):
        found += layer.values.items()
        layer = layer.fn
    return tuple(found)


def _m_to_predict_for(m: Any) -> Any:
    if not isinstance(m, int | torch.SymInt) or has_static_value(m):
        return hinted(m)
    for bound, typical in M_RANGES:
        if guard_or_false(m <= bound):
            return typical
    return LARGE_M


def _exact(meta: Meta) -> Items:
    """The graph is held to these values."""
    numbers = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
    return tuple((name, guard_scalar(value) if isinstance(value, numbers) else value) for name, value in meta.items())


def _compiles(kernel: Any, described: Arguments, meta: Meta) -> bool:
    """A graph has no second config to fall back on, so the compiler is asked now."""
    operands = {name: value for name, value in described.items() if isinstance(value, Operand)}
    if {operand.place.type for operand in operands.values()} != {"cuda"}:
        return True
    mocked = {**described, **{name: operand.dtype for name, operand in operands.items()}}
    args = [triton.MockTensor.wrap_dtype(value) for value in mocked.values()]
    try:
        kernel.warmup(grid=(1,), **dict(zip(mocked, args)), **meta)._init_handles()
    except REFUSALS:
        return False
    return True


def _call_run(self: Any, variable: Any, args: Any, kwargs: dict[str, Any], tx: Any) -> Any:
    """`kernel.run(grid=grid)`, which `triton.heuristics` calls from above, as `kernel[grid]()`."""
    if getattr(variable.kernel, "early_config_prune", None) is None or "grid" not in kwargs:
        return TritonHOPifier.call_run(self, variable, args, kwargs, tx)
    kwargs.pop("warmup", None)
    return self.call_triton_kernel(self.call_getitem(variable, [kwargs.pop("grid")]), args, kwargs, tx)


# PyTorch 2.11 forgets there where a kernel came from, and then fails on any that has a pruning function.
if not hasattr(TritonHOPifier, "recreate_variable"):
    DynamoTritonHOPifier.call_run = _call_run
