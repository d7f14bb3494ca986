"""Where we step into Inductor, through its private classes.

Inductor runs in its default mode, where it asks its choices handler for ATen's kernel. We answer with that, with one
template, or with a reduction. Convs and the statistics of group norms come to us from their lowerings. Whatever we
pass over is compiled exactly as it would be without us.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import torch.compiler.config
import triton
from torch._inductor.compile_fx import compile_fx, compile_fx_inner  # first, since it settles Inductor's import order

# isort: split
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.lowering import lowerings
from torch._inductor.virtualized import V

from ...config import Config
from ...families.vendor import VENDOR
from .convs import ConvLowering
from .gemms import TEMPLATES, GemmLowering
from .group_norms import lower_var_mean
from .one_row import REDUCTION
from .site import Site

Pick = tuple[str, Config]  # a site's description, and its template's config

CONVOLUTION, VAR_MEAN = torch.ops.aten.convolution.default, torch.ops.aten.var_mean.correction


@dataclass(frozen=True)
class Compiler:
    choose: Callable[[Site], Config]
    cache_key: str
    warn: Callable[[str], None]

    def __call__(self, graph: Any, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
        # Work that is fused in ahead of a template is done again for each tile, which no model of ours has seen.
        settings = {"prologue_fusion": False, **settings, "max_autotune": False, "max_autotune_gemm": False}
        with self._keyed():
            return _with_an_allocator(compile_fx(graph, inputs, inner_compile=self._inner, config_patches=settings))

    def _keyed(self) -> Any:
        """Inductor's and AOTAutograd's caches have the tag in their keys, and know nothing of a handler."""
        theirs = torch.compiler.config.cache_key_tag.partition("+tile_predictor:")[0]
        return torch.compiler.config.patch(cache_key_tag=f"{theirs}+tile_predictor:{self.cache_key}")

    def _inner(self, graph: Any, inputs: Sequence[Any], **arguments: Any) -> Any:
        """For the forward graph, and later for the backward one, which may be on another thread."""
        untouched, refused = copy.deepcopy(graph.graph), set[Pick]()
        while True:
            attempt = _Attempt(self, V.choices, refused)
            try:
                with self._keyed(), V.set_choices_handler(attempt.handler()):
                    return compile_fx_inner(graph, inputs, **arguments)
            except Exception as error:
                graph.graph = copy.deepcopy(untouched)
                if not attempt.chosen:
                    with self._keyed():
                        plain = compile_fx_inner(graph, inputs, **arguments)  # it raises if the fault is not ours
                    self.warn(_hooks_failed(error))
                    return plain
                culprits, cause = attempt.culprits(), str(error).strip().partition("\n")[0]
                self.warn(f"ATen runs {'; '.join(site for site, _ in culprits)}, since a template failed: {cause}")
                refused.update(culprits)


@dataclass(frozen=True)
class _Attempt:
    """One try at compiling a graph, and the templates that went into it."""

    compiler: Compiler
    stock: Any  # the handler that we stand in for
    refused: set[Pick]  # in the tries before
    chosen: dict[Pick, Any] = field(default_factory=dict)
    fuses: dict[Any, bool] = field(default_factory=dict)  # whether a template takes an epilogue, by what renders it
    sums: set[str] = field(default_factory=set)  # the names of our reductions' buffers

    def handler(self) -> Any:
        handler = copy.copy(self.stock)
        handler.get_template_configs, handler.can_fuse = self._get_template_configs, self._can_fuse
        handler.triton_kernel_kwargs, handler.lower_our_way = self._triton_kernel_kwargs, self._lower
        return handler

    def culprits(self) -> list[Pick]:
        """If each template compiles on its own, an epilogue is to blame, and there is no telling whose."""
        return [pick for pick, choice in self.chosen.items() if not _compiles(choice)] or list(self.chosen)

    def _get_template_configs(
        self, kernel_inputs: Any, templates: Sequence[Any], op_name: str, kwarg_overrides: Any = None
    ) -> list[Any]:
        aten = self.stock.get_template_configs(kernel_inputs, templates, op_name, kwarg_overrides)
        if op_name not in TEMPLATES or kernel_inputs.device_type != "cuda" or len(aten) != 1:
            return aten
        try:
            gemm = GemmLowering(self.stock, op_name, kernel_inputs, aten[0], templates, kwarg_overrides or {})
            choice = self._choice(
                gemm.site(), lambda one: gemm.reduction(self.sums) if one == REDUCTION else gemm.choice(one)
            )
            return [choice] if choice else aten
        except Exception as error:
            self.compiler.warn(_hooks_failed(error))
            return aten

    def _lower(self, op: Any, *arguments: Any, **keywords: Any) -> Any:
        """None leaves it to Inductor."""
        try:
            return self._lower_convolution(*arguments) if op == CONVOLUTION else lower_var_mean(*arguments, **keywords)
        except Exception as error:
            self.compiler.warn(_hooks_failed(error))
            return None

    def _lower_convolution(self, *arguments: Any) -> Any:
        conv = ConvLowering(*arguments)
        choice = conv.is_forward_2d and self._choice(conv.site, conv.choice)
        return conv.result(choice) if choice else None

    def _choice(self, site: Site, choice_of: Callable[[Config], Any]) -> Any:
        """None for ATen."""
        if (config := self.compiler.choose(site)) == VENDOR or (str(site), config) in self.refused:
            return None
        choice = self.chosen[str(site), config] = choice_of(config)
        if config != REDUCTION:
            self.fuses[choice.make_kernel_render] = site.may_fuse(config)
        return choice

    def _can_fuse(self, scheduler: Any, first: Any, second: Any, shared_bytes: int) -> bool:
        """Inductor checks apart that it is legal. But it sees no gain where an epilogue has over two dimensions."""
        render = getattr(first.get_template_node(), "make_kernel_render", None)
        reads = (read for read in second.read_writes.reads if read.name in first.get_buffer_names())
        if render in self.fuses and (of_the_template := list(reads)):
            return self.fuses[render] and not any(_transposes(second, read) for read in of_the_template)
        return self.stock.can_fuse(scheduler, first, second, shared_bytes)

    def _triton_kernel_kwargs(self, kind: Any, features: Any, tilings: Sequence[Any], kwargs: Any) -> dict[str, Any]:
        """Our blocks, for a kernel with one of our sums, unless Inductor gave it a third axis or another form."""
        kwargs = self.stock.triton_kernel_kwargs(kind, features, tilings, kwargs)
        has_a_sum = any(self.sums & set(node.get_buffer_names()) for node in features.scheduler_nodes())
        if not has_a_sum or len(tilings[0]) != 2 or kwargs.get("override_persistent_reduction"):
            return kwargs
        blocks = {"XBLOCK": REDUCTION.block_n, "R0_BLOCK": REDUCTION.block_k, "num_warps": REDUCTION.num_warps}
        as_a_loop = {"override_persistent_reduction": False, "override_cooperative_reduction": False}
        return kwargs | as_a_loop | {"fixed_config": FixedTritonConfig(blocks)}


def _with_an_allocator(compiled: Any) -> Callable[..., Any]:
    """A TMA template needs scratch memory, from an allocator that Triton keeps for each thread and asyncio task.

    Inductor 2.13 sets one only at a kernel's first launch, so a later call from elsewhere would fail.
    """

    def allocate(size_bytes: int, *_: Any) -> torch.Tensor:
        return torch.empty(size_bytes, dtype=torch.int8, device="cuda")

    @wraps(compiled)
    def call(*arguments: Any) -> Any:
        triton.set_allocator(allocate)
        return compiled(*arguments)

    return call


def _transposes(epilogue: Any, read: Any) -> bool:
    """A template would move such a tensor one element at a time, and through more shared memory than it may have."""
    adjacent = [axis for axis in getattr(read, "var_names", ()) if read.index.coeff(axis) == 1]
    alike = (
        one
        for one in epilogue.read_writes.reads_and_writes()
        if getattr(one, "size", None) == getattr(read, "size", ())
    )
    return any(one.index.coeff(axis) not in (0, 1) for one in alike for axis in adjacent)


def _route_through_the_handler(op: Any) -> None:
    """Inductor asks no handler about this op. So its one lowering does, and compiles that are not ours pass through."""
    stock = lowerings[op]

    def lower(*arguments: Any, **keywords: Any) -> Any:
        result = V.choices.lower_our_way(op, *arguments, **keywords) if hasattr(V.choices, "lower_our_way") else None
        return stock(*arguments, **keywords) if result is None else result

    lowerings[op] = lower


_route_through_the_handler(CONVOLUTION)
_route_through_the_handler(VAR_MEAN)


def _hooks_failed(error: Exception) -> str:
    return f"leaving kernels to plain Inductor: our hooks failed on PyTorch {torch.__version__} ({error!r})"


def _compiles(choice: Any) -> bool:
    try:
        choice.precompile()
    except Exception:
        return False
    return True
