"""The README's headline figures, made again: the shipped recipe, refitted without the test split."""

import re

import numpy as np
import pytest
from conftest import ROOT

from predictor import load_dataset, train
from predictor.data.storage import bundled_datasets
from predictor.evaluation.pickers import by_model
from predictor.evaluation.scoring import average, score

README = " ".join((ROOT / "README.md").read_text().split())
# Another CPU rounds differently in training, which acts like another seed. Seeds differ by about this much.
SEED_SPREAD = {"gemm": 0.0015, "conv2d": 0.003}
LEAST_P5 = {"gemm": 0.93, "conv2d": 0.925}  # on average over the seeds
SEEDS = {"gemm": [0], "conv2d": [0, 1, 2]}  # the convs' tail is sparse, so two problems move its P5 by 0.01


@pytest.mark.slow
@pytest.mark.parametrize("op", ["gemm", "conv2d"])
def test_the_first_pick_is_as_good_as_the_readme_says(op):
    claimed = float(re.search(rf"unseen {'GEMMs' if op == 'gemm' else 'convs'}.*?\*\*([\d.]+)\*\*", README)[1])
    known, unseen = load_dataset(*(path for path in bundled_datasets() if op in path.name)).split()
    unseen = unseen.subset(sweep for sweep in unseen.sweeps if sweep.device.name == "h100")
    tails = []
    for seed in SEEDS[op]:
        efficiencies = score(unseen, list(map(by_model(unseen, train(known, seed=seed)), unseen.sweeps))).first
        assert average(unseen, efficiencies) >= claimed - SEED_SPREAD[op]
        tails.append(np.quantile(efficiencies, 0.05))
    assert np.mean(tails) >= LEAST_P5[op]
