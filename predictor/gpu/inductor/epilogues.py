"""The elementwise work that follows a GEMM or a conv: what it costs in a template, and in a kernel of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.fx import Node

from ...config import Config
from ...device import Device
from ...families.inductor_conv import InductorConv, padded_channels
from ...families.tiling import LAUNCH_US, Facts, Tiles
from ...problem import Problem

RESHAPES = {"view", "reshape", "_unsafe_view", "squeeze", "unsqueeze"}
VIEWS = RESHAPES | {"permute", "t", "transpose", "expand"}
# Inductor fuses nothing into these, so their inputs must be in memory. A name's start is enough.
LIBRARY_CALLS = ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_scaled_dot_product", "convolution")
# Nor into these, which follow convs.
GATHERS = ("cat", "split", "slice", "_low_memory_max_pool", "avg_pool", "constant_pad")

# These three were fitted to the GELUs and SiLUs of Llama 3.2 1B, BERT-base and ViT-B/16, on an H100 and an H200.
# On other layers the credit is right at the median, but from 512 rows on it can be several microseconds too high.
# A larger tile has an SM to itself, so nothing hides its epilogue: with a GELU, some took twice as long.
MAX_FUSING_TILE = 64 * 128
SAVED_SHARE = 0.5  # of the time that a separate kernel takes to move its bytes
EPILOGUE_ELEMENTS_PER_US = 4096  # in one program

# The time that a conv's thread takes for one element of its tile: for each op, more for each slow one, and for each
# other tensor that it loads. benchmarks/conv_epilogues.py fits them to random layers.
ELEMENT_US = 0.002, 0.015, 0.005
SLOW_OPS = {"exp", "div", "sigmoid", "tanh", "erf", "log1p", "expm1"}


class Extras(NamedTuple):
    """What a graph pays beside the product itself, with each of some configs, and with ATen in its place."""

    template_us: np.ndarray
    aten_us: np.ndarray | float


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

    def extras(self, problem: Problem, device: Device, configs: Sequence[Config]) -> Extras:
        facts = Facts.of(problem, device)
        saved_us = np.array([self._saved_us(facts, config) for config in configs])
        return Extras(np.maximum(-saved_us, 0), np.maximum(saved_us, 0))

    def _saved_us(self, facts: Facts, config: Config) -> float:
        """A launch and a pass over the output, less the epilogue of the last tile, which nothing overlaps."""
        if not self.saves_a_kernel or not may_fuse(config):
            return 0
        moved_bytes = 2 * facts.batch * facts.m * facts.n * facts.out_bytes
        last_tile_us = (2 if self.loads_a_tile else 1) * config.block_m * config.block_n / EPILOGUE_ELEMENTS_PER_US
        return LAUNCH_US + SAVED_SHARE * moved_bytes / facts.bytes_per_us - last_tile_us


class ConvEpilogue(NamedTuple):
    saves_a_kernel: bool
    ops: int
    slow_ops: int
    loaded_tiles: int  # of other tensors as large as the output, such as a residual
    changes_layout: bool  # the graph keeps its tensors as NCHW

    @staticmethod
    def of(conv: Node, changes_layout: bool) -> "ConvEpilogue":
        ops, reshapes = _elementwise_after(conv)
        others = {one for node in ops for one in node.all_input_nodes} - ops - reshapes - {conv}
        if conv.args[2] is not None:  # cuDNN leaves even the bias to another kernel
            ops.add(conv)
        readers = {reader for node in ops for reader in _readers(node)} - ops
        saves_a_kernel = any(
            name_of(one).startswith((*LIBRARY_CALLS, *GATHERS)) or one.op == "output" for one in readers
        )
        names = [name for name in map(name_of, ops) if name != "convert_element_type"]
        slow_ops, loaded_tiles = sum(name in SLOW_OPS for name in names), sum(_is_as_large(one, conv) for one in others)
        return ConvEpilogue(saves_a_kernel, len(names), slow_ops, loaded_tiles, changes_layout)

    def extras(self, problem: Problem, device: Device, configs: Sequence[Config]) -> Extras:
        facts = Facts.of(problem, device)

        def pass_us(elements: float, tensors: float = 2) -> float:
            """Of a kernel that only reads and writes."""
            return LAUNCH_US + tensors * elements * facts.in_bytes / facts.bytes_per_us

        copies_us, channels = 0.0, problem.as_gemm.channels
        if (growth := padded_channels(channels) / channels) > 1:
            copies_us = pass_us(facts.a_elements, 1 + growth) + pass_us(facts.n * facts.k, 1 + growth)
        elif self.changes_layout and facts.taps == 1:  # with more taps, cuDNN transposes them too
            copies_us = pass_us(facts.a_elements) + pass_us(facts.m * facts.n)
        if not self.saves_a_kernel:
            return Extras(np.full(len(configs), copies_us), 0)
        element_us = np.dot(ELEMENT_US, (self.ops, self.slow_ops, self.loaded_tiles))
        fused_us = element_us * elements_in_turn(problem, device, configs)
        return Extras(copies_us + fused_us, pass_us(facts.m * facts.n, 2 + self.loaded_tiles))


def elements_in_turn(conv: Problem, device: Device, configs: Sequence[Config]) -> np.ndarray:
    """How many a thread takes through the epilogue, over all waves. Only other programs on its SM can hide that time.

    With split-K there are none: the epilogue goes to the kernel that adds up the slices, which waits for memory anyway.
    """
    family = InductorConv()
    tiles = Tiles.from_table(family.config_numbers(family.signature(conv), device, configs).T, family.knobs)
    tiling = family.tiling(Facts.of(conv, device), tiles)
    return np.where(tiles.split_k > 1, 0, np.ceil(tiling.waves) * tiles.block_m * tiles.block_n / tiling.threads)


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
            if is_elementwise(node) and _is_as_large(node, gemm):
                ops.add(node)
            elif name_of(node) in RESHAPES:
                reshapes.add(node)
            else:
                too_late.add(node)
            if node not in too_late:
                waiting |= {user for user in node.users if user.op != "output"}
        node = node.next
    return ops, reshapes


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _readers(user) if name_of(user) in VIEWS else [user]


def name_of(node: Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _is_library_call(node: Node) -> bool:
    return name_of(node).startswith(LIBRARY_CALLS)


def is_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or name_of(node) == "convert_element_type"


def _is_as_large(node: Node, gemm: Node) -> bool:
    """Their counts of elements are compared as text, since a symbolic size would get a guard."""
    values = node.meta.get("val"), gemm.meta.get("val")
    return all(isinstance(value, torch.Tensor) for value in values) and len({str(one.numel()) for one in values}) == 1
