"""Rules for the functions of a whole matrix in `scipy.linalg`. They are smooth where eigenvalues meet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.rules.bases import demand_derivative
from plait.rules.common import (
    Linearised,
    adjoint,
    call,
    constant,
    epsilon,
    in_complex,
    power_of_two_near,
)
from plait.rules.eigenvalues import demand_full_rank
from plait.rules.matrix_equations import sylvester
from plait.rules.signatures import composition, forward, forward_in_complex, reverse


def _expm(a: Any) -> Any:
    return call(scipy.linalg.expm, a)


def _size(a: Any) -> Any:
    return power_of_two_near(abs(a).max((-2, -1), keepdims=True, initial=0))


def _along(function: Callable[[Any], Any], a: Any, direction: Any) -> Any:
    """The derivative of a function of a matrix is a corner of that function of a block matrix."""
    a, direction = np.broadcast_arrays(traced(a), traced(direction))
    size, unit = a.shape[-1], _size(direction)  # a large direction would swamp `a`
    rows = [np.concatenate([a, direction / unit], -1), np.concatenate([np.zeros_like(a), a], -1)]
    return function(np.concatenate(rows, -2))[..., :size, size:] * unit


@forward(of=scipy.linalg.expm)
def expm(A: Any) -> Linearised:
    return _expm(A), lambda da: _along(_expm, A, da)


@reverse(of=scipy.linalg.expm)
def expm_reverse(A: Any) -> Linearised:
    return _expm(A), lambda g: _along(_expm, adjoint(traced(A)), g)


@composition(of=scipy.linalg.expm_frechet)
def expm_frechet(A: Any, E: Any, method: Any = None, compute_expm: Any = True) -> Any:
    return (_expm(A), _along(_expm, A, E)) if compute_expm else _along(_expm, A, E)


def _trigonometric(prefix: str, unit: complex) -> None:
    def even_and_odd(a: Any) -> tuple[Any, Any]:
        rising, falling = _expm(unit * traced(a)), _expm(-unit * traced(a))
        parts = (rising + falling) / 2, (rising - falling) / (2 * unit)
        return parts if traced(a).dtype.kind == "c" else (parts[0].real, parts[1].real)

    @composition(of=getattr(scipy.linalg, f"cos{prefix}m"))
    def cosine(A: Any) -> Any:
        return even_and_odd(A)[0]

    @composition(of=getattr(scipy.linalg, f"sin{prefix}m"))
    def sine(A: Any) -> Any:
        return even_and_odd(A)[1]

    @composition(of=getattr(scipy.linalg, f"tan{prefix}m"))
    def tangent(A: Any) -> Any:
        return np.linalg.solve(*even_and_odd(A))


_trigonometric("", 1j)
_trigonometric("h", 1)


def _demand_off_the_cut(a: Any) -> None:
    cause = "the matrix has an eigenvalue that is zero or negative, where roots and logarithms are not smooth"
    demand_full_rank(a, cause)
    w, _ = in_complex(np.linalg.eigvals, constant(a))
    is_on_cut = (w.real <= 0) & (abs(w.imag) <= epsilon(w) ** 0.5 * abs(w))
    demand_derivative(~is_on_cut, cause, "add a multiple of the identity")


@forward_in_complex(of=scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Linearised:
    root, flags = in_complex(scipy.linalg.sqrtm, A)
    _demand_off_the_cut(A)
    return (root, flags), lambda da: (sylvester(root, root, da), None)


def _logarithms(stack: Any) -> Any:
    """On real arrays. SciPy's `logm` draws random numbers, and its dtype depends on rounding."""
    result, identity = np.full_like(stack, np.nan), np.eye(stack.shape[-1])
    nodes, weights = np.polynomial.legendre.leggauss(12)
    for batch in np.ndindex(stack.shape[:-2]):
        a, scale = stack[batch].astype(complex), 1.0
        while 0.5 < np.linalg.norm(a - identity, 1) < np.inf and scale < 2.0**64:
            a, scale = scipy.linalg.sqrtm(a).astype(complex), 2 * scale
        terms = np.linalg.solve(
            identity + (nodes[:, None, None] + 1) / 2 * (a - identity), (a - identity)[None]
        )
        logarithm = scale / 2 * np.tensordot(weights, terms, 1)
        result[batch] = logarithm if np.iscomplexobj(stack) else logarithm.real
    return result


def _logarithm(a: Any) -> Any:
    return current().language.call_library(_logarithms, (a,), {}, shapes=[a.extents])


def _logarithm_along(a: Any, direction: Any) -> Any:
    unit = _size(traced(a))
    return _along(lambda block: call(_logarithm, block), traced(a) / unit, traced(direction) / unit)


@derivative(of=_logarithm, mode="forward")
def _logarithm_forward(a: Any) -> Linearised:
    return call(_logarithm, a), lambda da: _logarithm_along(a, da)


@derivative(of=_logarithm)
def _logarithm_reverse(a: Any) -> Linearised:
    return call(_logarithm, a), lambda g: _logarithm_along(adjoint(a), g)


@composition(of=scipy.linalg.logm)
def logm(A: Any) -> Any:
    _demand_off_the_cut(A)
    return call(_logarithm, traced(A, np.result_type(traced(A).dtype, np.float64)))


@composition(of=scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    return _expm(traced(t) * logm(A))


def _polar_tangents(a: Any, u: Any, p: Any, da: Any) -> tuple[Any, Any]:
    """For `a = u p`. Only sums of singular values divide, so equal ones do no harm."""
    half = adjoint(a) @ da
    dp = sylvester(p, p, half + adjoint(half))
    turn = adjoint(u) @ da
    du = u @ sylvester(p, p, turn - adjoint(turn)) + (da - u @ turn) @ np.linalg.inv(p)
    return du, dp


@forward(of=scipy.linalg.polar)
def polar(a: Any, side: Any = "right") -> Linearised:
    u, p = call(scipy.linalg.polar, a, side)
    demand_full_rank(p, "the Hermitian factor is singular, so the polar factors have no derivative")
    if side == "right":
        return (u, p), lambda da: _polar_tangents(traced(a), u, p, traced(da))
    return (u, p), lambda da: tuple(
        map(adjoint, _polar_tangents(adjoint(traced(a)), adjoint(u), p, adjoint(traced(da))))
    )


@composition(of=scipy.linalg.orthogonal_procrustes)
def orthogonal_procrustes(A: Any, B: Any) -> Any:
    rotation, stretch = call(scipy.linalg.polar, adjoint(traced(A)) @ traced(B))
    return rotation, np.linalg.trace(stretch).real
