"""Events, dense output, splines in callbacks, adjoints, constraints and the smaller solvers."""

import functools

import numpy as np
import pytest
from oracle import check
from scipy import integrate, interpolate, optimize, stats
from slopes import normal, slice_of

import plait

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.linspace(0.0, 2.0, 7)
POINT = np.array([0.8, 1.3])


def differences(function, point, step=1e-3):
    def central(h):
        return np.array([function(point + h * e) - function(point - h * e) for e in np.eye(2)]) / (2 * h)

    return (4 * central(step) - central(2 * step)) / 3


def falling(t, y, gravity):
    return [y[1], -gravity - 0.1 * y[1]]


def ground(t, y, gravity):
    return y[0]


ground.terminal, ground.direction = True, -1


def landing(p):
    path = integrate.solve_ivp(falling, (0, np.inf), [0, 5 * p[1]], args=[9 * p[0]], events=ground, **TIGHT)
    return path.t[-1] + path.y[1, -1] ** 2


def several_events(p):
    def slope(t, y):
        return y[0] + p[0] * t

    slope.terminal = True
    events = [slope, lambda t, y: y[1], lambda t, y: y[0] - 99]
    path = integrate.solve_ivp(
        lambda t, y: falling(t, y, 9 * p[0]), (0, 50), [1, 5 * p[1]], events=events, t_eval=TIMES / 2, **TIGHT
    )
    return path.t_events[0][0] + path.y_events[1][0, 0] + path.y.sum() + path.t_events[2].sum()


def bouncing(p):
    t, y = 0.0, np.array([1.0, 0.0])
    for _ in range(3):
        path = integrate.solve_ivp(falling, (t, t + 50), y, args=(9 * p[0],), events=ground, **TIGHT)
        t, y = path.t[-1], np.array([1e-9, -path.y[1, -1] * p[1] / 2])
    return t


def dense(p):
    path = integrate.solve_ivp(lambda t, y: [y[1], -p[0] * y[0]], (0, 3), [1, 0], dense_output=True, **TIGHT)
    return path.sol(p[1])[0] + path.sol([2.0, 0.5, 0.5])[1].sum()


def crossing(p):
    path = integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 9), [p[1]], dense_output=True, **TIGHT)
    return optimize.brentq(lambda t: path.sol(t)[0] - 0.5, 0, 9, xtol=1e-14)


def controlled(p):
    control = interpolate.interp1d(TIMES, np.sin(p[0] * TIMES), fill_value="extrapolate")
    return integrate.odeint(lambda y, t, u: u(t) - p[1] * y, [1.0], TIMES, args=(control,), **TIGHT)[-1, 0]


def tabulated(p):
    table = interpolate.CubicSpline(TIMES, np.cos(p[0] * TIMES))
    return integrate.solve_ivp(lambda t, y: table(y) * p[1], (0, 1), [0.1], **TIGHT).y[0, -1]


def spline_area(p):
    curve = interpolate.make_interp_spline(TIMES, np.sin(p[0] * TIMES))
    return integrate.quad(lambda x: curve(x) ** 2, 0, p[1], epsabs=1e-12)[0]


def vectorized(p):
    def rates(t, y, a, b):
        return np.vstack([b * y[1, :], -a * y[0, :]])

    path = integrate.solve_ivp(rates, (0, 1), [1, 0], "Radau", vectorized=True, args=p, rtol=1e-8)
    return path.y[0, -1]


def guarded(p):
    def rates(t, y):
        if y[0] < 0:
            raise ValueError("a negative amount")
        return [p[1] - p[0] * max(y[0], 0.5)]

    return integrate.solve_ivp(rates, (0, 1), [0.1], rtol=1e-11, atol=0).y[0, -1]


def calibrated(p):
    def residuals(k):
        path = integrate.solve_ivp(lambda t, y: -k[0] * y, (0, 2), [1.0], t_eval=TIMES, **TIGHT)
        return path.y[0] - p[1] * np.exp(-p[0] * TIMES)

    return optimize.least_squares(residuals, [1.0], "3-point", xtol=1e-13, ftol=1e-13).x[0]


