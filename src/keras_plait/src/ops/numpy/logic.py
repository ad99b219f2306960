"""Comparisons, predicates, logical and bitwise operations, and choosing by conditions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_plait.src.ops.numpy.operands import as_dtype, common, numeric, operation, tensor, widened
from keras_plait.src.tensors import Tensor, applied, convert_to_tensor


def _truth(x: Any) -> Tensor:
    return as_dtype(convert_to_tensor(x), bool)


def _comparison(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return operation(lambda x1, x2: ufunc(*common(x1, x2)))


def _predicate(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return operation(lambda x: function(widened(tensor(x))))


def _logical(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return operation(lambda x1, x2: ufunc(_truth(x1), _truth(x2)))


def _bitwise(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return operation(lambda x, y: ufunc(*common(x, y)))


def _shift(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return operation(lambda x, y: ufunc(*map(numeric, common(x, y))))


equal = _comparison(np.equal)
not_equal = _comparison(np.not_equal)
less = _comparison(np.less)
less_equal = _comparison(np.less_equal)
greater = _comparison(np.greater)
greater_equal = _comparison(np.greater_equal)
isfinite = _predicate(np.isfinite)
isinf = _predicate(np.isinf)
isnan = _predicate(np.isnan)
isneginf = _predicate(np.isneginf)
isposinf = _predicate(np.isposinf)
isreal = _predicate(np.isreal)
signbit = _predicate(np.signbit)
logical_and = _logical(np.logical_and)
logical_or = _logical(np.logical_or)
logical_xor = _logical(np.logical_xor)
bitwise_and = _bitwise(np.bitwise_and)
bitwise_or = _bitwise(np.bitwise_or)
bitwise_xor = _bitwise(np.bitwise_xor)
left_shift = bitwise_left_shift = _shift(np.left_shift)
right_shift = bitwise_right_shift = _shift(np.right_shift)


@operation
def logical_not(x: Any) -> Tensor:
    return np.logical_not(_truth(x))


@operation
def bitwise_invert(x: Any) -> Tensor:
    return np.invert(tensor(x))


bitwise_not = bitwise_invert


@operation
def isclose(x1: Any, x2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return applied(np.isclose, *map(widened, common(x1, x2)), rtol, atol, equal_nan)


@operation
def allclose(x1: Any, x2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return np.all(isclose(x1, x2, rtol, atol, equal_nan))


@operation
def nonzero(x: Any) -> tuple[Tensor, ...]:
    return tuple(positions.astype("int32") for positions in np.nonzero(_truth(x)))


@operation
def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    return np.where(_truth(condition), *common(x1, x2))


@operation
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ValueError(
            "`condlist` and `choicelist` must have the same length. "
            f"Received: {len(condlist)} conditions and {len(choicelist)} choices"
        )
    *choices, chosen = common(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        chosen = np.where(_truth(condition), choice, chosen)
    return chosen
