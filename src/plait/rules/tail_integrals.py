"""Derivatives of the incomplete gamma and beta functions by their shapes. This code runs on real arrays.

Each is the probability of a tail, times the mean over that tail of a polynomial in the scores. The tail is
the less likely one, so that little cancels. `by` has a position for each differentiation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

Score = Callable[[tuple[int, ...]], Any]
"""A derivative of the logarithm of the density."""

_BLOCK = 512
_HALVINGS = 10


def relative_derivative(score: Score, by: tuple[int, ...]) -> Any:
    """A derivative of the density over the density: a product of scores for each partition of `by`."""
    if not by:
        return 1
    first, rest, total = by[0], by[1:], 0
    for mask in range(2 ** len(rest)):
        inside, outside = (tuple(x for k, x in enumerate(rest) if mask >> k & 1 == bit) for bit in (1, 0))
        total = total + score((first, *inside)) * relative_derivative(score, outside)
    return total


def _mean(integrand: Callable[..., Any], *columns: Any) -> Any:
    """Over the positive numbers, by the double exponential rule. `integrand` gives weights and values."""
    step, pending = 1 / 4, np.arange(len(columns[0]))
    sums, means = np.zeros((3, len(pending))), np.full(len(pending), np.nan)
    for halving in range(_HALVINGS):
        t = np.arange(-4, 4, step) + step / 2 if halving else np.arange(-4, 4, step)
        s = np.exp(math.pi / 2 * np.sinh(t))
        weights, values = integrand(s, *(x[pending, None] for x in columns))
        terms = np.where(weights > 0, weights * values, 0)
        earlier = sums[0, pending]
        sums[:, pending] += np.stack([weights, terms, abs(terms)]) @ (s * np.cosh(t))
        mass, total, size = sums[:, pending]
        change, means[pending] = abs(total / mass - means[pending]), total / mass
        # On a long plateau the mean is steady before any node has met the cliff, but the mass is not.
        is_settled = (change <= 1e-12 * size / mass) & (abs(mass - 2 * earlier) <= 1e-6 * mass)
        pending, step = pending[~is_settled], step / 2 if halving else step
        if not pending.size:
            break
    return means


def _in_blocks(function: Callable[..., Any], is_inside: Any, is_edge: Any, *arrays: Any) -> Any:
    """Zero at the ends of the support, and NaN outside it."""
    result = np.where(is_edge, 0.0, np.nan).ravel()
    places, flat = np.flatnonzero(is_inside), [x.ravel() for x in arrays]
    with np.errstate(all="ignore"):
        for start in range(0, len(places), _BLOCK):
            block = places[start : start + _BLOCK]
            result[block] = function(*(x[block] for x in flat))
    return result.reshape(np.shape(is_edge))


def gamma_derivative(by: tuple[int, ...], a: Any, x: Any) -> Any:
    def integrand(s: Any, a: Any, x: Any, unit: Any) -> Any:
        shift = s * unit  # of the logarithm of `x`

        def score(block: tuple[int, ...]) -> Any:
            cumulant = scipy.special.polygamma(len(block) - 1, a)
            return np.log(x) - cumulant + shift if len(block) == 1 else -cumulant

        return np.exp(a * shift - x * np.expm1(shift)), relative_derivative(score, by)

    def inside(a: Any, x: Any) -> Any:
        lower, upper = scipy.special.gammainc(a, x), scipy.special.gammaincc(a, x)
        width = 1 / (abs(x - a) + np.sqrt(x))
        unit = np.where(lower < upper, -width, np.minimum(width, 1 + abs(np.log(x))))
        return np.where(lower < upper, lower, -upper) * _mean(integrand, a, x, unit)

    a, x = np.broadcast_arrays(a, x)
    is_edge = (a > 0) & ((x == 0) | (x == np.inf))
    return _in_blocks(inside, (a > 0) & (x > 0) & np.isfinite(a + x), is_edge, a, x)


def _polygamma_gap(order: int, a: Any, b: Any) -> Any:
    """`polygamma(order, a + b) - polygamma(order, a)`, by a series where the two are close."""
    series = sum(scipy.special.polygamma(order + k, a) * b**k / math.factorial(k) for k in range(1, 7))
    plain = scipy.special.polygamma(order, a + b) - scipy.special.polygamma(order, a)
    return np.where((b < 1e-3 * a) & np.isfinite(series), series, plain)


def beta_derivative(by: tuple[int, ...], a: Any, b: Any, x: Any) -> Any:
    def integrand(s: Any, a: Any, b: Any, x: Any, unit: Any) -> Any:
        odds = scipy.special.logit(x) + s * unit
        logarithms = scipy.special.log_expit(odds), scipy.special.log_expit(-odds)

        def score(block: tuple[int, ...]) -> Any:
            if len(set(block)) > 1:
                return scipy.special.polygamma(len(block) - 1, a + b)
            gap = _polygamma_gap(len(block) - 1, *((b, a) if block[0] else (a, b)))
            return gap + logarithms[block[0]] if len(block) == 1 else gap

        return np.exp(
            a * (logarithms[0] - np.log(x)) + b * (logarithms[1] - np.log1p(-x))
        ), relative_derivative(score, by)

    def inside(a: Any, b: Any, x: Any) -> Any:
        lower, upper = scipy.special.betainc(a, b, x), scipy.special.betaincc(a, b, x)
        width = 1 / (abs(a * (1 - x) - b * x) + np.sqrt((a + b) * x * (1 - x)))
        unit = np.where(lower < upper, -1, 1) * np.minimum(width, 1 + abs(scipy.special.logit(x)))
        return np.where(lower < upper, lower, -upper) * _mean(integrand, a, b, x, unit)

    a, b, x = np.broadcast_arrays(a, b, x)
    is_valid = (a > 0) & (b > 0) & np.isfinite(a + b)
    return _in_blocks(inside, is_valid & (x > 0) & (x < 1), is_valid & ((x == 0) | (x == 1)), a, b, x)
