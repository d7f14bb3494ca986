"""`matmul` and `conv2d` on torch tensors, and the same as operators of PyTorch, with their gradients.

PyTorch's dispatcher costs more than a launch, so a call goes through it only if it is compiled or needs a gradient.
"""

from collections.abc import Sequence
from operator import index
from typing import Any

import torch
from torch import Tensor

from ...config import Config
from ...errors import InputError
from ...model.file import ModelLike, opened
from ...model.model import Model
from ..runtime import output_dtype
from . import vendor
from .plans import Choice, plan_conv2d, plan_matmul, require_like
from .shapes import conv2d_shape, matmul_shape
from .vendor import Window

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
# An operator's arguments cannot be objects, so a `Choice` without its kernel goes by its place in this list.
_choices = [Choice()]
_models_by_id: dict[int, Model] = {}  # PyTorch's compiler can hand our code a number, but no object


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    tf32: bool = False,
    kernel: str | None = None,
    model: ModelLike | None = None,
    max_configs: int | None = None,
    config: Config | None = None,
) -> Tensor:
    """`a @ b + bias`, by whichever kernel and config a model expects to be fastest. For `nn.Linear`, pass `weight.T`.

    - `a`, `b`, `bias`: [..., M, K]; [K, N] or [..., K, N]; and [N]. fp8 gives bf16, and i8 gives i32.
    - `out`: the tensor to write into.
    - `tf32`: multiply float32 as tf32. Otherwise it is IEEE arithmetic, whatever PyTorch's settings allow.
    - `kernel`: hold the choice to "triton", "triton-tma" or "vendor".
    - `model`: a `Model` of your own or its path, which brings its kernel.
    - `max_configs`: bounds the configs, and so the compiles, for each dtype, layout and alignment.
    - `config`: run this one, in the kernel "triton" unless `kernel` names the other.
    """
    a, b, bias = _autocast(a, b, bias)
    if _needs_dispatcher(a, b, bias):
        return _into(out, _matmul_op(a, b, bias, tf32, kernel, _choice_number(model, max_configs, config)))
    return _run_matmul(a, b, bias, out, tf32, Choice(kernel, opened(model), max_configs, config))


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out: Tensor | None = None,
    tf32: bool = False,
    kernel: str | None = None,
    model: ModelLike | None = None,
    max_configs: int | None = None,
    config: Config | None = None,
) -> Tensor:
    """A convolution, by whichever kernel and config a model expects to be fastest. Its result is channels-last.

    `x`, `weight`, `bias`, `stride`, `padding`, `dilation` and `groups` are as for `torch.nn.functional.conv2d`.
    `out`, `tf32`, `kernel`, `model`, `max_configs` and `config` are as for `matmul`.
    """
    x, weight, bias = _autocast(x, weight, bias)
    window = Window(_pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation), groups)
    if _needs_dispatcher(x, weight, bias):
        return _into(
            out, _conv2d_op(x, weight, bias, *window, tf32, kernel, _choice_number(model, max_configs, config))
        )
    return _run_conv2d(x, weight, bias, out, window, tf32, Choice(kernel, opened(model), max_configs, config))


def _run_matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, tf32: bool, choice: Choice) -> Tensor:
    kinds = (a.dtype, a.device), (b.dtype, b.device)
    vendor_rounds = a.dtype == torch.float32 and vendor.matmul_precision(a.device) == "tf32"
    plan = plan_matmul(a.shape, a.stride(), b.shape, b.stride(), *kinds, tf32, vendor_rounds, choice)
    return plan.run(a, b, bias, out)


def _run_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None, window: Window, tf32: bool, choice: Choice
) -> Tensor:
    plan = plan_conv2d(x.shape, weight.shape, (x.dtype, x.device), (weight.dtype, weight.device), window, tf32, choice)
    return plan.run(x, weight, bias, out)


def _pair(name: str, value: int | Sequence[int]) -> tuple[int, ...]:
    if isinstance(value, int):
        return value, value
    if isinstance(value, str) or len(value) != 2:
        raise InputError(f"{name} must be a number or a pair, not {value!r}")
    return tuple(value)


def _autocast(a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """As PyTorch does for its own matmul. 8-bit operands stay, and so their bias does."""
    place = "cuda" if a.is_cuda else "cpu"
    if not torch.is_autocast_enabled(place) or a.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return a, b, bias
    dtype = torch.get_autocast_dtype(place)
    return a.to(dtype), b.to(dtype), None if bias is None else bias.to(dtype)


def _needs_dispatcher(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    if torch.compiler.is_compiling() or type(a) not in _PLAIN_TENSORS or type(b) not in _PLAIN_TENSORS:
        return True
    return (a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)) and torch.is_grad_enabled()


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else require_like("out", out, result.shape, result.dtype, result.device).copy_(result)


def _choice_number(model: ModelLike | None, max_configs: int | None, config: Config | None) -> int:
    if model is None and max_configs is None and config is None:
        return 0
    # Plain values, which PyTorch's compiler takes as constants: it compiles anew for others.
    fields = None if config is None else tuple((name, index(value)) for name, value in config.as_dict().items())
    if isinstance(model, Model) and torch.compiler.is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_note_traced_model)
    elif isinstance(model, Model):
        _models_by_id[id(model)] = model
    model_key = id(model) if isinstance(model, Model) else None if model is None else str(model)
    return _register(model_key, None if max_configs is None else index(max_configs), fields)


