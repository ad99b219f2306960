"""Integrals of a function, whose derivatives follow Leibniz's rule."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT, Closed
from plait.api.transforms.jacobians import jacobian
from plait.capture.core.registry import derivative
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import python_number
from plait.capture.rules.sites import varying_arguments
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling
from plait.rules.solvers.calling import Problem, as_array
from plait.rules.solvers.jumps import refuse_moving_jumps

_NAME = "scipy.integrate.quad"
_LOW, _HIGH = 4, 5  # positions among the arguments of `integral`
_DEFAULT_TOLERANCE = 1.49e-8


def integral(
    settings: Any, integrand: Closed, has_converged: Any, total: Any, low: Any, high: Any, *values: Any
) -> Any:
    """The vector `total`, as the integral of `integrand(x, *values)`."""
    return total.copy()


def _differentiable(
    settings: Any, integrand: Closed, has_converged: Any, total: Any, low: Any, high: Any
) -> Any:
    total = calling.detached(total, integrand)
    return call(
        integral, stop_gradient(settings), integrand, has_converged, total, low, high, *integrand.values
    )


def _integrated(settings: dict[str, Any], integrand: Closed, low: Any, high: Any) -> Any:
    def summing(objects: Any, values: Any, low: float, high: float, settings: dict[str, Any]) -> Any:
        total, _, report = integrate.quad_vec(
            integrand.for_python(objects, values), low, high, full_output=True, **settings
        )
        return total, bool(report.success)

    total, has_converged = current().language.call_library(
        summing,
        [integrand.objects, integrand.values, low, high, settings],
        {},
        name=_NAME,
        stand_in=lambda *_: (np.zeros(2), True),
        shapes=[integrand.results[0][0].shape, ()],
    )
    return _differentiable(settings, integrand, has_converged, total, low, high)


@derivative(of=integral, mode="forward")
def _leibniz(
    settings: Any, integrand: Closed, has_converged: Any, total: Any, low: Any, high: Any, *values: Any
) -> Linearised:
    directions, varying = calling.Directions(_HIGH + 1, values), varying_arguments()
    calling.require_convergence(has_converged, _NAME)
    if directions.moving:
        refuse_moving_jumps(integrand.block, integrand.inputs(directions.moving), _NAME)

        def slopes_at(x: Any) -> Any:
            return jacobian(lambda step: integrand(x, *directions.moved(step)))(directions.origin()).reshape(
                -1
            )

        slopes = _integrated(settings, Closed(slopes_at, [NUMPY_FLOAT], _NAME), low, high)
    ends = {
        k: sign * integrand(x, *values) for k, sign, x in ((_LOW, -1, low), (_HIGH, 1, high)) if k in varying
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


def _quad_with_verdict(**given: Any) -> tuple[float, float, bool]:
    total, error, _, *complaint = integrate.quad(**given, full_output=1)
    return total, error, not complaint


@implements(integrate.quad)
def _quad(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.quad, args, kwargs, "complex_func")
    function, given = problem.close([PYTHON_FLOAT]), problem.given
    simple = {"a": 0.0, "b": 1.0, "weight": None}
    if not current().differentiating or problem.has("weight") or given.pop("full_output", 0):
        return problem.solve(lambda x: x, **simple)
    total, error, has_converged = problem.solve(lambda x: x, run=_quad_with_verdict, **simple)
    settings = {name: given.get(name, _DEFAULT_TOLERANCE) for name in ("epsabs", "epsrel")}
    settings |= {"points": as_array(given["points"], np.float64)} if problem.has("points") else {}
    integrand = Closed(
        lambda x: as_array(function(x, *function.values), np.float64).reshape(1), [NUMPY_FLOAT], _NAME
    )
    low, high = (as_array(given[name], np.float64)[()] for name in "ab")
    found = _differentiable(settings, integrand, has_converged, as_array(total).reshape(1), low, high)
    return python_number(found[0].value), error
