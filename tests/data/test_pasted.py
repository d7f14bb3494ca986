"""What people paste from reports and logs. `pasted/cases.json` has a small input of each kind, with the right value."""

import csv
import io
import json
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tabulate import tabulate

from predictor import Conv2d, Gemm, InputError, get_device, load_dataset, predict
from predictor.formats.shapes import read_shapes

PASTED = Path(__file__).with_name("pasted")
GEMM = ["m", "n", "k", "dtype", "trans_a", "trans_b"]
CONV = ["batch", "in_h", "in_w", "in_channels", "out_channels", "filter_h", "filter_w", "dtype"]


def is_problem(row, values):
    names, values = (CONV, values[1:]) if values[0] == "conv" else (GEMM, values)
    return all(row[name].lower() in str(value).lower().split("|") for name, value in zip(names, values))


@pytest.mark.parametrize("case", json.loads((PASTED / "cases.json").read_text()), ids=lambda case: case["kind"])
def test_each_kind_gives_the_right_value(cli, case):
    path = PASTED / (case["file"] or "")
    if case["run"] == "load_dataset":
        times_us = load_dataset(path, device="h100").sweeps[0].times_us
        assert list(times_us[np.isfinite(times_us)]) == pytest.approx(case["times_us"], rel=1e-3)
        return
    arguments = [word.format(file=path) for word in case["run"]]
    out = cli("{} " * len(arguments), *arguments, status=2 if "refused_naming" in case else 0)
    assert case.get("refused_naming", case.get("stdout_has", "")) in out
    assert case.get("stderr_names", "") in cli.stderr
    rows = list(csv.DictReader(io.StringIO(out)))
    if problems := case.get("problems", case.get("includes")):
        assert len(rows) == len(problems)
        assert all(map(is_problem, rows, problems)), out
    for name, values in case.get("columns", {}).items():
        assert [int(row[name]) for row in rows] == values


