"""Who agrees most often with the Triton configs that AMD's aiter ships. It is agreement, and no speed-up.

    python benchmarks/aiter_winners.py AITER_FOLDER

Each fifth of the (N, K) pairs is held out in turn, from the seed search and from the model alike.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from tabulate import tabulate

from predictor import Device, check, get_device, rank, train
from predictor.data.dataset import Dataset, DatasetBuilder
from predictor.families.seeds.search import fit_seeds
from predictor.families.seeds.table import SeedTable
from predictor.family import get_family
from predictor.formats.triton.aiter import import_aiter, read_winners
from predictor.model.finding import shipped_models
from predictor.problem import FOLDS

DEVICES = [get_device(name) for name in ("mi300x", "mi355x", "rx9070xt")]


def rankers(training: Dataset, seeds: SeedTable, device: Device) -> dict[str, Callable]:
    (hopper,) = shipped_models("sm_90", "triton", "gemm")
    fallback = get_family("triton").seed_table(device, "seeds")
    ways = {
        "IREE's seeds": {"heuristic": replace(fallback, split_k_fill=0)},
        "IREE's seeds with split-K, the fallback": {"heuristic": fallback},
        "seeds refitted for AMD": {"heuristic": seeds},
        "the sm_90 model": {"model": replace(hopper, header=replace(hopper.header, arch=device.arch))},
        "a model of the winners": {"model": train(training.subset(s for s in training.sweeps if s.device == device))},
    }
    return {name: partial(rank, device=device, top=1, **way) for name, way in ways.items()}


def main(folder: str) -> None:
    builder, winners = DatasetBuilder(), {device: read_winners([folder], device) for device in DEVICES}
    for device in DEVICES:
        builder.add_dataset(own := import_aiter([folder], device))
        rejected = sum(not all(one.passed for one in check(*winner, device)) for winner in winners[device])
        print(f"{device.arch}: {len(winners[device])} winners, of which the limits reject {rejected}")
    dataset = builder.build(own.metadata)
    agreements: dict[str, dict[str, list[tuple[bool, bool]]]] = defaultdict(lambda: defaultdict(list))
    for fold in range(FOLDS):
        training = dataset.split(fold)[0]
        seeds = fit_seeds(training, "triton-unfitted")
        for device in DEVICES:
            held_out = [winner for winner in winners[device] if dataset.group(winner[0]) % FOLDS == fold]
            for name, ranker in rankers(training, seeds, device).items():
                for problem, winner in held_out:
                    pick = ranker(problem)[0].config
                    same = pick.tile[:2] == winner.tile[:2], (pick.split_k > 1) == (winner.split_k > 1)
                    agreements[name][device.arch].append(same)
    for column, title in enumerate(("the M x N tile", "whether to split K")):
        rows = [
            {title: name} | {arch: f"{np.mean(same, axis=0)[column]:.1%}" for arch, same in by_arch.items()}
            for name, by_arch in agreements.items()
        ]
        print(f"\n{tabulate(rows, 'keys')}")


if __name__ == "__main__":
    main(sys.argv[1])
