"""What a template saves a graph, by doing the elementwise work that follows a GEMM."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from ..config import Config
from ..kernels.tiling import LAUNCH_US, Facts

RESHAPES = {"view", "reshape", "_unsafe_view", "squeeze", "unsqueeze"}
VIEWS = RESHAPES | {"permute", "t", "transpose", "expand"}
# Inductor fuses nothing into these, so their inputs must be in memory. A name's start is enough.
LIBRARY_CALLS = ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_scaled_dot_product", "convolution")

# These three were fitted to GELUs and SiLUs in the networks of benchmarks/networks.py, on an H200.
# A larger tile has an SM to itself, so nothing hides its epilogue: with a GELU, some took twice as long.
MAX_FUSING_TILE = 64 * 128
SAVED_SHARE = 0.5  # of the time that a separate kernel takes to move its bytes
EPILOGUE_ELEMENTS_PER_US = 4096  # in one program


def may_fuse(config: Config) -> bool:
    return config.block_m * config.block_n <= MAX_FUSING_TILE


def saved_us(facts: Facts, config: Config) -> float:
    """A launch and a pass over the output, less the epilogue of the last tile, which nothing overlaps."""
    if not may_fuse(config):
        return 0
    moved_bytes = 2 * facts.batch * facts.m * facts.n * facts.out_bytes
    last_tile_us = config.block_m * config.block_n / EPILOGUE_ELEMENTS_PER_US
    return LAUNCH_US + SAVED_SHARE * moved_bytes / facts.bytes_per_us - last_tile_us


def saves_a_kernel(gemm: Node) -> bool:
    """Not if a kernel that runs anyway would do that work, as a norm does a residual's sum."""
    epilogue = _epilogue(gemm)
    readers = {reader for node in epilogue for reader in _readers(node)} - epilogue
    return any(map(_is_library_call, readers)) or {reader.op for reader in readers} == {"output"}


def _epilogue(gemm: Node) -> set[Node]:
    """The elementwise ops that need only the GEMM's result, and what could be computed before it."""
    epilogue, at_hand, too_late = set[Node](), {gemm}, set[Node]()
    waiting, node = set(gemm.users), gemm.next
    while waiting and node.op != "output":
        waiting.discard(node)
        inputs = set(node.all_input_nodes)
        if inputs & too_late or _is_library_call(node):
            too_late.add(node)
        elif inputs & at_hand:
            if _is_elementwise(node, gemm):
                epilogue.add(node)
            if node in epilogue or _name(node) in RESHAPES:
                at_hand.add(node)
                waiting |= {user for user in node.users if user.op != "output"}
            else:
                too_late.add(node)
        node = node.next
    return epilogue


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _readers(user) if _name(user) in VIEWS else [user]


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _is_library_call(node: Node) -> bool:
    return _name(node).startswith(LIBRARY_CALLS)


def _is_elementwise(node: Node, gemm: Node) -> bool:
    """With no more elements than the GEMM has. They are compared as text, since a symbolic size would get a guard."""
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) or _name(node) == "convert_element_type"
    values = node.meta.get("val"), gemm.meta.get("val")
    if not is_pointwise or not all(isinstance(value, torch.Tensor) for value in values):
        return False
    return len({str(value.numel()) for value in values}) == 1
