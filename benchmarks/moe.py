"""The MoE configs for vLLM and SGLang. ENGINES is the folder that `datasets/moe/engines.py` unpacked.

    python benchmarks/moe.py agreement ENGINES    # with the engines' tuned files, each held out in turn
    python benchmarks/moe.py replay               # files from timings and from winners, on held-out random layers
    python benchmarks/moe.py speed ENGINES        # on an H100: public models, in the engines' own kernels

`speed` launches each kernel untouched, and takes every side's entry from the engine's own loader. The tuner's best is
the fastest of the four leaders of a full sweep, and of the other sides.
"""

import json
import logging
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from tabulate import tabulate

from predictor import Config, load_dataset, load_model, rank, train
from predictor.data.dataset import Dataset, Sweep
from predictor.data.storage import bundled_datasets
from predictor.device import arch_distance
from predictor.evaluation.pickers import by_heuristic, by_model, nearest_problem
from predictor.families.moe.defaults import default_config
from predictor.families.moe.layer import Layer
from predictor.formats.moe.export import choice, file_content
from predictor.formats.moe.files import entry_of, import_moe
from predictor.model.finding import shipped_folder
from predictor.problem import FOLDS

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "datasets" / "moe"))
PUBLIC = ROOT / "datasets" / "sm_90" / "public-models-moe.parquet"
LEADERS = 4
COMPILERS = 8  # each holds a layer's weights on the GPU, which take up to 9 GB


def agreement(engines: str) -> None:
    winners, agrees = import_moe([engines], None), defaultdict(list)
    modelled = [path.parent.name for path in shipped_folder().glob("*/moe-custom-winners.model")]
    for fold in range(FOLDS):
        training, held_out = winners.split(fold)
        of_arch = cache(lambda arch, sweeps=training.sweeps: winners.subset(s for s in sweeps if s.device.arch == arch))
        model_of = cache(lambda arch, of_arch=of_arch: train(of_arch(arch), quick=True))
        for device in dict.fromkeys(sweep.device for sweep in held_out.sweeps):
            arch = min(filter(device.shares_vendor_with, modelled), key=partial(arch_distance, device.arch))
            pickers = {
                "the model's pick": by_model(winners, model_of(arch)),
                "the engine's default": by_heuristic(winners, "seeds"),
                "the nearest file": nearest_problem(of_arch(device.arch if of_arch(device.arch).sweeps else arch)),
            }
            for sweep in (sweep for sweep in held_out.sweeps if sweep.device == device):
                tiles = {winners.configs[index].tile for index in sweep.configs}
                picks = {"our file": choice(sweep.problem, device, model_of(arch))[0].config}
                picks |= {name: picker(sweep).configs[0] for name, picker in pickers.items()}
                agrees[device.arch, arch].append({name: config.tile in tiles for name, config in picks.items()})
    rows = [
        {"arch": arch, "model of": lender, "entries": len(same)}
        | pd.DataFrame(same).mean().map("{:.0%}".format).to_dict()
        for (arch, lender), same in sorted(agrees.items())
    ]
    print(tabulate(rows, "keys", "github"))


def replay() -> None:
    training, held_out = load_dataset(*bundled_datasets("moe")).split()
    of_winners = load_model(shipped_folder() / "sm_90" / "moe-custom-winners.model")
    of_h100 = train(training.subset(sweep for sweep in training.sweeps if sweep.device.name == "h100"))
    models, rows = {"our timings": train(training), "the H100's timings alone": of_h100, "winners": of_winners}, []
    for sweep in held_out.sweeps:
        layer, device = sweep.problem, sweep.device
        picks = {name: choice(layer, device, model)[0].config for name, model in models.items()}
        picks["winners, never the default"] = rank(layer, device, top=1, model=of_winners)[0].config
        default = efficiency(held_out, sweep, default_config(layer, device))
        for name, config in picks.items():
            ours = efficiency(held_out, sweep, config)
            rows.append((device.name, name, layer["engine"], ours, ours / default))
    table = pd.DataFrame(rows, columns=["GPU", "a file from", "engine", "of_best", "over_default"])
    lines = [
        {"GPU": gpu, "a file from": name, "entries": len(some), "of the best": gmean(some.of_best)}
        | {f"over {engine}'s default": gmean(its.over_default) for engine, its in some.groupby("engine")}
        | {"under 0.97 of it": f"{(some.over_default < 0.97).mean():.1%}"}
        for (gpu, name), some in table.groupby(["GPU", "a file from"], sort=False)
    ]
    print(tabulate(lines, "keys", "github", floatfmt=".3f"))


def efficiency(dataset: Dataset, sweep: Sweep, config: Config) -> float:
    """Most configs were timed in one group, which stands for the others. One that was not timed is the slowest."""
    timed = dict(zip((dataset.configs[index] for index in sweep.configs), sweep.efficiency))
    in_any_group = [value for other, value in timed.items() if other.numbers == config.numbers]
    return timed.get(config) or (np.median(in_any_group) if in_any_group else sweep.slowest)


