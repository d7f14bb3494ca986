"""IREE tuning specs: a transform-dialect module that gives each matching dispatch our config."""

from collections.abc import Mapping
from math import prod

from ...config import Config
from ...device import Device
from ...errors import InputError
from ...families.iree import Iree, instructions, tiles_of
from ...families.iree.op import REDUCTIONS, Op, dispatched
from ...families.seeds.schedule import spread_k
from ...problem import Problem

_TYPES = {"fp8_e4m3": "f8E4M3FN", "fp8_e5m2": "f8E5M2", "fp8_e4m3fnuz": "f8E4M3FNUZ", "fp8_e5m2fnuz": "f8E5M2FNUZ"}


def mlir_type(dtype: str) -> str:
    return _TYPES.get(dtype, dtype)


def accumulator_type(dtype: str) -> str:
    return "i32" if dtype == "i8" else "f32"


def tensor_type(sizes: list[int], dtype: str) -> str:
    return f"tensor<{'x'.join(map(str, sizes))}x{mlir_type(dtype)}>"


def indexing_maps(op: Op) -> str:
    names = {loop: f"d{place}" for place, loop in enumerate(op.loops)}
    # IREE turns the strides of a GEMM into a slice.
    in_image = names if op.is_contraction else names | {loop: f"{names[loop]} * {op.steps[loop]}" for loop in op.steps}
    results = (
        ", ".join(" + ".join(terms[loop] for loop in index) for index in operand)
        for operand, terms in zip(op.operands, (in_image, names, names))
    )
    return ", ".join(f"affine_map<({', '.join(names.values())}) -> ({result})>" for result in results)


def _why_dropped(problem: Problem, config: Config) -> str | None:
    """Cases where IREE's rewrites give an op that the matcher would miss, so its own heuristic would run unnoticed."""
    op = dispatched(problem)
    if not {"w", "n"} <= op.loops.keys() or not op.side(REDUCTIONS) or not (op.is_contraction or "k" in op.loops):
        return "IREE drops dimensions of size 1, which leaves another kind of op"
    if not op.is_contraction and any(len(index) == 1 and index[0] in op.steps for index in op.operands[0]):
        return "a strided conv whose filter is one element wide or high is not matched"
    if any(config.knobs.get(f"tile_{loop}", 1) > 1 for loop in ("batch", "h") if loop not in op.loops):
        return "the config tiles a loop that IREE removes from this conv"
    return None


def _require_exportable(problem: Problem, config: Config, device: Device) -> None:
    if device.amd_instructions is None:
        raise InputError(f"cannot export for {device.arch}: its matrix instructions are not known, if it has any")
    known = instructions(problem.signature.dtype, device, problem.dtype == "bf16")
    for check in Iree().rules(problem.signature, config, device):
        if not check.passed:
            raise InputError(f"cannot give IREE {config} for {problem}: {check}")
    if (config.knobs["mma_mn"], config.knobs["mma_k"]) not in known:
        raise InputError(f"cannot give IREE {config}: it has that instruction, but not for {problem.dtype}")
    if why := _why_dropped(problem, config):
        raise InputError(f"cannot export {problem}: IREE would silently ignore the config, because {why}")


def lowering(problem: Problem, config: Config) -> dict[str, list[int]]:
    """The lists of a lowering config: one entry for each parallel loop, and one for each dimension of K."""
    op, mn, depth = dispatched(problem), config.knobs["mma_mn"], config.knobs["mma_k"]
    parallel = {loop: size for loop, size in op.loops.items() if loop not in REDUCTIONS}
    tiles = tiles_of(config, problem.direction)
    workgroup = [tiles[loop][0] for loop in parallel]
    subgroup = [
        0 if loop == "g" else tiles[loop][0] // tiles[loop][1] // (mn if loop in ("w", "n") else 1) for loop in parallel
    ]
    reduction = spread_k(op.depths, depth, config.block_k // depth)
    reduction[0] *= config.block_k // depth // prod(reduction)  # what divides no dimension is padded
    no_depth, whole = [0] * len(reduction), [*workgroup, *reduction[:-1], reduction[-1] * depth]
    lists = {
        "workgroup": workgroup + no_depth,
        "subgroup": subgroup + no_depth,
        "reduction": [0] * len(parallel) + reduction,
    }
    if any(size % tile for size, tile in zip((*parallel.values(), *op.depths), whole)):
        lists["padding"] = whole
    return lists


def instruction_name(problem: Problem, config: Config, device: Device) -> str:
    mn, k = config.knobs["mma_mn"], config.knobs["mma_k"]
    types = accumulator_type(problem.dtype).upper(), mlir_type(problem.dtype).upper()
    return f"{device.amd_instructions}_{types[0]}_{mn}x{mn}x{k}_{types[1]}"


def _matcher(name: str, problem: Problem, config: Config, device: Device) -> str:
    op, element, accumulator = dispatched(problem), mlir_type(problem.dtype), accumulator_type(problem.dtype)
    kind, results = ("contraction", 4) if op.is_contraction else ("convolution", 8)
    b, out = op.shape(1), op.shape(2)
    lists = ", ".join(f"{key} = {values}" for key, values in lowering(problem, config).items())
    return f"""\
  // {problem}: {config}
  transform.named_sequence @{name}(%op: !transform.any_op {{transform.readonly}})
      -> (!transform.any_op, !transform.any_param) {{
    %dims:{results} = transform.iree.match.{kind} %op,
      lhs_type = {element}, rhs_type = {element}, output_type = {accumulator},
      indexing_maps = [{indexing_maps(op)}]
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
        op = dispatched(problem)
        key = (problem.dtype, *op.loops.values(), indexing_maps(op))
        first, its_config = winners.setdefault(key, (problem, config))
        if lowering(first, its_config) != lowering(problem, config):
            raise InputError(f"cannot export {problem}: IREE cannot tell it from {first}, which has another config")
    matchers = "".join(_matcher(f"match_{index}", *pick, device) for index, pick in enumerate(winners.values()))
    routes = ",\n      ".join(f"@match_{index} -> @apply" for index in range(len(winners)))
    return f"""\
// For {device.arch}.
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
