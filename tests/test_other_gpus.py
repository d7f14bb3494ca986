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
from predictor.model.file import scorer_of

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
        "AMD RYZEN AI MAX+ 395 w/ Radeon 8060S": "radeon8060s",
        "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-5d2f)": "h100",
        "amdgcn-amd-amdhsa--gfx908:sramecc+:xnack-": "mi100",
        "NVIDIA RTX PRO 6000 Blackwell Workstation Edition": "rtx-pro-6000",
        "NVIDIA_RTX_PRO_6000_Blackwell_Max-Q_Workstation_Edition": "rtx-pro-6000-max-q",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtx-pro-6000-server",
        "NVIDIA RTX 6000 Ada Generation": "rtx6000-ada",
        "NVIDIA RTX A5000": "rtx-a5000",
        "NVIDIA GeForce RTX 2080 Ti": "rtx2080ti",
        "NVIDIA GeForce RTX 4070 Ti SUPER": "rtx4070ti-super",
        "NVIDIA B300 SXM6 AC": "b300",
        "NVIDIA H20-3e": "h20-3e",
        "NVIDIA A800-SXM4-80GB": "a800",
        "NVIDIA_L20Y": "h800",
        "AMD_Instinct_MI355_OAM": "mi355x",
        "AMD Instinct MI300X VF": "mi300x",
        "AMD_Radeon_RX7900XTX": "rx7900xtx",
        "AMD Radeon RX 7800 XT": "rx7800xt",
        "AMD Radeon(TM) 890M Graphics": "radeon890m",
        "sm_121a": "gb10",
    }.items(),
)
def test_names_as_drivers_print_them(name, product):
    assert get_device(name).name == product


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("H100 SXM4", "did you mean 'h100'"),
        ("mi300", "did you mean 'mi300"),
        *((name, "': `predictor devices`") for name in ("A5500", "V100", "Quadro RTX 5000", "sm_110", "gfx1030")),
        ("AMD Radeon Graphics", "give its arch"),
        ("Intel(R)_Arc(TM)_Pro_B60_Graphics", "NVIDIA's and AMD's GPUs only"),
    ],
)
def test_a_hint_stays_within_a_product(name, message):
    with pytest.raises(InputError, match=message):
        get_device(name)


def test_no_two_products_share_a_name():
    assert all(get_device(device.name) == device for device in known_devices())


@pytest.mark.parametrize(
    ("name", "published_tflops"),
    [("a40", 149.7), ("rtx-a6000", 154.85), ("l20", 119.5), ("a30", 165), ("rtx5080", 112.6), ("rx7800xt", 74.6)],
)
def test_derived_rates_are_the_published_ones(name, published_tflops):
    assert get_device(name).tflops["f16"] == pytest.approx(published_tflops, rel=0.01)


def test_f32_is_ieee_but_an_old_model_keeps_the_rate_that_it_learned_with():
    device, problem = get_device("a100"), Gemm(512, 512, 512, dtype="f32")
    assert (device.peak_tflops("f32"), device.peak_tflops("tf32")) == (19.5, 156)
    paths = "tests/stored/format-4.model", "models/sm_90/triton-gemm.model"
    old, new = (scorer_of(load_model(ROOT / path)).numbers(problem, device).macs_per_us for path in paths)
    assert old == pytest.approx(8 * new)


def test_an_unlisted_gpu_is_scaled_from_its_like_and_says_so_once(caplog):
    report = Report("NVIDIA GeForce RTX 5080 Laptop GPU", "sm_120", 60, 48, 101376, 102400, 0.896)
    device, relative = device_from(report), get_device("rtx5090")
    assert (device.name, device.units, device.bandwidth_tb_s, device.bare_arch) == (report.name, 60, 0.896, False)
    assert device.tflops["f16"] == pytest.approx(relative.tflops["f16"] * 60 / 170)
    assert device_from(report) is device
    assert len(caplog.messages) == 1
    assert "rtx5090 (sm_120), scaled from 170 SMs or CUs to its 60" in caplog.text
    assert device_from(Report("NVIDIA RTX A5500", "sm_86", 80, 6)).tflops["f16"] == pytest.approx(125 * 80 / 72)


def test_an_unlisted_arch_takes_after_the_nearest():
    device = device_from(Report("A new one", "sm_101", 148, 126))
    assert (device.arch, device.mma_rows, device.tflops) == ("sm_101", 64, get_device("b200").tflops)
    assert predict(LINEAR, device).extrapolated


def test_a_partition_has_its_share_of_the_memory_system():
    device = device_from(Report("AMD Instinct MI300X", "gfx942", 38, 4))
    assert (device.l2_mib, device.bandwidth_tb_s) == pytest.approx((4, 5.3 / 8))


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
