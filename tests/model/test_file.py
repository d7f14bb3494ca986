import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from predictor import Gemm, InputError, load_model, rank

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1.model"
FORMAT_4 = FORMAT_1.with_name("format-4.model")


def rewritten(model_file, path, header=(), **changes):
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
    assert "newer" in cli(ask, rewritten(model_file, path, {"format_version": 99}), status=2)
    assert "for the triton kernel, not iree" in cli(ask + " --kernel iree", model_file, status=2)
    assert "No such file" in cli(ask, tmp_path / "absent.model", status=2)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("forest_roots", 0, 10**9),
        ("forest_nodes", (0, 0), 99),
        ("forest_nodes", (0, 1), 0),
        ("forest_configs", (0, 0), 60_000),
        ("trees_roots", 0, -1),
        ("trees_nodes", (0, 0), 1000),
        ("trees_nodes", (1, 0), 0),
        ("trees_nodes", (2, -1), 1),
        ("trees_thinning", (), 10**6),
    ],
)
def test_an_index_that_points_outside_or_back_up_is_refused(model_file, tmp_path, name, place, value):
    array = np.load(model_file)[name]
    array[place] = value
    with pytest.raises(InputError, match="damaged"):
        load_model(rewritten(model_file, tmp_path / "a.model", **{name: array}))


@pytest.mark.parametrize(("part", "value"), [(0, 255), (1, 128), (2, 0), (3, 62), (3, 128 + 63)])
def test_so_it_is_in_format_1(tmp_path, part, value):
    splits = np.load(FORMAT_1)["splits"]
    splits[0, 0, part] = value
    with pytest.raises(InputError, match="damaged"):
        load_model(rewritten(FORMAT_1, tmp_path / "a.model", splits=splits))


def test_other_shapes_and_unknown_features_are_refused(model_file, tmp_path):
    features = [*load_model(model_file).header.features[:-1], "the phase of the moon"]
    for change in ({"trees_weights": np.zeros(3, np.float32)}, {"header": {"features": features}}):
        with pytest.raises(InputError, match="damaged"):
            load_model(rewritten(model_file, tmp_path / "a.model", **change))


def test_so_is_a_damaged_network(tmp_path):
    inputs = np.load(FORMAT_4)["network_inputs"]
    for change in ({"network_steps": np.zeros(3, np.float32)}, {"network_inputs": inputs + 1000}):
        with pytest.raises(InputError, match="damaged"):
            load_model(rewritten(FORMAT_4, tmp_path / "a.model", **change))


def test_a_stored_where_runs_no_code(model_file, tmp_path):
    where = f"open({str(tmp_path / 'made')!r}, 'w') == 1"
    with pytest.raises(InputError, match="damaged"):
        load_model(rewritten(model_file, tmp_path / "a.model", {"where": where}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("which", [FORMAT_1, FORMAT_4, None])
def test_a_model_ranks_alike_after_saving_or_pickling(which, model_file, tmp_path):
    model, problem = load_model(which or model_file), Gemm(70, 2048, 1024, trans_b=True)
    before = rank(problem, "h200", model=model, top=40)
    model.save(tmp_path / "again.model")
    for again in (tmp_path / "again.model", pickle.loads(pickle.dumps(model))):
        assert rank(problem, "h200", model=again, top=40) == before


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["trees_values", "network_first", "network_second_biases", "network_last"])
def test_a_weight_that_is_not_finite_is_refused(name, value, tmp_path):
    weights = np.load(FORMAT_4)[name]
    weights.flat[-1] = value
    with pytest.raises(InputError, match="damaged"):
        load_model(rewritten(FORMAT_4, tmp_path / "bad.model", **{name: weights}))
