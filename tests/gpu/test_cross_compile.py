"""Triton as the oracle. It runs in other processes, since other tests put this one's Triton in its interpreter."""

import re

import pytest
from conftest import OLD_TRITON, installed, python

pytestmark = pytest.mark.slow


def test_a_sample_of_amd_compiles_bears_out_the_limits():
    out = python("benchmarks/limits.py", "amd", "3", "gfx942", "gfx950", "gfx1201", "gfx1250")
    assert len(re.findall(r"^gfx\w+ +3 +0 +\d +1 of 1 ", out, re.MULTILINE)) == 4


def test_a_sample_of_compiles_bears_out_the_tma_kernels_limits():
    assert len(re.findall(r"^sm_\d+ +4 +\d +0 +[01]$", python("benchmarks/limits.py", "tma", "4"), re.MULTILINE)) == 5


def test_the_table_of_registers_is_what_the_compiler_reports():
    assert "8 of 8 entries were right" in python("datasets/registers.py", "8", PYTHONPATH=installed(OLD_TRITON))


def test_the_compiler_takes_a_tile_just_where_the_limits_do():
    program = """if True:
        from predictor import Config, Gemm, InputError, check, get_device
        from predictor.gpu.kernels.cross_compile import usage
        for name, tile in ("gfx942", (1, 4, 8)), ("h100", (4, 8, 16)), ("h100", (16, 16, 8)):
            case = Gemm(64, 64, 64), Config(*tile), get_device(name)
            try:
                compiles = bool(usage(*case))
            except InputError:
                compiles = False
            print(compiles, all(one.passed for one in check(*case)))
    """
    assert python("-c", program).splitlines() == ["True True", "True True", "False False"]


def test_check_compile_for_hopper():
    line = "check --device h100 --block-m 128 --block-n 128 --block-k 64 --num-stages 3 --trans-b --compile"
    out = python("-m", "predictor", *line.split())
    assert "shared memory: needs 98,304 bytes" in out
    assert re.search(r"compiled: \d{3} registers, 0 spilled, 98,304 shared bytes", out)


@pytest.mark.parametrize("triton", ["3.9", "3.6"])
def test_a_sample_of_compiles_for_every_nvidia_arch_bears_out_the_limit(triton):
    out = python("benchmarks/limits.py", "classic", "4", PYTHONPATH=installed(OLD_TRITON) if triton == "3.6" else "")
    assert f"Triton {triton}" in out
    assert len(re.findall(r"^sm_\d+ +4 +\d +0 +0$", out, re.MULTILINE)) == 9


def test_a_sample_of_compiles_for_every_arch_bears_out_the_limit_on_registers():
    out = python("benchmarks/limits.py", "registers", "1")
    assert len(re.findall(r"^(gfx|sm_)\w+ +1 +1$", out, re.MULTILINE)) == 22
    assert "agree on 2 of 2" in out


def test_a_small_pick_on_amd_has_a_matrix_instruction():
    program = """if True:
        import re
        from predictor import Gemm, get_device, predict
        from predictor.gpu.kernels.cross_compile import compiled_for
        for arch in "gfx90a", "gfx950", "gfx1151", "gfx1250":
            problem = Gemm(1, 128, 4096, trans_b=True)
            kernel = compiled_for(problem, predict(problem, arch).config, get_device(arch), "triton", False)
            print(re.search("v_(mfma|wmma)", kernel.asm["amdgcn"])[1])
    """
    assert python("-c", program).split() == ["mfma", "mfma", "wmma", "wmma"]
