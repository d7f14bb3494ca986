"""What the commands that take --shapes share: one problem that cannot run does not cost the others."""

import argparse
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from ..device import Device
from ..errors import InputError
from ..families.table import UsersTable
from ..family import Family
from . import options as shared

P = TypeVar("P")
T = TypeVar("T")
MAX_NAMED = 20  # of the problems that are left out

log = logging.getLogger(__name__)


def read_shapes(options: argparse.Namespace, device: Device | None, family: Family) -> list[tuple[Any, str]]:
    """Each problem, with the command line that it was written as, if any."""
    from ..formats.shapes import read_shapes_as_written

    defaults = shared.problem_options(options) | shared.settings("--column", getattr(options, "column", []))
    own = family if isinstance(family, UsersTable) or family.problem_columns() else None
    problems, lines = zip(*read_shapes_as_written(options.shapes, device, own, defaults))
    return list(zip(as_run(problems, family, device) if device else problems, lines))


def as_run(problems: Iterable[P], family: Family, device: Device) -> list[P]:
    pairs = [(problem, family.as_run(problem, device)) for problem in problems]
    if any(given is not run for given, run in pairs):
        log.warning("%s has no instruction for tf32 that we know of, so that runs as f32", device)
    return [run for _, run in pairs]


def answered(
    problems: Iterable[P], answer: Callable[[P], T], mapper: Callable[..., Iterable[Any]] = map
) -> list[tuple[P, T]]:
    """The problems that have an answer, each with it. The others are named on stderr, unless they are all."""
    problems = list(problems)
    results = list(zip(problems, mapper(partial(_attempt, answer), problems)))
    refusals = {problem: result for problem, result in results if isinstance(result, InputError)}
    if not (answers := [(problem, result) for problem, result in results if not isinstance(result, InputError)]):
        raise InputError(f"{problems[0]}: {refusals[problems[0]]}")
    for problem in list(refusals)[:MAX_NAMED]:
        log.warning("left out %s: %s", problem, refusals[problem])
    if len(refusals) > MAX_NAMED:
        log.warning("left out %s more problems", f"{len(refusals) - MAX_NAMED:,}")
    return answers


def _attempt(answer: Callable[[P], T], problem: P) -> T | InputError:
    try:
        return answer(problem)
    except InputError as error:
        return error.with_traceback(None)
