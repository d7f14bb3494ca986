"""Other tools' tables and logs: each is read right, or refused by name. `inputs/` has a sample of each kind."""

import gzip
import io
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from predictor import Config, Conv2d, Gemm, InputError, get_device, load_dataset, predict
from predictor.formats.shapes import read_shapes
from predictor.spellings import OF_PROBLEMS

INPUTS = Path(__file__).with_name("inputs")
MI300X = get_device("mi300x")
LINEAR, WIDER = (Gemm(48, n, 4096, dtype="f16", trans_b=True) for n in (1536, 2560))
BF16_LINEAR = Gemm(48, 1536, 4096, trans_b=True)
CONV = {"batch": 16, "in_h": 56, "in_w": 56, "in_channels": 64, "out_channels": 128, "filter_h": 3, "filter_w": 3}
STRIDED = Conv2d(**CONV, pad_h=1, pad_w=1, stride=2)
# Each sample's problems, and what stderr must say.
SAMPLES = {
    "batch.csv": ([Gemm(48, 1536, 4096, batch=12)], "ignoring column cu_num, kernelId, splitK, us"),
    "weight-type.csv": ([Gemm(48, 1536, 4096, dtype="i8"), Gemm(48, 2560, 4096, dtype="fp8_e4m3")], ""),
    "outdtype.csv": ([Gemm(48, 1536, 4096, out_dtype="f32")], "ignoring column bias, scaleAB"),
    "conv.csv": ([STRIDED], ""),
    "blas.csv": ([LINEAR, Gemm(1536, 4096, 512, dtype="f16", trans_a=True)], "column-major"),
    "hipblaslt-bench.log": ([BF16_LINEAR, Gemm(512, 128, 256, dtype="f16", batch=24, out_dtype="f32")], ""),
    "rocblas-bench.log": (
        [Gemm(1536, 4096, 512, dtype="f32", trans_a=True), Gemm(256, 512, 128, dtype="f16", batch=24, trans_b=True)],
        "",
    ),
    "hipblaslt-results.txt": ([LINEAR, Gemm(512, 128, 256, batch=24)], ""),
    "tunableop.csv": ([BF16_LINEAR, WIDER, Gemm(512, 128, 256, dtype="f32", batch=24)], ""),
    "inductor.log": (
        [
            Gemm(64, 64, 64),
            Gemm(8, 2048, 8192, trans_b=True),
            Gemm(128, 3072, 768, trans_b=True),
            Gemm(128, 128, 64, dtype="f32", batch=12),
        ],
        "",
    ),
    "total.csv": ([Gemm(48, 1536, 4096), Gemm(48, 2560, 4096)], "summary, for its 'Total': line 4"),
    "comments.csv": ([Gemm(48, 1536, 4096), Gemm(512, 1536, 4096)], "comment, for its #: line 3"),
    "joined.csv": ([Gemm(48, 1536, 4096, dtype="f16"), Gemm(512, 2560, 4096, dtype="f16")], ""),
    "shapes.json": ([Gemm(48, 1536, 4096)], ""),
}
TIMES = "m,n,k,block_m,block_n,block_k,num_warps,num_stages"
ROW = "8,64,64,16,16,16,2,2"


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text + "\n", encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_plain_and_gzipped(name, caplog, tmp_path):
    problems, note = SAMPLES[name]
    assert read_shapes(INPUTS / name, MI300X) == problems
    assert caplog.text.count(note) == 1 if note else not caplog.text
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress((INPUTS / name).read_bytes()))
    assert read_shapes(tmp_path / f"{name}.gz", MI300X) == problems


