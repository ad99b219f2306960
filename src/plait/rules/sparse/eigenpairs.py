"""Derivatives of what `eigsh` has found, for real symmetric matrices: `A v = value M v` and `v M v = 1`."""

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
from plait.rules.sparse.models import operand
from plait.rules.sparse.products import gathered_product
from plait.rules.sparse.solves import Factors, as_scipys
from plait.rules.twins import Uncovered

_WIDEST_TIE = 1e-8
"""Relative to the matrix's norm."""


def _vector_of(patterns: Any, values: Any, masses: Any, value: Any) -> Any:
    """By inverse iteration on two vectors. If both end with this eigenvalue, it has no derivative."""
    matrix, mass = (as_scipys(pattern, x.astype(float)) for pattern, x in zip(patterns, (values, masses)))
    scale, weight = (float(abs(x).sum(0).max()) or 1.0 for x in (matrix, mass))
    shifted = matrix - (float(value) + 1e-3 * _WIDEST_TIE * scale / weight) * mass
    factors = sp.linalg.splu(shifted.tocsc())
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], 2))
    for _ in range(4):
        basis = np.linalg.qr(factors.solve(mass @ basis))[0]
    residuals = np.linalg.norm(matrix @ basis - float(value) * (mass @ basis), axis=0) / scale
    tie = _WIDEST_TIE if values.dtype == np.float64 else 1e-5
    if residuals[1] <= tie or residuals[0] > tie:
        raise CompileError("`eigsh` has no derivative at an eigenvalue that is repeated, or is not accurate")
    vector = basis[:, 0]
    return (vector / np.sqrt(vector @ (mass @ vector))).astype(values.dtype)


def _found_vector(patterns: Any, values: Any, masses: Any, value: Any, count: Any) -> Any:
    fixed = stop_gradient((values, masses, value))
    return later(_vector_of, patterns, *fixed, like=np.zeros(1, values.dtype), shapes=[(count,)])


def _pair(values: Any, masses: Any, value: Any, vector: Any, patterns: Any) -> Any:
    return value, vector


@derivative(of=_pair, wrt=(0, 1), mode="forward")
def _pair_rule(values: Any, masses: Any, value: Any, vector: Any, patterns: Any) -> Linearised:
    """The vector keeps its length, which makes the shifted system regular."""
    (_, rows, columns), (_, mass_rows, mass_columns) = patterns
    count = vector.shape[0]
    found = _found_vector(patterns, values, masses, value, count)
    demand(np.isfinite(found), "`eigsh` has no derivative at a matrix that is not finite", CompileError)
    value, vector = call(_pair, values, masses, value, vector, patterns)
    places, weighted = (
        traced(call(np.arange, count)),
        gathered_product(mass_rows, mass_columns, masses, vector, count),
    )
    border = places * 0 + count
    bordered = Entries.of(
        np.concatenate([rows, mass_rows, places, border]),
        np.concatenate([columns, mass_columns, border, places]),
        np.concatenate([values, -value * masses, weighted, weighted]),
        (count + 1, count + 1),
    )
    factors = Factors.of(bordered, {}, is_optional=True)

    def differential(d_values: Any, d_masses: Any) -> Any:
        heavier = gathered_product(mass_rows, mass_columns, d_masses, vector, count)
        change = gathered_product(rows, columns, d_values, vector, count) - value * heavier
        return change @ vector, -factors._solve(np.append(change, heavier @ vector / 2))[:count]

    return (value, vector), differential


def _masses(M: Any, count: Any, dtype: Any) -> Entries:
    given = Entries.diagonal(traced(call(np.ones, count, dtype))) if M is None else operand(M)
    return given if isinstance(given, Entries) else Entries.dense(given)


def with_slopes(
    result: Any,
    matrix: Entries,
    k: Any = 6,
    M: Any = None,
    sigma: Any = None,
    which: Any = "LM",
    **options: Any,
) -> Any:
    has_vectors = isinstance(result, tuple)
    values, vectors = stop_gradient(result if has_vectors else (result, None))
    count, is_plain = (
        matrix.shape[0],
        options.get("mode", "normal") == "normal" and options.get("OPinv") is None,
    )
    mass = _masses(M, count, values.dtype)
    if not is_plain or type(k) is not int or {x.values.dtype.kind for x in (matrix, mass)} - set("fiu"):
        raise Uncovered
    demand(values.shape[0] == k, "`eigsh` has no derivative if `k` is not below the size", CompileError)
    patterns, pairs = tuple((x.starts, x.rows, x.columns) for x in (matrix, mass)), []
    numbers = [traced(x.values, values.dtype) for x in (matrix, mass)]
    for j in range(k):
        if has_vectors:
            vector = vectors[:count, j].reshape(count)
        else:
            vector = _found_vector(patterns, numbers[0], numbers[1], values[j], count)
        pairs.append(call(_pair, *numbers, values[j], vector, patterns))
    values = np.stack([value for value, _ in pairs])
    return (values, np.stack([vector for _, vector in pairs], axis=1)) if has_vectors else values
