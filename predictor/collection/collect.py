"""A collection run that survives being killed.

Each finished problem is one file in a journal folder beside the dataset. A run ends, and the next one begins, by
moving the journal into the dataset.
"""

import json
import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from tqdm import tqdm

from ..config import Config
from ..data.dataset import Metadata, Notes
from ..data.storage import append_timings, load_to_extend
from ..device import Device
from ..errors import InputError
from ..files import PathLike, write_text
from ..model import Model
from ..problem import Conv2d, Gemm, Problem
from .runners import Runner
from .sweep import Result, plan

log = logging.getLogger(__name__)


def collect(
    problems: Sequence[Problem],
    out: PathLike,
    runner: Runner,
    budget_s: float = math.inf,
    shortlist: int | None = None,
    model: Model | None = None,
) -> None:
    """Sweep the problems that `out` lacks. None starts after the budget, and the one in hand is finished."""
    start, out = time.monotonic(), Path(out)
    metadata, journal = Metadata("triton", runner.compiler, tuner_chose=shortlist is not None), Path(f"{out}.journal")
    _fold_in(journal, out)
    done = _swept_in(out, metadata)
    if len({problem.op for problem in [*problems, *(problem for _, problem in done)]}) > 1:
        raise InputError(f"{out} cannot hold both GEMMs and convs")
    wanted = list(dict.fromkeys(problems))
    todo = [problem for problem in wanted if (runner.device, problem) not in done]
    jobs = [(problem, plan(problem, runner.device, shortlist, model)) for problem in todo]
    finished = timings = failed = 0
    try:
        for result in tqdm(
            runner.results(jobs, start + budget_s), "problems", len(jobs), mininterval=5, disable=not jobs
        ):
            write_text(journal / f"{time.time_ns()}-{uuid4().hex}.json", _entry(metadata, runner.device, result))
            finished, timings = finished + 1, timings + len(result.configs)
            failed += sum(map(math.isnan, result.times_us))
    finally:
        _fold_in(journal, out)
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


def _swept_in(out: Path, metadata: Metadata) -> set[tuple[Device, Problem]]:
    dataset = load_to_extend(out, metadata)
    return {(sweep.device, sweep.problem) for sweep in dataset.sweeps} if dataset else set()


def _entry(metadata: Metadata, device: Device, result: Result) -> str:
    return json.dumps(
        {
            "stamp": asdict(metadata),
            "device": asdict(device),
            "problem": asdict(result.problem),
            "configs": [config.as_dict() for config in result.configs],
            "times_us": result.times_us,
            "vendor_time_us": result.vendor_time_us,
        }
    )


def _fold_in(journal: Path, out: Path) -> None:
    """Safe to repeat after a kill: a timing that arrives twice is merged with itself."""
    entries = [json.loads(path.read_text()) for path in sorted(journal.glob("*.json"))]
    if entries:
        append_timings(out, Metadata(**entries[0]["stamp"]), (row for entry in entries for row in _timings(entry)))
    shutil.rmtree(journal, ignore_errors=True)


def _timings(entry: dict) -> Iterator[tuple[Device, Problem, Config, float, Notes]]:
    device, notes = Device(**entry["device"]), Notes(vendor_time_us=entry["vendor_time_us"])
    problem = (Gemm if "m" in entry["problem"] else Conv2d)(**entry["problem"])
    for config, time_us in zip(entry["configs"], entry["times_us"]):
        yield device, problem, Config.from_dict(config), time_us, notes
