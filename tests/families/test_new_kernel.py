"""A new kernel is one file and one line: docs/architecture.md shows that file, and this runs it."""

import re

from conftest import ROOT

from predictor import Config, check, load_dataset, predict, train
from predictor.family import BUILT_IN


def test_the_documented_kernel_predicts_trains_and_is_checked(recorded, tmp_path, monkeypatch):
    source = re.search(r"## A new kernel.*?```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1]
    module = {"__name__": "predictor.families.square", "__package__": "predictor.families"}
    exec(source, module)
    monkeypatch.setitem(BUILT_IN, "square", module["Square"]())

    # Our own kernel's timings, where its tiles are square, are real timings of such a kernel.
    recorded[(recorded.block_m == recorded.block_n) & (recorded.split_k == 1)].to_parquet(tmp_path / "square.parquet")
    training, test = load_dataset(tmp_path / "square.parquet", kernel="square").split()
    problem, model = test.sweeps[0].problem, train(training, quick=True)
    assert predict(problem, "h200", kernel="square").config == Config(64, 64, 64, 4, 3)
    assert [one.name for one in check(problem, Config(64, 32, 64), "h200", kernel="square") if not one.passed] == [
        "tile shape"
    ]
    assert "log_store_time" in model.header.features
    picks = [predict(sweep.problem, "h200", model=model).config for sweep in test.sweeps]
    assert sum(test.labels.score(test, sweep, pick) for sweep, pick in zip(test.sweeps, picks)) > 0.93 * len(picks)
