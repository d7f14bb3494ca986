import numpy as np
import pytest
import torch

from predictor import features, load_model
from predictor.calibration import SUM_TIME, all_names, corrections, levels
from predictor.learning.calibrating import NOISE, OUTPUT_SCALE, UNITS, _gradients
from predictor.learning.training import train


def torch_output(values, first, second, last, biases):
    for weights, bias in zip((first, second), biases):
        x = values @ weights + bias
        values = x * (1 + x / torch.sqrt(x * x + 2)) / 2
    return values @ last


def measured(model, dataset, sweep):
    """The shape, features and log times of the configs that are within half of the best."""
    problem, device, good = sweep.case.problem, sweep.case.device, sweep.efficiency > 0.5
    pool = model.candidates(problem.traits, device, tuple(dataset.configs[index] for index in sweep.configs[good]))
    facts = features.describe(problem, device)
    shape = features.of_shape(facts)
    return shape, model.features(facts, shape, pool, np.arange(good.sum())), np.log(sweep.times_us[good])


@pytest.mark.parametrize("count", [1, 16, 17])
def test_the_network_gives_pytorchs_output(small, model_file, count):
    model = load_model(model_file)
    shape, columns, _ = measured(model, small, small.sweeps[0])
    rows, network = levels(shape, columns[:, :count]), model.network
    values = np.where(np.isnan(network.steps), rows[:, network.inputs], rows[:, network.inputs] > network.steps)
    expected = torch_output(*map(torch.tensor, (values, *network[2:])))
    assert len(expected) == count
    np.testing.assert_allclose(corrections(network, model.tree_columns, rows), expected, atol=1e-4)


def test_the_gradients_are_pytorchs():
    random, sizes = np.random.default_rng(0), ((9, UNITS), (UNITS, UNITS), UNITS, (2, UNITS), (12, 9), (3, 4))
    *parameters, values, wanted = (random.standard_normal(size, np.float32) / 10 for size in sizes)
    tensors = [torch.tensor(array, requires_grad=True) for array in parameters]
    errors = OUTPUT_SCALE * torch_output(torch.tensor(values), *tensors).reshape(3, 4) - torch.tensor(wanted)
    errors = errors - errors.mean(dim=1, keepdim=True)
    weights = (errors**2 + NOISE**2).rsqrt()
    common = (errors * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
    ((errors - common.detach()) ** 2 + NOISE**2).sqrt().mean().backward()
    for ours, tensor in zip(_gradients(parameters, values, wanted), tensors, strict=True):
        np.testing.assert_allclose(ours * OUTPUT_SCALE, tensor.grad, atol=1e-3 * tensor.grad.abs().max().item())


def test_calibration_halves_the_error_on_unseen_problems(small):
    seen, unseen = small.split()
    model, before, after = train(seen, quick=True), [], []
    calibrated = all_names([]).index("calibrated_time") - features.SHAPE_COUNT
    for sweep in unseen.sweeps:
        _, columns, log_times = measured(model, unseen, sweep)
        before.append(np.std(np.log(columns[SUM_TIME]) - log_times))
        after.append(np.std(np.log(columns[calibrated]) - log_times))
    assert np.mean(after) < np.mean(before) / 2
