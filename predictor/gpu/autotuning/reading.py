"""Reading a launch with one config. Only Triton's front end runs, which takes a small part of a compile."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.autotuner import Heuristics
from triton.runtime.jit import create_function_from_signature

from ...device import Device
from ...families.any_triton.work import Work
from ..runtime import target_of
from .arguments import span_of, storage_of
from .counting import ADDRESS_BITS, Parameter, Tally
from .integers import Integers
from .ir import Function
from .launch import Launch
from .store import digest

MOST_COPIED_BYTES = 2**22  # of a tensor that holds loop bounds or indices
MOST_REMEMBERED = 1024  # IRs
_MIDDLE = 1 << (ADDRESS_BITS - 1)  # of a parameter's addresses. Its tensor starts here, since an offset may be negative

_tallies: dict[str, Tally] = {}


class Reading(NamedTuple):
    work: Work
    written: list[Any]  # the arguments that it may change
    binary: str  # the same for all launches that one compile serves


class Reader:
    def __init__(self, launch: Launch, device: Device) -> None:
        self._launch, self._target = launch, _front_end_target(device)
        self._backend, self._bind = _binder(launch.jit, self._target)
        self._works: dict[tuple[Any, ...], Work] = {}
        self._on_host: dict[int, np.ndarray | None] = {}

    def read(self, config: triton.Config) -> Reading:
        jit, (args, kwargs) = self._launch.jit, self._launch.prepared(config)
        layer = self._launch.tuner.fn
        while layer is not jit:
            if not isinstance(layer, Heuristics):
                raise TypeError(f"a {type(layer).__name__} stands between the autotuner and the kernel")
            for name, heuristic in layer.values.items():
                kwargs[name] = heuristic({**dict(zip(layer.arg_names, args)), **kwargs})
            layer = layer.fn
        grid, _ = kwargs.pop("grid"), kwargs.pop("warmup")
        bound, specialization, options = self._bind(*args, **kwargs)
        grid = tuple(max(1, int(size)) for size in (*(grid(bound) if callable(grid) else grid), 1, 1)[:3])

        # Warps, stages and what is a multiple of 16 change only later stages of the compiler.
        kinds = [kind for kind, _ in specialization]
        key = repr([jit.cache_key, self._target, [_constants(*pair) for pair in zip(kinds, bound.values())]])
        if (tally := _tallies.get(key)) is None:
            if len(_tallies) >= MOST_REMEMBERED:
                _tallies.clear()
            packed = jit._pack_args(self._backend, kwargs, bound, specialization, options)
            tally = _tallies[key] = Tally(Function(self._ir_text(*packed)))

        hinted = [
            one for (kind, hint), value in zip(specialization, bound.values()) for one in _flat(kind, hint, value)
        ]
        values = [value for value, _ in hinted]
        same = key, grid, *(value for value in values if isinstance(value, int))
        if same not in self._works:
            parameters = [_parameter(place, *pair) for place, pair in enumerate(hinted)]
            self._works[same] = tally.work(parameters, grid, partial(self._stored, values))
        written = [values[place] for place in tally.function.written_parameters]
        return Reading(self._works[same], written, digest(specialization, options))

    def _ir_text(self, options: Any, signature: Any, constants: Any, attributes: Any) -> str:
        backend, source, context = (
            self._backend,
            ASTSource(self._launch.jit, signature, constants, attributes),
            ir.context(),
        )
        ir.load_dialects(context)
        backend.load_dialects(context)
        stages: dict[str, Any] = {}
        backend.add_stages(stages, options, source.language)
        codegen = backend.get_codegen_implementation(options)
        module = source.make_ir(self._target, options, codegen, backend.get_module_map(), context)
        return stages["ttir"](module, {}).str_nodebug()

    def _stored(self, values: list[Any], addresses: Integers, element_bytes: int) -> Integers | None:
        """The whole numbers at those addresses, such as where each sequence starts."""
        place = int(np.ravel(addresses)[0]) >> ADDRESS_BITS
        if not 0 <= place < len(values) or (tensor := storage_of(values[place])) is None:
            return None
        if id(tensor) not in self._on_host:
            span = span_of(tensor) if not tensor.is_meta and self._launch.may_synchronize else ()
            self._on_host[id(tensor)] = span.cpu().numpy() if 0 < len(span) <= MOST_COPIED_BYTES else None  # type: ignore
        if (data := self._on_host[id(tensor)]) is None or len(data) % element_bytes:
            return None
        places = (addresses - _address(place, tensor)) // element_bytes
        return np.int64(data.view(f"i{element_bytes}").take(places, mode="clip"))


def _front_end_target(device: Device) -> GPUTarget:
    """Before Hopper, the front end would turn descriptors into pointers and further parameters."""
    target = target_of(device)
    return target if device.is_amd else GPUTarget(target.backend, max(90, target.arch), target.warp_size)


@lru_cache(maxsize=MOST_REMEMBERED)
def _binder(jit: triton.JITFunction, target: GPUTarget) -> tuple[Any, Any]:
    backend = _backend(target)
    return backend, create_function_from_signature(jit.signature, jit.params, backend)


_backend = cache(make_backend)


def _constants(kind: Any, value: Any) -> Any:
    if isinstance(kind, tuple):
        return [_constants(*pair) for pair in zip(kind, value)]
    return getattr(value, "cache_key", value) if kind == "constexpr" else kind


def _flat(kind: Any, hint: Any, value: Any) -> Iterator[tuple[Any, bool]]:
    """What an argument becomes in the IR, each with whether it is known to be a multiple of 16."""
    if isinstance(kind, tuple):
        for three in zip(kind, hint, value):
            yield from _flat(*three)
    elif kind.startswith("tensordesc"):
        yield from ((one, True) for one in (value, *value.shape, *value.strides))
    elif kind != "constexpr":
        yield value, isinstance(hint, str) and "D" in hint  # the hint of an annotated argument of 1 is the number


def _parameter(place: int, value: Any, is_multiple_of_16: bool) -> Parameter:
    if (tensor := storage_of(value)) is not None:
        return Parameter(_address(place, tensor), tensor.nbytes, is_multiple_of_16)
    return Parameter(np.int64(value) if isinstance(value, int) and abs(value) < 2**63 else None, 0, is_multiple_of_16)


def _address(place: int, tensor: torch.Tensor) -> Integers:
    return np.int64((place << ADDRESS_BITS) + _MIDDLE + tensor.data_ptr() % 16)
