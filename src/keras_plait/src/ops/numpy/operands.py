"""How the operations of this package take their arguments and hand back their results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.config import floatx

from keras_plait.src.kernels import HALVES as HALVES
from keras_plait.src.kernels import converted
from keras_plait.src.kernels import widened as widened
from keras_plait.src.tensors import Tensor, convert_to_tensor, numpy_dtype, result_dtype
from plait.api.tracing import Tracer

_FLOATS = HALVES | {np.dtype("float32")}
_REAL_NUMBERS = {bool, int, float}
_CAPPED = {
    np.dtype(wide): narrow
    for wide, narrow in dict(
        int64="int32", uint64="uint32", float64="float32", complex128="complex64"
    ).items()
}


def operation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Silence floating-point warnings, and return an object that can be given a mask of its own."""
    quiet = np.errstate(all="ignore")(function)

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        result = quiet(*args, **kwargs)
        if isinstance(result, np.generic):
            return np.asarray(result)
        return result[...] if args and result is args[0] else result

    return wrapped


def tensor(x: Any) -> Tensor:
    """As a tensor of at most 32 bits, which is what Keras's operations compute in."""
    if type(x) is not np.ndarray:
        x = convert_to_tensor(x)
    return x.astype(_CAPPED[x.dtype]) if x.dtype in _CAPPED else x


def as_dtype(x: Tensor, dtype: Any) -> Tensor:
    return converted(x, dtype)


def is_integral(x: Tensor) -> bool:
    return x.dtype.kind in "biu"


def inexact(x: Any) -> Tensor:
    x = tensor(x)
    return x.astype(floatx()) if is_integral(x) else x


def numeric(x: Any) -> Tensor:
    """Booleans become integers."""
    x = tensor(x)
    return x.astype("int32") if x.dtype.kind == "b" else x


def _is_weak(x: Any) -> bool:
    if type(x) is np.ndarray:
        return False
    return (x.python_type if isinstance(x, Tracer) else type(x)) in (bool, int, float, complex)


def common(*xs: Any, as_floats: bool = False) -> list[Tensor]:
    """The operands in one dtype. The usual cases skip Keras's lattice, which is slower than a small ufunc."""
    operands = [x if _is_weak(x) else tensor(x) for x in xs]
    tensors = [x for x in operands if type(x) not in _REAL_NUMBERS]
    if len({None if _is_weak(x) else x.dtype for x in tensors}) == 1 and not _is_weak(tensors[0]):
        dtype = tensors[0].dtype
        if dtype in _FLOATS:
            return [np.asarray(float(x), dtype) if type(x) in _REAL_NUMBERS else x for x in operands]
        if len(tensors) == len(operands) and not as_floats:
            return operands
    name = result_dtype(*operands, *[float] * as_floats)
    return [convert_to_tensor(x, name) for x in operands]


def dtype_or(dtype: Any, default: Any) -> Any:
    return default if dtype is None else numpy_dtype(dtype)


def integer(n: Any) -> Any:
    """A Python int, unless it is known only at run time."""
    if type(n) is int or isinstance(n, Tracer):
        return n
    n = convert_to_tensor(n)
    return n if isinstance(n, Tracer) else operator.index(n)


def integers(ns: Any) -> tuple[Any, ...]:
    """A shape or the like, from one number, a sequence or an array."""
    if not isinstance(ns, list | tuple):
        ns = convert_to_tensor(ns)
        ns = list(ns) if ns.ndim else [ns]
    return tuple(map(integer, ns))


def axes_of(axis: Any) -> Any:
    """None, an int or a tuple of ints, as NumPy wants them."""
    if axis is None or type(axis) is int:
        return axis
    return tuple(map(operator.index, axis)) if np.ndim(axis) else operator.index(axis)
