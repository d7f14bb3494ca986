"""A collection run that survives being killed."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence

from ...data.dataset import Metadata
from ...data.journal import Entry
from ...data.recording import Recorder
from ...errors import InputError
from ...families.tma import Tma, obstacle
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
    wanted = list(dict.fromkeys(problems))
    if kernel == Tma.name:  # so that one list of shapes serves both kernels
        obstacles = Counter(filter(None, map(obstacle, wanted)))
        for reason, count in obstacles.items():
            log.warning("%d problems are left out, which the %s kernel cannot run: %s", count, kernel, reason)
        wanted = [problem for problem in wanted if not obstacle(problem)]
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