def _register(model_key: int | str | None, max_configs: int | None, fields: tuple[tuple[str, int], ...] | None) -> int:
    model = _models_by_id[model_key] if isinstance(model_key, int) else opened(model_key)
    choice = Choice(None, model, max_configs, None if fields is None else Config.from_dict(dict(fields)))
    if choice not in _choices:
        _choices.append(choice)
    return _choices.index(choice)


def _note_traced_model(context: Any) -> None:
    model = context.get_local("model")._i_will_not_complain_if_bc_breaks_VariableTracker().realize().value
    _models_by_id[id(model)] = model


# What `torch.compiler.assume_constant_result` does, without its seconds of importing the compiler.
_register._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch.library.custom_op("tile_predictor::matmul", mutates_args=())
def _matmul_op(a: Tensor, b: Tensor, bias: Tensor | None, tf32: bool, kernel: str | None, choice: int) -> Tensor:
    return _run_matmul(a, b, bias, None, tf32, _choices[choice]._replace(kernel=kernel))


@_matmul_op.register_fake
def _empty_product(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return a.new_empty(matmul_shape(a.shape, b.shape), dtype=output_dtype(a.dtype))


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[3:]


def _matmul_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (tf32, kernel, _) = (operand.to(grad.dtype) for operand in ctx.saved_tensors), ctx.options

    def product(left: Tensor, right: Tensor) -> Tensor:
        return _matmul_op(left, right, None, tf32, kernel, 0)  # a config or a model suits the forward problem only

    grad_a = grad_b = grad_bias = None
    if ctx.needs_input_grad[0]:
        grad_a = product(grad, b.mT).sum_to_size(a.shape)
    if b.ndim == 2:  # all rows of all batches are one sum
        a, grad = a.unsqueeze(0).flatten(0, -2), grad.unsqueeze(0).flatten(0, -2)
    if ctx.needs_input_grad[1]:  # laid out as b is, or PyTorch would copy it
        grad_b = (product(grad.mT, a).mT if b.stride(-2) == 1 else product(a.mT, grad)).sum_to_size(b.shape)
    if ctx.needs_input_grad[2]:
        grad_bias = grad.flatten(0, -2).sum(0)
    return grad_a, grad_b, grad_bias, *[None] * len(ctx.options)


_matmul_op.register_autograd(_matmul_gradients, setup_context=_save_inputs)


@torch.library.custom_op("tile_predictor::conv2d", mutates_args=())
def _conv2d_op(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    tf32: bool,
    kernel: str | None,
    choice: int,
) -> Tensor:
    window = Window(tuple(stride), tuple(padding), tuple(dilation), groups)
    return _run_conv2d(x, weight, bias, None, window, tf32, _choices[choice]._replace(kernel=kernel))


@_conv2d_op.register_fake
def _empty_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    shape = conv2d_shape(x.shape, weight.shape, Window(*options[:4]))
    return torch.empty(shape, dtype=output_dtype(x.dtype), device=x.device, memory_format=torch.channels_last)


# An operator too, so that a compiled graph keeps its precision.
@torch.library.custom_op("tile_predictor::conv2d_gradient", mutates_args=())
def _conv2d_gradient_op(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    tf32: bool,
    of_weight: bool,
) -> Tensor:
    result = vendor.conv2d_gradient(grad, x, weight, tf32, Window(stride, padding, dilation, groups), of_weight)
    return result.contiguous(memory_format=torch.channels_last)


@_conv2d_gradient_op.register_fake
def _empty_gradient(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return torch.empty_like(weight if options[-1] else x, memory_format=torch.channels_last)


def _save_gradients_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    *ctx.options, ctx.of_weight = inputs[3:]


def _second_derivatives(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
    """A gradient is linear in `grad` and in the other operand, and does not depend on the operand that it is of.

    So its own gradients are the conv and the other gradient, with `outer` in the place of that operand.
    """
    grad, x, weight = ctx.saved_tensors
    x, weight = (x, outer) if ctx.of_weight else (outer, weight)
    of_grad = _conv2d_op(x, weight, None, *ctx.options, "vendor", 0) if ctx.needs_input_grad[0] else None
    of_other = None
    if ctx.needs_input_grad[1 if ctx.of_weight else 2]:
        of_other = _conv2d_gradient_op(grad, x, weight, *ctx.options, not ctx.of_weight)
    of_operands = (of_other, None) if ctx.of_weight else (None, of_other)
    return of_grad, *of_operands, *[None] * (len(ctx.options) + 1)


_conv2d_gradient_op.register_autograd(_second_derivatives, setup_context=_save_gradients_inputs)


def _conv2d_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = (operand.to(grad.dtype) for operand in ctx.saved_tensors)
    grad_x, grad_weight = (
        _conv2d_gradient_op(grad, x, weight, *ctx.options[:5], of_weight) if is_needed else None
        for of_weight, is_needed in zip((False, True), ctx.needs_input_grad)
    )
    grad_bias = grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
    return grad_x, grad_weight, grad_bias, *[None] * len(ctx.options)


_conv2d_op.register_autograd(_conv2d_gradients, setup_context=_save_inputs)
