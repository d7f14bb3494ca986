"""Where models are found without being named: in the user's folder, and in the package."""

import os
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from ..device import Device, arch_distance
from ..errors import InputError
from .file import load_model
from .model import Model

FOLDER_VARIABLE = "TILE_PREDICTOR_MODELS"


class Found(NamedTuple):
    model: Model
    whose: str  # for `Prediction.model`


def users_models() -> tuple[Found, ...]:
    """Those in the folder that the environment names. One that is added or replaced is seen at once."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return ()
    try:
        return _in_folder(folder, os.stat(folder).st_mtime_ns)
    except FileNotFoundError:  # `train` will make it
        return ()
    except OSError as error:
        raise InputError(f"{FOLDER_VARIABLE} is {folder}: {error.strerror}") from None


@lru_cache(maxsize=4)
def _in_folder(folder: str, version: int) -> tuple[Found, ...]:
    paths = sorted(path for path in Path(folder).iterdir() if path.suffix == ".model")
    return tuple(Found(load_model(path), str(path)) for path in paths)


def shipped_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "models" if (package / "models").is_dir() else package.with_name("models")


@cache
def _shipped_paths(kernel: str, op: str) -> list[Path]:
    return [path for path in sorted(shipped_folder().glob("*/*.model")) if path.name.startswith(f"{kernel}-{op}")]


@cache
def _shipped(arch: str, kernel: str, op: str) -> list[Found]:
    paths = [path for path in _shipped_paths(kernel, op) if path.parent.name == arch]
    return [Found(load_model(path), f"shipped {arch}/{path.stem}") for path in paths]


def shipped_models(arch: str, kernel: str, op: str) -> list[Model]:
    return [found.model for found in _shipped(arch, kernel, op)]


def models_for(device: Device, kernel: str, op: str) -> Iterator[Found]:
    """The device's own, then its arch's, then those of ever less like archs of its vendor. The user's win a tie.

    A shipped model is loaded only when its arch's turn comes.
    """
    for arch, own in _search_order(device, kernel, op, users_models()):
        yield from _of_arch(arch, device.name, kernel, op, own)


@lru_cache(maxsize=256)
def _search_order(
    device: Device, kernel: str, op: str, users: tuple[Found, ...]
) -> list[tuple[str, tuple[Found, ...]]]:
    """Each arch that has a model, with the user's models of it."""
    suited = [one for one in users if (one.model.header.kernel, one.model.header.op) == (kernel, op)]
    archs = {*(one.model.header.arch for one in suited), *(path.parent.name for path in _shipped_paths(kernel, op))}
    order = sorted(filter(device.shares_vendor_with, archs), key=lambda arch: (arch_distance(device.arch, arch), arch))
    return [(arch, tuple(one for one in suited if one.model.header.arch == arch)) for arch in order]


@lru_cache(maxsize=256)
def _of_arch(arch: str, device_name: str, kernel: str, op: str, own: tuple[Found, ...]) -> list[Found]:
    return sorted([*own, *_shipped(arch, kernel, op)], key=lambda one: device_name not in one.model.header.devices)
