"""Minima and fits."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from plait.api.transforms.closures import NUMPY_FLOAT, example_of
from plait.api.transforms.enclosure import parameter_names
from plait.capture.core import operands as ops
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Opaque
from plait.rules.common import call
from plait.rules.solvers import calling, constraints
from plait.rules.solvers.calling import Problem, as_array, like_result
from plait.rules.solvers.optimality import minimum
from plait.rules.solvers.roots import system

_IGNORING_BOUNDS = ("bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_IGNORING_CONSTRAINTS = (*_IGNORING_BOUNDS, "nelder-mead", "powell", "l-bfgs-b", "tnc")


def _limits(pairs: Any) -> Any:
    if isinstance(pairs, Opaque):
        return call(getattr, pairs, "lb"), call(getattr, pairs, "ub")
    if isinstance(pairs, list | tuple):
        pairs = [[-np.inf if low is None else low, np.inf if high is None else high] for low, high in pairs]
    return None if pairs is None else tuple(as_array(pairs, np.float64).T[k] for k in range(2))


def _method_of(problem: Problem) -> str:
    if not isinstance(method := problem.given.get("method") or "", str):
        problem.decline("a `method` of its own")
    return method.lower()


def _with_value(raw: Any, x: Any, value: Any) -> Any:
    return calling.overlaid(raw, x=x, fun=calling.with_slope_of(calling.number(raw, "fun"), np.sum(value)))


@implements(optimize.minimize)
def _minimize(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.minimize, args, kwargs)
    given, method = problem.given, _method_of(problem)
    if "cs" in (given.get("jac"), given.get("hess")):
        problem.decline("complex steps")
    if problem.has("hessp") and problem.extra:
        problem.decline("both `hessp` and `args`")
    start, has_slope = problem.real_vector(given["x0"]), given.get("jac") is True
    finish = (lambda pair: (pair[0], as_array(pair[1]))) if has_slope else None
    function = problem.close([example_of(start)], "jac", "hess", finish=finish)
    square = like_result(function, lambda x: x @ x)
    simple: dict[str, Any] = {"jac": lambda x: 2 * x, "hess": lambda x: 2 * np.eye(2)}
    replaced = {name: simple[name] for name in problem.callbacks if name != problem.first}
    replaced |= {"bounds": [(-2, 2)] * 2} if problem.has("bounds") else {}
    kept, more = constraints.take(problem, start)
    raw = problem.solve(
        (lambda x: (square(x), 2 * x)) if has_slope else square, x0=np.ones(2), **replaced, **more
    )
    if not current().differentiating:
        return raw
    objective = (lambda x: function.at(x)[0]) if has_slope else function.at
    bounds = None if method in _IGNORING_BOUNDS else _limits(given.get("bounds"))
    found, has_converged = call(getattr, raw, "x").reshape(start.shape), call(getattr, raw, "success")
    kept = [] if method in _IGNORING_CONSTRAINTS else kept
    x = minimum(problem.name, found, start, objective, has_converged, bounds, kept)
    return _with_value(raw, x, objective(x))


@implements(optimize.minimize_scalar)
def _minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.minimize_scalar, args, kwargs)
    _method_of(problem)
    function = problem.close([NUMPY_FLOAT])
    if function.results[0][0].shape:
        problem.decline("a function that returns an array")
    limits = {"bounds": (-2.0, 2.0)} if problem.has("bounds") else {}
    raw = problem.solve(like_result(function, lambda x: (x - 0.3) ** 2), **limits)
    if not current().differentiating:
        return raw
    bounds = tuple(problem.given["bounds"][k] for k in range(2)) if limits else None
    start = bounds or (problem.given["bracket"] if problem.has("bracket") else 1.0)
    found, has_converged = calling.number(raw, "x"), call(getattr, raw, "success")
    x = minimum(problem.name, found, start, lambda x: function.at(x[0]), has_converged, bounds)
    return _with_value(raw, x, function.at(x))


def _fit_options(problem: Problem) -> dict[str, Any]:
    if problem.given.get("jac") == "cs":
        problem.decline("complex steps")
    return {"bounds": (-9.0, 9.0)} if problem.has("bounds") else {}


def _fit_bounds(problem: Problem) -> Any:
    bounds = problem.given.get("bounds")
    if bounds is None or isinstance(bounds, Opaque):
        return _limits(bounds)
    return bounds[0], bounds[1]


@implements(optimize.least_squares)
def _least_squares(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.least_squares, args, kwargs, "kwargs")
    start, raw, function = system(problem, "jac", **_fit_options(problem))
    if not current().differentiating or problem.given.get("loss", "linear") != "linear":
        return raw

    def cost(x: Any) -> Any:
        return np.sum(as_array(function.at(x)) ** 2) / 2

    found, has_converged = call(getattr, raw, "x").reshape(start.shape), call(getattr, raw, "success")
    x = minimum(problem.name, found, start, cost, has_converged, _fit_bounds(problem))
    residuals = calling.with_slope_of(call(getattr, raw, "fun"), as_array(function.at(x)).reshape(-1))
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
    start = problem.real_vector(given["p0"]) if problem.has("p0") else None
    count = len(parameter_names(given["f"])) - 1 if start is None else ops.static_int(start.size)
    if count < 1 or problem.extra or callable(given.get("jac")):
        problem.decline("`args`, a function as `jac`, or a model without named parameters")
    if not isinstance(given["xdata"], Array | list | tuple):  # the model gets anything else as it is
        problem.decline("`xdata` that is not an array")
    given["xdata"], given["ydata"] = points, data = (
        as_array(given["xdata"], np.float64),
        as_array(given["ydata"], np.float64),
    )
    function = problem.close([example_of(points), *[NUMPY_FLOAT] * count])
    simple = np.linspace(0, 1, count + 2)
    replaced = {"xdata": simple, "ydata": np.cos(simple), "run": _fit_of(count), **_fit_options(problem)}
    raw = problem.solve(lambda x, *p: np.polynomial.chebyshev.chebval(x, p), **replaced)
    if not current().differentiating or given.get("loss", "linear") != "linear":
        return raw[0].reshape(count), raw[1].reshape(count, count), *raw[2:]
    sigma = as_array(given["sigma"] if problem.has("sigma") else 1.0, np.float64)

    def cost(p: Any) -> Any:
        misfit = function.at(points, *(p[k] for k in range(count))) - data
        if sigma.ndim == 2:  # a covariance, of which SciPy reads the lower triangle
            return np.sum(misfit * np.linalg.solve(np.tril(sigma) + np.tril(sigma, -1).T, misfit)) / 2
        return np.sum((misfit / sigma) ** 2) / 2

    found = raw[0].reshape(count)
    return minimum(
        problem.name, found, 1.0 if start is None else start, cost, True, _fit_bounds(problem)
    ), *raw[1:]
