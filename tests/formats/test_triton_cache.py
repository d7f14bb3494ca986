import json

import pytest

from predictor import Config, Gemm, load_dataset


def test_import_triton_cache(cli, tmp_path):
    triton = pytest.importorskip("gpu_support") and pytest.importorskip("triton")

    def entry(block_m, timing):
        config = triton.Config(
            {"BLOCK_SIZE_M": block_m, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}, 4, 3
        )
        return [vars(config), timing]

    timings = [entry(64, [0.012, 0.011, 0.013]), entry(256, [float("inf")] * 3)]
    for folder, text in {
        "a": json.dumps({"key": [512, 8, 1024, *["torch.float16"] * 3], "configs_timings": timings}),
        "b": "{",
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mm.autotune.json").write_text(text)
    cli("import triton-cache {} --device h100 --key K,M,N --trans-b --out {}", tmp_path, tmp_path / "mm.parquet")
    assert "b/mm.autotune.json is truncated" in cli.stderr
    assert "1 timings, 1 failed" in cli.stderr
    dataset = load_dataset(tmp_path / "mm.parquet")
    assert dataset.sweeps[0].problem == Gemm(8, 1024, 512, dtype="f16", trans_b=True)
    assert (dataset.configs[0], dataset.sweeps[0].times_us[0]) == (
        Config(64, 64, 32, 4, 3, knobs={"GROUP_SIZE_M": 8}),
        12,
    )
    line = "import triton-cache {} --device h100 --key M,N,K,X --out {}"
    assert "--key names 4" in cli(line, tmp_path / "a" / "mm.autotune.json", tmp_path / "x.parquet", status=2)
