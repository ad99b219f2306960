"""The tangents of triangular factors, for both NumPy's and SciPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import reach
from plait.rules.bases import (
    check_if_used,
    demand_derivative,
    free_together,
    mixed_together,
    used_along,
    with_complement,
)
from plait.rules.common import (
    Linearised,
    adjoint,
    call,
    diagonal,
    either,
    epsilon,
    eye_like,
    hermitian_from,
    positions_along,
    resized,
    triangle,
)

_DEPENDENT = (
    "a column of the matrix depends on those before it, so from there on its QR factors are arbitrary",
    "leave that column out, or use only the factors before it",
)
_COMPLEMENT = (
    "the result depends on the columns that only complete the basis, which are arbitrary for this matrix",
    "leave them out, or use them only through the projector onto all of them",
)


def cholesky_tangent(factor: Any, da: Any, lower: Any) -> Any:
    factor = triangle(factor, lower)
    left = either(lower, factor, adjoint(factor))
    inverse = np.linalg.inv(left)
    inner = inverse @ hermitian_from(da, lower) @ adjoint(inverse)
    tangent = np.tril(left @ (np.tril(inner) * (1 - eye_like(inner) / 2)))
    return either(lower, tangent, adjoint(tangent))


def _skips_reflection(q: Any) -> Any:
    """Each of Householder's reflections gives this determinant a factor of 1 to 2, or 0 if it is skipped."""
    top = stop_gradient((q - eye_like(q))[..., : q.shape[-1], :])
    return traced(np.linalg.slogdet(top)[1] < -1)[..., None]


def _with_reflected_complement(whole: Any, dq: Any, is_free: Any) -> Any:
    """Householder's reflections are a function of the leading columns, unless one of them was skipped."""
    count, is_skipped = dq.shape[-1], _skips_reflection(whole[..., : dq.shape[-1]])[..., None]
    moved = whole[..., :count] - eye_like(dq)
    top = moved[..., :count, :]
    inverse = np.linalg.inv(np.where(is_skipped, eye_like(top), top))
    ratio = moved[..., count:, :] @ inverse
    d_ratio = (dq[..., count:, :] - ratio @ dq[..., :count, :]) @ inverse
    tangent = with_complement(whole, dq)
    reflected = dq @ adjoint(ratio) + moved @ adjoint(d_ratio)
    tangent[..., count:] = np.where(is_skipped, tangent[..., count:], reflected)
    return free_together(tangent, whole, is_free, _COMPLEMENT)


def linearised_qr(whole_q: Any, whole_r: Any, is_full: bool) -> Linearised:
    results, rank = reach.results(), call(min, whole_r.shape[-2], whole_r.shape[-1])
    q, r = whole_q[..., :rank], whole_r[..., :rank, :]
    sizes = abs(stop_gradient(r[..., :rank]))
    is_dependent = diagonal(sizes) <= max(4 * epsilon(r), 1e-13) * sizes.max(-2, initial=0)
    is_arbitrary = np.cumsum(is_dependent, -1) > 0

    def check() -> None:
        columns = used_along(results, 0, -2)
        rows = np.triu(used_along(results, 1)[..., :rank, :], 1).any(-1) | (
            diagonal(used_along(results, 1)) & (np.cumsum(is_arbitrary, -1) > 1)
        )
        demand_derivative(~(is_arbitrary & (columns[..., :rank] | rows)), *_DEPENDENT)
        demand_derivative(~(is_dependent.any(-1) & columns[..., rank:].any(-1)), *_DEPENDENT)

    results.checks.append(check)
    has_complement = is_full and results.is_used(0) and q.extents != whole_q.extents
    if has_complement:
        is_free = _skips_reflection(q) & (positions_along(whole_q, -1) >= rank)
        check_if_used(0, -2, is_free, _COMPLEMENT)
        whole_q = mixed_together(whole_q, is_free)

    def differential(da: Any) -> tuple[Any, Any]:
        square = np.where(is_arbitrary[..., None, :], eye_like(sizes), r[..., :rank])
        scaled = traced(da)[..., :rank] @ np.linalg.inv(square)
        inner = adjoint(q) @ scaled
        below = np.tril(inner) * (1 - eye_like(inner) / 2)
        rotation = below - adjoint(below)
        dq, dr = scaled + q @ (rotation - inner), np.triu(adjoint(q) @ traced(da) - rotation @ r)
        if has_complement:
            dq = _with_reflected_complement(whole_q, dq, is_free)
        return dq if results.is_used(0) else None, resized(dr, whole_r.shape[-2], -2)

    return (whole_q, whole_r), differential
