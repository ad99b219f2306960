"""The element types that compiled code supports."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = "np.dtype[Any]"

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
HALVES = (FLOAT16, BFLOAT16)
SUPPORTED = frozenset(map(np.dtype, "?bhiqBHIQefdFD")) | {BFLOAT16}


def kind(dtype: DType) -> str:
    """NumPy's one-letter kind, with bfloat16 counted as a float."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    return COMPLEX128 if dtype in (FLOAT64, COMPLEX128) else COMPLEX64


def epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def short_name(dtype: DType) -> str:
    return {BOOL: "bool", BFLOAT16: "bf16"}.get(dtype) or f"{dtype.kind}{dtype.itemsize * 8}"
