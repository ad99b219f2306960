"""The condition that holds at a minimum: a zero slope, or that of Karush, Kuhn and Tucker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.differentiation import grad
from plait.api.transforms.jacobians import jacobian
from plait.capture.core.trace import current
from plait.capture.python import trees
from plait.rules.common import call
from plait.rules.solvers import active_sets, implicit
from plait.rules.solvers.calling import as_array
from plait.rules.solvers.implicit import Report

Constraint = Callable[[Any], tuple[Any, Any]]
"""From a point to a vector that may not be negative, and to whether each of its elements must be zero."""


def _rows(constraints: Sequence[Constraint], x: Any) -> tuple[Any, Any]:
    parts = [(x[:0], x[:0] > 0), *(constraint(x) for constraint in constraints)]
    return np.concatenate([x for x, _ in parts]), np.concatenate([x for _, x in parts])


def _at_run_time(function: Any, *arguments: Any, sample: Any, shapes: Any) -> Any:
    def quietly(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*arguments)

    return current().language.call_library(
        quietly, stop_gradient(arguments), {}, name="active set", stand_in=lambda *_: sample(), shapes=shapes
    )


def minimum(
    solver: str,
    found: Any,
    start: Any,
    objective: Callable[[Any], Any],
    has_converged: Any,
    bounds: Any = None,
    constraints: Sequence[Constraint] = (),
) -> Any:
    """`found`, with derivatives. The functions take a flat vector."""
    slope, x = grad(lambda x: np.sum(objective(x))), as_array(stop_gradient(found), np.float64).reshape(-1)
    allowed_miss = implicit.usual_miss(x, start)
    if bounds is None and not constraints:
        return implicit.solution(solver, found, slope, Report(allowed_miss, has_converged))
    low, high = (as_array(side, np.float64) for side in bounds or (-np.inf, np.inf))
    values, is_equality = _rows(constraints, x)
    size, count = x.shape[0], values.shape[0]

    def unbalanced(x: Any, multipliers: Any) -> Any:
        if not constraints:
            return slope(x)
        return grad(lambda x: np.sum(objective(x)) - np.sum(multipliers * _rows(constraints, x)[0]))(x)

    normals = jacobian(lambda x: _rows(constraints, x)[0])(x) if constraints else call(np.zeros, (0, size))
    local = active_sets.Rows(values, normals, is_equality), x, low, high, slope(x)
    every = (values.extents[0] + x.extents[0],)
    scale = np.maximum(np.abs(x).max(), np.abs(as_array(start, np.float64)).max())
    estimate = _at_run_time(
        active_sets.first_multipliers, *local, scale, sample=lambda: np.ones(2), shapes=[every]
    )
    multipliers, is_active, is_lower, is_regular = _at_run_time(
        active_sets.settled,
        *local,
        estimate,
        jacobian(unbalanced)(x, estimate[:count]),
        sample=lambda: (np.ones(2), np.ones(2, bool), np.ones(2, bool), True),
        shapes=[every, every, x.extents, ()],
    )

    def condition(both: Any) -> Any:
        x, multipliers = both[:size], both[size:]
        own = np.where(is_active[count:], x - np.where(is_lower, low, high), unbalanced(x, multipliers))
        return np.concatenate([own, np.where(is_active[:count], _rows(constraints, x)[0], multipliers)])

    allowed_miss = np.concatenate([np.full_like(x, allowed_miss), np.full_like(values, np.inf)])
    both = np.concatenate([x, multipliers[:count]])
    both = implicit.solution(solver, both, condition, Report(allowed_miss, has_converged, is_regular))
    return trees.like(found, both[:size].reshape(np.shape(found)).value)
