"""The compiled loops against the NumPy code that defines them."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from test_golden import MODELS, QUERIES

from predictor import load_model, rank
from predictor.model.compiled import formula_loop
from predictor.model.file import scorer_of
from predictor.model.formulas import OPERATIONS, Formulas

TRUTH_VALUES = ("bitwise_and", "bitwise_or", "where")


def test_the_loops_were_built():
    assert find_spec("predictor.model.loops"), "without them, the tests here compare NumPy with itself"


@pytest.mark.parametrize("name", OPERATIONS.split())
@given(st.lists(st.tuples(*[st.floats(1e-12, 1e30) | st.integers(1, 8).map(float)] * 2), min_size=1, max_size=40))
def test_each_operation(name, rows):
    def formula(problem, config):
        function = getattr(np, name)
        operands = [config[0], config[1], problem[0]][: getattr(function, "nin", 3)]
        if name in TRUTH_VALUES:
            operands[:2] = config[0] > 4, config[1] > 4
        return [function(*operands)]

    formulas, arguments = Formulas(formula, 1, 2), ((64.0,), np.array(rows), np.arange(len(rows))[::-1].copy())
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(formula_loop(formulas)(*arguments), formulas(*arguments))


@pytest.mark.parametrize(
    ("formula", "message"),
    [(lambda sizes, _: [max(sizes[0], 16)], "cannot branch"), (lambda sizes, _: [np.sin(sizes[0])], "cannot use sin")],
)
def test_what_a_formula_cannot_do_is_named(formula, message):
    with pytest.raises(TypeError, match=message):
        Formulas(formula, 1, 0).program()


@pytest.mark.parametrize("name", QUERIES)
def test_without_them_every_score_is_the_same(name, monkeypatch):
    (device, problems), model = QUERIES[name], load_model(MODELS / f"{name}.model")

    def rankings():
        scorer_of.cache_clear()
        return [rank(problem, device, model=model, top=20 if i < 3 else 5) for i, problem in enumerate(problems)]

    expected = rankings()
    monkeypatch.setattr("predictor.model.compiled._loops", lambda: None)
    try:
        assert rankings() == expected
    finally:
        scorer_of.cache_clear()


def test_their_absence_is_said_once():
    script = (
        "import sys; sys.modules['predictor.model.loops'] = None; import predictor as p\n"
        "print({p.predict(p.Gemm(m, 4096, 4096), device).source for m in (1, 99) for device in ('h100', 'h200')})"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr.count("without its compiled scorer")) == ("{'model'}\n", 1)
