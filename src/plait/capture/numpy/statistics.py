"""Ranges, weighted means and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import degenerate
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import assume, builder
from plait.capture.core.tracers import integer, new_array
from plait.capture.numpy import creation, releases
from plait.capture.numpy.composing import composition, demand, known, traced, unboxed
from plait.capture.numpy.ufuncs import call_ufunc
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT64


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    array = traced(a)
    return call_ufunc(np.subtract, array.max(axis, out, keepdims), array.min(axis, None, keepdims), out=out)


def _spread_weights(weights: Any, array: Any, axis: Any) -> Any:
    """They have the array's shape, or that of the axes that are averaged over."""
    axes = ops.to_axes(None if weights.ndim == array.ndim else axis, array.ndim)
    kind = TypeError if axis is None else ValueError
    message = "the shape of the weights must be that of the array, or of the array along the axes given"
    demand(weights.ndim == len(axes), message, kind)
    for extent, k in zip(weights.shape, axes):
        demand(extent == array.shape[k], message, kind)
    return new_array(builder().view(weights.value, map=maps.spread(array.extents, axes)))


@composition(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = traced(a)
    axes = ops.to_axes(axis, array.ndim)
    if weights is None:
        mean = array.mean(axes, keepdims=keepdims)
        demand(traced(mean).size > 0, "division by zero", ZeroDivisionError)
        total = integer(sizes.product(array.extents[k] for k in axes))
    else:
        if traced(weights).ndim == array.ndim == len(axes) and list(axes) != sorted(axes):
            raise NotNative  # whether the weights are transposed then depends on their shape
        shares = _spread_weights(traced(weights), array, axis)
        dtype = ops.common_dtype(array, shares, *([np.float64(0)] if array.dtype.kind in "biu" else []))
        total = shares.sum(axes, dtype, keepdims=keepdims)
        own = total if traced(weights).ndim == array.ndim else traced(weights).sum(dtype=dtype)
        demand(own != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        mean = traced(np.multiply(array, shares, dtype=dtype)).sum(axes, keepdims=keepdims) / total
    return (mean, unboxed(creation.full(mean.shape, total, mean.dtype))) if known(returned) else mean


def _is_one(extent: sizes.Size, what: str) -> bool:
    """A length that changes between calls is taken not to be 1."""
    if extent != 1:
        assume(
            builder().compare("not_equal", extent, 1),
            f"{what} when there is just one",
            "handle that case apart",
        )
    return extent == 1


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ops.only_defaults(fweights=fweights, aweights=aweights)
    given = [traced(x) for x in (m, y) if x is not None]
    demand(all(x.ndim <= 2 for x in given), "an array has more than 2 dimensions")
    ddof = int(not known(bias)) if ddof is None else ddof
    demand(ddof % 1 == 0, "ddof must be integer")
    kind = np.result_type(*(x.dtype for x in given), FLOAT64) if dtype is None else ops.supported(dtype)
    if kind.kind not in "fc":
        raise NotNative
    tables = [creation.array(x, kind, ndmin=2) for x in given]
    if not known(rowvar) and given[0].ndim == 2:
        rows = tables[0].extents[0]
        if releases.COV_TRANSPOSES_ONE_ROW or not _is_one(rows, "`cov` treats rows differently"):
            tables[0] = tables[0].T
    if degenerate.is_at_most(tables[0].extents[0], 0):  # NumPy then looks at neither `y` nor the dtype
        return creation.zeros((0, 0))
    if not rowvar:
        tables[1:] = [
            x if _is_one(x.extents[0], "`cov` treats rows differently") else x.T for x in tables[1:]
        ]
    table: Any = tables[0] if y is None else creation.concatenate(tables)
    centred = table - table.mean(1, keepdims=True)
    freedom = traced(table.shape[1] - ddof, FLOAT64).clip(0)
    matrix = ((centred @ centred.T.conj()) * (1 / traced(freedom))).astype(kind)
    return (
        matrix.reshape(()) if _is_one(table.extents[0], "the covariance of variables has no axes") else matrix
    )


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    matrix = cov(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return matrix / matrix
    deviations = np.sqrt(matrix.diagonal().real)
    scaled = matrix / deviations[:, None] / deviations
    for part in (scaled.real, scaled.imag) if scaled.dtype.kind == "c" else (scaled,):
        part[...] = part.clip(-1, 1)
    return scaled
