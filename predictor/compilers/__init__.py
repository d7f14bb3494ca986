"""Asking real compilers, with no GPU, what a config costs."""

import re
from typing import NamedTuple


class Usage(NamedTuple):
    registers: int  # per lane
    spills: int  # registers per lane; on NVIDIA, four-byte words of stack
    shared_bytes: int


def amd_usage(assembly: str) -> Usage:
    """The worst over the kernels of an AMDGCN listing."""
    fields = ("vgpr_count", "vgpr_spill_count", "group_segment_fixed_size")
    return Usage(*(max(map(int, re.findall(rf"\.{field}:\s+(\d+)", assembly))) for field in fields))
