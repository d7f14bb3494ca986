"""Import before Inductor: it then believes in an H100, and compiles fake tensors as far as its generated module.

Nothing of ours is replaced. Only the last step is, which would load the kernels onto the GPU. In Triton's interpreter,
a module of templates, elementwise kernels and ATen's ops then runs on CPU tensors.
"""

import re
from ast import literal_eval
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.utils._triton

GPU = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    multi_processor_count=132,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
    L2_cache_size=50 * 2**20,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
    total_memory=80 * 2**30,
    gcnArchName="",
)
torch.cuda.get_device_properties = lambda *_, **__: GPU
torch.cuda.get_device_capability = lambda *_, **__: (GPU.major, GPU.minor)
torch.cuda.current_device = lambda: 0
torch._C._cuda_getCurrentRawStream = lambda _: 0
torch.cuda.set_device = lambda _: None
torch._C._dynamo.guards._empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cpu
torch.cuda._DeviceGuard = nullcontext
torch.cuda.is_bf16_supported = lambda *_, **__: True
for _name in ("has_triton", "has_triton_tma_device", "has_triton_stable_tma_api"):
    setattr(torch.utils._triton, _name, lambda **_: True)
torch.utils._triton.triton_hash_with_backend = lambda: "sm_90"

from torch._dynamo.source import ConstantSource  # noqa: E402
from torch._guards import TracingContext, tracing  # noqa: E402
from torch._inductor import config  # noqa: E402
from torch._inductor.async_compile import AsyncCompile  # noqa: E402
from torch._inductor.codecache import PyCodeCache  # noqa: E402
from torch._inductor.fx_passes import joint_graph  # noqa: E402
from torch._inductor.graph import GraphLowering  # noqa: E402
from torch._inductor.runtime import triton_helpers  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext  # noqa: E402

config.compile_threads, config.shape_padding = 1, False  # padding is decided by timing
triton_helpers.set_driver_to_gpu = lambda: None
joint_graph.lazy_init = lambda *_, **__: None  # which would trace patterns of attention on the GPU


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def traced(function, *tensors, dynamic=()):
    """The graph and its inputs. `dynamic` has pairs of a tensor's place and its axis."""
    mode, inputs = FakeTensorMode(shape_env=ShapeEnv()), []
    for place, tensor in enumerate(tensors):
        kinds = [DimDynamic.DUCK if (place, axis) in dynamic else DimDynamic.STATIC for axis in range(tensor.ndim)]
        like = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        how = {"source": ConstantSource(f"x{place}"), "symbolic_context": StatelessSymbolicContext(kinds)}
        inputs.append(mode.from_tensor(like, **how))
        inputs[-1].fake_device = torch.device("cuda:0")
    with mode:
        return make_fx(lambda *values: (function(*values),))(*inputs), inputs


class Kernel:
    """Stands for a compiled one."""

    def __init__(self, name, source):
        self.name, blocks = name, re.search(r"fixed_config\(\s+config=(.*),", source)
        self.blocks = blocks and literal_eval(blocks[1])
        self.bare = re.sub(r"@triton_heuristics.*?(?=@triton.jit)", "", source, count=1, flags=re.DOTALL)

    @property
    def function(self):
        return getattr(PyCodeCache.load(self.bare), self.name)

    def run(self, *arguments, stream):
        if self.blocks:  # a reduction, whose last arguments are its counts of sums and of terms
            self.function[(arguments[-2] // self.blocks["XBLOCK"],)](*arguments, **self.blocks)
        elif "r0_numel" in self.bare:  # one of Inductor's own, which takes a block of terms unless it is persistent
            loop = {"R0_BLOCK": 4} if "R0_BLOCK : tl.constexpr" in self.bare else {}
            self.function[(arguments[-2],)](*arguments, XBLOCK=1, **loop)
        elif axes := [name for name in ("XBLOCK", "YBLOCK") if name in self.bare]:  # its last arguments are its sizes
            grid = [-(-size // 128) for size in arguments[: -1 - len(axes) : -1]]
            self.function[tuple(grid)](*arguments, **dict.fromkeys(axes, 128))
        else:
            self.function[arguments[-3:]](*arguments[:-3])


def compiled(backend, function, *tensors, dynamic=(), load=Kernel, **arguments):
    """What the backend returns, with the `source` of its module and the `kernels` that were loaded for it."""
    (graph, inputs), sources, kernels = traced(function, *tensors, dynamic=dynamic), [], []

    def triton(_, name, source, **__):
        kernels.append(load(name, source))
        return kernels[-1]

    with (
        patch.object(GraphLowering, "save_output_code", sources.append),
        patch.object(AsyncCompile, "triton", triton),
        tracing(TracingContext(inputs[0].fake_mode)),
    ):
        call = backend(graph, inputs, **arguments)
    guards = inputs[0].fake_mode.shape_env.guards
    return SimpleNamespace(
        call=call, source=sources[-1], launches=launches(sources[-1]), kernels=kernels, guards=guards
    )


def launches(source):
    """What a generated module runs, in order: ATen's ops by name, and "template" or "other" for Triton kernels."""
    found = re.findall(r"extern_kernels\.(\w+)\(|triton_(\w{3})_\w+\.run\(", source)
    return [aten or ("template" if kind == "tem" else "other") for aten, kind in found]
