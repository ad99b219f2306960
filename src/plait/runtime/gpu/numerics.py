"""Calls of cuFFT and cuSOLVER. Each takes, for every dense array, its address on the device and its shape.

They are made by a program that is running, so its device is the active one.
"""

from __future__ import annotations

import collections
import functools
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

from plait.runtime.gpu.driver import Device, active_device

_LOCK = threading.RLock()  # neither library lets threads share a plan or a handle
_MOST_PLANS, _OUT_OF_MEMORY = 16, 2
_TRANSFORMS = {"complex64": (0x29, "cufftExecC2C"), "complex128": (0x69, "cufftExecZ2Z")}
_LOWER, _UNTRANSPOSED = 0, 0
_plans: dict[Device, dict[Any, c_int]] = collections.defaultdict(dict)


def _call(title: str, name: str, *args: Any) -> None:
    device = active_device()
    function = getattr(device.driver.library(title), name)
    if (status := function(*args)) == _OUT_OF_MEMORY:
        raise device.driver.out_of_memory()
    device.driver.require_of(title, status)


def _plan(kind: int, lengths: tuple[int, ...], count: int) -> c_int:
    plans = _plans[device := active_device()]
    if (plan := plans.pop(key := (kind, lengths, count), None)) is None:
        device.release_spare_memory()  # its workspace does not come from the pool
        if len(plans) >= _MOST_PLANS:
            _call("cuFFT", "cufftDestroy", plans.pop(next(iter(plans))))
        _call("cuFFT", "cufftCreate", byref(plan := c_int()))
        dense, extents = (None, c_int64(1), c_int64(math.prod(lengths))), (c_int64 * len(lengths))(*lengths)
        layout = len(lengths), extents, *dense, *dense, kind, c_int64(count)
        with ExitStack() as undoing:
            undoing.callback(_call, "cuFFT", "cufftDestroy", plan)
            _call("cuFFT", "cufftMakePlanMany64", plan, *layout, byref(c_size_t()))
            undoing.pop_all()
    return plans.setdefault(key, plan)


@dataclass(frozen=True)
class Fourier:
    """In place and unscaled, along the last `rank` axes."""

    dtype: Any
    rank: int
    is_inverse: bool

    def __call__(self, address: Any, *shape: Any) -> list[Any]:
        (kind, run), data, extents = _TRANSFORMS[self.dtype.name], c_void_p(int(address)), [*map(int, shape)]
        with _LOCK:
            plan = _plan(kind, tuple(extents[-self.rank :]), math.prod(extents[: -self.rank]))
            _call("cuFFT", run, plan, data, data, 1 if self.is_inverse else -1)
        return []


@functools.cache
def _solver(device: Device) -> c_void_p:
    device.release_spare_memory()
    _call("cuSOLVER", "cusolverDnCreate", byref(handle := c_void_p()))
    return handle


@contextmanager
def _workspace(nbytes: int) -> Iterator[c_void_p]:
    address = (device := active_device()).allocate(nbytes)
    try:
        yield c_void_p(address)
    finally:
        device.driver.call("cuMemFreeAsync", address, None)


@dataclass(frozen=True)
class _Factoring:
    dtype: Any

    def call(self, name: str, *args: Any) -> None:
        with _LOCK:
            kind = "Z" if self.dtype.kind == "c" else "D"
            _call("cuSOLVER", f"cusolverDn{kind}{name}", _solver(active_device()), *args)


class Cholesky(_Factoring):
    def __call__(self, matrix: Any, size: Any, _: Any, status: Any, __: Any) -> list[Any]:
        given, length = (_LOWER, int(size), c_void_p(int(matrix)), int(size)), c_int()
        self.call("potrf_bufferSize", *given, byref(length))
        with _workspace(length.value * self.dtype.itemsize) as work:
            self.call("potrf", *given, work, length, c_void_p(int(status)))
        return []


class Solve(_Factoring):
    """The matrix becomes its factors, and the right sides become the solutions."""

    def __call__(self, matrix: Any, size: Any, _: Any, status: Any, __: Any, *sides: Any) -> list[Any]:
        (address, *count, _), n, length = map(int, sides), int(size), c_int()
        factors, status = (c_void_p(int(matrix)), n), c_void_p(int(status))
        self.call("getrf_bufferSize", n, n, *factors, byref(length))
        with _workspace(length.value * self.dtype.itemsize) as work, _workspace(4 * n) as pivots:
            self.call("getrf", n, n, *factors, work, pivots, status)
            self.call(
                "getrs", _UNTRANSPOSED, n, math.prod(count), *factors, pivots, c_void_p(address), n, status
            )
        return []
