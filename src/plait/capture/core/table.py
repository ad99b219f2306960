"""The one table of the functions that capture implements itself, by the object that the user calls."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from plait.capture.core.trace import builder

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
"""Methods of arrays and NumPy scalars; special methods too."""


class NotNative(Exception):
    """Raised by an implementation, before it has had any effect, to have the call made as a library call."""


def implements(*originals: Any, method: str = "") -> Callable[[Implementation], Implementation]:
    """Register a function under its originals, and under each of the space-separated names in `method`."""

    def register(implementation: Implementation) -> Implementation:
        FUNCTIONS.update(dict.fromkeys(originals, implementation))
        METHODS.update(dict.fromkeys(method.split(), implementation))
        return implementation

    return register


def lookup(function: Any) -> Callable[..., Any] | None:
    try:
        return FUNCTIONS.get(function)
    except TypeError:  # unhashable
        return None


_signature = functools.cache(inspect.signature)


def invoke(
    implementation: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], name: str = ""
) -> Any:
    """Arguments that an implementation does not take are for the original to act on or to reject.

    `name` is that of a numeric function, for mixed precision, which also respects an explicit `dtype=`.
    """
    b = builder()
    location = b.location
    if name and not location.operation:
        is_typed = "dtype" in kwargs and (name == "einsum" or isinstance(getattr(np, name, None), np.ufunc))
        b.location = location._replace(operation=name, is_wide=location.is_wide or is_typed)
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            _signature(implementation).bind(*args, **kwargs)
        except TypeError:
            raise NotNative from None
        raise
    finally:
        if name:
            b.location = location
