"""The derivatives of what `eigsh` has found, for a real symmetric matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.errors import CompileError
from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import demand, traced
from plait.rules.common import Linearised, call
from plait.rules.sparse.entries import Entries, later
from plait.rules.sparse.products import gathered_product
from plait.rules.sparse.solves import Factors, as_scipys
from plait.rules.twins import Uncovered

_WIDEST_TIE = 1e-8
"""Relative to the matrix's norm."""


def _vector_of(pattern: Any, values: Any, value: Any) -> Any:
    """By inverse iteration on two vectors. If both end with this eigenvalue, it has no derivative."""
    matrix, value = as_scipys(pattern, values.astype(float)), float(value)
    count, scale = matrix.shape[0], float(abs(matrix).sum(0).max()) or 1.0
    shifted = matrix - (value + 1e-3 * _WIDEST_TIE * scale) * sp.eye_array(count, format="csc")
    factors, basis = sp.linalg.splu(shifted.tocsc()), np.random.default_rng(0).standard_normal((count, 2))
    for _ in range(4):
        basis = np.linalg.qr(factors.solve(basis))[0]
    residuals = np.linalg.norm(matrix @ basis - value * basis, axis=0) / scale
    tie = _WIDEST_TIE if values.dtype == np.float64 else 1e-5
    if residuals[1] <= tie or residuals[0] > tie:
        raise CompileError("`eigsh` has no derivative at an eigenvalue that is repeated, or is not accurate")
    return basis[:, 0].astype(values.dtype)


def _pair(values: Any, value: Any, vector: Any, pattern: Any) -> Any:
    return value, vector


@derivative(of=_pair, wrt=0, mode="forward")
def _pair_rule(values: Any, value: Any, vector: Any, pattern: Any) -> Linearised:
    """The change of the vector is orthogonal to it, which makes the shifted system regular."""
    _, rows, columns = pattern
    count, fixed = vector.shape[0], stop_gradient((values, value))
    found = later(_vector_of, pattern, *fixed, like=np.zeros(1, values.dtype), shapes=[(count,)])
    demand(np.isfinite(found), "`eigsh` has no derivative at a matrix that is not finite", CompileError)
    value, vector = call(_pair, values, value, vector, pattern)
    places = traced(call(np.arange, count))
    border = places * 0 + count
    bordered = Entries.of(
        np.concatenate([rows, places, places, border]),
        np.concatenate([columns, places, border, places]),
        np.concatenate([values, -value * np.ones_like(vector), vector, vector]),
        (count + 1, count + 1),
    )
    factors = Factors.of(bordered, {}, is_optional=True)

    def differential(d: Any) -> Any:
        change = gathered_product(rows, columns, d, vector, count)
        return change @ vector, -factors._solve(np.concatenate([change, traced([0], d.dtype)]))[:count]

    return (value, vector), differential


def with_slopes(result: Any, matrix: Entries, k: Any = 6, M: Any = None, *args: Any, **options: Any) -> Any:
    is_plain = (
        M is None and not args and options.get("mode", "normal") == "normal" and not options.get("OPinv")
    )
    if not is_plain or type(k) is not int or matrix.values.dtype.kind != "f":
        raise Uncovered
    has_vectors = isinstance(result, tuple)
    values, vectors = stop_gradient(result if has_vectors else (result, None))
    demand(values.shape[0] == k, "`eigsh` has no derivative if `k` is not below the size", CompileError)
    pattern, count = (matrix.starts, matrix.rows, matrix.columns), matrix.shape[0]
    like, pairs = np.zeros(1, values.dtype), []
    for j in range(k):
        if has_vectors:
            vector = vectors[:count, j].reshape(count)
        else:
            vector = later(
                _vector_of, pattern, stop_gradient(matrix.values), values[j], like=like, shapes=[(count,)]
            )
        pairs.append(call(_pair, matrix.values, values[j], vector, pattern))
    values = np.stack([value for value, _ in pairs])
    return (values, np.stack([vector for _, vector in pairs], axis=1)) if has_vectors else values
