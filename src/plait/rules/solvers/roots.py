"""Roots, fixed points, minima and fits. Each makes some condition zero, which gives its derivative."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT, Closed, example_of
from plait.api.transforms.differentiation import grad
from plait.api.transforms.enclosure import parameter_names
from plait.api.transforms.jacobians import jacobian
from plait.api.transforms.products import jvp
from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Opaque
from plait.capture.python import trees
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling
from plait.rules.solvers.calling import Problem, as_array, real_vector

_WORST_CONDITION = 1e13
_RELATIVE_MISS, _ABSOLUTE_MISS = 1e-2, 1e-4
_IGNORING_BOUNDS = ("bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_START = np.ones(2)


def at_root(solver: str, condition: Closed, has_converged: Any, x: Any, *values: Any) -> Any:
    """The vector `x`, as the solution of `condition(x, *values) = 0`."""
    return x.copy()


@derivative(of=at_root, mode="forward")
def _implicit(solver: str, condition: Closed, has_converged: Any, x: Any, *values: Any) -> Linearised:
    directions = calling.Directions(4, values)
    calling.require_convergence(has_converged, solver)
    root = call(at_root, solver, condition, has_converged, x, *values)
    slopes = jacobian(lambda point: condition(point, *values))(root)
    scaled = np.abs(stop_gradient(slopes))
    scales = np.sqrt(np.outer(scaled.max(1), scaled.max(0)) + np.finfo(float).tiny)
    is_isolated = call(np.linalg.cond, np.nan_to_num(stop_gradient(slopes) / scales)) < _WORST_CONDITION
    cause = f"the solution of `{solver}` is not isolated, so it has no derivative"
    calling.require_solution(is_isolated, cause, "remove the freedom that is left")
    # A solver also stops at a jump or a kink. The condition does not hold there, so it gives no slope.
    miss = np.linalg.solve(stop_gradient(slopes), stop_gradient(condition(root, *values)))
    is_near = np.abs(miss).max() <= _RELATIVE_MISS * np.abs(stop_gradient(root)).max() + _ABSOLUTE_MISS
    cause = f"`{solver}` stopped at a jump, a kink or far from the solution, where there is no derivative"
    calling.require_solution(is_near, cause, "make the function smooth, or the tolerance tighter")

    def differential(*tangents: Any) -> Any:
        if not directions.moving:
            return None
        moved = lambda step: condition(root, *directions.moved(step))  # noqa: E731
        return -np.linalg.solve(slopes, jvp(moved, (directions.origin(),), (directions.flat(tangents),))[1])

    return root, differential


def _solution(problem: Problem, raw: Any, condition: Callable[[Any], Any], has_converged: Any = True) -> Any:
    """`condition` takes a flat vector."""
    start = real_vector(stop_gradient(raw))
    closed = Closed(
        lambda x: as_array(condition(x), np.float64).reshape(-1), [example_of(start)], problem.name
    )
    found = call(
        at_root, problem.name, closed, has_converged, calling.detached(start, closed), *closed.values
    )
    return trees.like(raw, found.reshape(np.shape(raw)).value)


def _at(function: Closed) -> Callable[..., Any]:
    return lambda *own: function(*own, *function.values)


def _like_result(function: Closed, simple: Callable[..., Any]) -> Callable[..., Any]:
    return (
        (lambda *own: float(simple(*own)))
        if function.results[0][1] is float
        else lambda *own: np.float64(simple(*own))
    )


def _has_derivative(problem: Problem) -> bool:
    """With these options a solver does not raise when it fails."""
    is_quiet = problem.has("full_output") or problem.given.get("disp", True) is not True
    return bool(current().differentiating) and not is_quiet


def _bracketed(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = (problem := Problem(solver, args, kwargs)).close([PYTHON_FLOAT])
    raw = problem.solve(_like_result(function, lambda x: x**3 - 0.3), a=0.0, b=1.0)
    return _solution(problem, raw, lambda x: _at(function)(x[0])) if _has_derivative(problem) else raw


for _solver in (optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder):
    implements(_solver)(functools.partial(_bracketed, _solver))


@implements(optimize.newton)
def _newton(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.newton, args, kwargs)
    if not ops.is_scalar(problem.given["x0"]) or real_vector(problem.given["x0"]).ndim != 1:
        raise NotNative
    function = problem.close([NUMPY_FLOAT], "fprime", "fprime2")
    slopes = {name: lambda x: x for name in problem.callbacks if name != problem.first}
    raw = problem.solve(_like_result(function, lambda x: x * x / 2 - 0.3), x0=1.0, **slopes)
    return _solution(problem, raw, lambda x: _at(function)(x[0])) if _has_derivative(problem) else raw


@implements(optimize.fixed_point)
def _fixed_point(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.fixed_point, args, kwargs)
    start = real_vector(problem.given["x0"]).reshape(np.shape(as_array(problem.given["x0"])))
    function = problem.close([example_of(start)])
    raw = problem.solve(lambda x: np.cos(x) / 2, x0=np.ones((2,) * start.ndim))
    if not current().differentiating:
        return raw
    return _solution(
        problem, _shaped(raw, start), lambda x: _at(function)(x.reshape(start.shape)).reshape(-1) - x
    )


def _shaped(found: Any, start: Any) -> Any:
    return found if ops.is_scalar(found) else found.reshape(start.shape)


def _system(problem: Problem, slope: str, **options: Any) -> tuple[Any, Any, Closed]:
    """The start, the result and the function."""
    if problem.given.get(slope) is True:
        raise NotNative
    start = real_vector(problem.given["x0"])
    function = problem.close([example_of(start)], slope)
    slopes = {slope: lambda x: np.eye(2)} if slope in problem.callbacks else {}
    return start, problem.solve(lambda x: x - 3, x0=_START, **slopes, **options), function


def _fsolve_with_verdict(**given: Any) -> tuple[Any, bool]:
    x, _, status, message = optimize.fsolve(**given, full_output=True)
    if status != 1:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return x, status == 1


@implements(optimize.fsolve)
def _fsolve(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.fsolve, args, kwargs)
    if not _has_derivative(problem):
        return _system(problem, "fprime")[1]
    problem.given.pop("full_output", None)
    start, (raw, has_converged), function = _system(problem, "fprime", run=_fsolve_with_verdict)
    return _solution(problem, _shaped(raw, start), _at(function), has_converged)


@implements(optimize.root)
def _root(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.root, args, kwargs)
    if as_array(problem.given["x0"]).ndim > 1:
        raise NotNative
    start, raw, function = _system(problem, "jac")
    if not current().differentiating or problem.given.get("method") == "lm":  # which may find no root
        return raw
    x = _solution(
        problem, _shaped(call(getattr, raw, "x"), start), _at(function), call(getattr, raw, "success")
    )
    return calling.overlaid(raw, x=x)


def _stationary(objective: Callable[[Any], Any], bounds: Any) -> Callable[[Any], Any]:
    """Where a bound holds a coordinate, the condition is that it lies on that bound."""
    slope = grad(lambda x: np.sum(objective(x)))
    if bounds is None:
        return slope
    low, high = (as_array(x, np.float64) for x in bounds)

    def condition(x: Any) -> Any:
        own = slope(x)
        below, above = x - own < low, x - own > high
        return np.where(below | above, x - np.where(below, low, np.where(above, high, 0.0)), own)

    return condition


def _limits(pairs: Any, method: Any) -> Any:
    if isinstance(method, str) and method.lower() in _IGNORING_BOUNDS:
        return None
    if isinstance(pairs, Opaque):
        return call(getattr, pairs, "lb"), call(getattr, pairs, "ub")
    if isinstance(pairs, list | tuple):
        pairs = [[-np.inf if low is None else low, np.inf if high is None else high] for low, high in pairs]
    return None if pairs is None else tuple(as_array(pairs, np.float64).T[k] for k in range(2))


@implements(optimize.minimize)
def _minimize(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.minimize, args, kwargs)
    given = problem.given
    if given.get("constraints", ()) not in ((), []) or "cs" in (given.get("jac"), given.get("hess")):
        raise NotNative
    if problem.has("hessp") and problem.extra:
        raise NotNative
    start, has_slope = real_vector(given["x0"]), given.get("jac") is True
    finish = (lambda pair: (pair[0], as_array(pair[1]))) if has_slope else None
    function = problem.close([example_of(start)], "jac", "hess", finish=finish)
    square = _like_result(function, lambda x: x @ x)
    simple = {"jac": lambda x: 2 * x, "hess": lambda x: 2 * np.eye(2)}
    replaced = {name: simple[name] for name in problem.callbacks if name != problem.first}
    replaced |= {"bounds": [(-2, 2)] * 2} if problem.has("bounds") else {}  # type: ignore[dict-item]
    raw = problem.solve((lambda x: (square(x), 2 * x)) if has_slope else square, x0=_START, **replaced)
    if not current().differentiating:
        return raw
    objective = (lambda x: _at(function)(x)[0]) if has_slope else _at(function)
    condition = _stationary(objective, _limits(given.get("bounds"), given.get("method")))
    x = _solution(problem, _shaped(call(getattr, raw, "x"), start), condition, call(getattr, raw, "success"))
    return calling.overlaid(
        raw, x=x, fun=calling.with_slope_of(call(getattr, raw, "fun"), np.sum(objective(x)))
    )


def _fit_options(problem: Problem) -> dict[str, Any]:
    if problem.given.get("jac") == "cs" or not isinstance(problem.given.get("bounds", ()), tuple | list):
        raise NotNative
    return {"bounds": (-9.0, 9.0)} if problem.has("bounds") else {}


@implements(optimize.least_squares)
def _least_squares(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.least_squares, args, kwargs, "kwargs")
    start, raw, function = _system(problem, "jac", **_fit_options(problem))
    if not current().differentiating or problem.given.get("loss", "linear") != "linear":
        return raw

    def cost(x: Any) -> Any:
        return np.sum(as_array(_at(function)(x)) ** 2) / 2

    found, condition = _shaped(call(getattr, raw, "x"), start), _stationary(cost, problem.given.get("bounds"))
    x = _solution(problem, found, condition, call(getattr, raw, "success"))
    residuals = calling.with_slope_of(call(getattr, raw, "fun"), as_array(_at(function)(x)).reshape(-1))
    return calling.overlaid(
        raw, x=x, fun=residuals, cost=calling.with_slope_of(call(getattr, raw, "cost"), cost(x))
    )


def _fit_of(count: int) -> Callable[..., Any]:
    """`curve_fit` counts the parameters of its function."""
    signature = inspect.Signature(
        [inspect.Parameter(f"p{k}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for k in range(count + 1)]
    )

    def fit(f: Any, **given: Any) -> Any:
        (model := functools.partial(f)).__signature__ = signature  # type: ignore[attr-defined]
        return optimize.curve_fit(model, **given)

    return fit


@implements(optimize.curve_fit)
def _curve_fit(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.curve_fit, args, kwargs, "nan_policy")
    given = problem.given
    count = (
        ops.static_int(real_vector(given["p0"]).size)
        if problem.has("p0")
        else len(parameter_names(given["f"])) - 1
    )
    if count < 1 or problem.extra or callable(given.get("jac")):
        raise NotNative
    if not isinstance(given["xdata"], Array | list | tuple):  # the model gets anything else as it is
        raise NotNative
    given["xdata"], given["ydata"] = points, data = (
        as_array(given["xdata"], np.float64),
        as_array(given["ydata"], np.float64),
    )
    function = problem.close([example_of(points), *[NUMPY_FLOAT] * count])
    simple = np.linspace(0, 1, count + 2)
    replaced = {"xdata": simple, "ydata": np.cos(simple), "run": _fit_of(count), **_fit_options(problem)}
    raw = problem.solve(lambda x, *p: np.polynomial.chebyshev.chebval(x, p), **replaced)
    sigma = as_array(given["sigma"] if problem.has("sigma") else 1.0, np.float64)
    if not current().differentiating or sigma.ndim > 1 or given.get("loss", "linear") != "linear":
        return raw

    def cost(p: Any) -> Any:
        return np.sum(((_at(function)(points, *(p[k] for k in range(count))) - data) / sigma) ** 2) / 2

    return _solution(problem, raw[0].reshape(count), _stationary(cost, given.get("bounds"))), *raw[1:]
