"""Every command of the manual as it is written there, held to the output that it shows. Also the benchmarks."""

import doctest
import re

import pytest
from clone import run_in, write_clone
from conftest import ROOT
from filelock import FileLock

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
NEED_ALL_DATA = ("docs/amd.md", "docs/devices.md")
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# `make test` is what runs this.
PREAMBLE = 'set -uo pipefail; make() { [ "$1" = test ] || command make -s -o .venv/.installed BIN=bin "$@"; }'
BENCHMARKS = {  # each with a pattern of what it must print
    "accuracy.py picks triton": r"triton: h100 gemm.*model +\d+ +0\.\d+.*triton: h200 conv2d",
    "accuracy.py budget": r"no limit: 0\.\d+.*C header of \d+ KB, conv2d: 0\.\d+",
    "accuracy.py table": r"known by its names: 0\.\d+.*no tile named: 0\.\d+",
    "other_gpus.py curves": r"another GPU;.*another kernel: triton-tma;.*adapted.*12 +0\.\d+",
    "any_kernel_replay.py out/held-out": r"by default.*all libraries +\d+",
    "speed.py predict": r"predict, GEMM: median \d+.*shapes from a file.*a later one, to its answer: \d",
    "speed.py train": r"rows: +\d+ s.*busy processes \d+ s",
    "aiter_winners.py $AITER_PATH": r"gfx942: 22 winners.*a model of the winners +\d+",
}


def commands(page):
    """Each with the output that the page shows for it, if any. Those in a table's cell or an `sh` block show none."""
    pattern = r"```console\n(.*?)\n```|```sh\n(.*?)\n```|\| `(predictor [^`]*)` \|"
    for session, block, cell in re.findall(pattern, (ROOT / page).read_text(), re.DOTALL):
        yield from re.findall(r"^\$ ((?:.*\\\n)*.*)((?:\n(?!\$ ).*)*)", session, re.MULTILINE)
        yield from ((line, None) for line in (block or cell).splitlines())


def matches(shown, printed):
    return doctest.OutputChecker().check_output(shown.strip(), printed.strip(), LOOSELY)


def without_figures(text):
    return re.sub(r"\d+(?:[.,]\d+)*", "0", text)


@pytest.fixture(scope="module")
def small_clone(tmp_path_factory, recorded):
    return write_clone(tmp_path_factory.mktemp("clone"), "h200-gemm", recorded)


@pytest.fixture(scope="module")
def whole_clone(tmp_path_factory, worker_id, recorded):
    """It is slow to make, so the workers of one run share it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "whole-clone"
    with FileLock(folder.with_suffix(".lock")):
        return folder if folder.exists() else write_clone(folder, "[ah]*", recorded)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page in NEED_ALL_DATA)) for page in PAGES if any(commands(page))],
)
def test_the_commands_of_a_page_print_what_it_shows(page, request, tmp_path):
    clone = request.getfixturevalue("whole_clone" if page in NEED_ALL_DATA else "small_clone")
    script = "\n".join([PREAMBLE, *(f'{line}\necho "[status $?]"' for line, _ in commands(page))])
    results = re.findall(r"(.*?)\[status (\d+)\]\n", run_in(clone, tmp_path / "clone", script), re.DOTALL)
    has_trained = False
    for (line, shown), (printed, status) in zip(commands(page), results, strict=True):
        is_refused = bool(re.search("^(FAIL|REJECTED)", shown or "", re.MULTILINE))
        assert int(status) == is_refused, f"{line}\n{printed}"
        has_trained |= " train " in line  # and another CPU trains other trees
        if shown is not None:
            pair = map(without_figures if has_trained else str, (shown, printed))
            assert matches(*pair), f"{line}\n{printed}"
        elif line.startswith("make demo"):
            assert matches("... Should you switch to the model for h200 gemm? ... out/demo/report.html", printed)


@pytest.mark.parametrize("page", [page for page in PAGES if "```pycon" in (ROOT / page).read_text()])
def test_the_python_of_a_page_prints_what_it_shows(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, tried = doctest.testfile(page, module_relative=False, optionflags=LOOSELY)
    assert tried and not failed


@pytest.mark.slow
@pytest.mark.parametrize("command", BENCHMARKS)
def test_a_benchmark_runs(command, whole_clone, tmp_path):
    printed = run_in(whole_clone, tmp_path / "clone", f"benchmark benchmarks/{command}")
    assert re.search(BENCHMARKS[command], printed, re.DOTALL), printed


def test_each_benchmark_is_the_method_of_a_claim():
    named = re.findall(r"benchmarks/(\w+\.py)", "".join((ROOT / page).read_text() for page in PAGES))
    assert set(named) == {path.name for path in ROOT.glob("benchmarks/*.py")}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "datasets/README.md", "models/README.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
