"""The command as a process among others: its exit status, its files, its signals and its stderr."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import psutil
import pytest
from conftest import DATA, ROOT, python

from predictor import InputError, load_dataset, load_model, progress
from predictor.data.storage import save_dataset

sys.path.append(str(ROOT / "tests" / "formats"))
import test_hipblaslt

CONV = DATA / "h100-conv2d-repeat.parquet"
EXPORT = f"export rocmlir --device mi300x --shapes {ROOT}/examples/shapes.csv --out {{}}"
PREDICTOR = [sys.executable, "-m", "predictor"]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_gate_fails_though_nobody_reads_it(unbuffered):
    command = [*PREDICTOR, "compare", "seeds", "iree-default", CONV]
    gate = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONUNBUFFERED": unbuffered})
    gate.stdout.close()
    assert gate.wait() == 1


def test_a_model_that_never_answered_passes_no_gate(cli, model_file):
    assert "answered none" in cli("compare seeds {} {}", model_file, CONV, status=2)
    assert "answered none" in cli("compare {} seeds {}", model_file, CONV, status=2)


@pytest.mark.parametrize(
    "command",
    [
        "train {} --out {}",
        "train data.csv --device {} --out {}",
        "train data.csv --base {} --out {}",
        "fit-seeds data.csv --start {} --out {}",
        "collect --shapes {} --out {}",
        "import rocmlir {} --device mi300x --out {}",
        "export c --device {} --out {}",
        "export iree --device mi300x --shapes shapes.csv --heuristic {} --out {}",
    ],
)
def test_out_is_never_an_input(cli, tmp_path, command):
    mine, link = tmp_path / "mine.toml", tmp_path / "link.toml"
    mine.write_text("precious")
    link.symlink_to(mine)
    assert "one of the inputs" in cli(command, mine, link, status=2)
    assert mine.read_text() == "precious"


def test_out_is_no_file_of_an_input_folder_and_no_input_is_a_report(cli, tmp_path, small_file):
    log = shutil.copy(small_file, tmp_path / "report.html")
    assert "one of the inputs" in cli("import iree-tuner {} --device mi300x --out {}", tmp_path, log, status=2)
    assert "one of the inputs" in cli("evaluate {} --out {}", log, tmp_path, status=2)


@pytest.mark.parametrize(
    "command",
    [
        "train absent.csv --out {}",
        "fit-seeds absent.csv --out {}",
        "import inductor-log absent.log --device h100 --out {}",
        "export c --device h100 --model absent.model --out {}",
        "export iree --device mi300x --shapes absent.csv --out {}",
        "export rocmlir --device mi300x --shapes absent.csv --out {}",
    ],
)
@pytest.mark.parametrize("theirs", [CONV, ROOT / "examples" / "shapes.csv"])
def test_out_is_not_another_file_of_the_users(cli, tmp_path, command, theirs):
    assert "--force" in cli(command, shutil.copy(theirs, out := tmp_path / "mine.toml"), status=2)
    assert out.read_bytes() == theirs.read_bytes()


def test_a_report_does_not_replace_another_programs_metrics(cli, tmp_path):
    (tmp_path / "metrics.json").write_text('{"loss": 0.3}')
    assert "--force" in cli("evaluate absent.csv --out {}", tmp_path, status=2)


@pytest.mark.parametrize("command", [EXPORT, EXPORT.replace("rocmlir", "iree")])
def test_an_export_replaces_itself_until_it_is_edited(cli, tmp_path, command):
    cli(command, out := tmp_path / "out")
    cli(command.replace("mi300x", "mi355x"), out)
    out.write_text(edited := out.read_text().replace("gfx950", "gfx951"))
    assert "--force" in cli(command, out, status=2)
    assert out.read_text() == edited
    cli(f"{command} --force", out)
    assert "gfx942" in out.read_text()


def test_an_import_replaces_only_its_own_reading_of_the_same_files(cli, tmp_path):
    line, log = "import inductor-log {} --device h100 --out {}", ROOT / "tests/data/inputs/inductor.log"
    for _ in range(2):
        cli(line, log, out := tmp_path / "log.parquet")
    assert "--force" in cli(line, shutil.copy(log, tmp_path), out, status=2)


def test_an_export_with_no_room_for_a_seal_loses_no_line(cli, tmp_path):
    (tmp_path / "a.dat").write_bytes(test_hipblaslt.library())
    line = "export hipblaslt --device gfx1201 --git-version a --library {} --shapes {} --out {}"
    for rows, status in (([8], 0), ([8], 0), ([8, 64], 0), ([64], 2)):
        (tmp_path / "s.csv").write_text("m,n,k,dtype,trans_b\n" + "".join(f"{m},64,64,f16,1\n" for m in rows))
        cli(line, tmp_path / "a.dat", tmp_path / "s.csv", tmp_path / "override.txt", status=status)


def test_out_is_checked_before_the_work(cli, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write" in cli("train absent.csv --out {}", tmp_path / "file" / "model", status=2)
    assert "cannot write" in cli("evaluate absent.csv --out /proc/report", status=2)


def test_out_keeps_its_mode_and_is_written_through(cli, tmp_path):
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(0o640)
    link.symlink_to(private)
    cli(EXPORT, link)
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o640)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        cli(EXPORT, pipe)
        assert reader.read() == private.read_text() != ""
    assert pipe.is_fifo()


def flips(path, places):
    """The file with one bit wrong at each place in turn."""
    content, random = path.read_bytes(), Random(0)
    for place in places:
        damaged = bytearray(content)
        damaged[place] ^= 1 << random.randrange(8)
        path.with_name("damaged").unlink(missing_ok=True)
        path.with_name("damaged").write_bytes(damaged)
        yield path.with_name("damaged")


def test_a_damaged_dataset_never_gives_other_numbers(small, tmp_path):
    save_dataset(small.subset(small.sweeps[:2]), path := tmp_path / "two.parquet")
    expected, label, opened = load_dataset(path), path.read_bytes().index(b"tile-predictor crc32"), 0
    for damaged in flips(path, [*range(0, path.stat().st_size, 7), *range(label - 12, label + 32)]):
        try:
            dataset = load_dataset(damaged)
        except InputError:
            continue
        opened += 1
        assert dataset.metadata == expected.metadata
        assert dataset.to_frame().equals(expected.to_frame())
    assert opened < 40  # only where the checksum itself was hit


def test_a_damaged_model_never_gives_other_numbers(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/stored/format-3.model", tmp_path))
    load_model(path).save(tmp_path / "whole")
    size = path.stat().st_size
    for damaged in flips(path, [*range(120), *range(size - 700, size, 2)]):
        try:
            load_model.__wrapped__(damaged).save(tmp_path / "again")
        except InputError:
            continue
        assert (tmp_path / "again").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_signal_leaves_no_child(tmp_path):
    (tmp_path / "many.csv").write_text("m,n,k\n" + "".join(f"{m},512,512\n" for m in range(1, 100_000)))
    command = [*PREDICTOR, "predict", "--device", "h100", "--shapes", tmp_path / "many.csv"]
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("on one core it starts no children")
    parent = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while not any("LokyProcess" in " ".join(child.cmdline()) for child in parent.children()):
        assert parent.poll() is None
        time.sleep(0.1)
    time.sleep(0.5)
    children = parent.children(recursive=True)
    parent.terminate()
    assert parent.wait(60) == 128 + signal.SIGTERM
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_log_gets_a_few_lines_and_a_terminal_a_bar(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "LOG_EVERY_S", 0)
    assert list(progress.with_progress(range(1000), "trees", 1000)) == list(range(1000))
    lines = "".join(f"trees: {done:,} of 1,000\n" for done in (250, 500, 750, 1000))
    assert "\rtrees:   0%" in stderr.getvalue() if is_terminal else stderr.getvalue() == lines


def test_a_missing_extra_gives_its_install_command():
    script = """
import sys
from predictor.cli import main
sys.modules |= dict.fromkeys(["torch", "triton", "distributed"])
sys.stderr = sys.stdout
main("collect --out never.parquet".split())
main("collect --out never.parquet --scheduler localhost".split())
main("devices auto".split())
main("check --device h100 --block-m 64 --block-n 64 --block-k 64 --compile".split())
try:
    from predictor.gpu import autotune
except ImportError as error:
    print(error)
"""
    commands = [line.rpartition(": ")[2] for line in python("-c", script).splitlines()]
    assert commands == [f"pip install 'tile-predictor[{extra}]'" for extra in ("gpu", "cluster", "gpu", "gpu", "gpu")]
