"""What the engines call a GPU, since a file's name must have it to the letter."""

import re

from ...device import Device, known_devices
from ...driver import current_name
from ...errors import InputError

# The first rule that matches a product gives its driver's name, in capitals unless the rule says otherwise.
_RULES = {
    "h100": "NVIDIA H100 80GB HBM3",
    "(h.00)-pcie": r"NVIDIA \1 PCIe",
    "(h.00)-nvl": r"NVIDIA \1 NVL",
    "h20-3e": "NVIDIA H20-3e",
    "gh200": "NVIDIA GH200 480GB",
    "gh200-144gb": "NVIDIA GH200 144G HBM3e",
    "b300": "NVIDIA B300 SXM6 AC",
    "(a[18]00)": r"NVIDIA \1-SXM4-80GB",
    "(a[18]00)(?:-sxm)?-40gb": r"NVIDIA \1-SXM4-40GB",
    "(a[18]00)-pcie-80gb": r"NVIDIA \1 80GB PCIe",
    "t4": "Tesla T4",
    "rtx-(a.*)": r"NVIDIA RTX \1",
    r"rtx(\d+)-ada": r"NVIDIA RTX \1 Ada Generation",
    "rtx-pro-6000": "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
    "rtx-pro-6000-max-q": "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    "rtx-pro-6000-server": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
    r"rtx-pro-(\d+)-?(.*)": r"NVIDIA RTX PRO \1 \2 Blackwell",
    r"rtx(\d+)ti-?(.*)": r"NVIDIA GeForce RTX \1 Ti \2",
    r"rtx(\d+)-?(.*)": r"NVIDIA GeForce RTX \1 \2",
    "mi250x?": "AMD Instinct MI250X/MI250",
    "(mi.*)": r"AMD Instinct \1",
    r"rx(\d+)(.*)": r"AMD Radeon RX \1 \2",
    "r9700": "AMD Radeon AI PRO R9700",
    "(w.*)": r"AMD Radeon PRO \1",
    "radeon(80.*)": r"Radeon \1 Graphics",
    "radeon(.*)": r"AMD Radeon \1 Graphics",
    "(.*)": r"NVIDIA \1",
}
# vLLM goes by the chip's PCI id for these, whatever the driver says.
_OF_VLLM = {
    "mi300a": "AMD_Instinct_MI300A",
    "mi300x": "AMD_Instinct_MI300X",
    "mi308x": "AMD_Instinct_MI308X",
    "mi325x": "AMD_Instinct_MI325X",
    **dict.fromkeys(["rx7900xtx", "rx7900xt", "rx7900gre"], "AMD_Radeon_RX7900XTX"),
    **dict.fromkeys(["rx9070xt", "rx9070", "rx9070gre"], "AMD_Radeon_RX9070XT"),
    **dict.fromkeys(["radeon890m", "radeon880m"], "AMD_Radeon_890M"),
    **dict.fromkeys(["radeon8060s", "radeon8050s"], "AMD_Radeon_8060S"),
    "r9700": "AMD_Radeon_R9700",
}


def name_in_files(given: str, device: Device, engine: str) -> str:
    """`given` is how the user named the device. A driver's name is kept, since one product may have several."""
    if given == "auto":
        given = current_name()
    if engine == "vllm" and device.name in _OF_VLLM and not given.endswith("HF"):
        return _OF_VLLM[device.name]
    if re.match("(NVIDIA|AMD|Tesla|Radeon)[ _]", given):
        return given
    if device.bare_arch or device not in known_devices():
        raise InputError(
            f"the file's name needs the GPU's, and {given} does not say it: name a product, as in --device h100, "
            "or pass the engine's warning as --shapes"
        )
    found, form = next((found, form) for rule, form in _RULES.items() if (found := re.fullmatch(rule, device.name)))
    return " ".join(re.sub(r"\\(\d)", lambda place: found[int(place[1])].upper(), form).split())
