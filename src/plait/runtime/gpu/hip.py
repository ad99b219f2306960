"""AMD's HIP runtime, its linker and hipBLAS, through the C interfaces of ROCm's libraries."""

from __future__ import annotations

import contextlib
import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from plait.runtime.gpu.driver import SIGNATURES, Device, Driver
from plait.runtime.gpu.names import DeviceError

ARCHITECTURES = [f"gfx{x}" for x in (908, "90a", 942, 950, 1030, 1100, 1101, 1102, 1150, 1151, 1200, 1201)]
_OLDEST_RUNTIME = 60300000
_PROPERTIES_BYTES, _ARCHITECTURE_AT = 1472, 1160  # of `hipDeviceProp_tR0600`
_RELOCATABLE, _EXECUTABLE, _WITHOUT_ATOMICS = 7, 8, 0
_LINKING = {2: 9, 3: 7}  # the number of that action in each release of comgr
_RENAMED = {
    "cuGetErrorName": "hipDrvGetErrorName",
    "cuGetErrorString": "hipDrvGetErrorString",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuMemAllocFromPoolAsync": "hipMallocFromPoolAsync",
    "cuMemFreeAsync": "hipFreeAsync",
    "cuLaunchKernel": "hipModuleLaunchKernel",
}


def _library(stem: str, *releases: int) -> Any:
    """Asked for by its name alone, it is the copy that PyTorch or CuPy has loaded."""
    for folder in ("", os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")):
        for release in releases:
            with contextlib.suppress(OSError):
                return ctypes.CDLL(os.path.join(folder, f"lib{stem}.so.{release}"))
    raise OSError(f"there is no lib{stem}.so.{releases[0]} on the library path or under ROCM_PATH")


def link(code: bytes, architecture: str) -> bytes:
    """An object file as a shared one, by the library with which HIP itself reads code."""
    library, major = _library("amd_comgr", *_LINKING), c_size_t()
    library.amd_comgr_get_version(byref(major), byref(c_size_t()))

    def call(name: str, *args: Any) -> None:
        if status := getattr(library, f"amd_comgr_{name}")(*args):
            raise DeviceError(
                f"ROCm cannot link code for {architecture} ({name} gave {status}): update it, or use the "
                "device 'cpu'"
            )

    with contextlib.ExitStack() as undoing:

        def made(name: str, release: str, *args: Any) -> c_uint64:
            call(name, *args, byref(handle := c_uint64()))
            undoing.callback(call, release, handle)
            return handle

        given = made("create_data", "release_data", _RELOCATABLE)
        action = made("create_action_info", "destroy_action_info")
        inputs, outputs = (made("create_data_set", "destroy_data_set") for _ in range(2))
        call("set_data", given, c_size_t(len(code)), code)
        call("set_data_name", given, b"kernels.o")
        call("data_set_add", inputs, given)
        call("action_info_set_isa_name", action, f"amdgcn-amd-amdhsa--{architecture}".encode())
        call("do_action", _LINKING[major.value], action, inputs, outputs)
        linked = made("action_data_get_data", "release_data", outputs, _EXECUTABLE, c_size_t(0))
        call("get_data", linked, byref(length := c_size_t()), None)
        call("get_data", linked, byref(length), image := ctypes.create_string_buffer(length.value))
        return image.raw


class Hip(Driver):
    kind, title, hiding_variable = "rocm", "AMD's HIP runtime", "HIP_VISIBLE_DEVICES"
    attributes = {"processors": 63, "threads": 57, "warp": 87, "pools": 88}  # noqa: RUF012
    signatures = SIGNATURES | {
        "hipGetDevice": (c_void_p,),
        "hipSetDevice": (c_int,),
        "hipGetDevicePropertiesR0600": (c_void_p, c_int),
        "hipModuleLoadData": (c_void_p, c_void_p),
    }
    blas_out_of_memory = 2

    def own_name(self, name: str) -> str:
        return _RENAMED.get(name) or name.removesuffix("_v2").replace("cu", "hip", name.startswith("cu"))

    def open(self) -> Any:
        library, version = _library("amdhip64", 7, 6), c_int()
        library.hipDriverGetVersion(byref(version))
        major, minor = divmod(version.value // 10**5, 100)
        if version.value < _OLDEST_RUNTIME:
            raise DeviceError(f"ROCm is at {major}.{minor}, and Plait needs 6.3 or later: update it")
        self.product = f"hipblasGemmStridedBatchedEx{'_v2' * (major == 6)}_64"
        self.libraries = {}
        with contextlib.suppress(OSError):
            blas = _library("hipblas", 2 if major == 6 else 3)
            self.libraries["BLAS"] = lambda: blas
        return library

    def architecture(self, device: Device) -> str:
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        self.call("hipGetDevicePropertiesR0600", properties, device.ordinal)
        name = ctypes.string_at(ctypes.addressof(properties) + _ARCHITECTURE_AT).decode().partition(":")[0]
        if name not in ARCHITECTURES:
            raise device.unusable(f"one of {', '.join(ARCHITECTURES)}, and not {name}")
        return name

    def context(self, device: Device) -> int:
        return device.ordinal

    def enter(self, context: int) -> int:
        previous = self.ask(c_int, "hipGetDevice")
        self.call("hipSetDevice", context)
        return int(previous)

    def leave(self, previous: int) -> None:
        self.functions["hipSetDevice"](previous)

    def image(self, device: Device, code: bytes) -> bytes:
        return link(code, device.architecture)

    def load(self, image: bytes) -> int:
        return int(self.ask(c_void_p, "hipModuleLoadData", image))

    def start_blas(self, library: Any, handle: c_void_p) -> int:
        status = library.hipblasCreate(byref(handle))
        return int(status or library.hipblasSetAtomicsMode(handle, _WITHOUT_ATOMICS))
