"""Rules for the orthonormal bases that `scipy.linalg` finds: of a range, a null space and a Schur form."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import traced
from plait.rules import eigenvalues, pseudo_inverses, spectra
from plait.rules.bases import check_if_used, demand_derivative, free_in_pairs
from plait.rules.common import (
    Linearised,
    adjoint,
    call,
    constant,
    diagonal,
    epsilon,
    eye_like,
    in_complex,
    inverse_unless,
    resized,
)
from plait.rules.signatures import composition, forward

_ANY_ANGLE = "a block of the Schur form only turns and scales, so its two vectors are arbitrary"


def _at_its_rank(a: Any) -> Any:
    return a.copy()


@derivative(of=_at_its_rank, mode="forward")
def _unless_the_rank_rises(a: Any) -> Linearised:
    inverse = call(np.linalg.pinv, constant(a), epsilon(a) * call(max, *a.shape))
    checked_zeros = pseudo_inverses.with_cutoff(constant(a), inverse, None)
    return a.copy(), lambda da: da + adjoint(checked_zeros(da))


def _factors(function: Any, a: Any, rcond: Any, is_full: bool, options: Any) -> tuple[Any, Any]:
    """The singular value decomposition, and the number of columns that the function returns."""
    count = call(function, constant(a), rcond, **options).shape[-1]
    matrix = call(_at_its_rank, traced(a)) if rcond is None else a
    return call(scipy.linalg.svd, matrix, is_full, **options), count


@composition(of=scipy.linalg.orth)
def orth(A: Any, rcond: Any = None) -> Any:
    if traced(A).ndim > 2:
        return NotImplemented
    (u, _, _), count = _factors(scipy.linalg.orth, A, rcond, False, {})
    return u[:, :count]


@composition(of=scipy.linalg.null_space)
def null_space(A: Any, rcond: Any = None, **options: Any) -> Any:
    if traced(A).ndim > 2:
        return NotImplemented
    (_, _, vh), count = _factors(scipy.linalg.null_space, A, rcond, True, options)
    return adjoint(vh[vh.shape[0] - count :])


def _in_standard_form(t: Any, change: Any) -> Any:
    """The turn within each block of two rows that keeps the two ends of its diagonal equal."""
    below, above = np.diagonal(t, -1), np.diagonal(t, 1)
    is_single, skew = below == 0, below + above
    is_fixed = is_single | (abs(skew) > epsilon(t) ** 0.5 * abs(below))
    demand_derivative(is_fixed, _ANY_ANGLE, 'use `eig`, or `output="complex"`')
    angles = np.diff(diagonal(change)) * inverse_unless(is_single, 2 * skew)
    return np.diag(angles, -1) - np.diag(angles, 1)


@forward(of=scipy.linalg.schur)
def schur(a: Any, output: Any = "real", sort: Any = None, **options: Any) -> Any:
    """The vectors turn as the invariant subspaces do, each of which is spanned by leading eigenvectors."""
    if traced(a).ndim > 2:
        return NotImplemented
    t, z, *count = result = call(scipy.linalg.schur, a, output, sort=sort, **options)
    (w, v), _ = in_complex(np.linalg.eig, t)
    left, is_complex = eigenvalues.left_vectors(t, w, v), t.dtype.kind == "c"
    is_joined = resized(np.diagonal(constant(t), -1) != 0, t.shape[0], 0)
    blocks = np.cumsum(~is_joined) - ~is_joined
    for position in (0, 1) * is_complex:
        check_if_used(position, -2, ~is_joined, spectra.PHASE, is_rare=False)

    def differential(da: Any) -> Any:
        change = adjoint(z) @ traced(da) @ z
        motion = v @ eigenvalues.mixing(w, left @ change @ v) @ left
        below = np.where(blocks[:, None] > blocks, motion if is_complex else motion.real, 0)
        turn = below - adjoint(below)
        if not is_complex:
            turn = turn + _in_standard_form(t, change + t @ turn - turn @ t)
        dt, dz = np.where(blocks[:, None] <= blocks, change + t @ turn - turn @ t, 0), z @ turn
        if is_complex:  # a phase turns a row of the form as well as a column
            tangents, bases = (dz, dt / 2, adjoint(dt) / 2), (z, t, adjoint(t))
            dz, columns, rows = free_in_pairs(tangents, bases, eye_like(t) != 0, spectra.PHASE)
            dt = columns + adjoint(rows)
        return dt, dz, *[None] * len(count)

    return result, differential
