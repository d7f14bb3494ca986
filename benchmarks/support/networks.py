"""Public architectures with random weights, and one step of each. They need the `benchmark` extra.

No conv or GEMM of theirs is in the backend's data, though a few small weights are there with other counts of rows. No
constant of the backend was fitted to them. Keep it so.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import Module


class Case(NamedTuple):
    model: Module
    forward: Callable[[Module], Any]  # it gives a tensor, or several
    trains: bool = False


def _in_its_dtype(tensor: torch.Tensor) -> Callable[[Module], torch.Tensor]:
    """So that a step has no cast, whether its model is the one in bf16 or the reference."""
    by_dtype = {torch.bfloat16: tensor.bfloat16(), torch.float32: tensor.bfloat16().float()}
    return lambda model: by_dtype[next(model.parameters()).dtype]


def of_images(
    model: Module,
    shape: tuple[int, ...],
    run: Callable[[Module, torch.Tensor], Any] = Module.__call__,
    trains: bool = False,
    layout: torch.memory_format = torch.channels_last,
) -> Case:
    images = torch.randn(shape).contiguous(memory_format=layout)
    with torch.no_grad():
        # Libraries start biases, and the last layer of a residual branch, at zero. That would hide a wrong conv.
        for weight in model.to(memory_format=layout).parameters():
            if weight.ndim == 1 or not weight.any():
                weight += 0.2 * torch.rand_like(weight) / weight[0].numel()
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1
        if norms:  # they take the statistics of these weights, so that no activation dies or overflows
            run(model.train(), torch.randn(8, *shape[1:]))
    given = _in_its_dtype(images)
    return Case(model, lambda model: run(model, given(model)), trains)


def classifier(name: str, batch: int, **how: Any) -> Case:
    import timm

    return of_images(timm.create_model(name), (batch, 3, 224, 224), **how)


def unet(batch: int) -> Case:
    """That of DDPM for CIFAR-10, on 64 pixels."""
    from diffusers import UNet2DModel

    plain, with_attention = ("DownBlock2D", "UpBlock2D"), ("AttnDownBlock2D", "AttnUpBlock2D")
    down, up = zip(plain, with_attention, plain, plain)
    sizes = {"block_out_channels": (128, 256, 256, 256), "attention_head_dim": None}
    model, time = UNet2DModel(down_block_types=down, up_block_types=up[::-1], **sizes), torch.full([batch], 500)
    return of_images(model, (batch, 3, 64, 64), lambda model, images: model(images, time).sample)


def vae(batch: int) -> Case:
    """Stable Diffusion's decoder, to 192 pixels."""
    from diffusers.models.autoencoders.vae import Decoder

    return of_images(Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)), (batch, 4, 24, 24))


def detector(batch: int) -> Case:
    """RetinaNet on 512 pixels, as far as its scores and boxes."""
    from torchvision.models.detection import retinanet_resnet50_fpn

    def run(model: Any, images: torch.Tensor) -> list[torch.Tensor]:
        return list(model.head(list(model.backbone(images).values())).values())

    model = retinanet_resnet50_fpn(weights_backbone=None)
    for module in model.head.modules():  # or its outputs would be all bias
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return of_images(model, (batch, 3, 512, 512), run)


def _qwen() -> Module:
    """Four of the 28 layers of Qwen2.5 1.5B, and its head."""
    import transformers

    sizes = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12, "num_key_value_heads": 2}
    return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(num_hidden_layers=4, **sizes))


def decode(batch: int) -> Case:
    """One token, after 512."""
    from transformers import DynamicCache

    tokens, past = torch.randint(30000, (batch, 1)), _in_its_dtype(torch.randn(4, 2, batch, 2, 512, 128))

    def forward(model: Module) -> torch.Tensor:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(past(model)):
            cache.update(keys, values, layer)
        return model(tokens, past_key_values=cache).logits

    return Case(_qwen(), forward)


def prefill(length: int) -> Case:
    tokens = torch.randint(30000, (1, length))
    return Case(_qwen(), lambda model: model(tokens, use_cache=False, logits_to_keep=1).logits)


def siglip(batch: int, trains: bool = False) -> Case:
    """Six of the 27 layers of SigLIP So400m/14."""
    import timm

    model = timm.create_model("vit_so400m_patch14_siglip_gap_224", depth=6)
    return of_images(model, (batch, 3, 224, 224), trains=trains, layout=torch.contiguous_format)


_CONV_NETWORKS = {
    "resnet50": partial(classifier, "resnet50"),
    "efficientnet": partial(classifier, "efficientnet_b0"),
    "unet": unet,
    "vae": vae,
    "retinanet": detector,
}
CONV_CASES = {f"{name}-{batch}": partial(case, batch) for name, case in _CONV_NETWORKS.items() for batch in (1, 8, 64)}
OTHER_CASES = {
    "decode-1": partial(decode, 1),
    "decode-32": partial(decode, 32),
    "prefill-2048": partial(prefill, 2048),
    "siglip-1": partial(siglip, 1),
    "siglip-32": partial(siglip, 32),
    "siglip-training-8": partial(siglip, 8, trains=True),
    "resnet50-training-32": partial(classifier, "resnet50", 32, trains=True),
    "resnet50-nchw-8": partial(classifier, "resnet50", 8, layout=torch.contiguous_format),
}
CASES = CONV_CASES | OTHER_CASES
