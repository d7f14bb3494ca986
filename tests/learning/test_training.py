import numpy as np
import pytest

from predictor import load_model, rank
from predictor.data.labels import TIMINGS
from predictor.learning import training
from predictor.learning.boosting import Boosting, Lesson, fit_booster, read_trees
from predictor.learning.training import train
from predictor.model.compiled import compiled


@pytest.mark.parametrize(("trees", "leaves"), [(70, 63), (6, 300), (3, 2)])
def test_our_trees_give_lightgbms_output(recorded, trees, leaves):
    rows = recorded.iloc[:20_001]
    columns = rows[["m", "n", "k", "block_m", "block_n", "block_k", "num_stages"]].to_numpy(np.float32).T
    columns = np.ascontiguousarray(np.vstack([columns, columns[0] * columns[1] / columns[3] / columns[4] / 7]))
    efficiency = (rows.groupby(["m", "n", "k"]).time_us.transform("min") / rows.time_us).to_numpy()
    lesson = Lesson(columns, np.zeros(len(rows)), efficiency)
    booster = fit_booster([lesson], TIMINGS, Boosting(trees, leaves, 0.1, 10), 0, False)
    ours = read_trees(booster)
    assert ours(columns).std() > 0.005
    np.testing.assert_allclose(ours(columns), booster.predict(columns.T), atol=1e-5)
    np.testing.assert_array_equal(compiled(ours)(columns), ours(columns))


def test_the_trees_learn_from_a_network_that_never_saw_the_layer(small, monkeypatch):
    fitted_on, taught, fit_network, lessons = {}, [], training.fit_network, training._lessons

    def noting_fit(examples, sweeps, *rest):
        network = fit_network(examples, sweeps, *rest)
        fitted_on[id(network)] = set(examples.dataset.groups[sweeps])
        return network

    def noting_lessons(examples, sweeps, *rest):
        assert not fitted_on[id(rest[-1])] & set(examples.dataset.groups[sweeps])
        taught.extend(sweeps)
        return lessons(examples, sweeps, *rest)

    monkeypatch.setattr(training, "fit_network", noting_fit)
    monkeypatch.setattr(training, "_lessons", noting_lessons)
    train(small.subset(small.sweeps[:20]), quick=True)
    assert sorted(taught) == list(range(20))


def test_training_is_repeatable_and_depends_on_the_seed(small, small_model):
    assert np.array_equal(train(small, quick=True).trees.values, small_model.trees.values)
    assert not np.array_equal(train(small, quick=True, seed=1).trees.values, small_model.trees.values)


def test_a_saved_model_ranks_as_before(small, small_model, model_file):
    for sweep in small.sweeps[:20]:
        assert rank(sweep.problem, "h200", model=model_file) == rank(sweep.problem, "h200", model=small_model)


def test_train_ends_with_held_out_figures(cli, small_file, tmp_path):
    out = cli("train {} --quick --out {}", small_file, tmp_path / "new" / "a.model")
    figures = dict(part.rsplit(" ", 1) for part in out.strip().split(": ")[1].split(", "))
    assert float(figures["model"]) > 0.93 > float(figures["seed heuristic"])
    assert load_model(tmp_path / "new" / "a.model").header.provenance["problems"] == 120


def test_winners_that_break_a_limit_are_reported(cli, recorded, tmp_path):
    rows = recorded[(recorded.block_k == 16) & (recorded.num_stages == 2)]
    rows.assign(block_m=rows.block_m * 3).to_csv(tmp_path / "odd.csv")
    cli("train {} --quick --out {}", tmp_path / "odd.csv", tmp_path / "a.model")
    assert "winners break the limit on tile shape" in cli.stderr


def test_too_few_problems_leave_no_file(cli, recorded, tmp_path):
    recorded.head(2000).to_csv(tmp_path / "few.csv")
    assert "too few problems" in cli("train {} --out {}", tmp_path / "few.csv", tmp_path / "a.model", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["few.csv"]
