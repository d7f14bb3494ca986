"""A GPU as its driver describes it, made into a device."""

import logging
import os
import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from .device import NARROW_INSTRUCTION_RATE, Device, arch_distance, known_devices, named_device
from .errors import InputError, missing_extra

log = logging.getLogger(__name__)


class Report(NamedTuple):
    """What a driver says. 0 stands for a fact that it does not have."""

    name: str
    arch: str
    units: int
    l2_mib: float
    shared_bytes: int = 0
    shared_bytes_per_unit: int = 0
    bandwidth_tb_s: float = 0


def current_device() -> Device:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise missing_extra("the device auto", error.name, "gpu") from None
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU: name a device")
    return gpu_number(torch.cuda.current_device())


def current_name() -> str:
    """As the driver prints it."""
    import torch

    return torch.cuda.get_device_name()


def gpu_number(index: int | None) -> Device:
    """As PyTorch counts them. None is the current one."""
    import torch

    facts = torch.cuda.get_device_properties(index)
    counts = facts.multi_processor_count, facts.L2_cache_size / 2**20
    if torch.version.hip:
        return device_from(Report(facts.name, facts.gcnArchName.partition(":")[0], *counts))
    # Memory moves twice in each clock, whose rate is in kHz. A slice of a GPU reports the whole one's bus.
    bandwidth_tb_s = 0 if "MIG" in facts.name else 2 * facts.memory_clock_rate * facts.memory_bus_width / 8 / 1e9
    shared = facts.shared_memory_per_block_optin, facts.shared_memory_per_multiprocessor
    device = device_from(Report(facts.name, f"sm_{facts.major}{facts.minor}", *counts, *shared, bandwidth_tb_s))
    if device.arch == "sm_90" and os.environ.get("DISABLE_MMA_V3") == "1":  # Triton then compiles as for Ampere
        tflops = {family: NARROW_INSTRUCTION_RATE * rate for family, rate in device.tflops.items()}
        return replace(device, name=f"{device.name}-no-wgmma", mma_rows=16, tflops=tflops)
    return device


@cache
def device_from(report: Report) -> Device:
    """A listed product, or else its nearest relative. Either way with the driver's units, and rates scaled to those."""
    try:
        listed = named_device(report.name)
    except InputError:
        listed = None
    if listed is not None and listed.arch == report.arch:
        device = _with_units(listed, report)
        if 2 * device.units <= listed.units:  # a partition, which has its share of the memory system too
            share = device.units / listed.units
            device = replace(device, l2_mib=share * listed.l2_mib, bandwidth_tb_s=share * listed.bandwidth_tb_s)
        if device.units != listed.units:
            log.warning(
                "%s has %d SMs or CUs, and we list %d: its rates are scaled", device, device.units, listed.units
            )
        return device

    relative = _nearest_relative(report)
    scaled = _with_units(relative, report)
    device = replace(
        scaled,
        name=report.name,
        arch=report.arch,
        l2_mib=report.l2_mib or relative.l2_mib,
        shared_bytes=report.shared_bytes or relative.shared_bytes,
        shared_bytes_per_unit=report.shared_bytes_per_unit or relative.shared_bytes_per_unit,
        bandwidth_tb_s=report.bandwidth_tb_s or relative.bandwidth_tb_s * scaled.units / relative.units,
    )
    if device.amd_instructions != relative.amd_instructions:  # as for RDNA2, which has no matrix unit
        device = replace(device, mma={})
    assumed = "matrix rates" if report.bandwidth_tb_s else "matrix rates and bandwidth"
    log.warning(
        "%s is not a listed GPU. Its %s are assumed to be those of %s, scaled from %d SMs or CUs to its %d",
        *(device, assumed, relative, relative.units, device.units),
    )
    return device


def _with_units(device: Device, report: Report) -> Device:
    if (units := report.units) == device.units:
        return device
    return replace(
        device, units=units, tflops={family: rate * units / device.units for family, rate in device.tflops.items()}
    )


def _nearest_relative(report: Report) -> Device:
    """The typical product of the nearest arch. GeForce cards have half the matrix rate, so like goes with like."""
    archs = {device.arch for device in known_devices() if device.shares_vendor_with(report.arch)}
    nearest = min(sorted(archs), key=lambda arch: arch_distance(report.arch, arch))
    products = [
        replace(named_device(nearest), bare_arch=False),
        *(one for one in known_devices() if one.arch == nearest),
    ]
    return min(products, key=lambda one: bool(re.match(r"rtx\d0[5-9]0", one.name)) != ("GeForce" in report.name))
