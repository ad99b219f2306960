"""Calling ufuncs: type resolution, broadcasting, `out=` and `where=`; and the other elementwise functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from plait.capture.core import layouts
from plait.capture.core import operands as ops
from plait.capture.core.operands import operand, value_of
from plait.capture.core.table import FUNCTIONS, NotNative, implements
from plait.capture.core.trace import as_program, assume, builder, fail, require
from plait.capture.core.tracers import Array, Tracer, integer, new_array, result
from plait.capture.numpy import releases
from plait.ir import dtypes, sizes
from plait.ir.builder import uniform
from plait.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Value, constant_of

Lowering = Callable[..., Value | tuple[Value, ...]]
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_LARGEST_MULTIPLIED_POWER = 16
POWER_SPELLING: ContextVar[Callable[[Any, Any], Any]] = ContextVar("power_spelling", default=np.power)


def apply(name: str, *operands: Value | float) -> Value:
    """An elementwise primitive, in which Python numbers take the dtype of the last value."""
    b = builder()
    dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
    return b.apply(name, *(x if isinstance(x, Value) else b.constant(x, dtype) for x in operands))


def truth(x: Value) -> Value:
    return builder().cast(x, BOOL)


def require_all(condition: Value, make: Callable[[], BaseException]) -> None:
    known = constant_of(uniform(condition) or condition)
    if not known:
        require(builder().reduce(condition, "bitwise_and", range(len(condition.shape))), make)


def _repeated_product(base: Value, count: int) -> Value:
    if count == 1:
        return base
    half = _repeated_product(base, count // 2)
    square = apply("multiply", half, half)
    return apply("multiply", square, base) if count % 2 else square


def _power(base: Value, exponent: Value) -> Value:
    b, dtype = builder(), base.dtype
    if dtype.kind == "i":
        require_all(
            apply(
                "bitwise_or",
                apply("less_equal", 0, exponent),
                b.compare("equal", sizes.product(base.shape), 0),
            ),
            lambda: ValueError("Integers to negative integer powers are not allowed."),
        )
    known = constant_of(uniform(exponent) or exponent)
    if (
        known is None
        or (dtype.kind == "c" and known not in range(2, _LARGEST_MULTIPLIED_POWER + 1))
        or (exponent.shape and not base.shape)
    ):
        return apply("power", base, exponent)
    power = complex(known).real
    if power == 0:
        return b.full(base.shape, 1, dtype)
    if power == -1 and dtypes.is_inexact(dtype):
        return apply("divide", 1, base)
    if power in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        # Each product rounds, so beyond a cube they must be wider to stay within 2 ULP.
        if dtype.kind in "iuc" or power <= (2 if dtype in dtypes.HALVES else 3):
            return _repeated_product(base, int(power))
        if dtype != FLOAT64:
            return b.cast(_repeated_product(b.cast(base, FLOAT64), int(power)), dtype)
    return apply("power", base, exponent)


def _holding(x: Any, number: float) -> Any:
    """A small operand of the same kind, all of whose elements are this number."""
    if not isinstance(x, Array):
        return (x.python_type if isinstance(x, Tracer) else type(x))(number)
    sample = layouts.miniature(x)
    sample[...] = number
    return sample


def _takes_root(base: Any, exponent: Any) -> bool:
    """Whether NumPy takes an exponent of 0.5 for `sqrt`, which depends on the spelling and the release."""
    if dtypes.kind(ops.dtype_of(exponent)) != "f":
        return False
    if dtypes.kind(ops.dtype_of(base)) != "f":  # no integer tells the two apart
        return not isinstance(exponent, Tracer)
    found = releases.answer(POWER_SPELLING.get(), _holding(base, -math.inf), _holding(exponent, 0.5))
    return not isinstance(found, Exception) and bool(np.isnan(found).all())


def _assume_promotion(base: Any, exponent: Any, dtype: DType) -> None:
    """In early releases of NumPy 2, the dtype of `array ** scalar` depends on the scalar's value."""
    if not isinstance(base, Array) or ops.extents_of(exponent) or ops.dtype_of(exponent).kind == "c":
        return
    for simple in (-1, 0, 0.5, 1, 2):
        found = releases.answer(operator.pow, _holding(base, 1), releases.answer(_holding, exponent, simple))
        if getattr(found, "dtype", dtype) != dtype:
            cause = f"this release of NumPy gives `{base.dtype} ** {simple}` the dtype {found.dtype}"
            assume(apply("not_equal", value_of(exponent, FLOAT64), simple), cause, "use a Python number")


