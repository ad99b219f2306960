"""A long list of the caller's small arrays travels as one array, so that a loop over it is not unrolled."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.ir import dtypes

_MOST_ELEMENTS = 1024  # each call copies them
_KIND = operator.attrgetter("dtype", "shape", "strides")


def stacked(items: list[Any]) -> Any:
    """None unless they are small plain arrays of one dtype and shape, in C order."""
    if {*map(type, items)} != {np.ndarray} or not 0 < (first := items[0]).size <= _MOST_ELEMENTS:
        return None
    is_plain = first.ndim and first.flags.c_contiguous and first.dtype in dtypes.SUPPORTED
    kinds = [*map(_KIND, items)]
    return np.array(items, first.dtype) if is_plain and kinds.count(kinds[0]) == len(kinds) else None


def overlaps(items: list[Any], array: Any) -> bool:
    if array.base is None:  # only it and its views have its memory
        items = [x for x in items if x.base is not None or x is array]
    return any(np.may_share_memory(x, array) for x in items)
