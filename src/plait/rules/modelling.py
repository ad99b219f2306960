"""Rules that take the value and the errors from the library, and the derivatives from a model in NumPy.

Only what the derivative needs of the model is ever computed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.rules.common import Linearised, call
from plait.rules.signatures import composition

F = TypeVar("F", bound=Callable[..., Any])


def _first(value: Any, model: Any) -> Any:
    return value


@derivative(of=_first, wrt=1, mode="forward")
def _slope_of_second(value: Any, model: Any) -> Linearised:
    is_real = ops.dtype_of(value).kind != "c"
    return call(_first, value, model), lambda d: traced(d).real if is_real else d


def with_slope_of(model: Any, value: Any) -> Any:
    """None is the model of a result that has no slope."""
    if model is None:
        return value
    if isinstance(value, tuple):
        return tuple(map(with_slope_of, model, value))
    model = inexact(model)
    return call(_first, stop_gradient(value), model if traced(value).ndim else model.reshape(()))


def value_with_slope_of(model: Any, function: Any, /, *args: Any, **options: Any) -> Any:
    """For a model that cannot fail where the function does not."""
    return with_slope_of(model, call(function, *stop_gradient(args), **stop_gradient(options)))


def modelled(of: Any) -> Callable[[F], F]:
    """Decorates a model of a function, which may assume that the function accepts the arguments."""

    def register(model: F) -> F:
        @composition(of=of, like=model)
        @functools.wraps(model)
        def rule(*args: Any, **options: Any) -> Any:
            value = call(of, *stop_gradient(args), **stop_gradient(options))
            made = model(*args, **options)
            return made if made is NotImplemented else with_slope_of(made, value)

        return model

    return register


def inexact(x: Any) -> Any:
    array = traced(x)
    return array if array.dtype.kind in "fc" else traced(array, float)


def counted(start: Any, stop: Any) -> Any:
    """`np.arange`, for bounds that may be run-time values."""
    return traced(call(np.arange, stop - start)) + start


def at_run_time(function: Callable[..., Any], *args: Any, shape: Any) -> Any:
    """The array that a function of real arrays returns. It is left out if nothing uses it."""
    return current().language.call_library(function, args, {}, shapes=[tuple(map(ops.to_size, shape))])
