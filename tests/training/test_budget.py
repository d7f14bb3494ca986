import numpy as np
import pytest
from scipy import sparse

from predictor import Gemm, load_model, predict, rank
from predictor.training.budget import greedy_order


def test_the_second_choice_covers_what_the_first_does_not():
    targets = sparse.csr_array([[1.0, 0.9, 0.1], [0.9, 0.9, 0.1], [0.3, 0.3, 1.0]])
    assert greedy_order(targets, np.arange(3), np.zeros(3, bool), 2) == [0, 2, 1]
    assert greedy_order(targets, np.arange(3), np.array([True, False, False]), 1) == [1, 0, 2]


@pytest.mark.parametrize("split_k", [True, False])
@pytest.mark.parametrize("budget", [1, 8, 40])
def test_a_shipped_model_keeps_to_a_budget(small, budget, split_k):
    problems = [sweep.problem for sweep in small.sweeps]
    picks = [pick for p in problems for pick in rank(p, "h100", top=99, max_configs=budget, split_k=split_k)]
    assert {pick.source for pick in picks} == {"model"}
    assert len({pick.config for pick in picks}) == budget


def test_train_max_configs(cli, small, small_file, tmp_path):
    cli("train {} --quick --max-configs 6 --out {}", small_file, tmp_path / "six.model")
    assert len(load_model(tmp_path / "six.model").configs) == 6
    picks = [small.index[predict(s.problem, "h200", model=tmp_path / "six.model").config] for s in small.sweeps]
    assert np.mean([sweep.efficiency_of(pick) for sweep, pick in zip(small.sweeps, picks)]) > 0.88


def test_explain(cli):
    out = cli("predict --device h100 --m 100 --n 4096 --k 4096 --trans-b --explain")
    header, _, first, *rest = out.splitlines()
    config = predict(Gemm(100, 4096, 4096, trans_b=True), "h100").config
    shown = dict(zip(reversed(header.split()), reversed(first.split())))
    assert float(shown["efficiency"]) == 1
    assert float(shown["padding"]) >= round(-(-100 // config.block_m) * config.block_m / 100, 2) > 1
    assert "; registers: " in rest[4]
    assert "; shared memory: " in rest[4]
