import json
import subprocess

import pytest
from conftest import SHARED, needs_shared

from predictor import Config, Gemm, check, get_device, load_dataset, predict
from predictor.formats.triton.aiter import import_aiter, read_winners

META = {"BLOCK_SIZE_M": 4, "BLOCK_SIZE_N": 16, "BLOCK_SIZE_K": 256, "num_warps": 2, "num_stages": 1, "kpack": 2}


def test_only_buckets_with_a_shape_import(cli, tmp_path):
    buckets = {"M_LEQ_8": META | {"NUM_KSPLIT": 7}, "any": META, "_note": "text"}
    for name in ("gfx942-GEMM-A8W8-N=64-K=512", "gfx942-GEMM-A8W8", "gfx950-GEMM-A8W8-N=32-K=512"):
        (tmp_path / f"{name}.json").write_text(json.dumps(buckets))
    (tmp_path / "gfx942-GEMM-A16W16-N=1-K=1.json").write_text("{")
    cli("import aiter {} --device mi300x --out {}", tmp_path, tmp_path / "a.parquet")
    assert "N=1-K=1.json is truncated" in cli.stderr
    dataset = load_dataset(tmp_path / "a.parquet")
    assert [sweep.problem for sweep in dataset.sweeps] == [Gemm(8, 64, 512, dtype="fp8_e4m3fnuz", trans_b=True)]
    assert dataset.configs == [Config(4, 16, 256, 2, 1, 7)]


def test_each_of_a_problems_winners_has_an_equal_say(tmp_path):
    for family, side in (("A8W8", 4), ("A8W8_BLOCKSCALE", 8)):
        buckets = {"M_LEQ_8": META | {"BLOCK_SIZE_M": side}}
        (tmp_path / f"gfx950-GEMM-{family}-N=64-K=512.json").write_text(json.dumps(buckets))
    dataset = import_aiter([tmp_path], get_device("gfx950"))
    assert dataset.labels.targets(dataset, *dataset.sweeps)[1] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("name", ["mi210", "mi300x", "mi355x", "rx9070xt"])
def test_a_deep_problem_with_few_tiles_fills_half_the_device(name):
    config = predict(Gemm(144, 16, 7_000_000), name).config
    assert -(-144 // config.block_m) * config.split_k >= get_device(name).units / 2


@needs_shared
@pytest.mark.parametrize(("arch", "count"), [("gfx942", 113), ("gfx950", 383), ("gfx1201", 254), ("gfx1250", 14)])
def test_no_winner_is_rejected(tmp_path, arch, count):
    subprocess.run(["tar", "xf", SHARED / "aiter-triton-gemm" / "gemm-configs.tar.xz"], cwd=tmp_path, check=True)
    winners = read_winners([tmp_path], get_device(arch))
    assert len(winners) == count
    assert all(one.passed for winner in winners for one in check(*winner, arch))


@pytest.mark.parametrize(
    ("triton", "gluon", "other_arch"),
    [
        ("gemm/gfx950-GEMM", "gemm/gluon/gfx950-GEMM", "gemm/gfx942-GEMM"),
        ("gfx950/triton/gemm/a8w8/GEMM", "gfx950/gluon/gemm/a8w8/GEMM", "gfx942/triton/gemm/a8w8/GEMM"),
    ],
)
def test_both_layouts_give_only_the_archs_triton_winners(tmp_path, triton, gluon, other_arch):
    for side, start in ((16, triton), (32, gluon), (64, other_arch)):
        (path := tmp_path / "configs" / f"{start}-A8W8-N=64-K=512.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"M_LEQ_8": META | {"BLOCK_SIZE_M": side}}))
    assert [config.block_m for _, config in read_winners([tmp_path], get_device("gfx950"))] == [16]


@pytest.mark.parametrize("name", ["mi210", "rx7900xtx", "mi455x"])
def test_a_borrowed_pick_is_no_smaller_than_an_instruction_or_as_thin_as_one(name):
    for n in (16, 128, 4096):
        short, long = sorted(predict(Gemm(1, n, 4096, trans_b=True), name).config.tile[:2])
        assert short >= 16 or (name == "mi210" and short >= 4 and long >= 64)
