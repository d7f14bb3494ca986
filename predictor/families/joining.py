"""Sweeps of our two kernels as one dataset of the kernel `auto`, with the vendor library as one more candidate."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..data.dataset import Dataset, DatasetBuilder, Sweep
from ..device import Device
from ..errors import InputError
from ..problem import Problem
from .ours import OURS, joined
from .tma import Tma, obstacle
from .vendor import VENDOR

log = logging.getLogger(__name__)


def join(name: str, datasets: Mapping[str, Dataset]) -> Dataset:
    """`datasets` go by their kernel. A problem needs a sweep of each one that can run it, and the vendor's time."""
    if strangers := datasets.keys() - OURS.keys():
        raise InputError(f"the {name} kernel joins timings of {' and '.join(OURS)}, not of {min(strangers)}")
    builder, numbers = DatasetBuilder(), {}
    sweeps: dict[tuple[Device, Problem], dict[str, Sweep]] = {}
    for kernel in (one for one in OURS if one in datasets):
        numbers[kernel] = np.array([builder.config_id(joined(kernel, config)) for config in datasets[kernel].configs])
        for sweep in datasets[kernel].sweeps:
            sweeps.setdefault((sweep.device, sweep.problem), {})[kernel] = sweep
    # Without the TMA kernel's sweeps, a GPU would be left with only the problems that this kernel cannot run.
    with_tma = {device for (device, _), by_kernel in sweeps.items() if Tma.name in by_kernel}
    complete = 0
    for (device, problem), by_kernel in sweeps.items():
        able = [one for one in numbers if one != Tma.name or _needs_tma(device, problem, with_tma)]
        # The vendor's closest rival is the TMA kernel, so its time is the one that was taken beside that kernel's.
        notes = replace(by_kernel.get(Tma.name, next(iter(by_kernel.values()))).notes, peers_timed=False)
        if by_kernel.keys() >= set(able) and notes.vendor_time_us > 0:
            complete, number = complete + 1, builder.sweep_id(device, problem, notes)
            builder.add(device, problem, VENDOR, notes.vendor_time_us)
            for kernel, sweep in by_kernel.items():
                builder.extend(number, numbers[kernel][sweep.configs], sweep.times_us, sweep.in_space, sweep.skipped)
    if not complete:
        raise InputError("no problem has both a vendor_time_us and a sweep of each kernel that can run it")
    if complete < len(sweeps):
        log.info(
            "%s problems are left out, for want of a kernel's sweep or the vendor's time", f"{len(sweeps) - complete:,}"
        )
    parts = list(datasets.values())
    metadata = replace(
        parts[0].metadata,
        kernel=name,
        compiler="; ".join(sorted({part.metadata.compiler for part in parts} - {""})),
        tuner_chose=any(part.metadata.tuner_chose for part in parts),
    )
    return builder.build(metadata, [source for part in parts for source in part.sources])


def _needs_tma(device: Device, problem: Problem, with_tma: set[Device]) -> bool:
    return device.has_tma and (device not in with_tma or not obstacle(problem))
