import numpy as np
from conftest import DATA

from predictor import predict
from predictor.data.storage import load_dataset
from predictor.evaluation.pickers import by_model
from predictor.evaluation.scoring import average, score
from predictor.learning.training import train


def test_adapting_to_h200_beats_the_h100_model(small):
    on_h100 = load_dataset(DATA / "h100-gemm-repeat.parquet")
    base, (training, test) = train(on_h100.split()[0], quick=True), small.split()
    adapted = train(training, base=base)
    old, new = (average(test, score(test, list(map(by_model(test, m), test.sweeps))).first) for m in (base, adapted))
    assert new > old
    assert np.array_equal(adapted.trees.values[: len(base.trees.values)], base.trees.values)
    assert predict(test.sweeps[0].problem, "h200", model=adapted).reason is None


def test_the_command_says_when_the_base_saw_the_layers(cli, small_file, tmp_path):
    out = cli("train {} --base shipped --out {}", small_file, tmp_path / "a.model")
    assert "flatters both models" in out
    assert "the base, unadapted 0.9" in out
    conv = DATA / "h100-conv2d-repeat.parquet"
    assert "another kernel, op" in cli(
        "train {} --base {} --out {}", conv, tmp_path / "a.model", tmp_path / "b", status=2
    )
