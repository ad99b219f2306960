"""The tangents of pseudo-inverses, for both NumPy's and SciPy's functions.

Where singular values are cut off, the function is smooth if the cutoff leaves them room to grow. One at the
level of rounding leaves none, so there a direction that raises the rank has no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.control_flow import cond
from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import trial_pass
from plait.rules.bases import check_in, demand_derivative
from plait.rules.common import Linearised, adjoint, call, epsilon, inverse_unless, positions_along

_JUMP = (
    "the matrix lacks full rank and the differentiated arguments can raise it, so the result jumps",
    "give a cutoff well above rounding, such as `rcond=1e-8`, or build the matrix so that its rank is fixed",
)


def _largest(a: Any) -> Any:
    return traced(abs(stop_gradient(a)).max((-2, -1), initial=0))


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


def _from_cut_zeros(a: Any, p: Any, is_deficient: Any, da: Any) -> Any:
    """The same as a series in what was cut off. That is zero here, so only its derivatives count."""
    rest = a - a @ (p @ a)
    rest = np.where(is_deficient[..., None, None], rest - stop_gradient(rest), 0)

    def side(p: Any, rest: Any, da: Any) -> Any:
        square = p @ adjoint(p)
        first = square @ (p @ da + square @ (adjoint(da) @ rest)) @ adjoint(rest)
        return first + square @ (first @ rest) @ adjoint(rest)

    return side(p, rest, da) + adjoint(side(adjoint(p), adjoint(rest), adjoint(da)))


def _demand_within_rank(a: Any, p: Any, is_exposed: Any, change: Any, size: Any) -> None:
    """The change must not lead from the null space to outside the range. `size` is that of its terms."""
    a, p, change = stop_gradient((a, p, change))
    outside = change - a @ (p @ change)
    noise = np.maximum(epsilon(a) ** 0.5, 64 * epsilon(a) * _largest(a) * _largest(p)) * size
    demand_derivative(~(is_exposed & (_largest(outside - (outside @ p) @ a) > noise)), *_JUMP)


def _zeros_if_same_rank(a: Any, da: Any, p: Any, is_exposed: Any) -> Any:
    _demand_within_rank(a, p, is_exposed, da, _largest(da))
    return np.zeros_like(p)


@derivative(of=_zeros_if_same_rank, wrt=(0, 1), mode="forward")
def _same_rank_to_second_order(a: Any, da: Any, p: Any, is_exposed: Any) -> Linearised:
    def differential(other: Any, second: Any) -> Any:
        size = _largest(second) + _largest(other) * _largest(p) * _largest(da)
        _demand_within_rank(a, p, is_exposed, second - other @ (p @ da) - da @ (p @ other), size)
        return np.zeros_like(p)

    return _zeros_if_same_rank(a, da, p, is_exposed), differential


def with_cutoff(a: Any, p: Any, relative: Any, absolute: Any = None) -> Callable[[Any], Any]:
    """From the tangent of `a`, what the cutoff adds to that of `p` at a fixed rank. None is the default."""
    fixed, inverse = stop_gradient((a, p))
    rank = np.rint(traced((np.swapaxes(fixed, -1, -2) * inverse).sum((-2, -1)).real))
    is_deficient, size = traced(rank < call(min, a.shape[-2], a.shape[-1])), _largest(a)
    cutoff = size * (0 if relative is None else relative) + (0 if absolute is None else absolute)
    is_exposed = traced(is_deficient & (cutoff <= 16 * epsilon(a) * size))
    if not trial_pass.is_in_use("forward"):
        check_in("forward", is_exposed, _JUMP)

    def from_cut(da: Any) -> Any:
        lost = _largest(fixed - fixed @ (inverse @ fixed))
        matters = traced(is_deficient & (lost * _largest(p) > epsilon(a) ** (2 / 3))).any()
        return call(
            cond,
            matters,
            lambda: _from_cut_values(a, rank, da),
            lambda: _from_cut_zeros(a, p, is_deficient, da),
        )

    def addition(da: Any) -> Any:
        zeros = call(
            cond,
            is_exposed.any(),
            lambda: call(_zeros_if_same_rank, a, da, inverse, is_exposed),
            lambda: np.zeros_like(p),
        )
        if relative is None and absolute is None:
            return zeros
        return call(cond, is_deficient.any(), lambda: zeros + from_cut(da), lambda: zeros)

    return addition


def differential(a: Any, p: Any, relative: Any, absolute: Any = None) -> Callable[[Any], Any]:
    from_cutoff = with_cutoff(a, p, relative, absolute)

    def tangent(da: Any) -> Any:
        left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
        return left + right - (p @ da + left @ a) @ p - (p @ a) @ right + from_cutoff(da)

    return tangent
