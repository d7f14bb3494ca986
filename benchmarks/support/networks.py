"""Public architectures with random weights, and one step of each. They need `transformers`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

# When compiled, transformers gives an encoder a mask that hides nothing. No fused kernel takes its strides, so
# attention would run as float32 GEMMs. An implementation under a new name gets no mask, as in eager mode.
transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)


class Case(NamedTuple):
    model: torch.nn.Module
    forward: Callable[[torch.nn.Module], torch.Tensor]
    trains: bool = False


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(30000, (batch, length))


def _llama() -> torch.nn.Module:
    """Four of the sixteen layers of Llama 3.2 1B, and its head."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=128256, num_hidden_layers=4, **sizes))


def decode(batch: int) -> Case:
    """One token, after 512."""
    tokens, past = _tokens(batch, 1), torch.randn(4, 2, batch, 8, 512, 64)
    by_dtype = {dtype: past.to(dtype) for dtype in (torch.bfloat16, torch.float32)}

    def forward(model: torch.nn.Module) -> torch.Tensor:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(by_dtype[model.lm_head.weight.dtype]):
            cache.update(keys, values, layer)
        return model(tokens, past_key_values=cache).logits

    return Case(_llama(), forward)


def prefill(length: int) -> Case:
    tokens = _tokens(1, length)
    return Case(_llama(), lambda model: model(tokens, use_cache=False, logits_to_keep=1).logits)


def bert(batch: int, trains: bool = False) -> Case:
    """BERT-base on 128 tokens. Without dropout, so that results can be compared."""
    config = transformers.BertConfig(
        hidden_dropout_prob=0, attention_probs_dropout_prob=0, attn_implementation="unmasked"
    )
    tokens, model = _tokens(batch, 128), transformers.BertModel(config, add_pooling_layer=False)
    return Case(model, lambda model: model(tokens).last_hidden_state, trains)


def vit(batch: int) -> Case:
    """ViT-B/16."""
    config = transformers.ViTConfig(attn_implementation="unmasked")
    images, model = torch.randn(batch, 3, 224, 224), transformers.ViTModel(config)
    return Case(model, lambda model: model(images).last_hidden_state)


CASES = {
    "decode-1": partial(decode, 1),
    "decode-32": partial(decode, 32),
    "prefill-2048": partial(prefill, 2048),
    "bert-1": partial(bert, 1),
    "bert-32": partial(bert, 32),
    "vit-1": partial(vit, 1),
    "vit-32": partial(vit, 32),
    "bert-training-8": partial(bert, 8, trains=True),
}
