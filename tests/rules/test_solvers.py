"""SciPy's solvers that take a function, against closed forms and differences of SciPy's own results."""

import numpy as np
import pytest
from oracle import check
from scipy import integrate, interpolate, optimize
from slopes import slice_of

import plait

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.linspace(0.0, 2.0, 7)
DATA = 2.0 * np.exp(-0.7 * TIMES) + 0.05 * np.cos(5 * TIMES)


def bracketed(p):
    return optimize.brentq(lambda x: x**3 + p[0] * x - p[1], 0.0, 5.0, xtol=1e-14)


def by_newton(p):
    return optimize.newton(lambda x, a, b: np.exp(a * x) - b - 1, 0.5, args=(p[0], p[1]), tol=1e-13)


def fixed(p):
    return np.sum(optimize.fixed_point(lambda x: np.cos(p * x) / 2, np.ones(2), xtol=1e-14) ** 2)


def system(p):
    def residuals(x):
        return [x[0] + 0.3 * np.sin(x[1]) - p[0], x[1] ** 3 + x[1] + p[1] * x[0]]

    return optimize.fsolve(residuals, [1.0, 0.0], xtol=1e-12) @ np.array([1.0, 2.0])


def rooted(p):
    return optimize.root(lambda x: x**3 + x - p, np.ones(2), tol=1e-12).x.prod()


def minimum(p):
    found = optimize.minimize(
        lambda x: np.sum(np.cosh(x - p)) + x[0] * x[1] / 4,
        np.zeros(2),
        jac=lambda x: np.sinh(x - p) + x[::-1] / 4,
        tol=1e-8,
    )
    return found.x[0] + found["fun"]


def bounded(p):
    def objective(x):
        return np.sum((x - p) ** 2) + x[0] * x[1] / 2, 2 * (x - p) + x[::-1] / 2

    found = optimize.minimize(objective, np.zeros(2), jac=True, bounds=[(None, None), (0.0, 0.5)], tol=1e-13)
    return np.sum(found.x**2)


def fitted(p):
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": "3-point"}
    found = optimize.least_squares(
        lambda c: c[0] * np.exp(-c[1] * TIMES) - p[0] * DATA - p[1], [1.0, 1.0], **tight
    )
    return found.x[1] + found.cost


def curve(p):
    best, _ = optimize.curve_fit(lambda t, a, b: a * t + b * t**2, TIMES, DATA ** p[0] + p[1])
    return best[0] * best[1]


def oscillator(p):
    def rates(t, y):
        return [y[1], -p[0] * np.sin(y[0]) - 0.1 * y[1] + np.cos(t)]

    return np.sum(integrate.solve_ivp(rates, (0.0, 2.0), [p[1], 0.0], t_eval=TIMES, **TIGHT).y[0] ** 2)


def until(p):
    return integrate.solve_ivp(lambda t, y: -t * y**2, (p[0], 2 * p[1]), [1.0], **TIGHT).y[0, -1]


def stiff(p):
    def rates(t, y, k):
        return np.array([-1e4 * (y[0] - np.cos(k * t)), y[0] - y[1]])

    return integrate.solve_ivp(rates, (0, 1), p, args=(p[0],), method="LSODA", **TIGHT).y[:, -1].sum()


def predators(p):
    def rates(y, t, a, b):
        return np.array([a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]])

    return np.sum(integrate.odeint(rates, [1.0, 0.5], TIMES * p[0], args=(p[0], p[1]), **TIGHT) ** 2)


def chain(p):
    def rates(t, y):
        listed = []
        for i in range(len(y)):
            listed.append(p[1] * y[i - 1] - y[i] ** 2)
        return listed

    start = integrate.solve_ivp(rates, (0, 1), np.linspace(0, p[0], 50), **TIGHT).y[:, -1]
    return integrate.solve_ivp(rates, (0, 1), start, **TIGHT).y[:, -1].sum()


def area(p):
    return integrate.quad(
        lambda x: np.exp(-p[0] * x**2) * np.maximum(x, p[1]), -p[0], 2 * p[1], epsabs=1e-12, epsrel=1e-12
    )[0]


def tail(p):
    return integrate.quad(lambda x: np.exp(-p[0] * x) * np.cos(p[1] * x), 0, np.inf, epsabs=1e-12)[0]


