"""What a template saves a graph, by doing the elementwise work that follows a GEMM or a conv."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from ...config import Config
from ...families.tiling import LAUNCH_US, Facts

RESHAPES = {"view", "reshape", "_unsafe_view", "squeeze", "unsqueeze"}
VIEWS = RESHAPES | {"permute", "t", "transpose", "expand"}
# Inductor fuses nothing into these, so their inputs must be in memory. A name's start is enough.
LIBRARY_CALLS = ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_scaled_dot_product", "convolution")
# Nor into these, which follow convs.
GATHERS = ("cat", "split", "slice", "_low_memory_max_pool", "avg_pool", "constant_pad")

# These three were fitted to GELUs and SiLUs in the networks of benchmarks/torch_compile.py, on an H100 and an H200.
# On other layers the credit is right at the median, but from 512 rows on it can be several microseconds too high.
# A larger tile has an SM to itself, so nothing hides its epilogue: with a GELU, some took twice as long.
MAX_FUSING_TILE = 64 * 128
SAVED_SHARE = 0.5  # of the time that a separate kernel takes to move its bytes
EPILOGUE_ELEMENTS_PER_US = 4096  # in one program


def may_fuse(config: Config) -> bool:
    return config.block_m * config.block_n <= MAX_FUSING_TILE


class Epilogue(NamedTuple):
    saves_a_kernel: bool  # not if a kernel that runs anyway would do its work, as a norm does a residual's sum
    loads_a_tile: bool  # of another tensor as large as the output, as the gradient of a GELU does

    @staticmethod
    def of(gemm: Node) -> "Epilogue":
        ops, reshapes = _elementwise_after(gemm)
        readers = {reader for node in ops for reader in _readers(node)} - ops
        others = {one for node in ops for one in node.all_input_nodes} - ops - reshapes - {gemm}
        return Epilogue(
            saves_a_kernel=any(map(_is_library_call, readers)) or {reader.op for reader in readers} == {"output"},
            loads_a_tile=any(_is_as_large(other, gemm) for other in others),
        )

    def saved_us(self, facts: Facts, config: Config) -> float:
        """A launch and a pass over the output, less the epilogue of the last tile, which nothing overlaps."""
        if not self.saves_a_kernel or not may_fuse(config):
            return 0
        moved_bytes = 2 * facts.batch * facts.m * facts.n * facts.out_bytes
        last_tile_us = (2 if self.loads_a_tile else 1) * config.block_m * config.block_n / EPILOGUE_ELEMENTS_PER_US
        return LAUNCH_US + SAVED_SHARE * moved_bytes / facts.bytes_per_us - last_tile_us


class ConvEpilogue(NamedTuple):
    """What a conv costs a graph beside its own kernel."""

    saves_a_kernel: bool
    loads_a_tile: bool
    changes_layout: bool  # the graph keeps its tensors as NCHW
    padded_share: float  # the channels of the input that a template needs, over those that it has

    @staticmethod
    def of(conv: Node, changes_layout: bool, padded_share: float) -> "ConvEpilogue":
        ops, reshapes = _elementwise_after(conv)
        others = {one for node in ops for one in node.all_input_nodes} - ops - reshapes - {conv}
        if conv.args[2] is not None:  # cuDNN leaves even the bias to another kernel
            ops.add(conv)
        readers = {reader for node in ops for reader in _readers(node)} - ops
        saves_a_kernel = any(_name(one).startswith((*LIBRARY_CALLS, *GATHERS)) or one.op == "output" for one in readers)
        return ConvEpilogue(
            saves_a_kernel, any(_is_as_large(one, conv) for one in others), changes_layout, padded_share
        )

    def saved_us(self, facts: Facts, config: Config) -> float:
        def copy_us(elements: float) -> float:
            return LAUNCH_US + 2 * elements * facts.in_bytes / facts.bytes_per_us

        saved_us = copy_us(facts.m * facts.n) if self.saves_a_kernel else 0
        if self.padded_share > 1:
            saved_us -= sum(
                copy_us(count * (1 + self.padded_share) / 2) for count in (facts.a_elements, facts.n * facts.k)
            )
        elif self.changes_layout and facts.taps == 1:  # with more taps, cuDNN transposes them too
            saved_us -= copy_us(facts.a_elements) + copy_us(facts.m * facts.n)
        return saved_us


def _elementwise_after(gemm: Node) -> tuple[set[Node], set[Node]]:
    """The elementwise ops that need only the GEMM's result and what could be computed before it; and their reshapes."""
    ops, reshapes, too_late = set[Node](), set[Node](), set[Node]()
    waiting, node = set(gemm.users), gemm.next
    while waiting and node.op != "output":
        waiting.discard(node)
        inputs = set(node.all_input_nodes)
        if inputs & too_late or _is_library_call(node):
            too_late.add(node)
        elif gemm in inputs or inputs & ops or inputs & reshapes:
            if _is_elementwise(node) and _is_as_large(node, gemm):
                ops.add(node)
            elif _name(node) in RESHAPES:
                reshapes.add(node)
            else:
                too_late.add(node)
            if node not in too_late:
                waiting |= {user for user in node.users if user.op != "output"}
        node = node.next
    return ops, reshapes


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _readers(user) if _name(user) in VIEWS else [user]


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _is_library_call(node: Node) -> bool:
    return _name(node).startswith(LIBRARY_CALLS)


def _is_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or _name(node) == "convert_element_type"


def _is_as_large(node: Node, gemm: Node) -> bool:
    """Their counts of elements are compared as text, since a symbolic size would get a guard."""
    values = node.meta.get("val"), gemm.meta.get("val")
    return all(isinstance(value, torch.Tensor) for value in values) and len({str(one.numel()) for one in values}) == 1
