"""A collection run that survives being killed."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence

from ...data.dataset import Metadata
from ...data.journal import Entry
from ...data.recording import Recorder
from ...device import Device
from ...errors import InputError
from ...families import LAUNCHABLE
from ...family import Family
from ...files import PathLike
from ...model.model import Model
from ...problem import Problem
from ...progress import with_progress
from .runners import Runner
from .sweep import plan

log = logging.getLogger(__name__)


def collect(
    problems: Sequence[Problem],
    out: PathLike,
    runner: Runner,
    budget_s: float = math.inf,
    shortlist: int | None = None,
    model: Model | None = None,
    kernel: str = "triton",
) -> None:
    """Sweep the problems that `out` lacks. None starts after the budget, and the one in hand is finished."""
    start, metadata = time.monotonic(), Metadata(kernel, runner.compiler, tuner_chose=shortlist is not None)
    recorder = Recorder(out, metadata)
    earlier = recorder.fold()
    done = {(sweep.device, sweep.problem) for sweep in earlier.sweeps} if earlier else set()
    if len({problem.op for problem in [*problems, *(problem for _, problem in done)]}) > 1:
        raise InputError(f"{out} cannot hold both GEMMs and convs")
    wanted = _runnable(problems, LAUNCHABLE[kernel], runner.device)
    todo = [problem for problem in wanted if (runner.device, problem) not in done]
    jobs = [plan(problem, runner.device, kernel, shortlist, model) for problem in todo]
    finished = timings = failed = 0
    try:
        for result in with_progress(runner.results(jobs, start + budget_s), "problems", len(jobs)):
            recorder.add(
                Entry(metadata, runner.device, result.problem, result.configs, result.times_us, result.vendor_time_us)
            )
            finished, timings = finished + 1, timings + len(result.configs)
            failed += sum(map(math.isnan, result.times_us))
    finally:
        recorder.fold()
    log.info(
        "%s: %d problems swept on %s in %.0f s (%d timings, %d failed configs); %d were there already, %d remain",
        out,
        finished,
        runner.device,
        time.monotonic() - start,
        timings - failed,
        failed,
        len(wanted) - len(todo),
        len(todo) - finished,
    )


def _runnable(problems: Sequence[Problem], family: Family, device: Device) -> list[Problem]:
    """So that one list of shapes serves every kernel and GPU."""
    runnable, obstacles = [], Counter[str]()
    for problem in dict.fromkeys(family.as_run(problem, device) for problem in problems):
        try:
            family.require(problem, device)
            runnable.append(problem)
        except InputError as error:
            obstacles[str(error)] += 1
    if obstacles and not runnable:
        raise InputError(obstacles.most_common(1)[0][0])
    for reason, count in obstacles.items():
        log.warning("%d problems are left out: %s", count, reason)
    return runnable
