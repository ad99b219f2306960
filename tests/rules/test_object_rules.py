"""Derivatives through SciPy's interpolators and rotations, against finite differences."""

import numpy as np
import pytest
import slopes
from scipy import interpolate as ip
from scipy.spatial.transform import Rotation
from slopes import normal

import plait

X, Y, TABLE = np.cumsum(0.5 + normal(6) ** 2), normal(6, seed=1), normal(2, 6)
INSIDE = np.linspace(X[0] + 0.1, X[-1] - 0.2, 5)
AROUND = np.linspace(X[0] - 0.4, X[-1] + 0.3, 6).reshape(2, 3)
POINTS = np.c_[np.linspace(0.1, 1.2, 5), INSIDE]
KNOTS = np.cumsum(0.5 + normal(9) ** 2)
SPLINE, TURN = ip.CubicSpline(X, TABLE, axis=1), Rotation.from_rotvec(normal(3))
OTHERS = [ip.make_interp_spline(X, Y), ip.interp1d(X, Y, "quadratic"), ip.Akima1DInterpolator(X, Y)]
GRID = ip.RegularGridInterpolator(([0, 2], X), TABLE)


def periodic(x, y, q):
    return ip.CubicSpline(x, np.append(y[:-1], y[0]), bc_type="periodic")(q)


def calculus(y, q):
    spline = ip.CubicSpline(X, y, bc_type="natural")
    return spline.derivative()(q), spline.antiderivative()(q), spline.integrate(q[0], 3)


def b_spline(t, c, q):
    spline = ip.BSpline(t, c, 2)
    return spline(q), spline.derivative()(q), spline.integrate(q[0], 4.0)


def conversions(r):
    return r.as_matrix(), r.as_rotvec(), r.as_quat(), r.as_euler("zyx"), r.as_euler("ZXZ", degrees=True)


CASES = {
    "CubicSpline": (lambda x, y, q: ip.CubicSpline(x, y, axis=1)(q), X, TABLE, AROUND),
    "ends": (lambda y, a: ip.CubicSpline(X, y, bc_type=((1, a), (2, a)))(AROUND, 1), Y, 0.3),
    "periodic": (periodic, X, Y, AROUND),
    "calculus": (calculus, Y, INSIDE),
    "Pchip": (lambda x, y, q: ip.PchipInterpolator(x, y, -1)(q), X, TABLE, AROUND),
    "make_interp_spline": (lambda x, y, q: ip.make_interp_spline(x, y, axis=1)(q), X, TABLE, AROUND),
    "BSpline": (b_spline, KNOTS, Y, INSIDE),
    "interp1d": (
        lambda x, y, q, c: ip.interp1d(x, y, bounds_error=False, fill_value=(c, 0))(q),
        *(X[::-1].copy(), TABLE, AROUND, 0.3),
    ),
    "grid": (
        lambda x, v, p: ip.RegularGridInterpolator(([1, 0], x), v, bounds_error=False, fill_value=0)(p),
        *(X, TABLE, POINTS),
    ),
    "interpn": (lambda v, q: ip.interpn(([0, 2], X), v, (0.3, q)), TABLE, INSIDE),
    "the caller's": (lambda q: [SPLINE(q, 1), GRID((0.5, q)), [f(q) for f in OTHERS]], INSIDE),
    "from_rotvec": (lambda v, p: Rotation.from_rotvec(v).apply(p), normal(3), normal(4, 3)),
    "from_quat": (lambda q: conversions(Rotation.from_quat(q)), normal(2, 4)),
    "from_euler": (lambda a: (TURN * Rotation.from_euler("xzy", a).inv()).magnitude(), normal(2, 3)),
    "from_matrix": (lambda m: Rotation.from_matrix(m).as_quat(), TURN.as_matrix() + normal(3, 3) / 9),
}


def check(function, *args):
    slopes.check(function, args)


@pytest.mark.parametrize("name", CASES)
def test_both_modes(name):
    check(*CASES[name])
