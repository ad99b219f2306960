"""Python's operators promote as `keras.ops` does, so `x / np.sqrt(depth)` stays float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from keras_plait.src.tensors import Tensor, convert_to_tensor, numpy_dtype, result_dtype
from plait.api.tracing import Tracer

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift}
_ARITHMETIC = {
    np.add,
    np.subtract,
    np.multiply,
    np.divide,
    np.floor_divide,
    np.remainder,
    np.power,
    np.matmul,
}
_OPERATORS = _COMPARISONS | _BITWISE | _ARITHMETIC
_PYTHON_BREADTHS = {bool: 0, int: 1, float: 2, complex: 3}
_BREADTHS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _kind(x: Any) -> Any:
    """The type of a Python number, or a dtype."""
    kind = x.python_type if isinstance(x, Tracer) else type(x)
    return kind if kind in _PYTHON_BREADTHS else np.dtype(x.dtype if hasattr(x, "dtype") else object)


def _needs_promotion(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """Not where NumPy keeps the dtype of the one tensor, which may thus stay 64 bits wide."""
    kinds = list(map(_kind, operands))
    dtypes = {kind for kind in kinds if isinstance(kind, np.dtype)}
    if not dtypes or any(x.kind not in _BREADTHS and x != ml_dtypes.bfloat16 for x in dtypes):
        return False
    if any(x == ml_dtypes.bfloat16 for x in dtypes):
        return True
    breadths = [_BREADTHS[x.kind] if isinstance(x, np.dtype) else _PYTHON_BREADTHS[x] for x in kinds]
    if max(breadths) < 2 and (ufunc in _COMPARISONS or ufunc is np.divide):
        return ufunc is np.divide
    return len(dtypes) > 1 or _BREADTHS[dtypes.pop().kind] < max(breadths)


def operate(call: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]) -> Tensor:
    if ufunc not in _OPERATORS:
        return call(ufunc, operands, {})
    operands = tuple(convert_to_tensor(x) if isinstance(x, list | tuple) else x for x in operands)
    if not _needs_promotion(ufunc, operands):
        return call(ufunc, operands, {})
    dtype = numpy_dtype(result_dtype(*operands, *[float] * (ufunc is np.divide)))
    result = call(ufunc, tuple(convert_to_tensor(x, dtype) for x in operands), {})
    return convert_to_tensor(result, dtype) if ufunc is np.matmul else result
