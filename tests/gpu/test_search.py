"""Which configs are timed, replayed on the real timings of a library that the model never saw."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import any_kernel_replay as replay
from predictor import InputError, load_dataset, train
from predictor.data.storage import bundled_datasets, load_repeats
from predictor.gpu.autotuning.search import Outcome, Search, Trial


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(*bundled_datasets("any-triton")).comparable()


def test_an_unseen_library_gets_near_the_best_with_half_the_compiles(dataset):
    others = dataset.subset(sweep for sweep in dataset.sweeps if replay.library_of(sweep) != "torchao")
    kernels = replay.cases_by_kernel(dataset, load_repeats(dataset), {"torchao": train(others, quick=True)})
    found = replay.summary(replay.scores(kernels))
    assert found["by default"] > 0.98 and found["its worst kernel"] > 0.9
    assert found["top_k=1"] > 0.88 > found["the first listed"]
    assert found["share compiled"] < 0.5 and found["timed later"] < found["timed first"]


def test_a_split_keeps_each_library_whole_and_there_is_no_base(dataset):
    training, test = ({replay.library_of(sweep) for sweep in side.sweeps} for side in dataset.split())
    assert training and test and not training & test
    with pytest.raises(InputError, match="takes no base"):
        train(dataset, max_configs=4)


@given(st.lists(st.tuples(st.floats(-3, 0), st.floats(1, 1e4) | st.just(np.inf)), min_size=2, max_size=30))
def test_the_search_ends_and_puts_the_fastest_that_it_timed_first(pairs):
    trials = [Trial({"BLOCK": place, "KIND": "ab"[place % 2]}, str(place), one) for place, (one, _) in enumerate(pairs)]
    search = Search(trials, {}, [])
    search.time_what_is_worth_it(lambda places: [pairs[place][1] for place in places])
    assert sorted(order := search.order()) == list(range(len(pairs)))
    if ran := [pairs[place][1] for place in search.times_us if pairs[place][1] < np.inf]:
        assert pairs[order[0]][1] == min(ran)


def trials_of(count, **fields):
    return [Trial({"BLOCK": 2**place}, str(place), -0.1 * place, **fields) for place in range(count)]


def test_the_search_takes_a_history_of_any_shapes():
    """Many shapes that differ along several axes are where a likeness of shapes can fail to be a covariance."""
    random = np.random.default_rng(0)
    for _ in range(20):
        shapes = [dict(zip("MNKH", sizes)) for sizes in (2 ** random.integers(4, 8, (80, 4))).tolist()]
        history = [Outcome(shape, "", {}, trials_of(2, time_us=1000.0)) for shape in shapes[1:]]
        search = Search(trials_of(6), shapes[0], history)
        assert np.linalg.eigvalsh(search._likeness).min() > -1e-9
        search.time_what_is_worth_it(lambda places: [10.0 + place for place in places])
        assert sorted(search.order()) == list(range(6))


def test_where_the_trees_prove_wrong_more_is_timed():
    def timed(times_us):
        search = Search([one._replace(expected=2 * one.expected) for one in trials_of(12)], {}, [])
        search.time_what_is_worth_it(lambda places: [times_us[place] for place in places])
        return set(search.times_us)

    assert timed([100 * np.exp(0.2 * place) for place in range(12)]) < timed([100, 2000] * 6)
