"""The table of registers that the `triton` kernel's features read, compiled anew. It needs no GPU.

    python datasets/registers.py 100     # compare so many random entries with the compiler; exits 1 if one differs
    python datasets/registers.py write   # compile every entry, and write the table

The table is of Triton 3.6, as the timings are. Models read it, so after writing other counts, train them again.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from random import Random

from predictor import Config, Gemm, get_device
from predictor.families.triton import REGISTER_TABLE
from predictor.files import write_text
from predictor.gpu.kernels.cross_compile import usage


def compiled_registers(entry: tuple[str, str]) -> int:
    (_, dtype, layout, unaligned), (*numbers, splits) = entry[0].split("|"), map(int, entry[1].split())
    m, n, k = (4096 + (dim in unaligned) for dim in "mnk")
    problem = Gemm(
        m,
        n,
        k,
        dtype={"f16": "bf16"}.get(dtype, dtype),
        trans_a=layout.startswith("a.T"),
        trans_b=layout.endswith(".T"),
    )
    return usage(problem, Config(*numbers, split_k=1 + splits), get_device("h100")).registers


def main(what: str) -> int:
    table = json.loads(REGISTER_TABLE.read_text())
    entries = [(signature, binary) for signature, binaries in table.items() for binary in binaries]
    if what != "write":
        entries = Random(0).sample(entries, int(what))
    differing = 0
    with ProcessPoolExecutor() as pool:
        for (signature, binary), count in zip(entries, pool.map(compiled_registers, entries)):
            if count != table[signature][binary]:
                print(f"{signature} {binary}: the table has {table[signature][binary]}, the compiler {count}")
                table[signature][binary], differing = count, differing + 1
    print(f"{len(entries) - differing} of {len(entries)} entries were right")
    if what == "write":
        lines = (f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'))}" for key, row in table.items())
        write_text(REGISTER_TABLE, "{\n" + ",\n".join(lines) + "\n}\n")
    return int(what != "write" and differing > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
