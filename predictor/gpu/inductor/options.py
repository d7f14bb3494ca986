"""The options that the backend adds to Inductor's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import list_options

from ...errors import InputError, unknown
from ...families.inductor import Inductor
from ...families.inductor_conv import InductorConv
from ...files import require_path
from ...model.file import opened
from ...model.model import Model
from ...problem import whole_number

NAMES = ("top_k", "model", "record")


@dataclass(frozen=True)
class Options:
    top_k: int = 1  # time this many and keep the fastest; 1 times nothing
    model: Model | None = None  # in the place of the shipped one
    record: Path | None = None  # add every timing to this dataset

    @staticmethod
    def split(given: Mapping[str, Any]) -> tuple["Options", dict[str, Any]]:
        """Ours, and those that are left for Inductor."""
        rest = {name.replace("-", "_"): value for name, value in given.items()}
        top_k, model, record = (rest.pop(name, None) for name in NAMES)
        if strangers := rest and rest.keys() - list_options():
            raise InputError(f"{unknown('option', min(strangers), NAMES)}, and Inductor's own")
        top_k, model = 1 if top_k is None else whole_number("top_k", top_k), opened(model)
        if model is not None and (
            model.header.kernel not in (Inductor.name, InductorConv.name) or model.header.winners_only
        ):
            raise InputError(
                f"the backend needs a model of timings of the kernel inductor or inductor-conv, not {model!r}"
            )
        if record is not None:
            require_path("record", record)
            if top_k == 1:
                raise InputError("record needs top_k above 1, or nothing is timed")
        return Options(top_k, model, None if record is None else Path(record).absolute()), rest