@pytest.fixture
def file(tmp_path):
    def write(content, name="pasted.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode() + b"\n")
        return tmp_path / name

    return write


TIMINGS = pd.DataFrame(
    {
        "layer": ["décodeur", "mlp up", "#3"],
        "m": [32, 7, 2048],
        "n": [4096, 11008, 32000],
        "k": [4096, 64, 4096],
        "dtype": ["bf16", "f16", "bf16"],
        "block_m": 64,
        "block_n": 64,
        "block_k": 32,
        "num_warps": 4,
        "num_stages": 3,
        "time (µs)": [14.2, 5.125, 1510.25],
    }
)
PROBLEMS = [Gemm(32, 4096, 4096), Gemm(7, 11008, 64, dtype="f16"), Gemm(2048, 32000, 4096)]
UNSPACED = TIMINGS.drop(columns="layer").rename(columns={"time (µs)": "time_us"})


def workbook(frame, **sheets):
    with pd.ExcelWriter(stream := io.BytesIO()) as writer:
        pd.DataFrame([["Measured on 3 days"], ["device"]]).to_excel(writer, sheet_name="About", header=False)
        for name, sheet in {"Times": frame, **sheets}.items():
            sheet.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
    return stream.getvalue()


def in_one_column(name, form):
    sizes = [form.format(**row) for row in TIMINGS.to_dict("records")]
    return TIMINGS.drop(columns=["m", "n", "k"]).assign(**{name: sizes})


def with_marks(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return TIMINGS.map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}".translate(marks))


SAVED = {
    **{codec: TIMINGS.to_csv().encode(codec) for codec in ("utf-8-sig", "utf-16", "cp1252")},
    "utf-16, big-endian": ("\ufeff" + TIMINGS.to_csv(sep="\t")).encode("utf-16-be"),
    "another code page": UNSPACED.assign(layer="слой").to_csv().encode("cp1251"),
    **{
        style: tabulate(TIMINGS, "keys", style, showindex=False)
        for style in ("github", "pipe", "simple", "plain", "grid", "psql", "rounded_grid", "heavy_outline", "rst")
    },
    "markdown in a report": f"## M, N and K\n\n{TIMINGS.to_markdown()}\n\nThat is all.".replace("14.2", "**14.2**"),
    "a code block": f"```csv\n{TIMINGS.to_csv()}```",
    "printed by pandas": UNSPACED.to_string(),
    "printed with another index": UNSPACED.set_axis([7, 3, 12]).to_string(),
    "single spaces": UNSPACED.to_csv(sep=" ", index=False),
    "json lines": TIMINGS.to_json(orient="records", lines=True),
    "json": TIMINGS.to_json(orient="records", indent=2),
    "workbook": workbook(TIMINGS),
    "MxNxK": in_one_column("Shape (MxNxK)", "{m}x{n}x{k}").to_csv(),
    "M x K x N": in_one_column("M x K x N", "{m} x {k} x {n}").to_markdown(),
    "a tuple": in_one_column("(M, N, K)", "({m}, {n}, {k})").to_csv(),
    "a tuple with no quotes": in_one_column("(M, N, K)", "({m}, {n}, {k})").to_csv().replace('"', ""),
    "a tuple between spaces": tabulate(in_one_column("(M, N, K)", "({m}, {n}, {k})"), "keys", showindex=False),
    "torch.Size": in_one_column("mnk", "torch.Size([{m}, {n}, {k}])").to_csv(),
    "1,234.5": with_marks(",", ".").to_csv(),
    "1.234,5": with_marks(".", ",").to_csv(sep=";"),
    "1 234,5": with_marks("\u00a0", ",").to_csv(sep=";"),
    "a row of units": UNSPACED.to_csv(index=False).replace("time_us\n", "time\n,,,,,,,,,(us)\n"),
    "colours": TIMINGS.to_csv().replace("14.2", "\x1b[32m14.2\x1b[0m"),
    "a row of means": UNSPACED.assign(name=list("abc")).to_csv(index=False) + "695.7,15701.3,2752,,,,,,,509.9,mean",
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_files_result(file, way):
    path = file(SAVED[way])
    sweeps = load_dataset(path, device="h100").sweeps
    assert read_shapes(path) == [sweep.problem for sweep in sweeps] == PROBLEMS
    assert [sweep.times_us[0] for sweep in sweeps] == pytest.approx([14.2, 5.125, 1510.25])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(TIMINGS, More=TIMINGS), "sheets Times, More"),
        (workbook(TIMINGS)[:900], "damaged"),
        ("shape,dtype\n1x2x3,f16", "order in its name"),
        ("MxNxK\n1x2x3\n1x2", "line 3: MxNxK is '1x2', and not 3 sizes"),
        ("m  n  k  batch\n1  2  3  4\n1     3  4\n1  2  3  4", "line 3: fewer cells"),
        ("m n k time\n16 768 4096 14 us", "line 2: more cells"),
        ("m,n,k,note\n1,2,3,a\n1,2,4", "line 3: fewer cells"),
        ("m,n,k,batch\n1,2,3,4\n1,2,3,", "line 3: batch is blank"),
        ('{"m": 1, "n": 2, "k": 3, "dtype": "fp8"}\n{"m": 1, "n": 2, "k": 3}', "dtype is blank"),
        ('{"m": 1, "n": 2, "k": 3}\n{"m": 1, "n"', "not JSON rows"),
        ("MIOpenDriver convfp16 -n 16 -c 64 -H 56", "line 1: it states no -k"),
        ("rocblas-bench -f gemm -m 1 -n 2 -k 40\n96", "line 2: 96 may be the rest"),
        ("AUTOTUNE convolution(1x8x4x4, 8x8x3x3)\ndtypes: torch.half\n  convolution 0.02 ms 100.0%", "--stride"),
        ("[aiter] shape is M:16, N:768, K:4096, not found tuned config, will use default config!", "We read a table"),
        ("[cublasLt][9][Trace][cublasLtMatmul] Adesc=[type=R_16F rows=64 cols=32 ld=64]", "We read a table"),
        ("a_m_k: dim 2, lengths {8, 4}\nBest Perf for datatype = f16 M = 8 N = 16 K = 4 : 0.1 ms", "We read a table"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unclear_is_refused_with_its_cause(file, content, message):
    with pytest.raises(InputError, match=message):
        read_shapes(file(content))


@pytest.mark.parametrize("form", ["({}, {})", "[{}, {}]", "{}x{}", "torch.Size([{}, {}])"])
def test_pairs_as_pytorch_prints_them(file, form):
    pairs = ";".join(form.format(*pair) for pair in [(3, 5), (2, 1), (1, 2), (1, 1)])
    path = file(f"input (NCHW);out_channels;kernel_size;stride;padding;dilation\n8x64x56x48;128;{pairs}")
    sizes = {"batch": 8, "in_channels": 64, "in_h": 56, "in_w": 48, "out_channels": 128}
    assert read_shapes(path) == [Conv2d(**sizes, filter_h=3, filter_w=5, stride=(2, 1), pad_h=1, pad_w=2)]


ROW = "m,n,k,block_m,block_n,block_k,num_warps,num_stages,{}\n8,64,64,16,16,16,2,2,{}\n8,64,64,32,16,16,2,2,{}"


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("Latency", "2µs"),
        ("time_us", "0.002 ms"),
        ("time_ms", "2000 ns"),
        ("Time (microseconds)", "2"),
        ("elapsed_time_millis", "0.002"),
        ("runtime in secs", "2e-6"),
        ("GFLOP/s", "0.032768 TFLOPS"),
    ],
)
@pytest.mark.parametrize(
    "error", ["cuda:0 out of memory. Tried to allocate 2.00 GiB", "needs 294912 bytes of shared memory", "exit 139"]
)
def test_times_with_units_beside_errors(file, name, cell, error):
    times_us = load_dataset(file(ROW.format(name, cell, error)), device="h100").sweeps[0].times_us
    np.testing.assert_allclose(times_us, [2, np.nan], rtol=1e-6)


