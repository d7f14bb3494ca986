"""Runs `predictor`, or a script of `benchmarks/`, with little effort, in a folder that has a small `datasets/`.

The code paths are the real ones. Only the numbers of steps, trees, rows and draws are cut, and no GPU is asked.
"""

import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

# What `collect` would write, by its kernel.
COLLECTED = {
    "triton": "datasets/sm_80/ampere-like-gemm.parquet",
    "inductor": "datasets/sm_90/h100-inductor-gemm.parquet",
}
FEWER = {
    "other_gpus": {"COUNTS": (12,), "DRAWS": 1},
    "accuracy": {"BUDGETS": (4, None)},
    "speed": {
        "SHAPES": 100,
        "SHAPES_IN_A_FILE": 100,
        "PROCESSES": 2,
        "ONE_PROBLEM_IN": (4,),
        "PREDICTOR": (sys.executable, __file__),
        "fresh_install": lambda _: sys.executable,  # it takes a minute, and `.ci/run` does it once already
    },
}


def spare_effort():
    from predictor.data import storage
    from predictor.families.seeds import search as seed_search
    from predictor.formats.c import header as c_header
    from predictor.training import shortlisting, training

    boosting_for = training.boosting_for
    training.boosting_for = lambda *arguments: replace(boosting_for(*arguments), first_trees=2, later_trees=1)
    shortlisting.TREES, seed_search.PASSES, seed_search.MAX_PROBLEMS = 2, 1, 10
    training.EXTRA_ROWS = 0
    c_header.LEAVES = dict.fromkeys(c_header.LEAVES, 2)
    storage.__file__ = str(Path.cwd() / "predictor" / "data" / "storage.py")  # beside which the bundled data is found


def predictor(arguments):
    from predictor.cli import main, measure

    def collect(options):
        """Hand over real timings, in the place of a GPU."""
        Path(options.out).write_bytes(Path(COLLECTED[options.kernel]).read_bytes())

    measure.collect = collect
    is_long = arguments[0] in ("train", "evaluate", "fit-seeds") or arguments[:2] == ["export", "c"]
    if is_long and not {"examples/times.csv", "out/my.model"} & set(arguments):  # that table is small enough as it is
        spare_effort()
    status = main(arguments)
    if "--out" in arguments:
        assert Path(arguments[arguments.index("--out") + 1]).stat().st_size > 0
    return status


def benchmark(script, arguments):
    spare_effort()
    sys.path.insert(0, "benchmarks")
    module = import_module(Path(script).stem)
    vars(module).update(FEWER.get(module.__name__, {}))
    return module.main(*arguments)


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    sys.exit(benchmark(first, rest) if first.endswith(".py") else predictor([first, *rest]))
