"""hipBLASLt's Tensile kernels: `block_k` is DepthU, `num_stages` PrefetchGlobalRead and `split_k` GlobalSplitU.

The knobs are PrefetchLocalRead (PLR), DirectToVgpr (DTVA, DTVB) and the matrix instruction's K (MIK).
"""

from collections.abc import Iterator
from typing import Any

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...limits import Check
from ...problem import Gemm, Problem, Signature
from ..seeds.table import Heuristic
from ..tiled import TiledFamily, element_bytes
from .library import library_at
from .table import stock_pick


class Hipblaslt(TiledFamily):
    name = "hipblaslt"
    reach = "arch"  # its configs stand for one arch's binaries
    ops = ("gemm",)
    takes_any_knob = True  # sweeps vary many more
    fallback, heuristics = None, {}  # its lookup needs the user's tables

    def baselines(self, training: Any) -> dict[str, Any]:
        from .baseline import grid_based  # which needs pandas

        return {"GridBased lookup": grid_based(training)}

    def runs(self, dtype: str, device: Device) -> bool:
        return device.is_amd and (dtype == "f32" or super().runs(dtype, device))

    def rules(self, signature: Signature, config: Config, device: Device) -> Iterator[Check]:
        knob = config.knobs.get
        depth = max(knob("MIK", min((k for _, _, k in device.mma.get(signature.dtype, ())), default=1)), 1)
        iterations, prefetch = config.block_k // depth, knob("PLR", 0)
        # One iteration, with DepthU equal to the instruction's K, is legal.
        yield Check(
            "DepthU", config.block_k % depth == 0, str(config.block_k), f"a multiple of the instruction's K, {depth}"
        )
        yield Check(
            "local prefetch", 0 <= prefetch <= iterations, f"PLR={prefetch}", f"the loop's {iterations} iterations"
        )
        # Tensile's A is our B. An operand whose K is contiguous goes straight to registers only by prefetching.
        direct = (knob("DTVA", 0) and signature.layout.endswith("b.T")) or (
            knob("DTVB", 0) and not signature.layout.startswith("a.T")
        )
        yield Check(
            "DirectToVgpr", prefetch > 0 or not direct, f"PLR={prefetch}", "PLR of 1 or more, for a K-major operand"
        )

    def shared_bytes(self, signature: Signature, config: Config, device: Device) -> int:
        """A lower bound: one buffer without padding, and none for an operand that goes straight to registers."""
        rows = config.block_m * (not config.knobs.get("DTVB")) + config.block_n * (not config.knobs.get("DTVA"))
        return rows * config.block_k * element_bytes(signature)

    def propose(self, problem: Problem, device: Device, heuristic: Heuristic) -> Config:
        if heuristic == "seeds" or not isinstance(heuristic, str) or not isinstance(problem, Gemm):
            raise InputError(
                "hipBLASLt's heuristic is its stock lookup: give the path of your library as the heuristic"
            )
        return stock_pick(library_at(heuristic, device), problem)[2].config
