"""Views that rearrange an array, and copies of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture import forms
from plait.capture.numpy import operands as ops
from plait.capture.numpy.python_numbers import OUTGROWN
from plait.capture.table import NotNative, implements
from plait.capture.trace import assume, builder, fail, require
from plait.capture.tracers import Array, Scalar, integer, new_array, numpy_scalar, python_number
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Value, constant_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size


def like_input(original: Any, array: Array) -> Any:
    """NumPy scalars stay scalars under the functions that only rearrange."""
    is_numpy_scalar = ops.is_scalar(original) and not ops.is_weak(original)
    return numpy_scalar(array.value) if is_numpy_scalar and not array.ndim else array


def _packed(args: tuple[Any, ...]) -> Any:
    """The methods take a shape or axes as one argument or as several."""
    return args[0] if len(args) == 1 else args


@implements(np.transpose, np.permute_dims, method=".T")
def transpose(a: Any, axes: Any = None) -> Any:
    array = ops.as_array(a)
    order = range(array.ndim)[::-1] if axes is None else ops.to_axes(axes, array.ndim)
    if len(order) != array.ndim:
        fail(ValueError("axes don't match array"))
    return like_input(a, array.viewed(maps.transpose(array.extents, list(order))))


implements(method="transpose")(lambda a, *axes: transpose(a, _packed(axes) if axes else None))


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(ops.as_array(a).ndim))
    first, second = ops.to_axis(axis1, len(order)), ops.to_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, method=".mT")
def matrix_transpose(x: Any) -> Any:
    if ops.as_array(x).ndim < 2:
        fail(ValueError("matrix transpose with ndim < 2 is undefined"))
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = ops.as_array(a).ndim
    sources, destinations = ops.to_axes(source, rank), ops.to_axes(destination, rank)
    if len(sources) != len(destinations):
        fail(ValueError("`source` and `destination` arguments must have the same number of elements"))
    rest = iter(axis for axis in range(rank) if axis not in sources)
    return transpose(
        a, [sources[destinations.index(k)] if k in destinations else next(rest) for k in range(rank)]
    )


def _new_shape(old: Shape, wanted: Any) -> Shape:
    b, given, count = builder(), ops.to_sizes(wanted), sizes.product(old)
    unknown = [axis for axis, extent in enumerate(given) if isinstance(extent, int) and extent < 0]
    if len(unknown) > 1:
        fail(ValueError("can only specify one unknown dimension"))
    message = "cannot reshape array of shape {} into shape {}"
    shape = list(
        ops.to_shape([1 if axis in unknown else integer(extent) for axis, extent in enumerate(given)])
    )
    for axis in unknown:
        known = sizes.product(shape)
        ops.require_shapes(b.compare("less", 0, known), message, old, given)
        shape[axis] = sizes.maximum(sizes.floor_divide(count, known), 0)
    if any(sizes.interval(sizes.product(shape[:k]))[1] > sizes.INT64_MAX for k in range(len(shape) + 1)):
        roughly = b.constant(1.0)  # a product that wraps around could pass for the right size
        for extent in shape:
            roughly = b.apply("multiply", roughly, b.cast(b.size(extent), dtypes.FLOAT64))
        ops.require_shapes(b.apply("less", roughly, b.constant(2.0**62)), message, old, given)
    ops.same_extent(count, sizes.product(shape), message, old, given)
    return tuple(shape)


def _is_strided(array: Array) -> bool:
    return not any(step is None or sizes.symbols(step) & maps.PLACEHOLDERS for step in array.steps())


def _is_evenly_spaced(array: Array, without_gaps: bool) -> Value:
    """Whether one stride leads through all the elements in C order. Axes of length 1 have no say."""
    b = builder()
    even, is_set, wanted = b.constant(not array.part), b.constant(without_gaps), b.size(1)
    for extent, step in zip(reversed(array.extents), reversed(array.steps())):
        if step is None:
            return b.constant(False)
        counts = b.compare("not_equal", extent, 1)
        differs = b.apply("bitwise_and", is_set, b.apply("not_equal", b.size(step), wanted))
        even = b.apply("bitwise_and", even, b.apply("invert", b.apply("bitwise_and", counts, differs)))
        is_set = b.apply("bitwise_or", is_set, counts)
        wanted = b.apply("where", counts, b.size(step * extent), wanted)
    return even


def _copy_or_view(array: Array, arrangement: IndexMap, is_view: Value) -> Array:
    """A rearranged copy, which acts as a view if the run-time sizes make it one in NumPy."""
    made, known = new_array(builder().view(array.value, map=arrangement)), constant_of(is_view)
    if known is None or known:
        made.storage.link_to(array.storage, is_view, array.map.then(arrangement))
        made.storage.is_even_view = {x: _is_evenly_spaced(array, without_gaps=x) for x in (False, True)}
    return made


def _view_unless_gapped(array: Array, arrangement: IndexMap, must_be_dense: bool) -> Array:
    """An array that has left a branch or a loop is dense, but what it stands for on some path may not be."""
    b, is_view = builder(), builder().constant(True)
    for flag, storage, view in forms.ancestors(array)[1:]:
        original = Array(storage, view, part=array.part)
        if not (ops.is_contiguous(original) if must_be_dense else _is_strided(original.viewed(arrangement))):
            is_view = b.apply("bitwise_and", is_view, b.apply("invert", flag))
    if array.storage.is_even_view:
        is_view = b.apply("bitwise_or", is_view, array.storage.is_even_view[must_be_dense])
    return array.viewed(arrangement) if constant_of(is_view) else _copy_or_view(array, arrangement, is_view)


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array = ops.as_array(a)
    if order == "K":
        raise NotNative
    if order == "F" or ops.layout(order or "C", array, array.ndim):
        return transpose(reshape(transpose(array), ops.shape_tuple(ops.to_sizes(shape)[::-1]), copy=copy))
    arrangement = maps.reshape(array.extents, _new_shape(array.extents, shape))
    view = array.viewed(arrangement)
    if _is_strided(view) and not copy:
        return like_input(a, _view_unless_gapped(array, arrangement, must_be_dense=False))
    if copy is False:
        fail(ValueError("Unable to avoid creating a copy while reshaping."))
    b = builder()
    if copy or array.part:
        return new_array(b.view(array.value, map=arrangement))
    keeps_shape = b.constant(array.ndim == view.ndim)
    for old, new in zip(array.extents, view.extents):
        keeps_shape = b.apply("bitwise_and", keeps_shape, b.compare("equal", old, new))
    is_view = b.apply("bitwise_or", keeps_shape, _is_evenly_spaced(array, without_gaps=False))
    return _copy_or_view(array, arrangement, is_view)


implements(method="reshape")(lambda a, *shape, **options: reshape(a, _packed(shape), **options))


def set_shape(array: Array, shape: Any) -> None:
    """`array.shape = shape`."""
    view = array.viewed(maps.reshape(array.extents, _new_shape(array.extents, shape)))
    if not _is_strided(view):
        fail(AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy."))
    array.map = view.map


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Array:
    array = ops.as_array(a)
    array = transpose(array, ops.layout(order or "C", array, array.ndim) or range(array.ndim))
    flat = maps.reshape(array.extents, (sizes.product(array.extents),))
    if ops.is_contiguous(array):
        return _view_unless_gapped(array, flat, must_be_dense=True)
    return _copy_or_view(array, flat, _is_evenly_spaced(array, without_gaps=True))


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Array:
    return new_array(ravel(a, order).value)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = ops.as_array(a)
    rank = array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = ops.to_axes(axis, rank)
    return array[(*(None if k in added else slice(None) for k in range(rank)), ...)]


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = ops.as_array(a)
    if axis is None:
        extents = (
            2 if sizes.differ(n, 1) else ops.static_size(n, "whether an axis has length 1")
            for n in array.extents
        )
        axis = tuple(k for k, extent in enumerate(extents) if extent == 1)
    axes = ops.to_axes(axis, array.ndim)
    for k in axes:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        require(builder().compare("equal", array.extents[k], 1), lambda: ValueError(message))  # noqa: B023
    return like_input(a, array[(*(0 if k in axes else slice(None) for k in range(array.ndim)), ...)])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = ops.as_array(m)
    axes = ops.to_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    source, wanted = ops.as_array(array), ops.to_shape(shape)
    ops.require_broadcast(source.extents, wanted, "could not broadcast an array of shape {} to shape {}")
    return source.viewed(ops.broadcast_map(source.extents, wanted), writeable=False)


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, *, writeable: bool = False) -> Array:
    array, shift = ops.as_array(a), ops.to_size(offset)
    if array.ndim < 2:
        fail(ValueError("diag requires an array of at least two dimensions"))
    pair = ops.to_axes((axis1, axis2), array.ndim)
    starts = dict(zip(pair, (sizes.maximum(-shift, 0), sizes.maximum(shift, 0))))
    length = sizes.maximum(sizes.minimum(*(array.extents[k] - start for k, start in starts.items())), 0)
    others = [k for k in range(array.ndim) if k not in pair]
    along = maps.AXES[len(others)].size
    indices: list[Size] = [
        starts[k] + along if k in pair else maps.AXES[others.index(k)].size for k in range(array.ndim)
    ]
    return array.viewed(IndexMap((*(array.extents[k] for k in others), length), tuple(indices)), writeable)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    array = ops.as_array(a)
    return new_array(array.value, ops.layout(order, array, array.ndim))


implements(method="copy")(lambda a, order="C": like_input(a, copy(a, order)))


@implements(np.astype, method="astype")
def astype(
    x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
) -> Any:
    array, kind = ops.as_array(x), ops.supported(dtype)
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe") or not np.can_cast(
        array.dtype, kind, casting
    ):
        raise NotNative
    if not copy and kind == array.dtype and (order == "K" or (order == "C" and ops.is_contiguous(array))):
        return x
    return like_input(x, new_array(builder().cast(array.value, kind), ops.layout(order, array, array.ndim)))


def _part(name: str) -> Any:
    def get(val: Any) -> Any:
        x, b = ops.operand(val), builder()
        if not isinstance(x, Array):
            value = b.apply(name, ops.value_of(x))
            return python_number(value) if ops.is_weak(x) else numpy_scalar(value)
        if x.dtype.kind == "c":
            return Array(x.storage, x.map, x.writeable, name)
        return (
            x if name == "real" else Array(new_array(b.full(x.extents, 0, x.dtype)).storage, writeable=False)
        )

    return get


implements(np.real, method=".real")(_part("real"))
implements(np.imag, method=".imag")(_part("imag"))


@implements(method="conj conjugate")
def conjugate(a: Any) -> Any:
    if a.dtype.kind != "c":
        return a
    return python_number(builder().apply("conjugate", a.value)) if ops.is_weak(a) else np.conjugate(a)


@implements(method="fill")
def fill(array: Array, value: Any) -> None:
    if ops.extents_of(ops.operand(value)) or isinstance(array, Scalar):
        raise NotNative
    array[...] = value


@implements(method="item")
def item(a: Any, *index: Any) -> Any:
    b, flat = builder(), ravel(a)
    if not index:
        message = "can only convert an array of size 1 to a Python scalar"
        require(b.compare("equal", flat.extents[0], 1), lambda: ValueError(message))
    key = _packed(index) if index else 0
    element = a[key] if isinstance(key, tuple) else flat[key]
    kind = {"b": dtypes.BOOL, "f": dtypes.FLOAT64, "c": dtypes.COMPLEX128}.get(
        dtypes.kind(flat.dtype), dtypes.INT64
    )
    if flat.dtype == dtypes.UINT64:
        assume(b.apply("less", ops.value_of(element), b.constant(np.uint64(2**63))), *OUTGROWN)
    return python_number(ops.value_of(element, kind))


implements(np.shape)(lambda a: ops.shape_tuple(ops.extents_of(ops.operand(a))))
implements(np.ndim)(lambda a: len(ops.extents_of(ops.operand(a))))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    extents = ops.extents_of(ops.operand(a))
    return integer(sizes.product(extents[k] for k in ops.to_axes(axis, len(extents))))
