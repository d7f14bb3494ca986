import numpy as np
import torch

from predictor.kernels.base import Candidates
from predictor.kernels.tiling import Facts
from predictor.learning.calibrating import NOISE, OUTPUT_SCALE, TEMPERATURE, _gradients
from predictor.learning.training import train
from predictor.model import scorer_of
from predictor.model.features import LOG_ESTIMATE


def torch_output(values, first, first_biases, second, second_biases, last):
    for weights, biases in ((first, first_biases), (second, second_biases)):
        x = values @ weights + biases
        values = x * (1 + x / torch.sqrt(x * x + 2)) / 2
    return values @ last


def measured(model, dataset, sweep):
    """The features and log times of the configs that are within half of the best."""
    scorer, good = scorer_of(model), sweep.efficiency > 0.5
    configs = [dataset.configs[index] for index in sweep.configs[good]]
    candidates = Candidates(scorer.kernel, sweep.problem.signature, sweep.device, configs)
    rows = np.arange(len(candidates.configs))
    features = scorer.features_and_scores(Facts.of(sweep.problem, sweep.device), candidates, rows)[0]
    return features, np.log(sweep.times_us[good][candidates.places])


def test_the_network_gives_pytorchs_output(small, small_model):
    features, network = measured(small_model, small, small.sweeps[0])[0], small_model.network
    read = features[network.inputs].T
    values = np.where(np.isnan(network.steps), read, read > network.steps)
    expected = torch_output(*map(torch.tensor, (values, *network[2:])))
    assert expected.std() > 0.01
    np.testing.assert_allclose(network(features), expected, atol=1e-4)


def test_the_gradients_are_pytorchs():
    random, sizes = np.random.default_rng(0), ((9, 16), 16, (16, 8), 8, 8, (9, 12), 12, (3, 4))
    *parameters, values, log_estimates, wanted = (random.standard_normal(size, np.float32) / 10 for size in sizes)
    tensors, target = [torch.tensor(array, requires_grad=True) for array in parameters], torch.tensor(wanted)
    scores = -(torch.tensor(log_estimates) + OUTPUT_SCALE * torch_output(torch.tensor(values.T), *tensors)).view(3, 4)
    errors = scores - target - (scores - target).mean(dim=1, keepdim=True)
    weights = (errors**2 + NOISE**2).rsqrt()
    common = (errors * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
    huber = ((errors - common.detach()) ** 2 + NOISE**2).sqrt().mean()
    who_wins = torch.nn.functional.cross_entropy(scores / TEMPERATURE, (target / TEMPERATURE).softmax(dim=1))
    (huber + TEMPERATURE * who_wins).backward()
    for ours, tensor in zip(_gradients(parameters, values, log_estimates, wanted), tensors, strict=True):
        np.testing.assert_allclose(ours * OUTPUT_SCALE, tensor.grad, atol=1e-3 * tensor.grad.abs().max().item())


def test_calibration_halves_the_error_on_unseen_problems(small):
    seen, unseen = small.split()
    model, before, after = train(seen, quick=True), [], []
    for sweep in unseen.sweeps:
        features, log_times = measured(model, unseen, sweep)
        estimate = features[model.header.features.index(LOG_ESTIMATE)]
        before.append(np.std(estimate - log_times))
        after.append(np.std(estimate + model.network(features) - log_times))
    assert np.mean(after) < np.mean(before) / 2
