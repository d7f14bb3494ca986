"""The MoE layers that are timed: drawn at random for training, and those of public models to score on."""

from collections.abc import Iterator
from random import Random

from predictor.families.moe.layer import ENGINES, Layer
from predictor.formats.moe.export import TOKENS

MOST_WEIGHTS = 2 * 10**9  # of one layer on one GPU
MOST_FLOPS = 3 * 10**12  # of one launch: some 5 ms
COUNTS_OF_TOKENS = 6  # for each random layer
BLOCK_FP8 = {"quantization": "fp8_w8a8", "scale_block": 128}
# Experts, their intermediate size on one GPU, the hidden size, top-k, and how the weights are quantized.
_PUBLIC = {
    "Mixtral 8x7B, TP 2": (8, 7168, 4096, 2, {}),
    "Mixtral 8x22B, TP 8": (8, 2048, 6144, 2, {}),
    "DBRX, TP 8": (16, 1344, 6144, 4, {}),
    "Llama 4 Scout, TP 8": (16, 1024, 5120, 1, {}),
    "Qwen3 30B, TP 2": (128, 384, 2048, 8, {}),
    "Qwen3 235B, TP 8": (128, 192, 4096, 8, {}),
    "GLM-4.5 Air, TP 4": (128, 352, 4096, 8, {}),
    "Qwen3-Next, TP 4": (512, 128, 2048, 10, {}),
    "Qwen3-Next FP8, TP 2": (512, 256, 2048, 10, BLOCK_FP8),
    "MiniMax M2 FP8, TP 4": (256, 384, 3072, 8, BLOCK_FP8),
    "DeepSeek V3 FP8, TP 16": (256, 128, 7168, 8, BLOCK_FP8),
    "Kimi K2 FP8, TP 8": (384, 256, 7168, 8, BLOCK_FP8),
}
_FUSED_BY_SGLANG = "DeepSeek V3 FP8, TP 16"


def public_layers() -> Iterator[tuple[str, Layer]]:
    for engine in ENGINES:
        for name, (experts, intermediate, hidden, top_k, how) in _PUBLIC.items():
            shared = int(engine == "sglang" and name == _FUSED_BY_SGLANG)
            sizes = {"experts": experts + shared, "intermediate": intermediate, "hidden": hidden}
            for tokens in TOKENS:
                yield name, Layer.of({"tokens": tokens, "top_k": top_k + shared, "engine": engine} | sizes | how)


def random_layers(count: int, seed: int, quantization: str = "") -> Iterator[tuple[str, Layer]]:
    """None has the experts and the intermediate size of a public one.

    They are a mix of bf16 and block FP8, or all have the given `quantization`, with one scale.
    """
    random, public = Random(seed), {(experts, intermediate) for experts, intermediate, *_ in _PUBLIC.values()}
    while count > 0:
        layer = _drawn(random)
        if quantization:
            layer = layer.with_columns(quantization=quantization, scale_block=0)
        experts, per_expert = layer["experts"] - layer.shared_experts, 3 * layer["intermediate"] * layer["hidden"]
        if (experts, layer["intermediate"]) not in public and experts * per_expert <= MOST_WEIGHTS:
            affordable = [tokens for tokens in TOKENS if 2 * tokens * layer.top_k * per_expert <= MOST_FLOPS]
            for tokens in random.sample(affordable, COUNTS_OF_TOKENS):
                count -= 1
                yield "random", layer.with_columns(tokens=tokens)


def _drawn(random: Random) -> Layer:
    engine, is_fp8 = random.choice(ENGINES), random.random() < 0.45
    experts = random.choice((8, 8, 16, 16, 32, 40, 60, 64, 64, 72, 96, 128, 128, 128, 160, 256, 256, 256, 384, 512))
    top_k: float = random.choice((1, 2, 2, 4) if experts <= 16 else (1, 2, 4, 6, 8, 8, 8, 8, 10))
    # Models with many experts have narrow ones.
    wanted = 2 ** random.uniform(*((9, 14) if experts <= 16 else (6.5, 12) if experts <= 96 else (6, 11.2)))
    step = 128 if is_fp8 else random.choice((32, 64, 128, 256, 256))
    if experts >= 64 and experts % 16 == 0 and random.random() < 0.15:
        gpus = random.choice((2, 4, 8, 16))  # expert parallelism
        experts, top_k = experts // gpus, top_k / gpus
    elif experts >= 64 and engine == "sglang" and random.random() < 0.3:
        experts, top_k = experts + 1, top_k + 1
    hidden = 256 * random.choice((4, 6, 8, 8, 10, 12, 14, 16, 16, 20, 24, 28, 28, 32))
    sizes = {"experts": experts, "intermediate": step * max(1, round(wanted / step)), "hidden": hidden, "top_k": top_k}
    return Layer.of({"tokens": 1, "engine": engine} | sizes | (BLOCK_FP8 if is_fp8 else {}))
