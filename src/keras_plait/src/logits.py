"""Remembers the logits behind a softmax or a sigmoid, so that a cross-entropy can start from them."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from plait.api.tracing import Tracer


class Origin(NamedTuple):
    logits: Any
    axis: int | None
    """None for a sigmoid."""
    contents: Any
    """What the probabilities held, in case they are changed in place."""


_ORIGINS: dict[int, Origin] = {}


def remember(probabilities: Any, logits: Any, axis: int | None) -> Any:
    if isinstance(probabilities, Tracer):
        vars(probabilities)["_origin"] = Origin(logits.copy(), axis, probabilities.value)
    elif isinstance(probabilities, np.ndarray):
        _ORIGINS[id(probabilities)] = Origin(logits.copy(), axis, probabilities.copy())
        weakref.finalize(probabilities, _ORIGINS.pop, id(probabilities), None)
    return probabilities


def origin_of(probabilities: Any) -> Origin | None:
    if isinstance(probabilities, Tracer):
        origin = vars(probabilities).get("_origin")
        return origin if origin and origin.contents is probabilities.value else None
    origin = _ORIGINS.get(id(probabilities))
    return origin if origin and np.array_equal(origin.contents, probabilities) else None


def pass_on(probabilities: Any, converted: Any) -> Any:
    """Under mixed precision, a loss casts the probabilities first."""
    origin = origin_of(probabilities) if converted.dtype.kind not in "biu" else None
    return converted if origin is None else remember(converted, origin.logits, origin.axis)
