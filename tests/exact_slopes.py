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


def _lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def _lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _student(df, t):
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.sqrt(df) / mp.beta(df / 2, 0.5)


def _fisher(m, n, x):
    return _lower_beta(m / 2, n / 2, m * x / (m * x + n))


def _loose(name, exact, *points, **options):
    """For slopes that are made of several of SciPy's functions, or of a quadrature."""
    return _special(name, exact, _at(*points), **{"roundings": 2e4, "digits": 70, **options})


def _inverse(name, exact, *points):
    def root(*args):
        start = mp.mpf(getattr(special, name)(*map(float, args)))
        return mp.findroot(lambda x: exact(*args[:-1], x) - args[-1], (start, start * (1 + 1e-12)))

    return _loose(name, root, *points)


def _fixed(name, orders, exact, *points, part=None, **options):
    """With the leading arguments constant. part: which of several results."""

    def function(*args):
        result = getattr(special, name)(*orders, *args)
        return result if part is None else result[part]

    label = name if part is None else f"{name}[{part}]"
    options = {"roundings": 2e4, "digits": 70, **options}
    return {label: Case(function, lambda *args: exact(*orders, *args), _at(*points), **options)}


def _spherical(exact):
    return lambda n, x: mp.sqrt(mp.pi / (2 * x)) * exact(n + 0.5, x)


def _faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def _voigt(x, sigma, gamma):
    return _faddeeva((x + 1j * gamma) / (sigma * mp.sqrt(2))).real / (sigma * mp.sqrt(2 * mp.pi))


def _boxcox(x, power):
    return mp.expm1(power * mp.log(x)) / power if power else mp.log(x)


def _inverse_boxcox(y, power):
    return mp.exp(mp.log1p(power * y) / power if power else y)


def _shifted(exact):
    return lambda n, x: exact(n, 2 * x - 1)


