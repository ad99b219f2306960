"""Arrays such as `np.array([None] * 3)`, which mark a value as missing. They can only be passed along."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import as_program, builder

_CAUSE = "an array that holds None can be stored and passed along, but not computed with"
_FIX = "mark a missing value with NaN"


@dataclass(eq=False)
class Placeholder(Foreign):
    """The guards make it anew for each call."""

    sample: Any

    READABLE = ("shape", "ndim", "size", "dtype", "T")
    shape = property(lambda self: self.sample.shape)
    ndim = property(lambda self: self.sample.ndim)
    size = property(lambda self: self.sample.size)
    dtype = property(lambda self: self.sample.dtype)

    @property
    def T(self) -> Placeholder:
        return Placeholder(surroundings().guards.bind(f"{self.source}.T"), _CAUSE, _FIX, self.sample.T)


def placeholder(sample: Any) -> Placeholder:
    """A new array like this one."""
    guards, b = surroundings().guards, builder()
    source = guards.bind(f"{guards.constant(functools.partial(np.copy, sample))}()")
    made = Placeholder(source, _CAUSE, _FIX, sample)
    if b.loops_since(b.program):  # each iteration would need its own
        made._refuse()
    return made


def of_shape(shape: Any, order: Any) -> Placeholder:
    extents = [ops.static_size(n, "the shape of an array of None") for n in ops.to_shape(shape)]
    with as_program():
        sample = np.empty(extents, object, order)
    return placeholder(sample)
