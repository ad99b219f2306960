"""Views that rearrange an array, and copies of it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import control, layouts
from plait.capture.core import operands as ops
from plait.capture.core.errors import NeedsUnrolling, copier
from plait.capture.core.forms import hold_by_value
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import assume, builder, fail, refuse, require
from plait.capture.core.tracers import Array, Scalar, integer, new_array, numpy_scalar, python_number
from plait.capture.numpy import growth, releases
from plait.capture.numpy.python_numbers import OUTGROWN
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Value, constant_of, size_of, values_in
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


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    if not isinstance(a, Array) or type(axis) is not int or type(start) is not int or abs(start) > a.ndim:
        raise NotNative
    source, before = ops.to_axis(axis, a.ndim), start + a.ndim * (start < 0)
    return moveaxis(a, source, before - (source < before))


def _quotient(dividend: Shape, divisor: Sequence[Size]) -> Size:
    """Of two products. Shared factors cancel, so that the axes which a reshape keeps can be told."""
    above, below = list(dividend), []
    for extent in divisor:
        if extent in above:
            above.remove(extent)
        else:
            below.append(extent)
    return sizes.floor_divide(sizes.product(above), sizes.product(below))


def _with_unknown_found(given: Shape, count: Size) -> Shape:
    """An extent that is negative at run time is the unknown one. It stays negative if it has no solution."""
    b = builder()
    signs = [b.compare("less", extent, 0) for extent in given]
    known = sizes.product(
        size_of(b.apply("where", sign, b.size(1), b.size(extent))) for sign, extent in zip(signs, given)
    )
    unknowns = sizes.total(size_of(b.cast(sign, dtypes.INT64)) for sign in signs)
    has_solution = b.apply("bitwise_and", b.compare("equal", unknowns, 1), b.compare("less", 0, known))
    found = b.apply("where", has_solution, b.apply("floor_divide", b.size(count), b.size(known)), b.size(-1))
    return tuple(size_of(b.apply("where", sign, found, b.size(extent))) for sign, extent in zip(signs, given))


def _new_shape(old: Shape, wanted: Any) -> Shape:
    b, given, count = builder(), ops.to_sizes(ops.without_bools(wanted)), sizes.product(old)
    unknown = [axis for axis, extent in enumerate(given) if isinstance(extent, int) and extent < 0]
    if len(unknown) > 1:
        fail(ValueError("can only specify one unknown dimension"))
    message = "cannot reshape array of shape {} into shape {}"
    if not unknown and not all(sizes.at_most(0, extent) for extent in given):
        given = _with_unknown_found(given, count)
    shape = list(
        ops.to_shape([1 if axis in unknown else integer(extent) for axis, extent in enumerate(given)])
    )
    for axis in unknown:
        known = sizes.product(shape)
        ops.require_shapes(b.compare("less", 0, known), message, old, given)
        shape[axis] = growth.extent(sizes.maximum(_quotient(old, shape), 0))
    if any(sizes.interval(sizes.product(shape[:k]))[1] > sizes.INT64_MAX for k in range(len(shape) + 1)):
        roughly = b.constant(1.0)  # a product that wraps around could pass for the right size
        for extent in shape:
            roughly = b.apply("multiply", roughly, b.cast(b.size(extent), dtypes.FLOAT64))
        ops.require_shapes(b.apply("less", roughly, b.constant(2.0**62)), message, old, given)
    ops.same_extent(count, sizes.product(shape), message, old, given)
    return tuple(shape)


def view_or_copy(array: Array, shape: Shape, is_view: Value) -> Array:
    """The array in another shape. If only the run tells which it is, a copy that is linked to the array."""
    arrangement, known = maps.reshape(array.extents, shape), constant_of(is_view)
    if array.storage.hides_gaps and (known is None or known):
        hold_by_value(array)  # only a write could tell a view from a copy
    if known:
        return array.viewed(arrangement)
    if known is not None:
        return new_array(growth.rearranged(array.value, arrangement))
    contents = growth.rearranged(Array(array.storage, array.map).value, arrangement)
    return Array(layouts.Reshaped(contents, array, arrangement, is_view), part=array.part)


def _require_view(array: Array, shape: Shape, error: Exception) -> None:
    b = builder()
    is_empty = b.compare("equal", sizes.product(shape), 0)
    require(b.apply("bitwise_or", layouts.can_reshape(array, shape), is_empty), copier(error))


def reshape(a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array = ops.as_array(a)
    if order in ("K", "k"):
        raise NotNative
    if ops.layout(order or "C", array, array.ndim):
        return transpose(reshape(transpose(array), ops.shape_tuple(ops.to_sizes(shape)[::-1]), copy=copy))
    new = _new_shape(array.extents, shape)
    if copy is False:
        _require_view(array, new, ValueError("Unable to avoid creating a copy while reshaping."))
    is_view = layouts.can_reshape(array, new) if copy is None else builder().constant(not copy)
    return like_input(a, view_or_copy(array, new, is_view))


@implements(np.reshape)
def _reshape_function(a: Any, shape: Any = None, order: Any = "C", *, copy: Any = None) -> Any:
    if shape is None or (copy is not None and not releases.RESHAPE_TAKES_COPY):
        raise NotNative
    return reshape(a, shape, order, copy=copy)


implements(method="reshape")(lambda a, *shape, **options: _reshape_function(a, _packed(shape), **options))


def set_shape(array: Array, shape: Any) -> None:
    """`array.shape = shape`."""
    if array.storage.has_namesake or array.storage.is_listed:
        refuse("the shape is set of an array that may have another name", "use `reshape`", NeedsUnrolling)
    new = _new_shape(array.extents, shape)
    message = "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
    _require_view(array, new, AttributeError(message))
    array.map = array.map.then(maps.reshape(array.extents, new))


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Array:
    array = ops.as_array(a)
    axes = (
        ops.memory_order([array], array.ndim)
        if order in ("K", "k")
        else ops.layout(order or "C", array, array.ndim)
    )
    array = transpose(array, axes or range(array.ndim))
    return view_or_copy(array, (sizes.product(array.extents),), layouts.is_dense(array))


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Array:
    return new_array(ravel(a, order).value)


def in_layout(array: Array, axes: list[int] | None) -> Array:
    """The array if it is dense with its axes in this order, and otherwise a copy that is."""
    ordered = transpose(array, axes or range(array.ndim))
    is_dense = layouts.is_dense(ordered)
    if constant_of(is_dense) or 0 in array.extents:
        return array
    made = view_or_copy(ordered, ordered.extents, is_dense)
    return transpose(made, [axes.index(k) for k in range(array.ndim)]) if axes else made


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = ops.as_array(a)
    rank = array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = ops.to_axes(axis, rank)
    return array[(*(None if k in added else slice(None) for k in range(rank)), ...)]


def _is_from_data(size: sizes.Size) -> bool:
    """If not, fixing the arguments' sizes or unrolling a loop would make it a constant."""
    makers = (x.op for x in values_in(sizes.symbols(size)) if x.op is not None)
    return any(op.name in ("call", "reduce") or (op.blocks and op.name != "loop") for op in makers)


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = ops.as_array(a)
    doubtful = [k for k, n in enumerate(array.extents) if n != 1 and not sizes.differ(n, 1)]
    if axis is None and len(doubtful) == 1 and _is_from_data(length := array.extents[doubtful[0]]):
        ones = tuple(k for k, n in enumerate(array.extents) if n == 1)
        both = (functools.partial(squeeze, a, axes) for axes in ((*ones, *doubtful), ones))
        return control.branch(integer(length) == 1, *both)
    if axis is None:
        extents = (
            2 if sizes.differ(n, 1) else ops.static_size(n, "whether an axis has length 1")
            for n in array.extents
        )
        axis = tuple(k for k, extent in enumerate(extents) if extent == 1)
    axes = ops.to_axes(axis, array.ndim)
    if not axes and array is a:
        return a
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
    source, wanted = ops.as_array(array), ops.to_shape(ops.without_bools(shape))
    ops.require_broadcast(source.extents, wanted, "could not broadcast an array of shape {} to shape {}")
    return source.viewed(ops.broadcast_map(source.extents, wanted), writeable=False)


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, *, writeable: bool = False) -> Array:
    array, shift = ops.as_array(a), ops.to_size(offset)
    require(ops.between(shift, -(2**31), 2**31 - 1), lambda: OverflowError("the offset does not fit a C int"))
    if array.ndim < 2:
        fail(ValueError("diag requires an array of at least two dimensions"))
    pair = ops.to_axes((axis1, axis2), array.ndim)
    starts = dict(zip(pair, (sizes.maximum(-shift, 0), sizes.maximum(shift, 0))))
    length = sizes.maximum(sizes.minimum(*(array.extents[k] - start for k, start in starts.items())), 0)
    length, others = growth.extent(length), [k for k in range(array.ndim) if k not in pair]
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
    axes = ops.layout(order, array, array.ndim)
    if not copy and kind == array.dtype:
        return x if order in ("K", "k", None) or not array.ndim else in_layout(array, axes)
    return like_input(x, new_array(builder().cast(array.value, kind), axes))


def _read_only(array: Array) -> Array:
    return Array(array.storage, array.map, writeable=False)


def _part(name: str) -> Any:
    def get(val: Any) -> Any:
        x, b = ops.operand(val), builder()
        if not isinstance(x, Array):
            value = b.apply(name, ops.value_of(x))
            return python_number(value) if ops.is_weak(x) else numpy_scalar(value)
        if x.dtype.kind == "c":
            return Array(x.storage, x.map, x.writeable, name)
        return (
            x
            if name == "real"
            else _read_only(new_array(b.full(x.extents, 0, x.dtype), ops.layout("A", x, x.ndim)))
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
