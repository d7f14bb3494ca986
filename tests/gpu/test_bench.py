"""What the collector takes for a failed config, and how many compilers it starts."""

import os

import gpu_support  # noqa: F401
import pytest
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError

from predictor.gpu.collect.bench import compiler_count
from predictor.gpu.refusals import is_the_configs_fault


def wrapping(cause):
    error = CompilationError("", None, str(cause))
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_a_failed_config"),
    [
        (OutOfResources(300_000, 232_448, "shared memory"), True),
        (PTXASError("ptxas fatal   : Insufficient registers"), True),
        (RuntimeError("PassManager::run failed"), True),
        (wrapping(AssertionError("K must be at least 16")), True),
        (PTXASError("`ptxas` failed with error code -9"), False),
        (RuntimeError("CUDA error: out of memory"), False),
        (wrapping(MemoryError()), False),
        (OSError(28, "No space left on device"), False),
    ],
)
def test_a_mishap_is_no_failed_config(error, is_a_failed_config):
    assert is_the_configs_fault(error) == is_a_failed_config


def test_the_hosts_cores_are_not_all_ours(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 224)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    assert compiler_count() == 1
