"""`datetime64` and `timedelta64`, held as counts of their unit. What is not native here is a library call."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core import staging
from plait.capture.core.guises import Disguised, Guise, held_as, is_time, undressed
from plait.capture.core.table import NotNative, invoke
from plait.capture.core.trace import as_program, current, fail, refuse
from plait.capture.core.tracers import Array, Symbolic, Tracer
from plait.capture.library import float_errors
from plait.capture.python import dressing, protocols
from plait.capture.python.dressing import Operation, leaves, mapped
from plait.ir.dtypes import FLOAT64, INT64, DType

NAT = np.iinfo(np.int64).min
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    **_COMPARISONS,
}
_UFUNCS = (*_OPERATORS.values(), np.maximum, np.minimum, np.isnat)
_MOVING = """
    __getitem__ reshape ravel flatten transpose T swapaxes moveaxis squeeze expand_dims flip roll take repeat
    copy shape ndim size
""".split()  # noqa: SIM905


def _is_scalar(value: Any) -> bool:
    return (
        issubclass(value.guise.cls, np.generic)
        if isinstance(value, Disguised)
        else not isinstance(value, Array)
    )


def _counted(value: Any) -> Any:
    """A real result as compiled code holds it."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "mM":
        return value
    counts = staging.numbers_of(value).astype(INT64, copy=False)
    return counts if isinstance(value, np.ndarray) else counts[()]


def _by_library(operation: Operation, args: Any, kwargs: Any, shapes: Any = None) -> Any:
    given = leaves((args, kwargs))
    if any(isinstance(x, Symbolic) and not isinstance(x, Tracer) for x in given):
        refuse(f"`{operation.name}` is given times and an object that is known only at run time")
    guises, real = [x.guise for x in given if isinstance(x, Array)], operation.real

    def on_counts(*args: Any, **kwargs: Any) -> Any:
        remaining = iter(guises)

        def timed(value: Any) -> Any:
            guise = next(remaining) if isinstance(value, np.ndarray) else None
            if guise is None or not guise.is_time:
                return value
            times = value.view(guise.dtype.newbyteorder("="))
            return times[()] if issubclass(guise.cls, np.generic) else times

        args, kwargs = mapped(timed, (args, kwargs))
        result = real(*args, **kwargs)
        return list(map(_counted, result)) if type(result) is list else mapped(_counted, result)

    name = f"{operation.name.strip('_')} of times"
    return current().language.call_library(
        on_counts, *mapped(undressed, (args, kwargs)), name=name, may_raise=True, shapes=shapes
    )


def _counts(value: Any, dtype: DType) -> Any:
    """An operand as one of this dtype."""
    if not is_time(value):
        if not (isinstance(value, Tracer) or ops.is_scalar(value)) or ops.dtype_of(value).kind not in "bi":
            raise NotNative
        return ops.as_array(value).astype(INT64)
    if dtype.kind not in "mM":
        raise NotNative
    if np.datetime_data(value.dtype) in (np.datetime_data(dtype), ("generic", 1)):
        return undressed(value)
    # Months vary in length, and NumPy's releases differ in what they do about overflow.
    conversion = Operation("astype", lambda x: np.asarray(x).astype(dtype), _by_library)
    return _by_library(conversion, (value,), {}, [value.extents])


def _ufunc(ufunc: Any, *operands: Any) -> Any:
    if ufunc not in _UFUNCS or len(operands) != ufunc.nin or float_errors.modes():
        raise NotNative
    if not all(isinstance(x, Tracer) or ops.is_scalar(x) for x in operands):
        raise NotNative
    keys = (x.dtype if is_time(x) else ops.promotion_key(x) for x in operands)
    try:
        *kinds, made = ufunc.resolve_dtypes(
            (*(INT64 if key is int else FLOAT64 if key is float else key for key in keys), None)
        )
    except TypeError:
        raise NotNative from None
    if any(kind.kind not in "mMi" for kind in kinds) or (ufunc is np.divide and made != FLOAT64):
        raise NotNative
    if not all(is_time(x) or ops.dtype_of(x).kind in "bi" for x in operands):
        raise NotNative
    counts = list(map(_counts, operands, kinds))
    is_nat = functools.reduce(
        np.logical_or, (x == NAT for x, kind in zip(counts, kinds) if kind.kind in "mM")
    )
    if ufunc is np.isnat:
        return is_nat
    absent = np.nan if ufunc is np.divide else ufunc is np.not_equal if made.kind == "b" else NAT
    return np.where(is_nat, absent, ufunc(*counts))[()]


