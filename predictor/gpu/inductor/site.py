"""One GEMM or conv of a graph, in plain terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, NamedTuple

import torch
from torch._inductor.virtualized import V

from ...config import Config
from ...families.inductor import Inductor
from ...families.inductor_conv import InductorConv
from ...problem import MAX_SIZE, Conv2d, Gemm, Problem
from .epilogues import ConvEpilogue, Epilogue, may_fuse

# A dynamic size without a bound is taken to reach this, or 8 times its first value.
LARGE_SIZE, LARGE_BATCH_OF_IMAGES = 4096, 64


class Size(NamedTuple):
    first: int  # in the call that is being compiled
    least: int
    most: float
    is_aligned: bool  # known to be a multiple of 16 in every call

    @staticmethod
    def of(expression: Any) -> "Size":
        sizes = V.graph.sizevars
        first, is_aligned = sizes.optimization_hint(expression), sizes.statically_known_multiple_of(expression, 16)
        if not getattr(expression, "free_symbols", None):
            return Size(first, first, first, is_aligned)
        bounds = sizes.shape_env.bound_sympy(expression)
        least, most = int(max(bounds.lower, 0)), int(bounds.upper) if bounds.upper <= MAX_SIZE else inf
        return Size(first, least, most, is_aligned)

    @property
    def is_dynamic(self) -> bool:
        return self.least < self.most

    def samples(self, has_rows: bool, large: int = LARGE_SIZE) -> tuple[int, ...]:
        """Its first value, and the ends of its range. Rows of an unknown length are loaded as if it were odd."""
        most = max(large, 8 * self.first) if self.most == inf else int(self.most)
        is_odd = has_rows and self.is_dynamic and not self.is_aligned
        return tuple(min(max(size, 1) | is_odd, MAX_SIZE) for size in (self.first, self.least, most))


@dataclass(frozen=True)
class Site:
    family: ClassVar[Inductor]  # whose model chooses
    node: torch.fx.Node
    place: torch.device
    sizes: tuple[Size, ...]  # those that may be dynamic
    dtype: torch.dtype
    obstacle: str | None  # why only ATen may run it
    allows_tma: bool

    @property
    def is_dynamic(self) -> bool:
        return any(size.is_dynamic for size in self.sizes)

    def problems(self) -> Sequence[Problem]:
        """At the first call's sizes; and if those are dynamic, at the least and at the greatest."""
        raise NotImplementedError

    def epilogue(self) -> Epilogue | ConvEpilogue:
        raise NotImplementedError

    def may_fuse(self, config: Config) -> bool:
        return True


@dataclass(frozen=True)
class GemmSite(Site):
    """Its sizes are the batch, M, N and K."""

    family = Inductor()
    op: str
    out_dtype: torch.dtype
    trans_a: bool
    trans_b: bool
    time_us: Callable[[Sequence[Config]], list[float]]  # infinite for a config that the compiler refuses

    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.node)

    def may_fuse(self, config: Config) -> bool:
        return may_fuse(config)

    def problems(self) -> list[Gemm]:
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


@dataclass(frozen=True)
class ConvSite(Site):
    """Its one size is the batch."""

    family = InductorConv()
    fields: Mapping[str, Any]  # the other sizes of a `Conv2d`
    is_channels_last: bool  # in this graph, whoever runs it

    def epilogue(self) -> ConvEpilogue:
        return ConvEpilogue.of(self.node, not self.is_channels_last)

    def problems(self) -> list[Conv2d]:
        batches = self.sizes[0].samples(False, LARGE_BATCH_OF_IMAGES)[: 3 if self.is_dynamic else 1]
        return [Conv2d(batch=batch, dtype=str(self.dtype), **self.fields) for batch in batches]

    def __str__(self) -> str:
        sizes = "{in_h}x{in_w}x{in_channels} -> {out_channels}, {filter_h}x{filter_w} stride {stride}".format(
            **self.fields
        )
        return f"conv {self.sizes[0].first}x{sizes} {str(self.dtype).removeprefix('torch.')}"
