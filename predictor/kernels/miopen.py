"""MIOpen's assembly implicit-GEMM forward conv, ConvAsmImplicitGemmGTCDynamicFwdXdlopsNHWC.

Only kernels that MIOpen was built with exist, so a model's candidates are the whole space, and there is no heuristic.
"""

from ..device import Device
from .base import Kernel


class Miopen(Kernel):
    name = "miopen"
    ops = ("conv2d",)
    has_stages = False
    has_heuristic = False
    partial_credit = (0.0, 0.0, 0.8, 0.2)  # block_k goes with the dtype, so a tile without it is no nearer

    def runs(self, dtype: str, device: Device) -> bool:
        return device.arch.startswith("gfx9") and dtype in ("f16", "bf16", "f32")
