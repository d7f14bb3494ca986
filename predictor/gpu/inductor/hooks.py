"""Every use of Inductor's private classes. It is tested on PyTorch 2.11 and 2.13.

Inductor runs in its default mode, where it asks its choices handler for ATen's kernel. We answer with that, with one
template, or with a reduction. So a GEMM that is left to ATen is compiled exactly as it would be without us.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from types import SimpleNamespace
from typing import Any

import torch.compiler.config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner  # first, since it settles Inductor's import order

# isort: split
from torch._inductor import config as inductor_config
from torch._inductor import lowering
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.ir import TensorBox
from torch._inductor.kernel import bmm, mm
from torch._inductor.kernel_inputs import MMKernelInputs
from torch._inductor.kernel_template_choice import DictKernelTemplateParams
from torch._inductor.select_algorithm import get_algorithm_selector_cache, realize_inputs
from torch._inductor.utils import can_use_tma, use_triton_template
from torch._inductor.virtualized import V

from ...config import Config
from ...families.tma import ROW_BYTES
from ...families.vendor import VENDOR
from ...problem import MAX_SIZE
from ..autotuning.timing import in_turns
from .epilogues import may_fuse
from .one_row import REDUCTION
from .site import Site, Size

# For each op: its classic template, and its persistent TMA template.
TEMPLATES = {
    **dict.fromkeys(("mm", "addmm"), (mm.mm_template, mm.persistent_tma_mm_template)),
    **dict.fromkeys(("bmm", "baddbmm"), (bmm.bmm_template, None)),
    "scaled_mm": (mm.mm_template, mm.scaled_mm_device_tma_epilogue_scaling_template),
}
# With ATen among the backends, a template would leave its inputs' strides open, and count on ATen if they changed.
OFFERING_TEMPLATES = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
MAX_BATCH = 65535  # the second axis of a grid

Pick = tuple[str, Config]  # a GEMM's description, and its template's config


@dataclass(frozen=True)
class Compiler:
    choose: Callable[[Site], Config]
    cache_key: str
    warn: Callable[[str], None]

    def __call__(self, graph: Any, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
        # Work that is fused in ahead of a template is done again for each tile, which no model of ours has seen.
        settings = {"prologue_fusion": False, **settings, "max_autotune": False, "max_autotune_gemm": False}
        with self._keyed():
            return compile_fx(graph, inputs, inner_compile=self._inner, config_patches=settings)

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
    unfused: set[torch.fx.Node] = field(default_factory=set)  # GEMMs whose tile is too large for an epilogue
    sums: set[str] = field(default_factory=set)  # the names of our reductions' buffers

    def handler(self) -> Any:
        handler = copy.copy(self.stock)
        handler.get_template_configs, handler.can_fuse = self._get_template_configs, self._can_fuse
        handler.triton_kernel_kwargs = self._triton_kernel_kwargs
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
            gemm = _Gemm(self.stock, op_name, kernel_inputs, aten[0], templates, kwarg_overrides or {})
            site = gemm.site()
            if (config := self.compiler.choose(site)) == VENDOR or (str(site), config) in self.refused:
                return aten
            choice = gemm.reduction(self.sums) if config == REDUCTION else gemm.choice(config)
            self.chosen[str(site), config] = choice
            if not may_fuse(config):
                self.unfused.add(site.node)
            return [choice]
        except Exception as error:
            self.compiler.warn(_hooks_failed(error))
            return aten

    def _can_fuse(self, scheduler: Any, first: Any, second: Any, shared_bytes: int) -> bool:
        if first.is_template() and any(read.name in first.get_buffer_names() for read in second.read_writes.reads):
            if not self.unfused.isdisjoint(first.get_template_node().origins):
                return False
            # PyTorch 2.11 sees no data shared where an epilogue views the output in three dimensions, as most do.
            shared_bytes = shared_bytes or 1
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


def _hooks_failed(error: Exception) -> str:
    return f"leaving GEMMs to plain Inductor: our hooks failed on PyTorch {torch.__version__} ({error!r})"


def _compiles(choice: Any) -> bool:
    try:
        choice.precompile()
    except Exception:
        return False
    return True


@dataclass(frozen=True)
class _Gemm:
    """A GEMM that is being lowered."""

    stock: Any  # the handler that we stand in for
    op: str
    inputs: Any
    aten: Any  # ATen's choice
    offered: Sequence[Any]  # templates
    overrides: Mapping[str, Mapping[str, Any]]  # of the offered templates' parameters

    def site(self) -> Site:
        a, b = self.inputs.mat1mat2()
        batch = a.get_size()[0] if len(a.get_size()) == 3 else 1
        sizes = tuple(map(_size, (batch, *self.inputs.mnk_symbolic())))
        return Site(
            op=self.op,
            node=V.graph.current_node,
            place=self.inputs.device(),
            sizes=sizes,
            dtype=a.get_dtype(),
            out_dtype=self.inputs.out_dtype(),
            trans_a=_is_transposed(a),
            trans_b=_is_transposed(b),
            obstacle=self._obstacle(sizes),
            allows_tma=self._allows_tma(sizes),
            time_us=self._time_us,
        )

    def _obstacle(self, sizes: Sequence[Size]) -> str | None:
        layout, operands = self.inputs.output_layout(flexible=False), self.inputs.mat1mat2()
        if self.op == "scaled_mm":
            if mm.mm_template not in self.offered:
                return "we have timings only for scales of a whole tensor or row"
        elif not use_triton_template(layout, check_max_autotune=False) or layout.dtype != operands[0].get_dtype():
            return "Inductor has no template for these types on this GPU"
        if self.op in ("addmm", "baddbmm") and self.inputs.get_scalar("beta") == 0:
            return "with beta=0 a template would still read the input, which may hold NaN"
        if any(size.most == 0 for size in sizes) or sizes[0].most > MAX_BATCH:
            return f"it is empty, or its batch may be over {MAX_BATCH:,}"
        return (
            None if all(map(_loads_as_if_dense, operands)) else "an operand's strides are not aligned as its rows are"
        )

    def _allows_tma(self, sizes: Sequence[Size]) -> bool:
        operands, (_, m, n, _) = self.inputs.mat1mat2(), (size.first for size in sizes)
        numbers = [number for one in operands for number in (*one.get_size(), *one.get_stride(), one.layout.offset)]
        return (
            TEMPLATES[self.op][1] is not None
            and not (self.op == "scaled_mm" and self.inputs.count > 4)  # its template has no bias
            and all(size.least == size.most for size in map(_size, numbers))
            and max(m * n, *(one.layout.storage_size() for one in operands)) <= MAX_SIZE
            and can_use_tma(*operands)
        )

    def choice(self, config: Config) -> Any:
        """One of the template's stock choices, with our tile. It keeps its accumulator, precision and epilogue."""
        if config == VENDOR:
            return self.aten
        inputs, layout, is_tma = self.inputs, self.inputs.output_layout(flexible=False), bool(config.knobs.get("tma"))
        (a, b), k = inputs.mat1mat2(), inputs.mnk_symbolic()[2]
        ours = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages"), config.numbers))
        ours["EVEN_K"] = V.graph.sizevars.statically_known_multiple_of(k, config.block_k)
        if self.op == "addmm":  # ATen broadcasts the bias itself
            bias = realize_inputs(lowering.expand(TensorBox(inputs.nodes()[0]), layout.size))
            inputs = MMKernelInputs([bias, a, b], {name: inputs.get_scalar(name) for name in ("alpha", "beta")})
        if self.op == "scaled_mm":
            is_by_row = any(_size(scale.get_numel()).most > 1 for scale in inputs.nodes()[2:4])
            ours |= {**self.overrides[mm.mm_template.uid], "SCALE_RECIPE_A": +is_by_row, "SCALE_RECIPE_B": +is_by_row}
        elif is_tma:
            ours |= {"A_ROW_MAJOR": not _is_transposed(a), "B_ROW_MAJOR": not _is_transposed(b)}
        with inductor_config.patch(OFFERING_TEMPLATES):
            stock = next(self.stock.get_ktc(inputs, TEMPLATES[self.op][is_tma], self.op))
            stock.params, stock.layout = DictKernelTemplateParams(stock.params.to_kwargs() | ours), layout
            if stock.choice is None:
                raise NotImplementedError(f"Inductor cannot generate {config}")
            return stock.choice

    def reduction(self, sums: set[str]) -> Any:
        """A choice that multiplies and sums in float32. It adds the name of its buffer to `sums`."""
        *biases, row, weight = (lowering.to_dtype(TensorBox(node), torch.float32) for node in self.inputs.nodes())
        out = lowering.sum_(lowering.mul(row, lowering.permute(weight, [1, 0])), [1])
        sums.add(out.get_name())
        out = lowering.unsqueeze(out, 0)
        for bias in biases:
            alpha, beta = map(self.inputs.get_scalar, ("alpha", "beta"))
            out = lowering.add(lowering.mul(out, alpha), lowering.mul(bias, beta))
        out = lowering.to_dtype(out, self.inputs.out_dtype())
        return SimpleNamespace(output_node=lambda: out, precompile=lambda: None)

    def _time_us(self, configs: Sequence[Config]) -> list[float]:
        """Each choice gets its own inputs, since ATen is slower with an expanded bias."""
        tuner, choices = get_algorithm_selector_cache(), list(map(self.choice, configs))
        tuner.make_precompile_fn(choices, self.op, str(self.site()))()
        for choice in choices:
            # Inductor's own timer queues too little work ahead of a launch. On a slow CPU it then times the launch.
            choice.bmreq.do_bench = lambda launch, *_, **__: in_turns([launch])[0][0]
        with torch.cuda.device(self.inputs.device()):
            return [1000 * tuner.benchmark([one], one.input_nodes, one.layout, None)[one] for one in choices]


