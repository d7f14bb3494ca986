"""A GPU as its driver describes it, made into a device."""

import logging
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from .device import Device, arch_distance, get_device, known_devices
from .errors import InputError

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


@cache
def device_from(report: Report) -> Device:
    """A listed product, or else its nearest relative. Either way with the driver's units, and rates scaled to those."""
    try:
        listed = get_device(report.name)
    except InputError:
        listed = None
    if listed is not None and listed.arch == report.arch:
        device = _with_units(listed, report)
        if device.units != listed.units:
            log.warning(
                "%s has %d units, not the %d that we list: its rates are scaled", device, device.units, listed.units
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
        "%s is not a listed GPU. Its %s are assumed to be those of %s, scaled from %d units to its %d",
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
    """The typical product of the nearest arch."""
    archs = {device.arch for device in known_devices() if device.shares_vendor_with(report.arch)}
    nearest = min(sorted(archs), key=lambda arch: arch_distance(report.arch, arch))
    return replace(get_device(nearest), bare_arch=False)
