"""cuBLAS and cuDNN through PyTorch, with the types and the precision of our own kernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from .runtime import output_dtype

_ones: dict[torch.device, torch.Tensor] = {}


class Window(NamedTuple):
    """How a conv's filter moves, in the order of `F.conv2d`'s arguments."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int


def matmul(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, tf32: bool, fast_accum: bool = True
) -> torch.Tensor:
    """`fast_accum` keeps the sums of fp8 in the tensor cores, as our kernels do."""
    if a.dtype == torch.float32:
        with _precision(torch.backends.cuda.matmul, tf32):
            return _float_matmul(a, b, bias)
    if output_dtype(a.dtype) == a.dtype:
        return _float_matmul(a, b, bias)
    if not _has_8_bit_matmul(a, b):
        return _with_bias(_widened(a) @ _widened(b), a.dtype, bias)
    rows, columns = a.reshape(-1, len(b)).contiguous(), b.T.contiguous().T  # the one layout that cuBLAS has for them
    if a.dtype == torch.int8:
        out = _with_bias(torch._int_mm(rows, columns), a.dtype, bias)
    else:
        scale = one(a.device)
        out = torch._scaled_mm(rows, columns, scale, scale, bias, out_dtype=torch.bfloat16, use_fast_accum=fast_accum)
    return out.view(*a.shape[:-1], -1)


def conv2d(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, tf32: bool, window: Window
) -> torch.Tensor:
    if output_dtype(x.dtype) != x.dtype:
        out = F.conv2d(_widened(x), _widened(weight), None, *window)
        return _with_bias(out, x.dtype, None if bias is None else bias[:, None, None])
    if x.dtype != torch.float32:
        return F.conv2d(x, weight, bias, *window)
    with _precision(torch.backends.cudnn.conv, tf32):
        return F.conv2d(x, weight, bias, *window)


def conv2d_gradient(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, tf32: bool, window: Window, of_weight: bool
) -> torch.Tensor:
    """Of the input or of the weight."""
    (*steps, groups), wanted = window, [not of_weight, of_weight, False]
    with _precision(torch.backends.cudnn.conv, tf32):
        return torch.ops.aten.convolution_backward(grad, x, weight, None, *steps, False, [0, 0], groups, wanted)[
            of_weight
        ]


@contextmanager
def _precision(backend: Any, tf32: bool) -> Iterator[None]:
    """PyTorch has this as a setting of the process, and by default rounds a conv's float32 operands to tf32."""
    before = backend.fp32_precision
    if (before == "tf32") == tf32:
        yield
        return
    backend.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        backend.fp32_precision = before


def _float_matmul(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if bias is None:
        return a @ b
    return F.linear(a, b.T, bias) if b.ndim == 2 else (a @ b).add_(bias)


def _has_8_bit_matmul(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not a.is_cuda or b.ndim > 2 or not a.numel() * b.numel() or any(size % 16 for size in b.shape):
        return False
    if a.data_ptr() % 16 or b.data_ptr() % 16:
        return False
    if a.dtype == torch.int8:
        return a.numel() // len(b) > 16
    return a.dtype == torch.float8_e4m3fn and not torch.version.hip and torch.cuda.get_device_capability() >= (8, 9)


def _widened(operand: torch.Tensor) -> torch.Tensor:
    """Without loss: float64 holds any sum of i8 products that i32 does."""
    return operand.double() if operand.dtype == torch.int8 else operand.bfloat16()


def _with_bias(product: torch.Tensor, operand_dtype: torch.dtype, bias: torch.Tensor | None) -> torch.Tensor:
    if product.dtype == torch.float64:
        product = product.round()  # cuDNN may go by way of a Fourier transform
    out = product.to(output_dtype(operand_dtype))
    return out if bias is None else out.add_(bias)


def one(place: torch.device) -> torch.Tensor:
    """Kept, since making it is a launch. One that a graph captures has no value until the graph runs."""
    if (tensor := _ones.get(place)) is None:
        tensor = torch.ones((), dtype=torch.float32, device=place)
        if not (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
            _ones[place] = tensor
    return tensor
