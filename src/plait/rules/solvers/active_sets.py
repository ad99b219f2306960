"""At run time: which constraints hold a minimum, and their multipliers.

A solver stops near a constraint and not on it, so distance cannot tell. The local quadratic model can.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

_NEAR = 1e-3
_MOST_EXCHANGES = 100


class Rows(NamedTuple):
    """Constraints `value >= 0` or `value == 0` at a point, and then the nearer bound of each coordinate."""

    values: Any
    normals: Any
    is_equality: Any


def _with_bounds(rows: Rows, x: Any, low: Any, high: Any) -> tuple[Rows, Any]:
    is_lower = x - low <= high - x
    bounds, signs = np.where(is_lower, low, high), np.where(is_lower, 1.0, -1.0)
    own = Rows(signs * (x - bounds), np.diag(signs), np.broadcast_to(low == high, x.shape))
    return Rows(*map(np.concatenate, zip(rows, own))), bounds


def _estimate(rows: Rows, slope: Any, scale: float) -> Any:
    """The multipliers that best balance the slope, of the constraints that are near."""
    lengths = np.linalg.norm(rows.normals, axis=1) + np.finfo(float).tiny
    near = np.flatnonzero(rows.is_equality | (rows.values <= _NEAR * scale * lengths))
    either_way = np.flatnonzero(rows.is_equality)
    chosen, signs = np.r_[near, either_way], np.repeat([1.0, -1.0], [len(near), len(either_way)])
    weights, multipliers = signs / lengths[chosen], np.zeros(len(lengths))
    columns = rows.normals[chosen].T * weights
    if len(chosen) and np.isfinite(columns).all() and np.isfinite(slope).all():
        np.add.at(multipliers, chosen, optimize.nnls(columns, slope)[0] * weights)
    return multipliers


def first_multipliers(rows: Rows, x: Any, low: Any, high: Any, slope: Any, scale: float) -> Any:
    return _estimate(_with_bounds(rows, x, low, high)[0], slope, scale)


def settled(
    rows: Rows, x: Any, low: Any, high: Any, slope: Any, estimate: Any, curvature: Any
) -> tuple[Any, Any, Any, bool]:
    """The multipliers, which rows are active, whether the nearer bounds are the lower, and `is_regular`."""
    (values, normals, is_equality), bounds = _with_bounds(rows, x, low, high)
    is_active, size, is_regular = is_equality | (estimate > 0), len(x), False
    multipliers = np.zeros(len(values))
    for _ in range(_MOST_EXCHANGES):
        held = normals[is_active]
        try:
            inverse = np.linalg.inv(np.block([[curvature, -held.T], [held, np.zeros((len(held),) * 2)]]))
        except np.linalg.LinAlgError:  # the test of isolation will say so
            return multipliers, is_active, bounds == low, True
        step, own = np.split(inverse @ -np.r_[slope, values[is_active]], [size])
        multipliers[:] = 0
        multipliers[is_active] = own
        # How far each constraint is from becoming active, or would move if it were released.
        margins = values + normals @ step
        margins[is_active] = own / (np.abs(np.diagonal(inverse)[size:]) + 1e-100)
        doubts = np.abs(normals) @ (1e-2 * np.abs(step) + 1e-9 * np.abs(x)) + 1e-100
        certainty = np.where(is_equality, np.inf, margins / doubts)
        if not (certainty < -1).any():
            is_regular = not (certainty <= 1).any()
            break
        is_active[np.nanargmin(certainty)] ^= True
    return multipliers, is_active, bounds == low, is_regular