def test_a_time_with_no_unit_beside_one_with_a_unit_is_refused(file):
    with pytest.raises(InputError, match=r"line 3.*needs its unit"):
        load_dataset(file(ROW.format("time", "2 us", "3")), device="h100")


COMMANDS = {
    "$ ./hipblaslt-bench --api_method c -m 1536 -n 48 -k 6144 --lda 6144 --alpha 1.000000 --transA T --transB N "
    "--initialization trig_float --a_type f32_r --b_type f32_r --d_type f32_r --flush --compute_type xf32_r "
    "--batch_count 120": Gemm(48, 1536, 6144, dtype="tf32", trans_b=True, batch=120),
    "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convbfp16 -n 16 -c 64 -H 128 -W 112 -k 256 -y 3 -x 3 "
    "-p 1 -q 1 -u 2 -v 2 -l 1 -j 1 --in_layout NHWC --fil_layout NHWC -m conv -g 16 -F 1 -t 1": Conv2d(
        batch=16, in_channels=64, in_h=128, in_w=112, out_channels=256, filter_h=3, filter_w=3, pad_h=1, pad_w=1,
        stride=2, groups=16,
    ),
}  # fmt: skip


@pytest.mark.parametrize("command", COMMANDS, ids=["hipblaslt", "miopen"])
def test_a_command_wrapped_at_any_width_is_read_right_or_refused(file, command):
    for width in range(75, len(command)):
        hard = [command[start : start + width] for start in range(0, len(command), width)]
        soft = textwrap.wrap(command, width, break_on_hyphens=False)
        for text in ("\n".join(hard), "\n".join(map(str.strip, hard)), "\n".join(soft), " \\\n  ".join(soft)):
            try:
                assert read_shapes(file(f"{text}\nstep 1\nDone")) == [COMMANDS[command]], text
            except InputError as error:  # a line that has only the end of the last word may be any other line
                assert len(text.splitlines()[-1].split()) == 1, (text, error)


@given(
    st.permutations(["continued.sh", "miopen-windows.log", "profile.yaml", "inductor-conv.log", "bench-session.log"])
)
def test_a_mixed_log_loses_nothing(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("mixed") / "all.log"
    path.write_text("".join((PASTED / name).read_text() for name in names))
    assert read_shapes(path) == [problem for name in names for problem in read_shapes(PASTED / name)]


def test_lines_that_look_like_problems_are_counted(file, caplog):
    others = "[aiter] shape is M:16, N:768, K:4096\nrocblas_sgemm,N,N,1,2,3\nloss 0.3 at step 12\n16,768,4096"
    assert len(read_shapes(file((PASTED / "profile.yaml").read_text() + others))) == 1
    assert "skipped line 2 and 2 more: it looks like a problem" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "N,K\n768,4096",
        "m,n,k,dtype,trans_b\n16,768,4096,fp8,true\n16,768,4096,,",
        "hipblaslt-bench -m 768 -k 4096",
        "transA,transB,M,N,K,rocblas-Gflops\nT,N,768,16,4096,1",
        "-n 768 -k 4096",
        "AUTOTUNE mm(16x4096, 4096x768)",
    ],
)
def test_flags_give_what_a_file_does_not_state(cli, file, text):
    out = cli("predict --device mi300x --shapes {} --m 16 --dtype fp8 --trans-b --format csv", file(text))
    rows = list(csv.DictReader(io.StringIO(out)))
    assert rows and all(is_problem(row, [16, 768, 4096, "fp8_e4m3fnuz", False, True]) for row in rows)


def test_what_a_file_states_wins_over_a_flag(cli, file):
    assert " f16 " in cli("predict --device h100 --shapes {} --dtype i8", file("m,n,k,dtype\n16,16,16,f16"))
    assert "--dtype changes nothing" in cli.stderr


def test_timings_take_defaults_too(file):
    dataset = load_dataset(file(ROW.format("us", 1, 2)), device="mi300x", defaults={"dtype": "fp8", "trans_b": True})
    assert dataset.sweeps[0].problem == Gemm(8, 64, 64, dtype="fp8_e4m3fnuz", trans_b=True)


def test_an_export_leaves_out_what_cannot_run(cli, file, tmp_path):
    shapes = file("m,n,k,dtype\n512,512,512,f16\n256,256,256,float8_e4m3fn\n128,128,128,tf32\n64,64,64,int4")
    cli("export rocmlir --device mi300x --shapes {} --out {}", shapes, tmp_path / "db.tsv")
    text = (tmp_path / "db.tsv").read_text()
    assert "-t f16" in text and "-t f32" in text and "-m 256" not in text
    assert "left out 256x256x256 fp8_e4m3" in cli.stderr and "line 5: the type int4" in cli.stderr


def test_tf32_runs_as_f32_where_there_is_none():
    device = get_device("gfx1100")
    assert predict(Gemm(512, 512, 512, dtype="tf32"), device) == predict(Gemm(512, 512, 512, dtype="f32"), device)
