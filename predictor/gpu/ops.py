"""`matmul` and `conv2d` on torch tensors: find the device, predict, launch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import torch

from .. import dtypes
from ..config import Config
from ..errors import InputError
from ..model.file import ModelLike, opened
from ..problem import Conv2d, Gemm, Problem
from ..ranking import rank
from .launch import Launch, require_runnable
from .runtime import REFUSALS, TORCH_DTYPES, device_of

SPARES = 8  # configs to go through if the compiler refuses the first


@dataclass
class _Plan:
    """All that a repeated call needs."""

    launches: list[Launch]  # none: the result is empty or all zeros
    out_shape: tuple[int, ...]
    out_strides: tuple[int, ...]
    out_dtype: torch.dtype
    copy_a: bool = False
    copy_b: bool = False

    def run(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if a.is_cuda and a.get_device() != torch.cuda.current_device():
            with torch.cuda.device(a.device):
                return self.run(a, b)
        if (a.requires_grad or b.requires_grad) and torch.is_grad_enabled():
            warnings.warn("predictor.gpu is forward only: no gradient flows through this result", stacklevel=3)
        out = a.new_empty_strided(self.out_shape, self.out_strides, dtype=self.out_dtype)
        while launches := self.launches:
            try:
                launches[0](a, b, out)
                return out
            except REFUSALS:
                if len(launches) == 1:
                    raise
                self.launches = launches[1:]
        return out.zero_()


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    model: ModelLike | None = None,
    max_configs: int | None = None,
    config: Config | None = None,
) -> torch.Tensor:
    """`a @ b` with the predicted config, or with `config`. For `nn.Linear`, pass `x` and `weight.T`.

    `a` is [..., M, K], and `b` is [K, N] or has the same batch. Operands that are neither contiguous nor transposed
    are copied. fp8 gives bf16. `max_configs` bounds the configs, and so the compiles, for each dtype, layout and
    alignment.
    """
    plan = _plan_matmul(
        a.shape,
        a.stride(),
        b.shape,
        b.stride(),
        a.dtype,
        b.dtype,
        a.device,
        b.device,
        opened(model),
        max_configs,
        config,
    )
    return plan.run(a.contiguous() if plan.copy_a else a, b.contiguous() if plan.copy_b else b)


def conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    model: ModelLike | None = None,
    max_configs: int | None = None,
    config: Config | None = None,
) -> torch.Tensor:
    """`torch.nn.functional.conv2d` with no bias. Tensors that are not channels-last are copied."""
    steps = (_pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation), groups)
    plan = _plan_conv(
        x.shape, weight.shape, steps, x.dtype, weight.dtype, x.device, weight.device, opened(model), max_configs, config
    )
    return plan.run(
        x.contiguous(memory_format=torch.channels_last), weight.contiguous(memory_format=torch.channels_last)
    )


def _pair(name: str, value: int | Sequence[int]) -> tuple[int, ...]:
    if isinstance(value, int):
        return value, value
    if isinstance(value, str) or len(value) != 2:
        raise InputError(f"{name} must be a number or a pair, not {value!r}")
    return tuple(value)


def _contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _is_transposed(shape: Sequence[int], strides: Sequence[int], prefer: bool) -> bool | None:
    """None where the tensor is stored neither way. A single row or column is both, and gets `prefer`."""
    swapped = _contiguous_strides([*shape[:-2], shape[-1], shape[-2]])
    expected = {False: _contiguous_strides(shape), True: (*swapped[:-2], swapped[-1], swapped[-2])}
    for transposed in (prefer, not prefer):
        if all(size == 1 or one == other for size, one, other in zip(shape, strides, expected[transposed])):
            return transposed
    return None


def _common_dtype(a: torch.dtype, b: torch.dtype, a_place: torch.device, b_place: torch.device) -> str:
    if a != b or a_place != b_place:
        raise InputError(f"the operands must share a dtype and a device, but are {a} on {a_place} and {b} on {b_place}")
    if a not in TORCH_DTYPES.values():
        raise InputError(f"the kernels take {', '.join(TORCH_DTYPES)}, not {a}")
    return dtypes.canonical(a)


def _launches(
    problem: Problem, place: torch.device, model: ModelLike | None, max_configs: int | None, config: Config | None
) -> list[Launch]:
    require_runnable(problem, config.split_k if config else 1)
    picks = rank(
        problem,
        device_of(place),
        top=SPARES,
        kernel="triton",
        model=model,
        candidates=[config] if config else None,
        max_configs=max_configs,
    )
    return [Launch(problem, pick.config) for pick in picks]


@lru_cache(maxsize=16384)
def _plan_matmul(
    a_shape: torch.Size,
    a_strides: tuple[int, ...],
    b_shape: torch.Size,
    b_strides: tuple[int, ...],
    a_dtype: torch.dtype,
    b_dtype: torch.dtype,
    a_place: torch.device,
    b_place: torch.device,
    *choice: Any,
) -> _Plan:
    dtype = _common_dtype(a_dtype, b_dtype, a_place, b_place)
    if min(len(a_shape), len(b_shape)) < 2 or a_shape[-1] != b_shape[-2] or b_shape[:-2] not in ((), a_shape[:-2]):
        raise InputError(
            f"cannot multiply {tuple(a_shape)} by {tuple(b_shape)}: need [..., M, K] by [K, N] or [..., K, N]"
        )
    (k, n), batch = b_shape[-2:], prod(b_shape[:-2])
    out_shape = (*a_shape[:-1], n)
    plan = _Plan([], out_shape, _contiguous_strides(out_shape), TORCH_DTYPES[dtypes.default_output(dtype)])
    if prod(out_shape) * k:
        m = prod(a_shape[:-1]) // batch  # with one b for all, the batch of a is just more rows
        trans_a, trans_b = _is_transposed(a_shape, a_strides, False), _is_transposed(b_shape, b_strides, True)
        plan.copy_a, plan.copy_b = trans_a is None or (trans_a and m != a_shape[-2]), trans_b is None
        problem = Gemm(
            m, n, k, dtype=dtype, batch=batch, trans_a=bool(trans_a and not plan.copy_a), trans_b=bool(trans_b)
        )
        plan.launches = _launches(problem, a_place, *choice)
    return plan


@lru_cache(maxsize=16384)
def _plan_conv(
    x_shape: torch.Size,
    w_shape: torch.Size,
    steps: tuple[Any, ...],
    x_dtype: torch.dtype,
    w_dtype: torch.dtype,
    x_place: torch.device,
    w_place: torch.device,
    *choice: Any,
) -> _Plan:
    dtype, (stride, padding, dilation, groups) = _common_dtype(x_dtype, w_dtype, x_place, w_place), steps
    if groups != 1:
        raise InputError("grouped convs are not supported: use torch.nn.functional.conv2d")
    if len(x_shape) != 4 or len(w_shape) != 4 or x_shape[1] != w_shape[1]:
        raise InputError(f"cannot convolve {tuple(x_shape)} with {tuple(w_shape)}: need [N, C, H, W] and [F, C, R, S]")
    if stride[0] != stride[1] or dilation[0] != dilation[1]:
        raise InputError("stride and dilation must each be the same in height and width")
    problem = Conv2d(
        batch=x_shape[0],
        in_channels=x_shape[1],
        in_h=x_shape[2],
        in_w=x_shape[3],
        out_channels=w_shape[0],
        filter_h=w_shape[2],
        filter_w=w_shape[3],
        stride=stride[0],
        pad_h=padding[0],
        pad_w=padding[1],
        dilation=dilation[0],
        dtype=dtype,
    )
    filters, height, width = problem.out_channels, problem.out_h, problem.out_w
    shape, strides = (problem.batch, filters, height, width), (height * width * filters, 1, width * filters, filters)
    return _Plan(_launches(problem, x_place, *choice), shape, strides, TORCH_DTYPES[problem.out_dtype])
