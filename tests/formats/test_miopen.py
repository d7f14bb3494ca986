import sqlite3
from contextlib import closing

import pytest
from conftest import SHARED, needs_shared

from predictor import Config, Conv2d, InputError, predict
from predictor.data.storage import load_dataset
from predictor.formats.miopen import SOLVER

LAYER = Conv2d(
    batch=8,
    in_h=14,
    in_w=12,
    in_channels=96,
    out_channels=48,
    filter_h=3,
    filter_w=1,
    pad_h=1,
    dtype="f16",
    layout="nchw",
)


def test_import(cli, tmp_path):
    path, line = tmp_path / "gfx942130.db", "import miopen {} --device mi300x --out {}"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TABLE config (id, layout, data_type, batchsize, in_h, in_w,
                in_channels, out_channels, fil_h, fil_w, pad_h);
            CREATE TABLE perf_db (solver, config, params);
            INSERT INTO config VALUES (1, 'NCHW', 'FP16', 8, 14, 12, 96, 48, 3, 1, 1);
            INSERT INTO perf_db VALUES ('{SOLVER}', 1,
                'fwd,nhwc,fp16,0,1,128,32,16,32,32,8,1,1,2,1,0,0,2,0'), ('Other', 1, '');
        """)
    cli(line, path, tmp_path / "out.parquet")
    dataset = load_dataset(tmp_path / "out.parquet")
    assert (dataset.sweeps[0].problem, dataset.configs) == (LAYER, [Config(128, 32, 16, 2, None, 4)])
    path.write_bytes(path.read_bytes()[:3000])
    assert "gfx942130.db is truncated" in cli(line, path, tmp_path / "out.parquet", status=2)


def test_the_shipped_model_answers_for_gfx942_only():
    pick = predict(LAYER, "gfx942", kernel="miopen")
    assert (pick.source, pick.config.num_stages, pick.efficiency) == ("model", None, None)
    with pytest.raises(InputError, match="no miopen conv2d model for gfx950"):
        predict(LAYER, "gfx950", kernel="miopen")


@needs_shared
def test_the_real_database(cli, tmp_path):
    cli("import miopen {} --device mi300x --out {}", SHARED / "miopen-2024-10", tmp_path / "out.parquet")
    dataset = load_dataset(tmp_path / "out.parquet")
    assert (len(dataset.sweeps), len({config.tile for config in dataset.configs})) == (2852, 37)
