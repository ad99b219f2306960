"""The tangents of the eigenvalues and eigenvectors of a general matrix. Equal eigenvalues have none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import reach
from plait.rules.bases import demand_derivative
from plait.rules.common import constant, diagonal, epsilon, eye_like, in_complex, inverse_unless

_TIED = (
    "eigenvalues of a general matrix are equal, or too close to tell apart, so they have no derivative",
    "use `eigh` if the matrix is symmetric, or a function of the whole matrix, such as `expm` or `slogdet`",
)


def _are_apart(a: Any, w: Any, v: Any) -> Any:
    """On real arrays. Rounding splits a defective eigenvalue, but by no more than its condition allows."""
    try:
        left = np.linalg.inv(v)
    except np.linalg.LinAlgError:
        return np.False_
    with np.errstate(all="ignore"):
        sizes = np.diagonal(abs(left) @ abs(a) @ abs(v), 0, -2, -1) + abs(w).max(-1, keepdims=True, initial=0)
        doubt = 64 * np.finfo(w.dtype).eps * sizes + 1e-11 * abs(w)
        is_apart = abs(w[..., None] - w[..., None, :]) > doubt[..., None] + doubt[..., None, :]
    return (is_apart | np.eye(w.shape[-1], dtype=bool)).all()


def left_vectors(a: Any, w: Any, v: Any) -> Any:
    """As rows. The program raises unless the eigenvalues are apart."""
    are_apart = current().language.call_library(_are_apart, tuple(map(constant, (a, w, v))), {})
    demand_derivative(are_apart, *_TIED)
    return np.linalg.inv(np.where(are_apart, v, eye_like(v)))


def mixing(w: Any, change: Any) -> Any:
    """How much of each eigenvector goes into each other one, for a change of the matrix in their basis."""
    return change * inverse_unless(eye_like(change) != 0, w[..., None, :] - w[..., None])


def differential(a: Any, w: Any, v: Any) -> Callable[[Any], Any]:
    """LAPACK gives each vector a length of one, and makes its largest element real."""
    left, has_vectors = left_vectors(a, w, v), reach.results().is_used(1)

    def tangents(da: Any) -> tuple[Any, Any]:
        inner = left @ traced(da) @ v
        if not has_vectors:
            return diagonal(inner), None
        dv = v @ mixing(w, inner)
        fixed = constant(v)
        row = np.argmax(abs(fixed.real) - abs(fixed.imag), -2, keepdims=True)
        turn = np.take_along_axis(dv, row, -2) / np.take_along_axis(v, row, -2)
        return diagonal(inner), dv - v * ((v.conj() * dv).real.sum(-2, keepdims=True) + 1j * turn.imag)

    return tangents


def in_order_of(values: Any, a: Any) -> Any:
    """Eigenvalues that can be differentiated. LAPACK may order them differently when it finds vectors too."""
    (w, _), _ = in_complex(np.linalg.eig, a)
    nearest = np.argmin(abs(values[..., None] - constant(w)[..., None, :]), -1)
    return np.take_along_axis(w, nearest, -1)


def demand_full_rank(a: Any, cause: str) -> None:
    values = np.linalg.svdvals(constant(a))
    is_full = values > epsilon(values) * values.max(-1, keepdims=True, initial=0)
    demand_derivative(is_full, cause, "add a small multiple of the identity")
