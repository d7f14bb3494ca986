"""Our two Triton kernels, and how their configs are told apart where they stand side by side."""

from dataclasses import replace

from ..config import Config
from .tma import Tma
from .triton import Triton

OURS = {family.name: family for family in (Triton(), Tma())}


def joined(kernel: str, config: Config) -> Config:
    """A config of one of our kernels, as a candidate beside the other's."""
    return replace(config, knobs={"tma": 1, **config.knobs}) if kernel == Tma.name else config


def runner(config: Config) -> str:
    """Who runs a joined candidate: one of OURS, or "vendor"."""
    return "vendor" if config.knobs.get("vendor") else Tma.name if config.knobs.get("tma") else "triton"
