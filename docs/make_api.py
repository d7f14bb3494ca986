"""Prints docs/api.md, from the docstrings of the public API. `make docs` writes it."""

import inspect
import re
import textwrap
from typing import Any

import predictor
from predictor import gpu
from predictor.data.dataset import Dataset
from predictor.limits import Check

INTRODUCTION = """\
# The Python API

```pycon
>>> from predictor import Gemm, rank
>>> for pick in rank(Gemm(m=32, n=4096, k=4096, trans_b=True), "h100", top=2):
...     print(pick.source, pick.config)
model 64x32x128, 4 warps, 6 stages
model 32x32x128, 4 warps, 6 stages

```

The names on this page keep working in later releases, as do the command line, the
[backend's options](torch-compile.md#options) and the [stored formats](formats.md). Everything else may change.
`make docs` writes this page from the docstrings.
"""
SECTIONS: dict[str, list[Any]] = {
    "Predicting": [predictor.predict, predictor.rank, predictor.Prediction, predictor.check, Check],
    "Problems, configs and GPUs": [
        *(predictor.Gemm, predictor.Conv2d, predictor.Config),
        *(predictor.get_device, predictor.Device),
    ],
    "Training": [
        *(predictor.load_dataset, Dataset, Dataset.summary, Dataset.to_frame),
        *(predictor.train, predictor.Model, predictor.Model.save, predictor.load_model, predictor.evaluate),
    ],
    "Errors": [predictor.InputError],
    "On a GPU: `predictor.gpu`": [gpu.enable, gpu.autotune, gpu.matmul, gpu.conv2d],
}
NOT_CALLED = (predictor.Prediction, Check, Dataset, predictor.Model, predictor.InputError)  # only we make these


def signature(thing: Any) -> str:
    """Without the types of the arguments, whose aliases would tell a reader nothing."""
    whole = inspect.signature(thing)
    parameters = [one.replace(annotation=one.empty) for name, one in whole.parameters.items() if name != "self"]
    text = f"{thing.__qualname__}{inspect.Signature(parameters)}".replace("<factory>", "{}")
    if inspect.isfunction(thing):
        returned = inspect.formatannotation(whole.return_annotation)
        text += " -> " + re.sub(r"(\w+\.)+", "", returned)
    return textwrap.fill(text, 100, subsequent_indent="    ")


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for title, things in SECTIONS.items():
        parts.append(f"## {title}")
        for thing in things:
            call = [] if thing in NOT_CALLED else [f"```text\n{signature(thing)}\n```"]
            parts += [f"### `{thing.__qualname__}`", *call, inspect.getdoc(thing)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
