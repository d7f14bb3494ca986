"""`predictor run`, with real child processes."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

CHILD = "import sys, triton; print(triton.runtime.Autotuner.run.__module__, 'torch' in sys.modules)"
PARENT = f"""
import subprocess, sys, sitecustomize
print(sitecustomize.whose, "triton" in sys.modules, sys.argv[1:], flush=True)
subprocess.run([sys.executable, "-c", {CHILD!r}])
sys.exit(7)
"""


def test_children_are_taken_over_and_all_else_is_as_without_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("whose = 'theirs'")
    command = [sys.executable, "-m", "predictor", "run", "--", sys.executable, "-c", PARENT, "--top-k", "--", "a b"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    lines = ["theirs False ['--top-k', '--', 'a b']", "predictor.gpu.autotuning.switch False"]
    assert (done.returncode, done.stdout.splitlines(), done.stderr) == (7, lines, "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "name a command"),
        ("run -- no-such-program", "cannot run no-such-program"),
        ("run --top-k 0 -- true", "--top-k"),
    ],
)
def test_bad_input(cli, line, message):
    assert message in cli(line, status=2)
