"""A C header that holds distilled trees."""

import logging
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import product

from ..config import Config
from ..device import Device
from ..errors import InputError
from ..kernels import get_kernel
from ..kernels.triton import PROGRAMS_PER_UNIT_WORTH_SPLITTING, Triton
from ..model import Model
from ..problem import Signature
from ..progress import with_progress
from .distilling import ALIGNED_TO, SIZES, TILES, Node, distill

LEAVES = {"gemm": 5600, "conv2d": 3600}  # together, under 200 KB
DTYPES = ("f16", "fp8", "i8", "f32", "tf32")
LAYOUTS = {"gemm": ("a @ b", "a @ b.T", "a.T @ b", "a.T @ b.T"), "conv2d": ("nhwc",)}
ALIGNMENTS = ("", "k", "n", "nk", "m", "mk", "mn", "mnk")  # by bits: k is 1, n is 2 and m is 4

_ENTRIES = {
    "gemm": """
/* out[batch, m, n] = a @ b, row-major. trans_a: a is stored [k, m]. trans_b: b is stored [n, k], as in nn.Linear. */
static inline const tp_config *tp_gemm(tp_dtype dtype, int batch, int m, int n, int k, int trans_a, int trans_b) {
  int layout = 2 * !!trans_a + !!trans_b, unaligned = 4 * (trans_a && m % 16) + 2 * !!(n % 16) + !!(k % 16);
  if (batch < 1 || m < 1 || n < 1 || k < 1 || (unsigned)dtype > TP_TF32) return 0;
  return tp_walk(tp_gemm_roots[(dtype * 4 + layout) * 8 + unaligned], batch, m, n, k, 1);
}
""",
    "conv2d": """
/* A forward NHWC conv with one group. out_h and out_w are the output's. */
static inline const tp_config *tp_conv2d(tp_dtype dtype, int batch, int out_h, int out_w, int in_channels,
                                         int out_channels, int filter_h, int filter_w) {
  int unaligned = 2 * !!(out_channels % 16) + !!(in_channels % 16);
  if (batch < 1 || out_h < 1 || out_w < 1 || in_channels < 1 || out_channels < 1 || filter_h < 1 || filter_w < 1 ||
      (unsigned)dtype > TP_TF32)
    return 0;
  return tp_walk(tp_conv2d_roots[dtype * 8 + unaligned], 1, (double)batch * out_h * out_w, out_channels, in_channels,
                 (double)filter_h * filter_w);
}
""",
}

log = logging.getLogger(__name__)


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _array(declaration: str, values: Iterable[object]) -> str:
    lines = textwrap.wrap(" ".join(f"{value}," for value in values), 130, break_on_hyphens=False)
    return f"static const {declaration}[] = {{\n" + "\n".join(line.replace(" ", "") for line in lines) + "\n};\n"


class _Tables:
    """Nodes in preorder. An inner node has a feature, a threshold and the distance to its right child."""

    def __init__(self) -> None:
        self.configs: dict[Config, int] = {}
        self.nodes: list[list[int]] = []

    def add(self, node: Node) -> set[Config]:
        if not node.children:
            both = [node.config, node.unsplit if node.config.split_k > 1 else node.config]
            first, spare = (self.configs.setdefault(config, len(self.configs)) for config in both)
            self.nodes.append([0, spare * (first != spare), first])
            return set(both)
        at = len(self.nodes)
        self.nodes.append([node.feature + 1, node.threshold, 0])
        used = self.add(node.children[0])
        self.nodes[at][2] = len(self.nodes) - at
        return used | self.add(node.children[1])

    def add_model(self, model: Model, device: Device, scale: float, progress: bool) -> list[int]:
        """The root for each dtype, layout and alignment; -1 where the model has nothing within the limits."""
        op, kernel, trees = model.header.op, get_kernel(model.header.kernel), {}
        seen = [signature for signature in model.candidates if signature.layout in LAYOUTS[op]]
        # Aligned problems are the common ones, and have the most configs to choose among.
        shares = [1 if signature.unaligned else 3 for signature in seen]
        for signature, share in with_progress(zip(seen, shares), f"distilling {op}", len(seen), progress):
            leaves = max(2, round(scale * LEAVES[op] * share / sum(shares)))
            trees[signature] = len(self.nodes), self.add(distill(model, device, signature, leaves))
        roots = []
        for signature in (Signature(op, *rest) for rest in product(DTYPES, LAYOUTS[op], ALIGNMENTS)):
            root, used = (
                (-1, set())
                if model.never_saw(signature)
                else trees.get(model.closest_signature(signature), (-1, set()))
            )
            roots.append(root if all(kernel.is_legal(signature, config, device) for config in used) else -1)
        return roots


