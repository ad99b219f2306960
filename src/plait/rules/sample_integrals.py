"""Rules for the functions of `scipy.integrate` that integrate samples."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from plait.capture.core.errors import CompileError
from plait.capture.numpy.composing import demand, traced
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import counted, inexact, modelled


def _samples_and_steps(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, Any]:
    """Both along the last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    given = inexact(dx if x is None else x)
    given = np.moveaxis(given, axis, -1) if given.ndim > 1 else given
    return y, given * call(np.ones, y.shape[-1] - 1, given.dtype) if x is None else np.diff(given)


def _trapezia(y: Any, steps: Any) -> Any:
    return steps * (y[..., 1:] + y[..., :-1]) / 2


def _under_parabolas(y: Any, steps: Any) -> Any:
    """The area over each step. Steps pair up under a parabola, and an odd last one borrows a sample."""
    count = y.shape[-1] - 1
    step = counted(0, count)
    looks_back = (step % 2 == 1) | (step == count - 1)
    near, far = step + ~looks_back, step + looks_back
    third, other = np.where(looks_back, step - 1, step + 2), np.where(looks_back, step - 1, step + 1)
    y_near, y_far, y_third = (windows.elements(y, k, -1, "nearest") for k in (near, far, third))
    next_step = windows.elements(steps, other, -1, "nearest")
    bend = (steps * (y_third - y_near) / next_step - (y_near - y_far)) / (steps + next_step)
    return _trapezia(y, steps) - np.where(traced(count) > 1, bend * steps**2 / 6, 0)


def _running(areas: Any, axis: Any, initial: Any) -> Any:
    totals = np.cumsum(areas, -1)
    if initial is None:
        return np.moveaxis(totals, -1, axis)
    return np.moveaxis(windows.extended(totals, 1, 0, -1), -1, axis) + initial


@modelled(of=scipy.integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return call(np.trapezoid, inexact(y), x, dx, axis)


@modelled(of=scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    if x is None and traced(dx).ndim:
        return NotImplemented
    return _running(_trapezia(*_samples_and_steps(y, x, dx, axis)), axis, initial)


@modelled(of=scipy.integrate.simpson)
def simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    if x is None and traced(dx).ndim:
        return NotImplemented
    y, steps = _samples_and_steps(y, x, dx, axis)
    if x is not None:  # SciPy drops some of the terms that would divide by zero
        demand(steps != 0, "`simpson` has no derivative where `x` repeats a point", CompileError)
    return _under_parabolas(y, steps).sum(-1)


@modelled(of=scipy.integrate.cumulative_simpson)
def cumulative_simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    return _running(_under_parabolas(*_samples_and_steps(y, x, dx, axis)), axis, initial)
