"""One choice across our two Triton kernels and the vendor's library: a ranking of their joined candidates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..config import Config
from ..device import Device
from ..family import Number
from ..limits import Check
from ..problem import Problem, Signature
from .ours import OURS, runner
from .seeds.table import Heuristic
from .tiling import Estimate, Facts, Tiles, Tiling
from .tma import Tma, described_as, descriptors_check
from .triton.estimate import estimate
from .vendor import VENDOR, WithVendor, vendor_us


class Auto(WithVendor):
    name = "auto"
    knobs = ("tma", "vendor", *Tma.knobs)
    reach = "measured"  # the vendor is a safer guess
    joins = tuple(OURS)

    def join(self, datasets: Mapping[str, Any]) -> Any:
        from .joining import join  # which needs pandas

        return join(self.name, datasets)

    def signature(self, problem: Problem) -> Signature:
        return problem.signature._replace(descriptors=described_as(problem))

    def runs(self, dtype: str, device: Device) -> bool:
        return True

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        if config.knobs.get("tma"):
            yield descriptors_check(signature, device)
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

    def suits(self, facts: Facts, tiles: Tiles) -> Number:
        classic, tma = (kernel.suits(facts, tiles) for kernel in OURS.values())
        return ((tiles.knobs["tma"] == 0) & classic) | ((tiles.knobs["tma"] > 0) & tma)

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        self.require_own(heuristic)
        return VENDOR
