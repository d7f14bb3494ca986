"""The command that needs a GPU: collect."""

import argparse
import math
from contextlib import closing
from typing import Any

from ..columns import flag
from ..devices import get_device
from ..errors import InputError
from ..families import LAUNCHABLE
from ..families.mixes import MIXES, mix
from ..model.file import load_model
from . import options as shared
from .shapes import read_shapes


def add_commands(commands: Any) -> None:
    parser = shared.add_command(commands, "collect", collect)
    parser.add_argument(
        "--out", required=True, metavar="DATASET", help="its file; run the same command again to resume"
    )
    parser.add_argument(
        "--kernel", choices=LAUNCHABLE, default="triton", help="whose configs to time (default: triton)"
    )
    shared.add_device(parser, required=False)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster with one worker for each GPU")
    effort = parser.add_argument_group("how much to time")
    effort.add_argument("--budget", type=float, default=math.inf, metavar="SECONDS", help="start no problem after this")
    effort.add_argument("--shortlist", type=shared.count, metavar="N", help="time only a model's top N, and N/2 others")
    shared.add_model(effort)
    problems = parser.add_argument_group("which problems")
    source = problems.add_mutually_exclusive_group()
    shared.add_shapes(parser, required=False, within=source)
    source.add_argument("--mix", choices=MIXES, default="gemm", help="or random ones of this kind (default: gemm)")
    problems.add_argument("--count", type=shared.count, default=500, metavar="N", help="of the mix (default: 500)")
    problems.add_argument("--seed", type=int, default=0, metavar="N", help="of the mix's random sizes (default: 0)")


def collect(options: argparse.Namespace) -> None:
    """Time a kernel's configs, and the vendor library, on the GPU at hand, and write a dataset."""
    from ..gpu.collect.collect import collect
    from ..gpu.collect.runners import Cluster, Local

    if not options.budget > 0:
        raise InputError("--budget must be a positive number of seconds")
    if options.model and not options.shortlist:
        raise InputError("--model needs --shortlist")
    device, model = options.device and get_device(options.device), options.model and load_model(options.model)
    if options.shapes:
        problems = [problem for problem, _ in read_shapes(options, device, LAUNCHABLE[options.kernel])]
    elif given := shared.problem_options(options):
        raise InputError(f"{flag(min(given))} needs --shapes")
    else:
        problems = mix(options.mix, options.count, options.seed)
    runner: Cluster | Local = Cluster(options.scheduler, device) if options.scheduler else Local(device)
    with closing(runner):
        collect(problems, options.out, runner, options.budget, options.shortlist, model, options.kernel)