def c_header(models: Sequence[Model], device: Device, scale: float = 1.0, progress: bool = False) -> str:
    """`scale` multiplies the number of leaves, and so the size."""
    for model in models:
        if not isinstance(get_kernel(model.header.kernel), Triton) or model.header.winners_only:
            raise InputError("a C header is made from models of Triton kernels' timings")
        if not device.shares_vendor_with(model.header.arch):
            raise InputError(f"the model is for {model.header.arch}, not {device}")
        if model.header.arch != device.arch:
            log.warning("the %s model is borrowed from %s", model.header.op, model.header.arch)
    if not models:
        raise InputError(f"there is no shipped model for {device}: pass --model")
    tables, knobs = _Tables(), list(dict.fromkeys(knob for model in models for knob in model.header.knobs))
    roots = {model.header.op: tables.add_model(model, device, scale, progress) for model in models}
    rows = ([*c.numbers, *(c.knobs.get(knob, 0) for knob in knobs)] for c in tables.configs)
    features, thresholds, links = zip(*tables.nodes)
    programs = ", ".join(f"batch * tp_tiles(m, {rows}) * tp_tiles(n, {columns})" for rows, columns in TILES)
    data = [
        _array("tp_config tp_configs", ("{" + ",".join(map(str, row)) + "}" for row in rows)),
        "/* Trees in preorder. A leaf has feature 0, its config as link, and one without split-K as threshold. */\n",
        _array("unsigned char tp_features", features),
        _array("double tp_thresholds", thresholds),
        _array("int tp_links", links),
        *(_array(f"int tp_{op}_roots", values) for op, values in roots.items()),
    ]
    return f"""\
/* Tile configs for {_identifier(device.name)}, distilled by Tile Predictor. C99 or C++; it needs no other header.
   Every answer passes the device's hard limits. Null means that the model never saw that dtype or layout. */
#ifndef TILE_PREDICTOR_H
#define TILE_PREDICTOR_H

typedef enum {{ TP_F16, TP_BF16 = TP_F16, TP_FP8, TP_I8, TP_F32, TP_TF32 }} tp_dtype;
typedef struct {{
  int block_m, block_n, block_k, num_warps, num_stages, split_k{"".join(f", knob_{_identifier(k)}" for k in knobs)};
}} tp_config;

{"".join(data)}
static inline double tp_tiles(double size, int tile) {{
  return size > 1e18 ? size / tile : (double)(((long long)size + tile - 1) / tile);
}}

static inline double tp_alignment(int size) {{ return (size | {ALIGNED_TO}) & -(size | {ALIGNED_TO}); }}

static inline const tp_config *tp_walk(int node, double batch, double m, double n, double channels, double taps) {{
  const double k = channels * taps;
  const double sizes[] = {{
{textwrap.indent(textwrap.fill(f"0, {', '.join(SIZES)}, {programs},", 112), "    ")}
    tp_alignment((int)n), tp_alignment((int)channels)}};
  const tp_config *pick;
  if (node < 0) return 0;
  while (tp_features[node]) node += sizes[tp_features[node]] <= tp_thresholds[node] ? 1 : tp_links[node];
  pick = &tp_configs[tp_links[node]];
  /* Split-K is for problems that leave units idle, and each slice needs two steps. */
  if (pick->split_k > 1 &&
      (batch * tp_tiles(m, pick->block_m) * tp_tiles(n, pick->block_n) * pick->split_k > \
{PROGRAMS_PER_UNIT_WORTH_SPLITTING * device.units} ||
       taps * tp_tiles(channels, pick->block_k) < 2 * pick->split_k))
    pick = &tp_configs[(int)tp_thresholds[node]];
  return pick;
}}
{"".join(_ENTRIES[op] for op in roots)}
#endif
"""
