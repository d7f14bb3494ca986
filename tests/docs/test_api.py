import inspect
import re

import gpu_support  # noqa: F401
import pytest
from conftest import ROOT

import predictor
from docs import make_api
from predictor import gpu

DOCUMENTED = [thing for things in make_api.SECTIONS.values() for thing in things]


def test_the_page_is_up_to_date_and_has_every_public_name():
    assert (ROOT / "docs" / "api.md").read_text() == make_api.page() + "\n", "run `make docs`"
    assert {*predictor.__all__, *gpu.__all__} <= {thing.__name__ for thing in DOCUMENTED}


@pytest.mark.parametrize(
    "thing", [one for one in DOCUMENTED if one not in make_api.NOT_CALLED], ids=lambda one: one.__name__
)
def test_a_docstring_names_every_argument(thing):
    assert set(inspect.signature(thing).parameters) - {"self"} <= set(re.findall(r"`(\w+)`", thing.__doc__))
