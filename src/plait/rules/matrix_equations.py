"""Rules for the Sylvester, Lyapunov and Riccati equations. A tangent solves a linear one of the same kind."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.numpy.composing import traced
from plait.rules.common import Linearised, adjoint, call, summed_to
from plait.rules.signatures import forward, reverse


def _solved(function: Any, *matrices: Any, **options: Any) -> Any:
    """In one dtype, as some releases go wrong when real matrices meet complex ones."""
    dtype = np.result_type(*(traced(x).dtype for x in matrices))
    return call(function, *(traced(x, dtype) for x in matrices), **options)


def sylvester(a: Any, b: Any, q: Any) -> Any:
    return _solved(scipy.linalg.solve_sylvester, a, b, q)


def _continuous(a: Any, q: Any) -> Any:
    return _solved(scipy.linalg.solve_continuous_lyapunov, a, q)


def _discrete(a: Any, q: Any, method: Any = None) -> Any:
    return _solved(scipy.linalg.solve_discrete_lyapunov, a, q, method=method)


@forward(of=scipy.linalg.solve_sylvester, wrt=(0, 1, 2))
def solve_sylvester(a: Any, b: Any, q: Any) -> Linearised:
    x = sylvester(a, b, q)
    return x, lambda da, db, dq: sylvester(a, b, traced(dq) - traced(da) @ x - x @ traced(db))


@reverse(of=scipy.linalg.solve_sylvester, wrt=2)
def solve_sylvester_for_right_side(a: Any, b: Any, q: Any) -> Linearised:
    return sylvester(a, b, q), lambda g: summed_to(sylvester(adjoint(traced(a)), adjoint(traced(b)), g), q)


@forward(of=scipy.linalg.solve_continuous_lyapunov, wrt=(0, 1))
def solve_continuous_lyapunov(a: Any, q: Any) -> Linearised:
    x = _continuous(a, q)
    return x, lambda da, dq: _continuous(a, traced(dq) - traced(da) @ x - x @ adjoint(traced(da)))


@reverse(of=scipy.linalg.solve_continuous_lyapunov, wrt=1)
def solve_continuous_lyapunov_for_right_side(a: Any, q: Any) -> Linearised:
    return _continuous(a, q), lambda g: summed_to(_continuous(adjoint(traced(a)), g), q)


@forward(of=scipy.linalg.solve_discrete_lyapunov, wrt=(0, 1))
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Linearised:
    a, x = traced(a), _discrete(a, q, method)
    return x, lambda da, dq: _discrete(
        a, traced(dq) + traced(da) @ x @ adjoint(a) + a @ x @ adjoint(traced(da)), method
    )


@reverse(of=scipy.linalg.solve_discrete_lyapunov, wrt=1)
def solve_discrete_lyapunov_for_right_side(a: Any, q: Any, method: Any = None) -> Linearised:
    return _discrete(a, q, method), lambda g: summed_to(_discrete(adjoint(traced(a)), g, method), q)


def _riccati_differential(solve: Any, closed_loop: Any, gain: Any, costate: Any) -> Any:
    """At the best gain a change of gain is not felt. The weights can only change as Hermitian matrices do."""

    def differential(*tangents: Any) -> Any:
        da, db, dq, dr = map(traced, tangents)
        half = costate @ (da - db @ gain) + (dq + adjoint(gain) @ dr @ gain) / 2
        return solve(adjoint(closed_loop), half + adjoint(half))

    return differential


@forward(of=scipy.linalg.solve_continuous_are, wrt=(0, 1, 2, 3))
def solve_continuous_are(a: Any, b: Any, q: Any, r: Any, balanced: Any = True) -> Any:
    if any(traced(x).ndim < 2 for x in (b, q, r)):
        return NotImplemented
    x = call(scipy.linalg.solve_continuous_are, a, b, q, r, balanced=balanced)
    gain = np.linalg.solve(traced(r), adjoint(traced(b)) @ x)
    return x, _riccati_differential(lambda a, q: _continuous(a, -q), traced(a) - traced(b) @ gain, gain, x)


@forward(of=scipy.linalg.solve_discrete_are, wrt=(0, 1, 2, 3))
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any, balanced: Any = True) -> Any:
    if any(traced(x).ndim < 2 for x in (b, q, r)):
        return NotImplemented
    x, a, b = call(scipy.linalg.solve_discrete_are, a, b, q, r, balanced=balanced), traced(a), traced(b)
    gain = np.linalg.solve(traced(r) + adjoint(b) @ x @ b, adjoint(b) @ x @ a)
    closed_loop = a - b @ gain
    return x, _riccati_differential(_discrete, closed_loop, gain, adjoint(closed_loop) @ x)
