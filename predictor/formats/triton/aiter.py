"""The GEMM configs that AMD's aiter ships for its Triton kernels: a winner for each bucket of M, with no times."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ... import dtypes
from ...config import FIELDS, Config
from ...data.dataset import Dataset, DatasetBuilder, Metadata
from ...device import Device
from ...errors import InputError
from ...files import PathLike, read_bytes, read_each
from ...problem import Gemm

CREDIT = "aiter's Triton configs, Copyright (c) Advanced Micro Devices, Inc., MIT licence"
# The other families have 4-bit or mixed operands, or fuse other work. A8W8 does not say which 8-bit type: we take fp8.
_NAME = re.compile(
    r"(?:(?P<arch>gfx\w+)-)?GEMM-(?P<family>A16W16|A8W8(?:_BLOCKSCALE(?:_PRESHUFFLED)?|_PER_TOKEN_SCALE)?)"
    r"-N=(?P<n>\d+)-K=(?P<k>\d+)"
)
_FIELDS = dict(zip(("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps", "num_stages", "NUM_KSPLIT"), FIELDS))

Winner = tuple[Gemm, Config]


def read_winners(paths: Sequence[PathLike], device: Device) -> list[Winner]:
    files = read_each(paths, [f"{device.arch}-GEMM-*.json", "GEMM-*.json"], lambda path: _read(path, device))
    return [winner for winners in files for winner in winners]


def import_aiter(paths: Sequence[PathLike], device: Device) -> Dataset:
    """Each family is another kernel, so a problem can have several winners."""
    builder = DatasetBuilder()
    for problem, config in read_winners(paths, device):
        builder.add(device, problem, config)
    return builder.build(Metadata("triton", winners_only=True, credit=CREDIT), paths)


def _read(path: Path, device: Device) -> list[Winner]:
    """A bucket does not say which M was timed, so its upper bound stands for it. Defaults have no shape."""
    name = _NAME.fullmatch(path.stem)
    if name is None:
        return []
    # A file lies in ARCH/BACKEND/gemm/FAMILY/, or else has the arch in its name and lies in gemm/ or gemm/gluon/.
    folders = path.resolve().parts[-5:-1]
    arch = name["arch"] or next((folder for folder in folders if folder.startswith("gfx")), None)
    if arch is None:
        raise InputError(f"{path} has no arch in its name or its folders: leave it in aiter's configs/ARCH/triton/")
    if arch != device.arch or "gluon" in (folders[-1:] if name["arch"] else folders):
        return []
    dtype = "bf16" if name["family"] == "A16W16" else dtypes.on_device("fp8_e4m3", device)
    content, winners = read_bytes(path), []
    try:
        for bucket, meta in json.loads(content).items():
            if bucket.startswith("M_LEQ_") and "BLOCK_SIZE_M" in meta:
                m, n, k = int(bucket.removeprefix("M_LEQ_")), int(name["n"]), int(name["k"])
                config = Config.from_dict({ours: meta[key] for key, ours in _FIELDS.items() if key in meta})
                winners.append((Gemm(m, n, k, dtype=dtype, trans_b=True), config))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is truncated, or is no config file of aiter: {error}") from None
    return winners
