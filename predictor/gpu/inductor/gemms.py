"""A GEMM in Inductor's hands: its site, and the template or the reduction that was chosen for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch._inductor import lowering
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
from .site import GemmSite, Size

# For each op: its classic template, and its persistent TMA template.
TEMPLATES = {
    **dict.fromkeys(("mm", "addmm"), (mm.mm_template, mm.persistent_tma_mm_template)),
    **dict.fromkeys(("bmm", "baddbmm"), (bmm.bmm_template, None)),
    "scaled_mm": (mm.mm_template, mm.scaled_mm_device_tma_epilogue_scaling_template),
}
# With ATen among the backends, a template would leave its inputs' strides open, and count on ATen if they changed.
OFFERING_TEMPLATES = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
MAX_BATCH = 65535  # the second axis of a grid


@dataclass(frozen=True)
class GemmLowering:
    stock: Any  # the handler that we stand in for
    op: str
    inputs: Any
    aten: Any  # ATen's choice
    offered: Sequence[Any]  # templates
    overrides: Mapping[str, Mapping[str, Any]]  # of the offered templates' parameters

    def site(self) -> GemmSite:
        a, b = self.inputs.mat1mat2()
        batch = a.get_size()[0] if len(a.get_size()) == 3 else 1
        sizes = tuple(map(Size.of, (batch, *self.inputs.mnk_symbolic())))
        return GemmSite(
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
            and all(not size.is_dynamic for size in map(Size.of, numbers))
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
            is_by_row = any(Size.of(scale.get_numel()).most > 1 for scale in inputs.nodes()[2:4])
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
