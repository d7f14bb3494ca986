"""Who runs a call of `matmul` or `conv2d`: chosen once for each shape, and remembered."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import prod
from typing import NamedTuple

import torch

from ... import dtypes
from ...config import Config
from ...errors import InputError, unknown
from ...families.auto import Auto
from ...families.ours import OURS, runner
from ...families.vendor import VENDOR
from ...model.model import Model
from ...model.scorer import LEADERS
from ...problem import Conv2d, Gemm, Problem
from ...ranking import Prediction, choose_family, rank
from ..refusals import REFUSALS
from ..runtime import TORCH_DTYPES, device_of, output_dtype
from . import vendor
from .launch import Launch, launch_of, require_runnable, rounded_to_tf32
from .shapes import conv2d_shape, is_transposed, matmul_shape

KERNELS = (Auto.name, *OURS, "vendor")

Prepare = Callable[[torch.Tensor], torch.Tensor]

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    """The arguments by which a caller steers the pick."""

    kernel: str | None = None
    model: Model | None = None
    max_configs: int | None = None
    config: Config | None = None

    def resolved_kernel(self) -> str:
        name = self.kernel or ("triton" if self.config else Auto.name)
        if self.model is not None:
            name = choose_family(self.kernel, self.model).name
        if name not in KERNELS:
            raise unknown("kernel", name, KERNELS)
        if name == "vendor" and self.config is not None:
            raise InputError("the vendor's library takes no config")
        return name


@dataclass
class Plan:
    """All that a repeated call needs."""

    out_shape: tuple[int, ...]
    out_dtype: torch.dtype
    memory_format: torch.memory_format
    bias_shape: tuple[int]
    by_vendor: Callable[..., torch.Tensor] | None  # runs once no launch is left. None: the choice is held to ours
    launches: Sequence[Launch] = ()  # the next takes over if the compiler refuses one
    prepare_a: Prepare | None = None  # a copy in a layout that our kernels take
    prepare_b: Prepare | None = None
    rounds_to_tf32: bool = False

    @cached_property
    def _out_strides(self) -> tuple[int, ...]:
        """PyTorch allocates sooner by strides than by a memory format."""
        return torch.empty(self.out_shape, device="meta", memory_format=self.memory_format).stride()

    def run(
        self, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor | None
    ) -> torch.Tensor:
        if a.is_cuda and a.get_device() != torch.cuda.current_device():
            with torch.cuda.device(a.device):
                return self.run(a, b, bias, out)
        if bias is not None:
            bias = _aligned(require_like("bias", bias, self.bias_shape, self.out_dtype, a.device).contiguous())
        a, b = self.prepare_a(a) if self.prepare_a else a, self.prepare_b(b) if self.prepare_b else b
        if out is None:
            return self._compute(a, b, bias, None)
        require_like("out", out, self.out_shape, self.out_dtype, a.device)
        inputs = [tensor.untyped_storage().data_ptr() for tensor in (a, b, bias) if tensor is not None]
        is_dense = out.is_contiguous(memory_format=self.memory_format) and out.data_ptr() % 16 == 0
        result = self._compute(a, b, bias, out if is_dense and out.untyped_storage().data_ptr() not in inputs else None)
        if result is not out:
            return out.copy_(result)
        torch.autograd.graph.increment_version(out)
        return out

    def _compute(
        self, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor | None
    ) -> torch.Tensor:
        while launches := self.launches:
            if out is None:
                out = torch.empty_strided(self.out_shape, self._out_strides, dtype=self.out_dtype, device=a.device)
            try:
                loadable = rounded_to_tf32 if self.rounds_to_tf32 else _aligned
                launches[0](loadable(a), loadable(b), out, bias)
                return out
            except REFUSALS as error:
                if len(launches) == 1 and self.by_vendor is None:
                    raise
                log.warning("the compiler refused a config, so the next candidate runs: %s", error)
                self.launches = launches[1:]
        assert self.by_vendor is not None
        return self.by_vendor(a, b, bias).contiguous(memory_format=self.memory_format)

    def choose(
        self, problem_of: Callable[[], Problem], place: torch.device, choice: Choice, vendor_is_slow: bool = False
    ) -> "Plan":
        """`problem_of` raises an InputError for a call that our kernels cannot run.

        `vendor_is_slow` says that PyTorch's settings keep the vendor library from the precision that is asked for.
        """
        kernel = choice.resolved_kernel()
        if kernel == "vendor" or not prod(self.out_shape):
            return self._left_to_vendor("it was asked for" if kernel == "vendor" else "the result is empty")
        try:
            problem, device = problem_of(), device_of(place)
            require_runnable(problem, choice.config.split_k if choice.config else 1)
        except InputError as error:
            if kernel in OURS:
                raise
            return self._left_to_vendor(str(error))
        if kernel in OURS:
            self.by_vendor = None
        elif vendor_is_slow and OURS["triton"].runs(problem.dtype, device):
            kernel, choice = "triton", choice._replace(model=None)
        elif problem.dtype == "tf32" and choice.config is None:
            return self._left_to_vendor("it rounds to tf32 as it loads, where our kernels need a rounded copy")
        elif dtypes.family(problem.dtype) == "fp8" and choice.config is None:
            return self._left_to_vendor("our kernels' fp8 was timed with short sums, which can be far off")
        self.rounds_to_tf32 = problem.dtype == "tf32"
        ranked = partial(rank, problem, device, top=LEADERS, kernel=kernel, model=choice.model)
        picks = ranked(candidates=[choice.config] if choice.config else None, max_configs=choice.max_configs)
        runners = [kernel if kernel in OURS else runner(pick.config) for pick in picks]
        ours = [*runners, "vendor"].index("vendor")
        self.launches = [
            launch_of(name, problem, pick.config, device, fast_accum=False) for name, pick in zip(runners, picks[:ours])
        ]
        if log.isEnabledFor(logging.INFO):
            who = f"{runners[0]} runs {picks[0].config}" if ours else "the vendor library runs"
            log.info("%s: %s: %s", problem, who, _why(picks[0], kernel, choice, ranked))
        return self

    def _left_to_vendor(self, reason: str) -> "Plan":
        log.info("a result of shape %s: the vendor library runs: %s", self.out_shape, reason)
        return self


def _why(pick: Prediction, kernel: str, choice: Choice, ranked: Callable[..., list[Prediction]]) -> str:
    if choice.config is not None:
        return "it was asked for"
    if pick.source != "model":
        return str(pick.reason)
    if kernel in OURS:
        return f"the first pick of that kernel's model{f', though {pick.reason}' if pick.reason else ''}"
    if pick.config == VENDOR:
        return "the model expects none of our configs to be faster"
    speeds = {one.config: one.efficiency or 1 for one in ranked(candidates=[pick.config, VENDOR])}
    return f"the model expects {speeds[pick.config] / speeds[VENDOR]:.2f} times the vendor's speed"


def require_like(
    name: str, tensor: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, place: torch.device
) -> torch.Tensor:
    if tensor.shape != shape or tensor.dtype != dtype or tensor.device != place:
        raise InputError(
            f"{name} must be {tuple(shape)} of {dtype} on {place}, "
            f"but is {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}"
        )
    return tensor


def _aligned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


Kind = tuple[torch.dtype, torch.device]


def _require_same(a: Kind, b: Kind) -> None:
    if a != b:
        raise InputError(f"the operands must share a dtype and a device, but are {a[0]} on {a[1]} and {b[0]} on {b[1]}")


def _dtype_name(dtype: torch.dtype, tf32: bool) -> str:
    if dtype not in TORCH_DTYPES.values():
        raise InputError(f"the kernels take {', '.join(TORCH_DTYPES)}, not {dtype}")
    return "tf32" if tf32 and dtype == torch.float32 else dtypes.canonical(dtype)


@lru_cache(maxsize=16384)
def plan_matmul(
    a_shape: torch.Size,
    a_strides: tuple[int, ...],
    b_shape: torch.Size,
    b_strides: tuple[int, ...],
    a_kind: Kind,
    b_kind: Kind,
    tf32: bool,
    vendor_rounds: bool,
    choice: Choice,
) -> Plan:
    """`vendor_rounds` says whether PyTorch's settings have the vendor library round float32 to tf32."""
    _require_same(a_kind, b_kind)
    shape, (dtype, place), (k, n) = matmul_shape(a_shape, b_shape), a_kind, b_shape[-2:]
    plan = Plan(shape, output_dtype(dtype), torch.contiguous_format, (n,), partial(vendor.matmul, tf32=tf32))
    if k == 0:
        return plan  # zeros, for which there is nothing to launch

    def problem_of() -> Gemm:
        batches = shape[:-2] if len(b_shape) > 2 else ()  # with one b for all, the batch of a is just more rows
        m = prod(shape[:-1]) // prod(batches)
        trans_a, trans_b = is_transposed(a_shape, a_strides, False), is_transposed(b_shape, b_strides, True)
        copies_a = trans_a is None or (trans_a and m != a_shape[-2]) or prod(a_shape) != prod(batches) * m * k
        copies_b = trans_b is None or prod(b_shape) != prod(batches) * k * n
        if (copies_a or copies_b) and choice.resolved_kernel() not in OURS:
            raise InputError("our kernels would first have to copy an operand")
        if copies_a:
            plan.prepare_a = lambda a: (a.expand(*batches, m, k) if batches else a).contiguous()
        if copies_b:
            plan.prepare_b = lambda b: b.expand(*batches, k, n).contiguous()
        layout = {"trans_a": bool(trans_a) and not copies_a, "trans_b": bool(trans_b) and not copies_b}
        return Gemm(m, n, k, dtype=_dtype_name(dtype, tf32), batch=prod(batches), **layout)  # type: ignore[arg-type]

    return plan.choose(problem_of, place, choice, vendor_is_slow=dtype == torch.float32 and vendor_rounds != tf32)


