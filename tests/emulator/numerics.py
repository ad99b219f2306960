"""The functions of `cufft.h` and `cusolverDn.h` that Plait calls."""

import functools
import math
import types
from ctypes import c_int, c_int64

import numpy as np
from scipy.linalg import lapack

from .cuda import c_library, host_bytes, put


class Cufft:
    def __init__(self, cuda):
        self._cuda, self.plans = cuda, {}
        self.library = c_library(self, "cufft", cuda.faults, cuda.lock)

    def cufftCreate(self, answer):
        put(answer, self._cuda.handle("plan"), c_int)

    def cufftDestroy(self, plan: c_int):
        del self.plans[plan]

    def cufftMakePlanMany64(
        self, plan: c_int, rank: c_int, lengths, in_layout, in_stride: c_int64, in_distance: c_int64,
        out_layout, out_stride: c_int64, out_distance: c_int64, kind: c_int, count: c_int64, answer,
    ):  # fmt: skip
        shape = count, *host_bytes(lengths, 8 * rank).view(np.int64).tolist()
        assert 1 <= rank <= 3 and min(shape) > 0 and not in_layout and not out_layout
        self.plans[plan] = self._cuda.device(), {0x29: "c8", 0x69: "c16"}[kind], shape

    def _transform(self, dtype, plan, source, target, direction):
        device, planned, shape = self.plans[plan]
        assert (device, planned, source) == (self._cuda.device(), dtype, target)
        function = {-1: np.fft.fftn, 1: functools.partial(np.fft.ifftn, norm="forward")}[direction]

        def run():
            data = self._cuda.memory(source, math.prod(shape) * int(dtype[1:])).view(dtype).reshape(shape)
            with np.errstate(all="ignore"):
                data[...] = function(data, axes=range(1, len(shape)))

        self._cuda.log.append(("transform", len(shape) - 1))
        self._cuda.later(0, run)

    def cufftExecC2C(self, plan: c_int, source, target, direction: c_int):
        self._transform("c8", plan, source, target, direction)

    def cufftExecZ2Z(self, plan: c_int, source, target, direction: c_int):
        self._transform("c16", plan, source, target, direction)


class _Solver:
    """For one dtype."""

    _WORK = 77

    def __init__(self, cuda, letter, dtype):
        self._cuda, self._letter, self._dtype = cuda, letter, np.dtype(dtype)

    def _matrix(self, address, rows, columns, pitch):
        assert pitch == rows > 0
        return (
            self._cuda.memory(address, rows * columns * self._dtype.itemsize)
            .view(self._dtype)
            .reshape(-1, rows)
            .T
        )

    def _ints(self, address, count=1):
        return self._cuda.memory(address, 4 * count).view(np.int32)

    def _lapack(self, name, *args, **options):
        return getattr(lapack, self._letter + name)(*args, **options)

    def _later(self, work, action):
        self._cuda.log.append(("solver", 0))
        self._cuda.later(0, lambda: (self._matrix(work, self._WORK, 1, self._WORK), action()))

    def of_getrf_bufferSize(self, handle, m: c_int, n: c_int, a, pitch: c_int, answer):
        put(answer, self._WORK, c_int)

    def of_potrf_bufferSize(self, handle, half: c_int, n: c_int, a, pitch: c_int, answer):
        put(answer, self._WORK, c_int)

    def of_getrf(self, handle, m: c_int, n: c_int, a, pitch: c_int, work, pivots, status):
        def run():
            matrix = self._matrix(a, m, n, pitch)
            matrix[:], self._ints(pivots, n)[:], self._ints(status)[:] = self._lapack("getrf", matrix)

        self._later(work, run)

    def of_getrs(
        self, handle, turn: c_int, n: c_int, count: c_int, a, pitch: c_int, pivots, b, b_pitch: c_int, status
    ):
        def run():
            sides, given = (
                self._matrix(b, n, count, b_pitch),
                (self._matrix(a, n, n, pitch), self._ints(pivots, n)),
            )
            sides[:], self._ints(status)[:] = self._lapack("getrs", *given, sides, trans=turn)

        self._cuda.later(0, run)

    def of_potrf(self, handle, half: c_int, n: c_int, a, pitch: c_int, work, length: c_int, status):
        def run():
            matrix = self._matrix(a, n, n, pitch)
            matrix[:], self._ints(status)[:] = self._lapack("potrf", matrix, lower=half == 0, clean=False)

        self._later(work, run)


class Cusolver:
    def __init__(self, cuda):
        self._cuda, self.library = cuda, c_library(self, "cusolver", cuda.faults, cuda.lock)
        for letter, dtype in (("d", "f8"), ("z", "c16")):
            own = vars(c_library(_Solver(cuda, letter, dtype), "of_", cuda.faults, cuda.lock))
            named = {f"cusolverDn{letter.upper()}{name.removeprefix('of_')}": x for name, x in own.items()}
            self.library = types.SimpleNamespace(**vars(self.library), **named)

    def cusolverDnCreate(self, answer):
        put(answer, self._cuda.handle(self._cuda.device()))
