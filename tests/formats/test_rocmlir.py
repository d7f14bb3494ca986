"""The files here only test syntax. Their numbers are not measurements."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_ranking import convs, gemms

from predictor import Conv2d, Gemm, InputError, check, get_device, predict, rank
from predictor.data.storage import load_dataset
from predictor.families.rocmlir.perf_config import format_perf_config, parse_perf_config, swaps_m_and_n
from predictor.formats.command_lines import parse_problems, problem_string
from predictor.formats.shapes import read_shapes
from predictor.problem import DIRECTIONS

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
    config = parse_perf_config(text, False, device)
    assert str(config).startswith(
        f"128x64x32, 4 warps, 2 stages, split-K 9, wave_m=64, wave_n=32, mn_per_xdl={mn_per_xdl}"
    )
    assert format_perf_config(config, False, device, 3) == text
    assert format_perf_config(config, False, device, 4) == f"v4:128,64,8,64,32,{mn_per_xdl},4,9,2,2,0,0,0,1"
    with pytest.raises(InputError, match="cannot be written as a v2"):
        format_perf_config(config, False, device, 2)


def test_a_convs_m_is_filters():
    config = parse_perf_config("v4:128,64,8,64,16,16,4,1,1,2,0,0,1,1", True, MFMA)
    assert (config.block_m, config.block_n, config.knobs["wave_m"], config.knobs["wave_n"]) == (64, 128, 16, 64)


def test_without_a_matrix_unit():
    config = parse_perf_config("v3:128,64,32,16,4,2,1,1,2", False, WMMA)
    assert str(config).startswith("64x32x16, 4 warps, 1 stages, thread_m=4, thread_n=2")
    assert format_perf_config(config, False, WMMA) == "v3:128,64,32,16,4,2,1,1,2"


training_convs = st.builds(
    replace,
    convs.filter(lambda conv: conv.dtype in ("f16", "bf16", "f32")),
    direction=st.sampled_from(DIRECTIONS),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
)


@given(
    gemms | convs | training_convs,
    st.sampled_from([MFMA, WMMA, get_device("mi355x"), get_device("mi455x")]),
    st.sampled_from([2, 3, 4]),
)
def test_every_pick_is_legal_and_survives_as_text(problem, device, version):
    if not device.instructions(problem.dtype) or (problem.dtype == "f32" and device.arch == "gfx1250"):
        return
    assert parse_problems(problem_string(problem), device) == [problem]
    for pick in rank(problem, device, kernel="rocmlir"):
        assert all(one.passed for one in check(problem, pick.config, device, kernel="rocmlir"))
        text = format_perf_config(pick.config, swaps_m_and_n(problem), device, version)
        assert parse_perf_config(text, swaps_m_and_n(problem), device) == pick.config


def test_the_default_is_the_first_with_least_padding():
    def default(*sizes):
        return format_perf_config(predict(Gemm(*sizes, dtype="f16"), MFMA, kernel="rocmlir").config, False, MFMA, 2)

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
    checks = check(Gemm(64, 64, 64), parse_perf_config(text, False, MFMA), MFMA, kernel="rocmlir")
    assert [one.name for one in checks if not one.passed] == broken


def test_command_lines_as_shapes(tmp_path):
    path = tmp_path / "shapes.txt"
    driver = "./bin/MIOpenDriver convfp16 --batchsize 8 -c 64 -H 56 -W 56 -k 128 -y 3 -x 3 -p 1 -q 1 -F 1"
    path.write_text(f"# mine\n{GEMM}\n\n{CONV}\nMIOpen(HIP): Command [Log] {driver}\n")
    assert read_shapes(path) == [Gemm(1024, 512, 768, dtype="f16", out_dtype="f32", trans_b=True), LAYER, LAYER]
    assert problem_string(LAYER) == CONV


@pytest.mark.parametrize(
    ("mask", "places"), [("-F 0", (0, 1, 2)), ("", (0, 1, 2)), ("-F 2", (1,)), ("--forw 3", (0, 1)), ("-F 6", (1, 2))]
)
def test_a_mask_is_a_problem_for_each_of_its_directions(mask, places):
    expected = [replace(LAYER, direction=DIRECTIONS[place]) for place in places]
    assert parse_problems(CONV.replace("-F 1", mask), None) == expected


def test_a_transposed_conv_is_backward_data():
    line = "convfp16 -n 8 -c 128 -H 28 -W 28 -k 64 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -Y 1 -X 1 -m trans -F 0"
    directions = "backward_data", "forward", "backward_weights"
    assert parse_problems(line, None) == [replace(LAYER, stride=2, direction=one) for one in directions]


def test_a_miopen_log_reads_whole(cli, tmp_path):
    prefix = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver"
    lines = [
        "python train.py --epochs 3",
        f"{prefix} bnormfp16 -n 8 -c 64 -H 56 -W 56 -m 1 --forw 1",
        f"{prefix} {CONV}",
        "epoch 1: loss 2.3",
        f"{prefix} {CONV.replace('-F 1', '-F 4').replace('-v 1', '-v 2')}",
        f"{prefix} {CONV} --spatial_dim 3",
    ]
    (tmp_path / "train.log").write_text("\n".join(lines))
    assert read_shapes(tmp_path / "train.log") == [LAYER, replace(LAYER, direction="wrw", stride=(1, 2))]
    cli("predict --device mi300x --kernel rocmlir --shapes {}", tmp_path / "train.log")
    assert "skipped line 2: bnormfp16 is no conv" in cli.stderr
    assert "skipped line 6: only 2-D convs" in cli.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{GEMM} -transO true", "line 1: -transO true is not supported"),
        (CONV.replace("-F 1", "-F 8"), "-F is 8"),
        (CONV.replace("-F 1", "-F 2").replace("convfp16", "convint8"), "does not run backward_data convs in i8"),
    ],
)
def test_what_is_refused(cli, tmp_path, line, message):
    (tmp_path / "shapes").write_text(line + "\n")
    assert message in cli("predict --device mi300x --kernel rocmlir --shapes {}", tmp_path / "shapes", status=2)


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
    problems = [*(CONV.replace("-F 1", f"-F {bit}") for bit in (1, 2, 4)), f"{GEMM} -transO true"]
    rows = [layout.format(a="amdgcn-amd-amdhsa:gfx942:xnack-", p=p, c="v2:64,32,8,32,16,4,1,1,1") for p in problems]
    (tmp_path / "db.tsv").write_text("\n".join(["Winners", "# arch", *rows, "### error"]).replace("|", "\t"))
    cli("import rocmlir {} --device mi300x --out {}", tmp_path / "db.tsv", tmp_path / "a.parquet")
    assert "skipped 1 entries: -transO true" in cli.stderr
    dataset = load_dataset(tmp_path / "a.parquet")
    assert dataset.metadata.winners_only
    assert [sweep.problem for sweep in dataset.sweeps] == [replace(LAYER, direction=one) for one in DIRECTIONS]
    # rocMLIR's M is the filters, but for backward data the channels. Only for backward weights is that our M too.
    assert [dataset.configs[sweep.best].tile[:2] for sweep in dataset.sweeps] == [(32, 64), (32, 64), (64, 32)]


def test_a_debug_file_has_the_same_flops_in_every_direction(cli, tmp_path):
    header = "Direction DataType InputLayout N C H W K Y X DilationH DilationW StrideH StrideW PaddingH PaddingW"
    row = "f16 nchw 10 100 20 20 250 1 1 1 1 2 1 0 0 v2:64,64,8,32,32,4,1,1,1 1"
    lines = [f"{header} PerfConfig TFlops", *(f"{name} {row}" for name in ("fwd", "bwd", "wrw"))]
    (tmp_path / "a.debug").write_text("\n".join(lines).replace(" ", "\t"))
    cli("import rocmlir {} --device mi300x --out {}", tmp_path / "a.debug", tmp_path / "a.parquet")
    found = [(s.problem.direction, s.problem.stride, *s.times_us) for s in load_dataset(tmp_path / "a.parquet").sweeps]
    assert found == [(direction, (2, 1), 100) for direction in DIRECTIONS]


def exported_keys(cli, folder, shapes, options):
    """What rocMLIR's lookup would hit: every cell before the perfConfig."""
    (folder / "shapes").write_text(shapes)
    cli(f"export rocmlir {options} --shapes {{}} --out {{}}", folder / "shapes", folder / "db.tsv")
    return {tuple(line.split("\t")[:-1]) for line in (folder / "db.tsv").read_text().splitlines() if line[0] != "#"}


