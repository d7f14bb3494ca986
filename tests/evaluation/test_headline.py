"""The README's headline figures, made again: the shipped recipe, refitted without the test fifth."""

import re

import pytest
from conftest import ROOT

from predictor import evaluate, load_dataset
from predictor.data.storage import bundled_datasets

README = " ".join((ROOT / "README.md").read_text().split())
# Another CPU rounds differently in training, which acts like another seed. Seeds differ by about this much.
SEED_SPREAD = {"gemm": 0.0015, "conv2d": 0.003}


@pytest.mark.parametrize("op", ["gemm", "conv2d"])
def test_the_first_pick_is_as_good_as_the_readme_says(op, tmp_path):
    claimed = float(re.search(r"the first pick reaches \*\*([\d.]+)\*\*", README)[1])
    paths = [path for path in bundled_datasets() if op in path.name]
    results = evaluate(load_dataset(*paths), tmp_path)["results"]
    model = next(result for result in results if result["device"] == "h100")["pickers"]["model"]
    assert model["mean"] >= claimed - SEED_SPREAD[op]
    assert model["p5"] >= 0.93
