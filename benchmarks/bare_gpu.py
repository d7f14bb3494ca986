"""On a Hopper GPU: the commands of "From a bare GPU to its own model", from an empty cache, and what they give.

    python benchmarks/bare_gpu.py FOLDER

Triton is held to Ampere's matrix instructions, so that the shipped model meets a GPU that it does not know. Afterwards,
other problems are swept in full, to score the picks on.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from held_out import efficiency

from predictor import load_dataset, load_model

ROOT = Path(__file__).parents[1]
SWEEP = "predictor collect --mix gemm --count 150 --seed 2718 --out test.parquet"


def manuals_commands() -> list[str]:
    section = (ROOT / "docs/devices.md").read_text().partition("## From a bare GPU")[2].partition("\n## ")[0]
    return re.findall(r"^predictor .*", section, re.MULTILINE)


def run(command: str, folder: Path) -> None:
    variables = {"TILE_PREDICTOR_MODELS": "models", "TRITON_CACHE_DIR": str(folder / "cache"), "DISABLE_MMA_V3": "1"}
    start = time.perf_counter()
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | variables)
    print(f"{time.perf_counter() - start:.0f} s: {command}", flush=True)


def score(folder: Path) -> None:
    borrowed, adapted = (
        load_model(path) for path in (ROOT / "models/sm_90/triton-gemm.model", folder / "models/triton.model")
    )
    swept = load_dataset(folder / "test.parquet")
    test = swept.subset(sweep for sweep in swept.sweeps if swept.group(sweep.problem) not in adapted.groups)
    print(f"{len(test.sweeps)} problems that neither model saw, on {test.sweeps[0].device}")
    print(f"borrowed: {efficiency(test, borrowed):.3f}; adapted: {efficiency(test, adapted):.3f}")


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True)
    for command in (*manuals_commands(), SWEEP):
        run(command, folder)
    score(folder)


if __name__ == "__main__":
    main()
