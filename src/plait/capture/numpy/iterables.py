"""Arrays from the items of an iterable."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from plait.capture.core import containers
from plait.capture.core.table import NotNative, implements
from plait.capture.core.texts import Text
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Opaque, Symbolic
from plait.capture.numpy.composing import demand, known, traced


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    kind, call = np.dtype(known(dtype)), current().language.call
    if kind.kind != "f" or not kind.isnative:
        raise NotNative
    is_whole = not isinstance(count, Symbolic) and count < 0
    if not is_whole and not isinstance(count, Symbolic) and not isinstance(iter, Array):
        iter = call(itertools.islice, (iter, count), {})  # it may never end
    items = iter if isinstance(iter, Array) else call(list, (iter,), {})
    are_numbers = not any(
        x is None or isinstance(x, str | bytes | Text | Opaque) for x in containers.walk(items)
    )
    if not are_numbers or (array := traced(call(np.array, (items, kind), {}))).ndim != 1:
        return current().language.call_library(np.fromiter, (items, kind, count), {}, may_raise=True)
    if is_whole:
        return array
    demand(traced(count) <= array.shape[0], "iterator too short")
    return array[: call(int, (np.where(traced(count) < 0, array.shape[0], count),), {})].copy()
