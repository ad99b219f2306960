"""Integrals of a function, whose derivatives follow Leibniz's rule."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT
from plait.api.transforms.jacobians import jacobian
from plait.capture.core.objects import Partial
from plait.capture.core.registry import derivative
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import integer
from plait.capture.python import trees
from plait.capture.rules.sites import varying_arguments
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling
from plait.rules.solvers.calling import Problem, as_array, like_result
from plait.rules.solvers.equations import Equation

_NAME = "scipy.integrate.quad"
_LOW, _HIGH = 4, 5  # positions among the arguments of `integral`
_DEFAULT_TOLERANCE = 1.49e-8
_MOST_PARTS = 1000


def integral(
    settings: Any, integrand: Equation, has_converged: Any, total: Any, low: Any, high: Any, *values: Any
) -> Any:
    """The vector `total`, as the integral of `integrand(x, *values)`."""
    return total.copy()


def _differentiable(
    settings: Any, integrand: Equation, has_converged: Any, total: Any, low: Any, high: Any
) -> Any:
    constants = stop_gradient(settings), integrand, has_converged, stop_gradient(total)
    return call(integral, *constants, low, high, *integrand.operands)


def _summed(integrand: Any, low: float, high: float, settings: dict[str, Any]) -> tuple[Any, bool]:
    """At run time. Only `quad`, on one element at a time, copes with a singularity at an end."""
    inside = [x for x in np.unique(settings["points"]) if min(low, high) < x < max(low, high)]
    settings = settings | {"points": inside or None, "limit": _MOST_PARTS + len(inside)}
    with np.errstate(all="ignore"):
        total, _, report = integrate.quad_vec(integrand, low, high, full_output=True, **settings)
    if report.success and np.isfinite(total).all():
        return total, True
    settings |= {} if np.isfinite(high - low) else {"points": None}
    known, results = functools.cache(integrand), []
    for k in range(len(total)):
        results.append(integrate.quad(lambda x, k: known(x)[k], low, high, (k,), 1, **settings))
    total = np.array([x[0] for x in results])
    return total, all(len(x) == 3 for x in results) and bool(np.isfinite(total).all())


def _integrated(settings: dict[str, Any], integrand: Equation, low: Any, high: Any) -> Any:
    def summing(objects: Any, values: Any, *given: Any) -> Any:
        return _summed(integrand.closed.for_python(objects, values), *given)

    total, has_converged = current().language.call_library(
        summing,
        [integrand.closed.objects, integrand.closed.values, low, high, settings],
        {},
        name=_NAME,
        stand_in=lambda *_: (np.zeros(2), True),
        shapes=[integrand.closed.results[0][0].shape, ()],
    )
    cause = f"`{_NAME}` did not converge on the derivative of its function"
    calling.require_solution(has_converged, cause, "change the variable so that no singularity moves")
    return _differentiable(settings, integrand, True, total, low, high)


def _at_end(integrand: Equation, end: Any, values: Any) -> Any:
    """An infinite end does not move."""
    value = np.where(np.isinf(end), 0.0, integrand(end, *values))
    cause = f"the function that `{_NAME}` is given is not finite at an end that moves"
    calling.require_solution(np.all(np.isfinite(value)), cause, "change the variable so that the ends stay")
    return value


@derivative(of=integral, mode="forward")
def _leibniz(
    settings: Any, integrand: Equation, has_converged: Any, total: Any, low: Any, high: Any, *values: Any
) -> Linearised:
    directions, varying = calling.varying_among(_HIGH + 1, values), varying_arguments()
    calling.require_convergence(has_converged, _NAME)
    if directions.moving:
        is_smooth = integrand.refuse_jumps(directions.moving)

        def slopes_at(x: Any) -> Any:
            return jacobian(lambda step: integrand(x, *directions.moved(step)))(directions.origin()).reshape(
                -1
            )

        slopes = _integrated(settings, Equation(slopes_at, [NUMPY_FLOAT], _NAME, is_smooth), low, high)
    ends = {
        k: _at_end(integrand, x, values) * sign
        for k, sign, x in ((_LOW, -1, low), (_HIGH, 1, high))
        if k in varying
    }

    def differential(*tangents: Any) -> Any:
        of_ends = tangents[len(tangents) - 2 - sum(x.dtype.kind in "fc" for x in values) :]
        change = sum(
            (end * of_ends[k - _LOW] for k, end in ends.items()), 0.0 * of_ends[0] + np.zeros_like(total)
        )
        if directions.moving:
            change = change + (
                slopes.reshape(total.shape[0], directions.count) * directions.flat(tangents)
            ).sum(1)
        return change

    return call(integral, settings, integrand, has_converged, total, low, high, *values), differential


def _settings(problem: Problem, **defaults: float) -> dict[str, Any]:
    given = problem.given
    settings = {x: given.get(x, defaults.get(x, _DEFAULT_TOLERANCE)) for x in ("epsabs", "epsrel")}
    return settings


def _with_slopes(problem: Problem, settings: Any, function: Any, total: Any, has_converged: Any) -> Any:
    integrand = Equation(lambda x: as_array(function(x), np.float64).reshape(-1), [NUMPY_FLOAT], problem.name)
    low, high = (as_array(problem.given[name], np.float64)[()] for name in "ab")
    points = as_array(problem.given["points"] if problem.has("points") else [], np.float64)
    settings = settings | {"points": np.concatenate([points.reshape(-1), integrand.knots()])}
    flat = as_array(total).reshape(*map(integer, integrand.closed.results[0][0].shape))
    found = _differentiable(settings, integrand, has_converged, flat, low, high)
    return trees.like(total, found.reshape(np.shape(total)).value)


def _quad_with_verdict(**given: Any) -> tuple[float, float, bool]:
    total, error, _, *complaint = integrate.quad(**given, full_output=1)
    if complaint:
        warnings.warn(complaint[0], integrate.IntegrationWarning, stacklevel=1)
    return total, error, not complaint


@implements(integrate.quad)
def _quad(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.quad, args, kwargs, "complex_func")
    function, given = problem.close([PYTHON_FLOAT]), problem.given
    simple = {"a": 0.0, "b": 1.0, "weight": None}
    if not current().differentiating or problem.has("weight") or given.get("full_output", 0):
        return problem.solve(lambda x: x, **simple)
    given.pop("full_output", None)
    total, error, has_converged = problem.solve(lambda x: x, run=_quad_with_verdict, **simple)
    return _with_slopes(problem, _settings(problem), function.at, total, has_converged), error


def _quad_vec_with_verdict(**given: Any) -> tuple[Any, Any, bool]:
    total, error, report = integrate.quad_vec(**given, full_output=True)
    return total, error, report.status in (0, 2)  # 2: as good as rounding allows


@implements(integrate.quad_vec)
def _quad_vec(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.quad_vec, args, kwargs, "full_output")
    problem.given.pop("full_output", None)
    function = problem.close([PYTHON_FLOAT])
    ((result, kind),) = function.results
    if result.dtype != np.float64:
        problem.decline(f"a function that returns {result.dtype}")
    simple = (
        (lambda x: np.full((2,) * len(result.shape), x)) if kind is np.ndarray else like_result(function, abs)
    )
    total, error, has_converged = problem.solve(simple, run=_quad_vec_with_verdict, a=0.0, b=1.0)
    if current().differentiating:
        settings = _settings(problem, epsabs=1e-200, epsrel=1e-8)
        total = _with_slopes(problem, settings, function.at, total, has_converged)
    return total, error


def _nested(solver: Any, limits: list[tuple[str, str]], /, *args: Any, **kwargs: Any) -> Any:
    """`limits` names those of the inner variables, each a number or a function of the outer ones."""
    problem = Problem(solver, args, kwargs)
    function, given = problem.close([PYTHON_FLOAT] * (len(limits) + 1)), problem.given
    for depth, names in enumerate(limits):
        for name in (x for x in names if callable(given[x])):
            problem.add(name, given.pop(name), [PYTHON_FLOAT] * (depth + 1), ())
    simple = {name: float(k) for names in (("a", "b"), *limits) for k, name in enumerate(names)}
    total, error = problem.solve(lambda *_: 1.0, **simple)
    if not current().differentiating:
        return total, error
    settings = _settings(problem)

    def inner(*outer: Any) -> Any:
        if len(outer) > len(limits):
            return function.at(*outer[::-1])
        ends = [
            problem.callbacks[x].at(*outer) if x in problem.callbacks else given[x]
            for x in limits[len(outer) - 1]
        ]
        return _quad(Partial(inner, outer), *ends, **settings)[0]

    # These solvers only warn when they fail.
    has_converged = error <= 100 * np.maximum(settings["epsabs"], settings["epsrel"] * np.abs(total))
    return _with_slopes(problem, settings, inner, total, has_converged), error


implements(integrate.dblquad)(functools.partial(_nested, integrate.dblquad, [("gfun", "hfun")]))
implements(integrate.tplquad)(
    functools.partial(_nested, integrate.tplquad, [("gfun", "hfun"), ("qfun", "rfun")])
)
