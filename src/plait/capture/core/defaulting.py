"""A `Counter`, or a `defaultdict` of a built-in class, whose keys are known while compiling."""

from __future__ import annotations

import collections
import functools
from typing import Any, NoReturn

from plait.capture.core.trace import current, refuse

_FACTORIES = (list, dict, set, int, float)


class Defaulting(dict[Any, Any]):
    """It has a subclass for each factory, so that it can be made from its items as a dict is."""

    default_factory: type
    python_type: type = collections.defaultdict

    def __missing__(self, key: Any) -> Any:
        return current().language.call_method(self, "__missing__", key)

    @classmethod
    def fromkeys(cls, *args: Any) -> NoReturn:
        refuse(f"`fromkeys` is not supported on a `{cls.python_type.__name__}`", "call it on `dict`")

    def copy(self) -> Defaulting:
        return type(self)(self)

    def __or__(self, other: Any) -> Any:
        return type(self)(dict(self) | other)

    def __ror__(self, other: Any) -> Any:
        return type(self)(other | dict(self))

    def __repr__(self) -> str:
        return repr(maker_of(self)(dict(self)))


class Counting(Defaulting):
    python_type = collections.Counter
    METHODS = ("update", "subtract", "total", "most_common", "__delitem__", "__iadd__", "__isub__")
    """Capture follows these."""

    def __missing__(self, key: Any) -> int:
        return 0

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("this is not supported on a `Counter`", "use a dict")

    def subtract(self) -> None: ...
    def total(self) -> None: ...
    def most_common(self) -> None: ...

    __or__ = __ror__ = __ior__ = __and__ = __rand__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __neg__ = __pos__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = elements = _refuse


@functools.cache
def _subclass(factory: type) -> type[Defaulting]:
    return type("defaultdict", (Defaulting,), {"default_factory": factory})


def with_factory(factory: Any) -> type[Defaulting] | None:
    return _subclass(factory) if any(factory is known for known in _FACTORIES) else None


def kind_for(container: Any) -> type[Defaulting] | None:
    """What stands for one of the caller's."""
    if type(container) is collections.Counter:
        return Counting
    return with_factory(container.default_factory) if type(container) is collections.defaultdict else None


def maker_of(container: Any) -> Any:
    """What makes the user's kind of dict from a plain one."""
    if isinstance(container, Counting):
        return collections.Counter
    if isinstance(container, Defaulting):
        return functools.partial(collections.defaultdict, container.default_factory)
    return type(container)
