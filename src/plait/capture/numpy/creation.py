"""New arrays: filled, counted, from nested sequences, and joined from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import array_forms, containers, control, degenerate, layouts, lists
from plait.capture.core import operands as ops
from plait.capture.core.number_forms import Number, as_each_type, is_mixed, number_form
from plait.capture.core.objects import Foreign
from plait.capture.core.storage import Storage
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, builder, fail, refuse, require
from plait.capture.core.tracers import Array, Scalar, Symbolic, Tracer, integer, new_array, numpy_scalar
from plait.capture.numpy import mixed_lists, placeholder_arrays, releases, shapes
from plait.capture.numpy.composing import rehearse
from plait.capture.numpy.ufuncs import apply, deliver
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import BOOL, FLOAT64, INT64, DType
from plait.ir.graph import Type, Value, size_of
from plait.ir.sizes import Shape, Size
from plait.runtime import systems

_MOST_BYTES = 2 * systems.HOST.memory_bytes()
_MOST_SELECTED = 4  # up to this many scalars are chosen between, rather than stored
_MUST_COPY = "Unable to avoid copy while creating an array as requested."
_RAGGED = (
    "setting an array element with a sequence. The requested array has an inhomogeneous shape: {} and {}"
)


def require_room(shape: Shape, dtype: DType) -> None:
    """Fusion may never allocate the array, so an impossible size has to be refused here."""
    if sizes.interval(sizes.product(shape))[1] * dtype.itemsize <= _MOST_BYTES:
        return
    b = builder()
    count = functools.reduce(
        lambda so_far, n: apply("multiply", so_far, b.cast(b.size(n), FLOAT64)),
        shape,
        b.constant(float(dtype.itemsize)),
    )

    def failure(*extents: int) -> Exception:
        wanted = math.prod(map(int, extents)) * dtype.itemsize
        return (
            ValueError("array is too big")
            if wanted >= 2**63
            else MemoryError(f"Unable to allocate {wanted:.3g} bytes")
        )

    require(apply("less_equal", count, _MOST_BYTES), failure, *map(b.size, shape))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if fill_value is None and (dtype is None or dtype is object):
        return placeholder_arrays.of_shape(shape, order)
    extents, value = ops.to_shape(ops.without_bools(shape)), ops.operand(fill_value)
    kind = ops.dtype_of(value) if dtype is None else ops.supported(dtype)
    require_room(extents, kind)
    # A Python float is cast like an array, but a Python int has to fit.
    content = ops.value_of(
        ops.as_array(value) if ops.promotion_key(value) in (float, complex) and ops.is_weak(value) else value,
        kind,
    )
    return new_array(
        builder().broadcast(ops.assignable(content, extents), extents), ops.layout(order, None, len(extents))
    )


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    return full(shape, 0, ops.supported(dtype), order)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    return full(shape, 1, ops.supported(dtype), order)


def uninitialised(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Array:
    order = list(order or range(len(shape)))
    storage = Storage(builder().buffer(type=Type(ops.supported(dtype), tuple(shape[k] for k in order))))
    return Array(storage, maps.transpose(storage.shape, [order.index(k) for k in range(len(shape))]))


@implements(np.empty, np.ndarray)
def empty(shape: Any, dtype: Any = None, *, order: Any = "C") -> Any:
    if dtype is object:
        return placeholder_arrays.of_shape(shape, order)
    extents, kind = ops.to_shape(ops.without_bools(shape)), ops.supported(dtype)
    require_room(extents, kind)
    return uninitialised(extents, kind, ops.layout(order, None, len(extents)))


def _like(
    fill: Any, a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Array:
    model = ops.as_array(a)
    extents, kind = (
        model.extents if shape is None else ops.to_shape(ops.without_bools(shape)),
        ops.supported(model.dtype if dtype is None else dtype),
    )
    axes = ops.layout(order, model, len(extents))
    if fill is None:
        return uninitialised(extents, kind, axes)
    return new_array(full(ops.shape_tuple(extents), fill, kind).value, axes)


implements(np.empty_like)(functools.partial(_like, None))
implements(np.zeros_like)(functools.partial(_like, 0))
implements(np.ones_like)(functools.partial(_like, 1))
implements(np.full_like)(lambda a, fill_value, *args, **options: _like(fill_value, a, *args, **options))


def _fractional_steps(start: Any, stop: Any, step: Any) -> Size:
    span = stop - start
    ratio = ops.value_of(span / step, FLOAT64)
    steps = apply("ceil", ratio)
    require(
        apply("less", apply("absolute", steps), 2.0**62), lambda: ValueError("arange: cannot compute length")
    )
    # A step so long that the ratio underflows still leaves the start, if it leads the right way.
    has_start = apply("bitwise_and", ops.value_of(span, BOOL), apply("invert", apply("signbit", ratio)))
    return sizes.maximum(
        size_of(apply("maximum", *(builder().cast(x, INT64) for x in (steps, has_start)))), 0
    )


def _whole_steps(start: Size, stop: Size, step: Size) -> Size:
    """NumPy divides even ints as floats, which shows once they have more than 53 bits."""
    span = ops.to_size(integer(stop) - integer(start))
    if step not in (1, -1) and max(abs(end) for x in (span, step) for end in sizes.interval(x)) > 2**53:
        return _fractional_steps(0, integer(span), integer(step))
    return sizes.maximum(lists.range_length(0, span, step), 0)


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    b = builder()
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [start, stop, 1 if step is None else step]
    if not all(ops.is_scalar(x) and ops.dtype_of(x).kind in "iuf" for x in bounds):
        raise NotNative
    natural = functools.reduce(np.promote_types, map(ops.dtype_of, bounds), INT64)
    kind = natural if dtype is None else ops.supported(dtype)
    if kind.kind not in "iuf" or (natural != INT64 and kind.kind != "f") or kind in dtypes.HALVES:
        raise NotNative
    require(apply("not_equal", ops.value_of(bounds[2]), 0), lambda: ZeroDivisionError("division by zero"))
    if natural == INT64:
        first, last, stride = map(ops.to_size, bounds)
        count = _whole_steps(first, last, stride)
    else:
        count = _fractional_steps(*bounds)
    require_room((count,), kind)
    if kind.kind != "f":
        return new_array(
            b.cast(b.index(maps.IndexMap((count,), (first + stride * maps.AXES[0].size,))), kind)
        )
    origin, second = ops.value_of(bounds[0], kind), ops.value_of(bounds[0] + bounds[2], kind)
    ramp = apply(
        "add", origin, apply("multiply", b.cast(b.iota((count,)), kind), apply("subtract", second, origin))
    )
    given = apply("where", apply("equal", b.iota((count,)), 0), origin, second)
    return new_array(apply("where", apply("less", b.iota((count,)), 2), given, ramp))


def _leaves(item: Any) -> list[Any]:
    if isinstance(item, list | tuple) and lists.growing(item) is None:
        return [leaf for child in item for leaf in _leaves(child)]
    return [item]


def _casts_whole(form: Any, dtype: DType) -> bool:
    """Whether a cast of the stored values does all that NumPy does with such numbers, errors included."""
    if not isinstance(form, Number):
        return True
    is_checked = dtype.kind in "iu" or (form.dtype.kind == "c" and dtype.kind == "f")
    return dtype == form.dtype or not (
        form.keeps_exact or (is_checked and not np.can_cast(form.dtype, dtype))
    )


def _one_by_one(rows: lists.Growing, shape: Shape, dtype: DType) -> Value:
    b = builder()
    whole = b.buffer(type=Type(dtype, shape))

    def convert(k: Any) -> bool:
        position = ops.to_size(k)
        b.write(whole, _nested(rows.item(position), dtype, is_inner=True), map=maps.row(shape, position))
        return True

    control.loop(rows.length, True, convert)
    return b.read(whole)


def _nested(item: Any, dtype: DType, is_inner: bool = False) -> Value:
    if isinstance(item, list | tuple) and lists.growing(item) is None:
        if not any(isinstance(leaf, Symbolic | list) for leaf in _leaves(item)):
            with as_program():
                return builder().constant(np.array(item, dtype))
        return stacked([_nested(child, dtype, is_inner=True) for child in item], _RAGGED)
    if is_mixed(item) and not _casts_whole(number_form(item), dtype):
        converted = control.on_each_option(lambda x: Scalar(_nested(x, dtype, is_inner)), as_each_type(item))
        return ops.value_of(converted)
    rows = lists.growing(item)
    if rows and not all(_casts_whole(x, dtype) for x in lists.leaf_forms(rows.form.item)):
        return _one_by_one(rows, ops.value_of(_leaf(item)).shape, dtype)
    return (ops.element_value if is_inner else ops.value_of)(_leaf(item), dtype)


def _is_empty_range(item: Any) -> bool:
    if not ops.is_range(item):
        return False
    return degenerate.is_at_most(lists.range_length(*ops.to_sizes((item.start, item.stop, item.step))), 0)


def _side_by_side(columns: Any) -> Any:
    return stack([_side_by_side(column) for column in columns], 1) if isinstance(columns, tuple) else columns


def _leaf(item: Any) -> Any:
    if isinstance(item, range | lists.Range):
        return arange(item.start, item.stop, item.step)
    if (rows := lists.growing(item)) is not None:
        return _side_by_side(lists.table(rows))
    if isinstance(item, Foreign):
        refuse(item.cause, item.fix)
    if not (isinstance(item, Tracer) or ops.is_scalar(item) or type(item) is np.ndarray):
        refuse(
            f"a {getattr(item, 'python_type', type(item)).__name__} cannot be converted to a numeric array"
        )
    return item


def stacked(values: Sequence[Value], message: str) -> Value:
    """Values of one dtype along a new first axis."""
    b, shape = builder(), values[0].shape
    for value in values[1:]:
        ops.require_shapes(b.constant(len(value.shape) == len(shape)), message, shape, value.shape)
        shape = tuple(ops.same_extent(m, n, message, shape, value.shape) for m, n in zip(shape, value.shape))
    if not shape and len(values) <= _MOST_SELECTED:
        position, chosen = b.iota((len(values),)), values[-1]
        for k in reversed(range(len(values) - 1)):
            chosen = b.apply("where", apply("equal", position, k), values[k], chosen)
        return b.broadcast(chosen, (len(values),))
    whole = b.buffer(type=Type(values[0].dtype, (len(values), *shape)))
    for row, value in enumerate(values):
        b.write(whole, ops.with_extents(value, shape), map=maps.row(whole.shape, row))
    return b.read(whole)


def _marks_missing(items: Any, dtype: Any) -> bool:
    leaves = _leaves(items) if dtype is None or dtype is object else []
    return bool(leaves) and all(x is None for x in leaves)


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: Any = 0
) -> Any:
    if isinstance(copy, np._CopyMode):
        copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    if isinstance(object, list | tuple) and _marks_missing(object, dtype) and copy is not False:
        with as_program():
            sample = np.array(object, dtype, order=order, ndmin=ops.static_int(ndmin))
        return placeholder_arrays.placeholder(sample)
    if isinstance(object, Array):
        kind = object.dtype if dtype is None else ops.supported(dtype)
        is_converted = kind != object.dtype and order in ("A", "a")  # which NumPy does as for "K"
        axes = ops.layout("K" if is_converted else order, object, object.ndim)
        keeps_layout = order in ("K", "k", "A", "a", None)
        if copy is False:
            is_dense = layouts.is_dense(layouts.transposed(object, axes or range(object.ndim)))
            fits = (
                builder().constant(True)
                if keeps_layout
                else apply("bitwise_or", is_dense, ops.value_of(object.size == 0))
            )
            require(
                apply("bitwise_and", fits, builder().constant(kind == object.dtype)),
                lambda: ValueError(_MUST_COPY),
            )
        if copy or kind != object.dtype:
            made = new_array(ops.value_of(object, kind), axes)
        else:
            made = object if keeps_layout or copy is False else shapes.in_layout(object, axes)
    else:
        if copy is False:
            fail(ValueError(_MUST_COPY))
        if dtype is None and (dtype := mixed_lists.dtype_for(object)) is None:
            found = {ops.dtype_of(ops.operand(_leaf(x))) for x in _leaves(object) if not _is_empty_range(x)}
            dtype = np.result_type(*sorted(found, key=str)) if found else FLOAT64
        value = _nested(object, ops.supported(dtype))
        made = new_array(value, ops.layout(order, new_array(value), len(value.shape)))
    missing = ops.static_int(ndmin) - made.ndim
    return made[(None,) * missing] if missing > 0 else made


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    if any(isinstance(x, Symbolic) for x in containers.walk(requirements)):
        raise NotNative
    if not requirements:
        return asarray(a, dtype)
    rehearse(np.require, 0, None, requirements)
    flags = {x[0].upper() for x in requirements}  # each has several spellings
    order = "F" if "F" in flags else "C" if "C" in flags else "A"
    made = array(a, dtype, copy=None, order=order)
    if "W" in flags and not array_forms.is_writeable(made):
        return made.copy(order)
    storages = [storage for _, storage, _ in array_forms.ancestors(made)]
    is_new = not isinstance(a, Array) or (made.storage is not a.storage and len(storages) == 1)
    if not is_new and ("O" in flags or ("A" in flags and any(x.is_staged for x in storages))):
        refuse("whether this array owns its memory, or is aligned, is not known", "copy it")
    return made


def scalar_type(dtype: DType, value: Any = 0) -> Any:
    made = asarray(value, dtype)
    return made if made.ndim else numpy_scalar(made.value)


for _dtype in map(np.dtype, "?bhilqBHILQefdFD"):
    implements(_dtype.type)(functools.partial(scalar_type, _dtype))


def arrays_in(sequence: Any) -> list[Array]:
    """The arrays that a joining function is given."""
    if not isinstance(sequence, list | tuple | Array) or lists.growing(sequence) is not None:
        raise NotNative
    common = mixed_lists.dtype_for(sequence)
    items = [
        new_array(_nested(x, common)) if common and any(map(is_mixed, _leaves(x))) else ops.as_array(x)
        for x in sequence
    ]
    if not items:
        fail(ValueError("need at least one array to concatenate"))
    return items


def _joined_dtype(items: Sequence[Array], dtype: Any, casting: Any) -> DType:
    kind = ops.common_dtype(*items) if dtype is None else ops.supported(dtype)
    if not all(np.can_cast(item.dtype, kind, casting) for item in items):
        raise NotNative
    return kind


def _flattened(sequence: Any, dtype: Any, casting: Any) -> list[Array]:
    """Python numbers among the arrays take their dtype."""
    items = arrays_in(sequence)
    if isinstance(sequence, Array) or not any(map(ops.is_weak, sequence)):
        return [item.ravel() for item in items]
    kind = rehearse(np.concatenate, sequence, None, dtype=dtype, casting=casting).dtype
    for position, x in enumerate(sequence):
        if ops.is_weak(x):
            number = items[position] if releases.CONCATENATE_WRAPS_INTS else x
            items[position] = new_array(ops.value_of(number, ops.supported(kind)))
    return [item.ravel() for item in items]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    b = builder()
    if lists.growing(arrays) is not None and axis is not None and out is None:
        rows = rows_of(arrays, dtype)
        along = ops.to_axis(axis, rows.ndim - 1)
        shape = list(rows.shape[1:])
        shape[along] = shape[along] * rows.shape[0]
        return new_array(shapes.moveaxis(rows, 0, along).reshape(shape).value)
    items = _flattened(arrays, dtype, casting) if axis is None else arrays_in(arrays)
    kind, extents = _joined_dtype(items, dtype, casting), items[0].extents
    if not extents:
        fail(ValueError("zero-dimensional arrays cannot be concatenated"))
    along = ops.to_axis(0 if axis is None else axis, len(extents))
    if any(item.ndim != len(extents) for item in items):
        fail(ValueError("all the input arrays must have the same number of dimensions"))
    message = "all the input array dimensions except for the concatenation axis must match exactly: {} and {}"
    for item in items:
        pairs = enumerate(zip(extents, item.extents))
        extents = tuple(
            0 if k == along else ops.same_extent(m, n, message, items[0].extents, item.extents)
            for k, (m, n) in pairs
        )
    length = sizes.total(item.extents[along] for item in items)
    whole = uninitialised(
        (*extents[:along], length, *extents[along + 1 :]), kind, layouts.joined_order(items)
    )
    start: sizes.Size = 0
    for item in items:
        piece = (*extents[:along], item.extents[along], *extents[along + 1 :])
        corner = [start if k == along else 0 for k in range(len(piece))]
        whole.assign(ops.with_extents(b.cast(item.value, kind), piece), maps.window(corner, piece))
        start = start + item.extents[along]
    return whole if out is None else deliver(whole.value, out)


def rows_of(sequence: Any, dtype: Any = None) -> Any:
    """An array, or a list of run-time length, whose items are to be joined."""
    rows = array(sequence, dtype, copy=None)
    if not rows.ndim:
        fail(TypeError("iteration over a 0-d array"))
    require(
        builder().compare("less", 0, rows.extents[0]), lambda: ValueError("need at least one array to join")
    )
    return rows


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if out is None and (lists.growing(arrays) is not None or isinstance(arrays, Array)):
        rows = rows_of(arrays, dtype)
        first = rows.viewed(maps.identity((1, *rows.extents[1:])))
        order = layouts.joined_order([shapes.moveaxis(first, 0, axis)])
        return new_array(shapes.moveaxis(rows, 0, axis).value, order)
    items = arrays_in(arrays)
    if any(item.ndim != items[0].ndim for item in items):
        fail(ValueError("all input arrays must have the same shape"))
    along = ops.to_axis(axis, items[0].ndim + 1)
    return concatenate(
        [shapes.expand_dims(item, along) for item in items], along, out, dtype=dtype, casting=casting
    )
