"""Random problems for a model to answer, so that a tree can learn its answers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import gcd, log
from random import Random

from ...columns import table_rows
from ...errors import InputError
from ...families.mixes import random_size
from ...model.model import Model
from ...problem import AnyProblem, Conv2d, Gemm, Problem, Signature

_DTYPES = {"f16": "bf16", "fp8": "fp8_e4m3"}


def within_range(model: Model, signature: Signature, random: Random) -> Iterator[Problem]:
    """Random problems of a signature, over the model's training range."""
    (_, *low), (batches, *high) = model.header.smallest, model.header.largest
    dtype = _DTYPES.get(signature.dtype, signature.dtype)

    def size(least: int, most: int, aligned: bool | None) -> int:
        value = random_size(random, least, most, aligned)
        return 2 ** round(log(value, 2)) if aligned and random.random() < 0.2 else value  # real layers often are

    for _ in range(5_000_000):
        n_aligned, k_aligned = "n" not in signature.unaligned, "k" not in signature.unaligned
        problem: Problem
        if signature.op == "gemm":
            trans_a, batch = signature.layout.startswith("a.T"), size(1, batches, None) if random.random() < 0.25 else 1
            m_aligned = "m" not in signature.unaligned if trans_a else random.choice((True, None, None))
            m, n, k = map(size, low, high, (m_aligned, n_aligned, k_aligned))
            problem = Gemm(m, n, k, dtype=dtype, batch=batch, trans_a=trans_a, trans_b=signature.layout.endswith("b.T"))
        else:
            side, (r, s) = (
                size(7, 512, None),
                random.choice([(1, 1)] * 3 + [(3, 3)] * 5 + [(5, 5), (7, 7), (1, 7), (1, 3)]),
            )
            problem = Conv2d(
                batch=2 ** random.randrange(9),
                in_h=side,
                in_w=side,
                filter_h=r,
                filter_w=s,
                pad_h=r // 2,
                pad_w=s // 2,
                in_channels=size(16 if k_aligned else 3, 2560, k_aligned),
                out_channels=size(low[1], high[1], n_aligned),
                stride=random.choice((1, 1, 2)),
                dtype=dtype,
                layout=signature.layout[:4],
            )
        if problem.signature == signature and 1e6 < problem.macs < 1e12 and not model.outside_range(problem):
            yield problem


def around(model: Model, measured: Sequence[AnyProblem], random: Random) -> Iterator[AnyProblem]:
    """For a user's table: those problems, and then ones like them, with some sizes swapped in or nudged."""
    yield from measured
    rows = table_rows(measured)
    for _ in range(200 * len(rows) + 100_000):
        row = dict(random.choice(rows))
        for name in (name for name in row if type(row[name]) in (int, float) and random.random() < 0.4):
            row[name] = size = random.choice(rows)[name]
            if type(size) is int and size > 8:  # a small one is a count, such as a filter's side
                step = gcd(size, 16)
                row[name] = step * max(1, round(size * random.lognormvariate(0, 0.3) / step))
        with suppress(InputError):  # such as a filter that is now larger than its input
            yield model.family.problem(row)
