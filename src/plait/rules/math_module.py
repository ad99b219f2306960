"""Rules for the functions of Python's `math` that are library calls."""

import math
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.registry import composition, derivative
from plait.rules.common import Linearised, call


@composition(of=math.gamma)
def gamma(x: Any) -> Any:
    """The second factor is 1, and has all the derivatives."""
    value, logarithm = call(math.gamma, stop_gradient(x)), call(math.lgamma, x)
    return value * call(math.exp, logarithm - stop_gradient(logarithm))


@composition(of=math.dist)
def dist(p: Any, q: Any) -> Any:
    first, second = call(np.asarray, p, float), call(np.asarray, q, float)
    return call(float, np.linalg.norm(np.stack([first, -second]).sum(0)))  # their lengths must be equal


@derivative(of=math.remainder, wrt=(0, 1), mode="forward")
def remainder(x: Any, y: Any) -> Linearised:
    rest = call(math.remainder, x, y)
    turns = call(np.rint, (x - rest) / y)
    return rest, lambda dx, dy: dx - turns * dy


@derivative(of=math.ldexp, wrt=0, mode="forward")
def ldexp(x: Any, exponent: Any) -> Linearised:
    return call(math.ldexp, x, exponent), lambda dx: dx * call(np.ldexp, 1.0, exponent)


@derivative(of=math.frexp, wrt=0, mode="forward")
def frexp(x: Any) -> Linearised:
    mantissa, exponent = call(math.frexp, x)
    return (mantissa, exponent), lambda dx: (dx * call(np.ldexp, 1.0, -exponent), None)


@derivative(of=math.modf, wrt=0, mode="forward")
def modf(x: Any) -> Linearised:
    return call(math.modf, x), lambda dx: (dx, 0.0 * dx)
