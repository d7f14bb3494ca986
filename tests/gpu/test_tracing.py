"""In other processes, since these tests need a Triton that is not in its interpreter."""

import pytest
from conftest import OLD_TRITON, installed, passed_in_another_process


@pytest.mark.slow
def test_under_torch_compile():
    assert passed_in_another_process("tests/gpu/traced_cases.py") >= 19


@pytest.mark.parametrize("folders", [(), pytest.param([OLD_TRITON], marks=pytest.mark.slow)], ids=["newest", "oldest"])
def test_kernels_that_are_read_from_their_ir(folders):
    files = "tests/gpu/ir_cases.py", "tests/gpu/switch_cases.py"
    assert passed_in_another_process(*files, may_skip=False, PYTHONPATH=installed(*folders)) >= 40


@pytest.mark.slow
def test_like_the_oldest_triton():
    files = "tests/gpu/test_like_triton.py", "tests/gpu/test_as_gemm.py"
    assert passed_in_another_process(*files, PYTHONPATH=installed(OLD_TRITON)) >= 22
