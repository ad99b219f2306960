"""Turning arguments into values and sizes, and broadcasting them, with NumPy's rules and errors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.capture.core import layouts
from plait.capture.core.errors import NeedsUnrolling, copier
from plait.capture.core.guises import Disguised
from plait.capture.core.layouts import is_contiguous as is_contiguous
from plait.capture.core.layouts import layout as layout
from plait.capture.core.layouts import memory_order as memory_order
from plait.capture.core.regions import Sized
from plait.capture.core.table import NotNative
from plait.capture.core.trace import as_program, builder, current, fail, refuse, require
from plait.capture.core.tracers import PYTHON_DTYPES, Array, Int, Scalar, Symbolic, Tracer, integer, new_array
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import BOOL, INT64, DType
from plait.ir.graph import Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

_WEAK_SAMPLES = {int: 0, float: 0.0, complex: 0j}
_MOST_DETAILS = 8  # that a check can carry


def supported(dtype: Any) -> DType:
    """What a `dtype=` argument means."""
    with as_program():
        dtype = np.dtype(dtype)
    dtypes.notice_bfloat16()
    if dtype not in dtypes.SUPPORTED:
        refuse(f"the dtype {dtype} is not supported", "use a boolean, integer, float or complex dtype")
    return INT64 if dtype == INT64 else dtypes.UINT64 if dtype == dtypes.UINT64 else dtype


def is_weak(x: Any) -> bool:
    """Whether it is a Python number, traced or not."""
    return type(x) in PYTHON_DTYPES or (isinstance(x, Scalar) and x.weak)


def is_scalar(x: Any) -> bool:
    is_number = isinstance(x, Scalar | int | float | complex | np.number | np.bool_)
    return is_number or (isinstance(x, np.generic) and dtypes.is_bfloat16(x.dtype))


def operand(x: Any) -> Any:
    """A scalar as it is, and anything else as a traced array."""
    if isinstance(x, Tracer) or is_scalar(x):
        return x
    if type(x) is np.ndarray:
        supported(x.dtype)
        if x.size > 1 and x.tobytes() == x.flat[0].tobytes() * x.size:
            return new_array(builder().full(x.shape, x.flat[0], x.dtype), layouts.order_of(x))
        return new_array(builder().constant(x.copy()), layouts.order_of(x))
    if hasattr(type(x), "__plait_value__"):  # a framework's variable
        return operand(x.__plait_value__())
    return current().language.call(np.array, (x,), {})


def is_range(x: Any) -> bool:
    """Whether it is a `range`, with constant bounds or with run-time ones."""
    return isinstance(x, range) or (
        isinstance(x, Symbolic) and getattr(type(x), "python_type", None) is range
    )


def is_sequence(x: Any) -> bool:
    return isinstance(x, tuple | list) or is_range(x)


def as_array(x: Any) -> Array:
    """`np.asarray(x)`."""
    x = operand(x)
    return x if isinstance(x, Array) else new_array(value_of(x))


def dtype_of(x: Any) -> DType:
    if isinstance(x, Disguised) and x.dtype.kind in "iufc":
        return x.plain.dtype
    if isinstance(x, Tracer | np.generic):
        return supported(x.dtype)
    return (
        PYTHON_DTYPES[type(x)]
        if type(x) in PYTHON_DTYPES and -(2**63) <= x.real < 2**63
        else supported(np.asarray(x).dtype)
    )


def extents_of(x: Any) -> Shape:
    return x.extents if isinstance(x, Tracer) else ()


def promotion_key(x: Any) -> Any:
    """What promotion knows of an operand: its dtype, or the type of a Python number other than a bool."""
    if not is_weak(x):
        return dtype_of(x)
    kind = x.python_type if isinstance(x, Scalar) else type(x)
    return BOOL if kind is bool else kind


def common_dtype(*operands: Any) -> DType:
    keys = [promotion_key(x) for x in operands]
    with as_program():
        return supported(
            np.result_type(*(_WEAK_SAMPLES[key] if isinstance(key, type) else key for key in keys))
        )


def value_of(x: Any, dtype: DType | None = None) -> Value:
    """The elements of anything array-like, cast as `astype` would; a Python int must fit the dtype."""
    b, x = builder(), operand(x)
    dtype = dtype_of(x) if dtype is None else dtype
    if not isinstance(x, Tracer):
        if isinstance(x, np.generic):
            return b.constant(x, dtype)
        with as_program(), np.errstate(all="ignore"):
            return b.constant(np.array(x, dtype))
    if isinstance(x, Scalar) and x.weak:
        if x.dtype.kind == "c" and dtype.kind not in "cb":
            fail(TypeError("a Python complex number cannot be converted to a real dtype"))
        if dtype.kind in "iu" and x.dtype != BOOL:
            require_in_range(x.value, dtype)
    return b.cast(x.value, dtype)


def element_value(x: Any, dtype: DType) -> Value:
    """Like `value_of`, but a NumPy scalar reaches a signed dtype through a Python number, which must fit."""
    if is_scalar(x) and not is_weak(x) and dtype.kind == "i":
        number = value_of(x)
        if not np.can_cast(number.dtype, dtype) and number.dtype.kind != "c":
            require_in_range(builder().cast(number, INT64) if number.dtype.kind == "i" else number, dtype)
    return value_of(x, dtype)


def only_element(x: Any, failure: Exception) -> Any:
    """The element of an array that must have exactly one."""
    require(builder().compare("equal", sizes.product(x.extents), 1), copier(failure))
    return x[(0,) * x.ndim]


def require_in_range(number: Value, dtype: DType) -> None:
    """Python numbers do not wrap when they are converted to an integer dtype."""
    b, limits = builder(), np.iinfo(dtype)
    if number.dtype == INT64:
        low, high = size_of(number), min(limits.max, sizes.INT64_MAX)
        fits = b.constant(True) if dtype == INT64 else between(low, limits.min, high)
    else:
        whole = b.apply("trunc", b.cast(number, dtypes.FLOAT64))
        above = b.apply("less_equal", b.constant(float(limits.min)), whole)
        fits = b.apply("bitwise_and", above, b.apply("less", whole, b.constant(float(limits.max + 1))))

    def failure(value: Any) -> Exception:
        if value != value:
            return ValueError("cannot convert float NaN to integer")
        return OverflowError(f"Python integer {value} out of bounds for {dtype}")

    require(fits, failure, number)


def between(size: Size, low: Size, high: Size) -> Value:
    b = builder()
    return b.apply("bitwise_and", b.compare("less_equal", low, size), b.compare("less_equal", size, high))


def to_size(x: Any) -> Size:
    """An integer argument, which may be known only at run time."""
    if isinstance(x, Int):
        return x.expression
    if isinstance(x, Sized):  # it stands for all the items of a list
        refuse("a list of run-time length is used as a shape or as axes", kind=NeedsUnrolling)
    if not isinstance(x, Tracer):
        with as_program():
            return operator.index(x)
    if x.extents or not (x.dtype.kind in "iu" or (x.dtype == BOOL and is_weak(x))):
        fail(TypeError(f"'{x.python_type.__name__}' object cannot be interpreted as an integer"))
    return size_of(builder().cast(x.value, INT64))


def static_int(x: Any, what: str = "this integer") -> int:
    """An integer argument that must be known while compiling."""
    return static_size(to_size(x), what)


def static_size(size: Size, what: str) -> int:
    if not isinstance(size, int):
        fix = "make it a constant, or name the argument that it comes from in `static=`"
        refuse(f"{what} must be known while compiling, but it is a run-time value", fix, NeedsUnrolling)
    return size


def to_sizes(x: Any) -> Shape:
    """An integer or a sequence of them."""
    is_several = is_sequence(x) or (isinstance(x, Array) and x.ndim > 0)
    return tuple(map(to_size, x)) if is_several else (to_size(x),)


def to_shape(x: Any) -> Shape:
    shape = to_sizes(x)
    for extent in (x for x in shape if not current().outside.is_never_negative(x)):
        require(
            builder().compare("less_equal", 0, extent),
            lambda: ValueError("negative dimensions are not allowed"),
        )
    return tuple(sizes.maximum(extent, 0) for extent in shape)


def without_bools(shape: Any) -> Any:
    """NumPy takes a bool as an index or a count, but not as an extent."""
    extents = shape if isinstance(shape, tuple | list) else [shape]
    if any(is_scalar(x) and dtype_of(x) == BOOL for x in extents if type(x) is not int):
        fail(TypeError("expected a sequence of integers or a single integer, got a bool"))
    return shape


def to_axis(axis: Any, rank: int) -> int:
    axis = static_int(axis, "an axis")
    if not -rank <= axis < rank:
        fail(np.exceptions.AxisError(axis, rank))
    return int(axis % rank)


def to_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """None stands for all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(to_axis(k, rank) for k in (axis if is_sequence(axis) else (axis,)))
    if len(set(axes)) < len(axes):
        fail(ValueError("duplicate value in 'axis'"))
    return axes


