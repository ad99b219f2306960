"""The element types that compiled code supports."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = "np.dtype[Any]"

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
HALVES = [FLOAT16]
SUPPORTED = set(map(np.dtype, "?bhiqBHIQefdFD"))


def bfloat16() -> DType:
    """It joins the supported dtypes when it is first needed, since `ml_dtypes` is slow to import."""
    if len(HALVES) == 1:
        import ml_dtypes

        HALVES[1:] = [np.dtype(ml_dtypes.bfloat16)]
        SUPPORTED.add(HALVES[1])
    return HALVES[1]


def notice_bfloat16() -> None:
    """A program can have bfloat16 values once `ml_dtypes` has been imported."""
    if "ml_dtypes" in sys.modules:
        bfloat16()


def is_bfloat16(dtype: DType) -> bool:
    return dtype in HALVES[1:]


def kind(dtype: DType) -> str:
    """NumPy's one-letter kind, with bfloat16 counted as a float."""
    return "f" if dtype.kind == "V" and is_bfloat16(dtype) else dtype.kind


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    return COMPLEX128 if dtype in (FLOAT64, COMPLEX128) else COMPLEX64


def epsilon(dtype: DType) -> float:
    return 2.0**-7 if is_bfloat16(dtype) else float(np.finfo(dtype).eps)


def short_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else "bf16" if is_bfloat16(dtype) else f"{dtype.kind}{dtype.itemsize * 8}"
