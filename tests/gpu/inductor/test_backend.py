"""The backend without a GPU, in other processes, on the oldest and the newest PyTorch that we test.

The cases need processes of their own, since `no_gpu` changes PyTorch for good.
"""

from pathlib import Path

import pytest
from conftest import OLD_TORCH, OLD_TRITON, installed, passed_in_another_process

CASES = sorted(map(str, Path(__file__).parent.glob("cases_*.py")))
pytestmark = pytest.mark.slow


def test_with_the_installed_pytorch():
    assert passed_in_another_process(*CASES, CUDA_VISIBLE_DEVICES="") >= 138


def test_with_the_oldest_pytorch():
    """Its templates also run in Triton's interpreter, which those of 2.13 do not."""
    variables = {"PYTHONPATH": installed(OLD_TORCH), "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert passed_in_another_process(*CASES, **variables) >= 140


def test_the_collector_with_the_compilers_of_the_bundled_timings():
    variables = {"PYTHONPATH": installed(OLD_TORCH, OLD_TRITON), "CUDA_VISIBLE_DEVICES": ""}
    assert passed_in_another_process(*CASES, "-k", "compile_as or ptxas", **variables) >= 13
