"""Holds first and second derivatives of elementwise functions, in every mode, against mpmath.

`python tests/exact_slopes.py [NAME ...]` sweeps every case in every dtype. The tests run a slice of it.
"""

import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import scipy.special as special

import plait


def reverse(function, position):
    return lambda *args: plait.vjp(function, *args)[1](np.ones_like(args[0]))[position].conj()


def forward(function, position):
    def slope(*args):
        tangents = [np.ones_like(x) if k == position else None for k, x in enumerate(args)]
        return plait.jvp(function, args, tuple(tangents))[1]

    return slope


def _differences(function, point, positions, digits, step):
    """Central differences, with so many digits that nothing is lost."""
    sizes = [abs(math.log10(abs(x))) for x in point if x]
    with mp.workdps(digits + int(4 * max(sizes, default=0))):
        total, steps = 0, [mp.mpf(min(abs(x), 1) or 1) * step for x in point]
        for signs in itertools.product((1, -1), repeat=len(positions)):
            moved = [mp.mpmathify(x) for x in point]
            for sign, position in zip(signs, positions):
                moved[position] += sign * steps[position]
            total += math.prod(signs) * function(*moved)
        return complex(total / math.prod(2 * steps[position] for position in positions))


def _exact(*problem):
    """All that differences leave of a zero is noise, which changes with the step."""
    first, second = _differences(*problem, 1e-20), _differences(*problem, 3e-21)
    return first if first == second or abs(first - second) < 1e-9 * abs(first) else 0j


@dataclass
class Case:
    function: Callable
    exact: Callable
    points: Callable
    """The arguments, given a huge number and one whose exponential is huge."""
    has_complex: bool = False
    roundings: int = 200
    digits: int = 400
    floor: float = 0
    """The size of terms that cancel in a second derivative, and so leave their rounding in it."""

    def faults(self, dtype):
        limits = np.finfo(dtype)
        points = self.points(float(limits.max) ** 0.6, 0.4 * math.log(limits.max))
        points = np.array(points, dtype).reshape(len(points), -1)
        if points.dtype.kind == "c":
            points = np.concatenate([points * turn for turn in (0.8 + 0.6j, 0.001 - 1j)]).astype(dtype)
        args = [column.copy() for column in points.T]
        orders = [
            positions
            for order in (1, 2)
            for positions in itertools.combinations_with_replacement(range(len(args)), order)
        ]
        routes = [
            (p, modes) for p in orders for modes in itertools.product((forward, reverse), repeat=len(p))
        ]
        derivatives = []
        for positions, modes in routes:
            derivative = self.function
            for mode, position in zip(modes, positions):
                derivative = mode(derivative, position)
            derivatives.append(derivative)
        with np.errstate(all="ignore"):
            results = plait.jit(lambda *args: [each(*args) for each in derivatives], strict=True)(*args)
            values = self.function(*args)
        exact = {p: [_exact(self.exact, x.tolist(), p, self.digits) for x in points] for p in orders}
        return [
            f"{' then '.join(mode.__name__ for mode in modes)} in {positions} at {x}: {got}, not {wanted}"
            for (positions, modes), result in zip(routes, results)
            for x, value, got, wanted in zip(points, values, result.tolist(), exact[positions])
            if np.isfinite(value)
            and max(abs(wanted.real), abs(wanted.imag)) < float(limits.max) / 16
            and not abs(got - wanted) <= self._slack(abs(wanted) + self.floor * (len(modes) - 1), limits)
        ]

    def _slack(self, size, limits):
        return self.roundings * float(limits.eps) * size + 16 * float(limits.tiny)


def positive(huge, far):
    return [1 / huge, huge**-0.3, 1e-4, 0.3, 0.999, 1.7, 9, 1e4, huge**0.3, huge]


def anywhere(huge, far):
    return [0, *positive(huge, far), *(-x for x in positive(huge, far))]


def tails(huge, far):
    return [0, *(sign * x for x in (1 / huge, 1e-4, 0.3, 1.7, 9, far) for sign in (1, -1))]


def saturating(huge, far):
    return [*tails(huge, far), 5 * far, -5 * far]


def inside(huge, far):
    return [0, *(sign * x for x in (1 / huge, 1e-4, 0.3, 0.7, 1 - 1e-6) for sign in (1, -1))]


