"""`terminal` and `direction`, the attributes by which a function tells `solve_ivp` what its zeros mean.

They are the only attributes of a function that compiled code can set, and only the solver reads them.
"""

from __future__ import annotations

import functools
import types
from typing import Any

from plait.capture.core import control
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import Function, Instance, Partial, Wrapper, cell_of
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current, refuse

NAMES = ("terminal", "direction")


class _Holders(dict[Function, Instance]):
    pass


class _Wrapped(dict[Function, Any]):
    pass


def note_wraps(wrapped: Any, wrapper: Any) -> Any:
    """`functools.wraps` copies attributes."""
    if isinstance(wrapper, Function):
        current().part(_Wrapped)[wrapper] = wrapped
    return wrapper


def _seen_through(function: Function) -> list[tuple[Any, str | None]]:
    """The caller's compiled functions that capture takes for this one, with their variables in the guards."""
    originals = surroundings().originals.items()
    return [(x, name) for name, x in originals if isinstance(x, Wrapper) and x.function is function.original]


def cell(function: Function, name: str) -> Cell:
    holders = current().part(_Holders)
    if function not in holders:
        real, source = (_seen_through(function) or [(function.original, function.source)])[0]
        holders[function] = holder = Instance(types.SimpleNamespace, real, source, function.name)
        if source is None:
            object.__setattr__(holder, "_born", function.born)
    return cell_of(holders[function], name)


def has_attribute(function: Function, name: str) -> Any:
    if any(name in vars(base) for base in types.FunctionType.__mro__):
        return True
    if name == "__wrapped__" and function in current().part(_Wrapped):
        return True
    if _seen_through(function) or function in current().part(_Wrapped):
        refuse(f"whether a compiled or wrapped function has `{name}` is not known while compiling")
    return control.on_each_option(lambda x: x is not UNBOUND, cell(function, name).value)


def _refuse_marked_partials() -> None:
    """Capture does not remember which object of the caller's a partial came from."""
    outside = surroundings()
    for source, real in list(outside.originals.items()):
        if type(real) is functools.partial:
            outside.guards.require(f"bool(vars({source})) is {bool(vars(real))}", "an event changed")
            if vars(real):
                refuse("an event is a `functools.partial` with attributes", "make it a `def` or a `lambda`")


def mark_of(event: Any, name: str) -> Any:
    """0 if it is not set."""
    if isinstance(event, Function):
        wrapped = current().part(_Wrapped).get(event)
        unset = 0 if wrapped is None else mark_of(wrapped, name)
        return control.on_each_option(lambda own: unset if own is UNBOUND else own, cell(event, name).value)
    if type(event) is not Partial:
        return current().language.call(getattr, (event, name, 0), {})
    _refuse_marked_partials()
    owner = event.args[0] if len(event.args) == 1 and not event.keywords else None
    if isinstance(owner, Instance) and isinstance(event.func, Function):
        is_method = surroundings().class_member(owner._class, event.func.__name__) is event.func
        if not is_method and cell(event.func, name).value is not UNBOUND:
            refuse("an event may be a method or a `functools.partial`", "make it a `def` or a `lambda`")
        return mark_of(event.func, name)
    return 0
