"""The figure that most claims are made in."""

from predictor import Model, rank
from predictor.data.dataset import Dataset
from predictor.evaluation.pickers import Answer
from predictor.evaluation.scoring import average, score


def efficiency(test: Dataset, model: Model, **limits: object) -> float:
    picks = (rank(sweep.problem, sweep.device, top=1, model=model, **limits) for sweep in test.sweeps)
    return average(test, score(test, [Answer([pick.config]) for (pick,) in picks]).first)
