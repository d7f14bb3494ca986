"""cuBLAS and cuDNN through PyTorch, with the types and the precision of our own kernels.

PyTorch has the precision of float32 as a setting of the process. Other threads rely on it, so we only ever read it.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F

from ..runtime import output_dtype

_ones: dict[torch.device, torch.Tensor] = {}


class Window(NamedTuple):
    """How a conv's filter moves, in the order of `F.conv2d`'s arguments."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int


def matmul(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, tf32: bool, fast_accum: bool = False
) -> torch.Tensor:
    """`fast_accum` keeps the sums of fp8 in the matrix unit, as the collector's launches of our kernels do."""
    if a.dtype == torch.float32 and _is_too_coarse(matmul_precision(a.device), tf32):
        return _with_bias(a.double() @ b.double(), a.dtype, bias)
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
    if x.is_cuda:
        return _cudnn_conv(x, weight, bias, window, tf32)
    if _is_too_coarse(_conv_precision(x.device), tf32):
        return conv2d(x.double(), weight.double(), None if bias is None else bias.double(), tf32, window).float()
    return F.conv2d(x, weight, bias, *window)


def conv2d_gradient(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, tf32: bool, window: Window, of_weight: bool
) -> torch.Tensor:
    """Of the input or of the weight."""
    if grad.dtype == torch.float32 and _is_too_coarse(_conv_precision(grad.device), tf32):
        return _gradient_by_taps(grad, x, weight, tf32, window, of_weight)
    (*steps, groups), wanted = window, [not of_weight, of_weight, False]
    gradients = torch.ops.aten.convolution_backward(grad, x, weight, None, *steps, False, [0, 0], groups, wanted)
    return gradients[of_weight]


def _gradient_by_taps(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, tf32: bool, window: Window, of_weight: bool
) -> torch.Tensor:
    """As a product for each tap of the filter, since no call can choose the precision of cuDNN's gradients."""
    (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w), groups = window
    images, _, out_h, out_w = grad.shape

    def by_group(tensor: torch.Tensor) -> torch.Tensor:
        """A view of [image, channel, row, column] as [group, image, row, column, channel]."""
        return tensor.unflatten(1, (groups, -1)).permute(1, 0, 3, 4, 2)

    padded = F.pad(x if of_weight else torch.zeros_like(x), (pad_w, pad_w, pad_h, pad_h))
    grad_rows, grad_weight = by_group(grad).flatten(1, 3), torch.empty_like(weight)
    for row, column in product(*map(range, weight.shape[2:])):
        pixels = by_group(padded)[:, :, row * dilation_h :: stride_h, column * dilation_w :: stride_w]
        pixels = pixels[:, :, :out_h, :out_w]  # that this tap reads
        if of_weight:
            grad_weight[..., row, column] = matmul(grad_rows.mT, pixels.flatten(1, 3), None, tf32).flatten(0, 1)
        else:
            tap = weight[..., row, column].unflatten(0, (groups, -1))
            pixels += matmul(grad_rows, tap, None, tf32).unflatten(1, (images, out_h, out_w))
    return grad_weight if of_weight else padded[..., pad_h : pad_h + x.shape[2], pad_w : pad_w + x.shape[3]].clone()


def matmul_precision(place: torch.device) -> str:
    """What PyTorch would round the float32 operands of a product to: "tf32", "bf16", or another word for nothing."""
    return (torch.backends.cuda.matmul if place.type == "cuda" else torch.backends.mkldnn.matmul).fp32_precision


def _conv_precision(place: torch.device) -> str:
    return (torch.backends.cudnn.conv if place.type == "cuda" else torch.backends.mkldnn.conv).fp32_precision


def _is_too_coarse(precision: str, tf32: bool) -> bool:
    """For what the caller asked. float64 is a way round, since no setting touches it."""
    return precision == "bf16" or (precision == "tf32" and not tf32)


def _cudnn_conv(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, window: Window, tf32: bool
) -> torch.Tensor:
    """What `F.conv2d` calls. It takes the process's settings as arguments, so one call can have its own."""
    cudnn, (*steps, groups) = torch.backends.cudnn, window
    is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    settings = cudnn.benchmark, is_deterministic, cudnn.enabled, tf32
    return torch.ops.aten._convolution(x, weight, bias, *steps, False, [0, 0], groups, *settings)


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


def _with_bias(sums: torch.Tensor, operand_dtype: torch.dtype, bias: torch.Tensor | None) -> torch.Tensor:
    if operand_dtype == torch.int8 and sums.is_floating_point():
        sums = sums.round()  # cuDNN may go by way of a Fourier transform
    out = sums.to(output_dtype(operand_dtype))
    return out if bias is None else out.add_(bias)


def one(place: torch.device) -> torch.Tensor:
    """Kept, since making it is a launch. One that a graph captures has no value until the graph runs."""
    if (tensor := _ones.get(place)) is None:
        tensor = torch.ones((), dtype=torch.float32, device=place)
        if not (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
            _ones[place] = tensor
    return tensor
