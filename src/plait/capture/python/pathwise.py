"""Draws that are differentiated by their location and scale.

The generator draws from the standard form, which takes the same words of its stream, and compiled code moves
and stretches the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque, Tracer, python_number, result
from plait.capture.numpy.composing import demand, traced
from plait.capture.numpy.ufuncs import where

_Draw = Callable[..., Any]


def may_vary(*parameters: Any) -> bool:
    floats = (x for x in containers.walk(parameters) if isinstance(x, Tracer) and x.dtype.kind == "f")
    return bool(current().differentiating) and any(True for _ in floats)


def _doubles(*parameters: Any) -> list[Any]:
    if not may_vary(*parameters) or any(traced(x).dtype.kind not in "biuf" for x in parameters):
        raise NotNative
    return [traced(x, np.float64) for x in parameters]


def _size(size: Any, *parameters: Any) -> Any:
    """That of the draws. A size that is given must hold the parameters."""
    if size is None:
        return ops.shape_tuple(ops.broadcast_shapes(*(x.extents for x in parameters))) or None
    for parameter in parameters:
        np.broadcast_to(parameter, size)
    return size


def _demand_scale(scale: Any) -> None:
    demand(np.isnan(scale) | ~np.signbit(scale), "scale < 0")


def _located(draw: _Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = _doubles(loc, scale)
    _demand_scale(scale)
    return loc + scale * draw(0.0, 1.0, _size(size, loc, scale))


def _scaled(draw: _Draw, scale: Any = 1.0, size: Any = None) -> Any:
    (scale,) = _doubles(scale)
    _demand_scale(scale)
    return scale * draw(1.0, _size(size, scale))


def _lognormal(draw: _Draw, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_located(draw, mean, sigma, size))


def _gamma(draw: _Draw, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    (scale,) = _doubles(scale)
    _demand_scale(scale)
    return scale * draw(shape, 1.0, _size(size, traced(shape), scale))


def _uniform(draw: _Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _doubles(low, high)
    width = traced(high - low)
    demand(np.isfinite(width), "Range exceeds valid bounds", OverflowError)
    # `Generator` rejects a range that runs backwards, and `RandomState` does not.
    direction = traced(where(np.signbit(width).any(), -1.0, 1.0))[()]
    return low + width * (direction * draw(0.0, direction, _size(size, width)))


_FAMILIES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _located),
    "exponential": _scaled,
    "rayleigh": _scaled,
    "lognormal": _lognormal,
    "gamma": _gamma,
    "uniform": _uniform,
}


def draw(
    generator: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], plainly: Callable[..., Any]
) -> Any:
    """`plainly` makes a draw without regard to derivatives. Raises `NotNative` if nothing may vary."""
    if name not in _FAMILIES or type(generator.sample) not in (np.random.Generator, np.random.RandomState):
        raise NotNative

    def standard(*parameters: Any) -> Any:
        return plainly("normal" if name == "lognormal" else name, parameters, {}, [])

    try:
        given = inspect.signature(_FAMILIES[name]).bind(standard, *args, **kwargs)
    except TypeError:
        raise NotNative from None
    drawn = traced(_FAMILIES[name](*given.args, **given.kwargs))
    if drawn.ndim:
        return result(drawn.value)
    return python_number(drawn.value) if given.arguments.get("size") is None else drawn
