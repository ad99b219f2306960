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


def _exact(function, point, positions, digits):
    """Central differences, with so many digits that nothing is lost."""
    sizes = [abs(math.log10(abs(x))) for x in point if x]
    with mp.workdps(digits + int(4 * max(sizes, default=0))):
        total, steps = 0, [mp.mpf(min(abs(x), 1) or 1) * mp.mpf(10) ** -20 for x in point]
        for signs in itertools.product((1, -1), repeat=len(positions)):
            moved = [mp.mpmathify(x) for x in point]
            for sign, position in zip(signs, positions):
                moved[position] += sign * steps[position]
            total += math.prod(signs) * function(*moved)
        return complex(total / math.prod(2 * steps[position] for position in positions))


@dataclass
class Case:
    function: Callable
    exact: Callable
    points: Callable
    """The arguments, given a huge number and one whose exponential is huge."""
    has_complex: bool = False
    roundings: int = 200
    digits: int = 400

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
            and not abs(got - wanted) <= self._slack(wanted, limits)
        ]

    def _slack(self, wanted, limits):
        return self.roundings * float(limits.eps) * abs(wanted) + 16 * float(limits.tiny)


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
    "logaddexp": Case(np.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), gaps),
    "logaddexp2": Case(np.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), gaps),
    "erf": Case(special.erf, mp.erf, lambda huge, far: [0, 1 / huge, 0.3, -2, far**0.5]),
    "erfc": Case(special.erfc, mp.erfc, lambda huge, far: [0, 1 / huge, 0.3, -2, far**0.5]),
    "gammaln": Case(
        special.gammaln,
        lambda x: mp.loggamma(x).real,
        lambda huge, far: [*positive(huge, far), 0.5, -0.25, -1.5, -3.001, -1e-6],
        digits=80,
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
