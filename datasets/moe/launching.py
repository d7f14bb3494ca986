"""One MoE layer's two GEMMs, launched as an engine launches them, on tokens that are routed unevenly."""

from collections.abc import Mapping
from functools import cache
from random import Random
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from predictor import Device
from predictor.families.moe.layer import Layer
from predictor.gpu.runtime import TORCH_DTYPES
from predictor.problem import ceil_div, group_hash

POPULARITY_SPREAD = 0.5  # of the experts' log odds. At 128 experts the busiest typically gets three times the mean
ROUTINGS = 9  # are drawn, and the one with the median count of busy experts is kept
SLOTS = 16  # see `SharedBinaries`
TOLERANCE = 0.01  # relative to the norm; rounding the output to bf16 alone gives 0.002


class SharedBinaries:
    """Stands for an engine's kernel in a sweep, so that one compile serves all layers and all four groups.

    The source is the engine's. The group is passed at run time, and nothing is specialized on a count of tokens. Top-k
    is compiled as SLOTS, and each token's slots past its real top-k stay empty. A launch waits for the one before it.
    """

    def __init__(self, kernel: triton.JITFunction) -> None:
        del kernel.fn.__annotations__["GROUP_SIZE_M"]
        varying = ["GROUP_SIZE_M", "EM", "num_valid_tokens", "stride_asm", "stride_bse", "stride_bsn"]
        self._kernel = triton.jit(kernel.fn, do_not_specialize=varying)

    def __getitem__(self, grid: Any) -> Any:
        def launch(*arguments: Any, **meta: Any) -> Any:
            meta = {name: value for name, value in meta.items() if name not in ("USE_GDC", "GDC_EARLY", "launch_pdl")}
            return self._kernel[grid](*arguments, **meta | {"top_k": 1 if meta["MUL_ROUTED_WEIGHT"] else SLOTS})

        return launch


@triton.jit
def _between_gemms():  # type: ignore[no-untyped-def]
    """Stands for SGLang's activation, which lets the next launch begin only once the one before has ended.

    Without it a GEMM would begin during the last, and could crowd its programs onto the few SMs that are free.
    """
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()


