"""Taking over `triton.autotune`. PyTorch is not imported here: under `predictor run` it may be half imported."""

from contextlib import ExitStack
from typing import Any

import triton
from triton.runtime import Autotuner

from ...problem import whole_number
from ..refusals import REFUSALS
from .summary import SUMMARY

_tritons_run = Autotuner.run


def enable(top_k: int | None = None) -> ExitStack:
    """Take over every `triton.autotune` in this process, also those that were declared before.

    With `top_k`, just so many configs are timed for each key, and with 1 none. In a `with` statement it lasts for the
    block.
    """
    top_k = None if top_k is None else whole_number("top_k", top_k)
    undo = ExitStack()
    undo.callback(SUMMARY.say)
    undo.callback(setattr, Autotuner, "run", Autotuner.run)
    Autotuner.run = lambda tuner, *args, **kwargs: run(tuner, args, kwargs, top_k)
    return undo


def run(tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any], top_k: int | None, device: Any = None) -> Any:
    """What `Autotuner.run` does, but for how a key's config is found."""
    arguments = dict(zip(tuner.arg_names, args), **kwargs)
    if len(tuner.configs) == 1:
        return launch_with(tuner, tuner.configs[0], arguments, args, kwargs)
    key = tritons_key(tuner, arguments)
    if (config := tuner.cache.get(key)) is not None:
        try:
            return launch_with(tuner, config, arguments, args, kwargs)
        except REFUSALS:  # an argument outside the key made another binary, which needs more
            pass

    from .choosing import choose
    from .launch import Launch
    from .ranks import may_wait_for_other_ranks

    launch = Launch(tuner, args, kwargs)
    if launch.may_synchronize and may_wait_for_other_ranks(tuner):
        return _tritons_run(tuner, *args, **kwargs)
    choice = choose(launch, key, launch.survivors(), top_k, device=device)
    if choice.is_final:
        settle(tuner, key, choice.config, arguments)
    return launch_with(tuner, choice.config, arguments, args, kwargs)


def tritons_key(tuner: Autotuner, arguments: dict[str, Any]) -> tuple[Any, ...]:
    dtypes = [
        str(value.dtype) for name, value in arguments.items() if hasattr(value, "dtype") and name in tuner.arg_names
    ]
    return *[arguments[name] for name in tuner.keys if name in arguments and name in tuner.arg_names], *dtypes


def settle(tuner: Autotuner, key: tuple[Any, ...], config: triton.Config, arguments: dict[str, Any]) -> None:
    """Triton zeroes `reset_to_zero` before a key's first launch, and a program may count on that."""
    if key not in tuner.cache:
        tuner.pre_hook({**arguments, **config.all_kwargs()}, reset_only=True)
    tuner.cache[key] = config


def launch_with(
    tuner: Autotuner, config: triton.Config, arguments: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    tuner.best_config, meta = config, config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook({**arguments, **meta})
    return tuner.fn.run(*args, **kwargs, **meta)