def constrained(p):
    constraints = [
        {"type": "ineq", "fun": lambda x: p[1] - x @ x, "jac": lambda x: -2 * x},
        {"type": "ineq", "fun": lambda x, limit: limit - x[0], "args": (5,)},
        {"type": "eq", "fun": lambda x: x[0] - 2 * x[1] + 0.1 * p[0]},
    ]
    found = optimize.minimize(
        lambda x: np.sum((x - p[0] * np.array([2, 1, -1])) ** 2),
        np.zeros(3),
        bounds=[(None, None), (0, None), (0, 1)],
        constraints=constraints,
        tol=1e-10,
    )
    return found.x[0] + found.fun


def constraint_objects(p):
    disc = optimize.NonlinearConstraint(lambda x: p[0] * (x @ x), -np.inf, 1)
    strip = optimize.LinearConstraint([[1, 1]], -5, 5)
    return optimize.minimize(
        lambda x: np.sum((x - 2 * p) ** 2), [0, 0], constraints=[disc, strip], tol=1e-11
    ).fun


def vertex(p):
    room = {"type": "ineq", "fun": lambda x: 1 - p * x - x[::-1] / 9}
    return optimize.minimize(lambda x: -x.sum(), [0, 0], constraints=room, tol=1e-12).x[0]


def steep_near_a_bound(p):
    bounds = ([0.0], [np.inf])
    found = optimize.least_squares(lambda x: (1e7 * x - p) * [1, 3], [3e-7], lambda x: [[1e7], [3e7]], bounds)
    return 1e7 * found.x[0]


def pinned(p):
    bounds = [(0, p[0] / 4), (1, 1)]
    return optimize.minimize(lambda x: np.sum(np.cosh(x - p)), [0, 0], bounds=bounds, tol=1e-13).fun


def scalar_minima(p):
    def objective(x):
        return np.cosh(x - p[0]) + p[1] * x

    free = optimize.minimize_scalar(objective, tol=1e-12)
    held = optimize.minimize_scalar(objective, bounds=(p[0] / 4, 3), options={"xatol": 1e-10})
    return free.x + free.fun + held.x + held.fun


def scalar_roots(p):
    def cubic(x, a):
        return x**3 + a * x - p[1]

    bracketed = optimize.root_scalar(cubic, args=(p[0],), bracket=[0, 3], xtol=1e-14)
    return bracketed.root * optimize.root_scalar(cubic, args=p[0], x0=1, x1=2).root


def anomalies(p):
    return optimize.newton(lambda x: x - p[0] * np.sin(x) / 2 - p[1] * TIMES, TIMES + 0.1, tol=1e-12).sum()


def with_reports(p):
    z, _, status, message = optimize.fsolve(lambda x: x**3 - p, [1, 1], full_output=True)
    if status != 1:
        raise RuntimeError(message)
    x, report = optimize.brentq(lambda x: x * x - p[0], 0, 3, full_output=True)
    y, _ = integrate.odeint(lambda y, t: -p * y, [1, 1], TIMES, full_output=True, **TIGHT)
    return x + report.root + z.sum() + y.sum()


def correlated_fit(p):
    covariance = np.eye(7) + p[1] * np.exp(-abs(TIMES[:, None] - TIMES))
    return optimize.curve_fit(lambda t, a, b: a * t + b, TIMES, np.cos(p[0] * TIMES), sigma=covariance)[0][0]


def quarter_disc(p):
    return integrate.quad(lambda x: np.sqrt(p[0] ** 2 - x * x) * stats.norm.cdf(p[1] * x), 0, p[0])[0]


def double(p):
    return integrate.dblquad(lambda y, x, a: np.sin(a * x + y * y), 0, p[1], 0, lambda x: x * p[0], (p[0],))[
        0
    ]


def triple(p):
    return integrate.tplquad(
        lambda z, y, x: p[0] * x * y * y * z, 0, 1, 0, lambda x: x, 0, lambda x, y: p[1] * y
    )[0]


