"""Layers of public models that are not in the bundled data, for the races."""

from collections.abc import Iterator
from itertools import cycle, product

from predictor import Conv2d, Gemm

WEIGHTS = {  # [N, K]
    "falcon-7b qkv": (4672, 4544),
    "falcon-7b up": (18176, 4544),
    "falcon-7b down": (4544, 18176),
    "gpt-neox-20b qkv": (18432, 6144),
    "gpt-neox-20b down": (6144, 24576),
    "phi-2 up": (10240, 2560),
    "phi-2 down": (2560, 10240),
    "yi-34b up": (20480, 7168),
    "yi-34b down": (7168, 20480),
    "qwen2.5-1.5b up": (8960, 1536),
    "qwen2.5-1.5b down": (1536, 8960),
    "smollm2-360m up": (2560, 960),
    "smollm2-360m down": (960, 2560),
    "mistral-nemo qkv": (6144, 5120),
    "mistral-nemo down": (5120, 14336),
    "gemma2-9b up": (14336, 3584),
    "gemma2-9b down": (3584, 14336),
    "tinyllama up": (5632, 2048),
    "tinyllama down": (2048, 5632),
    "t5-xxl up": (10240, 4096),
    "starcoder2-3b down": (3072, 12288),
    "siglip-so400m up": (4304, 1152),
    "siglip-so400m down": (1152, 4304),
    "modernbert-large down": (1024, 2624),
}
UNALIGNED_WEIGHTS = {
    "whisper-large-v3 head": (51866, 1280),
    "roberta-large head": (50265, 1024),
    "granite-3-2b head": (49155, 2048),
    "vit-l imagenet-21k head": (21843, 1024),
    "clip-l patches": (1024, 588),
}
ROWS = (1, 4, 16, 64, 200, 512, 1024, 2048, 4096, 8192)

Layer = tuple[int, int, int, int, int]  # the input's side, channels in and out, the filter's side, stride


def _gemms(weights: list[tuple[int, int]]) -> list[Gemm]:
    """Each weight at every other M."""
    return [Gemm(m, n, k, trans_b=True) for turn, (n, k) in enumerate(weights) for m in ROWS[turn % 2 :: 2]]


def _resnet_50(side: int) -> Iterator[Layer]:
    """After the stem, which leaves that side."""
    channels = 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        yield from ((side, channels, width, 1, 1), (side, width, width, 3, stride))
        yield side, channels, 4 * width, 1, stride
        side, channels = side // stride, 4 * width
        yield from ((side, width, channels, 1, 1), (side, channels, width, 1, 1), (side, width, width, 3, 1))


# Stable Diffusion 2.1, at 768 pixels.
_UNET = [
    *((96, channels, 320, 3, 1) for channels in (320, 640, 960)),
    *((48, channels, 640, 3, 1) for channels in (320, 640, 960, 1280, 1920)),
    *((24, channels, 1280, 3, 1) for channels in (640, 1280, 1920, 2560)),
    *((12, channels, 1280, 3, 1) for channels in (1280, 2560)),
    *((side, channels, channels, 3, 2) for side, channels in ((96, 320), (48, 640), (24, 1280))),
    *((side, 2 * channels, channels, 1, 1) for side, channels in ((96, 320), (48, 640), (24, 1280))),
]
_VAE = [
    *((side, 512, 512, 3, 1) for side in (96, 192, 384)),
    *((384, 512, 256, taps, 1) for taps in (3, 1)),
    *((768, 256, 128, taps, 1) for taps in (3, 1)),
    *((side, channels, channels, 3, 1) for side, channels in ((384, 256), (768, 256), (768, 128))),
    (384, 128, 256, 3, 1),
    (192, 256, 512, 3, 1),
]
_UNALIGNED = [
    (288, 3, 64, 7, 2),  # ResNet's stem
    (96, 4, 320, 3, 1),  # the U-Net's first and last
    (96, 320, 4, 3, 1),
    (768, 3, 128, 3, 1),  # the VAE's
    (768, 128, 3, 3, 1),
    (52, 256, 255, 1, 1),  # YOLOv3's head
    (56, 24, 144, 1, 1),  # MobileNetV2
    (28, 240, 40, 1, 1),  # EfficientNet-B0
]


def _convs(layers: list[Layer], batches: tuple[int, ...]) -> list[Conv2d]:
    """Each layer at two batches, which go round."""
    return [
        Conv2d(
            batch=batch,
            in_h=side,
            in_w=side,
            in_channels=channels,
            out_channels=filters,
            filter_h=taps,
            filter_w=taps,
            stride=stride,
            pad_h=taps // 2,
            pad_w=taps // 2,
        )
        for ((side, channels, filters, taps, stride), _), batch in zip(product(layers, range(2)), cycle(batches))
    ]


GEMMS = _gemms(list(WEIGHTS.values()))
UNALIGNED_GEMMS = _gemms(list(UNALIGNED_WEIGHTS.values()))
CONVS = {
    "ResNet-50": _convs(list(dict.fromkeys(_resnet_50(72))), (1, 16, 2, 32, 4, 64, 8, 128, 32)),  # at 288 pixels
    "U-Net": _convs(_UNET, (1, 8, 2, 16, 4)),
    "VAE": _convs(_VAE, (1, 2, 4)),
}
UNALIGNED_CONVS = _convs(_UNALIGNED, (1, 8, 2))
