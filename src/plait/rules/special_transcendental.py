"""Rules for `scipy.special`: exponential integrals, line shapes, zeta functions, powers and losses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.numpy.composing import demand, traced
from plait.rules.bases import demand_derivative
from plait.rules.common import Linearised, call, polynomial
from plait.rules.signatures import composition, forward
from plait.rules.special_slopes import along_slopes, beta_slope, elementwise, ratio, real, special, wide

_DEGREE = math.pi / 180
_FACTORIALS = [float(math.factorial(k)) for k in range(24)]


def _by_series(x: Any, coefficients: list[float], elsewhere: Any) -> Any:
    """For a quotient that cancels near zero."""
    is_small = abs(traced(stop_gradient(x))) < 1
    near, far = np.where(is_small, x, 0), np.where(is_small, 1, x)
    return np.where(is_small, polynomial(coefficients, near), elsewhere(far))


def _exprel(x: Any) -> Any:
    return _by_series(x, [1 / n for n in _FACTORIALS[1:]], lambda x: np.expm1(x) / x)


def _exprel_slope(x: Any) -> Any:
    series = [(k + 1) / n for k, n in enumerate(_FACTORIALS[2:])]
    return _by_series(x, series, lambda x: (np.exp(x) * (1 - 1 / x) + 1 / x) / x)


def _sinh_over(x: Any) -> Any:
    return _by_series(x, [(1 - k % 2) / n for k, n in enumerate(_FACTORIALS[1:])], lambda x: np.sinh(x) / x)


def _expn_slope(y: Any, n: Any, x: Any) -> Any:
    n = traced(n, np.int64)
    far = np.where(n == 0, x, 1)
    return -np.where(n == 0, np.exp(-far) * (1 + 1 / far) / far, special.expn(np.maximum(n - 1, 0), x))


elementwise("exp1", lambda y, x: -np.exp(-x) / x)
elementwise("expi", lambda y, x: np.exp(x) / x)
elementwise("expn", None, _expn_slope)
elementwise("exprel", lambda y, x: _exprel_slope(x))
elementwise("sici", lambda y, x: (call(np.sinc, x / math.pi), np.cos(x) / x))
elementwise("shichi", lambda y, x: (_sinh_over(x), np.cosh(x) / x))
elementwise("fresnel", lambda y, x: tuple(f(math.pi / 2 * wide(x) ** 2) for f in (np.sin, np.cos)))
elementwise("spence", lambda y, x: -1 / _exprel(np.log(x)))
elementwise("wrightomega", lambda y, x: y / (1 + y))


@forward(of=scipy.special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Linearised:
    y = call(scipy.special.lambertw, z, k, tol)
    is_small = abs(traced(stop_gradient(y))) < 0.5
    quotient = np.where(is_small, np.exp(-np.where(is_small, y, 0)), y / np.where(is_small, 1, traced(z)))
    return y, along_slopes(y, [quotient / (1 + y)])


def _faddeeva(order: int, z: Any, width: Any) -> Any:
    """A derivative in `z` of `wofz(z / width) / width`. Far out its terms cancel, and a series takes over."""
    z, width = traced(z, np.complex128), wide(width)
    is_far = (abs(z) >= 8 * width) & (z.imag >= -width)
    far, safe = np.where(is_far, z, 1), np.where(is_far, 1, width)
    u = np.where(is_far, 0, z) / safe
    w = special.wofz(u)
    slope = 2j / math.sqrt(math.pi) - 2 * u * w
    near = (w, slope, -2 * (w + u * slope))[order] / safe ** (order + 1)
    terms = [math.prod(range(1, 2 * k, 2)) * math.perm(2 * k + order, order) / 2**k for k in range(20)]
    series = polynomial(terms, (np.where(is_far, width, 0) / far) ** 2) * (1 / far) ** (order + 1)
    # On the real axis the series is imaginary, and the Gaussian is all of the real part.
    has_gaussian = is_far & (z.imag < width) & (abs(z) < 28 * width)
    unit = np.where(has_gaussian, width, 1)
    v = np.where(has_gaussian, z, 0) / unit
    gaussian = np.where(
        has_gaussian, (1, -2 * v, 4 * v * v - 2)[order] * np.exp(-v * v) / unit ** (order + 1), 0
    )
    return np.where(is_far, (-1) ** order * 1j / math.sqrt(math.pi) * series + gaussian, near)


def _voigt(order: int, x: Any, sigma: Any, gamma: Any) -> Any:
    return _faddeeva(order, wide(x) + 1j * wide(gamma), math.sqrt(2) * wide(sigma)) / math.sqrt(math.pi)


def _dawsn_slope(y: Any, x: Any) -> Any:
    slope = (_faddeeva(1, x, 1.0) + 2 * wide(x) * np.exp(-(wide(x) ** 2))) * (-0.5j * math.sqrt(math.pi))
    return slope if x.dtype.kind == "c" else slope.real


elementwise("wofz", lambda y, z: _faddeeva(1, z, 1.0))
elementwise("dawsn", _dawsn_slope)
elementwise(
    "voigt_profile",
    lambda y, *args: _voigt(1, *args).real,
    lambda y, *args: args[1] * _voigt(2, *args).real,
    lambda y, *args: -_voigt(1, *args).imag,
)

_CORRECTIONS = [b / math.factorial(2 * k) for k, b in enumerate(scipy.special.bernoulli(16)[::2].tolist())][
    1:
]


def _zeta_by_exponent(s: Any, q: Any) -> Any:
    """The sum of Euler and Maclaurin, term by term. Far to the left its terms would cancel."""
    s, q = wide(real(s)), wide(q)
    cause = "`zeta` has no derivative rule for an exponent below -2, or by its exponent if `q` is negative"
    demand_derivative(~((s < -2) | (q <= 0)), cause, "use the reflection formula")
    bases, end = q[..., None] + traced(call(np.arange, 16.0)), q + 16
    head = -(np.log(bases) * bases ** -s[..., None]).sum(-1)
    factor, slope = end / (s - 1) + 0.5, -end / (s - 1) ** 2
    rising, d_rising = s / end, 1 / end
    for k, coefficient in enumerate(_CORRECTIONS):
        factor, slope = factor + coefficient * rising, slope + coefficient * d_rising
        for step in (2 * k + 1, 2 * k + 2):
            rising, d_rising = rising * (s + step) / end, (d_rising * (s + step) + rising) / end
    return head + end**-s * (slope - np.log(end) * factor)


@forward(of=scipy.special.zeta, wrt=(0, 1))
def zeta(x: Any, q: Any = None) -> Linearised:
    y = call(scipy.special.zeta, x, q)
    by_offset = [] if q is None else [-traced(x) * call(scipy.special.zeta, traced(x) + 1, q)]
    return y, along_slopes(y, [_zeta_by_exponent(x, 1 if q is None else q), *by_offset])


@forward(of=scipy.special.zeta, wrt=1)
def zeta_by_offset(x: Any, q: Any = None) -> Linearised:
    y = call(scipy.special.zeta, x, q)
    return y, along_slopes(y, [-traced(x) * call(scipy.special.zeta, traced(x) + 1, q)])


elementwise("zetac", lambda y, s: _zeta_by_exponent(s, 2))


def _rgamma_slope(y: Any, x: Any) -> Any:
    """By reflection on the left, where a zero meets a pole of `digamma`."""
    x = wide(real(x))
    left, right = np.where(x < 0.5, x, 0), np.where(x < 0.5, 1, x)
    waves = np.cos(math.pi * left) - special.digamma(1 - left) * np.sin(math.pi * left) / math.pi
    return np.where(x < 0.5, special.gamma(1 - left) * waves, -y * special.digamma(right))


def _off_poles(y: Any, logarithmic_slope: Any) -> Any:
    cause = "there is no derivative rule where one of these gamma functions has a pole"
    demand_derivative(np.isfinite(logarithmic_slope) | np.isnan(y), cause, "write it with `rgamma`")
    return y * logarithmic_slope


elementwise("rgamma", _rgamma_slope)
elementwise(
    "poch",
    lambda y, z, m: _off_poles(y, -beta_slope(z, m)),
    lambda y, z, m: _off_poles(y, special.digamma(z + m)),
)
elementwise(
    "binom",
    lambda y, n, k: _off_poles(y, -beta_slope(n - k + 1, k)),
    lambda y, n, k: _off_poles(y, special.digamma(n - k + 1) - special.digamma(k + 1)),
)


@composition(of=scipy.special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    count = ops.static_int(d, "the dimension")
    demand(~(traced(a) <= (count - 1) / 2), "condition a > 0.5 * (d-1) not met")
    terms = special.gammaln(traced(a)[..., None] - traced(call(np.arange, count)) / 2)
    return count * (count - 1) / 4 * math.log(math.pi) + terms.sum(-1)


def _boxcox_by_power(logarithm: Any, power: Any) -> Any:
    is_limit = np.isinf(logarithm) & (logarithm * power < 0)
    finite = np.where(is_limit, 0, logarithm)
    return np.where(is_limit, np.where(is_limit, power, 1) ** -2, finite**2 * _exprel_slope(finite * power))


def _boxcox(name: str, logarithm: np.ufunc, by_argument: Any) -> None:
    def by_power(x: Any, power: Any) -> Any:
        return _boxcox_by_power(logarithm(traced(x)), power)

    elementwise(name, lambda y, x, power: by_argument(x, power - 1), lambda y, x, power: by_power(x, power))
    elementwise(
        f"inv_{name}",
        lambda y, x, power: by_argument(traced(y), 1 - power),
        lambda y, x, power: -by_power(y, power) * by_argument(traced(y), 1 - power),
    )


_boxcox("boxcox", np.log, np.power)
_boxcox("boxcox1p", np.log1p, lambda x, power: np.exp(special.xlog1py(power, x)))
elementwise(
    "powm1",
    lambda _, x, p: p * x ** np.where((p == 0) & (x == 0), 0, p - 1),
    lambda _, x, p: special.xlogy(x**p, x),
)

elementwise("log1p", lambda y, x: 1 / (1 + x))
elementwise("expm1", lambda y, x: np.exp(x))
elementwise("exp2", lambda y, x: math.log(2) * y)
elementwise("exp10", lambda y, x: math.log(10) * y)
elementwise("cbrt", lambda y, x: 1 / (3 * traced(y) ** 2))
elementwise("cosm1", lambda y, x: -np.sin(x))
elementwise("sindg", lambda y, x: _DEGREE * special.cosdg(x))
elementwise("cosdg", lambda y, x: -_DEGREE * special.sindg(x))
elementwise("tandg", lambda y, x: _DEGREE * (1 + y * y))
elementwise("cotdg", lambda y, x: -_DEGREE * (1 + y * y))


def _pseudo_huber_by_width(y: Any, delta: Any, r: Any) -> Any:
    length = np.hypot(delta, r)
    return ratio(ratio(r * r, length + delta) ** 2, length)


elementwise("kl_div", lambda _, x, y: np.log(x / y), lambda _, x, y: 1 - ratio(x, y))
elementwise(
    "huber",
    lambda y, delta, r: np.where(abs(r) <= delta, 0, abs(r) - delta),
    lambda y, delta, r: np.where(abs(r) <= delta, r, delta * np.sign(r)),
)
elementwise("pseudo_huber", _pseudo_huber_by_width, lambda y, delta, r: ratio(delta * r, np.hypot(delta, r)))

if hasattr(scipy.special, "softplus"):

    @composition(of=scipy.special.softplus)
    def softplus(x: Any) -> Any:
        return np.logaddexp(0, traced(x))
