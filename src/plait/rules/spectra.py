"""The tangents of eigenvalues and singular values, and of their vectors.

Vectors of tied values are any basis of the space that they share, and here they turn as little as follows
that space. That is right for a result that depends on the space alone. Other results are refused at run time:

- one that uses some vectors of a tie and not the others, or whose cotangent would turn them among themselves;
- one that pairs the values with their vectors, such as a function of the matrix. It may well be smooth, but
  its derivative needs the slope of that function, which neither a tangent nor a cotangent carries. Values
  from another call may be those of the same matrix, so they count too.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import pairing, reach, trial_pass
from plait.rules.bases import (
    check_if_used,
    demand_derivative,
    free_in_pairs,
    free_together,
    is_users_call,
    mixed_in_groups,
    mixed_together,
    used_along,
    with_complement,
)
from plait.rules.common import adjoint, call, diagonal, epsilon, inverse_unless, resized

_NULL = (
    "the result depends on single vectors of a null space, or on columns that only complete a basis, "
    "which are arbitrary",
    "leave them out, or use them only through the projector onto all of them",
)
PHASE = (
    "the result depends on the phase of a complex vector, which is arbitrary",
    "multiply each vector by the conjugate of one of its elements",
)


def _complaint(values: str) -> tuple[str, str]:
    return (
        f"{values} are equal or nearly so, and this derivative needs those of their vectors, which have none",
        "separate the values, or use a function of the whole matrix, such as `expm`, `inv` or `slogdet`",
    )


def _gaps(values: Any) -> Any:
    return values[..., None, :] - values[..., :, None]


def _off_diagonal(values: Any) -> Any:
    return _gaps(traced(call(np.arange, values.shape[-1]))) != 0


def _resolution(values: Any) -> Any:
    """Values that differ by less cannot be told apart."""
    return max(2 * epsilon(values), 1e-13) * abs(stop_gradient(values)).max(-1, keepdims=True, initial=0)


def _ties(values: Any) -> Any:
    """The pairs by whose gap one cannot divide without magnifying rounding into noise."""
    values = stop_gradient(values)
    larger = np.maximum(abs(values)[..., None], abs(values)[..., None, :])
    tolerance = np.maximum(max(64 * epsilon(values), 1e-10) * larger, _resolution(values)[..., None])
    return abs(_gaps(values)) <= tolerance


def _shared(values: Any, slopes: Any) -> Any:
    """Equal values share their slopes, as in `max`. Those of the single vectors depend on the basis."""
    values = stop_gradient(values)
    steps = abs(values - np.roll(values, 1, -1)) > 8 * epsilon(values) * abs(values)
    same = _gaps(np.cumsum(steps, -1)) == 0
    return np.where(same, slopes[..., None, :], 0).sum(-1) / same.sum(-1, dtype=values.dtype)


def _misuses_ties(ties: Any, values: Any, vectors: Any, is_returned: bool) -> Any:
    """Given which of the values and of the vectors are used."""
    rival = ~vectors[..., None, :] | values[..., None, :] | values[..., None] | is_returned
    return ties & _off_diagonal(values) & vectors[..., None] & rival


def _is_paired(results: reach.Results, position: int) -> bool:
    """A rule's own vectors serve for its own values, which count as used unless they are used linearly."""
    return is_users_call() and pairing.meets_other_values(results, position)


def _is_pinned(anchor: Any, may_pin: Any) -> Any:
    """LAPACK keeps one element of each vector real. Gives where that fixes the phase."""
    return (anchor.imag == 0) & (abs(anchor.real) > epsilon(anchor) ** (1 / 3)) & may_pin


def _phase_turn(anchor: Any, d_anchor: Any, is_pinned: Any) -> Any:
    return 1j * d_anchor.imag * inverse_unless(~is_pinned, anchor.real)


def _is_null(s: Any, basis: Any) -> Any:
    """The columns that complete a basis count as vectors of zeros."""
    return ~resized(~(s <= _resolution(s)), basis.shape[-1], -1)


def chosen_eigenvectors(w: Any, v: Any) -> Any:
    """Those that a rule gives: LAPACK's, except in a trial pass."""
    if not trial_pass.is_running():
        return v
    follows_tie = (_ties(w) & (_gaps(traced(call(np.arange, w.shape[-1]))) < 0)).any(-1)
    return mixed_in_groups(v, np.cumsum(~follows_tie, -1))


def chosen_factors(factors: Any) -> Any:
    """The same for a singular value decomposition."""
    if not trial_pass.is_running():
        return factors
    u, s, vh = factors
    u, v = (mixed_together(chosen_eigenvectors(s, x), _is_null(s, x)) for x in (u, adjoint(vh)))
    return u, s, adjoint(v)


