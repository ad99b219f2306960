"""Work on the positions of a matrix's entries, at run time. Every position that comes back is in range."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.capture.core.errors import CompileError


def _counted(counts: Any) -> Any:
    return np.repeat(np.arange(len(counts)), counts)


def _keys(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    for positions, extent in zip((rows, columns), shape):
        if positions.size and not 0 <= positions.min() <= positions.max() < extent:
            raise ValueError("an index of a sparse matrix is out of range")
    if shape[0] * shape[1] >= 2**63:
        raise CompileError("a sparse matrix with 2**63 places or more has no derivative")
    return rows.astype(np.int64, copy=False) * shape[1] + columns.astype(np.int64, copy=False)


def merged(rows: Any, columns: Any, shape: tuple[int, int]) -> tuple[Any, ...]:
    """Where each row starts, the distinct positions in order, and which of those each given one is."""
    keys = _keys(rows, columns, shape)
    slots = np.arange(len(keys))
    if not np.all(keys[1:] > keys[:-1]):
        order = np.argsort(keys, kind="stable")
        keys, is_new = keys[order], np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
        slots[order] = np.cumsum(is_new) - 1
        rows, columns = rows[firsts := order[is_new]], columns[firsts]
    rows, starts = rows.astype(np.int64), np.zeros(shape[0] + 1, np.int64)
    np.cumsum(np.bincount(rows, minlength=shape[0]), out=starts[1:])
    return starts, rows, columns.astype(np.int64), slots


def meetings(columns: Any, starts: Any) -> tuple[Any, Any]:
    """The pairs of entries that a product multiplies, from the left's columns and the right's rows."""
    firsts = starts[columns]
    counts = starts[columns + 1] - firsts
    left = _counted(counts)
    return left, np.arange(len(left)) + (firsts - np.cumsum(counts) + counts)[left]


def common(first: tuple[Any, Any], second: tuple[Any, Any], shape: tuple[int, int]) -> tuple[Any, Any]:
    keys = _keys(*first, shape), _keys(*second, shape)
    return np.intersect1d(*keys, assume_unique=True, return_indices=True)[1:]


def among(stored: tuple[Any, Any], entries: tuple[Any, Any], shape: tuple[int, int]) -> Any:
    """Which of the entries each stored value is, counting from 1. A zero that pads a block is none."""
    given, known = _keys(*stored, shape), _keys(*entries, shape)
    if len(np.unique(given)) < len(given) or not np.isin(known, given).all():
        cause = "`data` has no derivative where SciPy has left out a zero, or holds an entry in parts"
        raise CompileError(cause, "use the values that the matrix is made of")
    return np.where(np.isin(given, known), np.searchsorted(known, given) + 1, 0)


def of_stored(matrix: Any) -> tuple[Any, Any]:
    """The row and the column of each element of `data`."""
    listed = matrix.tocoo()
    return listed.row.astype(np.int64), listed.col.astype(np.int64)


def contents(matrix: Any) -> tuple[Any, ...]:
    by_rows = sp.csr_array(matrix.tocsr(copy=True))
    by_rows.sum_duplicates()
    starts = by_rows.indptr.astype(np.int64)
    return starts, _counted(np.diff(starts)), by_rows.indices.astype(np.int64), by_rows.data, *matrix.shape


def digest(matrix: Any) -> int:
    parts = contents(matrix)[1:4] if sp.issparse(matrix) else [matrix]
    return hash(tuple(x.tobytes() for x in parts))


def _labelled(value: Any) -> Any:
    if type(value) is dict:
        labels = value["first"] + np.arange(len(value["columns"]), dtype=float)
        return value["class"]((labels, value["columns"], value["starts"]), shape=value["shape"], copy=True)
    return type(value)(map(_labelled, value)) if type(value) in (tuple, list) else value


def moved(function: Callable[..., Any], args: Any, options: dict[str, Any], is_dense: bool) -> Any:
    """Where a function that only moves numbers puts each. They are labelled from 1."""
    result = function(*_labelled(args), **options)
    if is_dense:
        return np.asarray(result).astype(np.int64)
    listed = result.tocoo()
    parts = (x[listed.data != 0].astype(np.int64) for x in (listed.row, listed.col, listed.data))
    return *parts, *result.shape
