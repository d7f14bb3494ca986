"""A decorator to put where `triton.autotune` stood."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton

from ...devices import DeviceLike
from ...errors import InputError, require_type
from ...files import PathLike
from ...model.file import ModelLike
from .choosing import NEEDS_CONSTRAINTS, Chooser, NotAGemm
from .options import Accept, Options, Shape
from .timing import with_quantiles
from .tuned import Tuned

log = logging.getLogger(__name__)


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
) -> Callable[[Any], triton.runtime.Autotuner]:
    """`triton.autotune`, but a GEMM kernel's config is predicted and not searched for.

        @predictor.gpu.autotune(configs=[...], key=["M", "N", "K"])
        @triton.jit
        def my_matmul(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr): ...

    The arguments before the star are Triton's. `Options` describes the others, and docs/own-kernel.md all of it.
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
    as_triton = triton.autotune(
        configs,
        key or [],
        prune_configs_by,
        reset_to_zero,
        restore_value,
        pre_hook,
        post_hook,
        warmup,
        rep,
        use_cuda_graph,
        do_bench and with_quantiles(do_bench),
        cache_results,
    )

    def decorate(fn: Any) -> triton.runtime.Autotuner:
        stock = as_triton(fn)
        if configs is None:
            stock.configs = []  # in place of Triton's one default config
        try:
            return Tuned(stock, Chooser(stock, options, has_key=key is not None))
        except NotAGemm as error:
            if accept is not None:
                raise InputError(f"{stock.base_fn.__name__}: {error}") from None
            log.warning("%s: triton.autotune tunes it, since %s", stock.base_fn.__name__, error)
            return stock

    return decorate