_INTERVAL = 0, 0.3, -0.8, 1, -1, 2.5
_AMPLITUDES = (0.4, 0.3), (0, 0.5), (math.pi / 2, 0), (3 * math.pi / 2, 0.9), (-7, -3), (1.2, 0.999)
_GAMMAS = (2.5, 1), (1, 3), (0.3, 1e-9), (1e-3, 0.5), (1e-3, 1e-8), (40, 3), (3, 60), (300, 310)
_BETAS = (2, 3, 0.3), (0.5, 0.5, 0.999), (1e-3, 2, 1e-7), (2, 1e-3, 0.9), (200, 300, 0.41), (0.5, 1e4, 1e-3)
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
    **_loose("gammainc", _lower_gamma, *_GAMMAS),
    **_loose("gammaincc", _upper_gamma, *_GAMMAS, digits=120),
    **_inverse("gammaincinv", _lower_gamma, (2.5, 0.3), (0.3, 1e-4), (40, 0.99)),
    **_inverse("gammainccinv", _upper_gamma, (2.5, 0.3), (0.3, 1e-12)),
    **_loose("betainc", _lower_beta, *_BETAS),
    **_loose("betaincc", lambda *args: 1 - _lower_beta(*args), *_BETAS),
    **_inverse("betaincinv", _lower_beta, (2, 3, 0.3), (0.5, 20, 1e-5)),
    **_inverse("betainccinv", lambda *args: 1 - _lower_beta(*args), (2, 3, 0.3), (0.5, 20, 1e-5)),
    **_loose("chdtr", lambda v, x: _lower_gamma(v / 2, x / 2), (3, 1), (1, 20)),
    **_inverse("chdtri", lambda v, x: _upper_gamma(v / 2, x / 2), (3, 0.05)),
    **_loose("stdtr", _student, (3, 0), (3, 1e-5), (2.5, -1), (0.7, 30), (30, -8)),
    **_inverse("stdtrit", _student, (3, 0.2), (10, 0.99)),
    **_loose("fdtr", _fisher, (3, 5, 0.4), (1, 9, 40)),
    **_inverse("fdtri", _fisher, (3, 5, 0.4)),
    **_loose("gdtrc", lambda rate, a, x: _upper_gamma(a, rate * x), (2, 3, 0.7)),
    "pdtr": Case(lambda m: special.pdtr(2.5, m), lambda m: mp.exp(-m) * (1 + m + m * m / 2), _at(0, 0.3, 9)),
    **_loose("ellipk", mp.ellipk, 0, 1e-9, 0.5, 1 - 1e-6, -1e6),
    **_loose("ellipkm1", lambda p: mp.ellipk(1 - p), 1e-12, 0.5, 1),
    **_loose("ellipe", mp.ellipe, 0, 1e-9, 0.5, 1 - 1e-6, -1e6),
    **_loose("ellipkinc", mp.ellipf, *_AMPLITUDES, floor=1e-3),
    **_loose("ellipeinc", mp.ellipe, *_AMPLITUDES, floor=1e-3),
    **_fixed("ellipj", (), lambda u, m: mp.ellipfun("sn", u, m), (0.4, 0.3), (9, 0.8), part=0),
    **_fixed("ellipj", (), lambda u, m: mp.ellipfun("cn", u, m), (0.4, 0.3), (9, 0.8), part=1),
    **_fixed("ellipj", (), lambda u, m: mp.ellipfun("dn", u, m), (0.4, 0.3), (9, 0.8), part=2),
    **_loose("elliprc", mp.elliprc, (1, 1), (0.01, 30)),
    **_loose("elliprf", mp.elliprf, (1, 1, 1), (1e-6, 2, 1e5)),
    **_loose("elliprd", mp.elliprd, (1, 1, 1), (1e-6, 2, 1e5)),
    **_loose("elliprg", mp.elliprg, (1, 1, 1), (1e-3, 2, 50)),
    **_fixed("elliprj", (0, 1), mp.elliprj, (1, 1), (2, 0.01)),
    **_loose("agm", lambda a, b: mp.sign(a) * mp.agm(abs(a), abs(b)), (1, 1), (3, 1e-5), (-2, -5)),
    **_fixed("airy", (), mp.airyai, 0, 1, -9, 20, part=0),
    **_fixed("airy", (), lambda x: mp.airybi(x, 1), 0, 1, -9, 9, part=3),
    **_fixed("kve", (1.5,), lambda v, x: mp.besselk(v, x) * mp.exp(x), 1e-5, 2, 54, 56, 1e8, roundings=1e5),
    **_loose("k0e", lambda x: mp.besselk(0, x) * mp.exp(x), 1e-5, 2, 1e8),
    **_loose("k1e", lambda x: mp.besselk(1, x) * mp.exp(x), 1e-5, 2, 1e8),
    **_fixed("kn", (2,), mp.besselk, 0.1, 9),
    **_fixed("yn", (0,), mp.bessely, 0.1, 9),
    **_fixed("jvp", (2,), lambda v, x: mp.besselj(v, x, 1), 0, 0.1, 9),
    **_fixed("spherical_jn", (2,), _spherical(mp.besselj), 1e-6, 0.1, 9, 300),
    **_fixed("spherical_yn", (0,), _spherical(mp.bessely), 1e-3, 0.1, 9),
    **_fixed("spherical_in", (1,), _spherical(mp.besseli), 1e-6, 0.1, 9),
    **_fixed("spherical_kn", (3,), _spherical(mp.besselk), 1e-3, 0.1, 9),
    **_fixed("eval_legendre", (5,), mp.legendre, *_INTERVAL, floor=1),
    **_fixed("eval_sh_legendre", (1,), _shifted(mp.legendre), *_INTERVAL),
    **_fixed("eval_chebyt", (4,), mp.chebyt, *_INTERVAL),
    **_fixed("eval_sh_chebyt", (4,), _shifted(mp.chebyt), *_INTERVAL),
    **_fixed("eval_chebyc", (3,), lambda n, x: 2 * mp.chebyt(n, x / 2), 0.3, 2, -3),
    **_fixed("eval_chebyu", (4,), mp.chebyu, *_INTERVAL),
    **_fixed("eval_sh_chebyu", (2,), _shifted(mp.chebyu), *_INTERVAL),
    **_fixed("eval_chebys", (3,), lambda n, x: mp.chebyu(n, x / 2), 0.3, 2, -3),
    **_fixed("eval_gegenbauer", (3, 0.7), mp.gegenbauer, 0.3, 1, -2),
    **_fixed("eval_jacobi", (3, 0.5, 2), mp.jacobi, *_INTERVAL),
    **_fixed("eval_hermite", (4,), mp.hermite, *_INTERVAL),
    **_fixed("eval_hermitenorm", (2,), lambda n, x: x * x - 1, *_INTERVAL),
    **_fixed("eval_laguerre", (3,), lambda n, x: mp.laguerre(n, 0, x), *_INTERVAL),
    **_fixed("eval_genlaguerre", (3, 0.5), mp.laguerre, *_INTERVAL),
    **_fixed("hyp0f1", (1.5,), mp.hyp0f1, 0, 2, -30),
    **_fixed("hyp1f1", (0.7, 2), mp.hyp1f1, 0, 2, -30),
    **_fixed("hyperu", (0.7, 2.2), mp.hyperu, 0.1, 2, 60, roundings=1e7),
    **_fixed("hyp2f1", (0.7, -1, 2.5), mp.hyp2f1, 0, 0.5, 1, -30),
    **_loose("exp1", mp.e1, 1e-9, 1, 30),
    **_loose("expi", mp.ei, 1e-9, 2, -30),
    **_fixed("expn", (1,), mp.expint, 1e-9, 1, 30),
    **_loose("exprel", lambda x: mp.hyp1f1(1, 2, x), 0, 1e-9, 0.99, -1.01, 30, -1e6),
    **_fixed("sici", (), mp.si, 0, 1e-9, 2, -30, part=0),
    **_fixed("sici", (), mp.ci, 1e-9, 2, 30, part=1),
    **_fixed("shichi", (), mp.shi, 0, 1e-9, 2, -30, part=0),
    **_fixed("fresnel", (), mp.fresnels, 0, 0.3, -7.3, part=0),
    **_fixed("fresnel", (), mp.fresnelc, 0, 0.3, -7.3, part=1),
    **_loose("spence", lambda x: mp.polylog(2, 1 - x).real, 0.3, 1, 1.001, 50),
    **_loose("wrightomega", lambda x: mp.lambertw(mp.exp(x)), 0, -30, 50),
    "lambertw": Case(
        lambda x: special.lambertw(x).real, mp.lambertw, _at(0, 1e-9, -0.3, 2, 1e9), roundings=2e4, digits=70
    ),
    "wofz": Case(
        lambda x: special.wofz(x + 0.5j).real,
        lambda x: _faddeeva(x + 0.5j).real,
        _at(0, 2, -7.9, 8.1, 1e4),
        roundings=1e8,
        digits=70,
    ),
    **_loose("dawsn", lambda x: _faddeeva(x).imag * mp.sqrt(mp.pi) / 2, 0, 2, -7.9, 8.1, 1e4, roundings=1e6),
    **_loose(
        "voigt_profile",
        _voigt,
        (0, 1, 1),
        (2, 0.5, 0.1),
        (40, 1, 2),
        (1, 1e-4, 1),
        (12, 1, 0),
        roundings=1e6,
        digits=120,
    ),
    **_loose("erfi", mp.erfi, 0, 0.3, -4),
    **_loose(
        "owens_t",
        lambda h, a: mp.quad(lambda x: mp.exp(-h * h * (1 + x * x) / 2) / (1 + x * x), [0, a]) / (2 * mp.pi),
        (0.5, 2),
        (-2, 0.3),
    ),
    **_loose("ndtri_exp", lambda x: mp.sqrt(2) * mp.erfinv(2 * mp.exp(x) - 1), -1e-4, -1, -30),
    **_loose("zeta", mp.zeta, (2, 1), (1.001, 0.01), (30, 3), (2.5, 1e4)),
    **_loose("zetac", lambda s: mp.zeta(s) - 1, 0, 0.5, 3, 40, -1, roundings=1e6),
    **_loose("rgamma", mp.rgamma, 0, -3, -2.5, 0.4, 0.6, 20),
    **_loose("poch", mp.rf, (2, 3), (0.3, 0), (1e6, 0.5)),
    **_loose("binom", mp.binomial, (5, 2), (0.5, 3), (1e4, 0.5)),
    "multigammaln": Case(
        lambda a: special.multigammaln(a, 2), lambda a: mp.loggamma(a) + mp.loggamma(a - 0.5), _at(0.6, 30)
    ),
    **_loose("boxcox", _boxcox, (2, 0), (2, 1e-9), (1, 2), (1e-5, 0.5), (300, -2)),
    **_loose("boxcox1p", lambda x, p: _boxcox(1 + x, p), (2, 0), (1e-9, 3), (-0.9, 0.5)),
    **_loose("inv_boxcox", _inverse_boxcox, (2, 0), (2, 1e-9), (0, 2), (0.3, -2)),
    **_loose("inv_boxcox1p", lambda y, p: _inverse_boxcox(y, p) - 1, (2, 0), (1e-9, 2), (0.3, -2)),
    **_loose("powm1", mp.powm1, (2, 0), (1, 3), (0.3, -2)),
    **_loose("kl_div", lambda x, y: x * mp.log(x / y) - x + y, (1, 1), (1e-9, 2), (3, 0.1)),
    **_loose(
        "huber", lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2), (1, 0), (1, 0.3), (1, -4)
    ),
    **_loose("pseudo_huber", lambda d, r: d * (mp.hypot(d, r) - d), (1, 0), (1, 1e-3), (2, -4)),
    **_loose("exp10", lambda x: 10**x, 0, -3),
    **_loose("cosm1", mp.cos, 0, 1e-9, 2),
    **_loose("sindg", lambda x: mp.sinpi(x / 180), 0, 90, 200),
    **_loose("cotdg", lambda x: mp.cot(mp.pi * x / 180), 1, 200),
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
