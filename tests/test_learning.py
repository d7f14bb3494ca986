import json

import numpy as np
import pytest

from predictor import Gemm, InputError, load_model, predict, rank
from predictor.learning.boosting import Recipe, bin_edges, fit_booster, read_trees, to_bins
from predictor.learning.training import train
from predictor.trees import LEAF, score


@pytest.mark.parametrize(("trees", "leaves"), [(70, 63), (6, 128), (3, 2)])
def test_our_evaluator_gives_lightgbms_output(recorded, trees, leaves):
    rows = recorded.iloc[:20_001]
    columns = rows[["m", "n", "k", "block_m", "block_n", "block_k", "num_stages"]].to_numpy(np.float32).T
    columns = np.ascontiguousarray(np.vstack([columns, columns[0] * columns[1] / columns[3] / columns[4] / columns[5]]))
    edges, target = (
        bin_edges(columns),
        (rows.groupby(["m", "n", "k"]).time_us.transform("min") / rows.time_us).to_numpy(),
    )
    bins, recipe = np.column_stack(list(map(np.searchsorted, edges, columns))), Recipe(trees=trees, leaves=leaves)
    booster = fit_booster(bins, target, np.array([len(rows)]), False, recipe, 0, False)
    _, splits, values = read_trees(booster, edges, leaves)
    ours = score(splits, values, to_bins(edges, columns))
    assert ours.std() > 0.01
    np.testing.assert_allclose(ours, booster.predict(bins), atol=1e-5)


def test_training_is_repeatable_and_depends_on_the_seed(small, small_model):
    assert np.array_equal(train(small, quick=True).trees.values, small_model.trees.values)
    assert not np.array_equal(train(small, quick=True, seed=1).trees.values, small_model.trees.values)


def test_a_saved_model_ranks_as_before(small, small_model, model_file):
    for sweep in small.sweeps[:20]:
        assert rank(sweep.case.problem, "h200", model=model_file) == rank(sweep.case.problem, "h200", model=small_model)


def test_a_model_of_another_arch_does_not_answer(model_file):
    pick = predict(Gemm(64, 4096, 4096, trans_b=True), "a100", model=model_file)
    assert (pick.source, pick.reason) == ("heuristic", "the model is for sm_90, not sm_80")


def _rewritten(model_file, path, header=(), **changes):
    arrays = dict(np.load(model_file)) | changes
    stored = json.loads(arrays["header"].tobytes()) | dict(header)
    with open(path, "wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(stored).encode(), np.uint8)})
    return path


def test_bad_model_files(cli, model_file, tmp_path):
    ask, path = "predict --device h200 --m 8 --n 64 --k 64 --model {}", tmp_path / "bad.model"
    for content in (b"", b"m,n,k\n", model_file.read_bytes()[:-100], model_file.read_bytes()[:2000]):
        path.write_bytes(content)
        assert "truncated" in cli(ask, path, status=2)
    assert "newer" in cli(ask, _rewritten(model_file, path, {"format_version": 99}), status=2)
    assert "for the triton kernel, not iree" in cli(ask + " --kernel iree", model_file, status=2)
    assert "No such file" in cli(ask, tmp_path / "absent.model", status=2)
    with pytest.raises(InputError, match="damaged"):
        load_model(_rewritten(model_file, path, roots=np.array([10**9], np.int32)))


@pytest.mark.parametrize(("part", "value"), [(0, 255), (1, 128), (2, 0), (3, 62), (3, LEAF + 63)])
def test_a_split_that_points_outside_its_tree_or_back_up_is_refused(model_file, tmp_path, part, value):
    splits = load_model(model_file).trees.splits.copy()
    splits[0, 0, part] = value
    with pytest.raises(InputError, match="damaged"):
        load_model(_rewritten(model_file, tmp_path / "a.model", splits=splits))


def test_a_network_that_reads_what_is_not_there_is_refused(model_file, tmp_path):
    model = load_model(model_file)
    inputs, its_own_output = model.network.inputs, model.header.features.index("correction")
    for change in ({"inputs": inputs + 1000}, {"inputs": inputs * 0 + its_own_output}, {"steps": np.zeros(3)}):
        with pytest.raises(InputError, match="damaged"):
            load_model(_rewritten(model_file, tmp_path / "a.model", **change))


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
