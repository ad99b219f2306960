"""Draws that are differentiated by their location and scale, or by the items that they choose among.

The generator draws from the standard form, which takes the same words of its stream, and compiled code moves
and stretches the result.
"""

from __future__ import annotations

import functools
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Opaque, Tracer, python_number, result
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


def _chosen(draw: _Draw, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    return a[draw("choice", _count(a), size, replace, p)]


def _permuted(draw: _Draw, x: Any) -> Any:
    return x[draw("permutation", _count(x))]


def _shuffled(draw: _Draw, x: Any) -> None:
    x[...] = _permuted(draw, x)


def _count(items: Any) -> Any:
    if type(items) is not Array or items.ndim != 1 or not may_vary(items):
        raise NotNative
    return items.shape[0]


def _pythons(name: str) -> Callable[..., Any]:
    return lambda draw, mu=0.0, sigma=1.0: mu + draw(name, 0.0, 1.0) * sigma


_OF_POSITIONS: dict[str, Callable[..., Any]] = {
    "choice": _chosen,
    "permutation": _permuted,
    "shuffle": _shuffled,
}
_OF_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: _pythons(name) for name in ("gauss", "normalvariate")},
    "uniform": lambda draw, a, b: a + (b - a) * draw("random"),
    "expovariate": lambda draw, lambd: draw("expovariate", 1.0) / lambd,
}


def _bound(model: Callable[..., Any], draw: _Draw, args: Any, kwargs: Any) -> inspect.BoundArguments:
    try:
        return inspect.signature(model).bind(draw, *args, **kwargs)
    except TypeError:
        raise NotNative from None


def draw(
    generator: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], plainly: Callable[..., Any]
) -> Any:
    """`plainly` makes a draw without regard to derivatives. Raises `NotNative` if nothing may vary."""
    kind = type(generator.sample)
    is_numpys = kind in (np.random.Generator, np.random.RandomState)
    models = _OF_POSITIONS if is_numpys else _OF_PYTHON if kind is random.Random else {}
    if name in models and may_vary(args, kwargs):
        given = _bound(
            models[name], functools.partial(current().language.call_method, generator), args, kwargs
        )
        return models[name](*given.args, **given.kwargs)
    if name not in _FAMILIES or not is_numpys:
        raise NotNative

    def standard(*parameters: Any) -> Any:
        return plainly("normal" if name == "lognormal" else name, parameters, {}, [])

    given = _bound(_FAMILIES[name], standard, args, kwargs)
    drawn = traced(_FAMILIES[name](*given.args, **given.kwargs))
    if drawn.ndim:
        return result(drawn.value)
    return python_number(drawn.value) if given.arguments.get("size") is None else drawn
