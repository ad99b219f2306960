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

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core import registry
from plait.capture.core.registry import derivative
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import traced
from plait.capture.numpy.special import ufunc_of
from plait.capture.numpy.ufuncs import apply
from plait.capture.python import calls
from plait.rules.common import Linearised, call, polynomial
from plait.rules.signatures import composition

_ROOT_PI = math.sqrt(math.pi)


class _OnTracers:
    def __getattr__(self, name: str) -> Any:
        return functools.partial(call, ufunc_of(getattr(scipy.special, name)))


special = _OnTracers()


def _scaled(tangent: Any, slope: Any, like: Any) -> Any:
    """A tangent of zero gives zero, even if the slope is infinite."""
    first, second = (np.broadcast_to(traced(x, like.dtype), like.shape) for x in (tangent, slope))
    return new_array(apply("scale", traced(first).value, traced(second).value))


def _elementwise(name: str, *slopes: Callable[..., Any] | None) -> None:
    """Each slope takes the result and then the arguments. None is for an order, which has no derivative."""
    public = getattr(scipy.special, name)
    known = {position: slope for position, slope in enumerate(slopes) if slope}

    def register(function: Any, wrt: tuple[int, ...]) -> None:
        @derivative(of=function, wrt=wrt, mode="forward")
        def slope_rule(*args: Any) -> Any:
            if len(args) != len(slopes):  # the next one is `out`
                return NotImplemented
            operands = [x if ops.is_scalar(x) else traced(x) for x in args]
            y = call(ufunc_of(function), *operands)
            # As arrays, since a Python float would raise where a slope is infinite.
            arrays = [traced(x, ops.common_dtype(x, traced(y).real)) for x in operands]
            partials = [known[position](y, *arrays) for position in wrt]

            def differential(*tangents: Any) -> Any:
                first, *rest = (_scaled(dx, partial, traced(y)) for partial, dx in zip(partials, tangents))
                return sum(rest, first)

            return y, differential

    # With a rule for each argument alone, a slope in one that is constant is never computed.
    for function in {public, ufunc_of(public)}:
        for wrt in {tuple(known), *((position,) for position in known)}:
            register(function, wrt)


def _wide(x: Any) -> Any:
    """For a slope that cancels by more than single precision can spare."""
    return traced(x, np.result_type(traced(x).dtype, np.float64))


def _ratio(x: Any, y: Any) -> Any:
    """Zero for 0 / 0, as the functions that define 0 log 0 to be zero need."""
    return x / call(np.where, (x == 0) & (y == 0), 1, y)


def _log_ndtr_slope(y: Any, x: Any) -> Any:
    # Each form is given only the half of the line on which it neither overflows nor cancels.
    left, right = call(np.where, x.real < 0, x, 0), call(np.where, x.real < 0, 0, x)
    in_tail = 2 / special.erfcx(-left / math.sqrt(2))
    elsewhere = np.exp(-right * right / 2 - call(np.where, x.real < 0, 0, y))
    return call(np.where, x.real < 0, in_tail, elsewhere) / math.sqrt(2 * math.pi)


def _erfcx_slope(y: Any, x: Any) -> Any:
    """Far to the right the two terms cancel, and the asymptotic series takes over."""
    x = _wide(x)
    is_far = x.real > 8
    inverse = 1 / np.where(is_far, x, 1)
    series = polynomial(
        [0, *(float(math.prod(range(-1, -2 * k, -2))) for k in range(1, 17))], inverse * inverse / 2
    )
    return np.where(is_far, 2 / _ROOT_PI * series, 2 * x * special.erfcx(x) - 2 / _ROOT_PI)


def _beta_slope(a: Any, b: Any) -> Any:
    """`digamma(a) - digamma(a + b)`, by the recurrence and the series, with each difference taken exactly."""
    a, b = _wide(a), _wide(b)
    total = sum(b / (a + b + step) / (a + step) for step in range(10))
    shifted = a + 10
    growth = np.log1p(b / shifted)
    total = total + growth + b / (shifted + b) / (2 * shifted)
    for k, coefficient in enumerate((1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760), start=1):
        total = total - coefficient * shifted ** (-2 * k) * np.expm1(-2 * k * growth)
    return np.where((a > 0) & (b > 0), -total, special.digamma(a) - special.digamma(a + b))


def _scaled_bessel(x: Any, size: Any, function: Any, *order: Any) -> Any:
    """`iv(order, x) * exp(-size)`, which is smooth in both. `size` is always `abs(x)`."""
    return calls.call_directly(function, (*order, x), {})


def _scaled_bessel_slope(y: Any, order: Any, x: Any, size: Any) -> Any:
    """Far out the terms from the neighbouring orders cancel, and the asymptotic series takes over."""
    x, order = _wide(x), _wide(order)
    is_far = abs(x) > 50 + 2 * order * order
    far, near = np.where(is_far, x, 50), np.where(is_far, 1, x)
    term, total, weighted = 1, 1, 0
    for k in range(1, 13):
        term = term * (((2 * k - 1) ** 2 - 4 * order * order) / (8 * k)) / abs(far)
        total, weighted = total + term, weighted + k * term
    below, own, above = (
        call(_scaled_bessel, near, size, ufunc_of(scipy.special.ive), order + step) for step in (-1, 0, 1)
    )
    return np.where(is_far, -y * (0.5 + weighted / total) / far, (below + above) / 2 - np.sign(near) * own)


@derivative(of=_scaled_bessel, wrt=(0, 1), mode="forward")
def _scaled_bessel_rule(x: Any, size: Any, function: Any, *order: Any) -> Linearised:
    """Away from the kink the slopes in `x` and in `size` cancel, so there the first has their sum."""
    y = call(_scaled_bessel, x, size, function, *order)
    like, number = traced(y), order[0] if order else int(function.__name__ == "i1e")
    slope, bend = _scaled_bessel_slope(y, number, x, size), np.where(traced(x) == 0, -like, 0)
    return y, lambda dx, d_size: _scaled(dx, slope, like) + _scaled(d_size, bend, like)


def _with_visible_kink(name: str) -> None:
    """Second derivatives are right where kinks cancel only if differentiation meets each as an `abs`."""
    public = getattr(scipy.special, name)

    def of_size(*args: Any) -> Any:
        if len(args) != ufunc_of(public).nin:  # the next one is `out`
            return NotImplemented
        *order, x = (x if ops.is_scalar(x) else traced(x) for x in args)
        return call(_scaled_bessel, x, call(np.abs, _real(x)), ufunc_of(public), *order)

    for function in {public, ufunc_of(public)}:
        registry.composition(function)(of_size)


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
_with_visible_kink("ive")
_with_visible_kink("i0e")
_with_visible_kink("i1e")

_elementwise("expit", lambda y, x: y * special.expit(-x))
_elementwise("log_expit", lambda y, x: special.expit(-x))
_elementwise("logit", lambda y, p: 1 / (p * (1 - p)))
_elementwise("xlogy", lambda _, x, y: call(np.log, y), lambda _, x, y: _ratio(x, y))
_elementwise("xlog1py", lambda _, x, y: call(np.log1p, y), lambda _, x, y: _ratio(x, 1 + y))
_elementwise("entr", lambda y, x: -1 - np.log(x))
_elementwise("rel_entr", lambda _, x, y: np.log(x / y) + 1, lambda _, x, y: -_ratio(x, y))

_elementwise("erf", lambda y, x: 2 / _ROOT_PI * np.exp(-x * x))
_elementwise("erfc", lambda y, x: -2 / _ROOT_PI * np.exp(-x * x))
_elementwise("erfcx", _erfcx_slope)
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