SOLVED = [bracketed, by_newton, fixed, system, rooted, minimum, bounded, fitted, curve]
SOLVED += [oscillator, until, stiff, predators, area, tail, chain]
POINT = np.array([0.8, 1.3])


def differences(function, point, step=1e-3):
    def central(h):
        return np.array([function(point + h * e) - function(point - h * e) for e in np.eye(len(point))]) / (
            2 * h
        )

    return (4 * central(step) - central(2 * step)) / 3


@pytest.mark.parametrize("function", SOLVED)
def test_the_value_is_the_solvers_and_the_gradient_its_slope(function):
    value, gradient = plait.value_and_grad(function)(POINT)
    np.testing.assert_allclose(value, function(POINT), rtol=1e-6)
    np.testing.assert_allclose(gradient, differences(function, POINT), rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("function", [bracketed, *slice_of([oscillator, minimum, tail])])
def test_second_derivatives_and_forward_mode(function):
    gradient = plait.grad(function)
    np.testing.assert_allclose(
        plait.hessian(function)(POINT), differences(gradient, POINT), rtol=1e-4, atol=1e-6
    )
    np.testing.assert_allclose(plait.jvp(function, (POINT,), (POINT,))[1], gradient(POINT) @ POINT, rtol=1e-7)


@pytest.mark.parametrize("function", slice_of(SOLVED))
def test_a_solver_compiles_whole(function):
    np.testing.assert_allclose(plait.jit(function, strict=True)(POINT), function(POINT), rtol=1e-6)


def test_solvers_under_vmap_and_in_loops():
    def marched(p, steps):
        x = p[0]
        for _ in range(steps):
            x = optimize.brentq(lambda y: y + 0.1 * p[1] * y**3 - x, -5.0, 5.0, xtol=1e-14)  # noqa: B023
        return x

    np.testing.assert_allclose(
        plait.grad(marched)(POINT, 40), differences(lambda p: marched(p, 40), POINT), rtol=1e-6
    )
    points = np.array([POINT, 2 * POINT, POINT / 2])
    expected = [differences(bracketed, p) for p in points]
    np.testing.assert_allclose(plait.vmap(plait.grad(bracketed))(points), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        lambda p: optimize.fsolve(lambda x: x**2 + p, np.ones(2)).sum(),
        lambda p: optimize.minimize(lambda x: np.sum((x - p) ** 4), np.zeros(2), options={"maxiter": 1}).x[0],
        lambda p: integrate.solve_ivp(lambda t, y: y**2, (0, 9), p).y[0, -1],
        lambda p: integrate.quad(lambda x: p[0] / x, 0, 1)[0],
    ],
)
def test_a_solve_that_failed_has_no_derivative(function):
    with pytest.raises(plait.CompileError, match="did not converge"):
        plait.grad(function)(POINT)


def test_a_solution_that_is_not_isolated_has_no_derivative():
    with pytest.raises(plait.CompileError, match="not isolated"):
        plait.grad(lambda p: optimize.minimize(lambda x: (x.sum() - p[0]) ** 2, np.zeros(2)).x[0])(POINT)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: integrate.quad(lambda x: 1.0 if x < p[0] else 0.0, 0, 2)[0],
        lambda p: integrate.quad(lambda x: np.floor(x * p[0]), 0, 2)[0],
        lambda p: integrate.solve_ivp(lambda t, y: np.where(t < p[0], y, -y), (0, 2), [1.0]).y[0, -1],
        lambda p: integrate.odeint(lambda y, t: 1 + (y > 1.5), p, TIMES)[-1, 0],
    ],
)
def test_a_jump_that_moves_is_refused(function):
    with pytest.raises(plait.CompileError, match="may jump"):
        plait.grad(function)(POINT)


def test_a_solver_that_stops_at_a_jump_or_a_kink_has_no_derivative():
    for function in (
        lambda p: optimize.brentq(lambda x: x - 2 + 5 * (x > p[0]), 0, 1),
        lambda p: optimize.minimize(lambda x: 9 * abs(x[0] - p[0]) + x[0] ** 2, [0.0], method="Powell").x[0],
    ):
        with pytest.raises(plait.CompileError, match="stopped at a jump"):
            plait.grad(function)(POINT)