def test_an_export_hits_the_exact_lookup(cli, tmp_path):
    fp8, arch = GEMM.replace("-t f16", "-t fp8"), "gfx942:sramecc+:xnack-"
    spellings = {fp8, fp8.replace("fp8", "fp8_fp8")}
    for shapes in (*spellings, "m,n,k,dtype,out_dtype,trans_b\n1024,512,768,fp8_e4m3fnuz,f32,1"):
        assert exported_keys(cli, tmp_path, shapes, "--device mi300a") >= {(arch, "228", one) for one in spellings}
    conv = CONV.replace("convfp16", "convfp8")
    both = {(arch, "304", "8", one) for one in (conv, conv.replace("fp8", "fp8_fp8"))}
    assert exported_keys(cli, tmp_path, conv, f"--device {arch} --chiplets 8") == both
    assert exported_keys(cli, tmp_path, GEMM, "--device rx9070xt") == {("gfx1201", cus, GEMM) for cus in ("32", "64")}
    texts = {key[2] for key in exported_keys(cli, tmp_path, CONV.replace("-F 1", "-F 0"), "--device mi300x")}
    assert texts == {CONV.replace("-F 1", f"-F {bit}") for bit in (1, 2, 4)}


def test_an_exported_database_imports_as_our_picks(cli, tmp_path):
    (tmp_path / "shapes").write_text(GEMM)
    cli("export rocmlir --device rx9070xt --shapes {} --out {}", tmp_path / "shapes", tmp_path / "db.tsv")
    assert f"gfx1201\t32\t{GEMM}\tv4:" in (tmp_path / "db.tsv").read_text()
    cli("import rocmlir {} --device rx9070xt --out {}", tmp_path / "db.tsv", tmp_path / "a.parquet")
    assert load_dataset(tmp_path / "a.parquet").configs == [
        predict(parse_problems(GEMM, WMMA)[0], WMMA, kernel="rocmlir").config
    ]
