import csv
import io
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from predictor import Config, Gemm, InputError, get_device, predict
from predictor.data.storage import load_dataset, save_dataset
from predictor.files import MAX_FILE_BYTES
from predictor.formats.shapes import read_shapes

CLEAN = "m,n,k,dtype,trans_b\n32,4096,4096,bf16,true\n7,100,64,f16,false\n"
SHAPES = [Gemm(32, 4096, 4096, trans_b=True), Gemm(7, 100, 64, dtype="f16")]
HEADER = "m,n,k,block_m,block_n,block_k,num_warps,num_stages,time_us\n"


def written(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8", newline="")
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\r\n"),
        "\ufeff" + CLEAN,
        "My shapes, for k large\n\n" + CLEAN,
        'A 5" title\n"Another, "quoted\n' + CLEAN,
        '"Draft\n' + CLEAN,
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.upper().replace("TRANS_B", "Trans B"),
        CLEAN.replace("32,", "32.0,").replace("bf16", "torch.bfloat16").replace(",f16", ",half"),
        CLEAN.replace("7,100", "m,n,k,dtype,trans_b\n7,100"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read_shapes(written(tmp_path, text)) == SHAPES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("m,n,k\n", "no rows"),
        ("m,n\n1,2\n", "missing column k"),
        ("title\nm,n,k\n1,2,3\n\n1,0,3\n", "line 5: n must be from 1"),
        ("m,n,k\n1,2.5,3\n", "line 2: n must be a whole number"),
        ("m;n;k\n1;4.000;3\n", "line 2: n is '4.000', which is ambiguous"),
        ("m,n,k\n1,4,096,3\n", "line 2: more cells"),
        ("m,n,k\n1,,3\n", "line 2: n is empty"),
        ("m,n,k,M\n1,2,3,4\n", "m appears twice"),
        ("m,n,k,transb\n1,2,3,1\n", "transb could be row-major or column-major"),
        ("m,n,k,trans_b\n1,2,3,maybe\n", "true or false"),
    ],
)
def test_bad_shapes_files(cli, tmp_path, text, message):
    assert message in cli("predict --device h100 --shapes {}", written(tmp_path, text), status=2)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="1 GiB"):
        read_shapes(tmp_path / "huge.csv")


@pytest.mark.parametrize("row", ["16,768,4096\n", '{"m": 1, "n": 2, "k": 3}\n', "rocblas-bench -m 1 -n 2 -k 3\n"])
def test_too_many_shapes_are_refused_unparsed(tmp_path, monkeypatch, row):
    for parser in ("pandas.read_csv", "pandas.read_json", "predictor.formats.logs.whole_lines"):
        monkeypatch.setattr(parser, None)
    with pytest.raises(InputError, match="over the limit of 1,000,000 rows"):
        read_shapes(written(tmp_path, "m,n,k\n" * (row[0] == "1") + row * 2_100_000))


def test_a_small_file_takes_little_memory(tmp_path):
    path = written(tmp_path, CLEAN)
    tracemalloc.start()
    read_shapes(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**24


def test_csv_and_json_output(cli, tmp_path):
    path = written(tmp_path, CLEAN)
    rows = list(csv.DictReader(io.StringIO(cli("predict --device h100 --shapes {} --top 2 --format csv", path))))
    assert [(row["m"], row["rank"]) for row in rows] == [("32", "1"), ("32", "2"), ("7", "1"), ("7", "2")]
    assert list(rows[0])[-8:] == [
        "rank",
        "block_m",
        "block_n",
        "block_k",
        "num_warps",
        "num_stages",
        "split_k",
        "source",
    ]
    first = json.loads(cli("predict --device sm_90 --shapes {} --format json", path))[0]
    assert predict(SHAPES[0], "h100").config.as_dict().items() <= first.items()
    assert "sm_90 is taken as h100" in cli.stderr


def test_a_long_file_on_several_cores_keeps_its_order(cli, tmp_path, monkeypatch):
    path = written(tmp_path, "m,n,k\n" + "".join(f"{m},512,512\n" for m in range(1, 2500)))
    alone = cli("predict --device h100 --shapes {} --format csv", path)
    monkeypatch.setattr("predictor.cli.query.WORTH_PROCESSES", 10)
    assert cli("predict --device h100 --shapes {} --format csv", path) == alone


def test_failed_rows_are_counted_and_repeats_merged(tmp_path):
    times = {16: ["3", "5", "100", ""], 32: [""], 64: ["inf"], 128: ["-1"], 256: ["0"]}
    rows = "".join(f"8,64,64,{side},16,16,2,2,{time}\n" for side, cells in times.items() for time in cells)
    dataset = load_dataset(written(tmp_path, HEADER + rows), device="h100")
    assert "1 timings, 4 failed configs, 3 repeated rows merged" in dataset.summary()
    assert (dataset.configs[0], dataset.sweeps[0].times_us[0]) == (Config(16, 16, 16, 2, 2), 5)


def test_decimal_commas(tmp_path):
    start = HEADER.replace(",", ";") + "8;64;64;16;16;16;2;2;"
    assert load_dataset(written(tmp_path, start + "12,5\n"), device="h100").sweeps[0].times_us[0] == 12.5
    with pytest.raises(InputError, match="line 2: time_us is '1,234'"):
        load_dataset(written(tmp_path, start + "1,234\n"), device="h100")


def test_the_device_must_be_named_once(tmp_path, small_file):
    with pytest.raises(InputError, match="pass --device"):
        load_dataset(written(tmp_path, HEADER + "8,64,64,16,16,16,2,2,3\n"))
    with pytest.raises(InputError, match="for h200, but --device is h100"):
        load_dataset(small_file, device="h100")


def test_a_dataset_survives_parquet_and_csv(small, tmp_path):
    save_dataset(small, tmp_path / "again.parquet")
    assert load_dataset(tmp_path / "again.parquet").to_frame().equals(small.to_frame())
    small.to_frame().to_csv(tmp_path / "again.csv", sep=";", decimal=",", index=False)
    again = load_dataset(tmp_path / "again.csv")
    assert np.allclose(again.to_frame().time_us, small.to_frame().time_us)


@pytest.mark.parametrize("named", [None, "h200"])
def test_a_device_keeps_its_facts_under_a_built_in_name(small, tmp_path, named):
    mine = replace(get_device("h200"), units=114, clock_ghz=1.2)
    sweeps = [replace(small.sweeps[0], device=device) for device in (mine, get_device("h200"))]
    for count in (1, 2):
        save_dataset(small.subset(sweeps[:count]), tmp_path / "mine.parquet")
        again = load_dataset(tmp_path / "mine.parquet", device=named)
        assert [sweep.device for sweep in again.sweeps] == [sweep.device for sweep in sweeps[:count]]
