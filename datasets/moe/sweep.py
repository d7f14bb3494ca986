"""On a GPU: time the engines' MoE kernel over their tuners' space, and write a dataset.

    python datasets/moe/sweep.py ENGINES OUT.parquet public
    python datasets/moe/sweep.py ENGINES OUT.parquet PROBLEMS [SEED [QUANTIZATION]]

ENGINES is the folder that engines.py unpacked. The file is written as the sweep goes, so it can be stopped at any time.
"""

import multiprocessing
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from engines import load_engine
from launching import Experts, SharedBinaries, Weights, is_sorted
from layers import public_layers, random_layers
from tqdm import tqdm

from predictor import Config, Device
from predictor.families.moe import GROUPS, Moe
from predictor.families.moe.defaults import default_config
from predictor.families.moe.layer import Layer
from predictor.families.tiled import space_candidates
from predictor.formats.moe.files import entry_of
from predictor.gpu.collect.bench import compiler_count, time_in_graph
from predictor.gpu.refusals import is_the_configs_fault
from predictor.gpu.runtime import COMPILER, device_of
from predictor.problem import group_hash

POOL_BYTES = 12 * 2**30  # of weights, for each dtype
HOPELESS, HOPELESS_SAMPLE = 2.5, 0.12  # of configs whose estimate is over so many times the best, this share is timed
LEADERS_IN_ALL_GROUPS = 12
# How many leaders; GPU time and launches for each, at most; rounds.
RETIMINGS = ((80, 150, 3, 1), (16, 600, 6, 3))
SAVE_EVERY = 200
CREDIT = "Timings of vLLM's and SGLang's kernel"


@cache
def shared_engine(folder: Path, name: str) -> Any:
    engine = load_engine(folder, name, gpu(), torch.cuda.get_device_name())
    engine.fused_moe_kernel = SharedBinaries(engine.fused_moe_kernel)
    return engine


def gpu() -> Device:
    return device_of(torch.device("cuda", 0))


@cache
def in_group(config: Config, group: int) -> Config:
    return replace(config, knobs={"group_m": group})


def plan(layer: Layer, device: Device, is_full: bool) -> list[Config]:
    """The engine's default, and then each config of the space in one of its groups, drawn at random."""
    family, random = Moe(), np.random.default_rng(group_hash(tuple(layer.columns.values())))
    space = space_candidates(family, layer.signature, device)
    rows = np.flatnonzero(family.tiles(space).knobs["group_m"] == 1)
    times = family.estimated_times(layer, device, [space.configs[row] for row in rows])
    kept = rows[is_full | (times <= HOPELESS * times.min()) | (random.random(len(rows)) < HOPELESS_SAMPLE)]
    drawn = (in_group(space.configs[row], int(random.choice(GROUPS))) for row in kept)
    return list(dict.fromkeys([default_config(layer, device), *drawn]))


@cache
def stand_in(layer: Layer) -> Layer:
    """A small layer that runs the same binaries. SGLang compiles another where K is no multiple of the tile's."""
    intermediate = 256 + (layer["intermediate"] % 256 if layer["engine"] == "sglang" else 0)
    small = {"experts": 8, "intermediate": intermediate, "hidden": 512, "top_k": 2}
    return layer.with_columns(tokens=40 if is_sorted(layer) else 1, **small)


def binary_of(layer: Layer, config: Config) -> tuple[Any, ...]:
    small = stand_in(layer)
    return (
        small["engine"],
        small.signature,
        small["tokens"],
        small["intermediate"] % config.block_k == 0,
        config.numbers,
    )


@cache
def small_experts(folder: Path, layer: Layer) -> Experts:
    return Experts(shared_engine(folder, layer["engine"]), layer, Weights("cuda", 2**24), gpu())


def compiles_and_is_right(folder: Path, layer: Layer, config: Config) -> bool:
    try:
        return small_experts(folder, layer).is_right(entry_of(config))
    except Exception as error:
        if is_the_configs_fault(error):
            return False
        raise


def times_us(experts: Experts, entries: Sequence[Any], launches: int, rounds: int, seed: int) -> np.ndarray:
    """The median of some rounds, each in another order."""
    random = np.random.default_rng(seed)
    order = np.concatenate([random.permutation(len(entries)) for _ in range(rounds)])
    for entry in entries:
        experts.prepare(entry)
    measured = time_in_graph([partial(experts.launch, entries[place]) for place in order], launches, warm_up=rounds > 1)
    return np.median(measured[order.argsort(kind="stable")].reshape(-1, rounds), axis=1)


def measure(experts: Experts, configs: Sequence[Config]) -> dict[Config, float]:
    """Everything once, and then ever fewer leaders ever more carefully. The first config is in every turn."""
    times: dict[Config, float] = {}

    def retime(some: Iterable[Config], launches: int, rounds: int) -> None:
        some = list(dict.fromkeys([configs[0], *some]))
        times.update(zip(some, times_us(experts, list(map(entry_of, some)), launches, rounds, len(times))))

    retime(configs, 1, 1)
    for turn, (count, budget_us, most, rounds) in enumerate(RETIMINGS):
        best_us = max(min(times.values()), 1)
        leaders = [one for one in sorted(times, key=times.__getitem__) if times[one] < 1.3 * best_us + 3]
        regrouped = [in_group(one, group) for one in leaders[:LEADERS_IN_ALL_GROUPS] for group in GROUPS if not turn]
        retime(list(dict.fromkeys(regrouped + leaders))[:count], int(np.clip(budget_us // best_us, 1, most)), rounds)
    return times


def main(engines: str, out: str, problems: str, seed: str = "0", quantization: str = "") -> None:
    from predictor.data.dataset import DatasetBuilder, Metadata, Notes
    from predictor.data.storage import save_dataset

    folder, device, is_public = Path(engines), gpu(), problems == "public"
    layers = list(public_layers() if is_public else random_layers(int(problems), int(seed), quantization))
    plans = [plan(layer, device, is_full=is_public) for _, layer in layers]
    binaries = {
        binary_of(one, config): (stand_in(one), config)
        for (_, one), configs in zip(layers, plans)
        for config in configs
    }
    with ProcessPoolExecutor(compiler_count(), multiprocessing.get_context("spawn")) as pool:
        verdicts = pool.map(partial(compiles_and_is_right, folder), *zip(*binaries.values()))
        runs = {}
        for (binary, (small, config)), is_right in tqdm(zip(binaries.items(), verdicts), "compiles", len(binaries)):
            runs[binary] = is_right
            if is_right:  # this loads the binary, which a capture must not
                small_experts(folder, small).launch(entry_of(config))

    builder, weights = DatasetBuilder(), Weights("cuda", POOL_BYTES)
    for done, ((workload, layer), configs) in enumerate(tqdm(list(zip(layers, plans)), "problems"), 1):
        experts = Experts(shared_engine(folder, layer["engine"]), layer, weights, device)
        times = measure(experts, [config for config in configs if runs[binary_of(layer, config)]])
        for config in dict.fromkeys([*configs, *times]):
            # Three digits are finer than the noise, and make the file a third smaller.
            builder.add(device, layer, config, float(f"{times.get(config, np.nan):.3g}"), Notes(workload))
        if done % SAVE_EVERY == 0 or done == len(layers):
            save_dataset(builder.build(Metadata("moe", COMPILER, tuner_chose=True, credit=CREDIT)), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
