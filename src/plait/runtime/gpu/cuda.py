"""NVIDIA's driver, through the C interface of `cuda.h`, and its libraries, from NVIDIA's wheels."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from typing import Any

from plait.runtime.gpu.driver import SIGNATURES, Device, Driver
from plait.runtime.gpu.names import DeviceError

_OLDEST_DRIVER, _OLDEST_ARCHITECTURE = 12000, 70
_WHEELS = {"BLAS": "cublas", "cuFFT": "cufft", "cuSOLVER": "cusolver"}
_MAJOR, _MINOR, _ERROR_LOG, _ERROR_LOG_BYTES = 75, 76, 5, 6
_FULL_PRECISION_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION


def _library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _from_wheel(stem: str, driver_version: int) -> Callable[[], Any] | None:
    """The newest release that this driver can run. It finds the libraries that it needs beside itself."""
    for major, wheel, folder in ((13, f"nvidia-{stem}", "cu13"), (12, f"nvidia-{stem}-cu12", stem)):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            for file in importlib.metadata.files(wheel) or ():
                if file.match(f"{folder}/lib/lib{stem}.so.*") and 1000 * major <= driver_version:
                    return functools.cache(functools.partial(ctypes.CDLL, str(file.locate())))
    return None


class Cuda(Driver):
    """It uses each device's primary context, as CuPy and PyTorch do."""

    kind, title, hiding_variable = "cuda", "NVIDIA's driver", "CUDA_VISIBLE_DEVICES"
    attributes = {"processors": 16, "threads": 39, "warp": 10, "pools": 115}  # noqa: RUF012
    signatures = SIGNATURES | {
        "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
        "cuCtxPushCurrent_v2": (c_void_p,),
        "cuCtxPopCurrent_v2": (c_void_p,),
        "cuModuleLoadDataEx": (c_void_p, c_void_p, ctypes.c_uint, c_void_p, c_void_p),
    }
    product, blas_out_of_memory = "cublasGemmStridedBatchedEx_64", 3

    def open(self) -> Any:
        library, version = _library(), c_int()
        library.cuDriverGetVersion(byref(version))
        if version.value < _OLDEST_DRIVER:
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {version.value // 1000}.{version.value % 1000 // 10}, and "
                f"Plait needs {_OLDEST_DRIVER // 1000}.0 or later: update the driver"
            )
        found = {title: _from_wheel(stem, version.value) for title, stem in _WHEELS.items()}
        self.libraries = {title: load for title, load in found.items() if load}
        return library

    def architecture(self, device: Device) -> str:
        if (number := 10 * device.attribute(_MAJOR) + device.attribute(_MINOR)) < _OLDEST_ARCHITECTURE:
            raise device.unusable("compute capability 7.0 or later")
        return f"sm_{number}"

    def context(self, device: Device) -> int:
        return int(self.ask(c_void_p, "cuDevicePrimaryCtxRetain", device.handle))

    def enter(self, context: int) -> int:
        self.call("cuCtxPushCurrent_v2", context)
        return 0

    def leave(self, previous: int) -> None:
        self.functions["cuCtxPopCurrent_v2"](byref(c_void_p()))

    def load(self, image: bytes) -> int:
        log, module = ctypes.create_string_buffer(4096), c_void_p()
        options = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES), (c_void_p * 2)(ctypes.addressof(log), len(log))
        try:
            self.call("cuModuleLoadDataEx", byref(module), image, 2, *options)
        except DeviceError as error:
            error.add_note(log.value.decode(errors="replace"))
            raise
        return int(module.value or 0)

    def start_blas(self, library: Any, handle: c_void_p) -> int:
        status = library.cublasCreate_v2(byref(handle))
        return int(status or library.cublasSetMathMode(handle, _FULL_PRECISION_SUMS))
