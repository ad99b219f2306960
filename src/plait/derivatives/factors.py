"""The tangents of matrix factorisations and inverses, for both NumPy's and SciPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.numpy.composing import traced
from plait.derivatives.common import (
    adjoint,
    call,
    diagonal,
    either,
    eye_like,
    hermitian_from,
    reciprocal_or_zero,
    triangle,
)
from plait.transforms.annotations import stop_gradient
from plait.transforms.control_flow import cond


def _gaps(values: Any) -> Any:
    return values[..., None, :] - values[..., :, None]


def trace_of_product(a: Any, b: Any) -> Any:
    return (np.swapaxes(a, -1, -2) * traced(b)).sum((-2, -1))


def adjugate(a: Any, determinant: Any) -> Any:
    """`det(a) * inv(a)`, which exists for a singular matrix too."""
    scale = traced(determinant)[..., None, None]

    def from_inverse() -> Any:
        return scale * np.linalg.inv(np.where(scale == 0, eye_like(a), a))

    def from_singular_values() -> Any:
        # In fixed singular bases the matrix is diagonal, and its adjugate is expanded to first order there.
        u, s, vh = np.linalg.svd(stop_gradient(a))
        inner, is_diagonal = adjoint(u) @ a @ adjoint(vh), eye_like(a) == 1
        but_one = np.where(is_diagonal, 1, diagonal(inner)[..., None, :]).prod(-1)
        but_two = np.where(is_diagonal[:, None] | is_diagonal, 1, s[..., None, None, :]).prod(-1)
        expanded = np.where(is_diagonal, but_one[..., None], -inner * but_two)
        return traced(np.linalg.det(u @ vh))[..., None, None] * adjoint(vh) @ expanded @ adjoint(u)

    return call(cond, (scale == 0).any(), from_singular_values, from_inverse)


def cholesky_tangent(factor: Any, da: Any, lower: Any) -> Any:
    factor = triangle(factor, lower)
    left = either(lower, factor, adjoint(factor))
    inverse = np.linalg.inv(left)
    inner = inverse @ hermitian_from(da, lower) @ adjoint(inverse)
    tangent = np.tril(left @ (np.tril(inner) * (1 - eye_like(inner) / 2)))
    return either(lower, tangent, adjoint(tangent))


def eigh_tangents(w: Any, v: Any, da: Any, db: Any = None) -> tuple[Any, Any]:
    """For `a v = b v w`, given Hermitian tangents. Vectors of equal eigenvalues are held apart."""
    inner = adjoint(v) @ da @ v
    stretch: Any = 0
    if db is not None:
        metric = adjoint(v) @ db @ v
        inner = inner - metric * w[..., None, :]
        stretch = np.where(_gaps(w) == 0, metric / 2, 0)
    return diagonal(inner).real, v @ (inner * reciprocal_or_zero(_gaps(w)) - stretch)


def _with_complement(basis: Any, tangent: Any) -> Any:
    """The columns that only complete a basis are not unique. They turn as little as keeps them orthogonal."""
    count = tangent.shape[-1]
    turn = -basis[..., :count] @ (adjoint(tangent) @ basis[..., count:])
    whole = np.zeros_like(basis)
    whole[..., :count], whole[..., count:] = tangent, turn
    return whole


def singular_values_tangent(a: Any, da: Any) -> Any:
    u, _, vh = np.linalg.svd(traced(a), full_matrices=False)
    return ((adjoint(u) @ traced(da)) * vh.conj()).sum(-1).real


def svd_tangents(factors: Any, da: Any, is_full: Any) -> tuple[Any, Any, Any]:
    whole_u, s, whole_vh = factors
    u, v = whole_u[..., : s.shape[-1]], adjoint(whole_vh)[..., : s.shape[-1]]
    da_v, columns = da @ v, s[..., None, :]
    inner = adjoint(u) @ da_v
    apart = (inner + adjoint(inner)) * reciprocal_or_zero(2 * _gaps(s))
    together = (inner - adjoint(inner)) * reciprocal_or_zero(2 * (columns + s[..., None]))
    du = u @ (apart + together) + (da_v - u @ inner) * reciprocal_or_zero(columns)
    dv = v @ (apart - together) + (adjoint(da) @ u - v @ adjoint(inner)) * reciprocal_or_zero(columns)
    if is_full:
        du, dv = _with_complement(whole_u, du), _with_complement(adjoint(whole_vh), dv)
    return du, diagonal(inner).real, adjoint(dv)


def qr_tangents(whole_q: Any, whole_r: Any, da: Any, is_full: bool) -> tuple[Any, Any]:
    rank = call(min, whole_r.shape[-2], whole_r.shape[-1])
    q, r = whole_q[..., :rank], whole_r[..., :rank, :]
    scaled = da[..., :rank] @ np.linalg.inv(r[..., :rank])
    inner = adjoint(q) @ scaled
    below = np.tril(inner) * (1 - eye_like(inner) / 2)
    rotation = below - adjoint(below)
    dq, dr = scaled + q @ (rotation - inner), np.triu(adjoint(q) @ da - rotation @ r)
    if not is_full:
        return dq, dr
    padded = np.zeros_like(whole_r)
    padded[..., :rank, :] = dr
    return _with_complement(whole_q, dq), padded


def pinv_tangent(a: Any, p: Any, da: Any) -> Any:
    """Among matrices of the same rank."""
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
    return left + right - (p @ da + left @ a) @ p - (p @ a) @ right
