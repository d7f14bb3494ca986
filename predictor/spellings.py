"""What other tools call our columns, and which of their columns we may ignore. Shapes files and datasets share this.

Names are compared `squeezed`: without case, spaces and punctuation.
"""

import re
from typing import NamedTuple

from .problem import Conv2d, Gemm

# Each of our columns, with its other names.
_OF_BOTH_OPS = {
    "dtype": "srcdtype datatype precision indtype intype inputdtype inputtype inputdatatype "
    "atype adtype dtypea typea qdtypea xdtype btype bdtype dtypeb typeb qdtypew wdtype wtype weightdtype weighttype",
    "out_dtype": "dstdtype dsttype outtype outdatatype outputdtype outputtype outputdatatype odtype otype "
    "dtypeout ddtype ctype cdtype dtypec typec",
}
_OF_GEMMS = {
    **{size: f"size{size} dim{size} {size}size {size}dim gemm{size}" for size in "mnk"},
    "batch": "b batches batchcount numbatches",  # not batch_size, which beside M is usually a count of sequences
    "trans_a": "transposea atrans atranspose atransposed opa",
    "trans_b": "transposeb btrans btranspose btransposed opb",
}
_OF_CONVS = {
    "batch": "n b mb bs batchsize batchcount minibatch",
    "in_channels": "c ic ci cin inc channels inputchannels",
    "out_channels": "k oc co cout outc filters outputchannels",
    "in_h": "h ih hi hin height inputh inheight inputheight",
    "in_w": "w iw wi win width inputw inwidth inputwidth",
    "filter_h": "r y kh fh filh kernelh filterheight kernelheight kernelsize filtersize",
    "filter_w": "s x kw fw filw kernelw filterwidth kernelwidth kernelsize filtersize",
    "pad_h": "ph paddingh hpad pad padding",
    "pad_w": "pw paddingw wpad pad padding",
    "stride": "convstride",
    "stride_h": "u sh convstrideh hstride",
    "stride_w": "v sw convstridew wstride",
    "dilation": "",
    "dilation_h": "dilh",
    "dilation_w": "dilw",
    "groups": "g group groupcount numgroups",
    "layout": "inlayout inputlayout dataformat",
    "direction": "dir",
}
OF_PROBLEMS = {Gemm: _OF_GEMMS | _OF_BOTH_OPS, Conv2d: _OF_CONVS | _OF_BOTH_OPS}
_SWAPPED = {"m": "n", "trans_a": "trans_b", "block_m": "block_n"}
COLUMN_MAJOR = _SWAPPED | {second: first for first, second in _SWAPPED.items()}  # BLAS's name for each of ours
OF_MEASUREMENTS = {
    **{
        f"block_{side}": f"blocksize{side} tile{side} tilesize{side} blk{side} b{side} {side}block {side}perblock "
        f"cta{side} knobtile{side}"
        for side in "mnk"
    },
    "num_warps": "warps nwarps waves numwaves",
    "num_stages": "stages nstages",
    "split_k": "ksplit ksplits numksplit numsplits splitkslices splitkfactor",
    "device": "gpu gpuname devicename",
}
KNOWN_NAMES = [
    word
    for spellings in (*OF_PROBLEMS.values(), OF_MEASUREMENTS)
    for word in (*spellings, *" ".join(spellings.values()).split())
]

_MICROSECONDS = {"n": 1e-3, "nano": 1e-3, "u": 1, "µ": 1, "μ": 1, "micro": 1, "m": 1e3, "milli": 1e3, "": 1e6}
_TIME_WORDS = r"(kernel|gpu|cuda|device|exec|execution|run|elapsed|wall|avg|average|mean|median)*"
_TIME_WORDS += r"(time|latency|duration|elapsed)?"
_TIME = re.compile(
    rf"{_TIME_WORDS}(in)?(?P<prefix>{'|'.join(_MICROSECONDS)})(?P<second>s|secs?|seconds?)(per(iter|call))?"
)
TIME_WITHOUT_UNIT = re.compile(_TIME_WORDS.removesuffix("?"))
_SPEED = re.compile(
    r"(achieved|measured|kernel|perf|performance|throughput|speed|avg|mean|median)?"
    r"((?P<scale>[gt]|giga|tera)(fl)?op(s|ss|sec|spers)|[gt]bp?s|throughput|speed)"
)

