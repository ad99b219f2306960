"""One call of a program that uses a GPU. Its arrays get twins, and are brought home whatever happens."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait.runtime.gpu import blas, twins
from plait.runtime.gpu.arrays import Resident, address_of, span_of
from plait.runtime.gpu.driver import OUT_OF_MEMORY, Device
from plait.runtime.gpu.names import DeviceError
from plait.runtime.gpu.twins import CALLERS, DEVICE, HOST, RESIDENT, SCRATCH, Session, Twin

_ALIGNMENT = 16


class Operand(NamedTuple):
    position: int
    twin: int
    is_written: bool


@dataclass
class Interface:
    """What a program's host code expects of a call. The session is its last operand."""

    arguments: list[Operand] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)
    twin_count: int = 1
    record_words: int = twins.REPORT
    kernel_count: int = 0
    uses_blas: bool = False


class _Span(NamedTuple):
    low: int
    high: int
    operand: Operand
    array: Any
    resident: Resident | None


def _overlapping(spans: list[_Span]) -> list[list[_Span]]:
    groups: list[list[_Span]] = []
    end = 0
    for span in sorted(spans, key=lambda x: x.low):
        if span.low >= end or span.low == span.high:
            groups.insert(len(groups) if span.low >= end else 0, [span])
        else:
            groups[-1].append(span)
        end = max(end, span.high)
    return groups


def _refuse_hidden_overlap(spans: list[_Span]) -> None:
    """Memory that has come through DLPack twice is two blocks, whose shadows do not overlap as it does."""
    placed = [(x, x.resident.block) for x in spans if x.resident is not None and x.low < x.high]
    if not any(block.is_foreign for _, block in placed):
        return
    for (a, first), (b, second) in itertools.permutations(placed, 2):
        gap = second.offset - first.offset
        if a.operand.is_written and first is not second and a.low < b.high + gap and b.low + gap < a.high:
            raise DeviceError(
                "an array that is written shares its memory with another argument that came from a "
                "separate `plait.to_device`: call that once, and take views of its result"
            )


