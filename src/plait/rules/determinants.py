"""The derivative of a determinant: the adjugate, `det(a) * inv(a)`, which a singular matrix has too."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.control_flow import cond
from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import traced
from plait.rules.bases import demand_derivative
from plait.rules.common import Linearised, adjoint, call, diagonal, epsilon, eye_like


def trace_of_product(a: Any, b: Any) -> Any:
    return (np.swapaxes(a, -1, -2) * traced(b)).sum((-2, -1))


def _invertible(a: Any) -> tuple[Any, Any, Any]:
    """The determinant, the inverse, and whether their product is the adjugate."""
    determinant = traced(np.linalg.det(a))[..., None, None]
    vanishes = abs(stop_gradient(determinant)) < np.finfo(a.dtype).tiny
    inverse = np.linalg.inv(np.where(vanishes, eye_like(a), a))
    return determinant, inverse, ~vanishes & ~np.isinf(inverse).any((-2, -1), keepdims=True)


def _singular_bases(a: Any) -> tuple[Any, Any, Any, Any]:
    u, s, vh = np.linalg.svd(stop_gradient(a))
    return u, s, vh, traced(np.linalg.det(u @ vh))[..., None, None]


def _adjugate(a: Any) -> Any:
    determinant, inverse, is_regular = _invertible(a)

    def from_singular_values() -> Any:
        u, s, vh, sign = _singular_bases(a)
        but_one = np.where(eye_like(a) == 1, 1, s[..., None, :]).prod(-1)
        return sign * adjoint(vh) * but_one[..., None, :] @ adjoint(u)

    return call(cond, is_regular.all(), lambda: determinant * inverse, from_singular_values)


def _ones(a: Any) -> Any:
    return np.ones_like(a.real)


@derivative(of=_ones, mode="forward")
def _no_third_derivative(a: Any) -> Linearised:
    cause = "the determinant of a nearly singular matrix is differentiated only twice"
    is_moot = np.isnan(a).any() | (a.shape[-1] <= 2)  # the adjugate of so small a matrix is linear
    demand_derivative(is_moot, cause, "write the determinant out as a sum of products")
    return _ones(a), lambda da: 0 * da.real


@derivative(of=_adjugate, mode="forward")
def _second_derivative(a: Any) -> Linearised:
    determinant, inverse, is_regular = _invertible(a)
    largest, largest_inverse = (
        abs(stop_gradient(x)).max((-2, -1), keepdims=True, initial=0) for x in (a, inverse)
    )
    # The two terms from the inverse cancel by as much as the condition number.
    is_regular = (is_regular & ~(largest * largest_inverse > epsilon(a) ** (-1 / 3))).all()

    def from_inverse(da: Any) -> Any:
        moved = inverse @ da
        return determinant * (diagonal(moved).sum(-1)[..., None, None] * inverse - moved @ inverse)

    def from_singular_values(da: Any) -> Any:
        u, s, vh, sign = _singular_bases(a)
        inner, is_diagonal = adjoint(u) @ da @ adjoint(vh), eye_like(a) == 1
        but_two = np.where(is_diagonal[:, None] | is_diagonal, 1, s[..., None, None, :]).prod(-1)
        but_two = np.where(is_diagonal, 0, but_two * call(_ones, a))
        on_diagonal = (but_two * diagonal(inner)[..., None, :]).sum(-1, keepdims=True)
        return sign * adjoint(vh) @ np.where(is_diagonal, on_diagonal, -inner * but_two) @ adjoint(u)

    return call(_adjugate, a), lambda da: call(cond, is_regular, from_inverse, from_singular_values, da)


def differential(a: Any) -> Any:
    adjugate = call(_adjugate, traced(a))
    return lambda da: trace_of_product(adjugate, da)