def _diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    if not isinstance(a, Array) or not a.ndim or type(n) is not int or n < 1:
        raise NotNative
    before, counts = (slice(None),) * ops.to_axis(axis, a.ndim), undressed(a)
    for _ in range(n):
        later, earlier = counts[(*before, slice(1, None))], counts[(*before, slice(-1))]
        counts = np.where((later == NAT) | (earlier == NAT), NAT, later - earlier)
    return counts


def _astype(a: Any, dtype: Any) -> Any:
    with as_program():
        dtype = np.dtype(dtype)
    if is_time(a) and dtype.kind in "iu":
        counts = undressed(a).astype(held_as(dtype))
    elif (
        dtype.kind in "mM"
        and (not is_time(a) or a.dtype.kind == dtype.kind)
        and np.datetime_data(dtype)[0] != "generic"
    ):
        counts = _counts(a, dtype).copy("K")
    else:
        raise NotNative
    return counts[()] if _is_scalar(a) else counts


def _assign(array: Any, key: Any, value: Any) -> None:
    if not is_time(array) or any(map(is_time, leaves(key))) or _is_scalar(array):
        refuse("this assignment of times is not supported", "convert them with `astype` first")
    if isinstance(value, str) and not _is_the_present(value):
        with as_program():
            value = _constant(np.array(value, array.dtype))
    if not is_time(value) or value.dtype.kind != array.dtype.kind:
        refuse(f"only a {array.dtype.type.__name__} can be assigned to an array of them")
    array.plain[mapped(undressed, key)] = _counts(value, array.dtype)


def _in_place(operation: Operation, target: Any, other: Any) -> Any:
    result = _binary(operation.name[3:-2], target, other)
    if _is_scalar(target):
        return result
    try:
        dressing.rehearsed(operation, (target, other), {})
    except TypeError as error:
        fail(error)
    except ValueError:  # the shapes are checked below
        pass
    ops.require_broadcast(
        ops.extents_of(result), target.extents, "an output of shape {1} cannot hold the shape {0}"
    )
    target[...] = result
    return target


def _binary(name: str, left: Any, right: Any) -> Any:
    return current().language.call(getattr(operator, f"__{name}__"), (left, right), {})


def _is_the_present(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("now", "today")


def _constant(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "mM":
        return value
    return Disguised(ops.as_array(_counted(value)), Guise(type(value), value.dtype))


def _natively(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, word = operation.name, operation.name.strip("_")
    only_moves = name in _MOVING or (name in ("asarray", "asanyarray") and len(args) == 1 and not kwargs)
    if only_moves and args and is_time(args[0]) and not any(map(is_time, leaves((args[1:], kwargs)))):
        counts = undressed(args[0]).copy() if _is_scalar(args[0]) else undressed(args[0])
        return operation.plain(counts, *mapped(undressed, args[1:]), **mapped(undressed, kwargs))
    if name == "astype":
        return invoke(_astype, args, kwargs)
    if operation.real is np.diff:
        return invoke(_diff, args, kwargs)
    if (
        operation.real is np.timedelta64
        and len(args) == 2
        and isinstance(args[1], str)
        and not is_time(args[0])
    ):
        return _counts(args[0], INT64)[()]
    if name.startswith("__r") and word[1:] in _OPERATORS:
        return _ufunc(_OPERATORS[word[1:]], *args[::-1])
    if kwargs:
        raise NotNative
    return _ufunc(_OPERATORS.get(word) if name.startswith("__") else operation.real, *args)


def perform(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = operation.name
    if any(map(_is_the_present, leaves((args, kwargs)))):
        refuse("the present time is not a constant", "pass it as an argument")
    if name == "flat":
        refuse("`flat` is not supported on times", "use `ravel()`")
    if name == "__setitem__":
        return _assign(*args)
    if name.startswith("__i") and name != "__invert__":
        return _in_place(operation, *args)
    if not protocols.has_symbolic((args, kwargs)):
        with as_program():
            made = operation.real(*args, **kwargs)
        if is_time(made) or (isinstance(made, np.ndarray) and made.dtype.kind in "mM" and made.size <= 4096):
            return _constant(made)
    if (name.startswith("__") and name != "__getitem__") or isinstance(operation.real, np.ufunc):
        try:
            dressing.rehearsed(operation, args, kwargs)
        except TypeError as error:  # the dtypes decide that
            fail(error)
        except (ValueError, LookupError, OverflowError):
            pass
    try:
        result = _natively(operation, args, kwargs)
    except NotNative:
        result = _by_library(operation, args, kwargs)
    return dressing.dress(result, operation, args, kwargs, has_times=True)