@cache
def engine_of(folder: str, name: str) -> Any:
    import torch
    from engines import load_engine
    from sweep import gpu

    logging.getLogger(name).setLevel(logging.ERROR)
    return load_engine(Path(folder), name, gpu(), torch.cuda.get_device_name())


def entries_of(folder: str, sweep: Sweep, configs: list[Any]) -> dict[str, dict[str, int]]:
    layer, engine = sweep.problem, engine_of(folder, sweep.problem["engine"])
    dtype, block = None if layer["quantization"] == "none" else layer["quantization"], layer["scale_block"]
    sizes = layer["tokens"], layer["experts"], layer["intermediate"], layer["hidden"], layer["top_k"], dtype
    is_marlin = [False] * (layer["engine"] == "sglang")
    entries = {
        "ours": json.loads(our_file(layer.with_columns(tokens=1), sweep.device))[str(layer["tokens"])],
        "default": engine.get_default_config(*sizes, *is_marlin, [block, block] if block else None),
    }
    if shipped := engine.get_moe_configs(layer["experts"], layer["intermediate"], dtype, block, block):
        entries["shipped"] = shipped[min(shipped, key=lambda tokens: abs(tokens - layer["tokens"]))]
    leaders = sweep.configs[np.argsort(sweep.times_us)[:LEADERS]]
    return entries | {f"leader {place}": entry_of(configs[index]) for place, index in enumerate(leaders)}


@cache
def our_file(layer: Layer, device: Any) -> str:
    return file_content(layer, device).text


def checked(folder: str, layer: Layer, entries: list[dict[str, int]], weights: Any = None) -> Any:
    from launching import Experts, Weights
    from sweep import gpu

    just_enough = 4 * layer["experts"] * layer["intermediate"] * layer["hidden"] // (2 if layer["scale_block"] else 1)
    experts = Experts(engine_of(folder, layer["engine"]), layer, weights or Weights("cuda", just_enough), gpu())
    if wrong := [entry for entry in entries if not experts.is_right(entry)]:
        raise SystemExit(f"{wrong[0]} gives a wrong result on {layer}")
    return experts


def compile_all(folder: str, layer: Layer, entries: list[dict[str, int]]) -> None:
    import torch

    checked(folder, layer, entries)
    torch.cuda.empty_cache()


def speed(engines: str, out: str = "out/moe-speed.csv") -> None:
    from launching import Weights
    from sweep import POOL_BYTES, times_us

    dataset, rows = load_dataset(PUBLIC), []
    sides = {sweep: entries_of(engines, sweep, dataset.configs) for sweep in dataset.sweeps}
    with ProcessPoolExecutor(COMPILERS, multiprocessing.get_context("spawn")) as pool:
        # Neighbours share binaries, so a process takes several.
        lists = ([*entries.values()] for entries in sides.values())
        list(pool.map(partial(compile_all, engines), (sweep.problem for sweep in sides), lists, chunksize=6))
    weights = Weights("cuda", POOL_BYTES)
    for sweep, entries in sides.items():
        distinct = list({str(sorted(entry.items())): entry for entry in entries.values()}.values())
        times = times_us(checked(engines, sweep.problem, distinct, weights), distinct, launches=4, rounds=7, seed=0)
        of_sides = {side: times[distinct.index(entry)] for side, entry in entries.items()}
        names = {"model": sweep.notes.workload, "engine": sweep.problem["engine"], "tokens": sweep.problem["tokens"]}
        rows.append(names | of_sides | {"best": times.min()})
    Path(out).parent.mkdir(exist_ok=True)
    (table := pd.DataFrame(rows)).to_csv(out, index=False)
    print_speeds(table)
    print(f"One `predictor export` takes {seconds_to_write():.1f} s.")


def print_speeds(table: pd.DataFrame) -> None:
    for engine, rows in table.groupby("engine"):
        lines = []
        for model, some in [*rows.groupby("model", sort=False), ("all", rows)]:
            over = {side: (some[side] / some.ours).dropna() for side in ("best", "shipped", "default")}
            means = {f"over {side}": gmean(ratios) for side, ratios in over.items() if len(ratios)}
            lines.append({engine: model} | means | {"worst over default": over["default"].min()})
        print(tabulate(lines, "keys", "github", floatfmt=".3f"), end="\n\n")


def seconds_to_write() -> float:
    with tempfile.TemporaryDirectory() as folder:
        start, flags = time.perf_counter(), ["--tp", "8", "--device", "h100", "--out", folder]
        command = [sys.executable, "-m", "predictor", "export", "vllm", *flags]
        subprocess.run([*command, "--model-config", ROOT / "examples" / "config.json"], check=True, capture_output=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    {"agreement": agreement, "replay": replay, "speed": speed}[sys.argv[1]](*sys.argv[2:])
