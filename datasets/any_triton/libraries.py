"""Public libraries' own entry points. Each is imported only when its workload runs."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from workloads import FP8, PLACE, cuts, forward_and_backward, integers, leaf, scales, values, workload

F16, F32 = torch.float16, torch.float32
ROWS = (16, 48, 128, 384, 1024, 2560, 8192)
WHOLE_BLOCKS = (128, 512, 2048, 8192)
SEQUENCES = (512, 2048, 6144, 16384)
LAYERS = ((4096, 4096), (1536, 5120), (12288, 3072))  # N and K
HEADS = 16

MODULES = {
    "fla": ("fla.ops", "fla.modules"),
    "liger": ("liger_kernel.ops",),
    "torchao": ("torchao",),
    "gemlite": ("gemlite.helper",),
    "flaggems": ("flag_gems",),
}


def load(library: str) -> None:
    """Ahead of a workload, since this takes seconds."""
    for name in MODULES.get(library, ()):
        import_module(name)


# flash-linear-attention. Each op is given by its inputs, with a letter for each.
LINEAR_ATTENTION = {
    "chunk_simple_gla": "qkv",
    "parallel_simple_gla": "qkvg",
    "fused_chunk_simple_gla": "qkvg",
    "fused_recurrent_simple_gla": "qkvg",
    "chunk_gla": "qkvG",
    "chunk_delta_rule": "qkvb",
    "chunk_gated_delta_rule": "qkvgb",
    "chunk_kda": "qkvGb",
    "chunk_comba": "qkvkgb",
    "chunk_dplr_delta_rule": "qkvkkG",
    "chunk_iplr_delta_rule": "qkvkk",
    "chunk_rwkv6": "qkvGu",
    "fused_recurrent_rwkv6": "qkvGu",
    "chunk_gsa": "qkvvG",
}
# The first has no backward. The library refuses that of the second, since Triton 3.6 gets it wrong on Hopper.
FORWARD_ONLY = ("chunk_iplr_delta_rule", "chunk_comba")
HEAD_SIZES = (128, 64)


def attention_input(letter: str, batch: int, length: int, size: int) -> torch.Tensor:
    shape = batch, length, HEADS
    if letter in "gG":  # the log of a gate, for each head or for each channel
        return (-scales(*shape, *[size] * (letter == "G")) / 16).requires_grad_()
    if letter == "k":
        return torch.nn.functional.normalize(values(*shape, size), dim=-1).div(2).requires_grad_()
    if letter == "b":
        return (scales(*shape, dtype=torch.bfloat16) / 2).requires_grad_()
    return leaf(HEADS, size) if letter == "u" else leaf(*shape, size)


@workload("fla", SEQUENCES, [(name, size) for size in HEAD_SIZES for name in LINEAR_ATTENTION])
def linear_attention(tokens: int, variant: tuple[str, int]) -> Any:
    (name, size), batch = variant, max(1, tokens // 2048)
    op = getattr(import_module("fla.ops"), name)
    inputs = [attention_input(letter, batch, tokens // batch, size) for letter in LINEAR_ATTENTION[name]]
    return op(*inputs)[0] if name in FORWARD_ONLY else forward_and_backward(op, *inputs)


@workload("fla", SEQUENCES, ["chunk_simple_gla", "chunk_delta_rule"])
def packed_sequences(tokens: int, name: str) -> Any:
    inputs = [attention_input(letter, 1, tokens, 128) for letter in LINEAR_ATTENTION[name]]
    starts = cuts(tokens, 6).unique().long()
    return forward_and_backward(getattr(import_module("fla.ops"), name), *inputs, cu_seqlens=starts)


@workload("fla", SEQUENCES, [(name, width) for width in (2048, 256) for name in ("norms", "pointwise", "convolution")])
def fla_layers(tokens: int, variant: tuple[str, int]) -> Any:
    from fla import modules
    from fla.modules import activations
    from fla.modules.token_shift import token_shift
    from fla.ops import fused_recurrent_hgrn

    (kind, width), on_gpu = variant, {"device": PLACE, "dtype": torch.bfloat16}
    x, gate = leaf(1, tokens, width), leaf(1, tokens, width)
    if kind == "norms":
        return [
            forward_and_backward(modules.RMSNorm(width, **on_gpu), x),
            forward_and_backward(modules.LayerNorm(width, bias=True, **on_gpu), x),
            forward_and_backward(modules.FusedRMSNormGated(width, **on_gpu), x, gate),
            forward_and_backward(modules.L2Norm(), x),
        ]
    if kind == "pointwise":
        rotary = modules.RotaryEmbedding(128, device=PLACE)
        return [
            forward_and_backward(activations.swiglu, x, gate),
            forward_and_backward(activations.logsigmoid, x),
            forward_and_backward(token_shift, x),
            forward_and_backward(rotary, *(leaf(1, tokens, width // 128, 128) for _ in "qk")),
        ]
    return [
        forward_and_backward(modules.ShortConvolution(width, 4, backend="triton", **on_gpu), x),
        forward_and_backward(fused_recurrent_hgrn, x, (-scales(1, tokens, width) / 8).requires_grad_()),
    ]


# Liger


@workload("liger", (16, 128, 512, 2048, 8192), [(5632, 2048)])
def swiglu_mlp(tokens: int, layer: tuple[int, int]) -> Any:
    from liger_kernel.ops.mlp import LigerMLPFunction

    n, k = layer
    return forward_and_backward(LigerMLPFunction.apply, leaf(1, tokens, k), leaf(n, k), leaf(n, k), leaf(k, n))


@workload("liger", (16, 128, 1024, 4096), [(64, 8, 2048, 768), (8, 2, 4096, 3584)])
def mixture_of_experts(tokens: int, model: tuple[int, int, int, int]) -> Any:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    experts, top, hidden, inner = model
    shares, chosen = torch.rand(tokens, experts, device=PLACE).topk(top)
    weights = leaf(experts, 2 * inner, hidden), leaf(experts, hidden, inner)
    routing = chosen.int(), shares.bfloat16().requires_grad_()
    return forward_and_backward(LigerFusedMoEFunction.apply, leaf(tokens, hidden), *weights, *routing)


@workload("liger", ROWS, [(4096, 4096), (11008, 4096)])
def ternary_weights(tokens: int, layer: tuple[int, int]) -> Any:
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    return matmul(integers(100, tokens, layer[1]), integers(100, layer[1] // 4, layer[0], dtype=torch.uint8))


@workload("liger", WHOLE_BLOCKS, (1024, 4096))
def dynamic_tanh(tokens: int, width: int) -> Any:
    from liger_kernel.ops.dyt import LigerDyTFunction

    return forward_and_backward(LigerDyTFunction.apply, leaf(tokens, width), leaf(1), leaf(width), leaf(width))


# torchao


@workload("torchao", ROWS, [(kind, *layer) for kind in ("f16", "fp8", "int8", "int4") for layer in LAYERS])
def torchao_linear(tokens: int, variant: tuple[str, int, int]) -> Any:
    kind, n, k = variant
    if kind == "f16":
        from torchao.prototype.common.triton.matmul import matmul

        return matmul(values(tokens, k, dtype=F16), values(k, n, dtype=F16))
    if kind == "fp8":
        from torchao.kernel.blockwise_quantization import blockwise_fp8_gemm

        x, weight = values(tokens, k, dtype=FP8), values(n, k, dtype=FP8)
        return blockwise_fp8_gemm(x, scales(tokens, k // 128), weight, scales(n // 128, k // 128))
    if kind == "int8":
        from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm_cuda

        return scaled_int8_mm_cuda(integers(100, tokens, k), integers(100, n, k).T, values(tokens), values(n))
    from torchao.prototype.hqq.mixed_mm import triton_mixed_mm

    packed, groups = integers(255, k // 2, n, dtype=torch.uint8), (values(k // 128, n), values(k // 128, n))
    return triton_mixed_mm(values(tokens, k), packed, *groups, 128, kernel_type="compute_bound")


@workload("torchao", WHOLE_BLOCKS, LAYERS[:2])
def blockwise_fp8_training(tokens: int, layer: tuple[int, int]) -> Any:
    from torchao.prototype.blockwise_fp8_training import kernels

    def call(name: str, *inputs: Any) -> Any:
        return getattr(kernels, f"triton_fp8_{name}")._init_fn(*inputs)

    (n, k), x = layer, values(tokens, layer[1])
    x8, x_scales = call("blockwise_act_quant_lhs", x)
    weight8, weight_scales = call("blockwise_weight_quant_transposed_rhs", values(n, k))
    return [
        call("gemm_1x128_128x128", x8, weight8, x_scales, weight_scales),
        call("gemm_1x128_128x1", x8, weight8, x_scales, scales(k // 128, n)),
        *(call(f"blockwise_{name}", x) for name in ("act_quant_rhs", "act_quant_transposed_lhs", "weight_quant_rhs")),
    ]


@workload("torchao", WHOLE_BLOCKS, [(kind, width) for kind in ("tensor", "experts") for width in (1024, 5120)])
def fp8_casts(tokens: int, variant: tuple[str, int]) -> Any:
    kind, width = variant
    if kind == "tensor":
        from torchao.float8.float8_training_tensor import LinearMMConfig
        from torchao.prototype.float8nocompile.kernels import fp8_dynamic_tensorwise as casts

        x, layouts = values(tokens, width), ("row_major", "row_major_t", "col_major", "row_and_col_major")
        casted = [getattr(casts, f"hp_to_fp8_{layout}")(x, FP8, LinearMMConfig()) for layout in layouts]
        return [one._data for one in casted[:-1]]
    from torchao.prototype.moe_training.kernels import float8_rowwise, jagged_float8_scales

    ends, weights = cuts(tokens, 8, 16)[1:], values(8, width, max(128, tokens // 4)).transpose(1, 2)
    return [
        jagged_float8_scales.triton_fp8_per_group_colwise_scales(values(width, tokens).T, ends),
        jagged_float8_scales.triton_fp8_per_group_rowwise_scales(values(width, tokens), ends),
        float8_rowwise.triton_fp8_rowwise_3d_transpose_rhs(weights),
    ]


# gemlite

GEMLITE_LAYERS = [
    (kind, *layer) for kind in ("A16W4_HQQ_INT", "A16W2_HQQ_INT", "A8W8_int8_dynamic") for layer in LAYERS[:2]
]


@cache
def gemlite_layer(kind: str, n: int, k: int) -> Any:
    import_module("gemlite").reset_config()  # it ships picks for some shapes, and would then tune nothing
    maker = getattr(import_module("gemlite.helper"), kind)(device=PLACE, dtype=F16)
    if "HQQ" not in kind:
        return maker.from_weights(values(n, k, dtype=F16))
    return maker.from_weights(integers(4, n, k, dtype=torch.uint8), *(scales(n, k // 128, dtype=F16) for _ in "sz"))


@workload("gemlite", ROWS, GEMLITE_LAYERS)
def gemlite_linear(tokens: int, variant: tuple[str, int, int]) -> Any:
    x = values(tokens, variant[2], dtype=F16)
    return gemlite_layer(*variant).forward_manual(x, "GEMM_SPLITK" if tokens <= 64 else "GEMM")


@workload("gemlite", (1,), [(kind, *layer) for kind, _, _ in GEMLITE_LAYERS[::2] for layer in LAYERS])
def gemlite_one_row(tokens: int, variant: tuple[str, int, int]) -> Any:
    x, layer = values(tokens, variant[2], dtype=F16), gemlite_layer(*variant)
    kernels = ("GEMV", "GEMV_REVSPLITK") if "HQQ" in variant[0] else ("GEMV_SPLITK",)
    return [layer.forward_manual(x, kernel) for kernel in kernels]


# FBGEMM


@workload("fbgemm", ROWS, [(kind, *layer) for kind in ("rows", "blocks", "groups") for layer in LAYERS[:2]])
def fbgemm_linear(tokens: int, variant: tuple[str, int, int]) -> Any:
    from fbgemm_gpu.experimental.gemm.triton_gemm import fp8_gemm, grouped_gemm

    kind, n, k = variant
    if kind == "groups":
        return grouped_gemm.grouped_gemm(values(tokens, k), values(8 * n // 4, k), cuts(tokens, 8).diff())
    quantize = fp8_gemm.triton_quantize_fp8_row if kind == "rows" else fp8_gemm.triton_quantize_fp8_block
    (x, x_scales), (weight, weight_scales) = quantize(values(tokens, k)), quantize(values(n, k))
    if kind == "rows":
        return fp8_gemm.matmul_fp8_row(x, weight, x_scales, weight_scales, tma_persistent=False)
    return fp8_gemm.matmul_fp8_block(x, weight, x_scales, weight_scales)


# FlagGems. Each op is given by how it is called on a matrix `x`, or on `image`, which has the same elements.
GEMS = {
    "amax": lambda gems, x, image: gems.amax(x, [1]),
    "max": lambda gems, x, image: gems.max_dim(x, 1),
    "all": lambda gems, x, image: gems.all_dim(x, 1),
    "var_mean": lambda gems, x, image: gems.var_mean(x, [1]),
    "std": lambda gems, x, image: gems.std(x, [1]),
    "vector_norm": lambda gems, x, image: gems.vector_norm(x, 2, [1]),
    "count_nonzero": lambda gems, x, image: gems.count_nonzero(x, 1),
    "log_softmax": lambda gems, x, image: gems.log_softmax_backward(x, gems.log_softmax(x, 1), 1, x.dtype),
    "softmax": lambda gems, x, image: [gems.softmax_backward(x, x, axis, x.dtype) for axis in (0, 1)],
    "layer_norm": lambda gems, x, image: gems.layer_norm_backward(
        x, x, x.shape[1:], *gems.layer_norm(x, x.shape[1:], x[0], x[1])[1:], x[0], x[1], [True] * 3
    ),
    "batch_norm": lambda gems, x, image: gems.batch_norm(image, *(scales(64) for _ in range(4)), True),
    "weight_norm": lambda gems, x, image: [gems.weight_norm_interface(x, x[:, :1].clone(), 0)],
    "cross_entropy": lambda gems, x, image: forward_and_backward(
        gems.cross_entropy_loss, x.requires_grad_(), integers(x.shape[1], len(x), dtype=torch.int64)
    ),
    "triu": lambda gems, x, image: gems.triu(x),
    "kron": lambda gems, x, image: gems.kron(x[:, :256].contiguous(), values(4, 8)),
    "index": lambda gems, x, image: gems.index(x, [integers(len(x), len(x), dtype=torch.int64)]),
    "vstack": lambda gems, x, image: gems.vstack([x, x, x]),
    "mv": lambda gems, x, image: gems.mv(x, x[0]),
    "addmm": lambda gems, x, image: gems.addmm(values(2048), x, values(x.shape[1], 2048)),
    "mm": lambda gems, x, image: gems.mm(x, values(3072, x.shape[1]).T),
    "bmm": lambda gems, x, image: gems.bmm(x.view(8, -1, x.shape[1]), values(8, x.shape[1], 256)),
    "conv2d": lambda gems, x, image: forward_and_backward(
        gems.conv2d, image.requires_grad_(), leaf(128, 64, 3, 3), None, 1, 1
    ),
    "max_pool": lambda gems, x, image: gems.max_pool2d_with_indices(image, 3, 2, 1),
    "avg_pool": lambda gems, x, image: gems.avg_pool2d(image, 2),
    "upsample": lambda gems, x, image: gems.upsample_nearest2d(image, [2 * side for side in image.shape[2:]]),
    "attention": lambda gems, x, image: gems.scaled_dot_product_attention(
        *[x.view(1, -1, len(x), 128)] * 3, is_causal=True
    ),
}


@workload("flaggems", WHOLE_BLOCKS, [(name, width) for width in (4096, 768) for name in GEMS])
def pytorch_op(tokens: int, variant: tuple[str, int]) -> Any:
    name, width = variant
    image = values(tokens // 64, 64, 64, width // 64)
    return GEMS[name](import_module("flag_gems"), values(tokens, width), image)