def _power_or_root(base: Value, exponent: Value) -> Value:
    """A square root differs from the power at -0.0, which it keeps, and at minus infinity."""
    known = constant_of(uniform(exponent) or exponent)
    if known is not None:
        return apply("sqrt", base) if known == 0.5 else _power(base, exponent)
    one = builder().constant(1, base.dtype)
    sign = apply("where", apply("signbit", base), -1, one)
    as_root = apply("where", apply("equal", base, -math.inf), math.nan, sign)
    return apply(
        "multiply", _power(base, exponent), apply("where", apply("equal", exponent, 0.5), as_root, one)
    )


def _scaled_by(factor: float) -> Lowering:
    def scale(x: Value) -> Value:
        wide = FLOAT32 if x.dtype in dtypes.HALVES else x.dtype
        ratio = wide.type(math.pi) / wide.type(180) if factor < 1 else wide.type(180) / wide.type(math.pi)
        return builder().cast(apply("multiply", builder().cast(x, wide), float(ratio)), x.dtype)

    return scale


def _heaviside(x: Value, at_zero: Value) -> Value:
    step = apply("where", apply("isnan", x), x, builder().cast(apply("less", 0, x), x.dtype))
    return apply("where", apply("equal", x, 0), at_zero, step)


def _lcm(a: Value, b: Value) -> Value:
    magnitudes = [apply("absolute", x) for x in (a, b)]
    return apply("multiply", apply("floor_divide", magnitudes[0], apply("gcd", a, b)), magnitudes[1])


def _modf(x: Value) -> tuple[Value, Value]:
    whole = apply("trunc", x)
    return apply("copysign", apply("where", apply("isinf", x), 0, apply("subtract", x, whole)), x), whole


def _reciprocal(x: Value) -> Value:
    if x.dtype.kind == "c":  # at zero it need not be `1 / x`
        undefined = builder().constant(releases.COMPLEX_RECIPROCAL_OF_ZERO, x.dtype)
        return apply("where", apply("equal", x, 0), undefined, apply("divide", 1, x))
    if dtypes.is_inexact(x.dtype):
        return apply("divide", 1, x)
    return builder().cast(apply("divide", 1, builder().cast(x, FLOAT64)), x.dtype)


def _logical(name: str) -> Lowering:
    return lambda *values: builder().apply(name, *map(truth, values))


LOWERINGS: dict[Any, Lowering] = {
    **{
        getattr(np, name): functools.partial(apply, name)
        for name in ELEMENTWISE
        if isinstance(getattr(np, name, None), np.ufunc)
    },
    np.greater: lambda a, b: apply("less", b, a),
    np.greater_equal: lambda a, b: apply("less_equal", b, a),
    np.logical_and: _logical("bitwise_and"),
    np.logical_or: _logical("bitwise_or"),
    np.logical_xor: _logical("bitwise_xor"),
    np.logical_not: _logical("invert"),
    np.positive: lambda x: x,
    np.fabs: lambda x: apply("absolute", x),
    np.square: lambda x: apply("multiply", x, x),
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _power,
    np.deg2rad: _scaled_by(math.pi / 180),
    np.radians: _scaled_by(math.pi / 180),
    np.rad2deg: _scaled_by(180 / math.pi),
    np.degrees: _scaled_by(180 / math.pi),
    np.heaviside: _heaviside,
    np.lcm: _lcm,
    np.divmod: lambda a, b: (apply("floor_divide", a, b), apply("remainder", a, b)),
    np.modf: _modf,
}
"""What each ufunc does to values that have the dtypes of its loop, and are scalars or have one shape."""


@functools.cache
def resolve(ufunc: np.ufunc, keys: tuple[Any, ...], dtype: DType | None, casting: Any) -> tuple[DType, ...]:
    """The dtypes of NumPy's loop, for the promotion keys of the inputs and then the dtypes of `out`."""
    options: dict[str, Any] = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    )
    return ufunc.resolve_dtypes(keys, casting=casting, **options)


