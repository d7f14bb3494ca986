"""IREE tuning specs: a transform-dialect module that gives each matching dispatch our config."""

from collections.abc import Mapping
from typing import NamedTuple

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...kernels.iree import Iree, instructions, is_contraction, pixel_loops
from ...problem import Gemm, Problem

_TYPES = {"fp8_e4m3": "f8E4M3FN", "fp8_e5m2": "f8E5M2", "fp8_e4m3fnuz": "f8E4M3FNUZ", "fp8_e5m2fnuz": "f8E5M2FNUZ"}
_FAMILIES = {"gfx1100": "WMMAR3", "gfx1200": "WMMAR4", "gfx1201": "WMMAR4", "gfx1250": "WMMA"}
_REDUCTIONS = ("r", "s", "k")


def mlir_type(dtype: str) -> str:
    return _TYPES.get(dtype, dtype)


def accumulator_type(dtype: str) -> str:
    return "i32" if dtype == "i8" else "f32"


def tensor_type(sizes: list[int], dtype: str) -> str:
    return f"tensor<{'x'.join(map(str, sizes))}x{mlir_type(dtype)}>"


class Dispatch(NamedTuple):
    """The op as a tuning spec meets it, after IREE's rewrites."""

    loops: dict[str, int]  # in IREE's order. Pixels are batch, h and w; g is a GEMM's batch; r and s are the filter
    operands: tuple[list[str], list[str], list[str]]  # the loop behind each dimension

    def maps(self, problem: Problem) -> list[str]:
        names = {loop: f"d{index}" for index, loop in enumerate(self.loops)}
        indices = [[names[loop] for loop in operand] for operand in self.operands]
        if not isinstance(problem, Gemm):
            for pixel, tap in (("h", "r"), ("w", "s")):
                if tap in names:
                    window = f"{names[pixel]} * {problem.stride} + {names[tap]} * {problem.dilation}"
                    indices[0][self.operands[0].index(pixel)] = window
        return [f"affine_map<({', '.join(names.values())}) -> ({', '.join(index)})>" for index in indices]


def dispatch(problem: Problem) -> Dispatch:
    pixels = pixel_loops(problem)
    if isinstance(problem, Gemm):
        sizes = {"g": problem.batch, "w": problem.m, "n": problem.n, "k": problem.k}
        layouts = ("g k w" if problem.trans_a else "g w k", "g n k" if problem.trans_b else "g k n", "g w n", "g w n k")
    else:
        sizes = pixels | {
            "n": problem.out_channels,
            "r": problem.filter_h,
            "s": problem.filter_w,
            "k": problem.in_channels,
        }
        if problem.layout == "nhwc":
            layouts = ("batch h w k", "n r s k", "batch h w n", "batch h w n r s k")
        else:
            layouts = ("batch k h w", "n k r s", "batch n h w", "batch n h w k r s")
    a, b, out, order = ([loop for loop in layout.split() if sizes.get(loop, 1) > 1] for layout in layouts)
    return Dispatch({loop: sizes[loop] for loop in order}, (a, b, out))


def _why_dropped(problem: Problem, config: Config) -> str | None:
    """Cases where IREE's rewrites give an op that the matcher would miss, so its own heuristic would run unnoticed."""
    loops = dispatch(problem).loops
    if not {"w", "n", "k"} <= loops.keys() or ("r" in loops and "h" not in loops):
        return "IREE drops dimensions of size 1, which leaves another kind of op"
    if isinstance(problem, Gemm):
        return None
    if problem.groups > 1:
        return "grouped convs are not matched"
    if problem.stride > 1 and len({"r", "s"} & loops.keys()) == 1:
        return "a strided conv whose filter is one element wide or high is not matched"
    if any(config.knobs.get(f"tile_{loop}", 1) > 1 for loop in ("batch", "h") if loop not in loops):
        return "the config tiles a loop that IREE removes from this conv"
    return None


def _require_exportable(problem: Problem, config: Config, device: Device) -> None:
    known = instructions(problem.signature.dtype, device, problem.dtype == "bf16")
    for check in Iree().rules(problem.signature, config, device):
        if not check.passed:
            raise InputError(f"cannot give IREE {config} for {problem}: {check}")
    if (config.knobs["mma_mn"], config.knobs["mma_k"]) not in known:
        raise InputError(f"cannot give IREE {config}: it has that instruction, but not for {problem.dtype}")
    if why := _why_dropped(problem, config):
        raise InputError(f"cannot export {problem}: IREE would silently ignore the config, because {why}")


