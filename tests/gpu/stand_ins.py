"""A stand-in for a compiled kernel, whose timer answers from real measurements."""

import inspect

from gpu_support import torch

# isort: split
import triton
from triton.runtime import KernelInterface
from triton.runtime.errors import OutOfResources

from predictor import Config
from predictor.gpu import autotune

TILE = ("BM", "BN", "BK")


def mine(a, b, M, N, K, BM, BN, BK, GROUP_SIZE_M): ...


def as_triton(config, **more):
    return triton.Config(dict(zip(TILE, config.tile)) | more, config.num_warps, config.num_stages)


def any_tile(meta, args):
    return True


def meta_tensor(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


class Logged(KernelInterface):
    """Keeps the keywords of each launch, and of each compile. It has no IR to read."""

    def __init__(self, fn):
        self.fn, self.arg_names, self.launches = fn, list(inspect.signature(fn).parameters), []
        self.compiles = []

    def run(self, *args, grid, warmup, **kwargs):
        (log := self.compiles if warmup else self.launches).append(kwargs)
        return len(log)


class Replayed(Logged):
    def __init__(self, dataset, refuse=()):
        super().__init__(mine)
        self.dataset, self.refuse, self.launched = dataset, refuse, []

    def run(self, *args, BM, BN, BK, num_warps, num_stages, warmup, GROUP_SIZE_M=None, **_):
        config = Config(BM, BN, BK, num_warps, num_stages)
        if config in self.refuse:
            raise OutOfResources(2, 1, "shared memory")
        (self.compiles if warmup else self.launched).append((config, GROUP_SIZE_M))

    def efficiency(self, config):
        return self.sweep.efficiency_of(self.dataset.index.get(config, -1))

    def do_bench(self, launch):
        launch()
        return self.sweep.times_us.min() / self.efficiency(self.launched[-1][0]) / 1000

    def call(self, kernel, sweep, m=None):
        """`m` replaces the sweep's, for a call that must time nothing."""
        self.sweep, (_, own_m, n, k) = sweep, sweep.problem.bmnk
        m = m or own_m
        grid = lambda meta: (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)  # noqa: E731
        kernel[grid](meta_tensor(m, k), meta_tensor(n, k).T, m, N=n, K=k)
        return self.launched[-1][0]

    def decorated(self, **options):
        constraints = {} if options.get("configs") else {"accept": any_tile}
        return autotune(**{"device": "h200", "do_bench": self.do_bench} | constraints | options)(self)
