"""Tools whose tables need more than other names for the columns: CUTLASS's profiler and IREE's tuner."""

from collections.abc import Collection

import pandas as pd

from .sizes import split_shapes
from .table import Table

_CUTLASS_DERIVED = ["problem", "provider", "operationkind", "bytes", "flops", "flops/byte", "gb/s", "gflops", "p", "q"]
_IREE_KEPT = {"benchmark_time_us": "time_us", "baseline_benchmark_time_us": "baseline_time_us"}


def in_plain_columns(table: Table, taken: Collection[str]) -> Table:
    """`taken` are the columns that the caller reads as they are."""
    split_shapes(table, taken)
    if {"provider", "operationkind", "operation", "runtime"} <= set(table.frame):
        _cutlass(table)
    elif {"knob_m", "knob_n", "knob_k", "benchmark_time_us"} <= set(table.frame):
        _iree_tuner(table)
    return table


def _cutlass(table: Table) -> None:
    """An operand is written like `bf16:row`, and `Runtime` is in milliseconds."""
    is_cutlass = table.frame.provider.str.lower() == "cutlass"
    if not is_cutlass.all():
        table.source.note(f"left out {(~is_cutlass).sum():,} rows of another provider than CUTLASS")
    frame = table.frame[is_cutlass]
    operands = [name for name in ("a", "b", "c", "d") if name in frame] if "m" in frame else []
    operands = operands or [name for name in ("activation", "filter", "output") if name in frame]
    parts = {name: frame[name].str.replace("^fe", "e", regex=True).str.split(":") for name in operands}
    new: dict[str, pd.Series] = {"time_ms": frame.runtime}
    if len(operands) >= 3:
        (a, b), out = (parts[name] for name in operands[:2]), parts[operands[-1]]
        new |= {"a_type": a.str[0], "b_type": b.str[0], "out_dtype": out.str[0]}
        if "m" in frame:
            new |= {"trans_a": a.str[1] == "column", "trans_b": b.str[1] == "column", "out_layout": out.str[1]}
        else:
            new |= {"layout": a.str[1], "direction": frame.get("conv_kind", "fprop")}
    frame = frame.drop(columns=[*operands, *_CUTLASS_DERIVED, "runtime", "conv_kind"], errors="ignore").assign(**new)
    # These describe the problem, and say nothing where they never change.
    same = [
        name for name in ("alpha", "beta", "out_layout", "conv_mode") if name in frame and frame[name].nunique() < 2
    ]
    table.frame = frame.drop(columns=same)
    table.spellings |= {name: name for name in new} | {"time_ms": table.spellings["runtime"]}


def _iree_tuner(table: Table) -> None:
    """A candidate that was never tried is not one that failed."""
    frame = table.frame
    chosen, compiled, timed = (
        frame[name].astype(str).str.lower() != "false" if name in frame else pd.Series(True, frame.index)
        for name in ("to_compile", "compile_status", "to_benchmark")
    )
    kept = [name for name in frame if name.startswith("knob_") or name in (*_IREE_KEPT, "compile_status")]
    names = _IREE_KEPT | {f"knob_{size}": size for size in "mnk"}
    table.frame = frame.loc[chosen & (timed | ~compiled), kept].rename(columns=names)
    table.spellings |= {ours: table.spellings.get(theirs, theirs) for theirs, ours in names.items()}
