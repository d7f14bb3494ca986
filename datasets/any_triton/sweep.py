"""On a GPU: time the configs of every autotuned kernel that the workloads reach, and write a dataset.

    python datasets/any_triton/sweep.py OUT.parquet SECONDS [LIBRARY ...]

The libraries must be importable. Many processes compile side by side, and one at a time has the GPU. Run it again to
go on: OUT.jsonl keeps what is done.
"""

import fcntl
import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

import fusions  # noqa: F401
import generated  # noqa: F401
import libraries
import torch
import triton
from triton.runtime import Autotuner, JITFunction
from workloads import WORKLOADS

from predictor import get_device
from predictor.families.any_triton import AnyTriton, config_of
from predictor.families.any_triton.work import Work
from predictor.gpu.autotuning.choosing import plain, sizes_of_launch
from predictor.gpu.autotuning.launch import Launch
from predictor.gpu.autotuning.reading import Reader
from predictor.gpu.autotuning.switch import launch_with
from predictor.gpu.autotuning.timing import Snapshot, median_us, timings_ms
from predictor.gpu.refusals import is_the_configs_fault
from predictor.gpu.runtime import COMPILER, device_of

MOST_CONFIGS = 32  # of a list, drawn at random
CREDIT = "Timings of kernels of flash-linear-attention, Liger, torchao, gemlite, FBGEMM, FlagGems and PyTorch"
FIRST = ("liger", "torchao", "fla")  # these take longest


class Worker:
    def __init__(self, log: Path) -> None:
        self._log, self._lock, self._seen = log, log.with_suffix(".lock").open("w"), dict[str, triton.Config]()
        self._has_gpu, self.labels = False, dict[str, str]()
        compile_one = JITFunction._do_compile

        def compile_aside(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is not threading.main_thread():
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)  # whoever is timing needs a core
                return compile_one(*args, **kwargs)
            with self.gpu(False):
                return compile_one(*args, **kwargs)

        JITFunction._do_compile = compile_aside
        Autotuner.run = lambda tuner, *args, **kwargs: self._sweep(Launch(tuner, args, kwargs))

    @contextmanager
    def gpu(self, wanted: bool) -> Iterator[None]:
        def switch(to: bool) -> None:
            try:
                if self._has_gpu and not to:
                    torch.cuda.synchronize()
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_EX if to else fcntl.LOCK_UN)
                self._has_gpu = to

        had = self._has_gpu
        switch(wanted)
        try:
            yield
        finally:
            switch(had)

    def write(self, **record: Any) -> None:
        with self._log.open("ab", buffering=0) as file:
            file.write(json.dumps(self.labels | record).encode() + b"\n")

    def _sweep(self, launch: Launch) -> Any:
        tuner, sizes = launch.tuner, json.dumps(sizes_of_launch(launch))
        configs = list(dict.fromkeys(launch.survivors() if len(tuner.configs) > 1 else tuner.configs))
        if (key := f"{launch.name} {sizes} {configs[0]}") not in self._seen or self._seen[key] not in configs:
            places = sorted(Random(0).sample(range(len(configs)), min(MOST_CONFIGS, len(configs))))
            self._seen[key] = self._fastest(launch, [configs[at] for at in places], sizes) if places[1:] else configs[0]
        tuner.pre_hook({**launch.arguments, **self._seen[key].all_kwargs()}, reset_only=True)
        return launch_with(tuner, self._seen[key], launch.arguments, launch.args, launch.kwargs)

    def _fastest(self, launch: Launch, configs: list[triton.Config], sizes: str) -> triton.Config:
        reader, readings = Reader(launch, device_of(launch.place)), {}
        with suppress(Exception):
            readings[configs[0]] = reader.read(configs[0])  # it may copy from the GPU
        with self.gpu(False):
            errors = launch.compile(configs)
            configs = [one for one in configs if one not in errors or is_the_configs_fault(errors[one])]
            for config in configs:
                with suppress(triton.compiler.CompilationError):
                    readings[config] = reader.read(config)
        if not (able := [config for config in readings if config not in errors]):
            raise next(iter(errors.values()))
        launch.tuner._do_bench = None  # every kernel gets the same timer
        snapshot = Snapshot(readings[able[0]].written)
        first, second = (dict(zip(able, map(median_us, timings_ms(launch, able, snapshot)))) for _ in range(2))
        rows = [
            [
                {name: plain(value) for name, value in one.all_kwargs().items()},
                read.binary,
                read.work,
                first.get(one),
                second.get(one),
            ]
            for one, read in readings.items()
        ]
        self.write(device=torch.cuda.get_device_name(), function=launch.name, launch=sizes, rows=rows)
        return min(first, key=first.__getitem__)


