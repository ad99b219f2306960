"""Derivatives through SciPy's interpolators and rotations, against finite differences."""

import numpy as np
import pytest
from numpy import polynomial
from oracle import check
from scipy import interpolate as ip
from scipy.spatial import KDTree, cKDTree, distance
from scipy.spatial.transform import Rotation
from slopes import check_reverse, normal, slice_of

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
    "make_interp_spline": (lambda y: ip.make_interp_spline(X, y, axis=1)(AROUND), TABLE),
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
    "poly1d": (lambda c, q: (np.poly1d(c).deriv()(q), np.poly1d(c, True).integ(1, 2)(q)), Y, INSIDE / 9),
    "series": (lambda c, q: polynomial.Chebyshev(c, [0, q[-1]]).integ(1, 0.5, q[0])(q), Y, INSIDE),
    "a fitted series": (lambda x, y: polynomial.Polynomial.fit(x, y, 2).deriv()(INSIDE), X, Y),
    "a tree": (lambda p, q: cKDTree(p).query(q, 2)[0], normal(9, 2), POINTS),
    "a tree in a box": (
        lambda p, q: np.minimum(KDTree(p % 2, boxsize=2).query(q, 3, p=1, distance_upper_bound=0.7)[0], 1),
        *(normal(9, 2), POINTS),
    ),
    "two points": (lambda p: (distance.euclidean(*p), distance.minkowski(*p, 3)), TABLE),
    "the identity": (lambda v: (Rotation.identity() * Rotation.from_rotvec(v)).as_rotvec(), normal(3)),
}


@pytest.mark.parametrize("name", slice_of(CASES))
def test_gradient(name):
    check_reverse(*CASES[name])


def test_second_order():
    curvature = plait.jvp(plait.grad(lambda q: SPLINE(q)[0]), (2.0,), (1.0,))[1]
    assert np.isclose(curvature, SPLINE(2.0, 2)[0])


@pytest.mark.parametrize("count", [2, 3])
def test_the_fewest_points(count):
    check_reverse(lambda y: ip.CubicSpline(X[:count], y)(AROUND), Y[:count])


@pytest.mark.parametrize("fill", [0.0, "extrapolate"])
def test_a_query_at_a_repeated_point(fill):
    """SciPy takes the last value there, or the first if it extrapolates."""
    check_reverse(lambda y: ip.interp1d([0, 1, 1, 2, 3, 4.0], y, fill_value=fill)(1.0), Y)


def drift(speed, position):
    for _ in range(50):
        position = position + 0.02 * speed(position)
    return position


@pytest.mark.parametrize(
    ("speed", "is_native"),
    [(ip.CubicSpline(X, Y), True), (ip.interp1d(X, Y), True), (ip.UnivariateSpline(X, Y), False)],
)
def test_the_callers_interpolator_in_a_compiled_loop(speed, is_native):
    assert np.isclose(plait.jit(drift, strict=True)(speed, INSIDE[1]), drift(speed, INSIDE[1]))
    assert is_native != bool(plait.explain(drift, speed, INSIDE[1]).library_calls)


@pytest.mark.parametrize(
    "interpolator",
    slice_of(
        [
            SPLINE,
            ip.CubicSpline(X, Y, extrapolate=False),
            ip.PPoly(normal(3, 5), X[::-1]),
            ip.interp1d(X, TABLE, bounds_error=False, fill_value=(0, 1)),
            ip.BSpline(KNOTS, Y, 2, "periodic"),
            ip.interp1d(X, Y, "nearest", bounds_error=False),
            *OTHERS[::2],
        ]
    ),
)
def test_the_callers_interpolator_outside_its_range(interpolator):
    check(lambda q: interpolator(q), np.r_[X, AROUND.ravel(), np.nan], rtol=1e-10)


def test_the_callers_interp1d_raises_outside_its_range():
    check(lambda q: OTHERS[1](q), AROUND, raises=ValueError)


