"""Makes the rules of an elementwise function of `scipy.special` from its slopes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import traced
from plait.capture.numpy.special import ufunc_of
from plait.capture.numpy.ufuncs import apply
from plait.rules.common import call


class _OnTracers:
    def __getattr__(self, name: str) -> Any:
        return functools.partial(call, ufunc_of(getattr(scipy.special, name)))


special = _OnTracers()


def scaled(tangent: Any, slope: Any, like: Any) -> Any:
    """A tangent of zero gives zero, even if the slope is infinite."""
    first, second = (np.broadcast_to(traced(x, like.dtype), like.shape) for x in (tangent, slope))
    return new_array(apply("scale", traced(first).value, traced(second).value))


def along_slopes(y: Any, slopes: Sequence[Any]) -> Callable[..., Any]:
    """The differential. If there are several results, each slope is a tuple."""

    def differential(*tangents: Any) -> Any:
        if isinstance(y, tuple):
            return tuple(along_slopes(*each)(*tangents) for each in zip(y, zip(*slopes)))
        first, *rest = (scaled(dx, slope, traced(y)) for slope, dx in zip(slopes, tangents))
        return sum(rest, first)

    return differential


def subsets(positions: Sequence[int]) -> list[tuple[int, ...]]:
    """With a rule for each, a slope in an argument that is constant is never computed."""
    return [x for count in range(len(positions)) for x in itertools.combinations(positions, count + 1)]


def elementwise(name: str, *slopes: Callable[..., Any] | None) -> None:
    """Each slope takes the result and then the arguments. None is for an order, which has no derivative."""
    public = getattr(scipy.special, name, None)
    if public is None:  # it came with a later release
        return
    known = {position: slope for position, slope in enumerate(slopes) if slope}

    def register(function: Any, wrt: tuple[int, ...]) -> None:
        @derivative(of=function, wrt=wrt, mode="forward")
        def slope_rule(*args: Any, **named: Any) -> Any:
            if named and not isinstance(ufunc_of(function), np.ufunc):
                args, named = inspect.signature(function).bind(*args, **named).args, {}
            if named or len(args) != len(slopes):  # the next one is `out`
                return NotImplemented
            operands = [x if ops.is_scalar(x) else traced(x) for x in args]
            y = call(ufunc_of(function), *operands)
            like = traced(y[0] if isinstance(y, tuple) else y).real
            # As arrays, since a Python float would raise where a slope is infinite.
            arrays = [
                traced(
                    x, np.int64 if not slope and ops.dtype_of(x).kind in "iu" else ops.common_dtype(x, like)
                )
                for x, slope in zip(operands, slopes)
            ]
            return y, along_slopes(y, [known[position](y, *arrays) for position in wrt])

    for function in {public, ufunc_of(public)}:
        for wrt in subsets(list(known)):
            register(function, wrt)


def wide(x: Any) -> Any:
    """For a slope that cancels by more than single precision can spare."""
    return traced(x, np.result_type(traced(x).dtype, np.float64))


def real(x: Any) -> Any:
    if ops.dtype_of(x).kind == "c":
        refuse("this function is differentiated only for real arguments", "register a rule for it")
    return x


def ratio(x: Any, y: Any) -> Any:
    """Zero for 0 / 0, as the functions that define 0 log 0 to be zero need."""
    return x / call(np.where, (x == 0) & (y == 0), 1, y)


def beta_slope(a: Any, b: Any) -> Any:
    """`digamma(a) - digamma(a + b)`, by the recurrence and the series, with each difference taken exactly."""
    a, b = wide(a), wide(b)
    total = sum(b / (a + b + step) / (a + step) for step in range(10))
    shifted = a + 10
    growth = np.log1p(b / shifted)
    total = total + growth + b / (shifted + b) / (2 * shifted)
    for k, coefficient in enumerate((1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760), start=1):
        total = total - coefficient * shifted ** (-2 * k) * np.expm1(-2 * k * growth)
    return np.where((a > 0) & (b > 0), -total, special.digamma(a) - special.digamma(a + b))
