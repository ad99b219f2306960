"""The 8-bit floats in a traced step. The compiler has no such dtype, so a wider one holds their values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from plait.api import tracing


def _rounded(x: Any, dtype: np.dtype[Any]) -> Any:
    """To the nearest value of the dtype, with ties to even, as a cast would give."""
    limits = ml_dtypes.finfo(dtype)
    last_place = np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant
    nearest = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
    overflow = float(np.array(np.inf).astype(dtype))  # NaN, if the dtype has no infinity
    return np.where(np.abs(nearest) > float(limits.max), nearest * overflow, nearest)


def _rounded_and_pullback(x: Any, dtype: np.dtype[Any]) -> tuple[Any, Callable[[Any], Any]]:
    return _rounded(x, dtype), functools.partial(_rounded, dtype=dtype)


class TracedFloat8:
    """All that can be done with it is to cast it to another dtype."""

    def __init__(self, x: tracing.Tracer, dtype: np.dtype[Any]) -> None:
        self.dtype, self.shape, self.ndim = dtype, x.shape, x.ndim
        self.wide = tracing.with_pullback(_rounded_and_pullback, [x.astype(np.float32)], {"dtype": dtype})

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        tracing.refuse(f"a compiled step can only cast a {self.dtype} tensor", "cast it to float32 first")
