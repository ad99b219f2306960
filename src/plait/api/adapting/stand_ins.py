"""What rewritten code holds in place of text and objects that exist only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from plait.api.adapting.lessons import give_up
from plait.capture.core.trace import current, is_capturing
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer


def tensor(x: Any) -> Any:
    """A framework's variable gives its value."""
    return x.__plait_value__() if hasattr(type(x), "__plait_value__") else x


def mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) in (list, tuple) or (isinstance(x, tuple) and hasattr(x, "_make")):
        return getattr(x, "_make", type(x))([mapped(function, item) for item in x])
    return {key: mapped(function, item) for key, item in x.items()} if type(x) is dict else function(x)


def symbols_in(x: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped(leaves.append, x)
    return [leaf for leaf in leaves if isinstance(leaf, Symbolic)]


class Later(Symbolic):
    """`_make(*_parts)`, which a deferred statement can have."""

    def __init__(self, make: Callable[..., Any], *parts: Any) -> None:
        self._make, self._parts = make, mapped(lambda x: x.copy() if isinstance(x, Array) else x, parts)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        give_up("this is needed while compiling, but it is known only at run time")

    __repr__ = __str__ = __bool__ = __hash__ = __eq__ = __array__ = _refuse


class Text(Later):
    def __add__(self, other: Any) -> Text:
        return Text(operator.add, self, other)

    def __radd__(self, other: Any) -> Text:
        return Text(operator.add, other, self)


def text(template: Callable[..., str], *fields: Any) -> Any:
    """An f-string."""
    is_late = is_capturing() and symbols_in(values := mapped(tensor, fields))
    return Text(template, *values) if is_late else template(*fields)


class Result(Later):
    """An object that a library gives, such as the outcome of one of SciPy's tests."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return results(current().language.call(getattr, (*self._parts, name), {}))

    def __getitem__(self, key: Any) -> Any:
        return results(current().language.call(operator.getitem, (*self._parts, key), {}))

    def __iter__(self) -> Iterator[Any]:
        return iter(results(current().language.call(tuple, self._parts, {})))


def results(found: Any) -> Any:
    """What capture gives, as code that runs directly can use it."""
    if not all(isinstance(x, Tracer | Opaque) for x in symbols_in(found)):
        give_up("this gives an object that exists only at run time")
    return mapped(lambda x: Result(lambda same: same, x) if isinstance(x, Opaque) else x, found)


def taken_apart(structure: Any, operands: list[Any]) -> Callable[[Iterator[Any]], Any]:
    """Collects the run-time values in it. Gives a function that takes their values and builds it anew."""

    def builder(x: Any) -> Any:
        if isinstance(x, Later):
            make, parts = x._make, taken_apart(x._parts, operands)
            return lambda supply: make(*parts(supply))
        if isinstance(x, Tracer | Opaque):
            operands.append(x)
            return next
        return lambda supply: x

    builders = mapped(builder, structure)
    return lambda supply: mapped(lambda build: build(supply), builders)
