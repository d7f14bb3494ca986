"""In other processes, since these tests need a Triton that is not in its interpreter."""

import re

import pytest
from conftest import OLD_TRITON, python
from test_cross_compile import pytestmark  # noqa: F401


def test_under_torch_compile():
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", "tests/gpu/traced_cases.py"))


@pytest.mark.parametrize("variables", [{}, {"PYTHONPATH": str(OLD_TRITON)}], ids=["newest", "oldest"])
def test_kernels_that_are_read_from_their_ir(variables):
    printed = python("-m", "pytest", "-q", "tests/gpu/ir_cases.py", "tests/gpu/switch_cases.py", **variables)
    assert re.search(r"^\d+ passed(, \d+ warnings?)? in", printed, re.MULTILINE), printed


@pytest.mark.skipif(not OLD_TRITON.is_dir(), reason="needs Triton 3.6, which `make test` installs")
def test_like_the_oldest_triton():
    files = "tests/gpu/test_like_triton.py", "tests/gpu/test_as_gemm.py"
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", *files, PYTHONPATH=str(OLD_TRITON)))
