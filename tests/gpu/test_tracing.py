"""In other processes, since these tests need a Triton that is not in its interpreter."""

import pytest
from conftest import OLD_TRITON, installed, passed_in_another_process

READ_FROM_IR = "tests/gpu/ir_cases.py", "tests/gpu/switch_cases.py"


@pytest.mark.slow
def test_under_torch_compile():
    assert passed_in_another_process("tests/gpu/traced_cases.py") >= 19


def test_kernels_that_are_read_from_their_ir():
    assert passed_in_another_process(*READ_FROM_IR) >= 40


@pytest.mark.slow
def test_the_same_with_the_oldest_triton():
    assert passed_in_another_process(*READ_FROM_IR, PYTHONPATH=installed(OLD_TRITON)) >= 40


@pytest.mark.slow
def test_like_the_oldest_triton():
    files = "tests/gpu/test_like_triton.py", "tests/gpu/test_as_gemm.py"
    assert passed_in_another_process(*files, PYTHONPATH=installed(OLD_TRITON)) >= 22