def many_integrals(p):
    return integrate.quad_vec(lambda x: np.exp(-p[0] * np.outer(TIMES, TIMES) * x), 0, p[1])[0].sum()


PROGRAMS = [landing, several_events, bouncing, controlled, tabulated, spline_area, constrained, vertex]
PROGRAMS += [constraint_objects, dense, crossing, vectorized, guarded, calibrated, steep_near_a_bound]
PROGRAMS += [scalar_minima, scalar_roots, anomalies, quarter_disc, with_reports, correlated_fit]
PROGRAMS += [double, triple, many_integrals, pinned]


@pytest.mark.parametrize("function", slice_of(PROGRAMS))
def test_the_value_is_the_solvers_and_the_gradient_its_slope(function):
    value, gradient = plait.value_and_grad(function)(POINT)
    np.testing.assert_allclose(value, function(POINT), rtol=1e-6)
    np.testing.assert_allclose(gradient, differences(function, POINT), rtol=3e-4, atol=1e-6)


@pytest.mark.parametrize(
    "function", slice_of(slice_of([x for x in PROGRAMS if x not in (several_events, pinned)]))
)
def test_it_compiles_whole(function):
    np.testing.assert_allclose(plait.jit(function, strict=True)(POINT), function(POINT), rtol=1e-6)


@pytest.mark.parametrize("function", slice_of(slice_of([scalar_minima, dense, landing, constrained])))
def test_second_derivatives_forward_mode_and_batches(function):
    gradient = plait.grad(function)
    np.testing.assert_allclose(
        plait.hessian(function)(POINT), differences(gradient, POINT), rtol=1e-3, atol=1e-5
    )
    points = np.array([POINT, 1.1 * POINT])
    slopes = plait.vmap(lambda p: plait.jvp(function, (p,), (POINT,))[1])(points)
    np.testing.assert_allclose(slopes, [gradient(p) @ POINT for p in points], rtol=1e-6)


def last_time(event):
    return integrate.solve_ivp(lambda t, y: -y, (0, 2), [1.0], events=event, **TIGHT).t[-1]


class Level:
    terminal = True

    def __call__(self, t, y):
        return y[0] - 0.5

    def method(self, t, y):
        return y[0] - 0.5

    method.terminal = True


def test_an_event_is_terminal_wherever_scipy_would_find_that():
    def half(t, y):
        return y[0] - 0.5

    def sometimes(level):
        def event(t, y):
            return y[0] - 0.5

        if level > 1:
            event.terminal = True
        return last_time(event)

    def wrapped():
        return last_time(functools.wraps(half)(lambda t, y: half(t, y)))

    compiled, native = plait.jit(last_time, strict=True), plait.jit(lambda t, y: y[0] - 0.5)
    assert compiled(half) == 2
    half.terminal = native.terminal = True
    for event in (half, Level(), Level().method, native):
        assert compiled(event) == pytest.approx(np.log(2))
    check(wrapped, rtol=1e-9)
    for level in (0.0, 2.0):
        check(sometimes, level, rtol=1e-9)
    (partial := functools.partial(half)).terminal = True
    with pytest.raises(plait.CompileError, match="with attributes"):
        compiled(partial)


def diffusion(k, method):
    def rates(t, u):
        flux = np.exp(k[1:-1]) * np.diff(u)
        return np.diff(np.concatenate([[0], flux, [0]])) - u**2 * np.cos(t)

    start, times = k[0] * np.sin(np.linspace(0, 9, len(k) - 1)) ** 2, k[0] / 10 + k[-1] * TIMES[:3]
    if method == "odeint":
        return np.sum(integrate.odeint(rates, start, times, tfirst=True, **TIGHT) ** 3)
    return np.sum(integrate.solve_ivp(rates, (0.01 * k[0], 1), start, method, times, **TIGHT).y ** 3)