@pytest.mark.parametrize("name", ["blas.csv", "inductor.log"])
def test_standard_input_and_pipes(name, monkeypatch):
    content, (reading, writing) = (INPUTS / name).read_bytes(), os.pipe()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    os.write(writing, content)
    os.close(writing)
    assert read_shapes("-") == read_shapes(f"/dev/fd/{reading}") == SAMPLES[name][0]


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("Size M;Size N;Size K;Batch Count;Data Type\n1;2;3;4;half", [Gemm(1, 2, 3, batch=4, dtype="f16")]),
        ("transA,transB,m,n,k\nfalse,true,1,2,3", [Gemm(1, 2, 3, trans_b=True)]),  # as rocMLIR writes them
        ("trans_a,trans_b,m,n,k\nT,N,1,2,3", [Gemm(1, 2, 3, trans_a=True)]),
        ("trans_a,trans_b,m,n,k,lda\nc,N,1,2,3,3", [Gemm(2, 1, 3, trans_b=True)]),
        (
            "transA,transB,m,n,k,a_type,b_type,c_type,d_type,compute_type\nT,N,1,2,3,f8_r,bf8_r,f16_r,f32_r,f32_r",
            [Gemm(2, 1, 3, dtype="fp8_e4m3fnuz", trans_b=True, out_dtype="f32")],
        ),
        ("m,n,k,groups,sparse,layer\n1,2,3,1,False,total_proj", [Gemm(1, 2, 3)]),
        ("m,n,k,stat\n1,2,3,mean\n2,2,3,mean", [Gemm(1, 2, 3), Gemm(2, 2, 3)]),
        ("m,n,k,layer\n1,2,3,up\n1,2,3,Grand total:", [Gemm(1, 2, 3)]),
        ("# m,n,k\n# one, two, three, four, five\n1,2,3", [Gemm(1, 2, 3)]),
        ("m,n,k\n1,2,3\n\ufeffK;N;M;B\n3;2;1;4", [Gemm(1, 2, 3), Gemm(1, 2, 3, batch=4)]),
        ("N,C,H,W,K,R,S,pad,stride\n16,64,56,56,128,3,3,1,2", [STRIDED]),
        ("mb,ic,ih,iw,oc,kernel_size,ph,pw,sh,sw\n16,64,56,56,128,3,1,1,2,2", [STRIDED]),
        (f"{','.join(CONV)},m,n,k\n16,56,56,64,128,3,3,46656,128,576", [Conv2d(**CONV)]),
        (
            "hipblaslt-bench -m 1 -n 2 --bias_vector -k 3 -r f8_r --d_type h",
            [Gemm(2, 1, 3, dtype="e4m3fnuz", out_dtype="f16")],
        ),
        ("step 1\nhipblaslt-bench -m 1 -n 2 -k 3 -r s --compute_type xf32_r", [Gemm(2, 1, 3, dtype="tf32")]),
        (
            "rocblas-bench -f axpy -n 9\nrocblas-bench -f gemm -r d\nrocblas-bench -m 1 -n 2 -k 3 # -m 4",
            [Gemm(2, 1, 3, dtype="f32")],
        ),
        ("GemmTunableOp_Half_TN,tn_1536_48_4096_ld_4096_4096_1536", [LINEAR]),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,tn_32_16_64_ld_64_64_32_rw_1_bias_None",
            [Gemm(16, 32, 64, dtype="e4m3fnuz", trans_b=True, out_dtype="f16")],
        ),
        (
            "[rank0]:AUTOTUNE mm(1x8, 8x4)\n[rank0]:strides: [0, 1], [1, 8]\n[rank0]:dtypes: torch.half, torch.half",
            [Gemm(1, 4, 8, dtype="f16", trans_b=True)],
        ),
        (
            "AUTOTUNE mm(2x8, 8x4)\nstrides: [1, Max(1, s0)], [4, 1]\ndtypes: torch.float32, torch.float32\n"
            "  triton_mm_1 0.0100 ms 100.0% ALLOW_TF32=True\nrocblas-bench -f gemm -m 1 -n 2 -k 3",
            [Gemm(2, 4, 8, dtype="tf32", trans_a=True), Gemm(2, 1, 3, dtype="f32")],
        ),
    ],
)
def test_other_spellings(file, text, problems):
    assert read_shapes(file(text), MI300X) == problems


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((INPUTS / "layout.csv").read_text(), "column layout is not known.*column-major"),
        ("m,n,k,batch_size\n1,2,3,4", "column batch_size is not known"),
        ("m,n,k,G\n1,2,3,4", "column G is not known"),
        ("m,n,k,num_experts\n1,2,3,4", "column num_experts is not known"),
        ("m,n,k,kind\n1,2,3,fp16", "column kind is not known"),
        ("m,n,k,a_t\n1,2,3,1", "column a_t is not known"),
        ("m,n,k,dtype,compute_type\n1,2,3,f32,xf32_r", "column compute_type is not known"),
        ("m,n,k,d_type\n1,2,3,f32", "d_type is the output's"),
        ("m,n,k,dtype,q_dtype_w\n1,2,3,bf16,int8", "line 2: dtype is bf16 and q_dtype_w is int8"),
        ("m,n,k,q_dtype_w\n1,2,3,int4", "unknown dtype.*in the column q_dtype_w"),
        ("transA,transB,M,N,K\nN,N,0,2,3", "n must be from 1.*in the column M"),
        (f"{','.join(CONV)},op\n16,56,56,64,128,3,3,wgrad", "column op is not known"),
        (f"{','.join(CONV)},S,R\n16,56,56,64,128,3,3,2,3", "filter_w is 3 and S is 2"),
        (f"{','.join(CONV)},pad_top\n16,56,56,64,128,3,3,2", "column pad_top is not known"),
        ("hipblaslt-bench -m 1 -n 2 -k 3 -m 4 -n 5 -k 6", "grouped GEMMs"),
        ("hipblaslt-bench -m 1 -n 2 -k 3 --a_type f8_r --b_type f16_r", "two types"),
        ("title\nGemmTunableOp_Half_TN,tn_1536_4", "line 2: expected an op and its sizes"),
        ("AUTOTUNE mm(1x8, 8x4)\n  mm 0.0100 ms 100.0%", "line 1: no dtypes.*--dtype"),
    ],
)
def test_what_could_be_misread_is_refused_by_name(file, text, message):
    with pytest.raises(InputError, match=message):
        read_shapes(file(text))