class _Call:
    def __init__(self, runner: Runner, operands: Sequence[Any]) -> None:
        interface = self.interface = runner.interface
        self.runner, self.operands, self.given = runner, list(operands), operands
        self.twins = (Twin * interface.twin_count)()
        self.record = (ctypes.c_int64 * interface.record_words)()
        self.twins[0] = Twin(ctypes.addressof(self.record), ctypes.sizeof(self.record), valid=HOST)
        table, kernels = ctypes.addressof(self.twins), ctypes.addressof(runner.kernels)
        self.session = Session(table, interface.twin_count, kernels, runner.device.pool)
        self.staged: list[tuple[Any, Any]] = []
        spans = [self._span(x) for x in interface.arguments]
        _refuse_hidden_overlap(spans)
        for group in _overlapping(spans):
            self._bind(group)
        for position, number, _ in interface.results:
            twin = self.twins[number]
            twin.home, twin.leader = RESIDENT if position in runner.kept else CALLERS, ctypes.addressof(twin)
            is_held = isinstance(operands[position], list)
            if (array := operands[position][1] if is_held else operands[position]) is not None:
                twin.host, twin.nbytes, self.operands[position] = address_of(array), array.nbytes, array

    def _span(self, operand: Operand) -> _Span:
        array = self.operands[operand.position]
        resident = array if isinstance(array, Resident) else None
        if resident is not None:
            array = self.operands[operand.position] = resident.shadow
        return _Span(*span_of(array), operand, array, resident)

    def _bind(self, group: list[_Span]) -> None:
        first, twin = group[0], self.twins[group[0].operand.twin]
        low, high = first.low, max(x.high for x in group)
        if first.resident is not None:
            address = low + first.resident.block.offset
            twin.device, twin.capacity, twin.valid, twin.home = address, max(high - low, 1), DEVICE, RESIDENT
        else:
            written = [x for x in group if x.operand.is_written]
            has_gaps = written and not any(x.array.nbytes == x.high - x.low == high - low for x in written)
            if has_gaps or any((x.low - low) % x.array.dtype.alignment for x in group):
                low, high = self._stage(group, low - low % _ALIGNMENT, high)
            twin.valid, twin.home = HOST, CALLERS
        twin.host, twin.nbytes = low, high - low
        for span in group:
            self.twins[span.operand.twin].leader = ctypes.addressof(twin)

    def _stage(self, group: list[_Span], low: int, high: int) -> tuple[int, int]:
        """Works on a copy, since what lies between the elements is not the program's to write back."""
        stage = np.empty(high - low, np.uint8)
        for _, _, operand, array, _ in group:
            copy = np.ndarray(array.shape, array.dtype, stage, address_of(array) - low, array.strides)
            copy[...] = array
            self.operands[operand.position] = copy
            self.staged += [(array, copy)] * operand.is_written
        return span_of(stage)

    def finish(self, has_results: bool) -> None:
        """Raises what has gone wrong on the device, which came before anything that the host has raised."""
        runner, session = self.runner, self.session
        has_results &= runner.settle(session) and not session.status
        for _, number, _ in () if has_results else self.interface.results:
            self.twins[number].home = SCRATCH
        runner.finish(session)
        for array, copy in self.staged:
            array[...] = copy
        for position, number, _ in self.interface.results:
            if (twin := self.twins[number]).home == RESIDENT and twin.device:
                holder = self.given[position]
                holder[1] = runner.array_type.adopting(runner.device, twin.device, holder[1])
        if self.record[twins.FAILED_LAUNCH]:
            report = np.array(self.record[twins.REPORT :]).astype(np.uint16).view(np.int64)
            runner.raise_failure(int(report[0]), address_of(report) + report.itemsize)
        if (call := twins.CALLS[session.call]) == blas.PRODUCT:
            blas.require(runner.device.driver, session.status)
        if session.status == OUT_OF_MEMORY:
            runner.device.release_spare_memory()
        runner.device.driver.require(call, session.status)


class Runner:
    """Is called as the native function is.

    The results at the positions in `kept` stay on the device. Each is given as a list of its dtype and an
    empty array or None, in whose second place it is put.
    """

    def __init__(
        self,
        native: Callable[..., int],
        raise_failure: Callable[[int, int], None],
        interface: Interface,
        device: Device,
        code: bytes,
        array_type: type[Resident] = Resident,
        kept: frozenset[int] = frozenset(),
    ) -> None:
        self.native, self.raise_failure, self.interface = native, raise_failure, interface
        self.device, self.array_type, self.kept = device, array_type, kept
        routine, library = (
            ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.POINTER(Session)),
            twins.library(device.driver),
        )
        self._settle, self.finish = routine(library["gpu_settle"]), routine(library["gpu_finish"])
        self.kernels = (ctypes.c_void_p * interface.kernel_count)()
        if interface.kernel_count:
            with device.active():
                self.image = device.driver.image(device, code)
                module = device.driver.load(self.image)
                unloading = ("cuCtxSynchronize",), ("cuModuleUnload", module)
                weakref.finalize(self, device.clean_up, *unloading).atexit = False
                for k in range(interface.kernel_count):
                    self.kernels[k] = device.driver.ask(
                        ctypes.c_void_p, "cuModuleGetFunction", module, b"kernel%d" % k
                    )

    def settle(self, session: Session) -> bool:
        return bool(self._settle(session) & 1)

    def __call__(self, objects: dict[int, Any] | None, *operands: Any) -> int:
        handle = blas.handle(self.device) if self.interface.uses_blas else contextlib.nullcontext(0)
        with self.device.active(), handle as taken:
            call, has_missed = _Call(self, operands), 1
            call.session.blas = taken
            try:
                has_missed = self.native(objects, *call.operands, np.intp(ctypes.addressof(call.session)))
            finally:
                try:
                    call.finish(has_results=not has_missed)
                except Exception as error:
                    raise error from None
        return has_missed