@pytest.mark.parametrize(("method", "size"), slice_of([("DOP853", 110), ("odeint", 40), ("RK45", 1000)]))
def test_many_parameters_take_an_adjoint_and_no_wider_system(method, size, monkeypatch):
    widths, solve = [], integrate.OdeSolver.__init__

    def counting(self, fun, t0, y0, *args, **options):
        widths.append(len(y0))
        solve(self, fun, t0, y0, *args, **options)

    monkeypatch.setattr(integrate.OdeSolver, "__init__", counting)
    k, v = 1 + normal(size + 1) / 20, normal(size + 1, seed=1)
    function = functools.partial(diffusion, method=method)
    gradient = plait.grad(function)

    def slope(f):
        return (f(k + 1e-4 * v) - f(k - 1e-4 * v)) / 2e-4

    np.testing.assert_allclose(
        [gradient(k) @ v, plait.jvp(function, (k,), (v,))[1]], slope(function), rtol=1e-5
    )
    products = (lambda k: plait.jvp(gradient, (k,), (v,))[1], plait.grad(lambda k: gradient(k) @ v))
    for product in slice_of(products):
        np.testing.assert_allclose(product(k), slope(gradient), rtol=1e-4, atol=1e-4)
    assert max(widths) <= 2 * size


def test_the_choices_inside_a_smooth_derivative_are_no_jumps():
    def area(p):
        return integrate.quad(lambda x: np.tanh(p * x), 0, 1)[0]

    slope = plait.grad(area)
    assert plait.grad(slope)(0.7) == pytest.approx((slope(0.7001) - slope(0.6999)) / 2e-4, rel=1e-6)


STEPS = interpolate.make_interp_spline(TIMES, TIMES, k=0)


def curvature(kink):
    return lambda p: plait.grad(lambda q: integrate.quad(lambda x: kink(q * x, 1.0), 0, 2)[0])(p[0])


def switched(y, t, onset):
    rates = np.zeros(1)
    if t > onset:
        rates[0] = 1.0
    return rates


def one_hot(x):
    weights = np.zeros(3)
    weights[int(x)] = 1.0
    return weights @ TIMES[:3]


def just_active(p):
    wall = {"type": "ineq", "fun": lambda x: 0.8 - x[0]}
    return optimize.minimize(lambda x: (x[0] - p[0]) ** 2, [0.0], constraints=wall).x[0]


def beyond(p):
    return integrate.solve_ivp(lambda t, y: -p * y, (0, 1), p, dense_output=True).sol(1.5)[0]


def unmodelled(p):
    curve = interpolate.UnivariateSpline(TIMES, np.sin(p[0] * TIMES), s=0.1)
    return plait.grad(lambda q: integrate.quad(lambda x: q * curve(x), 0, 1)[0])(p[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: integrate.quad(lambda x: STEPS(p[0] * x), 0, 1)[0], "may jump"),
        (lambda p: integrate.odeint(switched, [0.0], TIMES, args=(p[0],))[-1, 0], "may jump"),
        (curvature(np.maximum), "slope of the function"),
        (curvature(lambda *own: np.median(np.array([*own, 0.5]))), "slope of the function"),
        (lambda p: integrate.quad(lambda x: one_hot(p[0] * x), 0, 2)[0], "may jump"),
        (curvature(max), "slope of the function"),
        (lambda p: integrate.quad(lambda x: stats.poisson.cdf(p[0] * x, 2), 0, 3)[0], "may jump"),
        (lambda p: integrate.quad(lambda x: x / np.sqrt(p[0] ** 2 - x * x), 0, p[0])[0], "did not converge"),
        (
            lambda p: optimize.brentq(lambda x: 1e9 * x - 2 + 5 * (1e9 * x > p[0]), 0, 1e-9, xtol=1e-22),
            "a jump",
        ),
        (
            lambda p: integrate.quad(lambda x: plait.grad(lambda z: max(z, 1.0))(p[0] * x), 0, 2)[0],
            "slope of",
        ),
        (just_active, "only just active"),
        (beyond, "extrapolates"),
        (unmodelled, "no derivative rule"),
    ],
)
def test_what_has_no_derivative_says_so(function, message):
    with pytest.raises(plait.CompileError, match=message):
        plait.grad(function)(POINT)
