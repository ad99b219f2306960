"""The arithmetic of a series in one of the bases of `numpy.polynomial`, in steps that can be differentiated.

Coefficients go through matrices, which the library itself makes from the polynomials of the basis.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.rules.bases import demand_derivative
from plait.rules.common import Linearised, call, constant, epsilon, eye_like, in_complex, resized


def _padded(c: Any, length: int) -> Any:
    return np.pad(c, (0, length - len(c)))


@functools.lru_cache(maxsize=32)
def _table(function: Any, lengths: tuple[int, ...], rows: int) -> Any:
    """What a function that is linear in each argument makes of each choice of basis polynomials."""
    columns = [_padded(function(*units), rows) for units in itertools.product(*map(np.eye, lengths))]
    return np.reshape(columns, (*lengths, rows))


def unless_trimmed(c: Any, fixed: Any) -> Any:
    demand_derivative(
        traced(c.size <= fixed.size),
        "the highest coefficient is zero, and NumPy drops it, so the result has no derivative",
        "start from coefficients that are not zero",
    )
    return c


def floats(c: Any) -> Any:
    return np.atleast_1d(traced(c, ops.common_dtype(traced(c), 1.0)))


def like_library(result: Any, function: Any, *arrays: Any, **options: Any) -> Any:
    """The library checks the arguments, and says whether it would have given as many coefficients."""
    return unless_trimmed(result, call(function, *map(constant, arrays), **options))


def matrix_product(function: Any, rows: Any, *series: Any) -> Any:
    """A linear function of each series. The last may have more axes, which come first in the result."""

    def table(rows: int, *lengths: int) -> Any:
        return _table(function, tuple(map(int, lengths)), int(rows)).copy()

    lengths = [c.shape[0] for c in series]
    shape = tuple(map(ops.to_size, (*lengths, rows)))
    result = current().language.call_library(table, (rows, *lengths), {}, shapes=[shape])
    for c in series:
        result = np.tensordot(c, traced(result, c.dtype if result.dtype.kind == "f" else None), (0, 0))
    return result


def _quotients(from_roots: Any, depth: int, roots: Any) -> Any:
    """On real arrays: for each way to take out so many of the roots in turn, the series with the others."""
    result = np.zeros((*[len(roots)] * depth, len(roots) + 1), np.result_type(roots, 1.0))
    for taken in itertools.permutations(range(len(roots)), depth):
        result[taken] = _padded(from_roots(np.delete(roots, taken)), len(roots) + 1)
    return result


def _with_roots(from_roots: Any, depth: int, roots: Any) -> Any:
    function, (count,) = functools.partial(_quotients, from_roots, depth), roots.extents
    return current().language.call_library(
        function, (roots,), {}, name=from_roots.__name__, shapes=[(*[count] * depth, count + 1)]
    )


@derivative(of=_with_roots, wrt=2, mode="forward")
def _one_root_fewer(from_roots: Any, depth: int, roots: Any) -> Linearised:
    slopes = call(_with_roots, from_roots, depth + 1, roots)
    return call(_with_roots, from_roots, depth, roots), lambda d_roots: -d_roots @ slopes


def with_roots(from_roots: Any, roots: Any) -> Any:
    return call(_with_roots, from_roots, 0, floats(roots))


def linearised_roots(find: Any, vander: Any, differentiate: Any, c: Any, rising: Any = floats) -> Linearised:
    """`rising` puts coefficients in the order of the basis."""
    roots, flags = in_complex(find, c)
    series = rising(c)
    basis, degree = call(vander, roots, series.shape[0] - 1), series.shape[0] - 1
    slope = resized(call(differentiate, series), degree + 1, 0)
    # Rounding splits a multiple root, but by no more than it would move a simple one with that slope.
    doubt = 256 * epsilon(roots) * (abs(constant(basis)) @ abs(constant(series)))
    gaps = abs(constant(roots)[:, None] - constant(roots))
    is_apart = (gaps * abs(constant(basis @ slope)) > doubt) | (eye_like(gaps) != 0)
    demand_derivative(
        is_apart, "the polynomial has a multiple root, which has no derivative", "separate them"
    )
    return (roots, flags), lambda dc: (-(basis @ rising(dc)) / (basis @ slope), None)


def fitted(basis: Any, y: Any, rcond: Any, w: Any) -> Any:
    """Least squares with columns of one length, as NumPy scales them."""
    y = floats(y)
    if w is not None:
        basis, y = basis * traced(w)[:, None], (y.T * traced(w)).T
    lengths = np.linalg.norm(constant(basis), axis=0)
    lengths = np.where(lengths == 0, 1, lengths)
    cutoff = basis.shape[0] * epsilon(basis) if rcond is None else rcond
    c, _, rank, _ = np.linalg.lstsq(basis / lengths, y, cutoff)
    demand_derivative(traced(rank == basis.shape[1]), "the fit is not unique", "lower its degree")
    return (c.T / lengths).T
