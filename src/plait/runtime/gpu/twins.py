"""The native routines that keep an array in the host's memory and its twin on the device in step.

A copy is made only when one side needs what the other has written. Each routine takes the call's `Session`,
and gives false if the program must stop. The session then says why.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plait.llvm.builder import I1, I8, I32, I64, PTR, UNOPTIMISED, Function, Module, Type, Val
from plait.runtime import loader
from plait.runtime.gpu.blas import PRODUCT
from plait.runtime.gpu.driver import SIGNATURES, Driver
from plait.runtime.images import Mapped

HOST, DEVICE = 1, 2
SCRATCH, CALLERS, RESIDENT = 0, 1, 2
"""Where a twin's contents are wanted when the call ends: nowhere, on the host or on the device."""
FAILED_LAUNCH, REPORT = range(2)
"""The record of the first check that failed. The report is its site and its details.

Each word of the report is cut into pieces, and each piece is stored below the earliness of its iteration. So
an atomic maximum keeps the earliest report whole, without a lock, for which a warp may wait for ever.
"""
PIECE_BITS, PIECES = 16, 4
CALLS = (*SIGNATURES, PRODUCT)
EXPORTS = ("gpu_on_device", "gpu_on_host", "gpu_renew", "gpu_launch", "gpu_settle", "gpu_wait", "gpu_finish")
_LAUNCHES_AFTER_A_FAILURE = 4096  # they do nothing, but a loop might go on making them for hours


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


class Twin(ctypes.Structure):
    """`valid` has a bit for each side that holds the contents. Arguments that overlap share a `leader`."""

    _fields_ = _words("host", "nbytes", "device", "capacity", "valid", "home", "leader")


class Session(ctypes.Structure):
    """The first of its twins is the record of failure. `status` is what the function `call` gave."""

    _fields_ = _words("twins", "count", "kernels", "pool", "blas", "launches", "must_wait", "call", "status")


def field(record: Val, kind: type[ctypes.Structure], name: str) -> Val:
    return record.offset(I8, getattr(kind, name).offset)


def twin_at(session: Val, number: int | Val) -> Val:
    return field(session, Session, "twins").load(PTR).offset(I8, number * ctypes.sizeof(Twin))


def note_status(session: Val, call: str, status: Val) -> None:
    field(session, Session, "call").store(session.fn.index(CALLS.index(call)))
    field(session, Session, "status").store(status.convert("sext", I64))


class _Routine:
    def __init__(self, fn: Function) -> None:
        self.fn, self.session, self.stream = fn, fn.params[0], fn.const(PTR, 0)

    def own(self, name: str) -> Val:
        return field(self.session, Session, name)

    def require(self, is_fine: Val) -> None:
        with self.fn.when(~is_fine):
            self.fn.ret(self.fn.const(I1, 0))

    def call(self, routine: str, *args: Val) -> None:
        self.require(self.fn.call(routine, I1, self.session, *args))

    def driver(self, name: str, *args: Val) -> None:
        with self.fn.when((status := self.fn.call(name, I32, *args)).ne(0)):
            note_status(self.session, name, status)
            self.fn.ret(self.fn.const(I1, 0))


@contextmanager
def _routine(module: Module, name: str, *params: Type) -> Iterator[_Routine]:
    fn = module.function(name, I1, [PTR, *params], exported=True, attributes=UNOPTIMISED)
    yield _Routine(fn)
    fn.ret(fn.const(I1, 1))


def _get(twin: Val, name: str) -> Val:
    return field(twin, Twin, name).load(PTR if name == "host" else I64)


def _put(twin: Val, name: str, value: Val | int) -> None:
    field(twin, Twin, name).store(twin.fn.index(value))


def _download(r: _Routine, twin: Val) -> None:
    with r.fn.when(_get(twin, "valid").eq(DEVICE)):
        length = _get(twin, "nbytes").intrinsic("umin", _get(twin, "capacity"))
        with r.fn.when(length > 0):
            r.driver("cuMemcpyDtoH_v2", _get(twin, "host"), _get(twin, "device"), length)
            r.own("must_wait").store(r.fn.index(0))
        _put(twin, "valid", HOST | DEVICE)


def _free(r: _Routine, twin: Val) -> None:
    with r.fn.when((address := _get(twin, "device")).ne(0)):
        _put(twin, "device", 0)
        _put(twin, "capacity", 0)
        r.driver("cuMemFreeAsync", address, r.stream)


