"""A digest of arrays' bytes, at the speed of reading them.

Ranks compare their copies of the weights before every step, and a library's hash would outlast a small step.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from plait.runtime import loader
from plait.runtime.images import Mapped

_LANES = 128
_ROW_BYTES = 4 * _LANES
_FEWEST_ROWS = 4  # fewer are hashed sooner than the routine is called

# Each step is a bijection of a lane's state and of its word, so one differing word always shows.
_ROUTINE = """
declare ROW @llvm.fshl.vLANESi32(ROW, ROW, ROW)

define void @plait_fold(ptr %data, i64 %rows, ptr %folded) {
entry:
  br label %step
step:
  %row = phi i64 [0, %entry], [%next, %step]
  %state = phi ROW [zeroinitializer, %entry], [%mixed, %step]
  %address = getelementptr ROW, ptr %data, i64 %row
  %words = load ROW, ptr %address, align 1
  %joined = xor ROW %state, %words
  %spread = mul ROW %joined, splat (i32 -1640531535)
  %turned = call ROW @llvm.fshl.vLANESi32(ROW %spread, ROW %spread, ROW splat (i32 15))
  %mixed = mul ROW %turned, splat (i32 -2048144777)
  %next = add i64 %row, 1
  %more = icmp ult i64 %next, %rows
  br i1 %more, label %step, label %done
done:
  store ROW %mixed, ptr %folded, align 1
  ret void
}
""".replace("ROW", "<LANES x i32>").replace("LANES", str(_LANES))


@functools.cache
def _routine() -> tuple[Any, Mapped]:
    library = loader.load(_ROUTINE)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return signature(library["plait_fold"]), library


def digest(arrays: Iterable[Any]) -> bytes:
    total, folded = hashlib.sha256(), ctypes.create_string_buffer(_ROW_BYTES)
    for array in arrays:
        if (rows := array.nbytes // _ROW_BYTES) < _FEWEST_ROWS:
            total.update(array.tobytes())
            continue
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        _routine()[0](data.ctypes.data, rows, folded)
        total.update(folded)
        total.update(data[rows * _ROW_BYTES :].data)
    return total.digest()
