"""The derivative of a point that makes some condition zero, by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import example_of
from plait.api.transforms.jacobians import jacobian
from plait.api.transforms.products import jvp
from plait.capture.core.registry import derivative
from plait.capture.python import trees
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling
from plait.rules.solvers.calling import as_array
from plait.rules.solvers.equations import Equation

_WORST_CONDITION = 1e13
_RELATIVE_MISS, _ABSOLUTE_MISS = 1e-2, 1e-4


class Report(NamedTuple):
    """What is known of a solution. It is checked only if a derivative is taken."""

    allowed_miss: Any
    """The longest Newton step that may be left."""
    has_converged: Any = True
    is_regular: Any = True
    """Whether the same constraints are active all around."""


def usual_miss(found: Any, start: Any) -> Any:
    """A small start shows that the problem's scale is small."""
    scale = np.abs(as_array(start, np.float64)).max()
    scale = np.where(scale > 0, np.minimum(scale, 1.0), 1.0)
    return _RELATIVE_MISS * np.abs(as_array(found)).max() + _ABSOLUTE_MISS * scale


def at_root(
    solver: str, condition: Equation, is_elementwise: bool, report: Report, x: Any, *values: Any
) -> Any:
    """The vector `x`, as the solution of `condition(x, *values) = 0`."""
    return x.copy()


def _is_well_conditioned(slopes: Any) -> Any:
    for axis in (0, 1):  # units are no fault
        slopes = slopes / np.sqrt(np.abs(slopes).max(axis, keepdims=True) + np.finfo(float).tiny)
    for axis in (1, 0):
        slopes = slopes / (np.abs(slopes).max(axis, keepdims=True) + np.finfo(float).tiny)
    return call(np.linalg.cond, np.nan_to_num(slopes)) < _WORST_CONDITION


@derivative(of=at_root, mode="forward")
def _implicit(
    solver: str, condition: Equation, is_elementwise: bool, report: Report, x: Any, *values: Any
) -> Linearised:
    directions = calling.varying_among(5, values)
    calling.require_convergence(report.has_converged, solver)
    cause = f"a constraint of `{solver}` is only just active, or is redundant, so there is no derivative"
    calling.require_solution(report.is_regular, cause, "move or remove that constraint")
    root = call(at_root, solver, condition, is_elementwise, report, x, *values)
    divided: Callable[[Any, Any], Any] = np.linalg.solve
    if is_elementwise:
        slopes = jvp(lambda point: condition(point, *values), (root,), (np.ones_like(root),))[1]
        is_isolated, divided = np.all(np.abs(slopes) > 0), lambda slopes, change: change / slopes
    else:
        slopes = jacobian(lambda point: condition(point, *values))(root)
        is_isolated = _is_well_conditioned(stop_gradient(slopes))
    cause = f"the solution of `{solver}` is not isolated, so it has no derivative"
    calling.require_solution(is_isolated, cause, "remove the freedom that is left")
    # A solver also stops at a jump or a kink. The condition does not hold there, so it gives no slope.
    miss = divided(stop_gradient(slopes), stop_gradient(condition(root, *values)))
    cause = f"`{solver}` stopped at a jump, a kink or far from the solution, where there is no derivative"
    fix = "make the function smooth, or the tolerance tighter"
    calling.require_solution(np.all(np.abs(miss) <= report.allowed_miss), cause, fix)

    def differential(*tangents: Any) -> Any:
        if not directions.moving:
            return None
        moved = lambda step: condition(root, *directions.moved(step))  # noqa: E731
        return -divided(slopes, jvp(moved, (directions.origin(),), (directions.flat(tangents),))[1])

    return root, differential


def solution(
    solver: str, found: Any, condition: Callable[[Any], Any], report: Report, is_elementwise: bool = False
) -> Any:
    """`found`, with derivatives. `condition` takes a flat vector."""
    start = as_array(stop_gradient(found), np.float64).reshape(-1)
    equation = Equation(lambda x: as_array(condition(x), np.float64).reshape(-1), [example_of(start)], solver)
    root = call(at_root, solver, equation, is_elementwise, stop_gradient(report), start, *equation.operands)
    return trees.like(found, root.reshape(np.shape(found)).value)
