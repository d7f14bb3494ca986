import numpy as np
import pytest

from predictor import Config, Conv2d, Gemm, InputError, get_device, predict


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("torch.bfloat16", "bf16"),
        ("FP16", "f16"),
        (" half ", "f16"),
        ("torch.float8_e4m3fn", "fp8_e4m3"),
        ("int8", "i8"),
    ],
)
def test_dtype_spellings(spelling, dtype):
    assert Gemm(1, 1, 1, dtype=spelling) == Gemm(np.int64(1), 1, 1, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gemm(0, 1, 1), "m must be from 1"),
        (lambda: Gemm(1, 2**31, 1), "2,147,483,647"),
        (lambda: Gemm(1, 1, 1.5), "k must be a whole number"),
        (lambda: Gemm(1, 1, 1, trans_b="false"), "True or False"),
        (lambda: Gemm(1, 1, 1, dtype="bf61"), "did you mean 'bf16'"),
        (lambda: Conv2d(in_h=4, in_w=4, in_channels=8, out_channels=8, filter_h=3, filter_w=3, dilation=2), "larger"),
        (lambda: Conv2d(in_h=4, in_w=4, in_channels=8, out_channels=8, filter_h=1, filter_w=1, groups=3), "divide"),
        (lambda: Config(64, 64, 0), "block_k"),
        (lambda: get_device("h10"), "did you mean 'h100'"),
        (lambda: get_device("NVIDIA H100 CNX"), "unknown device"),
    ],
)
def test_bad_values_name_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_implicit_gemm_of_the_resnet_stem():
    stem = Conv2d(
        batch=8, in_h=224, in_w=224, in_channels=3, out_channels=64, filter_h=7, filter_w=7, stride=2, pad_h=3, pad_w=3
    )
    assert stem.bmnk == (1, 8 * 112 * 112, 64, 147)


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("AMD Radeon RX 9070 XT", "rx9070xt"),
        ("AMD Radeon RX 9070", "rx9070"),
        ("gfx1201", "rx9070xt"),
        ("gfx942:sramecc+:xnack-", "mi300x"),
        ("sm_90a", "h100"),
    ],
)
def test_device_names(name, product):
    assert get_device(name).name == product


def test_a_device_file_borrows_the_model_of_its_arch(tmp_path):
    path = tmp_path / "h100-pcie.toml"
    path.write_text('arch = "sm_90"\nunits = 114\nl2_mib = 50\nbandwidth_tb_s = 2.0\ntflops = { f16 = 756 }\n')
    pick = predict(Gemm(512, 4096, 4096, trans_b=True), path)
    assert (pick.source, pick.device, pick.reason) == ("model", "h100-pcie", "the model was trained on h100, h200")
    path.write_text('arch = "sm_90"\nunit = 114\n')
    with pytest.raises(InputError, match="did you mean 'units'"):
        get_device(path)
