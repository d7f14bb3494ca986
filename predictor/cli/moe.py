"""The exports for serving engines: vllm and sglang."""

import argparse
import logging
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..device import Device
from ..devices import get_device
from ..errors import InputError
from ..files import read_bytes, require_writable, write_text
from ..formats.moe.quantization import BY_METHOD
from . import options as shared
from .out import needs_force, refusal

if TYPE_CHECKING:
    from ..formats.moe.files import Subject

SGLANGS_TRITON = "3.8.0"
_FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}

log = logging.getLogger(__name__)


def add_exporters(exporters: Any) -> None:
    for engine, run in (("vllm", _vllm), ("sglang", _sglang)):
        parser = shared.add_command(exporters, engine, run)
        parser.set_defaults(engine=engine, out_files=[])  # their names come from the input
        parser.add_argument("--model-config", metavar="FILE", help="the model's config.json, or its folder")
        parser.add_argument("--shapes", metavar="LOG", help="or the engine's warning, which names the missing file")
        shared.add_device(parser, required=False)
        parser.add_argument("--out", required=True, metavar="DIR", help="the folder to point the engine at")
        parser.add_argument("--force", action="store_true", help="replace a file that has other configs")
        serving = parser.add_argument_group("how the engine is started, with --model-config")
        serving.add_argument("--tp", type=shared.count, metavar="N", help="its tensor-parallel size (default: 1)")
        serving.add_argument("--ep", type=shared.count, metavar="N", help="its expert-parallel size (default: 1)")
        serving.add_argument("--quantization", choices=BY_METHOD, help="if it quantizes the checkpoint as it loads it")
        if engine == "sglang":
            serving.add_argument("--disable-shared-experts-fusion", action="store_true", help="if it has that flag")
            parser.add_argument(
                "--triton-version",
                type=_version,
                metavar="X.Y.Z",
                help=f"the engine's (default: the warning's, else {SGLANGS_TRITON})",
            )
        shared.add_model(parser)
        shared.add_where(parser)


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+", text):
        raise argparse.ArgumentTypeError(f"must be like {SGLANGS_TRITON}, not {text!r}")
    return text


def _vllm(options: argparse.Namespace) -> None:
    """A tuned MoE config for vLLM, from a model's config.json or from vLLM's warning."""
    _write(options, _subjects(options)[0], Path(options.out))


def _sglang(options: argparse.Namespace) -> None:
    """A tuned MoE config for SGLang, from a model's config.json or from SGLang's warning."""
    subjects, text = _subjects(options)
    in_warning = re.search(r"not found at \S*configs/triton_(\d+_\d+_\d+)/", text)
    version = options.triton_version or (in_warning[1] if in_warning else SGLANGS_TRITON)
    _write(options, subjects, Path(options.out, "configs", f"triton_{version.replace('.', '_')}"))


def _subjects(options: argparse.Namespace) -> tuple[list[tuple["Subject", Device]], str]:
    """And the text of the log, if there is one."""
    from ..data.source import Source
    from ..formats.moe.device_names import name_in_files
    from ..formats.moe.files import subjects_in_log
    from ..formats.moe.model_config import Serving, subject_of_model

    if bool(options.model_config) == bool(options.shapes):
        raise InputError("give either the model's config.json as --model-config, or the engine's warning as --shapes")
    fuses = not getattr(options, "disable_shared_experts_fusion", False)
    if options.shapes:
        if options.tp or options.ep or options.quantization or not fuses:
            raise InputError("the warning names the file already, so how the engine is started needs no flags")
        source = Source(options.shapes)
        subjects = subjects_in_log(source, options.engine)
        return [(subject, _device_of(subject, options.device)) for subject in subjects], source.text
    if not options.device:
        raise InputError("--model-config needs --device")
    device = get_device(options.device)
    serving = Serving(options.engine, options.tp or 1, options.ep or 1, options.quantization, fuses)
    name = name_in_files(options.device, device, options.engine)
    return [(subject_of_model(options.model_config, serving, device, name), device)], ""


def _device_of(subject: "Subject", given: str | None) -> Device:
    """--device stands in for a name that we do not know, and must not contradict one that we do."""
    try:
        named = get_device(subject.device_name)
    except InputError as error:
        if given is None:
            raise InputError(f"{error}. Pass it as --device") from None
        return get_device(given)
    if given and (device := get_device(given)).arch != named.arch:
        raise InputError(f"the warning is from {named}, but --device is {device}")
    return get_device(given) if given else named


def _write(options: argparse.Namespace, subjects: list[tuple["Subject", Device]], folder: Path) -> None:
    """All of the files, or none."""
    from ..formats.moe.export import file_content

    contents = {
        folder / subject.file_name: file_content(subject.layer, device, options.model, options.where)
        for subject, device in subjects
    }
    for path, content in contents.items():
        require_writable(path)
        if needs_force(options, path) and read_bytes(path) != content.text.encode():  # it may be a tuner's hours
            raise refusal(path)
    for path, content in contents.items():
        write_text(path, content.text)
        log.info("wrote %s", path)
        for basis, count in content.evidence.most_common():
            log.info("  %d of its %d entries rest on %s", count, content.evidence.total(), basis)
    if options.shapes:
        log.info("a warning lacks the hidden size and top-k, so typical ones are assumed: --model-config has both")
    print(f"export {_FOLDER_VARIABLES[options.engine]}={shlex.quote(str(Path(options.out).resolve()))}")