def test_the_callers_objects_may_change_between_calls():
    turned = plait.jit(lambda turn, v: turn.apply(v), strict=True)
    for turn in (TURN, TURN.inv(), Rotation.from_rotvec(normal(2, 3))):
        np.testing.assert_allclose(turned(turn, Y[:3]), turn.apply(Y[:3]))


def test_gradients_of_a_batch():
    gradient = plait.grad(lambda y: np.sum(ip.interp1d(X, y)(INSIDE) ** 2) + SPLINE(y[0])[1])
    np.testing.assert_allclose(plait.vmap(gradient)(TABLE), [gradient(row) for row in TABLE])


def test_an_object_that_a_loop_uses():
    def flow(y, position):
        speed = ip.interp1d(X, y, fill_value="extrapolate")
        for _ in range(50):
            position = position + 0.02 * speed(position)
        return position

    check_reverse(flow, Y, INSIDE)


def test_the_callers_object_is_read_on_each_call():
    slope = plait.grad(lambda q, spline: spline(q), 0)
    spline = ip.make_interp_spline(X, Y)
    assert np.isclose(slope(2.0, spline), spline(2.0, 1))
    spline.c *= 2
    for other in (spline, ip.make_interp_spline(X, Y, 2), ip.CubicSpline(X, Y)):
        assert np.isclose(slope(2.0, other), other(2.0, 1))


SHARED = np.tile(Y, (2, 1))
SHARED_GRID = ip.RegularGridInterpolator(([0, 2], X), SHARED)


def written_table(y):
    SHARED[0] = y
    return SHARED_GRID((0.5, INSIDE))


def written_argument(y):
    values = Y.copy()
    grid = ip.RegularGridInterpolator((X,), values)
    values[:] = y
    return grid(INSIDE)


def written_in_a_loop(y):
    values, total = Y.copy(), 0.0
    grid = ip.RegularGridInterpolator((X,), values)
    for _ in range(100):
        total += grid(INSIDE).sum()
        values[:] = y
    return total


def written_attribute(y):
    spline = ip.CubicSpline(X, Y)
    spline.c[...] *= y[0] / Y[0]
    return spline(INSIDE)


def replaced_attribute(y):
    grid = ip.RegularGridInterpolator((X,), Y.copy())
    grid.fill_value, grid.bounds_error = y[0], False
    return grid(AROUND.ravel())


@pytest.mark.parametrize(
    "function",
    [
        *(written_table, written_argument, written_in_a_loop, written_attribute, replaced_attribute),
        lambda y: ip.CubicSpline(X, y).c,
        lambda y: ip.Akima1DInterpolator(X, y)(INSIDE),
        lambda y: (ip.CubicSpline(X, y) if y[0] > 0 else ip.CubicSpline(X, -y))(INSIDE),
        lambda y: plait.stop_gradient(ip.CubicSpline(X, y))(INSIDE),
        lambda y: ip.RegularGridInterpolator((X,), y, "cubic")(INSIDE),
        lambda y: Rotation.from_rotvec(y[:3]).as_mrp(),
    ],
)
def test_what_the_twin_does_not_follow_is_refused(function):
    """The changes leave every value as it was, so only capture can tell."""
    with pytest.raises(plait.CompileError):
        plait.grad(lambda y: np.sum(function(y)))(Y.copy())


def test_an_array_of_the_callers_object_is_not_written():
    with pytest.raises(plait.CompileError, match="shares memory"):
        plait.jit(written_table, strict=True)(Y)


def test_a_constant_object_may_do_anything():
    def scaled(y):
        spline = ip.CubicSpline(X, Y)
        spline.extrapolate = False
        return y * spline.roots()[0] * spline(2.0) * ip.RegularGridInterpolator((X,), Y, "cubic")([2.0])

    check_reverse(scaled, Y)


def test_a_twin_outlasts_other_transformations():
    """The value has no slope of its own, so losing the model would give zero."""

    def read(y):
        return ip.interp1d(X, y)(INSIDE).sum()

    def nested(y):
        return plait.grad(lambda a: a * read(y))(1.0) + plait.vmap(read)(y[None])[0]

    np.testing.assert_allclose(plait.grad(nested)(Y), 2 * plait.grad(read)(Y))
