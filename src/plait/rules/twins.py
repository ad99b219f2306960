"""Derivatives through a library's objects, such as splines.

The real object is made and used as ever, and gives every value. Its *twin* is a model of it in NumPy, which
gives the derivatives. Any use that the twin does not cover meets only the real object, and so is refused.
"""

from __future__ import annotations

import functools
import inspect
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import libraries, object_rules
from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Opaque
from plait.capture.numpy.composing import demand
from plait.capture.python import library_functions
from plait.rules.modelling import with_slope_of

F = TypeVar("F", bound=Callable[..., Any])
State = tuple[tuple[Any, ...], tuple[Any, ...]]
"""The options of an object, which decide what code is emitted, and its arrays."""


class Uncovered(Exception):
    """The twin has no model of this object or of this call."""


class Twin:
    """A subclass is made from the options and then the arrays of a state.

    Its public methods, `__call__` and the operators model those of the real object. They are given the twins of any
    other objects, and return arrays or another twin.
    """

    classes: ClassVar[dict[type, type[Twin]]] = {}

    @staticmethod
    def _state(real: Any) -> State:
        raise NotImplementedError

    def _aligned(self, name: str, model: Any, value: Any) -> Any:
        """The model of a result, with any arbitrary choice made as the library has made it."""
        return model

    def __init_subclass__(cls, of: tuple[type, ...]) -> None:
        names = [x for x in vars(cls) if not x.startswith("_") or x in ("__call__", "__mul__", "__pow__")]
        for real in of:
            Twin.classes[real] = cls
            object_rules.METHODS.update({(real, name): _method(name) for name in names})


def _state_of(real: Any) -> State:
    return Twin.classes[type(real)]._state(real)


def _digest(real: Any) -> int:
    options, arrays = _state_of(real)
    total = zlib.crc32(repr(options).encode())
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def _real(value: Any) -> Any:
    example = object_rules.example_of(value)
    if not isinstance(value, Foreign) or type(example) not in Twin.classes:
        return value
    outside = surroundings()
    same_class = f"type({value.source}) is {outside.guards.constant(type(example))}"
    outside.guards.require(same_class, "the class of an object changed")
    return Opaque(outside.object(value.source), libraries.duplicate(example))


def _twin_of(value: Any, label: str) -> Any:
    example, outside = object_rules.example_of(value), surroundings()
    if type(example) not in Twin.classes:
        return value
    options, arrays = _state_of(example)
    if isinstance(value, Foreign):
        state = outside.guards.bind(f"{outside.guards.constant(_state_of)}({value.source})")
        outside.guards.require(
            f"{state}[0] == {outside.guards.constant(options)}", f"`{label}` has other options"
        )
        arrays = tuple(outside.take(x, f"{state}[1][{k}]", label) for k, x in enumerate(arrays))
    elif value.twin is None:

        def read(real: Any) -> tuple[Any, ...]:
            found, parts = _state_of(real)
            return found == options, *(np.array(x) for x in parts)

        is_alike, *arrays = current().language.call_library(read, [value], {}, name=label)  # type: ignore[assignment]
        demand(is_alike, f"the options of the object in `{label}` depend on the data", CompileError)
    else:
        twin, digest = value.twin
        is_same = current().language.call_library(_digest, [value], {}) == digest
        demand(
            is_same, f"`{label}` has no derivative once the object or its arrays are changed", CompileError
        )
        return twin
    return Twin.classes[type(example)](*options, *arrays)


def _given(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError:
        raise Uncovered from None
    return model(*args, **kwargs)


def _joined(value: Any, model: Callable[[], Any]) -> Any:
    location = builder().location
    try:
        with builder().provisional():
            made = model()
            if not isinstance(made, Twin):
                return with_slope_of(made, value)
            value.twin = made, current().language.call_library(_digest, [value], {})
    except Uncovered:
        builder().location = location
    return value


def _method(name: str) -> Callable[..., Any]:
    def handler(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        real, label = _real(owner), f"{type(object_rules.example_of(owner)).__name__}.{name}"
        value = current().language.call_method(real, name, *map(_real, args), **kwargs)

        def model() -> Any:
            twin, *others = (_twin_of(x, label) for x in (owner, *args))
            made = _given(getattr(twin, name), *others, **kwargs)
            return made if isinstance(made, Twin) else twin._aligned(name, made, stop_gradient(value))

        return _joined(value, model)

    return handler


def maker(of: Any) -> Callable[[F], F]:
    """Decorates a function that takes a sample of the object and then the arguments, and makes the twin."""

    def register(model: F) -> F:
        def handler(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            value = library_functions.call(function, args, kwargs)
            return _joined(value, functools.partial(_given, model, value.sample, *args, **kwargs))

        object_rules.MAKERS[of] = handler
        return model

    return register
