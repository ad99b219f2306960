"""Rules for `scipy.special`.

Some of these functions are compiled natively. They have rules where the derivative of that code would
overflow, or would be wrong at a point that it treats apart.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.numpy.composing import traced
from plait.rules import special_elliptic as special_elliptic
from plait.rules import special_polynomials as special_polynomials
from plait.rules import special_tails as special_tails
from plait.rules import special_transcendental as special_transcendental
from plait.rules import special_waves as special_waves
from plait.rules.common import call, polynomial
from plait.rules.signatures import composition
from plait.rules.special_slopes import beta_slope, elementwise, ratio, real, special, wide

_ROOT_PI = math.sqrt(math.pi)


def _log_ndtr_slope(y: Any, x: Any) -> Any:
    # Each form is given only the half of the line on which it neither overflows nor cancels.
    left, right = call(np.where, x.real < 0, x, 0), call(np.where, x.real < 0, 0, x)
    in_tail = 2 / special.erfcx(-left / math.sqrt(2))
    elsewhere = np.exp(-right * right / 2 - call(np.where, x.real < 0, 0, y))
    return call(np.where, x.real < 0, in_tail, elsewhere) / math.sqrt(2 * math.pi)


def _erfcx_slope(y: Any, x: Any) -> Any:
    """Far to the right the two terms cancel, and the asymptotic series takes over."""
    x = wide(x)
    is_far = x.real > 8
    inverse = 1 / np.where(is_far, x, 1)
    series = polynomial(
        [0, *(float(math.prod(range(-1, -2 * k, -2))) for k in range(1, 17))], inverse * inverse / 2
    )
    return np.where(is_far, 2 / _ROOT_PI * series, 2 * x * special.erfcx(x) - 2 / _ROOT_PI)


elementwise("expit", lambda y, x: y * special.expit(-x))
elementwise("log_expit", lambda y, x: special.expit(-x))
elementwise("logit", lambda y, p: 1 / (p * (1 - p)))
elementwise("xlogy", lambda _, x, y: call(np.log, y), lambda _, x, y: ratio(x, y))
elementwise("xlog1py", lambda _, x, y: call(np.log1p, y), lambda _, x, y: ratio(x, 1 + y))
elementwise("entr", lambda y, x: -1 - np.log(x))
elementwise("rel_entr", lambda _, x, y: np.log(x / y) + 1, lambda _, x, y: -ratio(x, y))

elementwise("erf", lambda y, x: 2 / _ROOT_PI * np.exp(-x * x))
elementwise("erfc", lambda y, x: -2 / _ROOT_PI * np.exp(-x * x))
elementwise("erfcx", _erfcx_slope)
elementwise("erfinv", lambda y, x: _ROOT_PI / 2 * np.exp(y * y))
elementwise("erfcinv", lambda y, x: -_ROOT_PI / 2 * np.exp(y * y))
elementwise("ndtri", lambda y, p: math.sqrt(2 * math.pi) * np.exp(y * y / 2))
elementwise("log_ndtr", _log_ndtr_slope)
elementwise("ndtri_exp", lambda y, x: 1 / _log_ndtr_slope(x, traced(y)))
elementwise("erfi", lambda y, x: 2 / _ROOT_PI * np.exp(x * x))
elementwise(
    "owens_t",
    lambda y, h, a: -np.exp(-h * h / 2) * special.erf(a * h / math.sqrt(2)) / math.sqrt(8 * math.pi),
    lambda y, h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a)),
)

elementwise("gamma", lambda y, x: y * special.digamma(x))
elementwise("loggamma", lambda y, x: special.digamma(x))
elementwise("digamma", lambda y, x: special.polygamma(1, real(x)))
elementwise("polygamma", None, lambda y, n, x: special.polygamma(n + 1, x))
elementwise("betaln", lambda y, a, b: beta_slope(a, b), lambda y, a, b: beta_slope(b, a))
elementwise("beta", lambda y, a, b: y * beta_slope(a, b), lambda y, a, b: y * beta_slope(b, a))


@composition(of=scipy.special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    """With weights or a sign, which the native code leaves to SciPy."""
    if (b is None and not return_sign) or "c" in (
        traced(a).dtype.kind,
        traced(1 if b is None else b).dtype.kind,
    ):
        return NotImplemented
    exponents, weights = np.broadcast_arrays(traced(a), traced(1 if b is None else b))
    peak = stop_gradient(np.where(weights == 0, -np.inf, exponents).max(axis, keepdims=True))
    peak = np.where(np.isfinite(peak), peak, 0)
    powers = np.exp(exponents - peak)
    total = (weights * np.where((weights == 0) & np.isinf(powers), 0, powers)).sum(axis, keepdims=True)
    results = np.log(abs(total) if return_sign else total) + peak, np.sign(total)
    logarithm, sign = (x if keepdims else np.squeeze(x, ops.to_axes(axis, x.ndim)) for x in results)
    return (logarithm, sign) if return_sign else logarithm
