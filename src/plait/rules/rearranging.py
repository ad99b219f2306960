"""Differentiates a function that only moves elements, by having the library move their numbers instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.numpy.composing import traced
from plait.rules.common import call


def rearranged(move: Callable[..., Any], *sources: Any) -> Any:
    """`move` takes an array for each source, and may put zeros between their elements."""
    arrays, labels, start = [traced(x) for x in sources], [], 1
    for array in arrays:
        labels.append((traced(call(np.arange, array.size)) + start).reshape(array.shape))
        start = start + array.size
    pool = np.concatenate([traced(False).reshape(1), *(array.ravel() for array in arrays)])
    return pool[traced(move(*labels), np.intp)]