def eigh_differential(w: Any, v: Any, lower: Any, has_b: bool = False) -> Any:
    """For `a v = b v w`, it takes Hermitian tangents."""
    results, ties = reach.results(), _ties(w)
    has_vectors, cause = results.is_used(1), _complaint("eigenvalues")
    is_paired, row = has_vectors and _is_paired(results, 1), slice(1) if lower else slice(-1, None)

    def check() -> None:
        used = traced(new_array(results.used_singly(0))) | is_paired, used_along(results, 1, -2)
        demand_derivative(~_misuses_ties(ties, *used, results.is_returned(1)), *cause)

    results.checks += [check] * has_vectors
    check_if_used(1, -2, (ties & _off_diagonal(w)).any(-1), cause)
    if v.dtype.kind == "c":
        is_pinned = _is_pinned(v[..., row, :], not has_b)
        check_if_used(1, -2, ~is_pinned.all(-2), PHASE, is_rare=False)

    def differential(da: Any, db: Any = None) -> tuple[Any, Any]:
        moved = da @ v if db is None else da @ v - db @ v * w[..., None, :]
        if not has_vectors:
            return _shared(w, (v.conj() * moved).sum(-2).real), None
        inner = adjoint(v) @ moved
        stretch = 0 if db is None else np.where(ties, adjoint(v) @ db @ v / 2, 0)
        dv = v @ (inner * inverse_unless(ties, _gaps(w)) - stretch)
        if v.dtype.kind == "c":
            turn = _phase_turn(v[..., row, :], dv[..., row, :], is_pinned)
            (dv,) = free_in_pairs((dv - v * turn,), (v,), ~_off_diagonal(w) & ~is_pinned, PHASE)
        (dv,) = free_in_pairs((dv,), (v,), ties & _off_diagonal(w), cause)
        return _shared(w, diagonal(inner).real), dv

    return differential


def singular_values_tangent(factors: Any, da: Any) -> Any:
    u, s, vh = factors
    return _shared(
        s, ((adjoint(u[..., : s.shape[-1]]) @ traced(da)) * vh[..., : s.shape[-1], :].conj()).sum(-1).real
    )


def _check_singular_vectors(
    results: reach.Results, s: Any, position: int, length: Any, is_paired: bool, cause: Any
) -> None:
    count, values = s.shape[-1], traced(new_array(results.used_singly(1))) | is_paired
    vectors, is_zero = used_along(results, position, -1 if position else -2), s <= _resolution(s)
    demand_derivative(
        ~_misuses_ties(_ties(s), values, vectors[..., :count], results.is_returned(position)), *cause
    )
    is_free = (length > count) | (results.dtype(position).kind == "c")
    demand_derivative(~(is_zero & values & vectors[..., :count] & is_free), *cause)
    is_null = _is_null(s, vectors)
    demand_derivative(~((is_null & vectors).any(-1) & (is_null & ~vectors).any(-1)), *_NULL)


def svd_differential(factors: Any, is_full: Any) -> Any:
    results, (whole_u, s, whole_vh) = reach.results(), factors
    if not results.is_used(0) and not results.is_used(2):
        return lambda da: (None, singular_values_tangent(factors, da), None)
    cause = _complaint("singular values")
    whole_v, ties, is_zero = adjoint(whole_vh), _ties(s), s <= _resolution(s)
    u, v = whole_u[..., : s.shape[-1]], whole_v[..., : s.shape[-1]]
    is_pinned = _is_pinned(v[..., :1, :], u.shape[-2] >= v.shape[-2])
    for position, axis, basis in ((0, -2, whole_u), (2, -1, whole_v)):
        if results.is_used(position):
            details = s, position, basis.shape[-2], _is_paired(results, position), cause
            results.checks.append(functools.partial(_check_singular_vectors, results, *details))
        check_if_used(position, axis, (ties & _off_diagonal(s)).any(-1), cause)
        check_if_used(position, axis, _is_null(s, basis), _NULL)
        if v.dtype.kind == "c":
            check_if_used(position, axis, ~is_pinned.all(-2), PHASE, is_rare=False)

    def completed(basis: Any, tangent: Any) -> Any:
        whole = with_complement(basis, tangent) if is_full else tangent
        return free_together(whole, basis, _is_null(s, basis), _NULL)

    def differential(da: Any) -> tuple[Any, Any, Any]:
        da_v, columns = da @ v, s[..., None, :]
        inner, inverses = adjoint(u) @ da_v, inverse_unless(is_zero, s)[..., None, :]
        apart = (inner + adjoint(inner)) * inverse_unless(ties, 2 * _gaps(s))
        both_zero = is_zero[..., None] & is_zero[..., None, :]
        together = (inner - adjoint(inner)) * inverse_unless(both_zero, 2 * (columns + s[..., None]))
        du = u @ (apart + together) + (da_v - u @ inner) * inverses
        dv = v @ (apart - together) + (adjoint(da) @ u - v @ adjoint(inner)) * inverses
        if v.dtype.kind == "c":
            turn = _phase_turn(v[..., :1, :], dv[..., :1, :], is_pinned)
            du, dv = free_in_pairs(
                (du - u * turn, dv - v * turn), (u, v), ~_off_diagonal(s) & ~is_pinned, PHASE
            )
        du, dv = free_in_pairs((du, dv), (u, v), ties & _off_diagonal(s), cause)
        return completed(whole_u, du), _shared(s, diagonal(inner).real), adjoint(completed(whole_v, dv))

    return differential
