"""`out=` and `output=` under a derivative. The rule gives a new result, which is then copied there."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Array
from plait.capture.library.library_shapes import named_arguments
from plait.capture.numpy.composing import demand


def among(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array | None:
    """The array that a ufunc or a function of `scipy.ndimage` is asked to fill."""
    if isinstance(function, np.ufunc):
        place = kwargs.get("out") if [*kwargs] == ["out"] and function.nout == 1 else None
    elif str(getattr(function, "__module__", "")).startswith("scipy.ndimage"):
        place = (named_arguments(function, args, kwargs) | kwargs).get("output")
    else:
        place = None
    return place if type(place) is Array else None


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], place: Array) -> Array:
    named = {} if isinstance(function, np.ufunc) else named_arguments(function, args, {})
    positional = tuple(None if name == "output" else x for name, x in zip(named, args)) if named else args
    options = {name: x for name, x in kwargs.items() if name not in ("out", "output")}
    result = current().language.call(function, positional, options)
    cause = f"`{libraries.public_name(function)}` has no derivative rule if it fills another dtype or shape"
    if (result.dtype, result.ndim) != (place.dtype, place.ndim):
        refuse(cause, "assign its result instead")
    for own, other in zip(result.shape, place.shape):
        demand(own == other, cause, CompileError)
    place[...] = result
    return place
