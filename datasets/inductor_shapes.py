"""Prints the problems of `h100-inductor-gemm`, for `predictor collect --kernel inductor --shapes`.

Most are those of the classic kernel. They come by signature, so that one is timed while the next one compiles.
"""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import pandas as pd

from predictor import Gemm
from predictor.columns import table_rows
from predictor.families.mixes import random_size

COLUMNS = ["m", "n", "k", "dtype", "batch", "trans_a", "trans_b"]
LARGE_MACS = 5e10  # few larger ones are kept, since they are slow to sweep and ATen wins most


def problems(random: Random) -> list[Gemm]:
    rows = pd.read_parquet(Path(__file__).parent / "sm_90" / "h100-gemm.parquet", columns=COLUMNS).drop_duplicates()
    known = [Gemm(**row) for row in rows.to_dict("records")]
    known = [problem for problem in known if problem.macs < LARGE_MACS or random.random() < 0.4]
    random.shuffle(known)
    aligned = [problem for problem in known if not problem.signature.unaligned]

    def plain(layout: str, dtype: str = "bf16") -> list[Gemm]:
        return [p for p in aligned if (p.layout, p.dtype, p.batch) == (layout, dtype, 1)]

    def batched(count: int, **layout: bool) -> list[Gemm]:
        """As in attention: one size is a head's, and the others are lengths of sequences."""
        found = []
        while len(found) < count:
            sizes = [random_size(random, 16, 2048), random_size(random, 16, 2048)]
            sizes.insert(random.choice((1, 2)), random_size(random, 32, 512))
            if not layout.get("trans_a") and random.random() < 0.4:
                sizes[0] = random_size(random, 1, 1024, None)
            problem = Gemm(*sizes, batch=random_size(random, 2, 1024, None), **layout)
            found += [problem] * (2e6 < problem.macs < LARGE_MACS and problem.as_gemm.out_elements < 2**28)
        return found

    linear = plain("a @ b.T")
    return [
        *linear,
        *(replace(p, k=p.k + random.choice((8, 16, 32))) for p in random.sample(linear, 250)),
        *(replace(p, n=p.n + 8) for p in random.sample(linear, 60)),
        *plain("a @ b"),
        *plain("a.T @ b"),
        *(replace(p, k=p.k + random.randrange(1, 16)) for p in random.sample(plain("a.T @ b"), 80)),
        *plain("a @ b.T", "fp8_e4m3"),
        *batched(250, trans_b=True),
        *batched(250),
        *batched(200, trans_a=True),
        *(replace(p, n=p.n + random.randrange(1, 8)) for p in random.sample(linear, 250)),
        *(replace(p, dtype="tf32", out_dtype="") for p in random.sample(linear, 300) if p.macs < LARGE_MACS),
    ]


if __name__ == "__main__":
    pd.DataFrame(table_rows(problems(Random(0)))).to_csv(sys.stdout, index=False)
