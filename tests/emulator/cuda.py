"""The functions of `cuda.h` that Plait calls."""

import collections
import ctypes
import inspect
import threading
import traceback
import types
from ctypes import c_char_p, c_int, c_uint64

import numpy as np

from .processor import MOST_THREADS, OFFSET_BITS, SHARED_SLOT, SLOTS, TAG, Fault, Processor

OUT_OF_MEMORY, NO_DEVICE, LAUNCH_FAILED = 2, 100, 719
_PARAMETER_BYTES = 4096


class Status(Exception):
    """An error that a right program may meet."""


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def host_bytes(address, count):
    if address & TAG:
        raise Fault("a device address in place of the host's")
    return np.frombuffer((ctypes.c_uint8 * count).from_address(address), np.uint8)


def c_library(owner, prefix, faults, lock):
    """The methods that have this prefix, as C functions. A parameter is 64 bits unless it says `c_int`."""

    def wrapped(method):
        def call(*args):
            try:
                with lock:
                    method(*args)
            except Status as status:
                return status.args[0]
            except Exception as error:
                faults.append(str(error) if isinstance(error, Fault) else traceback.format_exc())
                return LAUNCH_FAILED
            return 0

        params = inspect.signature(method).parameters.values()
        return ctypes.CFUNCTYPE(
            c_int, *(c_uint64 if x.annotation is x.empty else x.annotation for x in params)
        )(call)

    callbacks = {x: wrapped(getattr(owner, x)) for x in dir(owner) if x.startswith(prefix)}
    untyped = type(ctypes.CDLL("", handle=ctypes.pythonapi._handle).Py_IncRef)  # as a library's functions are
    return types.SimpleNamespace(
        kept=callbacks, **{name: ctypes.cast(x, untyped) for name, x in callbacks.items()}
    )


