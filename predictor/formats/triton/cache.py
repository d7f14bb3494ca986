"""The `.autotune.json` files that `triton.autotune(cache_results=True)` leaves in Triton's cache."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...config import Config
from ...data.dataset import Dataset, DatasetBuilder, Metadata
from ...device import Device
from ...errors import InputError
from ...families import own_kernel_name
from ...files import PathLike, read_bytes, read_each
from ...problem import Gemm
from .meta import Names, find_split_k, find_tile, from_meta

SUFFIX = ".autotune.json"


def import_triton_cache(
    paths: Sequence[PathLike],
    device: Device,
    key: Sequence[str],
    kernel: str | None = None,
    tile: Sequence[str] | None = None,
    **operands: Any,
) -> Dataset:
    """`key` names the fields of the tuning key. `operands` are the `Gemm` fields that the files lack."""
    key = [name.strip().lower() for name in key]
    if not {"m", "n", "k"} <= set(key):
        raise InputError("--key must name M, N and K, in the order of the kernel's autotune key")
    builder, kernels = DatasetBuilder(), set()

    def read(path: Path) -> tuple[str, Gemm, list[tuple[Config, float]]] | None:
        name = path.name.removesuffix(SUFFIX)
        if kernel is not None and name != kernel and path not in map(Path, paths):
            return None
        content = read_bytes(path)
        try:
            stored = json.loads(content)
            timings = [_timing(config, timing, tile) for config, timing in stored["configs_timings"]]
            return name, _problem(key, stored["key"], operands), timings
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{path} is truncated, or is not a Triton {SUFFIX} file") from None

    for name, problem, timings in filter(None, read_each(paths, [f"*{SUFFIX}"], read)):
        kernels.add(kernel or name)
        for config, time_us in timings:
            builder.add(device, problem, config, time_us)
    if len(kernels) > 1:
        raise InputError(f"the files are of several kernels ({', '.join(sorted(kernels))}): choose one with --kernel")
    return builder.build(Metadata(own_kernel_name(min(kernels, default="")), tuner_chose=True), paths)


def _problem(names: list[str], key: list[Any], operands: dict[str, Any]) -> Gemm:
    dtypes = [value for value in key if str(value).startswith("torch.")]  # Triton appends one for each tensor
    if len(key) - len(dtypes) != len(names):
        raise InputError(f"its key has {len(key) - len(dtypes)} fields before the dtypes, but --key names {len(names)}")
    sizes = {name: value for name, value in zip(names, key) if name in ("m", "n", "k", "batch")}
    return Gemm(**sizes | ({"dtype": dtypes[0]} if dtypes else {}) | operands)


def _timing(config: dict[str, Any], timing: Any, tile: Sequence[str] | None) -> tuple[Config, float]:
    meta = config["kwargs"] | {name: value for name, value in config.items() if name != "kwargs"}
    if (tile := tile or find_tile(meta)) is None:
        raise InputError(f"cannot tell the tile among {', '.join(config['kwargs'])}: name it with --tile")
    time_ms = timing[0] if isinstance(timing, list) else timing
    return from_meta(meta, Names(tuple(tile), find_split_k(meta))), 1000 * float(time_ms)
