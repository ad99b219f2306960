"""Rules for the elliptic integrals and functions of `scipy.special`.

They go through Carlson's forms, in which nothing cancels where two arguments meet.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.rules.bases import demand_derivative
from plait.rules.common import Linearised, call
from plait.rules.special_slopes import along_slopes, elementwise, real, special, subsets, wide

_STEP = 0.4
_MARGIN = 80
"""In the logarithm of `t`. The slowest integrand falls by a half for each unit of it."""


def _quadrature(powers: Sequence[float], *args: Any) -> Any:
    """On real arrays. In the logarithm of `t` the integrand is so smooth that trapezoids are exact."""
    with np.errstate(all="ignore"):
        logarithms = np.log(np.stack(args))
        finite = logarithms[np.isfinite(logarithms)]
        total = np.zeros(np.shape(args[0]))
        for u in np.arange(finite.min(initial=0) - _MARGIN, finite.max(initial=0) + _MARGIN, _STEP):
            total += np.exp(u - np.tensordot(powers, np.logaddexp(u, logarithms), 1))
    return np.where(np.tensordot(powers, logarithms == -np.inf, 1) >= 1, np.inf, _STEP * total)


def _carlson(powers: tuple[float, ...], *args: Any) -> Any:
    """The integral over positive `t` of the product of each `(t + arg) ** -power`."""
    return current().language.call_library(_quadrature, (powers, *args), {}, shapes=[traced(args[0]).extents])


def _integral_slope(powers: tuple[float, ...], position: int, *args: Any) -> Any:
    arrays = np.broadcast_arrays(*(wide(real(x)) for x in args))
    for x in arrays:
        demand_derivative(~(x < 0), "a principal value has no derivative rule", "keep the arguments positive")
    raised = tuple(power + (k == position) for k, power in enumerate(powers))
    return -powers[position] * call(_carlson, raised, *arrays)


def _register_higher_orders(wrt: tuple[int, ...]) -> None:
    @derivative(of=_carlson, wrt=wrt, mode="forward")
    def next_order(powers: tuple[float, ...], *args: Any) -> Linearised:
        y = call(_carlson, powers, *args)
        return y, along_slopes(y, [_integral_slope(powers, k - 1, *args) for k in wrt if k <= len(args)])


def _symmetric(name: str, factor: float, *powers: float) -> None:
    def slope(position: int) -> Any:
        return lambda y, *args: factor * _integral_slope(powers, position, *args)

    elementwise(name, *map(slope, range(len(powers))))


for _wrt in subsets((1, 2, 3, 4)):
    _register_higher_orders(_wrt)
_symmetric("elliprc", 0.5, 0.5, 1)
_symmetric("elliprd", 1.5, 0.5, 0.5, 1.5)
_symmetric("elliprj", 1.5, 0.5, 0.5, 0.5, 1)
elementwise(
    "elliprf",
    lambda _, x, y, z: -special.elliprd(y, z, x) / 6,
    lambda _, x, y, z: -special.elliprd(z, x, y) / 6,
    lambda _, x, y, z: -special.elliprd(x, y, z) / 6,
)
elementwise(
    "elliprg",
    *(lambda y, *args, k=k: -_integral_slope((0.5, 0.5, 0.5, -1), k, *args, 0.0) / 4 for k in range(3)),
)


def _first_by_parameter(sine: Any, cosine: Any, m: Any) -> Any:
    """For an amplitude within a quarter turn of zero."""
    return sine**3 * special.elliprd(cosine**2, 1.0, cosine**2 + (1 - m) * sine**2) / 6


def _second_by_parameter(sine: Any, cosine: Any, m: Any) -> Any:
    return -(sine**3) * special.elliprd(cosine**2, cosine**2 + (1 - m) * sine**2, 1.0) / 6


def _at_any_amplitude(slope: Any, phi: Any, m: Any) -> Any:
    """Each half turn adds two complete integrals. The cosine, not rounding, says on which side one ends."""
    phi, m = wide(phi), wide(m)
    fixed = traced(stop_gradient(phi))
    turns = np.rint(fixed / math.pi)
    parity = 1 - 2 * (turns % 2)
    turns = turns + np.where(parity * np.cos(fixed) < 0, np.sign(parity * np.sin(fixed)), 0)
    sine = (1 - 2 * (turns % 2)) * np.sin(phi)
    return slope(sine, np.cos(phi), m) + 2 * turns * slope(1.0, 0.0, np.where(turns == 0, 0, m))


def _delta(phi: Any, m: Any) -> Any:
    return np.sqrt(np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2)


def _jacobi_by_parameter(y: Any, u: Any, m: Any) -> Any:
    sn, cn, dn, phi = y
    turn = -dn * _at_any_amplitude(_first_by_parameter, phi, m)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


def _mean_slope(y: Any, a: Any, b: Any) -> Any:
    return 2 / (3 * math.pi) * (y / wide(a)) ** 2 * special.elliprd(0.0, (wide(b) / a) ** 2, 1.0)


elementwise("ellipk", lambda y, m: _first_by_parameter(1.0, 0.0, m))
elementwise("ellipkm1", lambda y, p: -special.elliprd(0.0, 1.0, p) / 6)
elementwise("ellipe", lambda y, m: _second_by_parameter(1.0, 0.0, m))
elementwise(
    "ellipkinc",
    lambda y, phi, m: 1 / _delta(phi, m),
    lambda y, phi, m: _at_any_amplitude(_first_by_parameter, phi, m),
)
elementwise(
    "ellipeinc",
    lambda y, phi, m: _delta(phi, m),
    lambda y, phi, m: _at_any_amplitude(_second_by_parameter, phi, m),
)
elementwise(
    "ellipj", lambda y, u, m: (y[1] * y[2], -y[0] * y[2], -m * y[0] * y[1], y[2]), _jacobi_by_parameter
)
elementwise("agm", _mean_slope, lambda y, a, b: _mean_slope(y, b, a))
