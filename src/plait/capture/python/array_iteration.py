"""What NumPy does to an array one item at a time: `flat`, `tolist`, and applying functions."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.array_forms import ancestors
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, new_array
from plait.capture.numpy import creation, growth, shapes
from plait.capture.numpy.composing import demand, demand_at_most, traced
from plait.capture.python import iteration
from plait.capture.python.stored import making
from plait.ir import maps, sizes

_READING: tuple[Any, ...] = (
    *(np.interp, np.bincount, np.digitize, np.searchsorted, np.histogram, np.unique, np.dot, np.cumsum),
    *(np.sum, np.prod, np.mean, np.median, np.std, np.var, np.min, np.max, np.argmin, np.argmax),
)


class Flat(iteration.Indexed):
    """`array.flat`, for iterating and subscripting."""

    python_type = np.flatiter

    def __init__(self, array: Array) -> None:
        count = sizes.product(array.extents)
        self.elements = array.viewed(maps.reshape(array.extents, (count,)))
        super().__init__(count, self.elements.__getitem__)

    def __len__(self) -> int:
        return len(self.elements)

    def _compare(self, other: Any) -> NoReturn:
        refuse("comparing `flat` is not supported here", "compare `ravel()` instead")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare
    __hash__ = object.__hash__


def compared(value: Any) -> Any:
    """What stands for a value in a comparison."""
    return value.elements if isinstance(value, Flat) else value


def for_numpy(function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """To these, `flat` is an array that they only read."""
    return tuple(map(compared, args)) if function in _READING else args


@implements((Flat, "__getitem__"))
def _flat_item(flat: Flat, key: Any) -> Any:
    demand(key is not None, "`flat` cannot take a new axis", IndexError)
    found = flat.elements[key]
    return new_array(growth.kept(found.value)) if isinstance(found, Array) else found


@implements((Flat, "__setitem__"))
def _set_flat_item(flat: Flat, key: Any, value: Any) -> None:
    """NumPy repeats or cuts the values, where other assignments would broadcast them."""
    elements, given = flat.elements, traced(compared(value))
    if key is not None and not given.ndim:
        elements[key] = value
        return
    if not (key is ... or isinstance(key, slice | list) or (isinstance(key, Array) and key.ndim)):
        refuse("only a number can be assigned to this place in `flat`", "assign through `reshape(-1)`")
    own = {x for _, storage, _ in ancestors(elements) for x in (storage, *storage.overlapping)}
    if any(storage in own for _, storage, _ in ancestors(given)):  # NumPy may read what it has just written
        refuse("a view of an array is assigned to that array's `flat`", "assign a copy of it")
    values = creation.array(compared(value), elements.dtype).ravel()

    def assign() -> None:
        places = elements[key]  # without values, NumPy does not look at the key
        fits = values.extents == (sizes.product(places.extents),)
        repeated = values if fits else values[creation.arange(places.size) % values.size]
        elements[key] = repeated.reshape(places.shape)

    demand(elements.writeable, "underlying array is read-only")
    control.branch(values.size > 0, assign, lambda: None)


@implements(method="tolist")
def tolist(a: Any) -> Any:
    array = traced(a)
    if not array.ndim:
        return shapes.item(array)
    site = making.site_here(), array.ndim  # so that a row can be stored
    rows = iteration.Indexed(array.extents[0], lambda k: making.born_at(tolist(array[k]), site))
    return iteration.collect(rows)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    k = ops.to_axis(axis, traced(arr).ndim)
    lines = shapes.moveaxis(arr, k, -1)
    outer = lines.extents[:-1]
    count = sizes.product(outer)
    demand_at_most(1, count, "Cannot apply_along_axis when any iteration dimensions are 0")

    def applied(number: Any) -> Any:
        place = (*maps.unflatten(ops.to_size(number), outer), maps.AXES[0].size)
        line = lines.viewed(maps.IndexMap(lines.extents[-1:], place))
        return creation.array(current().language.call(func1d, (line, *args), kwargs))

    rows = creation.stack(iteration.collect(iteration.Indexed(count, applied)))
    whole = new_array(builder().reshape(rows.value, outer + rows.extents[1:]))
    return shapes.moveaxis(whole, range(len(outer), whole.ndim), range(k, k + rows.ndim - 1))


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    if not isinstance(a, Array):
        raise NotNative
    for given in axes if isinstance(axes, tuple | list | range) else [axes]:
        axis = ops.static_int(given)
        axis += a.ndim * (axis < 0)
        found = current().language.call(func, (a, axis), {})
        if current().language.call(getattr, (found, "ndim"), {}) != a.ndim:
            found = current().language.call(np.expand_dims, (found, axis), {})
        demand(found.ndim == a.ndim, "function is not returning an array of the correct shape")
        a = found
    return a


implements(method=".flat")(lambda a: Flat(ops.as_array(a)))
