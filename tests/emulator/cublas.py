"""The functions of `cublas_api.h` that Plait calls."""

from ctypes import c_int, c_int64

import ml_dtypes
import numpy as np

from .cuda import c_library, host_bytes, put
from .processor import Fault

_DTYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
# The types of the operands and of the result that each type of computation takes.
_SINGLE = {(0, 0), (4, 4), (2, 2), (2, 0), (14, 14), (14, 0)}
_ALLOWED = {68: _SINGLE, 70: {(1, 1), (5, 5)}, 77: {(0, 0), (4, 4)}}


class Cublas:
    turns, computes, algorithm = {0: False, 1: True}, {68: 68, 70: 70, 77: 77}, -1

    def __init__(self, cuda):
        self._cuda = cuda
        self.library = c_library(self, "cublas", cuda.faults, cuda.lock)

    def cublasCreate_v2(self, answer):
        put(answer, self._cuda.handle(self._cuda.device()))

    def cublasSetMathMode(self, handle, mode: c_int):
        assert mode == 16

    def _stack(self, address, type, pitch, step, count, rows, columns, is_transposed):
        """Matrices that are stored by columns."""
        dtype, (height, width) = (
            np.dtype(_DTYPES[type]),
            (columns, rows) if is_transposed else (rows, columns),
        )
        if pitch < max(height, 1) or step < 0:
            raise Fault("a leading dimension that cuBLAS refuses")
        length = ((count - 1) * step + (width - 1) * pitch + height) * bool(rows * columns)

        def view():
            memory = self._cuda.memory(address, length * dtype.itemsize)
            strides = [x * dtype.itemsize for x in (step, 1, pitch)] if length else None
            stack = np.ndarray((count, height, width), dtype, memory, 0, strides)
            return stack.mT if is_transposed else stack

        return view

    def cublasGemmStridedBatchedEx_64(
        self, handle, turn_a: c_int, turn_b: c_int, m: c_int64, n: c_int64, k: c_int64, alpha,
        a, type_a: c_int, pitch_a: c_int64, step_a: c_int64,
        b, type_b: c_int, pitch_b: c_int64, step_b: c_int64, beta,
        c, type_c: c_int, pitch_c: c_int64, step_c: c_int64, count: c_int64, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        allowed, turn_a, turn_b = _ALLOWED[self.computes[compute]], self.turns[turn_a], self.turns[turn_b]
        if type_a != type_b or (type_a, type_c) not in allowed or not handle or algorithm != self.algorithm:
            raise Fault("types that cuBLAS refuses")
        wide = np.result_type(_DTYPES[type_c], np.float32)
        scale, kept = (host_bytes(x, wide.itemsize).view(wide)[0] for x in (alpha, beta))
        left = self._stack(a, type_a, pitch_a, step_a, count, m, k, turn_a)
        right = self._stack(b, type_b, pitch_b, step_b, count, k, n, turn_b)
        result = self._stack(c, type_c, pitch_c, step_c, count, m, n, False)

        @np.errstate(all="ignore")
        def multiply():
            product = left().astype(wide) @ right().astype(wide)
            assert scale == 1
            result()[...] = product + result() if kept else product

        self._cuda.log.append(("product", compute))
        self._cuda.multiplied.append(np.dtype(_DTYPES[type_a]).name)
        self._cuda.later(0, multiply)
