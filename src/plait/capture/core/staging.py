"""Native code reads aligned numbers in the machine's byte order. It works on a copy of any other array."""

from __future__ import annotations

from typing import Any

import numpy as np

_MOST_OVERLAP_WORK = 10_000


def is_regular(array: Any) -> bool:
    return array.flags.aligned and not any(stride % array.itemsize for stride in array.strides)


def numbers_of(array: Any) -> Any:
    """The same memory as a plain ndarray, in which times are counts."""
    plain = np.asarray(array)
    is_time = plain.dtype.kind in "mM"
    return plain.view(np.dtype(np.int64).newbyteorder(plain.dtype.byteorder)) if is_time else plain


def _steps_like(array: Any) -> list[int]:
    """Steps that run on from axis to axis just where the array's do, so that the same reshapes are views."""
    steps, inner = [0] * array.ndim, (array.itemsize, 1, 1)
    for axis in sorted(range(array.ndim)[::-1], key=lambda k: abs(array.strides[k])):
        stride, (inner_stride, inner_step, inner_extent) = array.strides[axis], inner
        if array.shape[axis] > 1 and stride:
            ratio, rest = divmod(abs(stride), inner_stride)
            step = inner_step * (2 * inner_extent if rest else min(ratio, 2 * inner_extent))
            steps[axis], inner = step if stride > 0 else -step, (abs(stride), step, array.shape[axis])
    return steps


def staged(array: Any) -> Any:
    dtype = array.dtype.newbyteorder("=")
    if array.flags.forc:
        copy = array.astype(dtype, order="A")
    else:
        steps = _steps_like(array)
        reach = [step * (extent - 1) for step, extent in zip(steps, array.shape)]
        start = -sum(min(x, 0) for x in reach) * dtype.itemsize
        room = np.empty(sum(map(abs, reach)) + 1, dtype)
        copy = np.ndarray(array.shape, dtype, room, start, [step * dtype.itemsize for step in steps])
        copy[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy


def store_changes(array: Any, copy: Any, before: Any) -> None:
    """The other elements are not touched: another process may be writing those of a shared file."""
    bits = f"{'u' if copy.itemsize <= 8 else 'V'}{copy.itemsize}"
    np.copyto(array, copy, where=copy.view(bits) != before.view(bits))


def may_overlap(first: Any, second: Any) -> bool:
    """Not for arrays that only interleave, as the fields of records do."""
    return bool(np.may_share_memory(first, second, max_work=_MOST_OVERLAP_WORK))  # type: ignore[arg-type]


def overlaps_itself(array: Any) -> bool:
    """Whether two elements might share memory."""
    reach = array.itemsize
    for stride, extent in sorted(
        (abs(stride), extent) for stride, extent in zip(array.strides, array.shape) if extent > 1
    ):
        if stride < reach:
            return bool(array.size)
        reach += stride * (extent - 1)
    return False