def _compare_integers(ufunc: np.ufunc, inputs: Sequence[Any], shape: Any) -> Value:
    """NumPy compares integers by value, even where no dtype holds both."""
    b, lower = builder(), LOWERINGS[ufunc]
    for position, x in enumerate(inputs):
        if type(x) is int:
            other = inputs[1 - position]
            limits = np.iinfo(ops.dtype_of(other))
            if not limits.min <= x <= limits.max:
                return b.constant(
                    ufunc(*((np.sign(float(x)), 0) if position == 0 else (0, np.sign(float(x)))))
                )
            return lower(*(ops.broadcast(value_of(y, ops.dtype_of(other)), shape) for y in inputs))  # type: ignore[return-value]
    left, right = (ops.broadcast(value_of(x), shape) for x in inputs)
    if UINT64 not in (left.dtype, right.dtype) or "i" not in (left.dtype.kind, right.dtype.kind):
        common = np.promote_types(left.dtype, right.dtype)
        return lower(b.cast(left, common), b.cast(right, common))  # type: ignore[return-value]
    is_negative = apply("less", left if left.dtype.kind == "i" else right, 0)
    if_negative = b.constant(ufunc(-1, 0) if left.dtype.kind == "i" else ufunc(0, -1))
    return b.apply("where", is_negative, if_negative, lower(b.cast(left, UINT64), b.cast(right, UINT64)))  # type: ignore[arg-type]


def store_out(out: Any, value: Value, mask: Value | None = None) -> Array:
    """Put a result, which has the shape of `out` or is a scalar, into `out`."""
    value = builder().cast(value, out.dtype)
    out.assign(value if mask is None else builder().apply("where", mask, value, out.value))
    return out


def deliver(value: Value, out: Any, order: Sequence[int] | None = None, casting: Any = "same_kind") -> Any:
    """The result of a function whose `out`, if given, must have exactly the result's shape."""
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None:
        return result(value, order)
    if isinstance(out, Array) and not out.writeable:
        fail(ValueError("output array is read-only"))
    if (
        not isinstance(out, Array)
        or out.ndim != len(value.shape)
        or not np.can_cast(value.dtype, out.dtype, casting)
    ):
        raise NotNative
    for have, wanted in zip(out.extents, value.shape):
        ops.same_extent(
            have, wanted, "output has shape {}, but the result has shape {}", out.extents, value.shape
        )
    return store_out(out, ops.with_extents(value, out.extents))


def _result_order(order: Any, operands: Sequence[Any], rank: int) -> list[int] | None:
    if order in ("K", "k", None):
        return ops.memory_order(operands, rank)
    if order in ("A", "a"):
        arrays = [x for x in operands if isinstance(x, Array)]
        order = "F" if all(layouts.turns_out_dense(x.T) for x in arrays) else "C"
    return ops.layout(order, None, rank)


def call_ufunc(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    given = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * (out is not None))
    outs = (*given, *[None] * (ufunc.nout - len(given)))
    if (
        len(args) < ufunc.nin
        or len(outs) != ufunc.nout
        or not all(x is None or isinstance(x, Array) for x in outs)
    ):
        raise NotNative
    b, inputs, targets = (
        builder(),
        [operand(x) for x in args[: ufunc.nin]],
        [x for x in outs if x is not None],
    )
    if any(not target.writeable for target in targets):
        fail(ValueError("output array is read-only"))
    keys = [ops.promotion_key(x) for x in inputs]
    if all(
        isinstance(key, type) for key in keys
    ):  # with nothing to defer to, Python numbers take their defaults
        keys = [ops.dtype_of(x) for x in inputs] if len(keys) == 1 else [np.result_type(*keys)] * len(keys)
    wanted = None if dtype is None else ops.supported(dtype)
    if (
        wanted is not None
        and releases.CASTS_PYTHON_NUMBERS_UNSAFELY
        and wanted.kind in "biu"
        and float in [key for key in keys if isinstance(key, type)]
    ):
        raise NotNative
    with as_program():
        loop = resolve(ufunc, (*keys, *(x if x is None else x.dtype for x in outs)), wanted, casting)
    if not dtypes.SUPPORTED.issuperset(loop):
        raise NotNative
    if ufunc is np.power and releases.SIMPLE_POWERS_KEEP_THE_DTYPE and POWER_SPELLING.get() is operator.pow:
        _assume_promotion(inputs[0], inputs[1], loop[-1])
    mask = None if where is True else operand(where)
    if mask is not None and ops.dtype_of(mask) != BOOL and isinstance(where, Array):
        fail(
            TypeError(
                f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'"
            )
        )
    shape = ops.broadcast_shapes(*(ops.extents_of(x) for x in (*targets, *inputs, mask)))
    for target in targets:
        ops.require_broadcast(
            shape, target.extents, "the broadcast shape {} does not match the output's shape {}"
        )
        for have, extent in zip(target.extents, shape):
            ops.same_extent(have, extent, "non-broadcastable output operand with shape {}", target.extents)
        shape = target.extents
    chosen = None if mask is None else ops.broadcast(value_of(mask, BOOL), shape)
    if (
        ufunc.__name__ in COMPARISONS
        and wanted is None
        and all(key is int or getattr(key, "kind", "") in ("i", "u") for key in keys)
    ):
        values: Any = _compare_integers(ufunc, inputs, shape)
    else:
        arguments = [
            ops.broadcast(value_of(x, INT64 if kind == INT64 else kind), shape)
            for x, kind in zip(inputs, loop)
        ]
        if chosen is not None and ufunc is np.power and loop[1].kind == "i":
            arguments[1] = apply("where", chosen, arguments[1], 0)  # what is masked off must not raise
        is_root = ufunc is np.power and dtypes.kind(loop[0]) == "f" and _takes_root(*inputs)
        values = _power_or_root(*arguments) if is_root else LOWERINGS[ufunc](*arguments)
    axes = _result_order(order, [*inputs, *targets, mask], len(shape))
    results = [
        result(b.broadcast(b.cast(value, kind), shape), axes)
        if target is None
        else store_out(target, b.cast(value, kind), chosen)
        for value, kind, target in zip(
            values if isinstance(values, tuple) else (values,), loop[ufunc.nin :], outs
        )
    ]
    return results[0] if ufunc.nout == 1 else tuple(results)


