"""On a GPU: sweep the problems that the bundled datasets still lack, and write the new sweeps to a folder.

    python datasets/extend.py sweep FOLDER all=SECONDS PART=SHARE ...
    python datasets/extend.py merge FOLDER

`predictor collect` measures in the same way. This script shares one GPU among several parts, so that it times one
while the kernels of another compile. The TMA kernel gets the classic kernel's problems, since `auto` joins the two.
"""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import pandas as pd
import pyarrow.parquet as pq

from predictor import Conv2d, Gemm
from predictor.collection.mixes import mix, random_size
from predictor.collection.sweep import Job, measure, plan
from predictor.data.dataset import DatasetBuilder, Metadata, Notes
from predictor.data.storage import load_dataset, save_dataset
from predictor.device import Device
from predictor.kernels import get_kernel
from predictor.kernels.base import space_candidates
from predictor.kernels.tma import obstacle
from predictor.problem import Problem, Signature

HERE = Path(__file__).parent / "sm_90"
Workloads = dict[Problem, str]


def swept(device: Device, kernel: str, folder: str) -> Workloads:
    """Read from the problems' columns alone, which is quick."""
    found: Workloads = {}
    for path in [path for place in (HERE, Path(folder)) for path in sorted(place.glob(f"{device.name}-*.parquet"))]:
        if ("-tma-" in path.name) == (kernel == "triton-tma") and "repeat" not in path.name:
            kind = Gemm if "gemm" in path.name else Conv2d
            columns = [name for name in pq.read_schema(path).names if name in (*kind.__dataclass_fields__, "workload")]
            for row in pd.read_parquet(path, columns=columns).drop_duplicates().to_dict("records"):
                workload = row.pop("workload")
                found[kind(**row)] = workload
    return found


def _extremes(random: Random) -> Iterator[Problem]:
    """Attention over many heads, and the pixels of many images."""
    while True:
        if random.random() < 0.5:
            m = random_size(random, 1, 1024, random.choice((True, None)))
            batch, n, k = random_size(random, 256, 4096, None), *(random_size(random, 16, 1024) for _ in "nk")
        else:
            m = min(random_size(random, 65536, 5_000_000, random.choice((True, None))), 2**22)
            batch, n, k = 1, *(random_size(random, 16, 1024) for _ in "nk")
        if batch * m * n * k <= 1e11 and batch * max(m * n, m * k, n * k) <= 2**28:
            yield Gemm(m, n, k, batch=batch, trans_b=True)


def classic_parts(known: Workloads) -> dict[str, Workloads]:
    def like(op: str, layout: str, count: int, **changes: object) -> Workloads:
        """Other dtypes and layouts of measured sizes."""
        plain = [p for p in known if p.signature == Signature(op, "f16", layout, "") and p.macs <= 1.5e11]
        plain = [p for p in plain if layout != "a @ b.T" or (p.bmnk[0] < 256 and p.bmnk[1] < 65536)]
        return {replace(p, **changes): known[p] for p in Random(str(changes)).sample(plain, count)}

    extremes, convs = _extremes(Random(0)), mix("conv2d-unaligned", 2500, seed=1)
    return {
        "tt": like("gemm", "a.T @ b", 300, trans_b=True),
        "tf32": like("gemm", "a @ b.T", 300, dtype="tf32", out_dtype=""),
        "i8": like("gemm", "a @ b.T", 300, dtype="i8", out_dtype=""),
        "extremes": {next(extremes): "random" for _ in range(200)},
        "conv-tf32": like("conv2d", "nhwc", 200, dtype="tf32", out_dtype=""),
        "conv-n": {p: "random" for p in convs if p.signature.unaligned == "n"},
    }


TMA_PARTS: dict[str, Callable[[Problem], bool]] = {
    "tma-nt": lambda p: p.signature[:3] == ("gemm", "f16", "a @ b.T"),
    "tma-nn": lambda p: p.signature[:3] == ("gemm", "f16", "a @ b"),
    "tma-tn": lambda p: p.signature[:3] == ("gemm", "f16", "a.T @ b"),
    "tma-tt": lambda p: p.signature[:3] == ("gemm", "f16", "a.T @ b.T"),
    "tma-fp8": lambda p: p.signature[:2] == ("gemm", "fp8"),
    "tma-tf32": lambda p: p.signature[:2] == ("gemm", "tf32"),
    "tma-i8": lambda p: p.signature[:2] == ("gemm", "i8"),
    "tma-extremes": lambda p: p.op == "gemm" and (p.bmnk[0] > 256 or p.bmnk[1] > 65536),
    "tma-conv": lambda p: p.signature[:2] == ("conv2d", "f16"),
    "tma-conv-tf32": lambda p: p.signature[:2] == ("conv2d", "tf32"),
}


