"""MIOpen's assembly implicit-GEMM convs, ConvAsmImplicitGemmGTCDynamic{Fwd,Bwd,Wrw}XdlopsNHWC.

Only kernels that MIOpen was built with exist, so a model's candidates are the whole space, and there is no heuristic.
"""

import numpy as np

from ..config import Config
from ..device import Device
from ..family import Number
from .tiled import TiledFamily
from .tiling import Estimate, Facts, Tiles, Tiling, generic_estimate

# Backward weights has no fixed split. It splits K until there are about so many workgroups for each CU; 0 for none.
FILL = "split_k_fill"


class Miopen(TiledFamily):
    name = "miopen"
    ops = ("conv2d",)
    runs_any_conv = True
    has_stages = False
    fallback, heuristics = None, {}
    reach = "arch"
    knobs = (FILL,)
    credits = (0.5, 0.0, 0.3, 0.2)

    def runs(self, dtype: str, device: Device) -> bool:
        return device.arch.startswith("gfx9") and dtype in ("f16", "bf16", "f32")

    def splits_k(self, config: Config) -> bool:
        return config.split_k > 1 or config.knobs.get(FILL, 0) > 0

    def tiling(self, facts: Facts, tiles: Tiles) -> Tiling:
        workgroups = Tiling(facts, tiles).programs
        return Tiling(facts, tiles._replace(split_k=self._slices(facts, tiles, workgroups)))

    def estimate(self, facts: Facts, tiles: Tiles, tiling: Tiling) -> Estimate:
        """Most kernels cannot pad the channels, so a model must see which divide them."""
        generic, channels = generic_estimate(facts, tiles, tiling), facts.k / facts.taps
        unsplit = tiling.tiles_m * tiling.tiles_n * facts.batch
        details = {
            "is_bf16": facts.is_bf16,  # which has fewer kernels that split K
            "channels_left_over": _left_over(channels, tiles.block_k * tiles.split_k),
            "n_channels": facts.n / facts.n_taps,
            "n_channels_left_over": _left_over(facts.n / facts.n_taps, tiles.block_n),
            "n_channels_alignment": facts.n_alignment / _lowest_bit(facts.n_taps),
            "n_taps": facts.n_taps,
            "slices": tiling.programs / unsplit,
            "unsplit_programs_per_unit": unsplit / facts.units,
        }
        return generic._replace(details={**generic.details, **details})

    def _slices(self, facts: Facts, tiles: Tiles, workgroups: Number) -> Number:
        filling = np.minimum(np.floor(tiles.knobs[FILL] * facts.units / workgroups), np.ceil(facts.k / tiles.block_k))
        return np.maximum(tiles.split_k, filling)


def _left_over(size: Number, step: Number) -> Number:
    """As a share of the step."""
    return size / step - np.floor(size / step)


def _lowest_bit(taps: Number) -> Number:
    """The largest power of two, up to 4, that divides them."""
    return np.where(_left_over(taps, 4) == 0, 4, np.where(_left_over(taps, 2) == 0, 2, 1))
