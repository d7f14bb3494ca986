"""What is to be computed. Always row-major, as in PyTorch."""

from dataclasses import KW_ONLY, dataclass, fields
from math import gcd
from numbers import Integral
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from . import dtypes
from .errors import InputError, unknown
from .frozen import FrozenDict

MAX_SIZE = 2**31 - 1
FOLDS = 5
TEST_FOLD = 0
FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS = DIRECTIONS = ("forward", "backward_data", "backward_weights")
# As MIOpen, rocMLIR and cuDNN abbreviate them.
_ABBREVIATIONS = {FORWARD: "fwd fprop", BACKWARD_DATA: "bwd dgrad", BACKWARD_WEIGHTS: "wrw wgrad"}
_DIRECTION_SPELLINGS = {word: direction for direction, words in _ABBREVIATIONS.items() for word in words.split()}
PER_AXIS = ("stride", "dilation")  # one number, or a pair for the height and the width


class Signature(NamedTuple):
    """A specialization key: what a compiler specializes a kernel on.

    Problems with one signature share their candidates and limits.
    """

    op: str
    dtype: str  # the family
    layout: str
    unaligned: str  # the contiguous dimensions, of "mnk", that are not multiples of 16
    descriptors: str = ""  # what they load, "matrices" or "patches", if the kernel has them and the problem allows
    direction: str = FORWARD
    variant: str = ""  # the values of those further columns of a user's table that are no numbers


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
    n_taps: int = 1  # for backward weights, where it is N that runs through the taps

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


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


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


class _Usual:
    """What GEMMs and convs share."""

    bmnk: Any

    @property
    def sizes(self) -> dict[str, float]:
        """Those that a model's range is of."""
        return dict(zip(("batch", "M", "N", "K"), self.bmnk))

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Gemm(_Usual):
    """A matrix multiply, row-major: `out[batch, m, n] = a[batch, m, k] @ b[batch, k, n]`.

    - `m`, `n`, `k`, `batch`: those sizes.
    - `dtype`: of the inputs, such as "bf16", "f16", "f32", "tf32", "i8" or "fp8_e4m3".
    - `trans_a`: a is stored [k, m].
    - `trans_b`: b is stored [n, k], as in `nn.Linear`.
    - `out_dtype`: by default the inputs' type, but bf16 for fp8, f32 for tf32 and i32 for i8.
    """

    op: ClassVar[str] = "gemm"
    direction: ClassVar[str] = FORWARD
    m: int
    n: int
    k: int
    _: KW_ONLY
    dtype: str = "bf16"
    batch: int = 1
    trans_a: bool = False
    trans_b: bool = False
    out_dtype: str = ""

    def __post_init__(self) -> None:
        _normalize(self, ("m", "n", "k", "batch"))
        for name in ("trans_a", "trans_b"):
            self.__dict__[name] = true_or_false(name, getattr(self, name))

    @property
    def bmnk(self) -> tuple[int, int, int, int]:
        return self.batch, self.m, self.n, self.k

    @property
    def macs(self) -> int:
        return self.batch * self.m * self.n * self.k

    @property
    def as_gemm(self) -> GemmView:
        return GemmView(self.batch, self.m, self.n, self.k, self.trans_a, self.trans_b, self.batch * self.m * self.k)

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


class Axis(NamedTuple):
    """A conv along its height or its width."""

    size: int  # of the input
    taps: int
    stride: int
    pad: int
    dilation: int

    @property
    def reach(self) -> int:
        """From the first tap to the last, in pixels of the input."""
        return self.dilation * (self.taps - 1)

    @property
    def out_size(self) -> int:
        return (self.size + 2 * self.pad - self.reach - 1) // self.stride + 1

    @property
    def least_source(self) -> int:
        """The smallest input that would give an output of this size."""
        return (self.size - 1) * self.stride + self.reach + 1 - 2 * self.pad

    def backward_phases(self) -> tuple[int, int, int]:
        """Under a stride, backward data is several GEMMs that share out the taps: their count, pixels and most taps."""
        period = self.stride // gcd(self.stride, self.dilation)
        first = max(0, self.pad - self.dilation * (period - 1)) // self.stride
        end = min(
            self.out_size + ceil_div(self.reach, self.stride), ceil_div(self.pad + self.size - 1, self.stride) + 1
        )
        return min(period, self.taps), max(end - first, 1), ceil_div(self.taps, period)


