"""How well the search does on kernels of a library that its model never saw, replayed from the bundled timings.

    python benchmarks/any_kernel_replay.py [FOLDER]

Each kernel meets its launches in shuffled order, and each counts as a new key. The search is given the first timing of
a config, and its pick is scored on the second, against the pick of timing the whole list. The held-out models are
written to FOLDER/LIBRARY, for `any_kernel.py`.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean

from predictor import Model, load_dataset, rank, train
from predictor.data.dataset import Dataset, Sweep
from predictor.data.storage import bundled_datasets, load_repeats
from predictor.gpu.autotuning.search import Outcome, Search, Trial

OURS = ("generated", "inductor")  # their lists are our own, so they are left out of the mean
SHUFFLES = 3


class Case(NamedTuple):
    """One launch of a kernel."""

    sizes: dict[str, Any]
    trials: list[Trial]
    first_us: np.ndarray  # inf where a config cannot run
    second_us: np.ndarray

    def speed_of(self, place: int) -> float:
        return self.second_us[self.first_us.argmin()] / self.second_us[place]


def library_of(sweep: Sweep) -> str:
    return sweep.problem.columns["library"]


def held_out_models(dataset: Dataset, repeats: Dataset) -> dict[str, Model]:
    libraries = sorted(set(map(library_of, repeats.sweeps)))
    return {name: train(dataset.subset(one for one in dataset.sweeps if library_of(one) != name)) for name in libraries}


def cases_by_kernel(dataset: Dataset, repeats: Dataset, models: dict[str, Model]) -> dict[tuple[str, str], list[Case]]:
    cases, again = defaultdict(list), {sweep.problem: sweep for sweep in repeats.sweeps}
    for sweep in dataset.sweeps:
        if library_of(sweep) not in models:
            continue
        configs, repeat = [dataset.configs[index] for index in sweep.configs], again[sweep.problem]
        picks = rank(sweep.problem, sweep.device, model=models[library_of(sweep)], candidates=configs, top=len(configs))
        expected = {pick.config: np.log(pick.efficiency) for pick in picks}
        second_us = {repeats.configs[index]["meta"]: time_us for index, time_us in zip(repeat.configs, repeat.times_us)}
        times_us = np.nan_to_num([sweep.times_us, [second_us[config["meta"]] for config in configs]], nan=np.inf)
        trials = [Trial(*json.loads(config["meta"]), expected[config]) for config in configs]
        names = sweep.problem.columns
        cases[names["library"], names["function"]].append(Case(json.loads(names["launch"]), trials, *times_us))
    return cases


def searched(cases: list[Case]) -> dict[str, float]:
    history, speeds, timed = list[Outcome](), [], []
    for case in cases:
        search = Search(case.trials, case.sizes, history)
        search.time_what_is_worth_it(lambda places, case=case: case.first_us[places])
        pick = next(place for place in search.order() if case.first_us[place] < np.inf)
        trials = [
            case.trials[place]._replace(time_us=None if time_us == np.inf else time_us, failed=time_us == np.inf)
            for place, time_us in search.times_us.items()
        ]
        history.append(Outcome(case.sizes, "", case.trials[pick].meta, trials or [case.trials[pick]]))
        speeds.append(case.speed_of(pick))
        timed.append(len(search.times_us))
    return {
        "by default": gmean(speeds),
        "compiled": len({trial.binary for outcome in history for trial in outcome.trials}),
        "binaries": len({trial.binary for case in cases for trial in case.trials}),
        "timed first": timed[0],
        "timed later": np.mean(timed[1:]) if timed[1:] else np.nan,
    }


def without_learning(cases: list[Case]) -> dict[str, float]:
    speeds = defaultdict(list)
    for case in cases:
        able = np.flatnonzero(case.first_us < np.inf).tolist()
        ranked = sorted(able, key=lambda place: -case.trials[place].expected)
        contenders = {"the first listed": able[:1], "top_k=1": ranked[:1], "top_k=3": ranked[:3]}
        contenders["3 at random"] = Random(len(speeds["top_k=1"])).sample(able, min(3, len(able)))
        for name, places in contenders.items():
            speeds[name].append(case.speed_of(min(places, key=case.first_us.__getitem__)))
    return {name: gmean(values) for name, values in speeds.items()}


def scores(kernels: dict[tuple[str, str], list[Case]]) -> pd.DataFrame:
    """A row for each kernel."""
    rows = {}
    for name, cases in kernels.items():
        runs = pd.DataFrame(searched(Random(seed).sample(cases, len(cases))) for seed in range(SHUFFLES))
        rows[name] = without_learning(cases) | runs.mean().to_dict()
    return pd.DataFrame.from_dict(rows, orient="index")


def summary(rows: pd.DataFrame) -> dict[str, float]:
    speeds = ["the first listed", "3 at random", "top_k=1", "top_k=3", "by default"]
    return {
        "kernels": len(rows),
        **{name: gmean(rows[name]) for name in speeds},
        "its worst kernel": rows["by default"].min(),
        "share compiled": rows.compiled.sum() / rows.binaries.sum(),
        **rows[["timed first", "timed later"]].mean(),
    }


def main(folder: str | None = None) -> None:
    dataset = load_dataset(*bundled_datasets("any-triton")).comparable()
    models = held_out_models(dataset, repeats := load_repeats(dataset))
    for library, model in models.items() if folder else ():
        Path(folder, library).mkdir(parents=True, exist_ok=True)
        model.save(Path(folder, library, "any-triton.model"))
    rows = scores(cases_by_kernel(dataset, repeats, models))
    table = {library: summary(its) for library, its in rows.groupby(level=0)}
    table["all libraries"] = summary(rows.drop(list(OURS), level=0))
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
