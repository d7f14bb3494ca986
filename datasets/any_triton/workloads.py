"""What a workload is, and the inputs that workloads are made of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
FP8 = torch.float8_e4m3fn


class Workload(NamedTuple):
    """`run` takes a number of tokens and a variant, calls a library as its users do, and returns what that gave."""

    library: str
    name: str
    run: Callable[[int, Any], Any]
    tokens: Sequence[int]
    variants: Sequence[Any]  # such as widths. Most need compiles of their own


WORKLOADS: list[Workload] = []


def workload(library: str, tokens: Sequence[int], variants: Sequence[Any]) -> Callable[[Any], Any]:
    def register(run: Callable[[int, Any], Any]) -> Any:
        WORKLOADS.append(Workload(library, run.__name__, run, tokens, variants))
        return run

    return register


def values(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (torch.randn(shape, device=PLACE) / 4).to(dtype)


def leaf(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return values(*shape, dtype=dtype).requires_grad_()


def scales(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (0.5 + torch.rand(shape, device=PLACE)).to(dtype)


def integers(high: int, *shape: int, dtype: torch.dtype = torch.int8) -> torch.Tensor:
    return torch.randint(high, shape, device=PLACE, dtype=dtype)


def cuts(total: int, parts: int, multiple: int = 1) -> torch.Tensor:
    """Where each of some uneven parts starts, and then the total."""
    inner = (torch.rand(parts - 1).sort().values * (total // multiple)).int() * multiple
    return torch.cat([torch.tensor([0]), inner, torch.tensor([total])]).int().to(PLACE)


def forward_and_backward(function: Callable[..., Any], *inputs: Any, **options: Any) -> list[torch.Tensor]:
    out = function(*inputs, **options)
    out = out[0] if isinstance(out, tuple) else out
    leaves = [one for one in inputs if isinstance(one, torch.Tensor) and one.requires_grad]
    gradients = torch.autograd.grad(out, leaves, values(*out.shape, dtype=out.dtype), allow_unused=True)
    return [out.detach(), *(one for one in gradients if one is not None)]
