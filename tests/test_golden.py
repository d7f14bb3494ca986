"""Each shipped model's picks, pinned. After retraining one, `python tests/test_golden.py` writes them anew."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from conftest import save_some_launches

from predictor import Config, get_device, load_dataset, rank
from predictor.data.storage import bundled_datasets
from predictor.families.mixes import mix
from predictor.families.tma import obstacle
from predictor.problem import DIRECTIONS

GOLDEN = Path(__file__).with_name("golden")
MODELS = Path(__file__).parents[1] / "models"
ANY_TRITON = "sm_90/any-triton-custom"
LISTED = [Config(m, n, 64, warps, 3) for m in (16, 64, 128) for n in (32, 128) for warps in (4, 8)]
LAYERS = [
    {"tokens": tokens, "experts": experts, "intermediate": intermediate}
    for tokens in (1, 32, 256, 2048)
    for experts, intermediate in ((8, 3584), (128, 512), (256, 512))
]


def _problems(op, **changes):
    both = mix(op, 24, seed=11) + mix(f"{op}-unaligned", 8, seed=11)
    return [replace(problem, out_dtype="", **changes) for problem in both]


def _describable(problems):
    return [problem for problem in problems if not obstacle(problem)]


# By model: its device, and problems of the sorts that it serves.
QUERIES = {
    "sm_90/triton-gemm": (
        "h100",
        _problems("gemm") + _problems("gemm", trans_b=False) + _problems("gemm", dtype="fp8"),
    ),
    "sm_90/triton-conv2d": ("h200", _problems("conv2d")),
    "sm_90/triton-tma-gemm": ("h100", _describable(_problems("gemm") + _problems("gemm", dtype="fp8"))),
    "sm_90/triton-tma-conv2d": ("h100", _describable(_problems("conv2d"))),
    "sm_90/auto-gemm": ("h100", _problems("gemm")),
    "sm_90/auto-conv2d": ("h100", _problems("conv2d")),
    "sm_90/inductor-gemm": ("h100", _problems("gemm") + _problems("gemm", trans_b=False)),
    "sm_90/inductor-conv-conv2d": ("h100", _problems("conv2d")),
    "gfx1200/hipblaslt-gemm-f16": ("rx9060xt", _problems("gemm", dtype="f16")),
    "gfx1200/hipblaslt-gemm-fp8": ("rx9060xt", _problems("gemm", dtype="fp8")),
    "gfx1201/hipblaslt-gemm-f16": ("rx9070xt", _problems("gemm", dtype="f16")),
    "gfx1201/hipblaslt-gemm-fp8": ("rx9070xt", _problems("gemm", dtype="fp8")),
    **{
        f"gfx942/miopen-conv2d-{direction}": ("mi300x", _problems("conv2d", layout="nchw", direction=direction))
        for direction in DIRECTIONS
    },
    "gfx942/triton-gemm": ("mi300x", _problems("gemm", dtype="fp8_e4m3fnuz")),
    "gfx950/triton-gemm": ("mi355x", _problems("gemm")),
    "gfx1201/triton-gemm": ("rx9070xt", _problems("gemm", dtype="fp8")),
    "sm_90/moe-custom-timings": ("h100", LAYERS),
    **{
        f"{get_device(device).arch}/moe-custom-winners": (device, LAYERS)
        for device in ("a100", "rtx4090", "h20", "b200", "rtx-pro-6000", "gb10", "mi300x", "mi355x", "r9700")
    },
}


def picks(name, model):
    """For each problem: the first three picks, and the first under each way of narrowing the candidates."""
    if name == ANY_TRITON:
        with TemporaryDirectory() as folder:
            dataset = load_dataset(save_some_launches(*bundled_datasets("any-triton"), Path(folder, "a.parquet"), 100))
        lists = {one: [dataset.configs[index] for index in one.configs] for one in dataset.sweeps}
        return {
            str(one.problem): [pick.config["meta"] for pick in rank({}, "h100", model=model, candidates=its, top=3)]
            for one, its in lists.items()
        }
    device, problems = QUERIES[name]
    ways = [{"top": 3}, {"top": 1, "max_configs": 8}, {"top": 1, "split_k": False}]
    if "triton" in name and "tma-conv" not in name:
        ways.append({"top": 1, "candidates": LISTED})
    return {
        str(problem): [str(pick.config) for way in ways for pick in rank(problem, device, model=model, **way)]
        for problem in problems
    }


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.model")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_shipped_model_picks_as_it_did(path):
    expected = json.loads((GOLDEN / f"{path.parent.name}-{path.stem}.json").read_text())
    assert picks(f"{path.parent.name}/{path.stem}", path) == expected


if __name__ == "__main__":
    for name in (*QUERIES, ANY_TRITON):
        lines = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in picks(name, MODELS / f"{name}.model").items())
        (GOLDEN / f"{name.replace('/', '-')}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