def work(log: Path, tasks: Any) -> None:
    worker = Worker(log)
    for number, variant_number in iter(tasks.get, None):
        workload = WORKLOADS[number]
        variant, start = workload.variants[variant_number], time.monotonic()
        worker.labels = {"library": workload.library, "workload": f"{workload.name} {variant}"}
        error = ""
        for tokens in workload.tokens:
            try:
                prepare(workload.library)
                with worker.gpu(True):
                    workload.run(tokens, variant)
            except Exception:
                error = traceback.format_exc()[-1500:]
                break
        worker.write(seconds=round(time.monotonic() - start), error=error)
        torch.cuda.synchronize()  # after a fault on the GPU this ends the process, and another takes its place
        torch.cuda.empty_cache()


def prepare(library: str) -> None:
    libraries.load(library)
    if library == "flaggems":  # it has a tuner of its own, and a cache of launches above that
        entries = import_module("flag_gems.utils.libentry")
        entries.LibTuner.run = Autotuner.run
        entries.LibEntry.run = lambda entry, *args, **kwargs: entry.fn.run(*args, **kwargs)


def records(log: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def save(log: Path, out: Path) -> None:
    """The first timing of each config is the dataset's. The second goes into a file beside it, to score picks on."""
    from predictor.data.dataset import DatasetBuilder, Metadata, Notes
    from predictor.data.storage import save_dataset

    for turn, path in enumerate([out, out.with_stem(f"{out.stem}-repeat")]):
        builder, seen = DatasetBuilder(), set()
        for record in records(log):
            # Each variant of ours and of Inductor's is a kernel of its own.
            is_variant = record["library"] in ("generated", "inductor")
            names = {name: record.get(name) for name in AnyTriton().problem_columns()}
            names["function"] = f"{names['function']} ({record['workload']})" if is_variant else names["function"]
            is_timed = "rows" in record and len(record["rows"][0]) > 3 + turn
            if is_timed and (problem := AnyTriton().problem(names)) not in seen:
                seen.add(problem)
                for meta, binary, counts, *times_us in record["rows"]:
                    config = config_of(Work(*counts), meta, json.dumps([meta, binary[:6]]))
                    time_us = times_us[turn] or float("nan")
                    builder.add(get_device(record["device"]), problem, config, time_us, Notes(record["workload"]))
        metadata = Metadata(AnyTriton.name, COMPILER, tuner_chose=True, group_by="library", credit=CREDIT)
        save_dataset(builder.build(metadata), path)


def main(out: str, seconds: str, *wanted: str) -> None:
    log, context = Path(out).with_suffix(".jsonl"), multiprocessing.get_context("spawn")
    done = {record["workload"] for record in records(log) if record.get("error") == ""}
    todo = [
        (place / len(workload.variants) - (workload.library in FIRST) / 2, number, place)
        for number, workload in enumerate(WORKLOADS)
        for place, variant in enumerate(workload.variants)
        if f"{workload.name} {variant}" not in done and (not wanted or workload.library in wanted)
    ]
    tasks, count = context.Queue(), max(1, (os.cpu_count() or 1) - 1)
    for task in [*(task[1:] for task in sorted(todo)), *[None] * count]:
        tasks.put(task)
    workers, deadline = [], time.monotonic() + float(seconds)
    while time.monotonic() < deadline and (not workers or any(worker.exitcode != 0 for worker in workers)):
        workers = [worker for worker in workers if not worker.exitcode]
        while len(workers) < count:
            workers.append(context.Process(target=work, args=(log, tasks)))
            workers[-1].start()
        time.sleep(1)
    for worker in workers:
        worker.kill()
    tasks.cancel_join_thread()
    save(log, Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
