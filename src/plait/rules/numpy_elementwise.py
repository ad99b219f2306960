"""Rules for the elementwise functions, windows and sequences of NumPy that are library calls."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.capture.core.registry import derivative
from plait.capture.numpy.composing import traced
from plait.rules.common import Linearised, as_complex, call, constant, in_complex, polynomial, summed_to
from plait.rules.signatures import composition, composition_in_complex, forward


@derivative(of=np.ldexp, wrt=0, mode="forward")
def ldexp(*args: Any) -> Any:
    if len(args) != 2:  # the next one is `out`
        return NotImplemented
    return call(np.ldexp, *args), lambda dx: call(np.ldexp, dx, args[1])


@derivative(of=np.ldexp, wrt=0)
def ldexp_reverse(*args: Any) -> Any:
    if len(args) != 2:
        return NotImplemented
    return call(np.ldexp, *args), lambda g: summed_to(traced(call(np.ldexp, g, args[1])), args[0])


@derivative(of=np.frexp, wrt=0, mode="forward")
def frexp(*args: Any) -> Any:
    if len(args) != 1:
        return NotImplemented
    mantissa, exponent = call(np.frexp, *args)
    return (mantissa, exponent), lambda dx: (call(np.ldexp, dx, -exponent), None)


_I1_NEAR = [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(48)]


def _asymptotic(order: int) -> list[float]:
    factors = [((2 * k - 1) ** 2 - 4 * order * order) / (8 * k) for k in range(1, 18)]
    return [math.prod(factors[:k]) for k in range(18)]


@forward(of=np.i0)
def i0(x: Any) -> Linearised:
    y, wide = call(np.i0, x), traced(x, np.float64)
    is_far = abs(constant(wide)) > 25
    half, inverse = np.where(is_far, 0, wide) / 2, 1 / abs(np.where(is_far, wide, 25))
    share = np.sign(wide) * polynomial(_asymptotic(1), inverse) / polynomial(_asymptotic(0), inverse)
    slope = np.where(is_far, y * share, half * polynomial(_I1_NEAR, half * half))
    return y, lambda dx: slope * dx


@composition(of=np.kaiser)
def kaiser(M: Any, beta: Any) -> Any:
    half = (traced(M) - 1) / 2
    places = (traced(call(np.arange, M)) - half) / np.where(half == 0, 1, half)
    return call(np.i0, traced(beta) * np.sqrt(1 - places**2)) / call(np.i0, beta)


@forward(of=np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, period: Any = 2 * math.pi) -> Linearised:
    return call(np.unwrap, p, discont, axis, period=period), traced


@forward(of=np.geomspace, wrt=(0, 1))
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, axis: Any = 0) -> Linearised:
    y = call(np.geomspace, start, stop, num, endpoint, axis=axis)

    def differential(d_start: Any, d_stop: Any) -> Any:
        rates = traced(d_start) / traced(start), traced(d_stop) / traced(stop)
        return y * call(np.linspace, *rates, num, endpoint, axis=axis)

    return y, differential


def _on_complex_plane(name: str) -> None:
    function = getattr(np.emath, name)

    @composition_in_complex(of=function)
    def continued(x: Any) -> Any:
        return getattr(np, name)(as_complex(x)), in_complex(function, constant(x))[1]


for _name in ("sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"):
    _on_complex_plane(_name)


@composition_in_complex(of=np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    flags = in_complex(np.emath.logn, constant(n), constant(x))[1]
    return np.log(as_complex(x)) / np.log(as_complex(n)), flags


@composition_in_complex(of=np.emath.power)
def power(x: Any, p: Any) -> Any:
    return as_complex(x) ** traced(p), in_complex(np.emath.power, constant(x), constant(p))[1]
