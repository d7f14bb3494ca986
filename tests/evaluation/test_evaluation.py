import json
from functools import partial

import numpy as np
import pytest
from conftest import CONFIG_COLUMNS, DATA
from matplotlib.figure import Figure

from predictor import Config, predict
from predictor.data.storage import load_dataset, save_dataset
from predictor.evaluation import pickers, plots
from predictor.evaluation.metrics import compute_metrics
from predictor.evaluation.pickers import Answer
from predictor.evaluation.scoring import average, score
from predictor.training.training import train


def test_the_figure_is_what_predict_gets_by_plain_arithmetic(small, recorded):
    (result,) = compute_metrics(small, partial(train, quick=True))["results"]
    training, test = small.split()
    model, ratios = train(training, quick=True), []
    for problem in (sweep.problem for sweep in test.sweeps):
        rows = recorded[(recorded.m == problem.m) & (recorded.n == problem.n) & (recorded.k == problem.k)]
        times = rows.set_index(CONFIG_COLUMNS).time_us
        pick = tuple(predict(problem, "h200", model=model).config.as_dict().values())
        ratios.append(times.min() / times.get(pick, times.max()))
    assert result["trained_on"] == 0
    assert result["pickers"]["model"]["mean"] == pytest.approx(np.exp(np.log(ratios).mean()), rel=1e-5)
    assert result["pickers"]["model"]["worst"] == pytest.approx(min(ratios), rel=1e-5)


def test_an_unmeasured_pick_is_the_slowest_unless_a_baseline_often_makes_them(small):
    answers = [Answer([Config(512, 128, 64, 8, 3)])] * len(small.sweeps)
    strict, lenient = score(small, answers), score(small, answers, baseline=True)
    assert strict.unmeasured.all()
    assert strict.first.tolist() == [np.nanmin(s.times_us) / np.nanmax(s.times_us) for s in small.sweeps]
    assert lenient.substituted
    assert average(small, lenient.first) > 2 * average(small, strict.first)


def test_a_layer_stays_on_one_side_across_devices():
    training, test = load_dataset(DATA / "h100-conv2d.parquet", DATA / "h200-conv2d.parquet").split()
    assert not {s.problem.layer for s in training.sweeps} & {s.problem.layer for s in test.sweeps}
    assert 0.15 < len(test.sweeps) / (len(test.sweeps) + len(training.sweeps)) < 0.25


@pytest.mark.slow
def test_conv_accuracy_with_peers_and_ceiling(cli, tmp_path):
    out = cli("evaluate {} --quick --out {}", DATA / "h100-conv2d.parquet", tmp_path)
    (result,) = json.loads((tmp_path / "metrics.json").read_text())["results"]
    assert result["pickers"]["model"]["mean"] > 0.97
    assert result["strongest_baseline"] == "nearest measured problem"
    assert result["pickers"]["Inductor's max-autotune list"]["mean"] == pytest.approx(0.76, abs=0.04)
    assert result["references"]["noise ceiling"]["mean"] == pytest.approx(0.997, abs=0.001)
    verdict, standing, *_, last = out.splitlines()
    assert verdict == "Should you switch to the model for h100 conv2d? Yes."
    assert f"reaches {result['pickers']['model']['mean']:.1%} of the best config's speed" in standing
    assert last.endswith(str(tmp_path / "report.html"))
    assert "timed in these kernels, not their own" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_fallback_reaches_three_quarters_on_h100_gemm():
    _, test = load_dataset(DATA / "h100-gemm.parquet").split()
    adapted, unchanged = (
        average(test, score(test, list(map(pickers.by_heuristic(test, name), test.sweeps))).first)
        for name in ("seeds", "iree-default")
    )
    assert adapted > 0.75 > 0.55 > unchanged


def test_scoring_a_model_on_its_own_data_says_so(cli, small_file, model_file, tmp_path):
    assert "trained on 120 of these 120" in cli("evaluate {} --model {} --out {}", small_file, model_file, tmp_path)


def test_one_layer_gives_no_interval_and_no_verdict(cli, small, tmp_path):
    """Its problems are alike, so they say nothing of another layer."""
    training, test = small.split()
    one_layer = [sweep for sweep in test.sweeps if sweep.problem.layer == test.sweeps[0].problem.layer]
    save_dataset(small.subset(training.sweeps + one_layer), tmp_path / "all.parquet")
    save_dataset(small.subset(one_layer), tmp_path / "one.parquet")
    evaluated = cli("evaluate {} --quick --out {}", tmp_path / "all.parquet", tmp_path)
    assert evaluated.splitlines()[0].endswith("Cannot tell.")
    (result,) = json.loads((tmp_path / "metrics.json").read_text())["results"]
    plots.means(axes := Figure().subplots(), result)
    assert axes.patches and not axes.lines  # bars, and no interval on them
    for out in (evaluated, cli("compare iree-default seeds {} --threshold 5000", tmp_path / "one.parquet")):
        assert "no interval" in out
        assert "95%" not in out