def test_a_jump_that_stays_is_differentiated():
    gradient = plait.grad(
        lambda p: integrate.quad(lambda x: p[0] if x < 0.5 else p[1], 0, 2, points=[0.5])[0]
    )
    np.testing.assert_allclose(gradient(POINT), [0.5, 1.5])


@pytest.mark.parametrize(
    "function",
    [
        lambda p: optimize.minimize(lambda x: np.sum(np.cosh(x * p - 1)), np.zeros(2)).hess_inv[0, 0],
        lambda p: optimize.curve_fit(lambda t, a: a * t, TIMES, DATA * p[0])[1][0, 0],
        lambda p: optimize.brentq(np.poly1d([p[0], 0, -p[1]]), 0, 5),
    ],
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises(plait.CompileError):
        plait.grad(function)(POINT)


def test_a_write_to_an_array_of_the_result_arrives():
    def doubled(p):
        found = integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 1), [1.0])
        found.y[0, -1] *= 2
        return found.y[0, -1]

    check(doubled, POINT)


def test_a_callback_may_call_the_callers_spline_or_another_solver():
    forcing = interpolate.CubicSpline(TIMES, DATA)

    def forced(p):
        return integrate.solve_ivp(lambda t, y: forcing(t) - p[0] * y, (0, 1), [p[1]], **TIGHT).y[0, -1]

    def triangle(p):
        return integrate.quad(lambda y: integrate.quad(lambda x: np.sin(p[0] * x * y), 0, y)[0], 0, p[1])[0]

    for function in (forced, triangle):
        np.testing.assert_allclose(plait.grad(function)(POINT), differences(function, POINT), rtol=1e-5)


def test_the_solvers_errors_are_raised():
    check(bracketed, np.array([0.8, -1.0]), raises=ValueError)


def test_a_callback_with_an_effect_has_it():
    def counted(p):
        seen = []
        root = optimize.brentq(lambda x: seen.append(x) or x**2 - p[0], 0.0, 5.0)
        return root, len(seen) > 3

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(counted)(POINT) == counted(POINT)


def unpacked_args(p):
    return optimize.least_squares(lambda x, a, b=3.0: x - a * b, [1.0, 2.0], args=p).x


def none_as_args(p):
    return optimize.minimize(lambda x, w=2.0: np.sum((x - p) ** 2) + (w is None), [0, 0], args=None).fun


def complex_root(p):
    return optimize.newton(lambda x: x * x + p[0] * 1j, 1.0, fprime=lambda x: 2 * x)


def scalar_start(p):
    return optimize.root(lambda x: x**3 - p[0], 1.0, method="broyden1").x


def failing_after_a_write(p):
    p += 1
    path = integrate.solve_ivp(lambda t, y: y * y, (0, 2), p, t_eval=[1.5, 2.0])
    return path.success, path.y


def large_int(p):
    digits = int(p[0] * 20)
    return integrate.quad(lambda x: x / 10**digits, 0, 1)[0]


def result_as_a_dict(p):
    return dict(optimize.minimize(lambda x: np.sum((x - p) ** 2), [0, 0]))["x"]


@pytest.mark.parametrize(
    "function",
    [
        unpacked_args,
        none_as_args,
        complex_root,
        scalar_start,
        failing_after_a_write,
        large_int,
        result_as_a_dict,
    ],
)
def test_python_takes_over_what_the_compiled_call_cannot_do(function):
    check(function, np.array([1.5, 0.7]), rtol=1e-9, compiled=plait.jit(function))


@pytest.mark.filterwarnings("ignore:Method BFGS cannot handle bounds")
@pytest.mark.parametrize(("method", "slopes"), [("BFGS", [1, 1]), ("L-BFGS-B", [0, 1])])
def test_only_the_bounds_that_the_method_keeps_hold_the_solution(method, slopes):
    def nearest(p):
        bounds = optimize.Bounds(0, 1.49)
        return optimize.minimize(lambda x: np.sum((x - p) ** 2), [0, 0], method=method, bounds=bounds).x.sum()

    np.testing.assert_allclose(plait.grad(nearest)(np.array([1.5, 0.7])), slopes, atol=1e-9)