def flag(x: Any) -> bool:
    """An option such as `keepdims`."""
    return x is not np._NoValue and bool(x)


def only_defaults(**options: Any) -> None:
    """Leave a call to the library if it sets any of these."""
    if any(value is not None and value is not np._NoValue for value in options.values()):
        raise NotNative


def require_shapes(
    condition: Value, message: str, *shapes: Shape, kind: type[Exception] = ValueError
) -> None:
    """`message` has a `{}` for each shape."""
    if constant_of(condition):
        return
    varying = list({n: None for shape in shapes for n in shape if not isinstance(n, int)})[:_MOST_DETAILS]

    def field(n: Size) -> str:
        return str(n) if isinstance(n, int) else f"{{{varying.index(n)}}}" if n in varying else "?"

    texts = [f"({','.join(map(field, shape))}{',' * (len(shape) == 1)})" for shape in shapes]

    def failure(*extents: Any) -> Exception:
        return kind(message.format(*(text.format(*extents) for text in texts)))

    require(condition, failure, *map(builder().size, varying))


def same_extent(
    first: Size, second: Size, message: str, *shapes: Shape, kind: type[Exception] = ValueError
) -> Size:
    """The extent that two axes must share. `with_extents` gives an array that extent."""
    require_shapes(builder().compare("equal", first, second), message, *shapes, kind=kind)
    return second if isinstance(second, int) else first