def _size(expression: Any) -> Size:
    sizes = V.graph.sizevars
    first, is_aligned = sizes.optimization_hint(expression), sizes.statically_known_multiple_of(expression, 16)
    if not getattr(expression, "free_symbols", None):
        return Size(first, first, first, is_aligned)
    bounds = sizes.shape_env.bound_sympy(expression)
    least, most = int(max(bounds.lower, 0)), int(bounds.upper) if bounds.upper <= MAX_SIZE else inf
    return Size(first, least, most, is_aligned)


def _is_transposed(operand: Any) -> bool:
    return not V.graph.sizevars.statically_known_equals(operand.get_stride()[-1], 1)


def _loads_as_if_dense(operand: Any) -> bool:
    """Its elements are next to each other along rows, which start on 16 bytes if they are a multiple of that long."""
    sizes, strides, known = operand.get_size(), operand.get_stride(), V.graph.sizevars
    along = len(sizes) - 1 - _is_transposed(operand)

    def is_aligned(elements: Any) -> bool:
        return known.statically_known_multiple_of(elements * operand.get_dtype().itemsize, ROW_BYTES)

    starts = [stride for axis, stride in enumerate(strides) if axis != along and sizes[axis] != 1]
    has_aligned_rows = all(map(is_aligned, [operand.layout.offset, *starts]))
    return known.statically_known_equals(strides[along], 1) and (has_aligned_rows or not is_aligned(sizes[along]))