def test_a_log_that_was_cut_off_says_so(tmp_path, caplog):
    (tmp_path / "log").write_text("rocblas-bench -f gemm -m 1 -n 2 -k 40")
    read_shapes(tmp_path / "log")
    assert "line 1 has no line end" in caplog.text


@settings(max_examples=30)
@given(st.data())
def test_shapes_and_datasets_take_any_spelling_in_any_order(tmp_path_factory, data):
    cells = {"m": 1, "n": 2, "k": 3, "batch": 4, "dtype": "fp16", "out_dtype": "float32", "trans_b": "True"}
    names = {name: data.draw(st.sampled_from([name, *OF_PROBLEMS[Gemm][name].upper().split()])) for name in cells}
    columns = {names[name]: cell for name, cell in cells.items()} | dict(zip(TIMES.split(",")[3:], [16] * 5))
    rows = zip(*data.draw(st.permutations([*columns.items(), ("us", 1.5)])))
    path = tmp_path_factory.mktemp("spelled") / "table.csv"
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    expected = Gemm(1, 2, 3, batch=4, dtype="f16", out_dtype="f32", trans_b=True)
    assert read_shapes(path) == [sweep.problem for sweep in load_dataset(path, device="h100").sweeps] == [expected]


def test_sample_datasets():
    frame = load_dataset(INPUTS / "times-merged.csv").to_frame()
    assert list(zip(frame.device, frame.batch)) == [("h100", 1), ("h100", 24), ("h200", 24)]
    assert list(frame.time_us) == pytest.approx([4.1, 12.6, 10.9])
    named = load_dataset(INPUTS / "times-names.csv", device="h100")
    assert (named.configs[0].tile, named.sweeps[0].times_us[0]) == ((64, 64, 64), pytest.approx(14.2))
    assert "1 timings, 1 failed configs" in load_dataset(INPUTS / "times-oom.csv", device="h100").summary()


@pytest.mark.parametrize(("name", "cell"), [("Latency (ms)", "0.002"), ("time_s", "2e-6"), ("duration_ns", "2000")])
def test_units_of_time(file, name, cell):
    dataset = load_dataset(file(f"{TIMES},{name}\n{ROW},{cell}\n9{ROW},CUDA error 700"), device="h100")
    assert [sweep.times_us[0] for sweep in dataset.sweeps] == pytest.approx([2, float("nan")], nan_ok=True)


@pytest.mark.parametrize("cell", ["OutOfResources: needs 294912", "OOM at 80 GB", "timed out after 30 s", "700: Error"])
def test_a_failure_may_hold_a_number(file, cell):
    dataset = load_dataset(file(f"{TIMES},time_us\n{ROW},2\n9{ROW},{cell}"), device="h100")
    assert "1 timings, 1 failed configs" in dataset.summary()


@pytest.mark.parametrize("column", ["time_us", "time_ms"])
@pytest.mark.parametrize(
    "cell",
    [
        "about 14.2",
        "mean=14.2",
        "tensor(14.2)",
        "np.float64(14.2)",
        "~14.2",
        "14.2 kg",
        "14.2 (best out of 5)",
        "best out of 5: 14.2",
        "14.2 (error 0.1)",
        "about 14.2 (2 runs skipped)",
    ],
)
def test_a_time_with_a_remark_is_not_taken_for_a_failure(file, column, cell):
    with pytest.raises(InputError, match=r"line 3.*14\.2.*write a plain number"):
        load_dataset(file(f"{TIMES},{column}\n{ROW},2\n9{ROW},{cell}"), device="h100")


