"""In other processes, since these tests need a Triton that is not in its interpreter."""

import re

import pytest
from conftest import OLD_TRITON, python
from test_cross_compile import pytestmark  # noqa: F401


def test_under_torch_compile():
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", "tests/gpu/traced_cases.py"))


@pytest.mark.skipif(not OLD_TRITON.is_dir(), reason="needs Triton 3.6, which `make test` installs")
def test_like_the_oldest_triton():
    files = "tests/gpu/test_like_triton.py", "tests/gpu/test_reading.py"
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", *files, PYTHONPATH=str(OLD_TRITON)))
