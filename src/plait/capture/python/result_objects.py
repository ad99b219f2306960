"""SciPy's results that are tuples with further attributes, in the source that capture follows.

Each is an object with a tuple inside. SciPy makes some of their methods with `exec`, so those are here.
"""

from __future__ import annotations

from typing import Any

from plait.capture.core import libraries
from plait.capture.core.container_classes import ITEMS
from plait.capture.core.objects import Function, Instance, new_instance, set_own
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current


@implements(tuple.__new__)
def _new(cls: type, items: Any = (), /) -> Instance:
    if libraries.package_of(cls) != "scipy" or hasattr(cls, "_make"):
        raise NotNative
    return new_instance(cls, {ITEMS: current().language.call(tuple, (items,), {})})


def is_generated(module: Any) -> bool:
    return str(module).startswith("namedtuple_")


def sets_attributes(function: Any, args: tuple[Any, ...]) -> bool:
    if not isinstance(function, Function) or function.name not in ("__init__", "__setattr__"):
        return False
    return is_generated(function.globals.get("__name__")) and isinstance(args[0], Instance)


def set_attributes(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    owner = args[0]
    given = (
        {x: kwargs[x] for x in owner._class._extra_fields}
        if function.name == "__init__"
        else dict([args[1:]])
    )
    for name, value in given.items():
        set_own(owner, name, value)