def _define_on_device(module: Module) -> None:
    with _routine(module, "gpu_on_device", PTR, I1) as r:
        fn, (_, twin, is_written) = r.fn, r.fn.params
        nbytes, capacity, valid = (_get(twin, name) for name in ("nbytes", "capacity", "valid"))
        with fn.when(capacity < nbytes.intrinsic("smax", 1)):
            wanted, made = nbytes.intrinsic("smax", capacity * 3 / 2 + 1), fn.stack(I64)
            r.driver("cuMemAllocFromPoolAsync", made, wanted, r.own("pool").load(PTR), r.stream)
            with fn.when((valid & DEVICE).ne(0) & (capacity > 0)):
                r.driver("cuMemcpyDtoDAsync_v2", made.load(I64), _get(twin, "device"), capacity, r.stream)
            _free(r, twin)
            _put(twin, "device", made.load(I64))
            _put(twin, "capacity", wanted)
        with fn.when(valid.eq(HOST) & (nbytes > 0)):
            r.driver("cuMemcpyHtoDAsync_v2", _get(twin, "device"), _get(twin, "host"), nbytes, r.stream)
            # The caller's memory may be pinned, and is then read some time after that call has returned.
            with fn.when(_get(twin, "home").eq(CALLERS)):
                r.own("must_wait").store(fn.index(1))
        _put(twin, "valid", is_written.select(DEVICE, valid | DEVICE))


def _define_on_host(module: Module) -> None:
    with _routine(module, "gpu_settle") as r:
        _download(r, record := twin_at(r.session, 0))
        r.require(_get(record, "host").offset(I64, FAILED_LAUNCH).load(I64).eq(0))
    with _routine(module, "gpu_wait") as r:
        r.driver("cuStreamSynchronize", r.stream)
        r.own("must_wait").store(r.fn.index(0))
    with _routine(module, "gpu_on_host", PTR, I1) as r:
        _, twin, is_written = r.fn.params
        with r.fn.when(_get(twin, "valid").eq(DEVICE)):
            r.call("gpu_settle")
            _download(r, twin)
        with r.fn.when(is_written):
            with r.fn.when(_get(twin, "home").eq(CALLERS) & r.own("must_wait").load(I64).ne(0)):
                r.call("gpu_wait")
            _put(twin, "valid", HOST)


def _define_renew(module: Module) -> None:
    """`gpu_renew(twin, host, nbytes, valid)` gives a twin to another array."""
    with _routine(module, "gpu_renew", PTR, PTR, I64, I64) as r:
        _, twin, host, nbytes, valid = r.fn.params
        with r.fn.when(_get(twin, "capacity") < nbytes):
            _free(r, twin)
        for name, value in (("host", host), ("nbytes", nbytes), ("valid", valid)):
            _put(twin, name, value)


def _define_launch(module: Module) -> None:
    """`gpu_launch(kernel, blocks, threads, parameters)` takes the address of each parameter."""
    with _routine(module, "gpu_launch", I64, I64, I64, PTR) as r:
        fn, (_, number, blocks, threads, parameters) = r.fn, r.fn.params
        one, kernel = fn.const(I32, 1), r.own("kernels").load(PTR).offset(PTR, number).load(PTR)
        shape = blocks.convert("trunc", I32), one, one, threads.convert("trunc", I32), one, one
        r.driver("cuLaunchKernel", kernel, *shape, fn.const(I32, 0), r.stream, parameters, fn.const(PTR, 0))
        r.own("launches").store(count := r.own("launches").load(I64) + 1)
        with fn.when((count % _LAUNCHES_AFTER_A_FAILURE).eq(0)):
            r.call("gpu_settle")


def _define_finish(module: Module) -> None:
    """Whatever has gone wrong, as much as can be is brought home, and the rest is freed."""
    with _routine(module, "gpu_bring_home", PTR) as r:
        home = _get(twin := r.fn.params[1], "home")
        with r.fn.when(home.eq(RESIDENT)):
            r.call("gpu_on_device", twin, r.fn.const(I1, 0))
        with r.fn.when(home.eq(CALLERS)):
            _download(r, twin)
    with _routine(module, "gpu_release", PTR) as r, r.fn.when(_get(r.fn.params[1], "home").ne(RESIDENT)):
        _free(r, r.fn.params[1])
    with _routine(module, "gpu_finish") as r:
        for step in ("gpu_bring_home", "gpu_release"):
            with r.fn.loop(0, r.own("count").load(I64)) as number:
                r.fn.call(step, I1, r.session, twin_at(r.session, number))
        with r.fn.when(r.own("must_wait").load(I64).ne(0)):
            r.call("gpu_wait")


@functools.cache
def library(driver: Driver) -> Mapped:
    module = Module()
    for define in (_define_on_device, _define_on_host, _define_renew, _define_launch, _define_finish):
        define(module)
    return loader.load(str(module), {name: driver.address(name) for name in SIGNATURES})
