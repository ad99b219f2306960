"""The driver, through cuda-bindings: one context, one stream, buffers, launches and timers."""

import functools
import statistics
import time

import numpy as np
from cuda.bindings import driver


class DriverError(RuntimeError):
    pass


class _Checked:
    """`cu.MemAlloc(n)` is `cuMemAlloc(n)` with its status turned into an exception."""

    def __getattr__(self, name):
        function = getattr(driver, "cu" + name)

        def call(*args):
            status, *results = function(*args)
            if status:
                raise DriverError(f"{status.name} from cu{name}")
            return results[0] if len(results) == 1 else results

        setattr(self, name, call)
        return call


cu = _Checked()


def outcome(action, *args):
    try:
        action(*args)
    except DriverError as error:
        return str(error)
    return "works"


@functools.cache
def context():
    cu.Init(0)
    primary = cu.DevicePrimaryCtxRetain(cu.DeviceGet(0))
    cu.CtxSetCurrent(primary)
    return primary


@functools.cache
def stream():
    context()
    return cu.StreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def synchronise():
    cu.StreamSynchronize(stream())


class Buffer:
    """New memory holds ones in every bit, so an unwritten float is NaN."""

    def __init__(self, shape, dtype):
        context()
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self.address = int(cu.MemAlloc(self.nbytes))
        self.fill(0xFF)

    def __int__(self):
        return self.address

    def fill(self, byte):
        cu.MemsetD8Async(self.address, byte, self.nbytes, stream())

    def read(self):
        array = np.empty(self.shape, self.dtype)
        cu.MemcpyDtoHAsync(array.ctypes.data, self.address, self.nbytes, stream())
        synchronise()
        return array


def upload(array):
    array = np.ascontiguousarray(array)
    buffer = Buffer(array.shape, array.dtype)
    cu.MemcpyHtoDAsync(buffer.address, array.ctypes.data, array.nbytes, stream())
    synchronise()
    return buffer


def load(image):
    """A module from PTX text or from a cubin's bytes."""
    context()
    log, option = bytearray(4096), driver.CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    try:
        data = image.encode() + b"\0" if isinstance(image, str) else image
        return cu.ModuleLoadDataEx(data, len(options), options, [log, len(log)])
    except DriverError as error:
        raise DriverError(f"{error}: {log.partition(bytes(1))[0].decode()!r}") from None


class Launch:
    """A kernel with its grid and its arguments, which are integers or buffers. Calling it enqueues it."""

    def __init__(self, function, grid, block, *args, shared_bytes=0):
        self._values = np.array([*map(int, args)], np.uint64)
        self._pointers = self._values.ctypes.data + 8 * np.arange(len(args))
        sizes = [int(n) for extent in (grid, block) for n in (*np.atleast_1d(extent), 1, 1)[:3]]
        self.arguments = (function, *sizes, shared_bytes, stream(), self._pointers.ctypes.data, 0)

    def __call__(self):
        cu.LaunchKernel(*self.arguments)


def device_seconds(*steps, batch=5):
    """The median time that the GPU takes over these steps."""
    start, stop = cu.EventCreate(0), cu.EventCreate(0)
    times = []
    for _ in range(12):
        cu.EventRecord(start, stream())
        for step in steps * batch:
            step()
        cu.EventRecord(stop, stream())
        cu.EventSynchronize(stop)
        times.append(cu.EventElapsedTime(start, stop) / 1e3 / batch)
    return statistics.median(times[1:])


def timed(action, *args):
    start = time.perf_counter()
    result = action(*args)
    return time.perf_counter() - start, result


def wall_seconds(*steps, repeats=11):
    """The median time that the host takes over these steps."""
    return statistics.median(timed(lambda: [step() for step in steps])[0] for _ in range(repeats))


@functools.cache
def copy_rate():
    """Bytes read and written each second by the driver's own copy of 1 GiB."""
    source = upload(np.random.default_rng(0).random(1 << 28, np.float32))
    copy = Buffer(source.shape, source.dtype)
    seconds = device_seconds(lambda: cu.MemcpyDtoDAsync(int(copy), int(source), source.nbytes, stream()))
    return 2 * source.nbytes / seconds


def share_of_copy(nbytes, *steps):
    seconds = device_seconds(*steps)
    return f"{seconds * 1e6:.0f} us, {nbytes / seconds / copy_rate():.0%} of a copy"


def captured(*steps):
    cu.StreamBeginCapture(stream(), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    for step in steps:
        step()
    return cu.GraphInstantiate(cu.StreamEndCapture(stream()), 0)
