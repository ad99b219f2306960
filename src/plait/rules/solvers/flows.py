"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT, example_of
from plait.capture.core.objects import Partial
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.rules.common import call
from plait.rules.solvers import calling, events, runge_kutta, stepping
from plait.rules.solvers.calling import Problem, as_array
from plait.rules.solvers.equations import Equation
from plait.rules.solvers.sensitivities import Flow, Method, differentiable

_SETTINGS = [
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
]
_EXPLICIT = ("RK23", "DOP853", integrate.RK23, integrate.DOP853)


def _state(problem: Problem) -> Any:
    state = as_array(problem.given["y0"])
    return state.astype(np.complex128 if state.dtype.kind == "c" else np.float64).reshape(-1)


def _flow(problem: Problem, method: Method, state: Any, function: Callable[[Any, Any], Any]) -> Flow:
    def rates(t: Any, y: Any) -> Any:
        return np.broadcast_to(as_array(function(t, y), np.float64).reshape(-1), state.shape)

    settings = {x: problem.given[x] for x in _SETTINGS if problem.has(x)}
    settings = {x: as_array(own) if isinstance(own, list | tuple) else own for x, own in settings.items()}
    equation = Equation(rates, [NUMPY_FLOAT, example_of(state)], problem.name)
    return Flow(method, settings, equation, equation.knots())


def _by_columns(function: Any) -> Any:
    """A vectorized function, on one column at a time."""

    def one(t: Any, y: Any, *extra: Any) -> Any:
        return as_array(call(function, t, y[:, None], *extra)).reshape(-1)

    return Partial(one, ())


def _solved(**given: Any) -> Any:
    return integrate.solve_ivp(**events.with_marks(given))


def _solved_in_parts(**given: Any) -> Any:
    """Every array has the same rank, even if it is empty."""
    found, size = _solved(**given), len(given["y0"])
    paths = [(found.t, np.transpose(found.y)), *zip(found.t_events or (), found.y_events or ())]
    parts = [(np.array(t, float), np.array(y, float, order="C").reshape(-1, size)) for t, y in paths]
    return found, int(found.status), parts


def _method(problem: Problem) -> Method:
    kind = problem.given.get("method", "RK45")
    if kind in ("RK45", integrate.RK45):
        return Method(problem.name, stepping.by_runge_kutta, dict, True, runge_kutta.solve)
    return Method(problem.name, stepping.by_solve_ivp, dict, kind in _EXPLICIT)


def _dense(at: Callable[..., Any], path: Any, size: Any, t: Any) -> Any:
    """`sol(t)`."""
    times = as_array(t, np.float64)
    value, flat = call(path, times), times.reshape(-1)
    is_inside = np.all((flat >= call(getattr, path, "t_min")) & (flat <= call(getattr, path, "t_max")))
    cause = "`sol` extrapolates outside the time that was solved for, so it has no derivative there"
    calling.require_solution(is_inside, cause, "solve for a longer time")
    return at(value.T.reshape(flat.shape[0], size), flat).T.reshape(size, *times.shape)


@implements(integrate.solve_ivp)
def _solve_ivp(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.solve_ivp, args, kwargs)
    state, given = _state(problem), problem.given
    if type(is_vectorized := given.pop("vectorized", False)) is not bool:
        problem.decline("a `vectorized` that is not a constant")
    given["fun"] = _by_columns(given["fun"]) if is_vectorized else given["fun"]
    function = problem.close([NUMPY_FLOAT, example_of(state)], "jac", finish=as_array)
    watched, simple = events.take(problem, state)
    simple |= {"t_span": (0.0, 1.0), "y0": np.ones(2, state.dtype)}
    if problem.has("t_eval"):  # the result has its dtype
        simple["t_eval"] = np.arange(2).astype(as_array(given["t_eval"]).dtype)
    if not current().differentiating or state.dtype.kind == "c":
        return problem.solve(lambda t, y: -y, run=_solved, **simple)
    raw, status, parts = problem.solve(lambda t, y: -y, run=_solved_in_parts, **simple)
    (times, rows), *occurred = [(t, y.reshape(t.shape[0], state.shape[0])) for t, y in stop_gradient(parts)]
    start, end = (as_array(given["t_span"][k], np.float64)[()] for k in range(2))
    flow = _flow(problem, _method(problem), state, function.at)

    def at(rows: Any, times: Any) -> Any:
        return differentiable(flow, status >= 0, rows, start, times, state)

    occurred = [
        events.occurrences(problem.name, event, t, functools.partial(at, y), start)
        for event, (t, y) in zip(watched, occurred)
    ]
    known: dict[str, Any] = {}
    if watched:
        known |= {"t_events": [t for t, _ in occurred], "y_events": [y for _, y in occurred]}
    if given.get("dense_output") is True:
        path = call(getattr, raw, "sol")
        known["sol"] = Partial(lambda t: _dense(at, path, state.shape[0], t), ())
    if problem.has("t_eval"):
        times = calling.with_slope_of(times, as_array(given["t_eval"], np.float64)[: times.shape[0]])
    else:  # the solver's own steps are as good as any others
        last, times = times[-1], times.copy()
        if watched:
            end = np.where(status == 1, events.terminal_shift(given["events"], known["t_events"], last), end)
        times[0], times[-1] = start, np.where(np.isfinite(end), calling.with_slope_of(last, end), last)
    return calling.overlaid(raw, t=times, y=at(rows, times).T, **known)


def _odeint_with_verdict(full_output: Any = False, **given: Any) -> tuple[Any, Any, bool]:
    rows, report = integrate.odeint(**given, full_output=True)
    return rows, report if full_output else None, report["message"] in stepping.ODEINT_SUCCESSES


@implements(integrate.odeint)
def _odeint(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(integrate.odeint, args, kwargs)
    state, is_time_first = _state(problem), problem.given.get("tfirst", False)
    if state.dtype.kind == "c" or type(is_time_first) is not bool:
        problem.decline("complex states, or a `tfirst` that is not a constant")
    order = 1 if is_time_first else -1
    function = problem.close([PYTHON_FLOAT, example_of(state)][::order], "Dfun", finish=as_array)
    rows, report, has_ended = problem.solve(
        lambda *own: -own[::order][1], run=_odeint_with_verdict, y0=np.ones(2), t=[0.0, 1.0], ml=None, mu=None
    )
    if current().differentiating:
        times = as_array(problem.given["t"], np.float64)
        method = Method(problem.name, stepping.by_odeint, stepping.odeint_as_solve_ivp, is_explicit=False)
        flow = _flow(problem, method, state, lambda t, y: function.at(*(t, y)[::order]))
        rows = rows.reshape(times.shape[0], state.shape[0])
        rows = differentiable(flow, has_ended, rows, times[0], times, state)
    return rows if report is None else (rows, report)
