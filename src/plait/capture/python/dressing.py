"""Which guise a result has. NumPy is asked, by doing the operation on small real arrays."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import array_forms, containers, lists, subclasses
from plait.capture.core import operands as ops
from plait.capture.core.guises import Disguised, Guise, dressed, held_as, undressed
from plait.capture.core.objects import Either
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Int, Opaque, Scalar, Symbolic
from plait.ir import sizes
from plait.ir.graph import Block

_MOST_SAMPLED = 2**16
_UNKNOWN = object()
_READING_BYTES = ("frombuffer", "fromstring", "ndarray")


class Operation(NamedTuple):
    name: str
    real: Callable[..., Any]
    """Does it to real arrays."""
    plain: Callable[..., Any]
    """Does it to tracers that have no guise."""


class _Inherited(NamedTuple):
    """In place of a sample's attributes, to show where those of a result come from."""

    origin: str


def leaves(value: Any) -> list[Any]:
    if type(value) is dict:
        return leaves(tuple(value.values()))
    return [x for item in value for x in leaves(item)] if isinstance(value, tuple | list) else [value]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    if not isinstance(value, tuple | list) or lists.growing(value):
        return function(value)
    items = [mapped(function, item) for item in value]
    is_same = all(new is old for new, old in zip(items, value))
    return value if is_same else containers.compose((type(value),), items)


def _in_this_call(size: sizes.Size, otherwise: int) -> int:
    known = surroundings().values
    return sizes.evaluate(size, known.__getitem__) if sizes.symbols(size) <= known.keys() else otherwise


def _elements(array: Array, is_small: bool) -> Any:
    """Most functions take these: positions are 0, vectors increase and matrices are positive definite."""
    shape = [_in_this_call(extent, 2) for extent in array.extents]
    if not is_small:
        return np.zeros(shape, array.dtype)
    shape = [min(extent, 2) for extent in shape]
    if array.dtype.kind not in "fc":
        return np.full(shape, int(array.dtype.kind in "bm")).astype(array.dtype)
    pattern = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else np.arange(math.prod(shape)).reshape(shape)
    return np.full(shape, 1 + pattern, array.dtype)


def _sample(value: Any, is_small: bool) -> Any:
    if isinstance(value, Int):
        return _in_this_call(value.expression, 1)
    if isinstance(value, Scalar):
        return value.python_type(1)
    if rows := lists.growing(value):
        with builder().inside(Block()):  # there may be no such item
            return [mapped(functools.partial(_sample, is_small=is_small), rows.item(0))] * 2
    if not isinstance(value, Array):
        if isinstance(value, Symbolic):
            raise LookupError
        return value
    sample, guise = _elements(value, is_small), value.guise
    if guise is None or guise.cls is np.ndarray:
        return sample
    if issubclass(guise.cls, np.generic):
        return sample[()]
    sample = sample.view(guise.cls)
    if guise.origin is not None:
        vars(sample).update(dict.fromkeys(subclasses.inherited(guise.cls) or (), _Inherited(guise.origin)))
    return sample


def _simplified(operation: Operation, args: tuple[Any, ...], result: Any) -> Callable[..., Any] | None:
    """Subscripts and shapes do not fit small samples, and say nothing about the guise."""
    if operation.name == "reshape":
        return lambda array: array.reshape(-1)
    if operation.name != "__getitem__":
        return None
    if not isinstance(result, Array):
        return lambda array: array.reshape(-1)[0]
    return (
        (lambda array: array[...])
        if result.storage is args[0].storage
        else lambda array: array.reshape(-1)[[0]]
    )


def rehearsed(
    operation: Operation, args: Any, kwargs: Any, is_small: bool = True
) -> tuple[Any, dict[int, Any]]:
    """NumPy's result for samples, and those by the ids of the values that they stand for. It may raise."""
    samples: dict[int, Any] = {}

    def sample(value: Any) -> Any:
        return samples.setdefault(id(value), _sample(value, is_small))

    args, kwargs = mapped(sample, (args, kwargs))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return operation.real(*args, **kwargs), samples


def _model(operation: Operation, args: Any, kwargs: Any, result: Any) -> tuple[Any, dict[int, Any]]:
    if simple := _simplified(operation, args, result):
        operation, args, kwargs = operation._replace(real=simple), args[:1], {}
        if isinstance(args[0], Array):  # it may be empty
            args = (dressed(ops.as_array(np.zeros(2, undressed(args[0]).dtype)), args[0].guise),)
    given = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
    made = [x for x in leaves(result) if isinstance(x, Array)]
    are_views = bool(made) and all(any(x.storage is y.storage for y in given) for x in made)
    counts = (_in_this_call(sizes.product(x.extents), 1) for x in (*given, *made))
    for is_small in (True, False) if are_views or max(counts, default=0) <= _MOST_SAMPLED else (True,):
        with contextlib.suppress(Exception):
            return rehearsed(operation, args, kwargs, is_small)
    return _UNKNOWN, {}