# Labels and results. Rows that differ only in these are repeats of one measurement.
HARMLESS = re.compile(
    r"(unnamed|index|idx|indexlevel)\d*|[ij]|(row|run|rep|repeat|trial|iter|iteration|sample)?(id|no|index)?"
    r"|(layer|op|model|test)?(name)?|label|notes?|comments?|remarks?|description|date|timestamp|host|status|rank|source"
    r"|count|calls|n?regs|registers|n?spills|.*(flops|speedup|efficiency|latency|duration|bandwidth).*"
    r"|.*(time|tops|gbs|gbps|bw|error|errratio|std|stddev)([num]s)?|(min|max|mean|avg|median|p\d+)[num]s"
)
LIKE_A_KNOB = re.compile(
    r"block|blk|tile|(?<!ex)per[a-z]|warp|wave|stage|split|unroll|pack|vec|swizzle|thread|cluster|knob"
    r"|groupsize[mnk]|^group[mn]$"
)
# Such a column says something of the problem, so to ignore it would describe another problem.
_OF_ANY_PROBLEM = r"^.$|batch|^bs$|dtype|datatype|precision|bits$|quant(?!ile)|tf32|^trans(?!form)|layout|major|spars"
TELLING = {
    Gemm: re.compile(rf"{_OF_ANY_PROBLEM}|^(t[ab]|[ab]t)$|^(num|n)?(groups?|heads)(count)?$|grouped|expert|topk"),
    Conv2d: re.compile(rf"{_OF_ANY_PROBLEM}|transposed|pad|stride|dilat|depthwise|^(ind|fild|d[hw]|forw|mode|pass)$"),
}
# Of those, these count something, so that 1 changes nothing.
COUNTING = re.compile(r"^.$|^bs$|batch|group|heads|expert|stride|dilat")
# These have a type or a layout as their value, and yet do not change which config is best.
INCIDENTAL = re.compile(
    r"(compute|acc|accum|accumulator)(d?type)?|(scale|bias|aux|c)d?type|dtypec|typec|batchstride.|runtimeinputdatatype."
)


def squeezed(name: str) -> str:
    """A column's name without case, spaces and punctuation, which is how spellings are compared."""
    return re.sub(r"[\W_]", "", name.lower())


def sizes_named_by(column: str) -> str:
    """The letters of a name such as `Shape (MxNxK)`, `(M, N, K)` or `NCHW`, in its order."""
    for alphabet in ("bmnk", "nchw", "rs"):
        if found := re.search(rf"(?<![a-z])[{alphabet}]([x\u00d7*,_ ]*[{alphabet}])+(?![a-z])", column.lower()):
            letters = re.sub(f"[^{alphabet}]", "", found[0])
            return letters if len(set(letters)) == len(letters) else ""
    return ""


class Unit(NamedTuple):
    is_speed: bool
    scale: float  # a time's microseconds, or a speed's flops for each microsecond. 0 for a speed that counts no flops


def unit_of_result(column: str) -> Unit | None:
    """Of a column that holds a kernel's time or speed, such as `time_ms`, `Latency (us)` or `GFLOP/s`."""
    if speed := _SPEED.fullmatch(squeezed(column)):
        return Unit(True, {"g": 1e3, "t": 1e6, "": 0}[(speed["scale"] or "")[:1]])
    words = re.findall(r"[^\W_]+", column.lower())
    if not (time := _TIME.fullmatch("".join(words))) or (
        time["prefix"] + time["second"] == "s" and "s" not in words[1:]
    ):
        return None  # `s` and `times` are no times in seconds
    return Unit(False, _MICROSECONDS[time["prefix"]])
