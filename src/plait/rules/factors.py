"""The tangents of triangular factors and of pseudo-inverses, for both NumPy's and SciPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.control_flow import cond
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import reach
from plait.rules.bases import demand_derivative, free_together, used_along, with_complement
from plait.rules.common import (
    adjoint,
    call,
    diagonal,
    either,
    epsilon,
    eye_like,
    hermitian_from,
    inverse_unless,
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


def _with_reflected_complement(whole: Any, dq: Any) -> Any:
    """Householder's reflections are a function of the leading columns, unless one of them was skipped."""
    count = dq.shape[-1]
    moved = whole[..., :count] - eye_like(dq)
    top = moved[..., :count, :]
    is_skipped = traced(np.linalg.slogdet(stop_gradient(top))[1] < -1)[
        ..., None, None
    ]  # each gives 1 to 2, or 0
    inverse = np.linalg.inv(np.where(is_skipped, eye_like(top), top))
    ratio = moved[..., count:, :] @ inverse
    d_ratio = (dq[..., count:, :] - ratio @ dq[..., :count, :]) @ inverse
    tangent = with_complement(whole, dq)
    reflected = dq @ adjoint(ratio) + moved @ adjoint(d_ratio)
    tangent[..., count:] = np.where(is_skipped, tangent[..., count:], reflected)
    return free_together(
        tangent, whole, is_skipped[..., 0] & (positions_along(whole, -1) >= count), _COMPLEMENT
    )


def qr_differential(whole_q: Any, whole_r: Any, is_full: bool) -> Any:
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

    def differential(da: Any) -> tuple[Any, Any]:
        square = np.where(is_arbitrary[..., None, :], eye_like(sizes), r[..., :rank])
        scaled = traced(da)[..., :rank] @ np.linalg.inv(square)
        inner = adjoint(q) @ scaled
        below = np.tril(inner) * (1 - eye_like(inner) / 2)
        rotation = below - adjoint(below)
        dq, dr = scaled + q @ (rotation - inner), np.triu(adjoint(q) @ traced(da) - rotation @ r)
        if is_full and results.is_used(0) and q.extents != whole_q.extents:
            dq = _with_reflected_complement(whole_q, dq)
        return dq if results.is_used(0) else None, resized(dr, whole_r.shape[-2], -2)

    return differential


def _from_cut_values(a: Any, rank: Any, da: Any) -> Any:
    """What the singular values below the cutoff add, by pulling on the vectors of those above it."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    is_kept = positions_along(s, -1) < rank[..., None]
    is_pair = is_kept[..., None] & ~is_kept[..., None, :]
    kept, inner = inverse_unless(~is_kept, s)[..., None], adjoint(u) @ da @ adjoint(vh)
    ratio = np.where(is_pair, s[..., None, :] * kept, 0)
    weight = ratio / (1 - ratio * ratio) * kept * kept
    upper, lower = weight * (inner + ratio * adjoint(inner)), weight * (adjoint(inner) + ratio * inner)
    return adjoint(vh) @ (upper + adjoint(lower)) @ adjoint(u)


def cutoff_tangent(a: Any, p: Any, da: Any) -> Any:
    """The part of a pseudo-inverse's tangent that is there only if more than rounding was cut off."""
    fixed, inverse = stop_gradient((a, p))
    rank = np.rint(traced((np.swapaxes(fixed, -1, -2) * inverse).sum((-2, -1)).real))
    lost = abs(fixed - fixed @ (inverse @ fixed)).max((-2, -1), initial=0)
    matters = lost * abs(inverse).max((-2, -1), initial=0) > epsilon(a) ** (2 / 3)
    matters = traced(matters & (rank < call(min, a.shape[-2], a.shape[-1]))).any()
    return call(cond, matters, lambda: _from_cut_values(a, rank, da), lambda: np.zeros_like(p))


def pinv_tangent(a: Any, p: Any, da: Any, has_cutoff: bool) -> Any:
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
    tangent = left + right - (p @ da + left @ a) @ p - (p @ a) @ right
    return tangent + cutoff_tangent(a, p, da) if has_cutoff else tangent
