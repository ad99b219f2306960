"""Rules for the Bessel and Airy functions of `scipy.special`, and their kin."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from plait.capture.core import operands as ops
from plait.capture.core import registry
from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import traced
from plait.capture.numpy.special import ufunc_of
from plait.capture.python import calls
from plait.rules.common import Linearised, call
from plait.rules.signatures import forward
from plait.rules.special_slopes import along_slopes, elementwise, real, scaled, special, wide


def _asymptotic_rate(order: Any, x: Any) -> Any:
    """`x` times the logarithmic slope of `ive` at a large `x`, or of `kve` at minus that."""
    term, total, weighted = 1, 1, 0
    for k in range(1, 13):
        term = term * (((2 * k - 1) ** 2 - 4 * order * order) / (8 * k)) / x
        total, weighted = total + term, weighted + k * term
    return -0.5 - weighted / total


def _scaled_bessel(x: Any, size: Any, function: Any, *order: Any) -> Any:
    """`iv(order, x) * exp(-size)`, which is smooth in both. `size` is always `abs(x)`."""
    return calls.call_directly(function, (*order, x), {})


def _scaled_bessel_slope(y: Any, order: Any, x: Any, size: Any) -> Any:
    """Far out the terms from the neighbouring orders cancel, and the asymptotic series takes over."""
    x, order = wide(x), wide(order)
    is_far = abs(x) > 50 + 2 * order * order
    far, near = np.where(is_far, x, 50), np.where(is_far, 1, x)
    below, own, above = (
        call(_scaled_bessel, near, size, ufunc_of(scipy.special.ive), order + step) for step in (-1, 0, 1)
    )
    return np.where(
        is_far, y * _asymptotic_rate(order, abs(far)) / far, (below + above) / 2 - np.sign(near) * own
    )


@derivative(of=_scaled_bessel, wrt=(0, 1), mode="forward")
def _scaled_bessel_rule(x: Any, size: Any, function: Any, *order: Any) -> Linearised:
    """Away from the kink the slopes in `x` and in `size` cancel, so there the first has their sum."""
    y = call(_scaled_bessel, x, size, function, *order)
    like, number = traced(y), order[0] if order else int(function.__name__ == "i1e")
    slope, bend = _scaled_bessel_slope(y, number, x, size), np.where(traced(x) == 0, -like, 0)
    return y, lambda dx, d_size: scaled(dx, slope, like) + scaled(d_size, bend, like)


def _with_visible_kink(name: str) -> None:
    """Second derivatives are right where kinks cancel only if differentiation meets each as an `abs`."""
    public = getattr(scipy.special, name)

    def of_size(*args: Any) -> Any:
        if len(args) != ufunc_of(public).nin:  # the next one is `out`
            return NotImplemented
        *order, x = (x if ops.is_scalar(x) else traced(x) for x in args)
        return call(_scaled_bessel, x, call(np.abs, real(x)), ufunc_of(public), *order)

    for function in {public, ufunc_of(public)}:
        registry.composition(function)(of_size)


def _bessel(name: str, sign_below: int, sign_above: int) -> Callable[..., Any]:
    """Each of these has as its slope the mean of its neighbours in order, up to their signs."""

    def slope(y: Any, order: Any, x: Any) -> Any:
        function = getattr(special, name)
        return (sign_below * function(order - 1, x) + sign_above * function(order + 1, x)) / 2

    elementwise(name, None, slope)
    return slope


_jv, _iv, _yv, _kv = _bessel("jv", 1, -1), _bessel("iv", 1, 1), _bessel("yv", 1, -1), _bessel("kv", -1, -1)
elementwise("j0", lambda y, x: -special.j1(x))
elementwise("j1", lambda y, x: _jv(y, 1, x))
elementwise("y0", lambda y, x: -special.y1(x))
elementwise("y1", lambda y, x: _yv(y, 1, x))
elementwise("i0", lambda y, x: special.i1(x))
elementwise("i1", lambda y, x: _iv(y, 1, x))
elementwise("k0", lambda y, x: -special.k1(x))
elementwise("k1", lambda y, x: _kv(y, 1, x))
_with_visible_kink("ive")
_with_visible_kink("i0e")
_with_visible_kink("i1e")


def _kve_slope(y: Any, order: Any, x: Any) -> Any:
    x, order = wide(x), wide(order)
    is_far = x.real > 50 + 2 * order * order
    far, near = np.where(is_far, x, 50), np.where(is_far, 1, x)
    below, own, above = (special.kve(order + step, near) for step in (-1, 0, 1))
    return np.where(is_far, y * _asymptotic_rate(order, -far) / far, own - (below + above) / 2)


def _neighbours(name: str, order: Any, x: Any) -> Any:
    return (getattr(special, name)(order - 1, x) - getattr(special, name)(order + 1, x)) / 2


elementwise("kve", None, _kve_slope)
elementwise("k0e", lambda y, x: _kve_slope(y, 0, x))
elementwise("k1e", lambda y, x: _kve_slope(y, 1, x))
elementwise("kn", None, lambda y, n, x: _kv(y, np.trunc(wide(n)), x))
elementwise("yn", None, lambda y, n, x: _yv(y, np.trunc(wide(n)), x))
elementwise("jve", None, lambda y, order, x: _jv(y, order, real(x)))
elementwise("yve", None, lambda y, order, x: _yv(y, order, real(x)))
_bessel("hankel1", 1, -1)
_bessel("hankel2", 1, -1)
elementwise("hankel1e", None, lambda y, order, x: _neighbours("hankel1e", order, x) - 1j * y)
elementwise("hankel2e", None, lambda y, order, x: _neighbours("hankel2e", order, x) + 1j * y)
elementwise("airy", lambda y, x: (y[1], x * y[0], y[3], x * y[2]))


def _kelvin_bend(bessel: Any, x: Any) -> Any:
    """The second derivative of `ber + 1j * bei` or `ker + 1j * kei`. This form does not divide by `x`."""
    z = cmath.sqrt(1j) * wide(x)
    return 0.5j * (bessel(0, z) + bessel(2, z))


def _kelvin(name: str, bessel: Any, part: Any) -> None:
    elementwise(name, lambda y, x: getattr(special, name + "p")(x))
    elementwise(name + "p", lambda y, x: part(_kelvin_bend(bessel, x)))


def _struve(name: str, sign: int) -> None:
    def slope(y: Any, order: Any, x: Any) -> Any:
        """At order zero, the general form would have terms whose slopes are infinite at the origin."""
        function, v, x = getattr(special, name), np.where(order == 0, 1, wide(order)), wide(x)
        source = (x / 2) ** v * special.rgamma(v + 1.5) / math.sqrt(math.pi)
        general = (function(v - 1, x) + sign * function(v + 1, x) + source) / 2
        return np.where(order == 0, 2 / math.pi + sign * function(1, x), general)

    elementwise(name, None, slope)
    elementwise(f"it{name}0", lambda y, x: getattr(special, name)(0, x))


_kelvin("ber", special.iv, np.real)
_kelvin("bei", special.iv, np.imag)
_kelvin("ker", special.kv, np.real)
_kelvin("kei", special.kv, np.imag)
elementwise("kelvin", lambda y, x: (*y[2:], _kelvin_bend(special.iv, x), _kelvin_bend(special.kv, x)))
_struve("struve", -1)
_struve("modstruve", 1)


def _derivative_of_any_order(function: Any) -> None:
    @forward(of=function, wrt=1)
    def next_order(v: Any, z: Any, n: Any = 1) -> Linearised:
        y = call(function, v, z, n)
        return y, along_slopes(y, [call(function, v, z, n + 1)])


def _spherical(function: Any, sign_below: int, sign_above: int) -> None:
    @forward(of=function, wrt=1)
    def from_neighbours(n: Any, z: Any, derivative: Any = False) -> Linearised:
        """This form does not divide by `z`."""
        y, order = call(function, n, z, derivative), traced(n, np.int64)
        below, above = (call(function, k, z, derivative) for k in (np.maximum(order - 1, 0), order + 1))
        total = sign_below * order * np.where(order == 0, 0, below) + sign_above * (order + 1) * above
        return y, along_slopes(y, [total / (2 * order + 1)])


for _name in ("jvp", "yvp", "ivp", "kvp", "h1vp", "h2vp"):
    _derivative_of_any_order(getattr(scipy.special, _name))
_spherical(scipy.special.spherical_jn, 1, -1)
_spherical(scipy.special.spherical_yn, 1, -1)
_spherical(scipy.special.spherical_in, 1, 1)
_spherical(scipy.special.spherical_kn, -1, -1)