def register_ufunc(ufunc: Any, lowering: Lowering) -> None:
    LOWERINGS[ufunc] = lowering
    FUNCTIONS[ufunc] = functools.partial(call_ufunc, ufunc)


for _ufunc, _lowering in list(LOWERINGS.items()):
    register_ufunc(_ufunc, _lowering)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return FUNCTIONS[np.nonzero](condition)
    if x is None or y is None:
        raise NotNative
    b, inputs = builder(), [operand(item) for item in (condition, x, y)]
    dtype, shape = ops.common_dtype(*inputs[1:]), ops.broadcast_shapes(*map(ops.extents_of, inputs))
    wraps = dtype.kind in "iu" and releases.WHERE_WRAPS_INTS
    choices = [b.cast(value_of(item), dtype) if wraps else value_of(item, dtype) for item in inputs[1:]]
    chosen = b.apply(
        "where", *(ops.broadcast(value, shape) for value in (truth(value_of(inputs[0])), *choices))
    )
    return new_array(b.broadcast(chosen, shape), ops.memory_order(inputs, len(shape)))


@implements(np.clip, method="clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    b, x = builder(), ops.as_array(a)
    bounds = [
        None if bound is None else operand(bound)
        for bound in (a_min if min is None else min, a_max if max is None else max)
    ]
    for side, bound in enumerate(bounds):  # a Python int beyond the dtype's range is no limit at all
        if (
            releases.CLIPS_TO_ANY_INT
            and x.dtype.kind in "iu"
            and bound is not None
            and ops.promotion_key(bound) is int
        ):
            limit = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)[side]
            if not isinstance(bound, Tracer):
                bounds[side] = None if (bound <= limit, bound >= limit)[side] else bound
            elif x.dtype.itemsize < 8 or limit == 0:
                bounds[side] = integer((sizes.maximum, sizes.minimum)[side](ops.to_size(bound), limit))
    low, high = bounds
    if low is None and high is None and not releases.CLIPS_TO_ANY_INT:
        raise NotNative
    if low is None or high is None:
        ufunc, rest = (
            (np.minimum, [high])
            if high is not None
            else (np.maximum, [low])
            if low is not None
            else (np.positive, [])
        )
        return call_ufunc(ufunc, x, *rest, out=out)
    dtype, shape = ops.common_dtype(x, low, high), ops.broadcast_shapes(*map(ops.extents_of, (x, low, high)))
    if dtypes.is_bfloat16(dtype):  # NumPy's `clip` has no loop for it
        dtype = FLOAT32
    value, floor, ceiling = (ops.broadcast(value_of(item, dtype), shape) for item in (x, low, high))
    # On a tie between zeros, NumPy keeps the element if both limits are scalars, and otherwise the limit.
    flip = 1 if floor.shape or ceiling.shape else -1
    clipped = b.apply("minimum", *(b.apply("maximum", *(value, floor)[::flip]), ceiling)[::flip])
    return deliver(b.broadcast(clipped, shape), out, ops.memory_order([x, low, high], len(shape)))