def lowering(problem: Problem, config: Config) -> dict[str, list[int]]:
    """The lists of a lowering config: one entry for each parallel loop, and one for all reductions together."""
    knob, loops = config.knobs.get, dispatch(problem).loops
    parallel, mn = [loop for loop in loops if loop not in _REDUCTIONS], config.knobs["mma_mn"]
    tile = {
        "g": 1,
        "batch": knob("tile_batch", 1),
        "h": knob("tile_h", 1),
        "w": knob("tile_w", config.block_m),
        "n": config.block_n,
    }
    across = {loop: knob(f"subgroups_{loop}", 1) for loop in ("batch", "h")}
    across |= {"w": knob("subgroups_m", 1) * mn, "n": knob("subgroups_n", 1) * mn}
    lists = {
        "workgroup": [*(tile[loop] for loop in parallel), 0],
        "subgroup": [*(tile[loop] // across[loop] if loop != "g" else 0 for loop in parallel), 0],
        "reduction": [*(0 for _ in parallel), config.block_k // config.knobs["mma_k"]],
    }
    if problem.bmnk[3] % config.block_k or any(loops[loop] % tile[loop] for loop in parallel):
        lists["padding"] = [*lists["workgroup"][:-1], config.block_k]
    return lists


def instruction_name(problem: Problem, config: Config, device: Device) -> str:
    mn, k = config.knobs["mma_mn"], config.knobs["mma_k"]
    types = accumulator_type(problem.dtype).upper(), mlir_type(problem.dtype).upper()
    return f"{_FAMILIES.get(device.arch, 'MFMA')}_{types[0]}_{mn}x{mn}x{k}_{types[1]}"


def _matcher(name: str, problem: Problem, config: Config, device: Device) -> str:
    op, element, accumulator = dispatch(problem), mlir_type(problem.dtype), accumulator_type(problem.dtype)
    kind, results = ("contraction", 4) if is_contraction(problem) else ("convolution", 8)
    b, out = ([op.loops[loop] for loop in operand] for operand in op.operands[1:])
    lists = ", ".join(f"{key} = {values}" for key, values in lowering(problem, config).items())
    return f"""\
  // {problem}: {config}
  transform.named_sequence @{name}(%op: !transform.any_op {{transform.readonly}})
      -> (!transform.any_op, !transform.any_param) {{
    %dims:{results} = transform.iree.match.{kind} %op,
      lhs_type = {element}, rhs_type = {element}, output_type = {accumulator},
      indexing_maps = [{", ".join(op.maps(problem))}]
      : !transform.any_op -> !transform.param<i64>
    %rhs = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
    transform.iree.match.cast_compatible_type %rhs = {tensor_type(b, problem.dtype)} : !transform.any_value
    %out = transform.get_operand %op[2] : (!transform.any_op) -> !transform.any_value
    transform.iree.match.cast_compatible_type %out = {tensor_type(out, accumulator)} : !transform.any_value
    %config = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = #iree_gpu.lowering_config<{{
        mma_kind = #iree_gpu.mma_layout<{instruction_name(problem, config, device)}>, promote_operands = [0, 1],
        {lists}}}>,
      translation_info = #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<TileAndFuse>
        workgroup_size = [{config.num_warps * device.subgroup_size}, 1, 1] subgroup_size = {device.subgroup_size},
        {{gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = {config.num_stages},
          no_reduce_shared_memory_bank_conflicts = false,
          use_igemm_convolution = {str(kind == "convolution").lower()}>}}>> -> !transform.any_param
    transform.yield %op, %config : !transform.any_op, !transform.any_param
  }}
"""


def tuning_spec(picks: Mapping[Problem, Config], device: Device) -> str:
    """For `iree-compile --iree-codegen-tuning-spec-path`."""
    winners: dict[tuple[object, ...], tuple[Problem, Config]] = {}
    for problem, config in picks.items():
        _require_exportable(problem, config, device)
        op = dispatch(problem)
        key = (problem.dtype, *op.loops.values(), *op.maps(problem))
        first, its_config = winners.setdefault(key, (problem, config))
        if lowering(first, its_config) != lowering(problem, config):
            raise InputError(f"cannot export {problem}: IREE cannot tell it from {first}, which has another config")
    matchers = "".join(_matcher(f"match_{index}", *pick, device) for index, pick in enumerate(winners.values()))
    routes = ",\n      ".join(f"@match_{index} -> @apply" for index in range(len(winners)))
    return f"""\
// Made by Tile Predictor for {device.arch}.
module @tile_predictor attributes {{transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint}} {{
  transform.named_sequence @apply(%op: !transform.any_op {{transform.readonly}},
      %config: !transform.any_param {{transform.readonly}}) {{
    transform.annotate %op "compilation_info" = %config : !transform.any_op, !transform.any_param
    transform.yield
  }}
{matchers}\
  transform.named_sequence @__kernel_config(%root: !transform.any_op {{transform.consumed}}) -> !transform.any_op
      attributes {{iree_codegen.tuning_spec_entrypoint}} {{
    %result = transform.foreach_match in %root
      {routes} : (!transform.any_op) -> !transform.any_op
    transform.yield %result : !transform.any_op
  }}
}}
"""