def queues(device: Device, names: list[str], folder: str) -> dict[str, tuple[str, deque[tuple[Problem, str]]]]:
    """For each part, its kernel and what is left of its problems. Layers of public models tend to come first."""
    classic, tma = swept(device, "triton", folder), swept(device, "triton-tma", folder)
    new = classic_parts(classic) if set(names) - TMA_PARTS.keys() else {}
    everything = classic | {p: workload for name in names for p, workload in new.get(name, {}).items()}
    found = {}
    for name in names:
        if name in TMA_PARTS:
            left = [item for item in everything.items() if TMA_PARTS[name](item[0]) and not obstacle(item[0])]
            random = Random(name)
            left.sort(key=lambda item: random.random() * (1.6 if item[1] in ("random", "batched") else 1))
            found[name] = "triton-tma", deque(item for item in left if item[0] not in tma)
        else:
            found[name] = "triton", deque(item for item in new[name].items() if item[0] not in classic)
    return found


def sweep(folder: str, *shares: str) -> None:
    from predictor.gpu.bench import GpuBench, _binaries

    seconds = {name: float(value) for name, value in (share.split("=") for share in shares)}
    deadline, bench = time.monotonic() + seconds.pop("all"), GpuBench()
    parts, device = queues(bench.device, list(seconds), folder), bench.device
    compiles = defaultdict(list)
    for name, (kernel, queue) in parts.items():
        ours, seen = get_kernel(kernel), set()
        for problem, _ in queue:
            space = space_candidates(ours, ours.signature(problem), device).configs
            if (binary := _binaries(Job(kernel, problem, space[:1]))[0]) not in seen:
                seen.add(binary)
                bench.prepare(job := Job(kernel, problem, space))
                compiles[name] = [bench._compiling[_binaries(job)[-1]], *compiles[name]]
    builders: dict[tuple[str, str], DatasetBuilder] = defaultdict(DatasetBuilder)
    spent, counts = dict.fromkeys(parts, 0.0), dict.fromkeys(parts, 0)
    try:
        while time.monotonic() < deadline and any(queue for _, queue in parts.values()):
            ready = [name for name, (_, queue) in parts.items() if queue and all(f.done() for f in compiles[name])]
            if not ready:
                time.sleep(0.2)
                continue
            name, start = min(ready, key=lambda name: spent[name] / seconds[name]), time.monotonic()
            kernel, queue = parts[name]
            problem, workload = queue.popleft()
            if not counts[name]:
                print(f"{name} starts with {deadline - start:.0f} s left")
            result = measure(bench, plan(problem, device, kernel))
            for config, time_us in zip(result.configs, result.times_us):
                notes = Notes(workload, result.vendor_time_us)
                builders[kernel, problem.op].add(device, problem, config, time_us, notes)
            spent[name], counts[name] = spent[name] + time.monotonic() - start, counts[name] + 1
    finally:
        for name, (_, queue) in parts.items():
            print(f"{name}: {counts[name]} problems in {spent[name]:.0f} s, {len(queue)} left")
        for (kernel, op), builder in builders.items():
            path = Path(folder, f"{device.name}-{'tma-' * (kernel == 'triton-tma')}{op}-new{time.time():.0f}.parquet")
            save_dataset(builder.build(Metadata(kernel, bench.compiler)), path)
        bench.close()


def merge(folder: str) -> None:
    for new in Path(folder).glob("*-new*.parquet"):
        path = HERE / (new.name.split("-new")[0] + (".parquet" if "-tma-" in new.name else "-more.parquet"))
        save_dataset(dataset := load_dataset(*filter(Path.exists, (path, new))), path)
        print(f"{path.name}: {dataset.summary()}")


if __name__ == "__main__":
    {"sweep": sweep, "merge": merge}[sys.argv[1]](*sys.argv[2:])
