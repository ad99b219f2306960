"""Compiled kernels for the eager work at which NumPy is slow. Their sizes are symbols, so few are compiled.

NumPy converts 16-bit floats one at a time, which makes its arithmetic on them some 25 times slower.
"""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

import plait
from plait.api.tracing import is_capturing

HALVES = frozenset({np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)})
_FLOATS = HALVES | {np.dtype("float32")}
_ARITHMETIC = {np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.square, np.negative}
# Below these, NumPy takes about as long as Keras does over a call, and a compile would never be repaid.
_FEWEST_ELEMENTS, _FEWEST_PRODUCTS = 2**12, 2**20


@functools.cache
def _compiled(function: Any, *dtypes: Any) -> Any:
    """Each choice of dtypes has variants of its own."""
    return plait.jit(function, device="cpu")


def _is_large(*xs: Any) -> bool:
    are_arrays = all(type(x) is np.ndarray for x in xs)
    return are_arrays and max(x.size for x in xs) >= _FEWEST_ELEMENTS and not is_capturing()


def _flat(kernel: Any, xs: tuple[Any, ...], *settings: Any) -> Any:
    """One variant serves contiguous arrays of every rank."""
    shape = max((x.shape for x in xs), key=len)
    if not all(x.ndim == 0 or (x.shape == shape and x.flags.c_contiguous) for x in xs):
        return kernel(*xs, *settings)
    return kernel(*(x.reshape(-1) if x.ndim else x for x in xs), *settings).reshape(shape)


def _astype(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def converted(x: Any, dtype: Any) -> Any:
    """`x.astype(dtype, copy=False)`."""
    if x.dtype == dtype:
        return x
    if x.dtype in _FLOATS and (dtype := np.dtype(dtype)) in _FLOATS and _is_large(x):
        return _flat(_compiled(_astype, x.dtype, dtype), (x,), dtype)
    return x.astype(dtype)


def widened(x: Any) -> Any:
    """16-bit floats as float32: NumPy lacks some functions for them, and sums them too coarsely."""
    return converted(x, np.float32) if x.dtype in HALVES else x


def widened_if_eager(x: Any) -> Any:
    """For what is right in 16 bits too, as a compiled step does it."""
    return widened(x) if type(x) is np.ndarray and not is_capturing() else x


def elementwise(ufunc: np.ufunc, *xs: Any) -> Any:
    dtype = next((x.dtype for x in xs if type(x) is np.ndarray), None)
    if dtype in HALVES and ufunc in _ARITHMETIC:
        arrays = tuple(np.asarray(float(x), dtype) if type(x) in (int, float) else x for x in xs)
        if _is_large(*arrays) and all(x.dtype == dtype for x in arrays):
            return _flat(_compiled(ufunc, dtype), arrays)
    return ufunc(*xs)


def _product(x1: Any, x2: Any) -> Any:
    return (x1 @ x2).astype(x1.dtype, copy=False)  # NumPy widens bfloat16


def is_large_product(x1: Any, x2: Any) -> bool:
    are_matrices = _is_large(x1, x2) and min(x1.ndim, x2.ndim) > 1 and x1.dtype == x2.dtype
    return are_matrices and x1.dtype in _FLOATS and x1.size * x2.shape[-1] >= _FEWEST_PRODUCTS


def product(x1: Any, x2: Any) -> Any:
    """`x1 @ x2` in their dtype. A large one is read where it lies, whatever its strides and its width."""
    if is_large_product(x1, x2):
        return _compiled(_product, x1.dtype)(x1, x2)
    return converted(widened_if_eager(x1) @ widened_if_eager(x2), x1.dtype)