@pytest.mark.parametrize("counter", ["index", "step", "Unnamed: 0"])
def test_booleans_are_knobs_and_row_numbers_are_not(file, counter):
    path = file((INPUTS / "times-own.csv").read_text().replace("index", counter))
    dataset = load_dataset(path, device="h100", kernel="mine")
    assert [config.knobs for config in dataset.configs] == [{"GROUP_M": 8, "USE_TMA": tma} for tma in (0, 1)]
    assert load_dataset(path, device="h100", kernel="mine", knobs=["use_tma"]).knobs == ["USE_TMA"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TIMES},time_us\n{ROW},12 TFLOPS", "time_us is '12 TFLOPS'"),
        (f"{TIMES},time\n{ROW},12", "needs its unit"),
        (f"{TIMES},mean_us,median_us\n{ROW},12,13", "mean_us and median_us are all times"),
        (f"{TIMES},us,bias\n{ROW},12,True\n{ROW},11,False", "line 3: .*only in bias"),
        (f"{TIMES},us,gpu\n{ROW},12,one\n{ROW},11,another", "unknown device 'one'"),
        (f"{TIMES},us,cu_num\n{ROW},12,80\n9{ROW},11,304", "cu_num shows several GPUs"),
    ],
)
def test_datasets_that_could_be_misread(file, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(file(text), device="h100")


def test_only_true_repeats_are_merged_across_files(file):
    def two(column, *values):
        return [file(f"{TIMES},us,{column}\n{ROW},12,{value}", f"{value}.csv") for value in values]

    assert load_dataset(*two("tflops", 1.5, 1.6), device="h100").merged_rows == 1
    with pytest.raises(InputError, match=r"gelu.csv, line 2: .*only in activation"):
        load_dataset(*two("activation", "relu", "gelu"), device="h100")


def test_inductors_timings(cli, tmp_path):
    cli("import inductor-log {} --device h100 --out {}", INPUTS / "inductor.log", tmp_path / "log.parquet")
    dataset = load_dataset(tmp_path / "log.parquet")
    assert "4 problems of the inductor kernel on h100: 12 timings" in dataset.summary()
    assert [sweep.problem for sweep in dataset.sweeps] == SAMPLES["inductor.log"][0]
    assert dataset.configs[dataset.sweeps[0].best] == Config(64, 32, 64, 4, 5)
    assert dataset.sweeps[0].times_us.min() == pytest.approx(3.9)
    assert [sweep.notes.vendor_time_us for sweep in dataset.sweeps[1:3]] == pytest.approx([36.1, 8.6])


@pytest.mark.parametrize("name", ["winners.csv", "winners-dummy.csv"])
def test_tables_of_winners(cli, tmp_path, name):
    table, model = shutil.copy(INPUTS / name, tmp_path), tmp_path / "winners.model"
    for command in ("train {} --out {}", "evaluate {} --out {}", "compare seeds seeds {}"):
        assert "--winners" in cli(f"{command} --device h100", table, model, status=2)
    out = cli("train {} --device h100 --quick --winners --out {}", table, model)
    assert re.search(r"held-out agreement.* model 1.000", out)
    assert "efficiency" not in out
    tiles = [predict(Gemm(m, 2048, 2048), "h100", model=model).config.tile for m in (8, 2048)]
    assert tiles == [(16, 64, 128), (128, 128, 64)]


def test_winners_of_timings_are_the_fastest(small, small_file):
    winners = load_dataset(small_file, winners=True)
    for timed, won in zip(small.sweeps, winners.sweeps, strict=True):
        assert small.configs[timed.best] in [winners.configs[index] for index in won.configs]
        assert len(won.configs) == (timed.efficiency == 1).sum()


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#REF!"])
def test_a_spreadsheets_error_is_no_comment(cli, tmp_path, error):
    (tmp_path / "shapes.csv").write_text(f"m,n,k\n64,64,64\n{error},64,64\n")
    message = cli("predict --device h100 --shapes {}", tmp_path / "shapes.csv", status=2)
    assert f"line 3: m must be a whole number, not '{error}'" in message