def sides(huge, far):
    return [
        (3, 4),
        (-2, 1e-5),
        (1e-5, 2),
        (0, 2),
        (-2, 1 / huge),
        (huge, 2 * huge),
        (2 / huge, -1 / huge),
        (1, huge),
    ]


def gaps(huge, far):
    return [(0, 0), (1, 2), (far, 0), (-far, 1), (5 * far, 0), (-1e4, -1e4), (1e4, 1e4 + 1)]


def powers(huge, far):
    return [(2, 3), (0.3, -1.5), (2, 0), (1, 2.5), (huge, 0.3), (1 / huge, 1), (huge, -0.25), (1 / huge, 0)]


def _holomorphic(name, exact, points):
    return {name: Case(getattr(np, name), exact, points, has_complex=True)}


def _at(*points):
    return lambda huge, far: list(points)


def _special(name, exact, points, **options):
    return {name: Case(getattr(special, name), exact, points, **{"digits": 100, **options})}


def _bessel(letter, exact, points, suffix="", **options):
    """The functions of orders 0 and 1, and that of any order."""
    general = getattr(special, f"{letter}v{suffix}")
    return {
        **_special(f"{letter}0{suffix}", lambda x: exact(0, x), points, **options),
        **_special(f"{letter}1{suffix}", lambda x: exact(1, x), points, **options),
        f"{letter}v{suffix}": Case(
            lambda x: general(3, x), lambda x: exact(3, x), points, digits=100, **options
        ),
    }


def _log_of_sum(x, y):
    return mp.log(mp.exp(x) + mp.exp(y))


_SHAPES = _at((2, 3), (2, 1e-12), (1e12, 0.5), (1e6, 1e6), (1e-9, 1e-9), (-0.3, 2))

