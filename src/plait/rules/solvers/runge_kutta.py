"""The pair of Dormand and Prince, which is SciPy's "RK45", as a program that compiles around its function.

It solves only the equations of derivatives. For a small system, SciPy's steps cost ten times the function.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.integrate import RK45

_STAGES = 7
TABLES = (
    np.r_[RK45.C, 1.0],
    np.pad(np.vstack([np.pad(RK45.A, ((0, 0), (0, 1))), RK45.B]), ((0, 0), (0, 1))),
    np.array(RK45.E),
    np.array(RK45.P),
)
"""The stages' times and weights, the weights of the error, and the polynomials that interpolate a step."""


def solve(
    rates: Any, tables: Any, y: Any, t: Any, times: Any, rtol: Any, atol: Any, max_step: Any, h: Any
) -> Any:
    """A row for each of `times`, which lead away from `t`, and whether it got there. `h` is a first step."""
    nodes, weights, errors, polynomials = tables
    rows, slopes = np.zeros((len(times), len(y))), np.zeros((_STAGES, len(y)))
    end, done, first_stage, most_growth = times[-1], 0, 0, 10.0
    sign = np.sign(end - t)
    while done < len(times) and h > 2e-15 * abs(t) + 1e-300:
        h = min(h, max_step)
        t_next = t + sign * h if h < abs(end - t) else end
        step, stage, y_next = t_next - t, first_stage, y.copy()
        while stage < _STAGES:  # the last is at the end of the step, and is the first of the next
            y_next = y + step * (weights[stage, :stage, None] * slopes[:stage]).sum(0)
            slopes[stage] = rates(t + step * nodes[stage] if nodes[stage] < 1 else t_next, y_next)
            stage += 1
        scale = atol + rtol * np.maximum(np.abs(y), np.abs(y_next))
        error = np.sqrt(np.mean((step * (errors[:, None] * slopes).sum(0) / scale) ** 2))
        change, first_stage = 0.9 * (error + 1e-10) ** -0.2, 1
        if error < 1:
            while done < len(times) and sign * (times[done] - t_next) <= 0:
                x = (times[done] - t) / step
                shares = x * (
                    polynomials[:, 0]
                    + x * (polynomials[:, 1] + x * (polynomials[:, 2] + x * polynomials[:, 3]))
                )
                rows[done] = y + step * (shares[:, None] * slopes).sum(0)
                done += 1
            slopes[0] = slopes[-1]
            t, y, h, most_growth = t_next, y_next, abs(step) * min(change, most_growth), 10.0
        else:
            h, most_growth = abs(step) * np.fmax(change, 0.2), 1.0
    return rows, done == len(times)
