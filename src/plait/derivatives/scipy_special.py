"""Rules for `scipy.special`.

Some of these functions are compiled natively. They have rules where the derivative of that code would
overflow, or would be wrong at a point that it treats apart.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from plait.capture.numpy import operands as ops
from plait.capture.numpy.composing import traced
from plait.capture.rules.registry import composition, derivative
from plait.capture.trace import refuse
from plait.derivatives.common import call
from plait.transforms.annotations import stop_gradient

_ROOT_PI = math.sqrt(math.pi)


class _OnTracers:
    def __getattr__(self, name: str) -> Any:
        return functools.partial(call, getattr(scipy.special, name))


special = _OnTracers()


def _elementwise(name: str, *slopes: Callable[..., Any] | None) -> None:
    """Each slope takes the result and then the arguments. None is for an order, which has no derivative."""
    function = getattr(scipy.special, name)
    known = {position: slope for position, slope in enumerate(slopes) if slope}

    def register(wrt: tuple[int, ...]) -> None:
        @derivative(of=function, wrt=wrt, mode="forward")
        def slope_rule(*args: Any) -> Any:
            if len(args) != len(slopes):  # the next one is `out`
                return NotImplemented
            operands = [x if ops.is_scalar(x) else traced(x) for x in args]
            y = call(function, *operands)
            partials = [known[position](y, *operands) for position in wrt]

            def differential(*tangents: Any) -> Any:
                first, *rest = (partial * traced(dx) for partial, dx in zip(partials, tangents))
                return np.broadcast_to(traced(sum(rest, first)), traced(y).shape)

            return y, differential

    # With a rule for each argument alone, an infinite slope in one that is constant cannot spoil the other.
    for wrt in {tuple(known), *((position,) for position in known)}:
        register(wrt)


def _ratio(x: Any, y: Any) -> Any:
    """Zero for 0 / 0, as the functions that define 0 log 0 to be zero need."""
    return x / call(np.where, (x == 0) & (y == 0), 1, y)


def _log_ndtr_slope(y: Any, x: Any) -> Any:
    # Each form is given only the half of the line on which it neither overflows nor cancels.
    left, right = call(np.where, x.real < 0, x, 0), call(np.where, x.real < 0, 0, x)
    in_tail = 2 / special.erfcx(-left / math.sqrt(2))
    elsewhere = np.exp(-right * right / 2 - call(np.where, x.real < 0, 0, y))
    return call(np.where, x.real < 0, in_tail, elsewhere) / math.sqrt(2 * math.pi)


def _beta_slope(a: Any, b: Any) -> Any:
    return special.digamma(a) - special.digamma(a + b)


def _scaled_bessel_slope(y: Any, order: Any, x: Any) -> Any:
    return (special.ive(order - 1, x) + special.ive(order + 1, x)) / 2 - np.sign(x) * y


def _bessel(name: str, sign_below: int, sign_above: int) -> Callable[..., Any]:
    """Each of these has as its slope the mean of its neighbours in order, up to their signs."""

    def slope(y: Any, order: Any, x: Any) -> Any:
        function = getattr(special, name)
        return (sign_below * function(order - 1, x) + sign_above * function(order + 1, x)) / 2

    _elementwise(name, None, slope)
    return slope


_jv, _iv, _yv, _kv = _bessel("jv", 1, -1), _bessel("iv", 1, 1), _bessel("yv", 1, -1), _bessel("kv", -1, -1)
_elementwise("j0", lambda y, x: -special.j1(x))
_elementwise("j1", lambda y, x: _jv(y, 1, x))
_elementwise("y0", lambda y, x: -special.y1(x))
_elementwise("y1", lambda y, x: _yv(y, 1, x))
_elementwise("i0", lambda y, x: special.i1(x))
_elementwise("i1", lambda y, x: _iv(y, 1, x))
_elementwise("k0", lambda y, x: -special.k1(x))
_elementwise("k1", lambda y, x: _kv(y, 1, x))
_elementwise("ive", None, lambda y, v, x: _scaled_bessel_slope(y, v, _real(x)))
_elementwise("i0e", lambda y, x: special.i1e(x) - np.sign(x) * y)
_elementwise("i1e", lambda y, x: _scaled_bessel_slope(y, 1, x))

_elementwise("expit", lambda y, x: y * special.expit(-x))
_elementwise("log_expit", lambda y, x: special.expit(-x))
_elementwise("logit", lambda y, p: 1 / (p * (1 - p)))
_elementwise("xlogy", lambda _, x, y: call(np.log, y), lambda _, x, y: _ratio(x, y))
_elementwise("xlog1py", lambda _, x, y: call(np.log1p, y), lambda _, x, y: _ratio(x, 1 + y))
_elementwise("entr", lambda y, x: -1 - np.log(x))
_elementwise("rel_entr", lambda _, x, y: np.log(x / y) + 1, lambda _, x, y: -_ratio(x, y))

_elementwise("erf", lambda y, x: 2 / _ROOT_PI * np.exp(-x * x))
_elementwise("erfc", lambda y, x: -2 / _ROOT_PI * np.exp(-x * x))
_elementwise("erfcx", lambda y, x: 2 * x * y - 2 / _ROOT_PI)
_elementwise("erfinv", lambda y, x: _ROOT_PI / 2 * np.exp(y * y))
_elementwise("erfcinv", lambda y, x: -_ROOT_PI / 2 * np.exp(y * y))
_elementwise("ndtri", lambda y, p: math.sqrt(2 * math.pi) * np.exp(y * y / 2))
_elementwise("log_ndtr", _log_ndtr_slope)

_elementwise("gamma", lambda y, x: y * special.digamma(x))
_elementwise("loggamma", lambda y, x: special.digamma(x))
_elementwise("digamma", lambda y, x: special.polygamma(1, _real(x)))
_elementwise("polygamma", None, lambda y, n, x: special.polygamma(n + 1, x))
_elementwise("betaln", lambda y, a, b: _beta_slope(a, b), lambda y, a, b: _beta_slope(b, a))
_elementwise("beta", lambda y, a, b: y * _beta_slope(a, b), lambda y, a, b: y * _beta_slope(b, a))


def _real(x: Any) -> Any:
    if ops.dtype_of(x).kind == "c":
        refuse("this function is differentiated only for real arguments", "register a rule for it")
    return x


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
