"""Times that must not count: of runs that failed, and of a timer that timed the launch."""

from pathlib import Path

import numpy as np
import pytest

from predictor import InputError, load_dataset

INPUTS = Path(__file__).with_name("inputs")


def table(folder, column, good, bad, time="time_us"):
    header = f"m,n,k,block_m,block_n,block_k,num_warps,num_stages,{time},{column}\n"
    (folder / "t.csv").write_text(f"{header}512,768,64,64,64,64,4,3,14.2,{good}\n512,768,64,16,16,64,4,3,0.9,{bad}\n")
    return folder / "t.csv"


@pytest.mark.parametrize("kernel", ["triton", "mine"])
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("status", "ok", "FAILED"),
        ("Status", "success", "compile_error"),
        ("Disposition", "not_verified", "incorrect"),
        ("result", "PASS", "wrong result"),
        ("correct", "True", "False"),
        ("is_valid", "1", "0"),
        ("validation", "PASSED", "FAILED"),
        ("failed", "no", "yes"),
        ("exit_code", "0", "139"),
        ("error", "", "illegal memory access"),
        ("Error Message", "None", "ptxas crashed"),
        ("notes", "skip connection", "RuntimeError: CUDA error 700"),
    ],
)
def test_a_failed_row_has_no_time(tmp_path, column, good, bad, kernel):
    dataset = load_dataset(table(tmp_path, column, good, bad), device="h100", kernel=kernel)
    assert dataset.knobs == []
    np.testing.assert_allclose(dataset.sweeps[0].times_us, [14.2, np.nan])


@pytest.mark.parametrize("time", ["time_us", "run"])
def test_a_failed_row_is_no_winner(tmp_path, time):
    dataset = load_dataset(table(tmp_path, "status", "ok", "failed", time), device="h100", winners=True)
    assert [dataset.configs[index].block_m for index in dataset.sweeps[0].configs] == [64]


@pytest.mark.parametrize(("column", "first", "second"), [("error", "0.001", "2e-3"), ("layer", "skip", "error_head")])
def test_what_is_no_verdict_changes_nothing(tmp_path, column, first, second):
    assert np.isfinite(load_dataset(table(tmp_path, column, first, second), device="h100").sweeps[0].times_us).all()


@pytest.mark.parametrize(("good", "bad"), [("0", "1"), ("ok", "pending")])
def test_an_unclear_status_is_refused(tmp_path, good, bad):
    with pytest.raises(InputError, match=r"line \d: status is .* write ok or failed"):
        load_dataset(table(tmp_path, "status", good, bad), device="h100")


def imported(cli, folder, text, device="h100", status=0):
    (folder / "a.log").write_text(text)
    message = cli(
        f"import inductor-log {{}} --device {device} --out {{}}", folder / "a.log", folder / "a.parquet", status=status
    )
    return message if status else load_dataset(folder / "a.parquet")


def test_problems_on_the_launch_floor_are_left_out_and_counted(cli, tmp_path):
    floor, sound = ((INPUTS / name).read_text() for name in ("launch-floor.log", "inductor.log"))
    assert "4 of its 4 problems sit on the launch floor of about 15 us" in imported(cli, tmp_path, floor, status=2)
    assert len(imported(cli, tmp_path, floor + sound).sweeps) == 4
    assert "4 of its 8 problems sit on the launch floor" in cli.stderr


F32_BLOCK = "AUTOTUNE mm(2048x512, 512x512)\nstrides: [512, 1], [512, 1]\ndtypes: torch.float32, torch.float32\n"
SETTINGS = "0.05 ms 100.0% ALLOW_TF32=False, BLOCK_K=32, BLOCK_M=64, BLOCK_N=64, num_stages=2, num_warps=4"


def test_the_next_convs_precision_is_not_the_gemms(cli, tmp_path):
    stats = (
        'Autotune Choices Stats:\n{"best_kernel": "triton_convolution2d_3", "best_kernel_desc": "ALLOW_TF32=True"}\n'
    )
    (sweep,) = imported(cli, tmp_path, f"{F32_BLOCK}  triton_mm_0 {SETTINGS}\n{stats}").sweeps
    assert sweep.problem.dtype == "f32"


@pytest.mark.parametrize(
    ("name", "knobs"),
    [("mm_persistent", []), ("blackwell_ws_persistent_device_tma", []), ("mm_persistent_tma", ["tma"])],
)
def test_only_hoppers_persistent_template_is_the_tma_one(cli, tmp_path, name, knobs):
    text = f"{F32_BLOCK}  triton_{name}_1 {SETTINGS}, NUM_SMS=304\n  triton_mm_0 {SETTINGS}\n"
    dataset = imported(cli, tmp_path, text)
    assert (dataset.knobs, dataset.merged_rows) == (knobs, 0)
