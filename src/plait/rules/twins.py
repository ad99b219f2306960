"""Derivatives through a library's objects, such as splines.

The real object is made and used as ever, and gives the values. Its *twin* is a model of it in NumPy, which
gives the derivatives. Any use that the twin does not cover meets only the real object, and so is refused.
"""

from __future__ import annotations

import functools
import inspect
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import containers, object_rules
from plait.capture.core.budget import OverBudget
from plait.capture.core.callers_objects import at_run_time
from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import derivative
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Opaque
from plait.capture.library.held_arrays import shares
from plait.capture.numpy.composing import demand
from plait.capture.python import library_functions
from plait.rules.common import Linearised, call
from plait.rules.modelling import with_slope_of

F = TypeVar("F", bound=Callable[..., Any])
State = tuple[tuple[Any, ...], tuple[Any, ...]]
"""The options of an object, which decide what code is emitted, and its arrays."""
_OPERATORS = ("__mul__", "__pow__")


class Uncovered(Exception):
    """The twin has no model of this object or of this call."""


class Twin:
    """A subclass is made from the options and then the arrays of a state.

    Its public methods, `__call__` and its operators model those of the real object. They are given the
    twins of any other objects, and return an array or another twin.
    """

    classes: ClassVar[dict[type, type[Twin]]] = {}
    _exact: ClassVar[tuple[str, ...]] = ()
    """The methods that give the right values too, and so take the place of those of the caller's object."""
    _is_exact = True
    """Whether they do so for this object."""

    @staticmethod
    def _state(real: Any) -> State:
        raise NotImplementedError

    def _aligned(self, name: str, model: Any, value: Any) -> Any:
        """The model of a result, with any arbitrary choice made as the library has made it."""
        return model

    def __init_subclass__(cls, of: tuple[type, ...]) -> None:
        names = [x for x in vars(cls) if not x.startswith("_") or x in ("__call__", *_OPERATORS)]
        for real in of:
            Twin.classes[real] = cls
            object_rules.METHODS.update({(real, name): _method(name) for name in names})
            object_rules.NATIVE.update(
                {(real, name): functools.partial(_natively, name) for name in cls._exact}
            )


def _state_of(real: Any) -> State:
    return Twin.classes[type(real)]._state(real)


def _digest(real: Any) -> int:
    options, arrays = _state_of(real)
    total = zlib.crc32(repr(options).encode())
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


class _Pairing:
    """Holds until something changes the real object. A change that capture cannot see alters its digest."""

    def __init__(self, real: Opaque, twin: Twin, sources: Sequence[Any]) -> None:
        """`sources` are the arguments of the call that made it."""
        self._twin, self._block = twin, builder().block
        self._digest = current().language.call_library(_digest, [real], {})
        self._is_used = self._is_broken = False
        self._relatives = [x.twin for x in sources if isinstance(x, Opaque) and x.twin]
        for array in containers.arrays_in(sources):
            if shares().is_kept(array):
                array.storage.watchers.append(self._break)
        for relative in self._relatives:  # they may share arrays
            relative._relatives.append(self)

    def _break(self) -> None:
        if self._is_broken or self._block not in builder().open_blocks():
            return
        if self._is_used and builder().loops_since(self._block):
            cause = "an object of SciPy's, or an array that it refers to, is changed in a loop that uses it"
            refuse(cause, "make the object inside the loop")
        self._is_broken = True
        builder().undos.append(lambda: setattr(self, "_is_broken", False))
        for relative in self._relatives:
            relative._break()

    def after_call(self, is_changed: bool, result: Any) -> None:
        """Of any library function that is given the object."""
        if is_changed:
            self._break()
        for array in containers.arrays_in(result):
            if array.storage.holder is not None:
                array.storage.watchers.append(self._break)

    def twin_of(self, real: Opaque, label: str) -> Twin | None:
        if self._is_broken:
            return None
        self._is_used = True
        is_same = current().language.call_library(_digest, [real], {}) == self._digest
        demand(is_same, f"`{label}` has no derivative once the object has been changed", CompileError)
        return self._twin


def _callers_arrays(value: Foreign, state: State, label: str) -> Sequence[Any]:
    outside, (options, arrays) = surroundings(), state
    source = outside.guards.bind(f"{outside.guards.constant(_state_of)}({value.source})")
    is_alike = f"{source}[0] == {outside.guards.constant(options)} and len({source}[1]) == {len(arrays)}"
    outside.guards.require(is_alike, f"the options of the object in `{label}` changed")
    return [outside.take(x, f"{source}[1][{k}]", label) for k, x in enumerate(arrays)]


