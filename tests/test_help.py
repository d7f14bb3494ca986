import argparse

import pytest

from predictor.cli import make_parser


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (inner for command in action.choices.values() for inner in parsers(command))


@pytest.mark.parametrize("parser", list(parsers(make_parser())), ids=lambda parser: parser.prog)
def test_every_option_has_its_text_and_long_help_is_grouped(parser):
    options = [action for action in parser._actions if not isinstance(action, argparse._SubParsersAction)]
    assert [action.dest for action in options if not action.help] == []
    for group in parser._action_groups:  # a conv alone has more
        assert len(group._group_actions) <= (18 if "a conv" in group.title else 10), group.title
    assert len(parser.format_usage().splitlines()) <= 3
    assert all(name in parser.format_help() for action in options for name in action.option_strings)
