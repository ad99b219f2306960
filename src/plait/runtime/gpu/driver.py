"""What Plait asks of a GPU's driver, under the names of `cuda.h`. Native code calls the same functions.

All work goes to each device's default stream, as CuPy's and PyTorch's does.
"""

from __future__ import annotations

import abc
import contextvars
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from plait.runtime.gpu.names import DeviceError

OUT_OF_MEMORY, NO_DEVICE = 2, 100
RELEASE_THRESHOLD, EVENT_WITHOUT_TIMING = 4, 2

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, c_void_p),
    "cuGetErrorString": (c_int, c_void_p),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuCtxSynchronize": (),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
    "cuMemPoolCreate": (c_void_p, c_void_p),
    "cuMemPoolSetAttribute": (c_void_p, c_int, c_void_p),
    "cuMemPoolTrimTo": (c_void_p, c_size_t),
    "cuMemAllocFromPoolAsync": (c_void_p, c_size_t, c_void_p, c_void_p),
    "cuMemFreeAsync": (c_uint64, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
}


class _PoolProperties(ctypes.Structure):
    """`CUmemPoolProps`. Its other fields must be zero."""

    _fields_ = (
        ("allocation", c_int),
        ("handles", c_int),
        ("location", c_int),
        ("ordinal", c_int),
        ("others", c_uint64 * 9),
    )


class Driver(abc.ABC):
    kind: str
    title: str
    hiding_variable: str
    attributes: Mapping[str, int]
    signatures: Mapping[str, tuple[Any, ...]]
    product: str
    blas_out_of_memory: int
    libraries: dict[str, Callable[[], Any]]
    """How to load each one that is installed."""

    def __init__(self) -> None:
        try:
            library = self.open()
        except OSError as error:
            raise DeviceError(
                f"{self.title} cannot be loaded ({error}): install it, or use the device 'cpu'"
            ) from None
        self.functions = {name: getattr(library, self.own_name(name)) for name in self.signatures}
        for name, function in self.functions.items():
            function.argtypes = self.signatures[name]
        self.count, self._process = 0, os.getpid()
        if (status := self.functions["cuInit"](0)) != NO_DEVICE:
            self.require("cuInit", status)
            self.count = self.ask(c_int, "cuDeviceGetCount")

    def own_name(self, name: str) -> str:
        return name

    @abc.abstractmethod
    def open(self) -> Any:
        """The library, if it is new enough."""

    @abc.abstractmethod
    def architecture(self, device: Device) -> str:
        """LLVM's name for it."""

    @abc.abstractmethod
    def context(self, device: Device) -> int: ...

    @abc.abstractmethod
    def enter(self, context: int) -> int:
        """Makes it this thread's, and gives what `leave` needs."""

    @abc.abstractmethod
    def leave(self, previous: int) -> None: ...

    def image(self, device: Device, code: bytes) -> bytes:
        """What `load` takes. It must outlive the module."""
        return code

    @abc.abstractmethod
    def load(self, image: bytes) -> int: ...

    @abc.abstractmethod
    def start_blas(self, library: Any, handle: c_void_p) -> int:
        """Gives a status. The handle's products must repeat, and be summed in full precision."""

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def _text(self, question: str, status: int) -> str:
        answer = c_char_p()
        self.functions[question](status, byref(answer))
        return (answer.value or b"").decode(errors="replace") or f"error {status}"

    def out_of_memory(self) -> MemoryError:
        return MemoryError("the GPU is out of memory: free some arrays, or use smaller ones")

    def library(self, title: str) -> Any:
        try:
            return self.libraries[title]()
        except OSError as error:
            raise DeviceError(f"the GPU's {title} cannot be loaded ({error}): install it again") from None

    def require_of(self, title: str, status: int) -> None:
        if status:
            fix = "restart the process, or use the device 'cpu'"
            raise DeviceError(f"the GPU's {title} gave the status {status}: {fix}")

    def require(self, name: str, status: int) -> None:
        if status == OUT_OF_MEMORY:
            raise self.out_of_memory()
        if status:
            kind, meaning = self._text("cuGetErrorName", status), self._text("cuGetErrorString", status)
            fix = "restart the process, or use the device 'cpu'"
            raise DeviceError(f"{self.own_name(name)} gave {kind} ({meaning}): {fix}")

    def call(self, name: str, *args: Any) -> None:
        self.require(name, self.functions[name](*args))

    def ask(self, kind: Any, name: str, *args: Any) -> Any:
        """For a function that gives its answer through its first parameter."""
        answer = kind()
        self.call(name, byref(answer), *args)
        return answer.value

    def address(self, name: str) -> int:
        return int(ctypes.cast(self.functions[name], c_void_p).value or 0)


class Device:
    """Its methods are for use inside `active`."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal, self.name = driver, ordinal, f"{driver.kind}:{ordinal}"
        self.handle, model = driver.ask(c_int, "cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", model, len(model), self.handle)
        self.model = model.value.decode(errors="replace")
        found = {name: self.attribute(number) for name, number in driver.attributes.items()}
        self.architecture, self.warp = driver.architecture(self), found["warp"]
        self.resident_threads = found["processors"] * found["threads"]
        if not found["pools"]:
            raise self.unusable("memory pools")
        self._context, pinned = driver.context(self), _PoolProperties(1, 0, 1, self.handle)
        with self.active():
            self.pool = driver.ask(c_void_p, "cuMemPoolCreate", byref(pinned))
            # Otherwise the pool gives back all its free memory at each synchronisation.
            driver.call("cuMemPoolSetAttribute", self.pool, RELEASE_THRESHOLD, byref(c_uint64(2**64 - 1)))

    def attribute(self, number: int) -> int:
        return int(self.driver.ask(c_int, "cuDeviceGetAttribute", number, self.handle))

    def unusable(self, need: str) -> DeviceError:
        fix = "use another GPU, or the device 'cpu'"
        return DeviceError(f"{self.name} ({self.model}) cannot be used, as Plait needs {need}: {fix}")

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.driver.is_inherited:
            raise DeviceError(
                f"{self.name} was used before this process was forked, and a child cannot share it: "
                "start workers with `multiprocessing.get_context('spawn')`"
            )
        previous, token = self.driver.enter(self._context), _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)
            self.driver.leave(previous)

    def allocate(self, nbytes: int) -> int:
        return int(self.driver.ask(c_uint64, "cuMemAllocFromPoolAsync", max(nbytes, 1), self.pool, None))

    def synchronise(self) -> None:
        self.driver.call("cuStreamSynchronize", None)

    def release_spare_memory(self) -> None:
        self.synchronise()
        self.driver.call("cuMemPoolTrimTo", self.pool, 0)

    def go_before(self, stream: int) -> None:
        """Makes another stream wait for the work that has been started so far."""
        event = self.driver.ask(c_void_p, "cuEventCreate", EVENT_WITHOUT_TIMING)
        self.driver.call("cuEventRecord", event, None)
        self.driver.call("cuStreamWaitEvent", stream, event, 0)
        self.driver.call("cuEventDestroy_v2", event)

    def clean_up(self, *calls: tuple[Any, ...]) -> None:
        """For finalisers, which need no `active`. They may run in a forked child, or after a failure."""
        with suppress(DeviceError), self.active():
            for name, *args in calls:
                self.driver.functions[name](*args)


_ACTIVE = contextvars.ContextVar[Device]("plait_device")
active_device = _ACTIVE.get
