import numpy as np
import pytest

from predictor import load_model, rank
from predictor.data.labels import TIMINGS
from predictor.model.compiled import tree_loop
from predictor.model.file import scorer_of
from predictor.training import boosting, training
from predictor.training.training import train


@pytest.mark.parametrize(("trees", "leaves"), [(70, 63), (6, 300), (3, 2)])
def test_our_trees_give_lightgbms_output(recorded, trees, leaves):
    table = recorded.iloc[:20_001]
    sizes = table[["m", "n", "k", "block_m", "block_n", "block_k", "num_stages"]].to_numpy(np.float32).T
    columns = np.vstack([sizes, sizes[0] * sizes[1] / sizes[3] / sizes[4] / 7]).copy()
    problems, zeros = table.groupby(["m", "n", "k"], sort=False), np.zeros(len(table))
    efficiency = (problems.time_us.transform("min") / table.time_us).fillna(0).to_numpy()
    rows = boosting.Rows(columns.T, zeros, zeros, efficiency, zeros + 1, zeros > 0, problems.ngroup().to_numpy())
    booster = boosting._fit(rows, TIMINGS, boosting.Boosting(trees, 0, leaves, 0.1), trees, 0, lambda: None)
    ours = boosting._read(booster, np.zeros(len(columns), np.float32), thins=True)
    scores = ours(columns, len(table))
    assert scores.std() > 0.005
    np.testing.assert_allclose(scores, booster.predict(columns.T), atol=1e-3)  # a leaf is rounded to 11 bits
    np.testing.assert_array_equal(tree_loop(ours)(columns, len(table)), scores)


def test_the_trees_learn_from_a_forest_that_never_saw_the_layer(small, monkeypatch):
    grown_on, taught, grow_forest, by_votes = {}, [], training.grow_forest, training.by_votes

    def noting_growth(shapes, *rest):
        forest = grow_forest(shapes, *rest)
        grown_on[id(forest)] = {shape.tobytes() for shape in shapes}
        return forest

    def noting_votes(scorer, forests, shapes, dataset):
        taught.extend(shape.tobytes() in grown_on[id(forest)] for forest, shape in zip(forests, shapes))
        return by_votes(scorer, forests, shapes, dataset)

    monkeypatch.setattr(training, "forest_loop", lambda forest: forest)
    monkeypatch.setattr(training, "grow_forest", noting_growth)
    monkeypatch.setattr(training, "by_votes", noting_votes)
    train(small.subset(small.sweeps[:20]), quick=True)
    assert taught == [False] * 20


def test_the_trees_halve_the_estimates_error_on_unseen_problems(small):
    seen, unseen = small.split()
    model, before, after = train(seen, quick=True), [], []
    assert model.network is None
    for sweep in unseen.sweeps:
        scorer = scorer_of(model)
        numbers, own = (
            scorer.numbers(sweep.problem, sweep.device),
            scorer.own_candidates(sweep.problem.signature, sweep.device),
        )
        rows = scorer.shortlist(numbers, own, own.rows)
        wanted = np.log([unseen.labels.score(unseen, sweep, own.configs[row]) for row in rows])
        features = scorer.features(numbers, own, rows)
        before.append(np.nanstd(-features[model.header.features.index("log_estimated_time")] - wanted))
        after.append(np.nanstd(scorer.scores(features) - wanted))
    assert np.mean(after) < np.mean(before) / 2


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
    rows.assign(block_m=rows.block_m.where(rows.block_m < 64, rows.block_m * 3)).to_csv(tmp_path / "odd.csv")
    cli("train {} --quick --out {}", tmp_path / "odd.csv", tmp_path / "a.model")
    assert "winners break the limit on tile shape" in cli.stderr


def test_too_few_problems_leave_no_file(cli, recorded, tmp_path):
    recorded.head(2000).to_csv(tmp_path / "few.csv")
    assert "too few problems" in cli("train {} --out {}", tmp_path / "few.csv", tmp_path / "a.model", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["few.csv"]
