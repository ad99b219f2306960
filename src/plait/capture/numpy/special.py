"""The functions of `scipy.special` that compile to native code."""

from __future__ import annotations

import functools

import scipy.special

from plait.capture.numpy.ufuncs import apply, register_ufunc
from plait.capture.table import NotNative
from plait.ir.graph import Value


def _real(name: str, x: Value) -> Value:
    if x.dtype.kind == "c":
        raise NotNative
    return apply(name, x)


register_ufunc(scipy.special.erf, functools.partial(_real, "erf"))
register_ufunc(
    scipy.special.expit, lambda x: apply("divide", 1, apply("add", 1, apply("exp", apply("negative", x))))
)