def _read_arrays(value: Opaque, state: State, label: str) -> Sequence[Any]:
    """First, whether it has these options. The call is refused if differentiated values went into it."""

    def read(real: Any) -> tuple[Any, ...]:
        options, arrays = _state_of(real)
        return options == state[0], *map(np.array, arrays)

    return tuple(current().language.call_library(read, [value], {}, name=label))


def _twin_of(value: Any, label: str) -> tuple[Any, Any]:
    """And whether the object turns out to have the options that the twin assumes."""
    example, is_alike = object_rules.example_of(value), True
    if type(example) not in Twin.classes:
        return value, is_alike
    if isinstance(value, Opaque) and value.twin and (twin := value.twin.twin_of(value, label)):
        return twin, is_alike
    state = _state_of(example)
    if isinstance(value, Foreign):
        arrays = _callers_arrays(value, state, label)
    else:
        is_alike, *arrays = _read_arrays(value, state, label)
    return Twin.classes[type(example)](*state[0], *arrays), is_alike


def _demand_alike(is_alike: Any) -> None:
    demand(is_alike, "an object of SciPy's has no derivative if its options change as it runs", CompileError)


def _assuming(model: Any, is_alike: Any) -> Any:
    return model


@derivative(of=_assuming, wrt=0, mode="forward")
def _only_if_needed(model: Any, is_alike: Any) -> Linearised:
    _demand_alike(is_alike)
    return model, lambda d: d


def _given(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError:
        raise Uncovered from None
    return model(*args, **kwargs)


def joined(value: Any, model: Callable[[], Any], sources: Sequence[Any]) -> Any:
    location = builder().location
    try:
        with builder().provisional():
            made = model()
            if not isinstance(made, Twin):
                return with_slope_of(made, value)
            value.twin = _Pairing(value, made, sources)
    except OverBudget:
        raise
    except (Uncovered, CompileError):
        builder().location = location
    return value


def _method(name: str) -> Callable[..., Any]:
    def handler(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        real, label = at_run_time(owner), f"{type(object_rules.example_of(owner)).__name__}.{name}"
        if name in _OPERATORS:
            value = current().language.call_library(
                getattr(operator, name), [real, *map(at_run_time, args)], kwargs
            )
        else:
            value = current().language.call_method(real, name, *map(at_run_time, args), **kwargs)

        def model() -> Any:
            (twin, *others), conditions = zip(*(_twin_of(x, label) for x in (owner, *args)))
            made = _given(getattr(twin, name), *others, **kwargs)
            is_alike = functools.reduce(operator.and_, conditions)
            if isinstance(made, Twin):
                _demand_alike(is_alike)
                return made
            made = twin._aligned(name, made, stop_gradient(value))
            return made if is_alike is True else call(_assuming, made, is_alike)

        return joined(value, model, [owner, *args])

    return handler


def _natively(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    real, location = object_rules.example_of(owner), builder().location
    try:
        with builder().provisional():
            twin, _ = _twin_of(owner, f"{type(real).__name__}.{name}")
            if not twin._is_exact:
                raise Uncovered
            return _given(getattr(twin, name), *args, **kwargs)
    except OverBudget:
        raise
    except (Uncovered, CompileError):
        builder().location = location
    if current().differentiating:
        return _method(name)(owner, *args, **kwargs)
    return current().language.call_method(at_run_time(owner), name, *args, **kwargs)


def maker(of: Any) -> Callable[[F], F]:
    """Decorates a function that takes a sample of the object and then the arguments, and makes the twin."""

    def register(model: F) -> F:
        def handler(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            value = library_functions.call(function, args, kwargs)
            twin = functools.partial(_given, model, value.sample, *args, **kwargs)
            return joined(value, twin, [*args, *kwargs.values()])

        object_rules.MAKERS[of] = handler
        return model

    return register


def beside(of: Any) -> Callable[[F], F]:
    """Decorates the model of a function that a rule would not serve, as it tells equal arguments apart or
    takes options among its arrays."""

    def register(model: F) -> F:
        def handler(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            value = library_functions.call(function, args, kwargs)
            return joined(value, functools.partial(_given, model, *args, **kwargs), ())

        object_rules.MAKERS[of] = handler
        return model

    return register
