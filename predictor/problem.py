"""What is to be computed. Always row-major, as in PyTorch."""

from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import ClassVar, NamedTuple
from zlib import crc32

from . import dtypes
from .errors import InputError, unknown

MAX_SIZE = 2**31 - 1
FOLDS = 5
TEST_FOLD = 0


class Signature(NamedTuple):
    """What a compiler specializes a kernel on. Problems with one signature share their candidates and limits."""

    op: str
    dtype: str  # the family
    layout: str
    unaligned: str  # the contiguous dimensions, of "mnk", that are not multiples of 16
    descriptors: str = ""  # what they load, "matrices" or "patches", if the kernel has them and the problem allows


class GemmView(NamedTuple):
    """Any problem as the GEMM that a tiled kernel runs."""

    batch: int
    m: int
    n: int
    k: int
    trans_a: bool
    trans_b: bool
    a_elements: int  # as stored: a conv's input, not the matrix that it stands for
    taps: int = 1  # of a conv's filter. K runs through all channels of one tap, and then the next tap
    stride: int = 1
    out_h: int = 1  # M runs through the images, rows and columns of a conv's output
    out_w: int = 1

    @property
    def channels(self) -> int:
        return self.k // self.taps

    @property
    def b_elements(self) -> int:
        return self.batch * self.n * self.k

    @property
    def out_elements(self) -> int:
        return self.batch * self.m * self.n


def whole_number(name: str, value: object, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise InputError(f"{name} must be a whole number, not {value!r}")
        value = int(value)
    if not least <= value <= MAX_SIZE:
        raise InputError(f"{name} must be from {least} to {MAX_SIZE:,}, not {value}")
    return value


def true_or_false(name: str, value: object) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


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
    out_dtype: str = ""  # the input's type; bf16 for fp8, f32 for tf32, i32 for i8

    def __post_init__(self) -> None:
        _normalize(self, ("m", "n", "k", "batch"))
        for name in ("trans_a", "trans_b"):
            self.__dict__[name] = true_or_false(name, getattr(self, name))

    @property
    def bmnk(self) -> tuple[int, int, int, int]:
        return self.batch, self.m, self.n, self.k

    @property
    def as_gemm(self) -> GemmView:
        return GemmView(self.batch, self.m, self.n, self.k, self.trans_a, self.trans_b, self.batch * self.m * self.k)

    @property
    def columns(self) -> dict[str, object]:
        """The problem as a row of a table."""
        return {"dtype": self.dtype, "batch": self.batch} | vars(self)

    @property
    def layout(self) -> str:
        return ("a.T" if self.trans_a else "a") + (" @ b.T" if self.trans_b else " @ b")

    @property
    def signature(self) -> Signature:
        m = "m" if self.trans_a and self.m % 16 else ""
        unaligned = m + ("n" if self.n % 16 else "") + ("k" if self.k % 16 else "")
        return Signature(self.op, dtypes.family(self.dtype), self.layout, unaligned)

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
    def as_gemm(self) -> GemmView:
        inputs = self.batch * self.in_h * self.in_w * self.in_channels
        taps = self.filter_h * self.filter_w
        return GemmView(*self.bmnk, self.layout == "nchw", True, inputs, taps, self.stride, self.out_h, self.out_w)

    @property
    def columns(self) -> dict[str, object]:
        """The problem as a row of a table."""
        return {"dtype": self.dtype} | vars(self)

    @property
    def signature(self) -> Signature:
        n, k = self.out_channels // self.groups, self.in_channels // self.groups
        layout = self.layout + (", grouped" if self.groups > 1 else "")
        return Signature(self.op, dtypes.family(self.dtype), layout, ("n" if n % 16 else "") + ("k" if k % 16 else ""))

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


_CONV_SIZES = tuple(field.name for field in fields(Conv2d) if field.type is int)

Problem = Gemm | Conv2d
OPS: dict[str, type[Problem]] = {Gemm.op: Gemm, Conv2d.op: Conv2d}


def group_hash(sizes: tuple[int, ...]) -> int:
    """The same in every process and release: it fixes which problems are the test set."""
    return crc32(",".join(map(str, sizes)).encode())


def size_class(problem: Problem) -> str:
    batch, m, n, k = problem.bmnk
    return SIZE_CLASSES[sum(batch * m * n * k > edge for edge in (1e8, 3e9, 1e11))]


SIZE_CLASSES = ("small (to 1e8 MACs)", "medium (to 3e9)", "large (to 1e11)", "very large")
