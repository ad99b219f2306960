"""The derivative of the regularised incomplete gamma function by its shape, which SciPy lacks.

Each tail is `x**a * exp(-x)` over a gamma function, times a factor. These loops find the derivative of that
factor's logarithm, each where it converges fast, in a number of terms that grows like `sqrt(a)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src.ops.control_flow import while_loop
from keras_plait.src.tensors import Tensor, applied

_TOLERANCE = 1e-15
_MOST_TERMS = 1_000_000


def _converged(step: Callable[..., tuple[Any, ...]], state: tuple[Tensor, ...]) -> list[Tensor]:
    """Repeat `change, *state = step(n, *state)` until no change counts. NaN where that takes too long."""
    _, change, *found = while_loop(
        lambda n, change, *_: np.any(change > _TOLERANCE),
        lambda n, _, *state: (n + 1, *step(n, *state)),
        (np.float64(1), np.ones_like(state[0]), *state),
        _MOST_TERMS,
    )
    return [np.where(change > _TOLERANCE, np.nan, x) for x in found]


def _by_series(a: Tensor, x: Tensor) -> Tensor:
    """The lower tail's factor is the sum over n of `x**n / ((a + 1) * ... * (a + n))`."""

    def step(n: Tensor, term: Tensor, harmonic: Tensor, total: Tensor, slope: Tensor) -> tuple[Any, ...]:
        term, harmonic = term * x / (a + n), harmonic + 1 / (a + n)
        return term / total, term, harmonic, total + term, slope - term * harmonic

    one, zero = np.ones_like(x), np.zeros_like(x)
    *_, total, slope = _converged(step, (one, zero, one, zero))
    return slope / total


def _by_continued_fraction(a: Tensor, x: Tensor) -> Tensor:
    """The upper tail's factor is Legendre's fraction. Each of Lentz's steps multiplies it by `d / e`."""

    def step(
        n: Tensor, d: Tensor, d_slope: Tensor, e: Tensor, e_slope: Tensor, slope: Tensor
    ) -> tuple[Any, ...]:
        def advanced(y: Tensor, y_slope: Tensor) -> tuple[Tensor, Tensor]:
            new = 1 / (x + 1 - a + 2 * n + n * (a - n) * y)
            return new, new * (1 - n * y - n * (a - n) * y_slope)

        (d, d_rate), (e, e_rate) = advanced(d, d_slope), advanced(e, e_slope)
        change = np.abs(d_rate - e_rate) + np.abs(d - e)
        return change, d, d * d_rate, e, e * e_rate, slope + d_rate - e_rate

    first, zero = 1 / (x + 1 - a), np.zeros_like(x)
    return _converged(step, (first, first * first, zero, zero, first))[-1]


def slope_by_shape(a: Tensor, x: Tensor) -> Tensor:
    """For float64 tensors of one shape."""
    from scipy.special import digamma, gammainc, gammaincc

    is_lower, is_flat = x < a + 1, (x == 0) | (x == np.inf)
    lower = np.log(x) - applied(digamma, a + 1) + _by_series(a, np.where(is_lower, x, 0))
    upper = np.log(x) - applied(digamma, a) + _by_continued_fraction(a, np.where(is_lower, 2 * a + 99, x))
    slope = np.where(is_lower, applied(gammainc, a, x) * lower, -applied(gammaincc, a, x) * upper)
    return np.where(is_flat, 0, slope)