def _per_axis(name: str, value: object) -> int | tuple[int, int]:
    """An equal pair becomes one number, so that equal convs compare equal."""
    if not isinstance(value, tuple | list):
        return whole_number(name, value)
    if len(value) != 2:
        raise InputError(f"{name} must be a whole number, or one for the height and one for the width, not {value!r}")
    height, width = (whole_number(name, one) for one in value)
    return height if height == width else (height, width)


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return value if isinstance(value, tuple) else (value, value)


def direction_named(name: object) -> str:
    word = "_".join(str(name).lower().replace("-", " ").split())
    if (direction := _DIRECTION_SPELLINGS.get(word, word)) not in DIRECTIONS:
        raise unknown("direction", name, DIRECTIONS)
    return direction


@dataclass(frozen=True, kw_only=True)
class Conv2d(_Usual):
    """A convolution, or one of its gradients. In every direction, the fields describe the forward conv.

    - `batch`, `in_h`, `in_w`: the input's images, and their height and width.
    - `in_channels`, `out_channels`: totals over all `groups`.
    - `filter_h`, `filter_w`: a filter's height and width.
    - `stride`, `dilation`: a number, or a pair for the height and the width.
    - `pad_h`, `pad_w`: the padding on each side.
    - `layout`: "nhwc" or "nchw".
    - `dtype`, `out_dtype`: as for a `Gemm`.
    - `direction`: "forward", "backward_data" or "backward_weights".
    """

    op: ClassVar[str] = "conv2d"
    batch: int = 1
    in_h: int
    in_w: int
    in_channels: int
    out_channels: int
    filter_h: int
    filter_w: int
    stride: int | tuple[int, int] = 1
    pad_h: int = 0
    pad_w: int = 0
    dilation: int | tuple[int, int] = 1
    groups: int = 1
    layout: str = "nhwc"
    dtype: str = "bf16"
    out_dtype: str = ""
    direction: str = FORWARD

    def __post_init__(self) -> None:
        _normalize(self, _CONV_SIZES)
        values = self.__dict__
        values |= {name: _per_axis(name, values[name]) for name in PER_AXIS}
        values |= {"layout": str(self.layout).strip().lower(), "direction": direction_named(self.direction)}
        if self.layout not in ("nhwc", "nchw"):
            raise unknown("conv layout", self.layout, ("nhwc", "nchw"))
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise InputError(f"groups ({self.groups}) must divide in_channels and out_channels")
        if min(axis.out_size for axis in self.axes) < 1:
            raise InputError(
                f"the {self.filter_h}x{self.filter_w} filter (dilation {self.dilation}) is larger than its "
                f"padded {self.in_h + 2 * self.pad_h}x{self.in_w + 2 * self.pad_w} input"
            )

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """The height and the width."""
        (stride_h, stride_w), (dilation_h, dilation_w) = _pair(self.stride), _pair(self.dilation)
        return (
            Axis(self.in_h, self.filter_h, stride_h, self.pad_h, dilation_h),
            Axis(self.in_w, self.filter_w, stride_w, self.pad_w, dilation_w),
        )

    @property
    def is_isotropic(self) -> bool:
        """Whether stride and dilation are each the same along both axes."""
        return isinstance(self.stride, int) and isinstance(self.dilation, int)

    @property
    def out_h(self) -> int:
        return self.axes[0].out_size

    @property
    def out_w(self) -> int:
        return self.axes[1].out_size

    @property
    def macs(self) -> int:
        """The same in every direction."""
        weights = self.out_channels * self.filter_h * self.filter_w * self.in_channels // self.groups
        return self.batch * self.out_h * self.out_w * weights

    @property
    def bmnk(self) -> tuple[int, int, int, int]:
        return self.as_gemm[:4]

    @property
    def as_gemm(self) -> GemmView:
        """The implicit GEMM, one for each group."""
        (h, w), is_nchw = self.axes, self.layout == "nchw"
        channels, filters = self.in_channels // self.groups, self.out_channels // self.groups
        out_h, out_w, taps, stride = h.out_size, w.out_size, h.taps * w.taps, max(h.stride, w.stride)
        pixels = self.batch * out_h * out_w
        if self.direction == FORWARD:  # output pixels by filters by filter elements
            sizes, inputs = (self.groups, pixels, filters, taps * channels), self.batch * h.size * w.size
            return GemmView(*sizes, is_nchw, True, inputs * self.in_channels, taps, stride, out_h, out_w)
        gradients = pixels * self.out_channels
        if self.direction == BACKWARD_WEIGHTS:  # filters by filter elements by output pixels
            sizes = self.groups, filters, taps * channels, pixels
            return GemmView(*sizes, not is_nchw, is_nchw, gradients, stride=stride, n_taps=taps)
        (gemms_h, rows, taps_h), (gemms_w, columns, taps_w) = h.backward_phases(), w.backward_phases()
        sizes = self.groups * gemms_h * gemms_w, self.batch * rows * columns, channels, taps_h * taps_w * filters
        return GemmView(*sizes, is_nchw, False, gradients, taps_h * taps_w, stride, rows, columns)

    @property
    def signature(self) -> Signature:
        n, k = self.out_channels // self.groups, self.in_channels // self.groups
        layout = self.layout + (", grouped" if self.groups > 1 else "")
        unaligned = ("n" if n % 16 else "") + ("k" if k % 16 else "")
        return Signature(self.op, dtypes.family(self.dtype), layout, unaligned, "", self.direction)

    @property
    def layer(self) -> tuple[Any, ...]:
        """Every size but the batch. A layer's three directions share it."""
        sizes = self.in_h, self.in_w, self.in_channels, self.out_channels, self.filter_h, self.filter_w
        return *sizes, self.stride, self.pad_h, self.pad_w, self.dilation, self.groups

    def __str__(self) -> str:
        extras = [(name, getattr(self, name)) for name in (*PER_AXIS, "groups")]
        return (
            f"{self.batch}x{self.in_h}x{self.in_w}x{self.in_channels} -> {self.out_channels}, "
            f"{self.filter_h}x{self.filter_w} pad {self.pad_h},{self.pad_w}"
            + "".join(f" {name} {_text(value)}" for name, value in extras if value != 1)
            + f" {self.dtype} {self.layout}"
            + ("" if self.direction == FORWARD else f" {self.direction}")
        )