class Cuda:
    """`log` has what has been asked of it, and `faults` what a right program would not have done."""

    warp = 32

    def __init__(self, version=13000, count=2, architecture=90, memory_bytes=2**30):
        self.version, self.count, self.architecture = version, count, architecture
        self.memory_bytes = memory_bytes
        self.sources, self.faults, self.log, self.traces = {}, [], collections.deque(maxlen=10**5), []
        self.pinned, self.multiplied, self.allocations, self.used_bytes = [], [], {}, 0
        self._processor, self._queue, self._is_draining = Processor(self.warp), collections.deque(), False
        self._free_slots, self._handles = collections.deque(range(SHARED_SLOT + 2, SLOTS)), [None]
        self._threads, self.lock = collections.defaultdict(list), threading.RLock()
        self.library = c_library(self, "cu", self.faults, self.lock)

    def counts(self):
        return collections.Counter(kind for kind, _ in self.log)

    def bytes_moved(self, kind):
        return sum(amount for name, amount in self.log if name == kind)

    def device(self):
        if not (stack := self._threads[threading.get_ident()]):
            raise Fault("a call without a context")
        return stack[-1]

    def memory(self, address, count):
        """The bytes at a device address."""
        slot, offset = (address ^ TAG) >> OFFSET_BITS, address & (2**OFFSET_BITS - 1)
        if slot not in self.allocations or offset + count > len(self.allocations[slot][1]):
            raise Fault("a copy or a product that is out of bounds, or in freed or host memory")
        return self.allocations[slot][1][offset : offset + count]

    def later(self, stream, action):
        self.device()
        if stream:
            raise Fault("work on another stream")
        self._queue.append(action)

    def drain(self):
        if self._is_draining:  # a finaliser has been run by the collector
            return
        self._is_draining = True
        try:
            while self._queue:
                self._queue.popleft()()
        finally:
            self._is_draining = False

    def handle(self, thing):
        self._handles.append(thing)
        return len(self._handles) - 1

    def cuInit(self, flags: c_int):
        if not self.count:
            raise Status(NO_DEVICE)

    def cuDriverGetVersion(self, answer):
        put(answer, self.version, c_int)

    def cuGetErrorName(self, status: c_int, answer):
        put(answer, b"CUDA_ERROR_EMULATED", c_char_p)

    def cuGetErrorString(self, status: c_int, answer):
        self._last_message = (self.faults[-1] if self.faults else "no fault").encode()
        put(answer, self._last_message, c_char_p)

    def cuDeviceGetCount(self, answer):
        put(answer, self.count, c_int)

    def cuDeviceGet(self, answer, ordinal: c_int):
        put(answer, range(self.count)[ordinal], c_int)

    def cuDeviceGetName(self, answer, length: c_int, device: c_int):
        ctypes.memmove(answer, b"Emulator\0", 9)

    def cuDeviceGetAttribute(self, answer, attribute: c_int, device: c_int):
        major, minor = divmod(self.architecture, 10)
        put(answer, {10: self.warp, 16: 2, 39: 2048, 75: major, 76: minor, 115: 1}[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, answer, device: c_int):
        put(answer, self.handle(device))

    def cuCtxPushCurrent_v2(self, context):
        self._threads[threading.get_ident()].append(self._handles[context])

    def cuCtxPopCurrent_v2(self, answer):
        self._threads[threading.get_ident()].pop()

    def cuCtxSynchronize(self):
        self.device()
        self.drain()

    def cuStreamSynchronize(self, stream):
        self.log.append(("wait", 0))
        self.cuCtxSynchronize()

    def cuEventCreate(self, answer, flags: c_int):
        put(answer, self.handle("event"))

    def cuEventRecord(self, event, stream):
        self._handles[event] = "recorded"

    def cuStreamWaitEvent(self, stream, event, flags: c_int):
        assert self._handles[event] == "recorded"
        self.log.append(("order", stream))

    def cuEventDestroy_v2(self, event):
        self._handles[event] = None

    def cuMemPoolCreate(self, answer, properties):
        pinned, handles, location, device, *others = host_bytes(properties, 88).view(np.int32).tolist()
        assert (pinned, handles, location, any(others)) == (1, 0, 1, False)
        put(answer, self.handle(device))

    def cuMemPoolSetAttribute(self, pool, attribute: c_int, value):
        assert attribute == 4

    def cuMemPoolTrimTo(self, pool, kept):
        assert self._handles[pool] == self.device()

    def cuMemAllocFromPoolAsync(self, answer, nbytes, pool, stream):
        if not nbytes or self._handles[pool] != self.device():
            raise Fault("an empty allocation, or one from another device's pool")
        if self.used_bytes + nbytes > self.memory_bytes:
            raise Status(OUT_OF_MEMORY)
        self.used_bytes += nbytes
        slot = self._free_slots.popleft()
        self.allocations[slot] = self.device(), self._processor.place(slot, nbytes)
        put(answer, TAG | slot << OFFSET_BITS)

    def cuMemFreeAsync(self, address, stream):
        slot, rest = divmod(address ^ TAG, 2**OFFSET_BITS)
        if rest or slot not in self.allocations:
            raise Fault("memory is freed that was not allocated")
        self.used_bytes -= len(self.allocations[slot][1])

        def free():
            del self.allocations[slot]
            self._processor.remove(slot)
            self._free_slots.append(slot)

        self.later(stream, free)

    def cuMemcpyHtoDAsync_v2(self, to, source, nbytes, stream):
        self.log.append(("to device", nbytes))
        data = host_bytes(source, nbytes)
        data = data if any(np.may_share_memory(data, x) for x in self.pinned) else data.copy()
        self.later(stream, lambda: np.copyto(self.memory(to, nbytes), data))

    def cuMemcpyDtoDAsync_v2(self, to, source, nbytes, stream):
        self.later(stream, lambda: np.copyto(self.memory(to, nbytes), self.memory(source, nbytes)))

    def cuMemcpyDtoH_v2(self, to, source, nbytes):
        self.log.append(("to host", nbytes))
        self.cuCtxSynchronize()
        host_bytes(to, nbytes)[:] = self.memory(source, nbytes)

    def cuModuleLoadDataEx(self, answer, image, count: c_int, options, values):
        put(answer, self.handle((self.device(), self._processor.load(self.sources[ctypes.string_at(image)]))))

    def cuModuleGetFunction(self, answer, module, name):
        put(answer, self.handle((module, ctypes.string_at(name).decode())))

    def cuModuleUnload(self, module):
        self._handles[module] = None

    def cuLaunchKernel(
        self,
        function,
        blocks: c_int,
        grid_y: c_int,
        grid_z: c_int,
        threads: c_int,
        block_y: c_int,
        block_z: c_int,
        shared_bytes: c_int,
        stream,
        parameters,
        extra,
    ):
        module, name = self._handles[function]
        device, kernels = self._handles[module]
        kernel, others = kernels[name], (grid_y, grid_z, block_y, block_z, shared_bytes, extra)
        is_valid = blocks > 0 and 0 < threads <= MOST_THREADS and 8 * len(kernel.params) <= _PARAMETER_BYTES
        if not is_valid or others != (1, 1, 1, 1, 0, 0) or device != self.device():
            raise Fault("a launch that is beyond the limits, or on another device")
        addresses = host_bytes(parameters, 8 * len(kernel.params)).view(np.uint64).tolist()
        words = np.array([c_uint64.from_address(x).value for x in addresses], np.uint64)
        for type, word in zip(kernel.params, words.tolist()):
            if type == "ptr" and self.allocations.get((word ^ TAG) >> OFFSET_BITS, [None])[0] != device:
                raise Fault("a kernel is given a pointer that is not of its device")
        self.log.append(("launch", blocks * threads))

        def run():
            self.traces = [*self.traces[-15:], self._processor.run(kernel, blocks, threads, words)]

        self.later(stream, run)
