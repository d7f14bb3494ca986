"""Putting a kernel's arguments back as they were."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .reading import describe, storage_of


class Snapshot:
    """The bytes that some arguments span. Bytes work for every dtype and for overlapping views, unseen by autograd."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._saved = [(span, span.clone()) for span in _spans(values)]

    def restore(self) -> None:
        for span, saved in self._saved:
            span.copy_(saved)


def _spans(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _spans(value)
        elif (tensor := storage_of(value)) is not None and tensor.numel():
            operand, storage = describe(value), tensor.untyped_storage()
            elements = 1 + sum((size - 1) * stride for size, stride in zip(operand.shape, operand.strides))
            start = tensor.storage_offset() * tensor.itemsize
            everything = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            yield everything[start : start + elements * tensor.itemsize]
