"""The events of `solve_ivp`. The time of each is a root of its function along the solution."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import NUMPY_FLOAT, Closed, example_of
from plait.api.transforms.vectorisation import vmap
from plait.capture.core import forms
from plait.capture.python import event_marks
from plait.rules.solvers import implicit
from plait.rules.solvers.calling import Problem, as_array

_ALLOWED_MISS = 1e-6
"""As a part of the time."""


def take(problem: Problem, state: Any) -> tuple[list[Closed], dict[str, Any]]:
    """Closes their functions, and leaves their marks as the argument. With what stands in for them."""
    if not problem.has("events"):
        return [], {}
    given = problem.given["events"]
    given = given if isinstance(given, list | tuple) else [given]
    if forms.growing(given) or not all(map(callable, given)):
        problem.decline("`events` that are not a function or a list of them")
    problem.given["events"] = [[event_marks.mark_of(x, name) for name in event_marks.NAMES] for x in given]
    own = [NUMPY_FLOAT, example_of(state)]
    closed = [problem.add(f"event {k}", x, own, problem.extra) for k, x in enumerate(given)]
    simple = {f"event {k}": lambda t, y: t - 0.5 for k in range(len(given))}
    return closed, {"events": [(0, 0)] * len(given), **simple}


def with_marks(given: dict[str, Any]) -> dict[str, Any]:
    """At run time: the arguments as SciPy takes them."""
    if given.get("events") is None:
        return given
    given, events = dict(given), []
    for k, marks in enumerate(given["events"]):
        events.append(functools.partial(given.pop(f"event {k}")))
        vars(events[-1]).update(zip(event_marks.NAMES, marks))
    return given | {"events": events}


def occurrences(
    solver: str, event: Closed, times: Any, states_at: Callable[[Any], Any], start: Any
) -> tuple[Any, Any]:
    """The times and the states, with derivatives."""

    def condition(times: Any) -> Any:
        return vmap(lambda t, y: as_array(event.at(t, y), np.float64).reshape(()))(times, states_at(times))

    report = implicit.Report(_ALLOWED_MISS * (np.abs(times - start) + np.abs(times)))
    times = implicit.solution(f"{solver}(events=)", times, condition, report, is_elementwise=True)
    return times, states_at(times)


def terminal_shift(marks: list[Any], t_events: list[Any], last: Any) -> Any:
    """Zero, with the derivatives of the time of the event that stopped the solver."""
    shift, count = 0.0, 0
    for (terminal, _), times in zip(marks, t_events):
        if terminal is not None and not (isinstance(terminal, int) and terminal == 0):
            is_last = (times == last) & (terminal != 0)
            shift = shift + np.sum(np.where(is_last, times - stop_gradient(times), 0.0))
            count = count + np.sum(is_last)
    return shift / np.maximum(count, 1)
