"""Arrays at different addresses that are the same bytes of a file."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np


def map_behind(array: Any) -> Any:
    while isinstance(array, np.ndarray) and getattr(array, "_mmap", None) is None:
        array = array.base
    return array if isinstance(array, np.memmap) else None


def _range_in_file(array: Any, mapped: Any) -> tuple[int, int]:
    start = mapped.offset - mapped.offset % mmap.ALLOCATIONGRANULARITY
    shift = start - np.frombuffer(mapped._mmap, np.uint8).ctypes.data
    low, high = np.lib.array_utils.byte_bounds(array)
    return low + shift, high + shift


def _is_one_file(first: Any, second: Any) -> bool:
    try:
        return first == second or os.path.samefile(first, second)
    except (OSError, TypeError):  # one has no name, or has lost it
        return False


def is_mapped_twice(read: Any, written: Any) -> bool:
    """Whether a write to the second shows in the first through the file alone."""
    mapped, other = map_behind(read), map_behind(written)
    if mapped is None or other is None or other._mmap is mapped._mmap or other.mode == "c":
        return False
    (low, high), (other_low, other_high) = _range_in_file(read, mapped), _range_in_file(written, other)
    return low < other_high and other_low < high and _is_one_file(mapped.filename, other.filename)