CASES = {
    **_holomorphic("sqrt", mp.sqrt, positive),
    **_holomorphic("reciprocal", lambda x: 1 / x, positive),
    **_holomorphic("exp", mp.exp, tails),
    **_holomorphic("exp2", lambda x: 2**x, tails),
    **_holomorphic("expm1", mp.expm1, tails),
    **_holomorphic("log", mp.log, positive),
    **_holomorphic("log2", lambda x: mp.log(x, 2), positive),
    **_holomorphic("log10", mp.log10, positive),
    **_holomorphic("log1p", mp.log1p, lambda huge, far: [0, -0.999, *positive(huge, far)]),
    **_holomorphic("sin", mp.sin, tails),
    **_holomorphic("cos", mp.cos, tails),
    **_holomorphic("tan", mp.tan, saturating),
    **_holomorphic("sinh", mp.sinh, tails),
    **_holomorphic("cosh", mp.cosh, tails),
    **_holomorphic("tanh", mp.tanh, saturating),
    **_holomorphic("arcsin", mp.asin, lambda huge, far: [*inside(huge, far), 3, huge]),
    **_holomorphic("arccos", mp.acos, lambda huge, far: [*inside(huge, far), 3, huge]),
    **_holomorphic("arctanh", mp.atanh, lambda huge, far: [*inside(huge, far), 3, huge**0.4, huge]),
    **_holomorphic("arctan", mp.atan, anywhere),
    **_holomorphic("arcsinh", mp.asinh, anywhere),
    **_holomorphic("arccosh", mp.acosh, lambda huge, far: [1 + 1e-6, 1.7, -3, 1e4, huge**0.4, huge]),
    **_holomorphic("divide", lambda x, y: x / y, sides),
    **_holomorphic("power", mp.power, powers),
    "cbrt": Case(np.cbrt, mp.cbrt, positive),
    "hypot": Case(np.hypot, mp.hypot, sides),
    "arctan2": Case(np.arctan2, mp.atan2, sides),
    "logaddexp": Case(np.logaddexp, _log_of_sum, gaps),
    "logaddexp2": Case(np.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), gaps),
    "erf": Case(special.erf, mp.erf, lambda huge, far: [0, 1 / huge, 0.3, -2, far**0.5]),
    "erfc": Case(special.erfc, mp.erfc, lambda huge, far: [0, 1 / huge, 0.3, -2, far**0.5]),
    "gammaln": Case(
        special.gammaln,
        lambda x: mp.loggamma(x).real,
        lambda huge, far: [*positive(huge, far), 0.5, -0.25, -1.5, -3.001, -1e-6],
        digits=80,
    ),
    "sinc": Case(
        np.sinc, mp.sincpi, _at(0, 1e-30, 1e-9, -1e-4, 0.3, 0.63, 0.64, -1.2, 7.3), has_complex=True
    ),
    **_special("expit", lambda x: 1 / (1 + mp.exp(-x)), saturating, digits=900, floor=1e-2),
    **_special("log_expit", lambda x: -mp.log1p(mp.exp(-x)), saturating, digits=900),
    **_special("logit", lambda p: mp.log(p / (1 - p)), _at(1e-15, 0.3, 0.5, 1 - 1e-6)),
    **_special("ndtr", mp.ncdf, _at(0, 1e-20, 0.3, -2, 9, -11)),
    **_special(
        "log_ndtr", lambda x: mp.log(mp.ncdf(x)), _at(0, 0.3, -2, 9, -11, -12, -300, -1e12), roundings=1e4
    ),
    **_special("ndtri", lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), _at(1e-15, 0.3, 0.5, 1 - 1e-6)),
    **_special("erfinv", mp.erfinv, _at(0, 1e-20, 0.3, -0.999)),
    **_special("erfcinv", lambda p: mp.erfinv(1 - p), _at(1e-15, 0.3, 1, 1.999)),
    **_special(
        "erfcx", lambda x: mp.erfc(x) * mp.exp(x * x), _at(0, -3, 2, 7.9, 8.1, 1e4, 1e9), roundings=2e4
    ),
    **_special("gamma", mp.gamma, _at(1e-9, 0.3, 2, 25, -0.3, -2.99)),
    **_special("loggamma", mp.loggamma, _at(1e-9, 0.3, 2, 1e4, 1e20)),
    **_special("digamma", mp.digamma, _at(1e-9, 0.3, 2, 1e4, 1e12, -0.3, -2.999)),
    "polygamma": Case(
        lambda x: special.polygamma(2, x), lambda x: mp.psi(2, x), _at(1e-5, 2, 1e5), digits=80
    ),
    **_special("betaln", lambda a, b: mp.log(abs(mp.beta(a, b))), _SHAPES),
    **_special("beta", mp.beta, _at((2, 3), (0.5, 0.05), (30, 0.5), (-0.3, 2))),
    **_special("xlogy", lambda x, y: x * mp.log(y), _at((0, 2), (2, 1), (1e-20, 1e-10), (-3, 1e15))),
    **_special("xlog1py", lambda x, y: x * mp.log1p(y), _at((0, 2), (2, 0), (2, 1e-20), (-3, -0.999))),
    **_special("entr", lambda x: -x * mp.log(x), positive),
    **_special("rel_entr", lambda x, y: x * mp.log(x / y), _at((1, 1), (1e-15, 2), (2, 1e-15), (1e15, 3))),
    **_bessel("j", mp.besselj, _at(0, 1e-9, 0.3, -2, 40)),
    **_bessel("y", mp.bessely, _at(1e-9, 0.3, 2, 40)),
    **_bessel("i", mp.besseli, _at(0, 1e-9, 0.3, -2, 40)),
    **_bessel("k", mp.besselk, _at(1e-9, 0.3, 2, 40)),
    **_bessel(
        "i",
        lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
        _at(1e-9, 0.3, -2, 49, 53, -70, 1e4, 1e8),
        suffix="e",
        roundings=5e4,
    ),
    "logsumexp": Case(
        lambda x, y: special.logsumexp(np.stack([x, y, x - np.inf]), 0), _log_of_sum, gaps, floor=1
    ),
    "logaddexp.reduce": Case(
        lambda x, y: np.logaddexp.reduce(np.stack([x, y, x - np.inf])), _log_of_sum, gaps, floor=1
    ),
    "prod": Case(
        lambda x, y: np.stack([x, y, x]).prod(0), lambda x, y: x * y * x, _at((0, 0), (0, 2), (2, 0)), floor=1
    ),
}


def main(names):
    failed = False
    for name in names or CASES:
        for dtype in ("float64", "float32", "complex128", "complex64")[: 4 if CASES[name].has_complex else 2]:
            faults = CASES[name].faults(dtype)
            failed |= bool(faults)
            print(f"{name} in {dtype}: {len(faults)} wrong", *faults[:8], sep="\n    ", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
