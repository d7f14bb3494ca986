"""The vendor's library, cuBLAS or cuDNN, as one more candidate."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..config import Config
from ..device import Device
from ..family import Number
from ..limits import Check
from ..problem import Signature
from .tiled import TiledFamily
from .tiling import LAUNCH_US, Facts, smooth_maximum

VENDOR = Config.of({"vendor": 1})
VENDOR_SHARE_OF_PEAK = 0.7
_TYPICAL_TILE = Config(128, 128, 64, 4, 4, knobs={"vendor": 1})  # it chooses its own, but features need some value


def vendor_us(facts: Facts) -> Number:
    """A rough time. The vendor has a kernel for every shape, so it follows the roofline."""
    return smooth_maximum(facts.compute_us / VENDOR_SHARE_OF_PEAK, facts.memory_us) + 2 * LAUNCH_US


class WithVendor(TiledFamily):
    lends_signatures = False  # where the library wins does not carry over to another GPU

    def config(self, values: Mapping[str, Any]) -> Config:
        return VENDOR if values.get("vendor") else super().config(values)

    def checks(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        return iter(()) if config == VENDOR else super().checks(signature, config, device)

    def as_tile(self, config: Config) -> Config:
        return _TYPICAL_TILE if config == VENDOR else config

    def least_emphasis(self, config: Config) -> float:
        """The library counts however slow it is, since no other row tells where that happens."""
        return 5 if config == VENDOR else 0
