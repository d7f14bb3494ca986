import numpy as np
import pytest
from conftest import DATA, ROOT

from predictor import Gemm, predict
from predictor.data.coverage import coverage
from predictor.data.storage import load_dataset
from predictor.evaluation.pickers import by_model
from predictor.evaluation.scoring import average, score
from predictor.training.training import train

SHIPPED = ROOT / "models" / "sm_90" / "triton-gemm.model"


def efficiency(test, model):
    return average(test, score(test, list(map(by_model(test, model), test.sweeps))).first)


def linear_layers(path):
    """Problems of `x @ w.T` to train on, and others to test on."""
    dataset = load_dataset(path)
    linear = dataset.subset(
        s for s in dataset.sweeps if s.problem.signature == Gemm(16, 16, 16, trans_b=True).signature
    )
    return linear.split()


@pytest.mark.slow
def test_adapting_to_another_gpu_beats_both_the_base_and_a_new_model():
    whole, test = linear_layers(ROOT / "datasets" / "sm_80" / "ampere-like-gemm.parquet")
    training = whole.subset(whole.sweeps[:: len(whole.sweeps) // 25][:25])
    adapted = train(training, base=SHIPPED)
    assert efficiency(test, adapted) > max(efficiency(test, SHIPPED), efficiency(test, train(training)))
    for problem in (test.sweeps[0].problem, Gemm(512, 4096, 4096)):  # the second's layout is known from the base alone
        pick = predict(problem, test.sweeps[0].device, model=adapted)
        assert (pick.source, pick.reason) == ("model", None)


def test_adapting_to_another_kernel_takes_its_candidates_and_beats_a_new_model_of_a_sparse_table():
    """On full sweeps the two tie, and a CPU's rounding decides which leads. One sparse table is noisy too."""
    (whole, test), random, gains = linear_layers(DATA / "h100-tma-gemm.parquet"), np.random.default_rng(0), []
    for _ in range(8):
        few = (whole.sweeps[at] for at in random.permutation(len(whole.sweeps))[:25])
        training = whole.subset(s.only(np.sort(random.permutation(len(s.configs))[:12])) for s in few)
        adapted = train(training, base=SHIPPED)
        assert adapted.header.kernel == "triton-tma"
        assert set(adapted.configs) <= set(training.configs)
        gains.append(efficiency(test, adapted) - efficiency(test, train(training)))
    assert np.mean(gains) > 0


@pytest.mark.slow
def test_the_command_says_when_the_base_saw_the_layers(cli, small_file, tmp_path):
    out = cli("train {} --base shipped --quick --out {}", small_file, tmp_path / "a.model")
    assert "flatters both models" in out
    assert "the base, unadapted 0.9" in out
    conv = DATA / "h100-conv2d-repeat.parquet"
    assert "another op" in cli("train {} --base {} --out {}", conv, tmp_path / "a.model", tmp_path / "b", status=2)


def test_a_sparse_table_is_scored_among_what_it_has(cli, recorded, small, tmp_path):
    recorded.groupby(["m", "n", "k"]).sample(30, random_state=0).to_csv(path := tmp_path / "sparse.csv", index=False)
    assert coverage(load_dataset(path)) < 0.1 < 0.95 < coverage(small)
    out = cli("train {} --quick --out {}", path, tmp_path / "a.model")
    assert "among each problem's measured configs" in out
    assert "the problems have different candidates" in cli.stderr
    assert float(out.partition("model ")[2][:5]) == pytest.approx(0.96, abs=0.04)
