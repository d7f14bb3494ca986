"""Who answers for a GPU that we have not measured, and what is known of it."""

import json
from dataclasses import replace

import pytest
from conftest import ROOT

from predictor import Gemm, InputError, check, get_device, load_dataset, load_model, predict
from predictor.device import known_devices
from predictor.driver import Report, device_from
from predictor.evaluation.pickers import by_heuristic, by_model
from predictor.evaluation.scoring import average, score

LINEAR = Gemm(512, 4096, 4096, trans_b=True)


@pytest.mark.parametrize("device", [one for one in known_devices() if not one.is_amd], ids=str)
def test_every_nvidia_gpu_gets_a_models_answer_within_its_own_limits(device):
    pick = predict(LINEAR, device)
    assert (pick.source, pick.model) == ("model", "shipped sm_90/triton-gemm")
    assert pick.extrapolated == (device.arch != "sm_90") == ("borrowed from sm_90" in (pick.reason or ""))
    assert all(limit.passed for limit in check(LINEAR, pick.config, device))


def test_borrowing_beats_the_heuristic_on_another_kind_of_gpu():
    test = load_dataset(ROOT / "datasets" / "sm_80" / "ampere-like-gemm.parquet").split()[1]
    pickers = by_model(test, None), by_heuristic(test, "seeds")
    borrowed, seeds = (average(test, score(test, list(map(one, test.sweeps)), True).first) for one in pickers)
    assert borrowed > 0.96 > 0.8 > seeds


def test_a_given_model_is_borrowed_within_its_vendor_only(small_model):
    assert predict(LINEAR, "a100", model=small_model).extrapolated
    pick = predict(LINEAR, "mi300x", model=small_model)
    assert (pick.source, pick.reason, pick.model) == ("heuristic", "the model is for sm_90, not gfx942", None)


def test_the_users_folder_comes_first_and_is_watched(small_model, tmp_path, monkeypatch, cli):
    def save(name, **header):
        replace(small_model, header=replace(small_model.header, **header)).save(tmp_path / "models" / name)
        return str(tmp_path / "models" / name)

    monkeypatch.setenv("TILE_PREDICTOR_MODELS", str(tmp_path / "models"))
    assert predict(LINEAR, "a10").model == "shipped sm_90/triton-gemm"
    of_a100 = save("b.model", arch="sm_80", devices=["a100"])
    assert [predict(LINEAR, name).model for name in ("a100", "a10", "l4", "rtx5090")] == [of_a100] * 4
    assert {predict(LINEAR, name).model for name in ("h100", "h20", "b200")} == {"shipped sm_90/triton-gemm"}
    of_a10g, of_a10 = save("a.model", arch="sm_86", devices=["a10g"]), save("c.model", arch="sm_86", devices=["a10"])
    assert [predict(LINEAR, name).model for name in ("a10", "rtx3090")] == [of_a10, of_a10g]
    # What the user's models never saw goes to the next in line, and not to the heuristic.
    assert predict(replace(LINEAR, trans_b=False), "a10").model == "shipped sm_90/triton-gemm"
    assert (
        json.loads(cli("predict --device a10 --m 512 --n 4096 --k 4096 --trans-b --format json"))[0]["model"] == of_a10
    )
    assert load_model(of_a10).header.devices == ["a10"]


@pytest.mark.parametrize(
    ("name", "product"),
    {
        "NVIDIA H100 PCIe": "h100-pcie",
        "NVIDIA H100 NVL": "h100-nvl",
        "NVIDIA H800": "h800",
        "NVIDIA H20": "h20",
        "NVIDIA GH200 480GB": "gh200",
        "NVIDIA A100-SXM4-40GB": "a100-sxm-40gb",
        "NVIDIA A100-PCIE-40GB": "a100-pcie-40gb",
        "NVIDIA A100 80GB PCIe": "a100-pcie-80gb",
        "NVIDIA A10": "a10",
        "NVIDIA A10G": "a10g",
        "NVIDIA L4": "l4",
        "Tesla T4": "t4",
        "NVIDIA GeForce RTX 3090": "rtx3090",
        "NVIDIA GeForce RTX 4090 D": "rtx4090d",
        "NVIDIA GeForce RTX 5090": "rtx5090",
        "NVIDIA B200": "b200",
        "AMD Instinct MI325X": "mi325x",
        "AMD Radeon AI PRO R9700": "r9700",
        "AMD Radeon 8060S Graphics": "radeon8060s",
    }.items(),
)
def test_names_as_drivers_print_them(name, product):
    assert get_device(name).name == product


def test_an_unlisted_gpu_is_scaled_from_its_arch_and_says_so_once(caplog):
    report = Report("NVIDIA GeForce RTX 5080", "sm_120", 84, 64, 101376, 102400, 0.96)
    device, relative = device_from(report), get_device("rtx5090")
    assert (device.name, device.units, device.bandwidth_tb_s, device.bare_arch) == (report.name, 84, 0.96, False)
    assert device.tflops["f16"] == pytest.approx(relative.tflops["f16"] * 84 / 170)
    assert device_from(report) is device
    assert len(caplog.messages) == 1
    assert "rtx5090 (sm_120), scaled from 170 units to its 84" in caplog.text


def test_an_unlisted_arch_takes_after_the_nearest():
    device = device_from(Report("NVIDIA B300", "sm_103", 148, 126))
    assert (device.arch, device.mma_rows, device.tflops) == ("sm_103", 64, get_device("b200").tflops)
    assert predict(LINEAR, device).extrapolated


def test_the_drivers_unit_count_wins():
    assert device_from(Report("NVIDIA H100 80GB HBM3", "sm_90", 132, 50)) == get_device("h100")
    cut = device_from(Report("NVIDIA H100 80GB HBM3", "sm_90", 66, 50))
    assert (cut.name, cut.units, cut.tflops["f16"]) == ("h100", 66, pytest.approx(989.4 / 2))


def test_the_device_auto_is_the_gpu_at_hand():
    torch = pytest.importorskip("gpu_support").torch
    if torch.cuda.is_available():
        assert get_device("auto").units == torch.cuda.get_device_properties().multi_processor_count
    else:
        with pytest.raises(InputError, match="finds no GPU"):
            predict(LINEAR, "auto")
