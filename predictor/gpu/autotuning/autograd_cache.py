"""Keeping PyTorch from replaying an old pick for a kernel inside a `triton_op`.

AOTAutograd's cache knows such an op by its name and its kernel's source, and nothing of configs, models or `accept`.
So a compile that picks inside an op neither reads nor writes that cache. Inductor's cache, one level down, has the
picked configs in its key, and still spares the compiling.
"""

from typing import Any
from weakref import WeakSet

from torch._functorch._aot_autograd import autograd_cache
from torch._guards import TracingContext

_compiles_with_a_pick: WeakSet[TracingContext] = WeakSet()
_stock_check, _stock_save = autograd_cache.check_cacheable, autograd_cache.AOTAutogradCache.save


def keep_out_of_autograd_cache() -> None:
    """The compile that is under way, if there is one."""
    if (context := TracingContext.try_get()) is not None:
        _compiles_with_a_pick.add(context)


def _check_cacheable(*args: Any, **kwargs: Any) -> None:
    if TracingContext.try_get() in _compiles_with_a_pick:
        raise autograd_cache.BypassAOTAutogradCache("its key would not hold the config that tile-predictor picked")
    _stock_check(*args, **kwargs)


def _save(*args: Any, **kwargs: Any) -> None:
    """A backward op is first traced after the check."""
    if TracingContext.try_get() not in _compiles_with_a_pick:
        _stock_save(*args, **kwargs)


autograd_cache.check_cacheable = _check_cacheable
autograd_cache.AOTAutogradCache.save = staticmethod(_save)
