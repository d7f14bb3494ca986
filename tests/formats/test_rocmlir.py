"""The files here only test syntax. Their numbers are not measurements."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_ranking import convs, gemms

from predictor import Conv2d, Gemm, InputError, check, get_device, predict, rank
from predictor.data.storage import load_dataset
from predictor.formats.command_lines import parse_problem, problem_string
from predictor.formats.shapes import read_shapes
from predictor.kernels.rocmlir.perf_config import format_perf_config, parse_perf_config

MFMA, WMMA = get_device("mi300x"), get_device("rx9070xt")
GEMM = "-t f16 -out_datatype f32 -transA false -transB true -g 1 -m 1024 -n 512 -k 768"
CONV = "convfp16 -F 1 -f GNC01 -I NGC01 -O NGC01 -n 8 -c 64 -H 56 -W 56 -k 128 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -t 1"  # noqa: E501
LAYER = Conv2d(
    batch=8,
    in_h=56,
    in_w=56,
    in_channels=64,
    out_channels=128,
    filter_h=3,
    filter_w=3,
    pad_h=1,
    pad_w=1,
    dtype="f16",
    layout="nchw",
)


@pytest.mark.parametrize(("device", "mn_per_xdl"), [(MFMA, 32), (WMMA, 16)])
def test_the_fifth_field_depends_on_the_arch(device, mn_per_xdl):
    text = "v3:128,64,8,64,32,4,9,2,2,0,1"
    config = parse_perf_config(text, "gemm", device)
    assert str(config).startswith(
        f"128x64x32, 4 warps, 2 stages, split-K 9, wave_m=64, wave_n=32, mn_per_xdl={mn_per_xdl}"
    )
    assert format_perf_config(config, "gemm", device, 3) == text
    assert format_perf_config(config, "gemm", device, 4) == f"v4:128,64,8,64,32,{mn_per_xdl},4,9,2,2,0,0,0,1"
    with pytest.raises(InputError, match="cannot be written as a v2"):
        format_perf_config(config, "gemm", device, 2)


def test_a_convs_m_is_filters():
    config = parse_perf_config("v4:128,64,8,64,16,16,4,1,1,2,0,0,1,1", "conv2d", MFMA)
    assert (config.block_m, config.block_n, config.knobs["wave_m"], config.knobs["wave_n"]) == (64, 128, 16, 64)


def test_without_a_matrix_unit():
    config = parse_perf_config("v3:128,64,32,16,4,2,1,1,2", "gemm", WMMA)
    assert str(config).startswith("64x32x16, 4 warps, 1 stages, thread_m=4, thread_n=2")
    assert format_perf_config(config, "gemm", WMMA) == "v3:128,64,32,16,4,2,1,1,2"


@given(
    gemms | convs, st.sampled_from([MFMA, WMMA, get_device("mi355x"), get_device("mi455x")]), st.sampled_from([2, 3, 4])
)
def test_every_pick_is_legal_and_survives_as_text(problem, device, version):
    if not device.instructions(problem.dtype) or (problem.dtype == "f32" and device.arch == "gfx1250"):
        return
    assert parse_problem(problem_string(problem), device) == problem
    for pick in rank(problem, device, kernel="rocmlir"):
        assert all(one.passed for one in check(problem, pick.config, device, kernel="rocmlir"))
        text = format_perf_config(pick.config, problem.op, device, version)
        assert parse_perf_config(text, problem.op, device) == pick.config


def test_the_default_is_the_first_with_least_padding():
    def default(*sizes):
        return format_perf_config(predict(Gemm(*sizes, dtype="f16"), MFMA, kernel="rocmlir").config, "gemm", MFMA, 2)

    assert default(1024, 1024, 1024) == "v2:128,256,8,64,32,4,1,1,1"
    assert default(16, 1024, 1024) == "v2:16,128,4,16,16,8,1,1,1"


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("v4:128,128,8,64,64,32,4,1,1,2,0,0,1,1", []),
        ("v4:128,128,8,48,64,32,4,1,1,2,0,0,1,1", ["wave tile"]),
        ("v4:128,128,2,64,64,16,4,1,1,2,0,0,1,1", ["K step"]),
        ("v4:128,128,8,64,64,32,4,1,1,2,0,0,0,1", ["unrolling"]),
        ("v4:256,256,8,128,128,32,16,1,1,2,0,0,1,1", ["shared memory"]),
        ("v4:256,256,4,16,64,16,4,1,1,2,0,0,1,1", ["threads"]),
        ("v4:256,256,4,256,128,32,4,1,1,2,0,0,1,1", ["registers"]),
    ],
)
def test_validity(text, broken):
    checks = check(Gemm(64, 64, 64), parse_perf_config(text, "gemm", MFMA), MFMA, kernel="rocmlir")
    assert [one.name for one in checks if not one.passed] == broken


def test_command_lines_as_shapes(tmp_path):
    path = tmp_path / "shapes.txt"
    driver = "./bin/MIOpenDriver convfp16 --batchsize 8 -c 64 -H 56 -W 56 -k 128 -p 1 -q 1"
    path.write_text(f"# mine\n{GEMM}\n\n{CONV}\nMIOpen(HIP): Command [Log] {driver}\n")
    assert read_shapes(path) == [Gemm(1024, 512, 768, dtype="f16", out_dtype="f32", trans_b=True), LAYER, LAYER]
    assert problem_string(LAYER) == CONV
    path.write_text(f"{CONV}\n{CONV.replace('-F 1', '-F 4')}\n")
    with pytest.raises(InputError, match="line 2: only forward"):
        read_shapes(path)


@pytest.mark.parametrize("title", ["conv layers - mine", "My shapes\n\n2 of them"])
def test_a_title_changes_no_shapes(tmp_path, title):
    path = tmp_path / "shapes.txt"
    path.write_text(f"{title}\n{CONV}\n")
    assert read_shapes(path) == [LAYER]
    path.write_text(f"{title}\nm,n,k\n1,2,3\n")
    assert read_shapes(path) == [Gemm(1, 2, 3)]


def test_import_debug_files(cli, tmp_path):
    old = "DataType OutDataType Chip numCU TransA TransB G M K N PerfConfig TFlops"
    lines = [
        old,
        "f16 f32 gfx942 304 False True 1 1000 500 2000 v2:64,64,8,32,32,4,1,1,1 2",
        "f16 f32 gfx942 304 False True 1 1000 500 2000 v2:32,64,8,32,32,4,1,1,1 ",
        old.replace("PerfConfig", "Newer PerfConfig"),
        "f16 f32 gfx942 304 False True 1 1000 500 2000 x v3:128,64,8,32,32,4,1,1,2,1,1 4",
    ]
    path, line = tmp_path / "tuning.tsv.debug", "import rocmlir {} --device mi300x --out {}"
    path.write_text("\n".join(lines).replace(" ", "\t"))
    cli(line, path, tmp_path / "a.parquet")
    (sweep,) = load_dataset(tmp_path / "a.parquet").sweeps
    assert sweep.problem.bmnk == (1, 1000, 2000, 500)
    assert sweep.times_us.tolist() == pytest.approx([1000, float("nan"), 500], nan_ok=True)
    path.write_text(path.read_text().replace("v3:128,", "v3:"))
    assert "debug, line 5: perfConfig 'v3:64,8,32,32,4,1,1,2,1,1' has 10 fields" in cli(
        line, path, tmp_path / "b", status=2
    )


@pytest.mark.parametrize(
    ("separator", "tflops", "time_us"), [("\t", "2.5", 800), (",", "2.5", 800), (";", "2,5", 800), (";", "2,500", None)]
)
def test_a_debug_file_as_a_spreadsheet_saves_it(cli, tmp_path, separator, tflops, time_us):
    lines = [
        "Tuning, gfx942||",
        "||",
        "datatype|CHIP|G|M|K|N|TransA|TransB|PerfConfig|TFlops",
        f'f16|gfx942|1|1000|500|2000|FALSE|TRUE|"v2:64,64,8,32,32,4,1,1,1"|{tflops}',
        "||",
    ]
    path, out, line = tmp_path / "tuning.csv", tmp_path / "a.parquet", "import rocmlir {} --device mi300x --out {}"
    path.write_text("\n".join(lines).replace("|", separator))
    if time_us is None:
        assert "line 4: TFlops is '2,500', which is ambiguous" in cli(line, path, out, status=2)
    else:
        cli(line, path, out)
        assert load_dataset(out).sweeps[0].times_us.tolist() == [time_us]


@pytest.mark.parametrize(
    "layout", ["{a}|{p}|{c}", "{a}|304|{p}|{c}|1.5", "{a}|304|8|{p}|{c}", "{a}|304|8|{p}|{c}|1.5|full|abc|0|9|new"]
)
def test_import_databases(cli, tmp_path, layout):
    rows = [
        layout.format(a="amdgcn-amd-amdhsa:gfx942:xnack-", p=problem, c="v2:64,32,8,32,16,4,1,1,1")
        for problem in (CONV, CONV.replace("-F 1", "-F 2"))
    ]
    (tmp_path / "db.tsv").write_text("\n".join(["Winners", "# arch", *rows, "### error"]).replace("|", "\t"))
    cli("import rocmlir {} --device mi300x --out {}", tmp_path / "db.tsv", tmp_path / "a.parquet")
    assert "skipped 1 entries: only forward" in cli.stderr
    dataset = load_dataset(tmp_path / "a.parquet")
    assert (dataset.metadata.winners_only, dataset.sweeps[0].problem, dataset.configs[0].block_n) == (True, LAYER, 64)


def test_an_exported_database_imports_as_our_picks(cli, tmp_path):
    (tmp_path / "shapes").write_text(GEMM)
    cli("export rocmlir --device rx9070xt --shapes {} --out {}", tmp_path / "shapes", tmp_path / "db.tsv")
    assert f"gfx1201\t32\t{GEMM}\tv4:" in (tmp_path / "db.tsv").read_text()
    cli("import rocmlir {} --device rx9070xt --out {}", tmp_path / "db.tsv", tmp_path / "a.parquet")
    assert load_dataset(tmp_path / "a.parquet").configs == [
        predict(parse_problem(GEMM, WMMA), WMMA, kernel="rocmlir").config
    ]
