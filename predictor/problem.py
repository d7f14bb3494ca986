"""What is to be computed. Always row-major, as in PyTorch."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import ClassVar, NamedTuple
from zlib import crc32

from . import dtypes
from .errors import InputError, unknown

MAX_SIZE = 2**31 - 1
FOLDS = 5
TEST_FOLD = 0


class Traits(NamedTuple):
    """The kind of a problem. Problems of one kind compile to the same code, so they share candidates and limits."""

    op: str
    dtype: str  # the family
    layout: str
    unaligned: str  # the contiguous dimensions, of "mnk", that are not multiples of 16


def whole_number(name: str, value: object, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise InputError(f"{name} must be a whole number, not {value!r}")
        value = int(value)
    if not least <= value <= MAX_SIZE:
        raise InputError(f"{name} must be from {least} to {MAX_SIZE:,}, not {value}")
    return value


def _normalize(problem: "Problem", sizes: tuple[str, ...]) -> None:
    values = problem.__dict__
    for name in sizes:
        values[name] = whole_number(name, values[name], least=0 if name.startswith("pad") else 1)
    values["dtype"] = dtypes.canonical(problem.dtype)
    values["out_dtype"] = dtypes.canonical(problem.out_dtype or dtypes.default_output(problem.dtype))


@dataclass(frozen=True)
class Gemm:
    """out[batch, m, n] = a[batch, m, k] @ b[batch, k, n]. `trans_b`: b is stored [n, k], as in `nn.Linear`."""

    op: ClassVar[str] = "gemm"
    m: int
    n: int
    k: int
    _: KW_ONLY
    dtype: str = "bf16"
    batch: int = 1
    trans_a: bool = False
    trans_b: bool = False
    out_dtype: str = ""  # the input's type; bf16 for fp8, i32 for i8

    def __post_init__(self) -> None:
        _normalize(self, ("m", "n", "k", "batch"))
        for name in ("trans_a", "trans_b"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
            self.__dict__[name] = bool(getattr(self, name))

    @property
    def bmnk(self) -> tuple[int, int, int, int]:
        return self.batch, self.m, self.n, self.k

    @property
    def layout(self) -> str:
        return ("a.T" if self.trans_a else "a") + (" @ b.T" if self.trans_b else " @ b")

    @property
    def traits(self) -> Traits:
        m = "m" if self.trans_a and self.m % 16 else ""
        unaligned = m + ("n" if self.n % 16 else "") + ("k" if self.k % 16 else "")
        return Traits(self.op, dtypes.family(self.dtype), self.layout, unaligned)

    @property
    def layer(self) -> tuple[int, ...]:
        """What stays the same when only the batch of tokens changes: the weight's shape."""
        return self.n, self.k

    def __str__(self) -> str:
        batch = f"{self.batch} x " if self.batch > 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k} {self.dtype} {self.layout}"


@dataclass(frozen=True, kw_only=True)
class Conv2d:
    """A forward convolution. Padding is on each side; channels are totals over all groups."""

    op: ClassVar[str] = "conv2d"
    batch: int = 1
    in_h: int
    in_w: int
    in_channels: int
    out_channels: int
    filter_h: int
    filter_w: int
    stride: int = 1
    pad_h: int = 0
    pad_w: int = 0
    dilation: int = 1
    groups: int = 1
    layout: str = "nhwc"
    dtype: str = "bf16"
    out_dtype: str = ""

    def __post_init__(self) -> None:
        _normalize(self, _CONV_SIZES)
        self.__dict__["layout"] = str(self.layout).strip().lower()
        if self.layout not in ("nhwc", "nchw"):
            raise unknown("conv layout", self.layout, ("nhwc", "nchw"))
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise InputError(f"groups ({self.groups}) must divide in_channels and out_channels")
        if self.out_h < 1 or self.out_w < 1:
            raise InputError(
                f"the {self.filter_h}x{self.filter_w} filter (dilation {self.dilation}) is larger than its "
                f"padded {self.in_h + 2 * self.pad_h}x{self.in_w + 2 * self.pad_w} input"
            )

    @property
    def out_h(self) -> int:
        return (self.in_h + 2 * self.pad_h - self.dilation * (self.filter_h - 1) - 1) // self.stride + 1

    @property
    def out_w(self) -> int:
        return (self.in_w + 2 * self.pad_w - self.dilation * (self.filter_w - 1) - 1) // self.stride + 1

    @property
    def bmnk(self) -> tuple[int, int, int, int]:
        """The implicit GEMM, one for each group: output pixels by filters by filter elements."""
        depth = self.filter_h * self.filter_w * self.in_channels // self.groups
        return self.groups, self.batch * self.out_h * self.out_w, self.out_channels // self.groups, depth

    @property
    def traits(self) -> Traits:
        n, k = self.out_channels // self.groups, self.in_channels // self.groups
        layout = self.layout + (", grouped" if self.groups > 1 else "")
        return Traits(self.op, dtypes.family(self.dtype), layout, ("n" if n % 16 else "") + ("k" if k % 16 else ""))

    @property
    def layer(self) -> tuple[int, ...]:
        """Every size but the batch."""
        return tuple(getattr(self, name) for name in _CONV_SIZES[1:])

    def __str__(self) -> str:
        extras = [(name, getattr(self, name)) for name in ("stride", "dilation", "groups")]
        return (
            f"{self.batch}x{self.in_h}x{self.in_w}x{self.in_channels} -> {self.out_channels}, "
            f"{self.filter_h}x{self.filter_w} pad {self.pad_h},{self.pad_w}"
            + "".join(f" {name} {value}" for name, value in extras if value > 1)
            + f" {self.dtype} {self.layout}"
        )


_CONV_SIZES = (
    "batch", "in_h", "in_w", "in_channels", "out_channels", "filter_h", "filter_w",
    "stride", "pad_h", "pad_w", "dilation", "groups",
)  # fmt: skip

Problem = Gemm | Conv2d


def problem_row(problem: Problem) -> dict[str, object]:
    """The columns of a problem in a table."""
    return {"dtype": problem.dtype, "batch": problem.batch} | vars(problem)


def group_hash(sizes: tuple[int, ...]) -> int:
    """The same in every process and release: it fixes which problems are the test set."""
    return crc32(",".join(map(str, sizes)).encode())


def size_class(problem: Problem) -> str:
    batch, m, n, k = problem.bmnk
    return SIZE_CLASSES[sum(batch * m * n * k > edge for edge in (1e8, 3e9, 1e11))]


SIZE_CLASSES = ("small (to 1e8 MACs)", "medium (to 3e9)", "large (to 1e11)", "very large")
