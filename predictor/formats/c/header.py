"""A C header that holds distilled trees."""

import logging
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice, product
from math import prod
from random import Random
from typing import Any

import numpy as np

from ...columns import table_rows
from ...config import FIELDS, Config
from ...device import Device
from ...errors import InputError
from ...families.table import UsersTable
from ...families.triton import PROGRAMS_PER_UNIT_WORTH_SPLITTING, Triton
from ...limits import all_of
from ...model.model import Model
from ...problem import FORWARD, OPS, AnyProblem, Problem, Signature
from ...progress import with_progress
from . import samples
from .distilling import SAMPLES_PER_LEAF, Node, distill
from .text import array, identifiers, literal, type_of

LEAVES = {"gemm": 5600, "conv2d": 3600}  # together, under 200 KB
DTYPES = ("f16", "fp8", "i8", "f32", "tf32")
LAYOUTS = {"gemm": ("a @ b", "a @ b.T", "a.T @ b", "a.T @ b.T"), "conv2d": ("nhwc",)}
ALIGNMENTS = ("", "k", "n", "nk", "m", "mk", "mn", "mnk")  # by bits: k is 1, n is 2 and m is 4

# A tree splits on the sizes, and on how many programs these tiles would make, which tells it of whole waves.
TILES = ((16, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
SIZES = ("batch", "m", "n", "k", "channels", "taps", "batch * m * n * k", "n * k", "batch * m")
ALIGNED_TO = 128  # its last two features: the largest power of two up to this that divides n, and the channels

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
_SAME = """
static inline int tp_same(const char *one, const char *other) {
  while (one && *one && *one == *other) one++, other++;
  return one && *one == *other;
}
"""

log = logging.getLogger(__name__)


def _usual_sizes(problem: Problem) -> list[float]:
    batch, m, n, k = problem.bmnk
    taps = problem.as_gemm.taps
    programs = (batch * -(-m // rows) * -(-n // columns) for rows, columns in TILES)
    alignments = (min(size & -size, ALIGNED_TO) for size in (n, k // taps))
    return [batch, m, n, k, k // taps, taps, batch * m * n * k, n * k, batch * m, *programs, *alignments]


class _Trees:
    """Nodes in preorder. An inner node has a feature, a threshold and the distance to its right child."""

    def __init__(self, device: Device, where: str | None, scale: float, progress: bool) -> None:
        self.device, self._where, self._scale, self._progress = device, where, scale, progress
        self.configs: dict[Config, int] = {}
        self.nodes: list[list[Any]] = []

    def usual_entry(self, model: Model) -> str:
        """`tp_gemm` or `tp_conv2d`, with a root for each dtype, layout and alignment; -1 where the model has none."""
        op, trees = model.header.op, {}
        seen = [signature for signature in model.candidates if signature.layout in LAYOUTS[op]]
        # Aligned problems are the common ones, and have the most configs to choose among.
        shares = [1 if signature.unaligned else 3 for signature in seen]
        for signature, share in with_progress(zip(seen, shares), f"distilling {op}", len(seen), self._progress):
            problems: Iterator[Any] = samples.within_range(model, signature, Random(0))
            if measured := [problem for problem in model.measured if problem.signature == signature]:
                problems = (one for one in samples.around(model, measured, Random(0)) if one.signature == signature)
            trees[signature] = self._grow(model, problems, _usual_sizes, LEAVES[op] * share / sum(shares))
        roots = []
        for signature in (Signature(op, *rest) for rest in product(DTYPES, LAYOUTS[op], ALIGNMENTS)):
            root, used = trees.get(model.closest_signature(signature), (-1, set()))
            root = -1 if model.never_saw(signature) else root
            roots.append(root if all(model.family.is_legal(signature, one, self.device) for one in used) else -1)
        return array(f"int tp_{op}_roots", roots) + _ENTRIES[op]

    def entry_by_columns(self, model: Model) -> str:
        """`tp_pick`. It has a tree for each mix of the values that are no numbers."""
        measured = list(model.measured)
        rows: list[dict[str, Any]] = table_rows(measured)
        always = {*model.family.problem_columns(), *"mnk"}
        columns = [name for name in rows[0] if name in always or len({row[name] for row in rows}) > 1]
        names = dict(zip(columns, identifiers(columns)))
        types = {column: type_of([row[column] for row in rows]) for column in columns}
        words = [column for column in columns if isinstance(rows[0][column], str | bool)]
        numbers = [column for column in columns if column not in words]
        terms = [*((one,) for one in numbers), *combinations(numbers[:6], 2), *([numbers] if len(numbers) > 2 else [])]

        def sizes(problem: AnyProblem) -> list[float]:
            row: dict[str, Any] = table_rows([problem])[0]  # whose `stride` may stand for `stride_h` and `stride_w`
            return [prod(float(row[name if name in row else name[:-2]]) for name in term) for term in terms] or [0]

        def is_equal(column: str, value: Any) -> str:
            name, text = names[column], literal(value, types[column])
            return f"tp_same({name}, {text})" if isinstance(value, str) else f"!!{name} == {text}"

        branches, kinds = [], list(dict.fromkeys(tuple(row[word] for word in words) for row in rows))
        for kind in with_progress(kinds, "distilling", len(kinds), self._progress):
            alike = [one for one, row in zip(measured, rows) if kind == tuple(row[word] for word in words)]
            root, _ = self._grow(model, samples.around(model, alike, Random(0)), sizes, LEAVES["gemm"] / len(kinds))
            branches.append(f"  if ({' && '.join(map(is_equal, words, kind)) or 1}) tp_root = {root};\n")
        products = "".join(f", {' * '.join(f'(double){names[name]}' for name in term)}" for term in terms)
        return f"""
/* Null for a mix of text and flags that the data does not have. */
static inline const tp_config *tp_pick({", ".join(types[column] + names[column] for column in columns)}) {{
  const double tp_sizes[] = {{0{products}}};
  int tp_root = -1;
{"".join(branches)}  return tp_root < 0 ? 0 : &tp_configs[tp_links[tp_leaf(tp_root, tp_sizes)]];
}}
"""

    def _grow(
        self, model: Model, problems: Iterator[Any], sizes: Callable[[Any], list[float]], leaves: float
    ) -> tuple[int, set[Config]]:
        """The tree's root, and the configs that it uses."""
        where = all_of([model.header.where, self._where])
        if where and (strangers := set(where.names) - where.reads(model.family.config_defaults()).keys()):
            raise InputError(f"a C header can keep a where on the config alone, and {min(strangers)} is no knob")
        leaves = max(2, round(self._scale * min(leaves, len(model.measured) or leaves)))
        drawn = list(islice(problems, leaves * SAMPLES_PER_LEAF))
        root = distill(model, self.device, drawn, np.array(list(map(sizes, drawn)), float), where, leaves)
        return len(self.nodes), self._add(root)

    def _add(self, node: Node) -> set[Config]:
        if not node.children:
            both = [node.config, node.unsplit if node.config.split_k > 1 else node.config]
            first, spare = (self.configs.setdefault(config, len(self.configs)) for config in both)
            self.nodes.append([0, spare * (first != spare), first])
            return set(both)
        at = len(self.nodes)
        self.nodes.append([node.feature + 1, node.threshold, 0])
        used = self._add(node.children[0])
        self.nodes[at][2] = len(self.nodes) - at
        return used | self._add(node.children[1])


def _has_usual_entry(model: Model) -> bool:
    is_plain = all(one.direction == FORWARD and one.layout in LAYOUTS.get(one.op, ()) for one in model.candidates)
    return isinstance(model.family, Triton) or (
        model.header.op in OPS and is_plain and not model.family.problem_columns()
    )


def _configs(models: Sequence[Model], configs: Sequence[Config]) -> str:
    """Their type and their table. A user's knobs keep their names, and ours beside the fields begin with `knob_`."""
    defaults = {name: value for model in models for name, value in model.family.config_defaults().items()}
    is_ours = isinstance(models[0].family, Triton)
    names = identifiers(f"knob_{name}" if is_ours and name not in FIELDS else name for name in defaults)
    rows = [[config.get(name, defaults[name]) for name in defaults] for config in configs]
    types = [type_of([config.get(name) for model in models for config in model.configs]) for name in defaults]
    members = "".join(f"  {c_type}{name};\n" for c_type, name in zip(types, names))
    table = array("tp_config tp_configs", ("{" + ",".join(map(literal, row, types)) + "}" for row in rows))
    return f"typedef struct {{\n{members}}} tp_config;\n\n{table}"


def c_header(
    models: Sequence[Model], device: Device, scale: float = 1.0, where: str | None = None, progress: bool = False
) -> str:
    """`scale` multiplies the number of leaves, and so the size."""
    for model in models:
        if not isinstance(model.family, UsersTable) and (
            not isinstance(model.family, Triton) or model.header.winners_only
        ):
            raise InputError("a C header is made from a model of your own kernel, or of the triton kernel's timings")
        if not device.shares_vendor_with(model.header.arch):
            raise InputError(f"the model is for {model.header.arch}, not {device}")
        if model.header.arch != device.arch:
            log.warning("the %s model is borrowed from %s", model.header.op, model.header.arch)
    if not models:
        raise InputError(f"there is no shipped model for {device}: pass --model")
    trees = _Trees(device, where, scale, progress)
    entries = [trees.usual_entry(one) if _has_usual_entry(one) else trees.entry_by_columns(one) for one in models]
    features, thresholds, links = zip(*trees.nodes)
    return f"""\
/* Tile configs for {identifiers([device.name])[0]}, distilled by Tile Predictor. C99 or C++; it needs no other header.
   Every answer passes the hard limits. Null means that the model never saw that dtype or layout. */
#ifndef TILE_PREDICTOR_H
#define TILE_PREDICTOR_H

typedef enum {{ TP_F16, TP_BF16 = TP_F16, TP_FP8, TP_I8, TP_F32, TP_TF32 }} tp_dtype;
{_configs(models, list(trees.configs))}
/* Trees in preorder. A leaf has feature 0, its config as link, and one without split-K as threshold. */
{array("unsigned char tp_features", features)}{array("double tp_thresholds", thresholds)}{array("int tp_links", links)}
static inline int tp_leaf(int node, const double *sizes) {{
  while (tp_features[node]) node += sizes[tp_features[node]] <= tp_thresholds[node] ? 1 : tp_links[node];
  return node;
}}
{_walk(models[0], device) if _has_usual_entry(models[0]) else _SAME}
{"".join(entries)}
#endif
"""


def _walk(model: Model, device: Device) -> str:
    programs = ", ".join(f"batch * tp_tiles(m, {rows}) * tp_tiles(n, {columns})" for rows, columns in TILES)
    most_programs = PROGRAMS_PER_UNIT_WORTH_SPLITTING * device.units
    guard = f"""\
  /* Split-K is for problems that leave units idle, and each slice needs two steps. */
  if (pick->split_k > 1 &&
      (batch * tp_tiles(m, pick->block_m) * tp_tiles(n, pick->block_n) * pick->split_k > {most_programs} ||
       taps * tp_tiles(channels, pick->block_k) < 2 * pick->split_k))
    pick = &tp_configs[(int)tp_thresholds[node]];
"""
    return f"""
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
  node = tp_leaf(node, sizes);
  pick = &tp_configs[tp_links[node]];
{guard if isinstance(model.family, Triton) else ""}  return pick;
}}
"""
