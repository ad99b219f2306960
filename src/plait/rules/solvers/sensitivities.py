"""The derivatives of the solution of a differential equation. Each solves another, by the same method.

A small problem takes all its sensitivities in one solve. A large one takes a solve for each tangent, and an
adjoint for each cotangent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, Closed, example_of
from plait.api.transforms.differentiation import grad
from plait.api.transforms.jacobians import jacobian, pullback_count
from plait.api.transforms.products import jvp
from plait.api.transforms.vectorisation import vmap
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.ir import sizes
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling, stepping
from plait.rules.solvers.calling import Directions, as_array
from plait.rules.solvers.equations import Equation

_START, _TIMES, _STATE, _VALUES = range(4)
"""Positions among what is `given`: the first time, the times wanted, the first state and `rates.operands`."""


class Method(NamedTuple):
    name: str
    run: Callable[..., tuple[Any, bool]]
    as_solve_ivp: Callable[[stepping.Settings], stepping.Settings]
    is_explicit: bool
    driver: Any = None
    """If there is one, `run` is given it in place of the function, compiled around that."""
    is_large: bool = False


class Flow(NamedTuple):
    method: Method
    settings: stepping.Settings
    rates: Equation
    knots: Any
    is_smooth: bool = False


def along(flow: Flow, has_ended: Any, rows: Any, *given: Any) -> Any:
    """`rows`, as the solution at some times."""
    return rows.copy()


def differentiable(flow: Flow, has_ended: Any, rows: Any, start: Any, times: Any, state: Any) -> Any:
    constants = stop_gradient(flow), has_ended, stop_gradient(rows)
    return call(along, *constants, start, times, state, *flow.rates.operands)


def _solved(flow: Flow, rates: Callable[[Any, Any], Any], start: Any, times: Any, state: Any) -> Any:
    """Another system, by the same method."""
    equation = Equation(
        rates, [NUMPY_FLOAT, example_of(state)], flow.method.name, flow.is_smooth, flow.method.driver
    )
    method, closed = flow.method, equation.closed

    def solving(objects: Any, values: Any, *given: Any) -> Any:
        return method.run(closed.for_python(objects, values), *given)

    rows, has_ended = current().language.call_library(
        solving,
        [closed.objects, closed.values, state, start, times, flow.settings],
        {},
        name=method.name,
        stand_in=lambda *_: (np.zeros((2, 2)), True),
        shapes=[(times.extents[0], state.extents[0]), ()],
    )
    _require_slopes(has_ended, method)
    return differentiable(flow._replace(rates=equation), True, rows, start, times, state)


def _require_slopes(has_ended: Any, method: Method) -> None:
    cause = f"`{method.name}` did not converge on the equations of the derivative"
    calling.require_solution(has_ended, cause, "see that the function has finite slopes along the solution")


def _without_times(directions: Directions) -> Directions:
    return Directions(directions.values, [k for k in directions.moving if k != _TIMES])


def _checked(flow: Flow, has_ended: Any, directions: Directions) -> Flow:
    calling.require_convergence(has_ended, flow.method.name)
    if not _without_times(directions).moving:
        return flow
    moving = [k - _VALUES for k in directions.moving if k >= _VALUES]
    return flow._replace(is_smooth=flow.rates.refuse_jumps(moving, with_state=True))


def _exceeds(size: sizes.Size, limit: sizes.Size) -> bool:
    """This becomes a guard, so that the sizes alone decide the bits."""
    excess = size - limit
    return excess > 0 if isinstance(excess, int) else bool(surroundings().is_positive(excess))


def _known_size(value: Any) -> sizes.Size:
    """One that only the run will show counts as 1."""
    known = surroundings().values.keys()
    return sizes.product(n for n in ops.extents_of(value) if sizes.symbols(n) <= known)


def _is_large(flow: Flow, directions: Directions) -> bool:
    """An implicit method factorises a matrix as wide as the system. An adjoint costs several solves."""
    if not (moving := _without_times(directions).moving):
        return False
    count = sizes.total(_known_size(directions.values[k]) for k in moving)
    equations = _known_size(directions.values[_STATE]) * count
    if flow.method.is_large or _exceeds(equations, 10**7 if flow.method.is_explicit else 5000):
        return True
    least_equations, least_count = (5000, 100) if flow.method.is_explicit else (1000, 10)
    return _exceeds(equations, least_equations) and _exceeds(count, least_count * pullback_count())


def _rates_along(flow: Flow, given: Sequence[Any], rows: Any) -> Any:
    return vmap(lambda t, y: flow.rates(t, y, *given[_VALUES:]))(given[_TIMES], rows)


def _first_state(flow: Flow, directions: Directions, step: Any) -> Any:
    """At the first time as it was."""
    (start, _, state, *values), moved = directions.values, directions.moved(step)
    if _START not in directions.moving:
        return moved[_STATE]
    return moved[_STATE] - flow.rates(start, state, *values) * (moved[_START] - start)


def _all_slopes(flow: Flow, directions: Directions) -> Any:
    (start, times, state, *values), count = directions.values, directions.count
    size, origin = state.shape[0], directions.origin()

    def rates(t: Any, both: Any) -> Any:
        y, slopes = both[:size], both[size:].reshape(size, count)
        moved = jacobian(
            lambda step: flow.rates(t, y + (slopes * step).sum(1), *directions.moved(step)[_VALUES:])
        )
        return np.concatenate([flow.rates(t, y, *values), moved(directions.origin()).reshape(-1)])

    first = jacobian(lambda step: _first_state(flow, directions, step))(origin)
    both = _solved(flow, rates, start, times, np.concatenate([state, first.reshape(-1)]))
    return both[:, size:].reshape(times.shape[0], size, count)


def _one_slope(flow: Flow, directions: Directions, tangent: Any) -> Any:
    start, times, state, *_ = directions.values
    size = state.shape[0]

    def rates(t: Any, both: Any) -> Any:
        def moved(y: Any, step: Any) -> Any:
            return flow.rates(t, y, *directions.moved(step)[_VALUES:])

        return np.concatenate(jvp(moved, (both[:size], directions.origin()), (both[size:], tangent)))

    first = jvp(lambda step: _first_state(flow, directions, step), (directions.origin(),), (tangent,))[1]
    method = flow.method._replace(is_large=True)
    if method.driver:  # which would not repay its compile time
        method = method._replace(run=stepping.by_solve_ivp, driver=None)
    large = flow._replace(method=method)
    both = _solved(large, rates, start, times, np.concatenate([state, first]))
    if _TIMES not in directions.moving:
        return both[:, size:]
    delays = directions.parts(tangent)[_TIMES]
    return both[:, size:] + _rates_along(flow, directions.values, both[:, :size]) * delays[:, None]


@derivative(of=along, mode="forward")
def _sensitivities(flow: Flow, has_ended: Any, rows: Any, *given: Any) -> Linearised:
    flow = _checked(flow, has_ended, directions := calling.varying_among(3, given))
    solution, own = call(along, flow, has_ended, rows, *given), _without_times(directions)
    if _is_large(flow, directions):
        return solution, lambda *tangents: _one_slope(flow, directions, directions.flat(tangents))
    slopes = _all_slopes(flow, own) if own.moving else None

    def differential(*tangents: Any) -> Any:
        delays = directions.tangents(tangents)[_TIMES][:, None]
        change = 0.0 * delays if slopes is None else (slopes * own.flat(tangents)).sum(2)
        if _TIMES in directions.moving:
            change = change + _rates_along(flow, given, solution) * delays
        return np.broadcast_to(change, solution.shape)

    return solution, differential


def pulled(flow: Flow, moving: tuple[int, ...], rows: Any, gradient: Any, cotangent: Any, *given: Any) -> Any:
    """`gradient`, as that of `sum(cotangent * along(...))` by those of `given` that are `moving`."""
    return gradient.copy()


def _pullbacks(flow: Flow, parameters: Directions, state: Any) -> list[Closed]:
    def weighted(t: Any, adjoint: Any, y: Any, values: Sequence[Any]) -> Any:
        return np.sum(adjoint * flow.rates(t, y, *values))

    def to_state(t: Any, y: Any, adjoint: Any) -> Any:
        return grad(lambda y: weighted(t, adjoint, y, parameters.values))(y)

    def to_parameters(t: Any, y: Any, adjoint: Any) -> Any:
        return grad(lambda step: weighted(t, adjoint, y, parameters.moved(step)))(parameters.origin())

    own, name = [NUMPY_FLOAT, example_of(state), example_of(state)], flow.method.name
    return [
        Closed(lambda t, y: flow.rates(t, y, *parameters.values), own[:2], name),
        Closed(to_state, own, name),
        Closed(to_parameters if parameters.moving else lambda t, y, adjoint: y[:0], own, name),
    ]


def _gradient(flow: Flow, directions: Directions, rows: Any, cotangent: Any) -> Any:
    (start, times, state, *values), method = directions.values, flow.method
    parameters = Directions(values, [k - _VALUES for k in directions.moving if k >= _VALUES])
    closures = _pullbacks(flow, parameters, state)

    def solving(surroundings: Any, settings: Any, *given: Any) -> Any:
        functions: Any = tuple(f.for_python(*own) for f, own in zip(closures, surroundings))
        return stepping.backwards(functions, method.as_solve_ivp(settings), *given)

    surroundings = [(f.objects, f.values) for f in closures]
    of_state, of_values, has_ended = current().language.call_library(
        solving,
        [surroundings, flow.settings, state, start, times, cotangent, parameters.count, flow.knots],
        {},
        name=method.name,
        stand_in=lambda *_: (np.zeros(2), np.zeros(2), True),
        shapes=[state.extents, (ops.to_size(parameters.count),), ()],
    )
    _require_slopes(has_ended, method)
    parts = {
        _START: lambda: as_array(-np.sum(of_state * flow.rates(start, state, *values))).reshape(1),
        _TIMES: lambda: (cotangent * _rates_along(flow, directions.values, rows)).sum(1),
        _STATE: lambda: of_state,
    }
    gradient = np.concatenate([*(parts[k]() for k in directions.moving if k in parts), of_values])
    constants = flow, tuple(directions.moving), stop_gradient(rows), stop_gradient(gradient)
    return call(pulled, *constants, cotangent, *directions.values)


@derivative(of=along, mode="reverse")
def _adjoint(flow: Flow, has_ended: Any, rows: Any, *given: Any) -> Any:
    if not _is_large(flow, directions := calling.varying_among(3, given)):
        return NotImplemented
    flow = _checked(flow, has_ended, directions)

    def pullback(cotangent: Any) -> Any:
        return None, None, None, *directions.parts(_gradient(flow, directions, rows, cotangent))

    return call(along, flow, has_ended, rows, *given), pullback


def _curvature(flow: Flow, cotangent: Any, first: Sequence[int], tangent: Any, second: Directions) -> Any:
    """The gradient, by the `second` directions, of the slope along a tangent of the `first`."""

    def slope(step: Any) -> Any:
        return np.sum(cotangent * _one_slope(flow, Directions(second.moved(step), first), tangent))

    return grad(slope)(second.origin())


def _of_given(every: Directions) -> Directions:
    """Without the cotangent, which comes first."""
    return Directions(every.values[1:], [k - 1 for k in every.moving if k])


@derivative(of=pulled, mode="forward")
def _pulled_forward(flow: Flow, moving: tuple[int, ...], rows: Any, gradient: Any, *rest: Any) -> Linearised:
    every = calling.varying_among(4, rest)
    first, second = Directions(rest[1:], moving), _of_given(every)
    flow = _checked(flow, True, Directions(rest[1:], sorted({*moving, *second.moving})))

    def differential(*tangents: Any) -> Any:
        parts = [_gradient(flow, first, rows, every.tangents(tangents)[0])] if 0 in every.moving else []
        if second.moving:
            parts.append(_curvature(flow, rest[0], second.moving, second.flat(tangents), first))
        return sum(parts[1:], parts[0]) if parts else None

    return call(pulled, flow, moving, rows, gradient, *rest), differential


@derivative(of=pulled, mode="reverse")
def _pulled_back(flow: Flow, moving: tuple[int, ...], rows: Any, gradient: Any, *rest: Any) -> Linearised:
    every = calling.varying_among(4, rest)
    second = _of_given(every)

    def pullback(tangent: Any) -> Any:
        own = _one_slope(flow, Directions(rest[1:], moving), tangent) if 0 in every.moving else None
        others = _curvature(flow, rest[0], moving, tangent, second) if second.moving else None
        return None, None, None, None, own, *second.parts(others)

    return call(pulled, flow, moving, rows, gradient, *rest), pullback
