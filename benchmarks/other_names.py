"""Our H100 GEMM timings as a stranger's table: under other names, with text knobs, and with or without a known tile.

Only the first picks of `predict` count, from all of the model's candidates. One that was not timed is the slowest.
"""

import tempfile
from pathlib import Path

import pandas as pd
from held_out import efficiency

from predictor import load_dataset, train

DATA = Path(__file__).parents[1] / "datasets" / "sm_90"
PROBLEM = ["m", "n", "k", "dtype", "batch", "trans_a", "trans_b"]
TILES = {"a tile that is known by its names": ["mPerBlock", "nPerBlock", "kPerBlock"], "no tile named": ["x", "y", "z"]}


def renamed(rows: pd.DataFrame, tile: list[str]) -> pd.DataFrame:
    """The speed is in TFLOPS, and the waves, the stages and the slices of K are text."""
    knobs = dict(zip(tile, (rows.block_m, rows.block_n, rows.block_k))) | {
        "team": rows.num_warps.map({1: "solo", 2: "small", 4: "medium", 8: "large", 16: "huge"}),
        "pipeline": "v" + rows.num_stages.astype(str),
        "reduction": "by" + rows.split_k.astype(str),
    }
    return rows[PROBLEM].assign(**knobs, tflops=2e-6 * rows.batch * rows.m * rows.n * rows.k / rows.time_us)


def main() -> None:
    rows = pd.read_parquet(DATA / "h100-gemm.parquet")
    for title, tile in TILES.items():
        with tempfile.TemporaryDirectory() as folder:
            table = renamed(rows, tile)
            table.to_parquet(path := Path(folder, "times.parquet"))
            knobs = list(table.columns[len(PROBLEM) : -1])
            training, test = load_dataset(path, device="h100", kernel="mine", knobs=knobs).split()
        print(f"{title}: {efficiency(test, train(training)):.3f} on {len(test.sweeps)} test problems", flush=True)


if __name__ == "__main__":
    main()
