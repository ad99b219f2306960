"""Differential equations. The derivative of a solution solves a larger system, with the same solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT, Closed, example_of
from plait.api.transforms.jacobians import jacobian
from plait.api.transforms.vectorisation import vmap
from plait.capture.core.registry import derivative
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current
from plait.capture.rules.sites import varying_arguments
from plait.rules.common import Linearised, call
from plait.rules.solvers import calling
from plait.rules.solvers.calling import Problem, as_array
from plait.rules.solvers.jumps import refuse_moving_jumps

_FIRST_TIME, _TIMES = 5, 6  # positions among the arguments of `along`


class Method(NamedTuple):
    name: str
    run: Callable[..., tuple[Any, bool]]
    """From `rates(t, y)`, the state, its time, the times wanted and the settings, to a row for each time."""


def _by_solve_ivp(
    rates: Any, state: Any, start: float, times: Any, settings: dict[str, Any]
) -> tuple[Any, bool]:
    if start == times[-1]:
        return np.tile(state, (len(times), 1)), True
    found = integrate.solve_ivp(rates, (start, times[-1]), state, t_eval=times, **settings)
    return found.y.T if found.success else np.zeros((len(times), len(state))), bool(found.success)


def _by_odeint(
    rates: Any, state: Any, start: float, times: Any, settings: dict[str, Any]
) -> tuple[Any, bool]:
    rows, report = integrate.odeint(
        rates, state, np.r_[start, times], tfirst=True, full_output=True, **settings
    )
    return rows[1:], report["message"] in (
        "Integration successful.",
        "Nothing was done; the integration time was 0.",
    )


_SOLVE_IVP = Method("scipy.integrate.solve_ivp", _by_solve_ivp)
_ODEINT = Method("scipy.integrate.odeint", _by_odeint)
_SETTINGS = (
    "method",
    "rtol",
    "atol",
    "max_step",
    "first_step",
    "min_step",
    "hmax",
    "hmin",
    "h0",
    "mxstep",
    "tcrit",
)


def along(method: Method, settings: Any, rates: Closed, has_ended: Any, rows: Any, *given: Any) -> Any:
    """`rows`, as the solution at some times. `given` is: first time, times, state, `rates.values`."""
    return rows.copy()


def _solved(
    method: Method, settings: dict[str, Any], rates: Closed, start: Any, times: Any, state: Any
) -> Any:
    def solving(objects: Any, values: Any, *given: Any) -> Any:
        return method.run(rates.for_python(objects, values), *given)

    rows, has_ended = current().language.call_library(
        solving,
        [rates.objects, rates.values, state, start, times, settings],
        {},
        name=method.name,
        stand_in=lambda *_: (np.zeros((2, 2)), True),
        shapes=[(times.extents[0], state.extents[0]), ()],
    )
    return _differentiable(method, settings, rates, has_ended, rows, start, times, state)


def _differentiable(
    method: Method, settings: Any, rates: Closed, has_ended: Any, rows: Any, *given: Any
) -> Any:
    constant = calling.detached(rows, rates)
    return call(along, method, stop_gradient(settings), rates, has_ended, constant, *given, *rates.values)


@derivative(of=along, mode="forward")
def _sensitivities(
    method: Method, settings: Any, rates: Closed, has_ended: Any, rows: Any, *given: Any
) -> Linearised:
    (start, times, state, *values), has_moving_times = given, _TIMES in varying_arguments()
    directions, size = calling.Directions(_FIRST_TIME, (start, times[:0], state, *values)), state.shape[0]
    directions.moving = [k for k in directions.moving if k != 1]
    calling.require_convergence(has_ended, method.name)
    solution = call(along, method, settings, rates, has_ended, rows, *given)

    def first_state(step: Any) -> Any:
        moved_start, _, moved_state, *_ = directions.moved(step)
        return (
            moved_state - rates(start, state, *values) * (moved_start - start)
            if 0 in directions.moving
            else moved_state
        )

    def extended_rates(t: Any, both: Any) -> Any:
        y, slopes = both[:size], both[size:].reshape(size, directions.count)
        moved = jacobian(lambda step: rates(t, y + (slopes * step).sum(1), *directions.moved(step)[3:]))
        return np.concatenate([rates(t, y, *values), moved(directions.origin()).reshape(-1)])

    if directions.moving:
        moving = [rates.block.params[1], *rates.inputs([k - 3 for k in directions.moving if k >= 3])]
        refuse_moving_jumps(rates.block, moving, method.name)
        first = np.concatenate([state, jacobian(first_state)(directions.origin()).reshape(-1)])
        extended = Closed(extended_rates, [NUMPY_FLOAT, example_of(first)], method.name)
        tightest = {
            x: np.min(value) if x in ("rtol", "atol") and np.ndim(value) else value
            for x, value in settings.items()
        }
        both = _solved(method, tightest, extended, start, times, first)
        slopes = both[:, size:].reshape(times.shape[0], size, directions.count)

    def differential(*tangents: Any) -> Any:
        own = tangents[len(tangents) - sum(x.dtype.kind in "fc" for x in given) :]
        change = (slopes * directions.flat(own)).sum(2) if directions.moving else 0.0 * own[1][:, None]
        if has_moving_times:
            change = change + vmap(lambda t, y: rates(t, y, *values))(times, solution) * own[1][:, None]
        return np.broadcast_to(change, solution.shape)

    return solution, differential


def _state(problem: Problem) -> Any:
    state = as_array(problem.given["y0"])
    return state.astype(np.complex128 if state.dtype.kind == "c" else np.float64).reshape(-1)


def _settings(problem: Problem) -> dict[str, Any]:
    settings = {x: problem.given[x] for x in _SETTINGS if problem.has(x)}
    return {x: as_array(value) if isinstance(value, list | tuple) else value for x, value in settings.items()}


def _like(state: Any, function: Callable[..., Any], name: str) -> Closed:
    def rates(t: Any, y: Any) -> Any:
        return np.broadcast_to(as_array(function(t, y), np.float64).reshape(-1), state.shape)

    return Closed(rates, [NUMPY_FLOAT, example_of(state)], name)


@implements(integrate.solve_ivp)
def _solve_ivp(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.solve_ivp, args, kwargs, "events", "vectorized")
    state, given = _state(problem), problem.given
    function = problem.close([NUMPY_FLOAT, example_of(state)], "jac", finish=as_array)
    wanted = {"t_eval": [0.0, 1.0]} if problem.has("t_eval") else {}
    raw = problem.solve(lambda t, y: -y, t_span=(0.0, 1.0), y0=np.ones(2, state.dtype), **wanted)
    if not current().differentiating or state.dtype.kind == "c":
        return raw
    start, end = (as_array(given["t_span"][k], np.float64)[()] for k in range(2))
    times = stop_gradient(call(getattr, raw, "t")).copy()
    if wanted:
        times = calling.with_slope_of(times, as_array(given["t_eval"], np.float64)[: times.shape[0]])
    else:  # the solver's own steps are as good as any others
        times[0], times[-1] = start, calling.with_slope_of(times[-1], end)
    rows = call(getattr, raw, "y").T.reshape(times.shape[0], state.shape[0])
    rates = _like(state, lambda t, y: function(t, y, *function.values), problem.name)
    y = _differentiable(
        _SOLVE_IVP, _settings(problem), rates, call(getattr, raw, "success"), rows, start, times, state
    )
    return calling.overlaid(raw, t=times, y=y.T)


@implements(integrate.odeint)
def _odeint(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.odeint, args, kwargs)
    state, is_time_first = _state(problem), problem.given.get("tfirst", False)
    if state.dtype.kind == "c" or type(is_time_first) is not bool:
        raise NotNative
    order = 1 if is_time_first else -1
    function = problem.close([PYTHON_FLOAT, example_of(state)][::order], "Dfun", finish=as_array)
    if not current().differentiating or problem.has("full_output"):
        return problem.solve(lambda *own: -own[::order][1], y0=np.ones(2), t=[0.0, 1.0], ml=None, mu=None)
    problem.given.pop("full_output", None)

    def with_verdict(**given: Any) -> tuple[Any, bool]:
        rows, report = integrate.odeint(**given, full_output=True)
        return rows, report["message"] == "Integration successful."

    rows, has_ended = problem.solve(
        lambda *own: -own[::order][1], run=with_verdict, y0=np.ones(2), t=[0.0, 1.0], ml=None, mu=None
    )
    times = as_array(problem.given["t"], np.float64)
    rates = _like(state, lambda t, y: function(*(t, y)[::order], *function.values), problem.name)
    rows = rows.reshape(times.shape[0], state.shape[0])
    return _differentiable(_ODEINT, _settings(problem), rates, has_ended, rows, times[0], times, state)
