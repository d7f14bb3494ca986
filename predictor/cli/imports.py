"""The import command: datasets from other tools' files."""

import argparse
import logging
import os
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..device import Device
from ..devices import get_device
from ..errors import InputError
from ..files import STDIN, is_stream
from ..problem import DIRECTIONS
from . import options as shared
from .out import add_out

if TYPE_CHECKING:
    from ..data.dataset import Dataset

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    formats = commands.add_parser("import", help="Make a dataset from another tool's files.")
    importers = formats.add_subparsers(title="formats", required=True, metavar="FORMAT")

    parser = _add_importer(importers, "triton-cache", _triton_cache)
    parser.add_argument(
        "--key",
        type=shared.names,
        default=["M", "N", "K"],
        metavar="A,B",
        help="the autotune key's fields (default: M,N,K)",
    )
    parser.add_argument(
        "--tile",
        type=shared.names,
        metavar="M,N,K",
        help="the tile's three meta-parameters, if their names are unusual",
    )
    parser.add_argument("--kernel", help="the function's name, where a folder holds several")
    shared.add_operands(parser)
    shared.add_operands(_add_importer(importers, "inductor-log", _inductor_log))
    shared.add_operands(_add_importer(importers, "iree-tuner", _iree_tuner))
    parser = _add_importer(importers, "rocmlir", _rocmlir)
    parser.add_argument("--op", choices=("gemm", "conv2d"), help="only this one, where the files have both")
    parser = _add_importer(importers, "hipblaslt", _hipblaslt)
    parser.add_argument("--dtype", help="only the tables of this family: f16 (with bf16), fp8, ...")
    shared.add_scales(parser)
    _add_importer(importers, "tensile-log", _tensile_log)
    parser = _add_importer(importers, "miopen", _miopen)
    parser.add_argument("--direction", choices=DIRECTIONS, help="only these convs")
    _add_importer(importers, "aiter", _aiter)
    _add_importer(importers, "moe", _moe, needs_device=False)


def _add_importer(importers: Any, name: str, read: Any, needs_device: bool = True) -> argparse.ArgumentParser:
    parser = shared.add_command(importers, name, read)
    parser.set_defaults(run=_import, read=read)
    parser.add_argument("files", nargs="+", metavar="FILE", help="files, or folders to search")
    shared.add_device(parser, required=needs_device)
    add_out(parser, _is_the_same_import, "DATASET", "the dataset's file")
    return parser


def _made_by(options: argparse.Namespace) -> str:
    """This importer on these files, as a hash since paths may be private. A pipe cannot be read again."""
    if any(name == STDIN or (not os.path.isdir(name) and is_stream(Path(name))) for name in options.files):
        return ""
    return sha256(repr((options.read.__name__, sorted(map(os.path.normpath, options.files)))).encode()).hexdigest()


def _is_the_same_import(options: argparse.Namespace, out: Path) -> bool:
    """Timings that were recorded into it since would be lost."""
    from ..data.journal import read_entries
    from ..data.parquet import footer_value

    return footer_value(out, "made_by") == _made_by(options) != "" and not read_entries(out)


def _import(options: argparse.Namespace) -> None:
    from ..data.storage import save_dataset

    dataset = options.read(options, options.device and get_device(options.device))
    save_dataset(dataset, options.out, _made_by(options))
    log.info("%s: %s", options.out, dataset.summary())


def _triton_cache(options: argparse.Namespace, device: Device) -> "Dataset":
    """The .autotune.json files in Triton's cache."""
    from ..formats.triton.cache import import_triton_cache

    if options.tile and len(options.tile) != 3:
        raise InputError("--tile names three meta-parameters, for M, N and K")
    return import_triton_cache(
        options.files, device, options.key, options.kernel, options.tile, **shared.problem_options(options)
    )


def _inductor_log(options: argparse.Namespace, device: Device) -> "Dataset":
    """The AUTOTUNE blocks that torch.compile prints under max-autotune."""
    from ..formats.inductor_log import import_inductor_log

    return import_inductor_log(options.files, device, shared.problem_options(options))


def _iree_tuner(options: argparse.Namespace, device: Device) -> "Dataset":
    """The CSV logs of IREE's tuner."""
    from ..formats.iree.tuner import import_iree_tuner

    return import_iree_tuner(options.files, device, **shared.problem_options(options))


def _rocmlir(options: argparse.Namespace, device: Device) -> "Dataset":
    """rocMLIR's .debug files or tuning databases. Checked against its source only."""
    from ..formats.rocmlir import import_rocmlir

    return import_rocmlir(options.files, device, options.op)


def _hipblaslt(options: argparse.Namespace, device: Device) -> "Dataset":
    """hipBLASLt's logic YAML, or the .dat libraries of an installed ROCm. Winners only."""
    from ..formats.hipblaslt.tables import import_hipblaslt

    return import_hipblaslt(options.files, device, options.dtype, options.scales)


def _tensile_log(options: argparse.Namespace, device: Device) -> "Dataset":
    """The logs of Tensile's benchmark client, or a tar archive of them."""
    from ..formats.hipblaslt.tensile_log import import_tensile_log

    return import_tensile_log(options.files, device)


def _miopen(options: argparse.Namespace, device: Device) -> "Dataset":
    """MIOpen's perf-db, as text or SQLite: the winners of its implicit-GEMM convs."""
    from ..formats.miopen.database import import_miopen

    return import_miopen(options.files, device, options.direction)


def _aiter(options: argparse.Namespace, device: Device) -> "Dataset":
    """The JSON configs of aiter's Triton GEMMs. Winners only."""
    from ..formats.triton.aiter import import_aiter

    return import_aiter(options.files, device)


def _moe(options: argparse.Namespace, device: Device | None) -> "Dataset":
    """The tuned MoE configs of vLLM and SGLang. Winners only. With --device, those of its arch alone."""
    from ..formats.moe.files import import_moe

    return import_moe(options.files, device)