@lru_cache(maxsize=16384)
def plan_conv2d(
    x_shape: torch.Size,
    w_shape: torch.Size,
    x_kind: Kind,
    w_kind: Kind,
    window: vendor.Window,
    tf32: bool,
    choice: Choice,
) -> Plan:
    _require_same(x_kind, w_kind)
    (dtype, place), shape = x_kind, conv2d_shape(x_shape, w_shape, window)
    by_vendor = partial(vendor.conv2d, tf32=tf32, window=window)
    plan = Plan(shape, output_dtype(dtype), torch.channels_last, (shape[1],), by_vendor)
    plan.prepare_a = plan.prepare_b = _channels_last

    def problem_of() -> Conv2d:
        if window.stride[0] != window.stride[1] or window.dilation[0] != window.dilation[1]:
            raise InputError("our kernels need stride and dilation to be the same in height and width")
        return Conv2d(
            batch=x_shape[0],
            in_channels=x_shape[1],
            in_h=x_shape[2],
            in_w=x_shape[3],
            out_channels=w_shape[0],
            filter_h=w_shape[2],
            filter_w=w_shape[3],
            stride=window.stride[0],
            pad_h=window.padding[0],
            pad_w=window.padding[1],
            dilation=window.dilation[0],
            groups=window.groups,
            dtype=_dtype_name(dtype, tf32),
        )

    return plan.choose(problem_of, place, choice)
