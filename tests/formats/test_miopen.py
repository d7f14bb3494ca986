"""Entries written here, which only test syntax, and then MIOpen's own where they are at hand."""

import lzma
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from conftest import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from test_rocmlir import training_convs

from predictor import Config, Conv2d, InputError, get_device, predict, rank
from predictor.data.storage import load_dataset
from predictor.formats.miopen.database import read_winners
from predictor.formats.miopen.entries import KEY_FIELDS, SOLVERS, conv_of_key, key_of, parse_solution
from predictor.problem import DIRECTIONS

SIZES = {"batch": 8, "in_h": 14, "in_w": 12, "in_channels": 96, "out_channels": 48, "filter_h": 3, "filter_w": 1}
LAYER = Conv2d(**SIZES, pad_h=1, stride=(2, 1), dtype="f16", layout="nchw")
KEYS = [
    "2x96x14x12x1x3x1x1x48x8x1x0x0x2x1x0x1x1x0x0x1xNCHWxFP16xF",
    "2x48x7x12x1x3x1x1x96x8x1x0x0x2x1x0x1x1x0x0x1xNCHWxFP16xB",
    "2x48x7x12x1x3x1x1x96x8x1x0x0x2x1x0x1x1x0x0x1xNCHWxFP16xW",
]
IMPORT = "import miopen {} --device mi300x --out {}"


def values(name="fwd", nxe=1, split=0, merge_e=0, load=1):
    return (
        f"{name},nhwc,fp16,0,{nxe},128,32,16,32,32,8,1,1,2,1,0,0,{split},{merge_e},0,{f'1,1,1,{load},' * 4}7[{split}]"
    )


def text_database(split=0):
    entries = zip(KEYS, SOLVERS.values(), ("fwd", "bwd", "wrw"))
    return "".join(
        f"{key}=Other:Kernel<Version: v1>+2;{solver}:{values(name, split=split)}\n" for key, solver, name in entries
    )


def test_a_text_database(cli, tmp_path):
    path, out = tmp_path / "db" / "gfx942130.db.txt", tmp_path / "out.parquet"
    path.parent.mkdir()
    path.write_text(text_database(split=3))
    path.with_name("gfx942e4.db.txt").write_text(text_database(split=1))  # for 228 CUs
    cli(IMPORT, path.parent, out)
    dataset = load_dataset(out)
    assert [sweep.problem for sweep in dataset.sweeps] == [replace(LAYER, direction=one) for one in DIRECTIONS]
    # Only for backward weights is the split no logarithm.
    assert dataset.configs == [Config(128, 32, 16, 2, None, 8), Config(128, 32, 16, 2, None, knobs={"split_k_fill": 3})]
    cli(IMPORT + " --direction backward_data --force", path, out)
    assert "1 problems" in cli.stderr
    path.write_text(text_database()[:-20])
    assert "line 3: cannot read 'wrw," in cli(IMPORT, path, out, status=2)
    assert "is a find-db" in cli(IMPORT, path.rename(path.with_name("gfx942130.HIP.fdb.txt")), tmp_path / "b", status=2)


def test_a_tf32_entry_is_counted_and_costs_no_other(cli, tmp_path):
    tf32 = text_database().splitlines()[0].replace("FP16xF=", "FP32xFxTF32=")
    (tmp_path / "gfx942130.db.txt").write_text(f"{tf32}\n{text_database()}")
    cli(IMPORT, tmp_path / "gfx942130.db.txt", tmp_path / "out.parquet")
    assert "3 problems" in cli.stderr and "skipped 1 entries: a key that ends in TF32" in cli.stderr


def test_an_sqlite_database(cli, tmp_path):
    path = tmp_path / "gfx942130.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TABLE config (id, {", ".join(KEY_FIELDS)});
            CREATE TABLE perf_db (solver, config, params);
            INSERT INTO config VALUES {(1, *KEYS[1].split("x"))};
            INSERT INTO perf_db VALUES ('{SOLVERS["backward_data"]}', 1, '{values("bwd")}'), ('Other', 1, '');
        """)
    cli(IMPORT, path, tmp_path / "out.parquet")
    assert load_dataset(tmp_path / "out.parquet").sweeps[0].problem == replace(LAYER, direction="backward_data")
    path.write_bytes(path.read_bytes()[:3000])
    assert "gfx942130.db is truncated" in cli(IMPORT, path, tmp_path / "out.parquet", status=2)


@given(training_convs, st.integers(0, 3))
def test_a_key_names_a_conv_that_has_that_key(conv, pad_w):
    key = key_of(replace(conv, pad_w=pad_w))
    assert key_of(conv_of_key(dict(zip(KEY_FIELDS, key.split("x"))), conv.direction)) == key


@pytest.mark.parametrize(
    ("changes", "kernel", "accepted"),
    [
        ({}, {}, True),
        ({}, {"nxe": 0}, False),
        ({"filter_h": 1, "pad_h": 0, "stride": 1}, {"nxe": 0}, True),
        ({}, {"split": 2}, False),  # 96 channels are no multiple of 4 slices of 16
        ({"in_channels": 3}, {}, False),
        ({"in_channels": 3, "out_channels": 7}, {"merge_e": 1}, True),
        ({"out_channels": 44}, {}, False),
        ({"out_channels": 44, "dtype": "f32"}, {}, True),
        ({"direction": "wrw", "in_channels": 6}, {"name": "wrw", "load": 4}, False),
    ],
)
def test_which_convs_a_kernel_accepts(changes, kernel, accepted):
    assert parse_solution(values(**kernel)).accepts(replace(LAYER, **changes)) == accepted


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_shipped_models_answer_for_gfx942_only(direction):
    conv = replace(LAYER, direction=direction)
    pick = predict(conv, "gfx942", kernel="miopen")
    assert (pick.source, pick.config.num_stages, pick.efficiency) == ("model", None, None)
    for unsplit in rank(conv, "gfx942", kernel="miopen", split_k=False):
        assert (unsplit.config.split_k, unsplit.config.knobs.get("split_k_fill", 0)) == (1, 0)
    with pytest.raises(InputError, match="no miopen conv2d model for gfx950"):
        predict(conv, "gfx950", kernel="miopen")
    with pytest.raises(InputError, match="never saw layout nchw, grouped"):
        predict(replace(conv, groups=2), "gfx942", kernel="miopen")


@needs_shared
def test_a_sample_of_the_real_database_imports_and_serves_an_export(cli, tmp_path):
    lines = lzma.decompress((SHARED / "miopen-7.2.4-text" / "gfx942130.db.txt.xz").read_bytes()).decode().splitlines()
    path, out, device = tmp_path / "gfx942130.db.txt", tmp_path / "mine.udb.txt", get_device("mi300x")
    path.write_text("\n".join(lines[::20]))
    winners, keys = read_winners([path], device), {line.partition("=")[0] for line in lines[::20]}
    assert len(winners) > 7000
    assert all(key_of(conv) in keys and solution.accepts(conv) for conv, solution in winners.items())

    (tmp_path / "shapes").write_text("convbfp16 -n 48 -c 192 -H 30 -W 30 -k 320 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 0")
    cli("export miopen --device mi300x --library {} --shapes {} --out {}", path, tmp_path / "shapes", out)
    exported = read_winners([out], device)
    assert [(conv.direction, conv.in_h) for conv in exported] == [(direction, 30) for direction in DIRECTIONS]
    for conv, solution in exported.items():
        assert solution in winners.values()
        assert solution.config in [pick.config for pick in rank(conv, device, kernel="miopen")]
