"""`torch.compile(model, backend="tile_predictor")`: Inductor, with the kernel of each GEMM and conv chosen by a model.

PyTorch finds `compile_graph` through an entry point. This file must load with any PyTorch, and without Triton.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._inductor import list_mode_options

from ...errors import InputError
from .options import Options

log = logging.getLogger(__name__)


def compile_graph(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are top_k, model and record, and any of Inductor's own."""
    ours, settings = Options.split(options or {})
    settings = list_mode_options(mode or "default") | settings
    try:
        return _compiler(ours, inputs)(graph, inputs, settings)
    except _Unfit as reason:
        say_once(f"compiling with plain Inductor: {reason}")
    return torch._dynamo.lookup_backend("inductor")(graph, inputs, config_patches=settings)


class _Unfit(Exception):
    """Why nothing can be chosen for a graph."""


def _compiler(options: Options, inputs: Sequence[Any]) -> Callable[..., Any]:
    places = [one.device for one in inputs if isinstance(one, torch.Tensor) and one.device.type == "cuda"]
    if not places:
        raise _Unfit("a graph has no input on a GPU")
    try:
        from . import hooks
        from .choosing import Chooser
    except (ImportError, AttributeError) as error:
        raise _Unfit(f"our hooks do not fit PyTorch {torch.__version__} ({error})") from None
    try:
        chooser = Chooser(options, places[0], say_once)
    except InputError as error:
        raise _Unfit(error) from None
    return hooks.Compiler(chooser.choose, chooser.cache_key, say_once)


@cache
def say_once(note: str) -> None:
    log.warning("tile_predictor: %s", note)


def _reset() -> None:
    """`torch.compiler.reset` asks this of a backend. It frees the memory of CUDA graphs."""
    if torch.cuda.is_initialized():
        torch._TorchCompileInductorWrapper("reduce-overhead", None, None).reset()


compile_graph.reset = _reset  # type: ignore[attr-defined]
