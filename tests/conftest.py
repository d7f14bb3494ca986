import os
import re
import subprocess
import sys
from pathlib import Path
from uuid import uuid4
from zlib import crc32

import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

from predictor.cli import main
from predictor.data.storage import load_dataset
from predictor.training.training import train

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
DATA = ROOT / "datasets" / "sm_90"
OLD_TRITON, OLD_TORCH = ROOT / ".venv" / "triton-3.6", ROOT / ".venv" / "torch-2.11"
ENGINES = ROOT / ".venv" / "engines"
SHARED = Path(os.environ.get("TILE_PREDICTOR_AMD_DATA", ROOT.parent / "shared" / "amd-data"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs AMD's tuning files: set TILE_PREDICTOR_AMD_DATA")
CONFIG_COLUMNS = ["block_m", "block_n", "block_k", "num_warps", "num_stages", "split_k"]


def python(*arguments, **variables):
    """Run another interpreter, whose Triton compiles, and return what it printed."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def save_some_launches(path, out, one_in):
    """Of a dataset of any Triton kernel, whose second sweep gives the same ones."""
    table = pq.read_table(path)
    out.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.filter([crc32(launch.encode()) % one_in == 0 for launch in table["launch"].to_pylist()]), out)
    return out


def installed(*folders):
    """As a PYTHONPATH. Python passes over a missing folder, so a test would run on the wrong version unseen."""
    assert all(folder.is_dir() for folder in folders), "run this through `make test-all`, which installs what it needs"
    return os.pathsep.join(map(str, folders))


def passed_in_another_process(*arguments, may_skip=True, **variables):
    """How many tests passed there. A failure raises, and one that is skipped does not count."""
    printed = python("-m", "pytest", "-q", *arguments, **variables)
    assert may_skip or re.search(r"^\d+ passed(, \d+ warnings?)? in", printed, re.MULTILINE), printed
    return int(re.search(r"(\d+) passed", printed)[1])


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """Where autotuned kernels remember their picks. No test may touch the user's own."""
    folder = tmp_path_factory.getbasetemp() / f"store-{uuid4()}"
    monkeypatch.setenv("TILE_PREDICTOR_STORE", str(folder))
    return folder


@pytest.fixture(scope="session")
def recorded():
    """Real H200 timings: 120 aligned bf16 `x @ w.T` problems."""
    rows = pd.read_parquet(DATA / "h200-gemm.parquet")
    rows = rows[(rows.dtype == "bf16") & rows.trans_b & (rows.n % 16 == 0) & (rows.k % 16 == 0) & (rows.batch == 1)]
    return rows[rows.groupby(["m", "n", "k"], sort=False).ngroup() < 120].reset_index(drop=True)


@pytest.fixture(scope="session")
def small_file(recorded, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "small.parquet"
    recorded.to_parquet(path)
    return path


@pytest.fixture(scope="session")
def small(small_file):
    return load_dataset(small_file)


@pytest.fixture(scope="session")
def small_model(small):
    return train(small, quick=True)


@pytest.fixture(scope="session")
def model_file(small_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.model"
    small_model.save(path)
    return path


@pytest.fixture
def cli(capsys):
    """Run a command line; `{}` stands for each further argument. Returns stdout, or stderr for bad input."""

    def run(line, *values, status=0):
        values = iter(values)
        capsys.readouterr()
        code = main([str(next(values)) if word == "{}" else word for word in line.split()])
        out, run.stderr = capsys.readouterr()
        assert code == status, run.stderr
        if status == 2:
            assert not out
            assert len(run.stderr.splitlines()) == 1, run.stderr
            return run.stderr
        return out

    return run