def with_extents(value: Value, shape: Shape) -> Value:
    """The value under another name for its shape, which has been checked to be equal."""
    return builder().view(value, map=maps.identity(shape))


def broadcast_shapes(*shapes: Shape, kind: type[Exception] = ValueError) -> Shape:
    b, rank = builder(), max(map(len, shapes), default=0)
    message = "operands could not be broadcast together with shapes" + " {}" * len(shapes)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, start=rank - len(shape)):
            so_far = result[axis]
            if extent in (1, so_far):
                continue
            if so_far != 1:
                stretches = [b.compare("equal", x, 1) for x in (so_far, extent)]
                fits = b.apply(
                    "bitwise_or", b.compare("equal", so_far, extent), b.apply("bitwise_or", *stretches)
                )
                require_shapes(fits, message, *shapes, kind=kind)
                if not isinstance(extent, int) and sizes.differ(so_far, 1):
                    extent = so_far
                elif not sizes.differ(extent, 1):
                    chosen = b.apply("where", stretches[0], b.size(extent), b.size(so_far))
                    extent = sizes.maximum(size_of(chosen), 0)
            result[axis] = extent
    return tuple(result)


def broadcast_map(source: Shape, shape: Shape) -> IndexMap:
    """The view of `source` as `shape`, to which it is known to broadcast."""
    indices: list[Size] = []
    injective = all(extent == 1 for extent in shape[: len(shape) - len(source)])
    for axis, extent in enumerate(source, start=len(shape) - len(source)):
        fills = extent == shape[axis] or sizes.differ(extent, 1)
        # An extent that may be 1 at run time has a stride of 0 or 1.
        indices.append(
            maps.AXES[axis].size * (1 if fills else sizes.minimum(sizes.maximum(extent - 1, 0), 1))
        )
        injective &= fills
    return IndexMap(shape, tuple(indices), injective)


def require_broadcast(source: Shape, shape: Shape, message: str) -> None:
    b = builder()
    fits = b.constant(len(source) <= len(shape))
    for extent, wanted in zip(reversed(source), reversed(shape)):
        if extent not in (1, wanted):
            either = b.apply("bitwise_or", b.compare("equal", extent, wanted), b.compare("equal", extent, 1))
            fits = b.apply("bitwise_and", fits, either)
    require_shapes(fits, message, source, shape)


def broadcast(value: Value, shape: Shape) -> Value:
    """A scalar stays one, since every primitive accepts that."""
    return (
        builder().view(value, map=broadcast_map(value.shape, shape))
        if value.shape and value.shape != shape
        else value
    )


def assignable(value: Value, shape: Shape) -> Value:
    """The value broadcast as for an assignment, which may also drop leading axes of length 1."""
    b, extra = builder(), max(len(value.shape) - len(shape), 0)
    message = "could not broadcast input array from shape {} into shape {}"
    if extra:
        require_shapes(b.compare("equal", sizes.product(value.shape[:extra]), 1), message, value.shape, shape)
        kept = value.shape[extra:]
        value = b.view(value, map=IndexMap(kept, (0,) * extra + maps.positions(kept)))
    require_broadcast(value.shape, shape, message)
    return broadcast(value, shape)


def shape_tuple(shape: Shape) -> tuple[Any, ...]:
    return tuple(map(integer, shape))
