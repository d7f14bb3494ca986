"""A dict for values that callers share, such as the knobs of a remembered prediction."""

from typing import Any, NoReturn


class FrozenDict(dict):
    """Unlike a `MappingProxyType`, it can be pickled, copied and written as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this mapping is shared, so it cannot change: copy it with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return FrozenDict, (dict(self),)
