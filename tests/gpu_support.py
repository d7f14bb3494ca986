"""Import before Triton: without a GPU its kernels run in the interpreter."""

import os

import pytest

torch = pytest.importorskip("torch")
PLACE = "cuda" if torch.cuda.is_available() else "cpu"
if PLACE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")


def needs_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(PLACE == "cpu", reason="needs a GPU")(test))


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(PLACE, dtype)


def assert_close(actual, expected, tolerance=0.004):
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()
