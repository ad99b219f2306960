"""At run time: the solves that the derivatives of a differential equation need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from plait.rules.solvers import runge_kutta

Rates = Callable[..., Any]
Settings = dict[str, Any]
ODEINT_SUCCESSES = ("Integration successful.", "Nothing was done; the integration time was 0.")
_ODEINT_TOLERANCE = 1.49012e-8
_STEPS_IN_A_PANEL = 4


def _for_more_states(settings: Settings, state: Any) -> Settings:
    """Sensitivities start at zero, where a solver cannot do without an absolute tolerance."""
    least = {name: float(np.min(settings[name])) for name in ("rtol", "atol") if name in settings}
    if least.get("atol", 1) < 1e-100:
        least["atol"] = 1e-6 * least.get("rtol", _ODEINT_TOLERANCE) * (np.abs(state).max() or 1e-6)
    return settings | least


def _distinct(start: float, times: Any) -> tuple[Any, Any]:
    """In the order in which they are reached, and the place of each time among them."""
    sign = -1 if (times < start).any() else 1
    distinct, places = np.unique(sign * times, return_inverse=True)
    return sign * distinct, places


def _can_start(rates: Rates, start: float, state: Any) -> bool:
    """A solver whose first step is NaN never ends."""
    return bool(np.isfinite(state).all() and np.isfinite(rates(start, state)).all())


def by_solve_ivp(rates: Rates, state: Any, start: float, times: Any, settings: Settings) -> tuple[Any, bool]:
    """A row for each time, and whether it got there."""
    unmoved = np.tile(state, (len(times), 1))
    if (times == start).all() or not _can_start(rates, start, state):
        return unmoved, bool((times == start).all())
    distinct, places = _distinct(start, times)
    settings = _for_more_states(settings, state)
    if "first_step" in settings:
        settings["first_step"] = min(settings["first_step"], abs(distinct[-1] - start))
    found = integrate.solve_ivp(rates, (start, distinct[-1]), state, t_eval=distinct, **settings)
    return (found.y.T[places], True) if found.success else (unmoved, False)


def by_runge_kutta(solve: Any, state: Any, start: float, times: Any, settings: Settings) -> tuple[Any, bool]:
    if (times == start).all():
        return np.tile(state, (len(times), 1)), True
    (distinct, places), settings = _distinct(start, times), _for_more_states(settings, state)
    rtol = max(settings.get("rtol", 1e-3), 100 * np.finfo(float).eps)
    first_step = settings.get("first_step") or max(1e-6 * abs(distinct[-1] - start), 1e-13 * abs(start))
    limits = rtol, settings.get("atol", 1e-6), settings.get("max_step", np.inf), first_step
    rows, has_ended = solve(runge_kutta.TABLES, state, np.float64(start), distinct, *map(np.float64, limits))
    return rows[places], bool(has_ended)


def by_odeint(rates: Rates, state: Any, start: float, times: Any, settings: Settings) -> tuple[Any, bool]:
    rows, report = integrate.odeint(
        rates, state, np.r_[start, times], tfirst=True, full_output=True, **_for_more_states(settings, state)
    )
    return rows[1:], report["message"] in ODEINT_SUCCESSES and bool(np.isfinite(rows).all())


def odeint_as_solve_ivp(settings: Settings) -> Settings:
    tolerances = {name: settings.get(name, _ODEINT_TOLERANCE) for name in ("rtol", "atol")}
    return {"method": "LSODA", "max_step": settings.get("hmax") or np.inf, **tolerances}


def _integral(integrand: Callable[[float], Any], steps: Any, knots: Any, rtol: float) -> tuple[Any, bool]:
    """From the last step to the first."""
    points = np.sort(steps)
    size = np.mean([np.abs(integrand(t)).max() for t in np.linspace(points[0], points[-1], 7)[1:-1]])
    total, _, report = integrate.quad_vec(
        integrand,
        points[0],
        points[-1],
        epsabs=0.1 * rtol * size * np.ptp(points) + 1e-200,
        epsrel=rtol,
        norm="max",
        points=np.r_[points[_STEPS_IN_A_PANEL:-1:_STEPS_IN_A_PANEL], knots],
        quadrature="gk15",
        full_output=True,
    )
    return np.sign(steps[0] - steps[-1]) * total, report.status in (0, 2)  # 2: as good as rounding allows


def backwards(
    functions: tuple[Rates, Rates, Rates],
    settings: Settings,
    state: Any,
    start: float,
    times: Any,
    cotangent: Any,
    count: int,
    knots: Any,
) -> tuple[Any, Any, bool]:
    """The cotangents of the first state and of the `count` parameters, and whether every solve ended.

    The functions are `rates(t, y)`, and its pullbacks `(t, y, adjoint)` to the state and to the parameters.
    The states are interpolated, since to solve for them backwards is unstable.
    """
    (rates, to_state, to_parameters), is_used = functions, cotangent.any(1)
    adjoint, total = np.zeros(len(state)), np.zeros(count)
    if not np.isfinite(cotangent).all():
        return adjoint + np.nan, total + np.nan, True
    stops, places = _distinct(start, np.r_[start, times[is_used]])
    np.add.at(jumps := np.zeros((len(stops), len(state))), places[1:], cotangent[is_used])
    if len(stops) == 1:
        return jumps[0], total, True
    settings = {name: x for name, x in _for_more_states(settings, state).items() if name != "first_step"}
    path = integrate.solve_ivp(rates, (start, stops[-1]), state, dense_output=True, **settings)
    if not path.success:
        return adjoint, total, False
    state_at, rtol = functools.lru_cache(1)(path.sol), settings.get("rtol", 1e-3)
    # An adjoint has the units of the result over those of its state.
    scales, largest = np.abs(path.y).max(1) + 1e-100, np.abs(jumps).max(0)
    settings["atol"] = 1e-3 * rtol * np.minimum(largest.max(), (largest * scales).max() / scales) + 1e-200

    def adjoint_rates(t: float, adjoint: Any) -> Any:
        return -to_state(t, state_at(float(t)), adjoint)

    def integrand(adjoint_at: Any, t: float) -> Any:
        return to_parameters(t, path.sol(t), adjoint_at(t))

    for k in range(len(stops) - 1, 0, -1):
        if not _can_start(adjoint_rates, stops[k], adjoint := adjoint + jumps[k]):
            return adjoint, total, False
        leg = integrate.solve_ivp(adjoint_rates, stops[[k, k - 1]], adjoint, dense_output=True, **settings)
        adjoint, has_ended = leg.y[:, -1], leg.success
        if has_ended and count:
            part, has_ended = _integral(functools.partial(integrand, leg.sol), leg.t, knots, rtol)
            total += part
        if not has_ended:
            return adjoint, total, False
    return adjoint + jumps[0], total, True
