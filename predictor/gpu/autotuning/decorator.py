"""A decorator to put where `triton.autotune` stood."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
from triton.runtime import Autotuner

from ...devices import DeviceLike
from ...errors import InputError, require_type
from ...files import PathLike
from ...model.file import ModelLike
from .as_gemm import NEEDS_CONSTRAINTS, AsGemm
from .options import Accept, Options, Shape
from .switch import run
from .timing import with_quantiles
from .tuned import Tuned


class Predicting(Autotuner):
    """One kernel, taken over as `enable` takes over all."""

    options: Options

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return run(self, args, kwargs, self.options.top_k, self.options.device)


def autotune(
    configs: Sequence[triton.Config] | None = None,
    key: Sequence[str] | None = None,
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., None] | None = None,
    post_hook: Callable[..., None] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    shape: Shape | None = None,
    tile: Sequence[str] | None = None,
    accept: Accept | None = None,
    knobs: Mapping[str, Sequence[int]] | None = None,
    top_k: int | None = None,
    model: ModelLike | None = None,
    max_configs: int | None = None,
    record: PathLike | None = None,
    trans_a: bool | None = None,
    trans_b: bool | None = None,
    device: DeviceLike | None = None,
) -> Callable[[Any], Autotuner]:
    """`triton.autotune`, but the configs are ranked by a model, and only the few that may win are timed.

    `configs`, `key`, `prune_configs_by`, `reset_to_zero`, `restore_value`, `pre_hook`, `post_hook`, `warmup`, `rep`,
    `use_cuda_graph` and `cache_results` are Triton's. For any kernel:

    - `do_bench`: Triton's too, but it may also be a function from a launch to milliseconds.
    - `top_k`: time just the best so many for each shape. With 1 nothing is timed, and only a config's own hook runs.
    - `accept`: `accept(meta, args)` says whether a config's values are right for a call's arguments. It is asked on
      every call, and is required without `configs`.
    - `device`: the GPU to predict for, in the place of the tensors'.

    For a GEMM:

    - `shape`: the names of the three arguments that hold M, N and K, or a function from the arguments to those sizes.
    - `tile`: the names of the three meta-parameters that hold the tile.
    - `trans_a`, `trans_b`: the layout, where the tensors' shapes and strides do not tell it.
    - `model`: a `Model` of this kernel or its path. Nothing is then timed, unless `top_k` says so.
    - `record`: the path of a dataset, to which every timing is added. It needs a `top_k` above 1.
    - `knobs`: without `configs`, further meta-parameters, each with its values. Untimed, the first of each is used. A
      `top_k` above 1 tries every combination.
    - `max_configs`: without `configs`, hold the model to so many configs, which bounds the compiles.
    """
    options = Options(shape, tile, accept, knobs or {}, top_k, model, max_configs, record, trans_a, trans_b, device)
    if configs is None and accept is None:
        raise InputError(NEEDS_CONSTRAINTS)
    configs = configs if configs is None or isinstance(configs, list) else list(configs)
    for config in configs or ():
        require_type("each of configs", config, triton.Config, "a triton.Config")
    if configs is not None and knobs:
        raise InputError("give configs or knobs, not both: configs hold their own knobs")
    if configs is None and prune_configs_by:
        raise InputError("prune_configs_by needs configs to prune: without a list, state the constraints in accept")

    def decorate(fn: Any) -> Autotuner:
        inner = Predicting(
            fn,
            fn.arg_names,
            configs,
            key or [],
            reset_to_zero,
            restore_value,
            pre_hook=pre_hook,
            post_hook=post_hook,
            prune_configs_by=prune_configs_by,
            warmup=warmup,
            rep=rep,
            use_cuda_graph=use_cuda_graph,
            do_bench=do_bench and with_quantiles(do_bench),
            cache_results=cache_results,
        )
        inner.options = options
        if configs is None:
            inner.configs = []  # in place of Triton's one default config
        gemm = AsGemm(inner, options, has_key=key is not None)
        if gemm.why_not and configs is None:
            raise InputError(f"{gemm.name}: {gemm.why_not}")
        if gemm.why_not and (model is not None or record is not None):
            gemm.say("its model and its recording are not used, since %s", gemm.why_not)
        has_no_choice = [config.kwargs for config in inner.configs] == [{}]
        return inner if (gemm.why_not or has_no_choice) and accept is None else Tuned(inner, gemm)

    return decorate
