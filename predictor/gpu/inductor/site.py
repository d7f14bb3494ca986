"""One GEMM of a graph, in plain terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch

from ...config import Config
from ...problem import MAX_SIZE, Gemm

LARGE_SIZE = 4096  # a dynamic size without a bound is taken to reach this, or 8 times its first value


class Size(NamedTuple):
    first: int  # in the call that is being compiled
    least: int
    most: float
    is_aligned: bool  # known to be a multiple of 16 in every call

    def samples(self, has_rows: bool) -> tuple[int, ...]:
        """Its first value, and the ends of its range. Rows of an unknown length are loaded as if it were odd."""
        most = max(LARGE_SIZE, 8 * self.first) if self.most == inf else int(self.most)
        is_odd = has_rows and self.least < self.most and not self.is_aligned
        return tuple(min(max(size, 1) | is_odd, MAX_SIZE) for size in (self.first, self.least, most))


@dataclass(frozen=True)
class Site:
    op: str
    node: torch.fx.Node
    place: torch.device
    sizes: tuple[Size, ...]  # batch, M, N and K
    dtype: torch.dtype
    out_dtype: torch.dtype
    trans_a: bool
    trans_b: bool
    obstacle: str | None  # why only ATen may run it
    allows_tma: bool
    time_us: Callable[[Sequence[Config]], list[float]]  # infinite for a config that the compiler refuses

    @property
    def is_dynamic(self) -> bool:
        return any(size.least < size.most for size in self.sizes)

    def problems(self) -> list[Gemm]:
        """At the first call's sizes; and if those are dynamic, at the least and at the greatest."""
        is_tf32 = self.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        dtype, out_dtype = "tf32" if is_tf32 else str(self.dtype), str(self.out_dtype)
        samples = zip(*map(Size.samples, self.sizes, (False, self.trans_a, True, True)))
        problems = [
            Gemm(m, n, k, batch=batch, dtype=dtype, out_dtype=out_dtype, trans_a=self.trans_a, trans_b=self.trans_b)
            for batch, m, n, k in samples
        ]
        return problems if self.is_dynamic else problems[:1]

    def __str__(self) -> str:
        batch, m, n, k = (size.first for size in self.sizes)
        layout = ("a.T" if self.trans_a else "a") + (" @ b.T" if self.trans_b else " @ b")
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.op} {f'{batch} x ' if batch > 1 else ''}{m}x{n}x{k} {dtype} {layout}"
