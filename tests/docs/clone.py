"""A small stand-in for a reader's machine: a clone with little data, and the files that the manual says they have."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

from conftest import ROOT, save_some_launches

from predictor import Gemm, load_dataset
from predictor.data.storage import save_dataset

sys.path += [str(ROOT / "tests" / "formats"), str(ROOT / "tests" / "data")]
import test_aiter
import test_dialects
import test_hipblaslt
import test_miopen

PROBLEMS = 60  # of each dataset


def write_small_datasets(folder, pattern):
    for path in ROOT.glob(f"datasets/*/{pattern}.parquet"):
        small = folder / path.relative_to(ROOT)
        if "any-triton" in path.name:  # a group is a whole library there, and all its configs take long to load
            save_some_launches(path, small, one_in=60)
            continue
        dataset = load_dataset(path)
        # The first of each file are the same problems for each kernel and GPU.
        sweeps = sorted(dataset.sweeps, key=lambda sweep: (dataset.group(sweep.problem), str(sweep.problem)))
        count = 3 * PROBLEMS if "inductor" in path.name else PROBLEMS  # or none of its `x @ w.T` would be held out
        save_dataset(dataset.subset(sweeps[:count]), small)


def write_amds_files(folder):
    """In their syntax, with made-up winners and no times."""
    library, database = folder / "rocm/lib/hipblaslt/library", folder / "rocm/share/miopen/db"
    for path in (library, database, folder / "aiter", folder / "rocm/include/hipblaslt"):
        path.mkdir(parents=True)
    (folder / "rocm/include/hipblaslt/hipblaslt-version.h").write_text("#define HIPBLASLT_VERSION_TWEAK abc123\n")
    kinds = [{}, {"aType": "BFloat16", "dType": "BFloat16"}, {"transA": False}, {"aType": "Float8"}]
    for arch in ("gfx1200", "gfx1201"):
        for number, kind in enumerate(kinds):
            table = test_hipblaslt.library(arch=arch, first=100 * number, **kind)
            (library / f"{number}_{arch}.dat").write_bytes(table)
    lines = [
        f"{test_miopen.key_of(conv)}={solver}:{test_miopen.values(name, split=batch % 3)}\n".replace(
            "fp16,0,1,128,32,16,32,32,8,1,1,2,1", f"bf16,0,1,128,{64 * across},32,32,32,8,1,1,2,{across}"
        )
        for (direction, solver), name, across in zip(test_miopen.SOLVERS.items(), ("fwd", "bwd", "wrw"), (2, 2, 1))
        for batch in range(1, 13)
        for conv in [replace(test_miopen.LAYER, batch=batch, direction=direction, dtype="bf16")]
    ]
    (database / "gfx942130.db.txt").write_text("".join(lines))
    for arch in ("gfx942", "gfx950", "gfx1201"):
        for n in range(64, 768, 64):
            buckets = {f"M_LEQ_{m}": test_aiter.META | {"BLOCK_SIZE_M": m} for m in (16, 32)}
            (folder / "aiter" / f"{arch}-GEMM-A8W8-N={n}-K=512.json").write_text(json.dumps(buckets))


def write_the_readers_files(folder, recorded):
    """Those that the pages say the reader has."""
    for name in ("shapes.csv", "times.csv", "config.json"):
        shutil.copy(ROOT / "examples" / name, folder)
    (folder / "train.py").write_text("import triton\nassert 'predictor' in triton.runtime.Autotuner.run.__module__\n")
    shutil.copy(ROOT / "tests/data/inputs/inductor.log", folder / "compile.log")
    profile = test_dialects.as_cutlass(recorded[recorded.block_m == 64])
    profile.to_csv(folder / "profile.gemm.csv", index=False)
    profile.drop_duplicates("Problem").to_csv(folder / "my_picks.csv", index=False)
    small = load_dataset(folder / "datasets/sm_90/h200-gemm.parquet")
    unsplit = small.subset(sweep.only(~small.splits_k[sweep.configs]) for sweep in small.sweeps)
    # The reader's kernel is built as our classic one is, so those timings can stand in.
    save_dataset(replace(unsplit, metadata=replace(small.metadata, kernel="my_matmul")), folder / "my_matmul.parquet")
    first = next(
        sweep for sweep in unsplit.sweeps if sweep.problem.signature == Gemm(16, 16, 16, trans_b=True).signature
    )
    timings = [
        [{"kwargs": dict(zip(("BM", "BN", "BK"), config.tile)), "num_warps": 4, "num_stages": 3}, [time_us / 1000]]
        for config, time_us in zip((small.configs[index] for index in first.configs), first.times_us.tolist())
        if (config.num_warps, config.num_stages) == (4, 3)
    ]
    (cache := folder / ".triton/cache/a").mkdir(parents=True)
    entry = {"key": [*first.problem.bmnk[1:], *["torch.bfloat16"] * 3], "configs_timings": timings}
    (cache / "my_matmul.autotune.json").write_text(json.dumps(entry))


def write_clone(folder, datasets, recorded):
    """`datasets` is a pattern of their names."""
    for name in ("benchmarks", "examples", "docs", "models"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Makefile", folder)
    write_small_datasets(folder, datasets)
    write_amds_files(folder)
    write_the_readers_files(folder, recorded)
    (folder / "bin").mkdir()
    miniature = f'"{ROOT}/tests/docs/miniature.py"'
    for name, script in {"predictor": miniature, "benchmark": miniature, "python": ""}.items():
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {script} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    return folder


def run_in(clone, folder, script):
    """In a copy of the clone. Returns all that the script printed."""
    shutil.copytree(clone, folder)
    variables = {"HOME": folder, "ROCM_PATH": folder / "rocm", "AITER_PATH": folder / "aiter"}
    variables |= {"TRITON_INTERPRET": "0", "PYTHONUNBUFFERED": "1"}  # other tests turn the first on
    variables |= {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "MPLCONFIGDIR": clone.with_name("matplotlib")}
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
