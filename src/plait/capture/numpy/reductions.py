"""Reductions and running reductions, and the methods of ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import FUNCTIONS, NotNative, implements
from plait.capture.core.trace import as_program, builder, current, fail, require
from plait.capture.core.tracers import Array, new_array, python_number
from plait.capture.numpy import folding, indexing, releases
from plait.capture.numpy.composing import is_sharded, rehearse
from plait.capture.numpy.ufuncs import LOWERINGS, apply, call_ufunc, deliver, resolve, truth
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from plait.ir.elementwise import ELEMENTWISE, REDUCIBLE, identity
from plait.ir.graph import Value, size_of
from plait.ir.sizes import Size

MISSING: Any = np._NoValue
_BLOCK, _FEWEST_BLOCKS = 512, 16
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}


@functools.cache
def _reduced_dtype(ufunc: np.ufunc, dtype: DType, wanted: DType | None) -> DType:
    return np.asarray(ufunc.reduce(np.ones(1, dtype), dtype=wanted)).dtype


def _accumulator(ufunc: np.ufunc, array: Array, dtype: Any, out: Any) -> DType:
    if dtype is None and isinstance(out, Array) and out.dtype != array.dtype:
        raise NotNative  # then the dtype of `out` affects that of the loop
    wanted = None if dtype is None else ops.supported(dtype)
    with as_program():
        return ops.supported(_reduced_dtype(ufunc, array.dtype, wanted))


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if isinstance(axis, list) or ops.is_range(axis):
        fail(TypeError("a list or a range cannot be interpreted as an integer"))
    return () if rank == 0 and type(axis) is int and axis in (0, -1) else ops.to_axes(axis, rank)


def spread_back(value: Value, shape: sizes.Shape, axes: Sequence[int]) -> Value:
    """A reduction over `axes` broadcast to `shape` again."""
    return builder().view(value, map=maps.spread(shape, [k for k in range(len(shape)) if k not in axes]))


def finish(
    value: Value, array: Array, axes: Sequence[int], keepdims: Any, out: Any = None, where: Any = True
) -> Any:
    """The reduction of `array` over `axes` as the result that NumPy gives."""
    order = ops.memory_order([array, where], array.ndim)
    if ops.flag(keepdims):
        value = spread_back(value, tuple(1 if k in axes else n for k, n in enumerate(array.extents)), axes)
    elif order:
        kept = [k for k in range(array.ndim) if k not in axes]
        order = [kept.index(k) for k in order if k in kept]
    return deliver(value, out, order, casting="unsafe")


def _mask(where: Any, shape: sizes.Shape) -> Value | None:
    if where is True or where is MISSING:
        return None
    mask = ops.value_of(where)
    if mask.dtype != BOOL:
        raise NotNative
    ops.require_broadcast(
        mask.shape, shape, "the mask's shape {} does not broadcast to the operand's shape {}"
    )
    return builder().broadcast(ops.broadcast(mask, shape), shape)


def require_elements(shape: sizes.Shape, axes: Sequence[int], message: str) -> None:
    for axis in axes:
        require(builder().compare("less", 0, shape[axis]), lambda: ValueError(message))


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    b, array, name = builder(), ops.as_array(array), _LOGICAL.get(ufunc.__name__, ufunc.__name__)
    axes = reduced_axes(axis, array.ndim)
    kind, mask = _accumulator(ufunc, array, dtype, out), _mask(where, array.extents)
    start = ufunc.identity if initial is MISSING else initial
    if ufunc in (np.power, np.arctan2):  # on some CPUs, NumPy's vector loops for these skip elements
        raise NotNative
    if mask is not None and start is None:
        fail(ValueError(f"reduction operation '{name}' has no identity, so `where` needs `initial`"))
    if name not in REDUCIBLE and len(axes) > 1:
        rehearse(ufunc.reduce, array, axes, kind)  # only some may be reordered
    if start is None:
        require_elements(
            array.extents, axes, f"zero-size array to reduction operation {name} which has no identity"
        )
    value, is_plain = b.cast(array.value, kind), mask is None and initial is MISSING and bool(axes)
    if name in REDUCIBLE:
        neutral = b.constant(identity(name, kind), kind)
        value = b.reduce(value if mask is None else b.apply("where", mask, value, neutral), name, axes)
        if start is not None and (initial is not MISSING or (not axes and name == "add")):
            value = b.apply(name, ops.value_of(start, kind), value)
    elif ufunc is np.logaddexp and is_plain and kind in (FLOAT32, FLOAT64) and not current().differentiating:
        value = log_of_sum_of_exponentials(value, axes)
    else:
        first = (
            None
            if start is None
            else ops.value_of(ops.as_array(start) if initial is MISSING else start, kind)
        )
        value = folding.reduced(_combiner(ufunc, kind), value, axes, first, mask)
    return finish(value, array, axes, keepdims, out, where)


def log_of_sum_of_exponentials(x: Value, axes: Sequence[int]) -> Value:
    b = builder()
    peak = apply("stop_gradient", b.reduce(x, "maximum", axes))  # it cancels out
    peak = apply("where", apply("isfinite", peak), peak, 0)
    spread = spread_back(peak, x.shape, axes)
    # The largest terms are exactly 1. They are counted apart, or they would swamp the small ones.
    is_peak = b.cast(apply("equal", x, spread), x.dtype)
    rest = b.reduce(apply("subtract", apply("exp", apply("subtract", x, spread)), is_peak), "add", axes)
    return apply(
        "add", apply("log1p", apply("add", rest, apply("subtract", b.reduce(is_peak, "add", axes), 1))), peak
    )


def _combiner(ufunc: np.ufunc, dtype: DType) -> folding.Combiner:
    loop = releases.answer(resolve, ufunc, (dtype, dtype, None), None, "same_kind")
    if loop != (dtype,) * 3:
        raise NotNative
    return LOWERINGS[ufunc]


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    array, name = ops.as_array(array), _LOGICAL.get(ufunc.__name__, ufunc.__name__)
    if not array.ndim or axis is None or isinstance(axis, tuple):
        raise NotNative
    along = ops.to_axis(axis, array.ndim)
    value = builder().cast(array.value, _accumulator(ufunc, array, dtype, out))
    if name in ELEMENTWISE and name != "power" and ELEMENTWISE[name].result(value.dtype) == value.dtype:
        running = builder().scan(value, name, along)
    else:
        running = folding.accumulated(_combiner(ufunc, value.dtype), value, along)
    return deliver(running, out, ops.memory_order([array], array.ndim), casting="unsafe")


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    left, right = ops.as_array(a), ops.as_array(b)
    return call_ufunc(ufunc, left[(...,) + (None,) * right.ndim], right, **options)


def _one_at_a_time(
    array: Array, found: indexing.Subscript, value: Value, ufunc: np.ufunc, dtype: DType
) -> None:
    """`ufunc.at` where each step converts the element to `dtype` and back."""
    b, shape = builder(), found.map.shape

    def step(number: Value, _: list[Value]) -> list[Value]:
        position = maps.IndexMap((), maps.unflatten(number.size, shape))
        lookups = [size_of(b.view(lookup, map=position)) for lookup in found.lookups]
        element = maps.IndexMap((), found.map.at(position.indices, lookups))
        other = b.view(value, map=position) if value.shape else value
        combined: Any = LOWERINGS[ufunc](b.cast(array.gather(element), dtype), other)
        array.assign(b.cast(combined, array.dtype), element)
        return []

    b.loop(sizes.product(shape), [], step)


def at(ufunc: np.ufunc, array: Any, key: Any, other: Any = None, /) -> None:
    if not isinstance(array, Array) or other is None:
        raise NotNative
    other = ops.as_array(other)
    with as_program():
        loop = resolve(ufunc, (array.dtype, other.dtype, None), None, "same_kind")
    if not dtypes.SUPPORTED.issuperset(loop) or loop[0] != loop[1]:
        raise NotNative
    # Wrapping integer arithmetic gives the same result in the narrower dtype.
    wraps = ufunc in (np.add, np.subtract, np.multiply) and {array.dtype.kind, loop[0].kind} <= {"i", "u"}
    is_primitive = ufunc.__name__ in ELEMENTWISE and ufunc is not np.power and not array.part
    in_own_dtype = is_primitive and (wraps or set(loop) == {array.dtype})
    value = ops.value_of(other, array.dtype if in_own_dtype else ops.supported(loop[1]))
    found = indexing.subscript(array.extents, key)
    ops.require_broadcast(value.shape, found.map.shape, "array of shape {} is not broadcastable to shape {}")
    value = ops.broadcast(value, found.map.shape)
    if in_own_dtype:
        array.assign(value, found.map, found.lookups, combine=ufunc.__name__)
    else:
        _one_at_a_time(array, found, value, ufunc, ops.supported(loop[0]))


for _ufunc in [ufunc for ufunc in LOWERINGS if ufunc.nin == 2 and ufunc.nout == 1]:
    for _method in (reduce, accumulate, outer, at):
        FUNCTIONS[getattr(_ufunc, _method.__name__)] = functools.partial(_method, _ufunc)


def _register(ufunc: np.ufunc, *originals: Any, running: Any = None) -> None:
    def with_dtype(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        return reduce(ufunc, a, axis, *args, **options)

    def without_dtype(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *args: Any, **options: Any
    ) -> Any:
        return reduce(
            ufunc, a, axis, BOOL if ufunc.__name__ in _LOGICAL else None, out, keepdims, *args, **options
        )

    def cumulative(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        array = ops.as_array(a)
        flat = axis is None or not array.ndim
        return accumulate(ufunc, array.ravel() if flat else array, 0 if axis is None else axis, dtype, out)

    implements(*originals, method=originals[0].__name__)(with_dtype if running else without_dtype)
    if running:
        implements(running, method=running.__name__)(cumulative)


_register(np.add, np.sum, running=np.cumsum)
_register(np.multiply, np.prod, running=np.cumprod)
_register(np.maximum, np.max, np.amax)
_register(np.minimum, np.min, np.amin)
_register(np.logical_or, np.any)
_register(np.logical_and, np.all)


def _count(array: Array, axes: Sequence[int], mask: Value | None) -> Value:
    b = builder()
    return (
        b.size(sizes.product(array.extents[k] for k in axes))
        if mask is None
        else b.reduce(b.cast(mask, INT64), "add", axes)
    )


def _average(value: Value, axes: Sequence[int], mask: Value | None, count: Value) -> Value:
    b = builder()
    total = b.reduce(value if mask is None else apply("where", mask, value, 0), "add", axes)
    wide = total.dtype if total.dtype == FLOAT32 else np.promote_types(total.dtype, FLOAT64)
    return b.cast(b.apply("divide", b.cast(total, wide), b.cast(count, wide)), total.dtype)


def _moment_dtype(array: Array, dtype: Any, out: Any) -> DType:
    if isinstance(out, Array) and not dtypes.is_inexact(out.dtype):
        raise NotNative  # NumPy then rounds the sum, and again the quotient
    return (
        ops.supported(dtype)
        if dtype is not None
        else array.dtype
        if dtypes.is_inexact(array.dtype)
        else FLOAT64
    )


def _widened_by(out: Any, kind: DType, dtype: Any) -> DType:
    """Unless a dtype is asked for, NumPy sums in that of a wider `out`."""
    may_widen = dtype is None and isinstance(out, Array) and out.dtype not in dtypes.HALVES
    return np.promote_types(kind, out.dtype) if may_widen else kind


@implements(np.mean, method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    b, array = builder(), ops.as_array(a)
    kind, axes, mask = (
        _moment_dtype(array, dtype, out),
        ops.to_axes(axis, array.ndim),
        _mask(where, array.extents),
    )
    kind = _widened_by(out, kind, dtype)
    value = b.cast(array.value, FLOAT32 if kind in dtypes.HALVES else kind)
    return finish(
        b.cast(_average(value, axes, mask, _count(array, axes, mask)), kind),
        array,
        axes,
        keepdims,
        out,
        where,
    )


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    b, array = builder(), ops.as_array(a)
    kind, axes, mask = (
        _moment_dtype(array, dtype, out),
        ops.to_axes(axis, array.ndim),
        _mask(where, array.extents),
    )
    if not dtypes.is_inexact(kind) or (dtype is not None and "c" in (array.dtype.kind, kind.kind)):
        raise NotNative
    value, count = b.cast(array.value, kind), _count(array, axes, mask)
    gap = b.apply("subtract", value, spread_back(_average(value, axes, mask, count), value.shape, axes))
    parts = [b.apply(part, gap) for part in ("real", "imag")] if kind.kind == "c" else [gap]
    squares = functools.reduce(functools.partial(b.apply, "add"), (b.apply("multiply", x, x) for x in parts))
    freedom = apply("maximum", b.apply("subtract", b.cast(count, FLOAT64), ops.value_of(ddof, FLOAT64)), 0)
    variance = _average(b.cast(squares, _widened_by(out, squares.dtype, dtype)), axes, mask, freedom)
    return finish(b.apply("sqrt", variance) if root else variance, array, axes, keepdims, out, where)


implements(np.var, method="var")(functools.partial(_spread, False))
implements(np.std, method="std")(functools.partial(_spread, True))


def _first_extreme(extreme: str, value: Value, axes: Sequence[int]) -> Value:
    """The first position that holds the extreme, or a NaN: two passes that both vectorise."""
    b, shape = builder(), tuple(value.shape[k] for k in axes)
    flat = b.index(maps.IndexMap(value.shape, (maps.flatten([maps.AXES[k].size for k in axes], shape),)))
    last = sizes.product(shape) - 1
    if value.dtype == BOOL:  # the extreme is known, so one pass will do
        found = value if extreme == "maximum" else b.apply("invert", value)
        first = b.reduce(b.apply("where", found, flat, b.size(last + 1)), "minimum", axes)
        first = b.apply("where", b.apply("less_equal", first, b.size(last)), first, b.size(0))
    else:
        found = b.apply("equal", value, spread_back(b.reduce(value, extreme, axes), value.shape, axes))
        if dtypes.is_inexact(value.dtype):
            found = b.apply("bitwise_or", found, b.apply("isnan", value))
        first = b.reduce(b.apply("where", found, flat, b.size(last)), "minimum", axes)
    if not first.shape and (first.made_by("reduce") or first.made_by("where")):
        b.bound(first, 0, last)
    return first


def _first_extreme_by_blocks(extreme: str, value: Value) -> Value:
    """Only the block of rows that has it is read twice. The last block may overlap the one before."""
    b, (rows, *rest), every = builder(), value.shape, range(len(value.shape))
    length = sizes.minimum(max(_BLOCK // sizes.estimate(*rest), 1), rows)

    def start(number: Size) -> Size:
        return sizes.minimum(number * length, rows - length)

    shape = (sizes.ceil_divide(rows, sizes.maximum(length, 1)), length, *rest)
    number, row, *others = maps.positions(shape)
    blocks = b.view(value, map=maps.IndexMap(shape, (start(number) + row, *others), injective=False))
    extremes = b.reduce(blocks, extreme, [k + 1 for k in every])
    first = start(size_of(_first_extreme(extreme, extremes, [0])))
    block = b.view(value, map=maps.window((first, *[0] * len(rest)), shape[1:]))
    position = apply("add", b.size(first * sizes.product(rest)), _first_extreme(extreme, block, every))
    b.bound(position, 0, sizes.product(value.shape) - 1)
    return position


def _position_of(extreme: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    array = ops.as_array(a)
    if (
        isinstance(axis, tuple)
        or array.dtype.kind == "c"
        or (isinstance(out, Array) and not np.can_cast(out.dtype, INT64))
    ):
        raise NotNative
    axes, value = reduced_axes(axis, array.ndim), array.value
    require_elements(value.shape, axes, f"attempt to get arg{extreme[:3]} of an empty sequence")
    is_long = len(axes) == array.ndim and sizes.estimate(*value.shape) >= _FEWEST_BLOCKS * _BLOCK
    # The pass over bools stops early.
    if (
        is_long
        and sizes.estimate(value.shape[0]) >= _FEWEST_BLOCKS
        and value.dtype != BOOL
        and not is_sharded()
    ):
        first = _first_extreme_by_blocks(extreme, value)
    else:
        first = _first_extreme(extreme, value, axes)
    return finish(first, new_array(value), axes, keepdims, out)


implements(np.argmax, method="argmax")(functools.partial(_position_of, "maximum"))
implements(np.argmin, method="argmin")(functools.partial(_position_of, "minimum"))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    b, array = builder(), ops.as_array(a)
    axes = reduced_axes(axis, array.ndim)
    count = b.reduce(b.cast(truth(array.value), INT64), "add", axes)
    if axis is None and not keepdims and releases.COUNTS_AS_PYTHON_INT:
        return python_number(count)
    return finish(count, array, axes, keepdims)