class Weights:
    """Random numbers. Each launch takes another stretch, as each layer of a model has its own, which is not in L2."""

    def __init__(self, place: str, pool_bytes: int) -> None:
        self.place, self._pool_bytes, self._random = place, pool_bytes, Random(0)
        self._pool = cache(self._new_pool)

    def _new_pool(self, dtype: torch.dtype) -> torch.Tensor:
        pool = torch.empty(self._pool_bytes // dtype.itemsize, dtype=dtype, device=self.place)
        for part in pool.split(2**28):
            part.copy_(torch.randn(len(part), device=self.place))
        return pool

    def take(self, shape: tuple[int, int, int], dtype: torch.dtype) -> torch.Tensor:
        pool, (experts, n, k) = self._pool(dtype), shape
        return pool.as_strided(shape, (n * k, k, 1), self._random.randrange(0, len(pool) - experts * n * k + 1, 256))


def routing(layer: Layer) -> torch.Tensor:
    """Each token's experts. A number past the layer's last is that of an expert on another GPU."""
    gpus = next(count for count in (1, 2, 4, 8, 16, 32) if layer.top_k * count % 1 == 0)
    shared, tokens = layer.shared_experts, layer["tokens"]
    routed, top_k = (layer["experts"] - shared) * gpus, int(layer.top_k * gpus) - shared
    random = torch.Generator().manual_seed(group_hash((*layer.layer, tokens)))
    odds = (POPULARITY_SPREAD * torch.randn(routed, generator=random)).exp().expand(tokens, -1)
    draws = [torch.multinomial(odds, top_k, generator=random) for _ in range(ROUTINGS if tokens <= 256 else 1)]
    draws.sort(key=lambda draw: len(draw[draw < layer["experts"]].unique()))
    with_work = [draw for draw in draws if (draw < layer["experts"]).any()] or [draws[0] % layer["experts"]]
    return torch.cat([with_work[len(with_work) // 2], torch.full((tokens, shared), routed)], dim=1)


def is_sorted(layer: Layer) -> bool:
    """With few tokens, vLLM sorts nothing, and gives each of a token's experts a block of its own."""
    return layer["engine"] != "vllm" or layer.top_k % 1 > 0 or 4 * layer["tokens"] * layer.top_k > layer["experts"]


class Blocks(NamedTuple):
    """What the engines' `moe_align_block_size` gives."""

    rows: torch.Tensor | None  # sorted by expert, with each expert's padded to whole blocks
    experts: torch.Tensor  # of each block
    padded_rows: torch.Tensor


class Operands(NamedTuple):
    """Of one of the GEMMs, but for its weights."""

    a: torch.Tensor
    b_shape: tuple[int, int, int]
    c: torch.Tensor
    a_scale: torch.Tensor | None
    b_scale: torch.Tensor | None
    is_down: bool


class Experts:
    """The activation between the two GEMMs is left out, since no config changes its time."""

    def __init__(self, engine: Any, layer: Layer, weights: Weights, device: Device) -> None:
        self._engine, self._layer, self._weights, self._routing = engine, layer, weights, routing(layer)
        self._dtype = TORCH_DTYPES[layer.dtype_on(device)]
        tokens, experts, intermediate, hidden = (layer[name] for name in (*layer.sizes, "hidden"))
        self._is_shared = isinstance(engine.fused_moe_kernel, SharedBinaries)
        self._overlaps = layer["engine"] == "sglang" and engine.is_arch_support_pdl() and not self._is_shared
        self._slots = SLOTS if is_sorted(layer) and self._is_shared else self._routing.shape[1]
        self._rows = torch.arange(tokens)[:, None] * self._slots + torch.arange(self._routing.shape[1])
        self._gates = torch.ones(tokens, self._slots, device=weights.place)
        self._blocks = cache(self._new_blocks)
        self._gemms = (
            self._operands(tokens, (experts, 2 * intermediate, hidden), is_down=False),
            self._operands(tokens * self._slots, (experts, hidden, intermediate), is_down=True),
        )

    def _operands(self, rows: int, b_shape: tuple[int, int, int], is_down: bool) -> Operands:
        (experts, n, k), block, place = b_shape, self._layer["scale_block"], self._weights.place
        out_dtype = torch.float32 if self._dtype == torch.float32 else torch.bfloat16
        a_scale = b_scale = None
        if block:
            a_scale = torch.ones(rows, k // block, device=place)
            b_scale = torch.ones(experts, n // block, k // block, device=place)
        elif self._dtype.itemsize == 1:
            a_scale, b_scale = torch.ones(1, device=place), torch.ones(experts, device=place)
        a = torch.randn(rows, k, device=place, dtype=out_dtype).to(self._dtype)
        c = torch.empty(self._layer["tokens"], self._slots, n, dtype=out_dtype, device=place)
        return Operands(a, b_shape, c, a_scale, b_scale, is_down)

    def _new_blocks(self, block_m: int) -> Blocks:
        chosen, experts, place = self._routing.flatten(), self._layer["experts"], self._weights.place
        if not is_sorted(self._layer):
            return Blocks(None, chosen.int().to(place), torch.tensor([len(chosen) * block_m]).int().to(place))
        by_expert = chosen.argsort(stable=True)[: int((chosen < experts).sum())]
        counts = chosen[by_expert].bincount(minlength=experts)
        padded = (counts + block_m - 1) // block_m * block_m
        padding_before = (padded - counts).cumsum(0) - (padded - counts)
        # The engines size the list, and so the grid, for the worst routing.
        rows = torch.full([min(len(chosen) * block_m, len(chosen) + experts * (block_m - 1))], self._gates.numel())
        rows[torch.arange(len(by_expert)) + padding_before[chosen[by_expert]]] = self._rows.flatten()[by_expert]
        owners = torch.zeros(ceil_div(len(rows), block_m))
        owners[: padded.sum() // block_m] = torch.arange(experts).repeat_interleave(padded // block_m)
        return Blocks(*(one.int().to(place) for one in (rows, owners, padded.sum()[None])))

    def prepare(self, entry: Mapping[str, int]) -> None:
        """What must not happen while a CUDA graph is captured."""
        self._blocks(entry["BLOCK_SIZE_M"])
        self._weights.take(self._gemms[0].b_shape, self._dtype)

    def launch(self, entry: Mapping[str, int]) -> None:
        for gemm in self._gemms:
            self._launch(gemm, self._weights.take(gemm.b_shape, self._dtype), entry)

    def _launch(self, gemm: Operands, b: torch.Tensor, entry: Mapping[str, int]) -> None:
        blocks, block = self._blocks(entry["BLOCK_SIZE_M"]), self._layer["scale_block"]
        arguments = {
            **{"A": gemm.a, "B": b, "C": gemm.c, "A_scale": gemm.a_scale, "B_scale": gemm.b_scale},
            **dict(zip(("sorted_token_ids", "expert_ids", "num_tokens_post_padded"), blocks)),
            **dict.fromkeys(["use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "per_channel_quant"], False),
            "use_fp8_w8a8": self._dtype.itemsize == 1,
            "block_shape": [block, block] if block else None,
            "compute_type": tl.float32 if gemm.c.dtype == torch.float32 else tl.bfloat16,
            "topk_weights": self._gates,
            "mul_routed_weight": gemm.is_down,
            "top_k": 1 if gemm.is_down else self._slots,
            "config": dict(entry),
        }
        if self._layer["engine"] == "vllm":
            self._engine.invoke_fused_moe_triton_kernel(**arguments)
        else:
            if self._overlaps:
                _between_gemms[(1,)](num_warps=1, launch_pdl=True)
            self._engine.invoke_fused_moe_kernel(**arguments, bias=None, B_zp=None, topk_ids=self._gates)

    def is_right(self, entry: Mapping[str, int]) -> bool:
        """Whether both GEMMs agree with a float32 reference."""
        is_here = self._routing < self._layer["experts"]
        rows, experts = self._rows[is_here].tolist(), self._routing[is_here].tolist()
        slots = SLOTS if self._is_shared else self._slots
        for gemm in self._gemms:
            gemm.c.fill_(torch.nan)
            self._launch(gemm, b := self._weights.take(gemm.b_shape, self._dtype), entry)
            for row, expert in Random(0).sample(list(zip(rows, experts)), min(len(rows), 8)):
                expected = b[expert].float() @ gemm.a[row if gemm.is_down else row // slots].float()
                if not (gemm.c.flatten(0, 1)[row].float() - expected).norm() < TOLERANCE * expected.norm():
                    return False
        return True
