"""The backend without a GPU, in other processes, on the oldest and the newest PyTorch that we test.

The cases need processes of their own, since `no_gpu` changes PyTorch for good.
"""

import re
from pathlib import Path

import pytest
from conftest import OLD_TORCH, OLD_TRITON, python

CASES = sorted(map(str, Path(__file__).parent.glob("cases_*.py")))


def test_with_the_installed_pytorch():
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", *CASES, CUDA_VISIBLE_DEVICES=""))


@pytest.mark.skipif(not OLD_TORCH.is_dir(), reason="needs PyTorch 2.11, which `make test` installs")
def test_with_the_oldest_pytorch():
    """Its templates also run in Triton's interpreter, which those of 2.13 do not."""
    variables = {"PYTHONPATH": str(OLD_TORCH), "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", *CASES, **variables))


@pytest.mark.skipif(not OLD_TORCH.is_dir(), reason="needs PyTorch 2.11, which `make test` installs")
def test_the_collector_with_the_compilers_of_the_bundled_timings():
    variables = {"PYTHONPATH": f"{OLD_TORCH}:{OLD_TRITON}", "CUDA_VISIBLE_DEVICES": ""}
    assert re.search(r"\d+ passed", python("-m", "pytest", "-q", *CASES, "-k", "compile_as", **variables))