def _text(value: int | tuple[int, int]) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


_CONV_SIZES = tuple(field.name for field in fields(Conv2d) if field.type is int)

Problem = Gemm | Conv2d
OPS: dict[str, type[Problem]] = {Gemm.op: Gemm, Conv2d.op: Conv2d}


@dataclass(frozen=True)
class Custom:
    """A problem of a user's table: a GEMM or a conv with further columns, or those columns alone."""

    base: Problem | None
    columns: FrozenDict

    @property
    def op(self) -> str:
        return self.base.op if self.base else "custom"

    @property
    def sizes(self) -> dict[str, float]:
        numbers = {name: value for name, value in self.columns.items() if not isinstance(value, str | bool)}
        return (self.base.sizes if self.base else {}) | numbers

    @property
    def signature(self) -> Signature:
        words = (f"{name}={value}" for name, value in self.columns.items() if isinstance(value, str | bool))
        return (self.base.signature if self.base else Signature(self.op, "", "", ""))._replace(variant=", ".join(words))

    @property
    def layer(self) -> tuple[Any, ...]:
        return self.base.layer if self.base else tuple(self.sizes.values() or self.columns.values())

    def as_dict(self) -> dict[str, Any]:
        return (self.base.as_dict() if self.base else {}) | self.columns

    def __str__(self) -> str:
        return ", ".join([*filter(None, [str(self.base or "")]), *(f"{k}={v}" for k, v in self.columns.items())])


AnyProblem = Problem | Custom


def usual_part(problem: AnyProblem) -> Problem | None:
    return problem.base if isinstance(problem, Custom) else problem


def group_hash(sizes: tuple[Any, ...]) -> int:
    """The same in every process and release: it fixes which problems are the test set."""
    return crc32(",".join(map(str, sizes)).encode())
