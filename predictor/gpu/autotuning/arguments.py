"""The tensors among a kernel's arguments, wherever they hide: in tuples, descriptors or `triton.reinterpret`."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

Arguments = Mapping[str, Any]  # of a call, by name


class Operand(NamedTuple):
    """A tensor or a `TensorDescriptor`, without its data."""

    dtype: Any
    place: torch.device
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_descriptor: bool = False


def storage_of(value: Any) -> torch.Tensor | None:
    """A tensor itself, or the one behind a descriptor or `triton.reinterpret`."""
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    return tensor if isinstance(tensor, torch.Tensor) else None


def describe(value: Any) -> Any:
    """An `Operand` for what holds a tensor. Any other argument describes itself."""
    if isinstance(value, torch.Tensor):
        return Operand(value.dtype, value.device, value.shape, value.stride())
    if isinstance(value, tuple):
        return tuple(map(describe, value))
    if (base := storage_of(value)) is None:
        return value
    if is_descriptor(value):
        return Operand(base.dtype, base.device, tuple(value.shape), tuple(value.strides), is_descriptor=True)
    return Operand(value.dtype, base.device, base.shape, base.stride())


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape")


def holders_of_tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from holders_of_tensors(value)
        elif storage_of(value) is not None:
            yield value


def span_of(holder: Any) -> torch.Tensor:
    """The bytes from its first element to its last. Those serve any dtype and overlapping views, unseen by autograd."""
    tensor, operand = storage_of(holder), describe(holder)
    assert tensor is not None
    elements = 1 + sum((size - 1) * stride for size, stride in zip(operand.shape, operand.strides))
    start = tensor.storage_offset() * tensor.itemsize
    everything = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    return everything[start : start + elements * tensor.itemsize * bool(tensor.numel())]


def without_data(value: Any) -> Any:
    """A stand-in that a config's hook may change at no cost."""
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(without_data, value))
    if storage_of(value) is not None:
        value = copy.copy(value)
        value.base = without_data(value.base)
    return value
