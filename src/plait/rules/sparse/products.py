"""A sparse matrix times a dense vector or matrix, as native code. Every index is checked where it is used."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.trace import current
from plait.capture.core.tracers import Tracer
from plait.capture.numpy.composing import demand, traced
from plait.capture.python.stored.following import follow
from plait.ir import dtypes
from plait.rules.common import call
from plait.rules.modelling import with_slope_of
from plait.rules.sparse.callers import Callers
from plait.rules.sparse.entries import Entries, each_row, summed, take
from plait.rules.twins import Uncovered

_OUT_OF_RANGE = "an index of a sparse matrix is out of range"
_TERMS = 26  # the next is below 1e-18


def _place(index: Any) -> Any:
    """A negative index becomes far too large. So one comparison checks it, and none wraps round."""
    return (
        index.astype(np.uint32).astype(np.int64)
        if index.dtype == np.int32
        else index.astype(np.int64) & (2**63 - 1)
    )


def _rows_times_vector(data: Any, indices: Any, starts: Any, x: Any, y: Any) -> None:
    count = min(data.shape[0], indices.shape[0])
    for i in range(y.shape[0]):
        total = y.dtype.type(0)
        for k in range(int(_place(starts[i])), min(int(starts[i + 1]), count)):
            total += data[k] * x[_place(indices[k])]
        y[i] = total


def _rows_times_matrix(data: Any, indices: Any, starts: Any, x: Any, y: Any) -> None:
    count = min(data.shape[0], indices.shape[0])
    for i in range(y.shape[0]):
        for k in range(int(_place(starts[i])), min(int(starts[i + 1]), count)):
            y[i] += data[k] * x[_place(indices[k])]


def _columns_times(data: Any, indices: Any, starts: Any, x: Any, y: Any) -> None:
    count = min(data.shape[0], indices.shape[0])
    for j in range(starts.shape[0] - 1):
        factor = x[j]
        for k in range(int(_place(starts[j])), min(int(starts[j + 1]), count)):
            y[_place(indices[k])] += data[k] * factor


def _diagonals_times(data: Any, offsets: Any, is_transposed: bool, x: Any, y: Any) -> None:
    height, width = (x.shape[0], y.shape[0]) if is_transposed else (y.shape[0], x.shape[0])
    for d in range(offsets.shape[0]):
        k = int(offsets[d])
        first, last = max(k, 0), min(height + k, width, data.shape[1])
        for j in range(first, last):
            if is_transposed:
                y[j] += data[d, j] * x[j - k]
            else:
                y[j - k] += data[d, j] * x[j]


def result_dtype(own: Any, other: Any) -> Any:
    """None where SciPy must compute it."""
    if not (own.kind in "biufc" and other.kind in "biufc"):
        return None
    dtype = (sp.csr_array((1, 1), dtype=own) @ np.zeros(1, other)).dtype
    return dtype if dtype.kind != "b" and dtype in dtypes.SUPPORTED else None


def _run(kernel: Any, arrays: Any, x: Any, count: Any) -> Any:
    y = traced(call(np.empty if kernel is _rows_times_vector else np.zeros, (count, *x.shape[1:]), x.dtype))
    follow(kernel, *arrays, x, y)
    return y


def _by_rows(x: Any) -> Any:
    return _rows_times_vector if x.ndim == 1 else _rows_times_matrix


def _listed_times(rows: Any, columns: Any, values: Any, x: Any, shape: Any) -> Any:
    rows, columns = traced(rows, np.int64), traced(columns, np.int64)
    is_inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    demand(is_inside, _OUT_OF_RANGE, IndexError)
    return gathered_product(rows, columns, values, x, shape[0])


def gathered_product(rows: Any, columns: Any, values: Any, x: Any, count: Any) -> Any:
    """Its derivatives are gathers and scatters too, where those of the loops would need a tape."""
    return summed(each_row(values, x) * take(x, columns), rows, count)


def _series(rows: Any, columns: Any, values: Any, x: Any, steps: Any) -> Any:
    for _ in range(steps):
        term = x
        for k in range(1, _TERMS):
            term = gathered_product(rows, columns, values, term, x.shape[0]) / (k * steps)
            x = x + term
    return x


def exponential_times(result: Any, matrix: Entries, B: Any, *, traceA: Any = None) -> Any:
    """`expm_multiply`. Its model takes steps of norm 2 at most, each by Taylor's series."""
    if not isinstance(result, Tracer):
        raise Uncovered
    values, count = traced(matrix.values, result.dtype), matrix.shape[0]
    norm = summed(np.abs(stop_gradient(values)), matrix.columns, count).max(initial=0)
    steps = call(int, np.where(np.isfinite(norm), norm / 2, 0)[()]) + 1
    start = traced(B, result.dtype)[:count]
    start = start.reshape(count, *start.shape[1:])
    return with_slope_of(follow(_series, matrix.rows, matrix.columns, values, start, steps), result)


def _of_callers(matrix: Callers, x: Any) -> Any:
    count = matrix.shape[0]
    if matrix.format == "coo":
        rows, columns, values = matrix.listed()
        return _listed_times(rows, columns, traced(values, x.dtype), x, matrix.shape)
    kernel: Any
    if matrix.format == "dia":
        kernel, (data, *rest) = _diagonals_times, (*matrix.arrays, matrix.is_transposed)
    else:
        is_by_rows = (matrix.format == "csr") != matrix.is_transposed
        kernel, (data, *rest) = _by_rows(x) if is_by_rows else _columns_times, matrix.compressed()
    if not (current().differentiating and dtypes.is_inexact(x.dtype)):
        return _run(kernel, (traced(data, x.dtype), *rest), x, count)
    value = _run(kernel, (stop_gradient(traced(data, x.dtype)), *rest), stop_gradient(x), count)
    rows, columns, values = matrix.listed()
    return with_slope_of(_listed_times(rows, columns, traced(values, x.dtype), x, matrix.shape), value)


def times(matrix: Callers | Entries, x: Any) -> Any:
    """`x` has the dtype of the result."""
    demand(x.shape[0] == matrix.shape[1], "matmul: dimension mismatch")
    x = x[: matrix.shape[1]]
    if isinstance(matrix, Callers):
        return _of_callers(matrix, x)
    values, count = traced(matrix.values, x.dtype), matrix.shape[0]
    starts = matrix.starts[: count + 1]
    value = _run(_by_rows(x), (stop_gradient(values), matrix.columns, starts), stop_gradient(x), count)
    if not dtypes.is_inexact(x.dtype):
        return value
    return with_slope_of(gathered_product(matrix.rows, matrix.columns, values, x, count), value)