class _Dresser:
    def __init__(self, name: str, given: list[Array], samples: dict[int, Any], is_swapped: bool) -> None:
        self.name, self.given, self.samples, self.is_swapped = name, given, samples, is_swapped
        self.guises: list[Guise] = [x.guise for x in given if x.guise is not None]
        self.has_subclass = any(x.cls not in (np.ndarray, np.memmap) for x in self.guises)

    def dress(self, value: Any, model: Any) -> Any:
        if isinstance(value, Either):
            return Either(value.number, [self.dress(option, model) for option in value.options])
        if isinstance(value, tuple | list) and not lists.growing(value):
            fits = isinstance(model, tuple | list) and len(model) == len(value)
            items = list(map(self.dress, value, model if fits else [_UNKNOWN] * len(value)))
            return containers.compose((type(value),), items)
        if isinstance(value, Array):
            return self._array(value, model)
        if not _is_numpy_scalar(value):
            return value
        if isinstance(model, np.datetime64 | np.timedelta64):
            return Disguised(ops.as_array(value), Guise(type(model), model.dtype))
        is_wrapped = self.has_subclass if model is _UNKNOWN else isinstance(model, np.ndarray)
        return self._array(ops.as_array(value), model) if is_wrapped else value  # a subclass keeps a total

    def _array(self, array: Array, model: Any) -> Array:
        for own in self.given:
            if array is undressed(own) and (model is _UNKNOWN or model is self.samples.get(id(own))):
                return own
        guise = self._guise(array, model)
        storages = [storage for _, storage, _ in array_forms.ancestors(array)]
        bases = [x for x in self.given if x.storage in storages]
        if bases and guise.is_sure and all(x.dtype.isnative != guise.dtype.isnative for x in bases):
            array, bases = array.copy("K"), []  # to NumPy, that was a conversion
        if issubclass(guise.cls, np.memmap):  # it has a file only if it is a view, which a sample cannot tell
            origin = next((x.guise.origin for x in bases if x.guise), None)
            is_evident = not origin or any(x.storage is array.storage for x in bases)
            guise = guise._replace(origin=origin, is_sure=guise.is_sure and is_evident)
        is_given = any(array is undressed(x) for x in self.given)
        return dressed(array[...] if is_given else array, guise)

    def _guise(self, array: Array, model: Any) -> Guise:
        if not isinstance(model, np.ndarray | np.generic) or held_as(model.dtype) != array.dtype:
            classes = sorted((x.cls for x in self.guises), key=lambda x: (x is np.ndarray, x is np.memmap))
            dtype = array.dtype.newbyteorder() if self.is_swapped and array.dtype.kind != "V" else array.dtype
            return Guise(classes[0] if classes else np.ndarray, dtype, is_sure=False)
        cls = np.ndarray if isinstance(model, np.generic) and model.dtype.kind not in "mM" else type(model)
        marks = (x for x in getattr(model, "__dict__", {}).values() if isinstance(x, _Inherited))
        is_sure = all(x.is_sure for x in self.guises)
        return Guise(cls, model.dtype, next((x.origin for x in marks), None), is_sure=is_sure)


def _is_numpy_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) or (isinstance(value, Scalar) and not value.weak)


def _options(result: Any) -> list[Any]:
    return [y for x in leaves(result) for y in (_options(tuple(x.options)) if isinstance(x, Either) else [x])]


def dress(
    result: Any,
    operation: Operation,
    args: Any,
    kwargs: Any,
    has_special_dtype: bool = False,
    has_times: bool = False,
) -> Any:
    """`result` is what the operation gave for the plain arrays."""
    given = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
    is_swapped = has_special_dtype or any(not x.dtype.isnative for x in given)
    looks_plain = not (is_swapped or has_times) and all(x.guise is None or x.guise.is_plain for x in given)
    made = _options(result)
    is_text = any(isinstance(x.sample if isinstance(x, Opaque) else x, str | bytes | np.dtype) for x in made)
    names_class = is_text and operation.name == "array_repr" and not (looks_plain or has_times)
    if names_class or (is_swapped and (is_text or operation.name in _READING_BYTES)):
        cause = f"`{operation.name}` is not supported on an array of a subclass or in another byte order"
        refuse(cause, "convert it first")
    if not any(isinstance(x, Array) or _is_numpy_scalar(x) for x in made):
        return result
    if looks_plain:
        return mapped(lambda x: next((own for own in given if undressed(own) is x), x), result)
    model, samples = _model(operation, args, kwargs, result)
    if has_times and model is _UNKNOWN:
        refuse(
            f"the unit of what `{operation.name}` gives could not be found", "convert the times to ints first"
        )
    made = _Dresser(operation.name, given, samples, is_swapped).dress(result, model)
    current().heap.adopt(made, builder().block)
    return made
