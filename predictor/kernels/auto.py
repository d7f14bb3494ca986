"""One choice across our two Triton kernels and the vendor's library: a ranking of their joined candidates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..config import VENDOR, Config
from ..device import Device
from ..limits import Check
from ..problem import Problem, Signature
from ..seeds.table import Heuristic
from .base import Kernel
from .tiling import LAUNCH_US, Estimate, Facts, Tiles, Tiling, Value, smooth_maximum
from .tma import Tma, described_as
from .triton import Triton
from .triton.estimate import estimate

OURS = {kernel.name: kernel for kernel in (Triton(), Tma())}
VENDOR_SHARE_OF_PEAK = 0.7


def joined(kernel: str, config: Config) -> Config:
    """A config of one of our kernels, as a candidate beside the other's."""
    return replace(config, knobs={"tma": 1, **config.knobs}) if kernel == Tma.name else config


def runner(config: Config) -> str:
    """Who runs a joined candidate: one of OURS, or "vendor"."""
    return "vendor" if config.knobs.get("vendor") else Tma.name if config.knobs.get("tma") else "triton"


def vendor_us(facts: Facts) -> Value:
    """A rough time. The vendor has a kernel for every shape, so it follows the roofline."""
    return smooth_maximum(facts.compute_us / VENDOR_SHARE_OF_PEAK, facts.memory_us) + 2 * LAUNCH_US


class Auto(Kernel):
    name = "auto"
    knobs = ("tma", "vendor", *Tma.knobs)
    extrapolates = False  # the vendor is a safer guess

    def signature(self, problem: Problem) -> Signature:
        return problem.signature._replace(descriptors=described_as(problem))

    def runs(self, dtype: str, device: Device) -> bool:
        return True

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        if config.knobs.get("tma"):
            can_describe = device.has_tma and bool(signature.descriptors)
            yield Check("descriptors", can_describe, "a problem and a device for them", "see the triton-tma kernel")
        if kernel := OURS.get(runner(config)):
            yield from kernel.rules(signature, config, device)

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        kernel = OURS.get(runner(config))
        return kernel.shared_bytes(signature, config, device) if kernel else device.shared_bytes

    def tensor_memory_tiles(self, signature: Signature, config: Config, device: Device) -> int:
        kernel = OURS.get(runner(config))
        return kernel.tensor_memory_tiles(signature, config, device) if kernel else 0

    def registers(self, signature: Signature, config: Config, device: Device) -> float:
        kernel = OURS.get(runner(config))
        return kernel.registers(signature, config, device) if kernel else device.max_registers

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        return OURS[Tma.name].tiling(facts, tiles)  # which without its knobs is the classic kernel's

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        ours = estimate(facts, tiles, tiling, by_tma=tiles.knobs["tma"] > 0)
        return ours._replace(time_us=np.where(tiles.knobs["vendor"] > 0, vendor_us(facts), ours.time_us))

    def suits(self, facts: Facts, tiles: Tiles) -> Value:
        classic, tma = (kernel.suits(facts, tiles) for kernel in OURS.values())
        return ((tiles.knobs["tma"] == 0) & classic) | ((tiles.knobs["tma"] > 0) & tma)

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        self.require_own(heuristic)
        return VENDOR
